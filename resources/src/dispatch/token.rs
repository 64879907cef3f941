//! A worker's leave to be sent fragments for a while.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::retryable;
use crate::Result;

/// No token lasts longer, and so no marker does.
pub(super) const MAX_VALIDITY: Duration = Duration::from_secs(24 * 60 * 60);

/// Names one run of a worker: a restart gives a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId(u64);

/// Lets fragments into the process that [issued](super::Gate::issue) it, until a deadline on that
/// process's monotonic clock. It is no credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    process: ProcessId,
    deadline: Duration,
    validity: Duration,
    /// The deadline of the attempt's first token on this worker; later it only lets fragments into
    /// an attempt that is open. Otherwise a renewal could outlast the marker of an attempt that the
    /// worker ended without having seen it.
    opens_until: Duration,
}

impl ProcessId {
    pub(super) fn random() -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self(high ^ low)
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Token {
    pub(super) fn new(process: ProcessId, now: Duration, validity: Duration) -> Self {
        let validity = validity.min(MAX_VALIDITY);
        Self {
            process,
            deadline: now + validity,
            validity,
            opens_until: now + validity,
        }
    }

    /// The only process that takes it.
    pub fn process(&self) -> ProcessId {
        self.process
    }

    /// When it expires, as time since the origin of that process's clock.
    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// How long it had when it was issued.
    pub fn validity(&self) -> Duration {
        self.validity
    }

    /// The token that takes this one's place in an attempt. Its deadline is never earlier.
    pub(super) fn renewed(self, fresh: Self) -> Result<Self> {
        if fresh.process != self.process {
            return Err(retryable("it has restarted since the attempt began"));
        }
        Ok(Self {
            opens_until: self.opens_until,
            ..std::cmp::max_by_key(self, fresh, Self::deadline)
        })
    }

    /// Whether `process`, whose clock shows `now`, can have issued it.
    pub(super) fn is_from(&self, process: ProcessId, now: Duration) -> bool {
        self.process == process && self.deadline <= now + MAX_VALIDITY
    }

    pub(super) fn may_open(&self, now: Duration) -> bool {
        now < self.opens_until
    }

    pub(super) fn check(&self, process: ProcessId, now: Duration) -> Result<()> {
        let fault = if !self.is_from(process, now) {
            "is from before a restart, or from another worker"
        } else if now >= self.deadline {
            "has expired"
        } else {
            return Ok(());
        };
        Err(retryable(format!(
            "the admission token {fault}: its deadline is {:.3?} (valid for {:.3?}) in process {}, \
             and the clock shows {now:.3?} in process {process}",
            self.deadline, self.validity, self.process
        )))
    }
}
