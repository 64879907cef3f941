//! The limit on how many queries run at once, and the queue before it.

use std::num::NonZeroUsize;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Error, ErrorKind, Result};

/// Lets queries run in order of arrival. Clones are the same queue.
#[derive(Clone, Debug)]
pub struct Admission {
    running_limit: usize,
    queue_limit: usize,
    /// One for each query that runs or is queued.
    places: Arc<Semaphore>,
    /// One for each query that runs. Tokio's semaphore serves its waiters in order.
    turns: Arc<Semaphore>,
}

/// A query's turn to run. Dropping it admits the next in the queue.
#[derive(Debug)]
#[must_use]
pub struct Admitted {
    // Given back first, so that whoever gets the turn finds the queue shorter too.
    _place: OwnedSemaphorePermit,
    _turn: OwnedSemaphorePermit,
}

/// How full an [`Admission`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Queries that have their turn.
    pub running: usize,
    /// Queries that wait for it.
    pub queued: usize,
}

impl Admission {
    /// Lets `running_limit` queries run, and `queue_limit` more wait.
    pub fn new(running_limit: NonZeroUsize, queue_limit: usize) -> Self {
        let running_limit = running_limit.get().min(Semaphore::MAX_PERMITS);
        let queue_limit = queue_limit.min(Semaphore::MAX_PERMITS - running_limit);
        Self {
            running_limit,
            queue_limit,
            places: Arc::new(Semaphore::new(running_limit + queue_limit)),
            turns: Arc::new(Semaphore::new(running_limit)),
        }
    }

    /// Waits for a turn. Dropping the future gives up its place in the queue.
    ///
    /// Fails at once, with [`ErrorKind::Overloaded`], if the queue is full.
    pub async fn admit(&self) -> Result<Admitted> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            let message = format!(
                "overloaded: the limits on running queries ({}) and queued queries ({}) are both \
                 reached; try again later",
                self.running_limit, self.queue_limit,
            );
            Error::new(ErrorKind::Overloaded, message)
        })?;
        let turn = self.turns.clone().acquire_owned().await;
        Ok(Admitted {
            _place: place,
            _turn: turn.expect("the semaphore is never closed"),
        })
    }

    /// While queries come and go, the two counts are not of one instant.
    pub fn load(&self) -> Load {
        let running = self.running_limit - self.turns.available_permits();
        let present = self.running_limit + self.queue_limit - self.places.available_permits();
        Load {
            running,
            queued: present.saturating_sub(running),
        }
    }
}
