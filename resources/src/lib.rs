//! What a running query holds, and how it is given back.
//!
//! **Lifecycle.** [`Registry::begin`] gives a [`Query`], whose holder is the owner. Each try at
//! it is an [`Attempt`], with which a relation registers the [`Resource`] that its fragments
//! share. A fragment holds a [`Usage`] while it runs. The resource closes exactly once, when the
//! owner has signalled and no usage is left, in whichever order those happen.
//!
//! ```
//! use trawl_resources::{Live, Outcome, Registry, Resource};
//!
//! struct Splits(Vec<u32>);
//! impl Resource for Splits {}
//!
//! let registry = Registry::default();
//! let query = registry.begin(None);
//! let splits = query.next_attempt()?.register(Splits(vec![1, 2]));
//!
//! let fragment = splits.acquire().expect("the attempt is open");
//! query.end(Outcome::Finished);
//! assert_eq!(fragment.0, [1, 2]);
//! drop(fragment);
//! assert_eq!(registry.live(), Live::default());
//! # Ok::<(), trawl_resources::Error>(())
//! ```
//!
//! **Memory.** A process has one [`Budget`], and each query a [`Share`] of it, from which it takes
//! [`Reservation`]s. Caches are [`Evictable`], and give way to queries.
//!
//! **Errors.** [`Error`] is the error type of all of Trawl; its [`ErrorKind`] says what to do.

mod error;
mod id;
mod lifecycle;
mod memory;

/// The lifecycle takes its lock from here, so that the model check can compile it with loom's.
mod sync {
    pub(crate) use parking_lot::Mutex;
}

pub use error::{Error, ErrorKind, Result};
pub use id::{AttemptKey, QueryId};
pub use lifecycle::{
    Attempt, Handle, Live, Outcome, Query, QueryHandle, Registry, Resource, Scheduler, Usage,
};
pub use memory::{Budget, Evictable, Reservation, Share};
