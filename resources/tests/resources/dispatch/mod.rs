//! The admission protocol, on a paused clock: each side by itself, and both in a simulation.

mod dispatcher;
mod gate;
mod network;
mod rules;
mod simulation;

use std::time::Duration;

use trawl_resources::{Error, ErrorKind, FragmentId, Outcome, Result};

const SILENCE: Duration = secs(5);
const DAY: Duration = secs(86_400);

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn fragment(task: usize) -> FragmentId {
    FragmentId { stage: 0, task }
}

fn failed(kind: ErrorKind) -> Outcome {
    Outcome::Failed(Error::new(kind, "it failed"))
}

/// The kind of the failure, if it is one.
fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}
