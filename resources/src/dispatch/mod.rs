//! How fragments get onto workers, and how their attempts leave again after any failure.
//!
//! The coordinator's [`Dispatcher`] talks to each worker's [`Gate`] over a [`Link`], which may
//! delay, lose, repeat and reorder messages. No two clocks are compared: a [`Token`]'s deadline is
//! read only by the process that issued it, and everything else travels as a duration.
//!
//! Lock order: a gate's lock, then the registry's or an attempt's. Nothing is called back, woken or
//! closed under a lock of this module.

mod dispatcher;
mod gate;
mod link;
mod markers;
mod message;
mod token;

use std::time::Duration;

pub use dispatcher::Dispatcher;
pub use gate::Gate;
pub use link::{Link, LinkError};
pub use message::{Close, FragmentId, Ticket};
pub use token::{ProcessId, Token};

use crate::{Error, ErrorKind, Outcome};

/// A peer that is not heard from for this long is lost.
const SILENCE: Duration = Duration::from_secs(5);

fn retryable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Dispatch, message)
}

fn timed_out() -> Error {
    Error::new(ErrorKind::TimedOut, "the query ran past its timeout")
}

/// What a fragment is told that comes after its attempt has ended.
fn too_late(outcome: Outcome) -> Error {
    match outcome {
        Outcome::Finished => Error::new(ErrorKind::Cancelled, "the attempt has already finished"),
        Outcome::Failed(error) => error,
    }
}
