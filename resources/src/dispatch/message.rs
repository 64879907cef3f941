//! What a coordinator sends.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Token;
use crate::{AttemptKey, Outcome};

/// Names a fragment within its attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FragmentId {
    /// The stage of the plan.
    pub stage: usize,
    /// Which of that stage's tasks it is.
    pub task: usize,
}

/// Goes with a fragment, for the worker to [admit](super::Gate::admit) it by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    /// The attempt that the fragment is part of.
    pub key: AttemptKey,
    /// The fragment.
    pub fragment: FragmentId,
    /// From the worker that it goes to.
    pub token: Token,
    /// The time that the query had left when this was sent.
    pub timeout: Option<Duration>,
}

/// Ends an attempt on a worker, whether or not any of its fragments has arrived.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Close {
    /// The attempt.
    pub key: AttemptKey,
    /// No fragment was sent to this worker with a token that lasts longer.
    pub token: Token,
    /// How it ended on the coordinator.
    pub outcome: Outcome,
}
