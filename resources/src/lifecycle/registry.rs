use std::collections::{BTreeMap, btree_map};
use std::sync::Arc;
use std::time::Instant;

use super::{Attempt, AttemptSnapshot, Query, QueryHandle};
use crate::sync::Mutex;
use crate::{AttemptKey, QueryId};

/// The queries and attempts that are alive in this process. Clones share them.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    queries: BTreeMap<QueryId, QueryHandle>,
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
        self.0.lock().queries.insert(query.id(), query.handle());
        query
    }

    /// The query with this id, until it has ended. Whether the caller may end it is not checked.
    pub fn query(&self, id: QueryId) -> Option<QueryHandle> {
        self.0.lock().queries.get(&id).cloned()
    }

    /// Every query that has not ended, for a shutdown to wait for or to end.
    pub fn queries(&self) -> Vec<QueryHandle> {
        self.0.lock().queries.values().cloned().collect()
    }

    /// The attempt with this key, until it and all its resources have closed.
    pub fn attempt(&self, key: AttemptKey) -> Option<Attempt> {
        self.0.lock().attempts.get(&key).cloned()
    }

    /// The attempts and their resources, by key. While queries run, they are not of one instant.
    pub fn snapshot(&self) -> Vec<AttemptSnapshot> {
        self.count_and_snapshot().1
    }

    /// Counts what is alive. While queries run, the counts are not of one instant.
    pub fn live(&self) -> Live {
        let (queries, attempts) = self.count_and_snapshot();
        let resources = || attempts.iter().flat_map(|attempt| &attempt.resources);
        Live {
            queries,
            attempts: attempts.len(),
            resources: resources().count(),
            usages: resources().map(|resource| resource.usages).sum(),
        }
    }

    /// The number of queries, and the attempts.
    fn count_and_snapshot(&self) -> (usize, Vec<AttemptSnapshot>) {
        let state = self.0.lock();
        let queries = state.queries.len();
        let attempts: Vec<_> = state.attempts.values().cloned().collect();
        drop(state);
        (queries, attempts.iter().map(Attempt::snapshot).collect())
    }

    pub(super) fn add_attempt(&self, key: AttemptKey) -> Attempt {
        let attempt = self.new_attempt(key);
        self.0.lock().attempts.insert(key, attempt.clone());
        attempt
    }

    /// Adds an attempt of a query that is owned elsewhere, unless its key is taken.
    pub(crate) fn adopt(&self, key: AttemptKey) -> Option<Attempt> {
        match self.0.lock().attempts.entry(key) {
            btree_map::Entry::Vacant(place) => Some(place.insert(self.new_attempt(key)).clone()),
            btree_map::Entry::Occupied(_) => None,
        }
    }

    fn new_attempt(&self, key: AttemptKey) -> Attempt {
        let registry = self.clone();
        Attempt::new(key, Entry { registry, key })
    }

    pub(super) fn remove_query(&self, id: QueryId) {
        // Bound to a name, so that it is dropped after the lock is released.
        let _handle = self.0.lock().queries.remove(&id);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // Bound to a name, so that it is dropped after the lock is released.
        let _attempt = self.registry.0.lock().attempts.remove(&self.key);
    }
}
