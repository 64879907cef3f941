use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::{Attempt, Query};
use crate::sync::Mutex;
use crate::{AttemptKey, QueryId};

/// The queries and attempts that are alive in this process. Clones share them.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    queries: usize,
    attempts: BTreeMap<AttemptKey, Attempt>,
}

/// What has not been given back yet. It is all zero when nothing runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Live {
    /// Queries that have not ended.
    pub queries: usize,
    /// Attempts that are open, or still have a resource that is.
    pub attempts: usize,
    /// Resources that have not closed.
    pub resources: usize,
    /// Usages of those resources.
    pub usages: usize,
}

/// An attempt's place in the registry, given up on drop. The open attempt and its open resources
/// share it.
pub(super) struct Entry {
    registry: Registry,
    key: AttemptKey,
}

impl Registry {
    /// Begins a query with a new id, and makes the caller its owner.
    pub fn begin(&self, deadline: Option<Instant>) -> Query {
        let query = Query::new(QueryId::random(), self.clone(), deadline);
        self.0.lock().queries += 1;
        query
    }

    /// The attempt with this key, until it and all its resources have closed.
    pub fn attempt(&self, key: AttemptKey) -> Option<Attempt> {
        self.0.lock().attempts.get(&key).cloned()
    }

    /// Counts what is alive. While queries run, the counts are not of one instant.
    pub fn live(&self) -> Live {
        let state = self.0.lock();
        let queries = state.queries;
        let attempts: Vec<_> = state.attempts.values().cloned().collect();
        drop(state);
        let usages: Vec<_> = attempts.iter().flat_map(Attempt::usages).collect();
        Live {
            queries,
            attempts: attempts.len(),
            resources: usages.len(),
            usages: usages.iter().sum(),
        }
    }

    pub(super) fn add_attempt(&self, key: AttemptKey) -> Attempt {
        let attempt = Attempt::new(
            key,
            Entry {
                registry: self.clone(),
                key,
            },
        );
        self.0.lock().attempts.insert(key, attempt.clone());
        attempt
    }

    pub(super) fn remove_query(&self) {
        self.0.lock().queries -= 1;
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // Bound to a name, so that it is dropped after the lock is released.
        let _attempt = self.registry.0.lock().attempts.remove(&self.key);
    }
}
