use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::outcome::Ending;
use super::{Attempt, Outcome, Registry};
use crate::sync::Mutex;
use crate::{AttemptKey, Error, ErrorKind, QueryId, Result};

/// The ownership of a query. Dropping it before the query has ended means that the client has
/// gone, and ends the query as [`ErrorKind::Cancelled`].
#[derive(Debug)]
#[must_use]
pub struct Query {
    handle: QueryHandle,
    deadline: Option<Instant>,
}

/// Lets others end a query or wait for it. Dropping a handle does nothing.
#[derive(Clone)]
pub struct QueryHandle(Arc<Shared>);

struct Shared {
    id: QueryId,
    registry: Registry,
    ending: Arc<Ending>,
    /// The latest attempt. The query's outcome is decided under this lock too, so that no attempt
    /// can begin unseen by the end.
    current: Mutex<Option<Attempt>>,
}

impl Query {
    pub(super) fn new(id: QueryId, registry: Registry, deadline: Option<Instant>) -> Self {
        let shared = Shared {
            id,
            registry,
            ending: Arc::default(),
            current: Mutex::new(None),
        };
        Self {
            handle: QueryHandle(Arc::new(shared)),
            deadline,
        }
    }

    /// The id that all its attempts share.
    pub fn id(&self) -> QueryId {
        self.handle.0.id
    }

    /// The one deadline of all its attempts. The owner keeps the clock, and ends the query by it.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Begins the first attempt, or a retry. An earlier attempt that is still open is cancelled.
    ///
    /// Fails if the query has ended, with its failure if it had one.
    pub fn next_attempt(&self) -> Result<Attempt> {
        let shared = &self.handle.0;
        let mut current = shared.current.lock();
        if let Some(outcome) = shared.ending.outcome() {
            outcome.clone().into_result()?;
            return Err(Error::bug("a finished query cannot be tried again"));
        }
        let number = current.as_ref().map_or(0, |last| last.key().attempt + 1);
        let attempt = shared.registry.add_attempt(AttemptKey {
            query: shared.id,
            attempt: number,
        });
        let previous = current.replace(attempt.clone());
        drop(current);

        if let Some(previous) = previous {
            previous.close(cancelled("the attempt was replaced by a retry"));
        }
        Ok(attempt)
    }

    /// See [`QueryHandle::end`].
    pub fn end(&self, outcome: Outcome) {
        self.handle.end(outcome);
    }

    /// A handle for a timer, a `KILL` or a waiter.
    pub fn handle(&self) -> QueryHandle {
        self.handle.clone()
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        self.end(cancelled("the query was cancelled: its client has gone"));
    }
}

impl QueryHandle {
    /// The one terminal path: records the outcome, wakes every waiter and closes the current
    /// attempt. It never blocks.
    ///
    /// The first outcome stands. A query whose current attempt has failed cannot finish: it ends
    /// with that failure instead.
    pub fn end(&self, outcome: Outcome) {
        let shared = &self.0;
        let mut current = shared.current.lock();
        if shared.ending.outcome().is_some() {
            return;
        }
        let attempt = current.take();
        let of_attempt = attempt.as_ref().and_then(Attempt::outcome);
        let outcome = shared.ending.decide(match (&outcome, &of_attempt) {
            (Outcome::Finished, Some(earlier)) => earlier,
            _ => &outcome,
        });
        drop(current);

        shared.registry.remove_query(shared.id);
        shared.ending.announce();
        if let Some(attempt) = attempt {
            attempt.close(outcome.clone());
        }
    }

    /// `None` until the query has ended.
    pub fn outcome(&self) -> Option<Outcome> {
        self.0.ending.outcome().cloned()
    }

    /// Resolves when the query has ended. The future keeps nothing alive but the outcome.
    pub fn ended(&self) -> impl Future<Output = Outcome> + Send + 'static + use<> {
        self.0.ending.clone().wait()
    }
}

impl fmt::Debug for QueryHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryHandle")
            .field("id", &self.0.id)
            .field("outcome", &self.0.ending.outcome())
            .finish()
    }
}

fn cancelled(message: &str) -> Outcome {
    Outcome::Failed(Error::new(ErrorKind::Cancelled, message))
}
