use std::fmt;
use std::sync::Arc;

use super::outcome::Ending;
use super::registry::Entry;
use super::resource::Registered;
use super::scheduler::Published;
use super::{AttemptSnapshot, AttemptState, Handle, Outcome, Resource, Scheduler};
use crate::AttemptKey;
use crate::sync::Mutex;

/// One try at a query. It shares nothing with the query's other attempts, so a late call on an old
/// one cannot touch a retry.
#[derive(Clone)]
pub struct Attempt(Arc<Shared>);

struct Shared {
    key: AttemptKey,
    ending: Arc<Ending>,
    state: Mutex<State>,
}

struct State {
    /// Taken by the close, under the same lock that decides the outcome.
    entry: Option<Arc<Entry>>,
    is_started: bool,
    schedulers: Vec<Arc<Published>>,
    /// Kept after the close, so that those still in use can be counted.
    resources: Vec<Arc<dyn Registered>>,
}

impl Attempt {
    pub(super) fn new(key: AttemptKey, entry: Entry) -> Self {
        let state = State {
            entry: Some(Arc::new(entry)),
            is_started: false,
            schedulers: Vec::new(),
            resources: Vec::new(),
        };
        Self(Arc::new(Shared {
            key,
            ending: Arc::default(),
            state: Mutex::new(state),
        }))
    }

    /// Its key in the registry.
    pub fn key(&self) -> AttemptKey {
        self.0.key
    }

    /// Ties `resource` to this attempt. If the attempt has closed, the resource closes at once.
    pub fn register<R: Resource>(&self, resource: R) -> Handle<R> {
        let name = resource.name().into();
        let mut state = self.0.state.lock();
        let Some(entry) = state.entry.clone() else {
            drop(state);
            let outcome = self.outcome().expect("a closed attempt has an outcome");
            return Handle::closed(resource, outcome);
        };
        let handle = Handle::open(resource, name, entry);
        state.resources.push(handle.registered());
        handle
    }

    /// Makes `scheduler` known to the close. If the attempt has closed, it is stopped at once, and
    /// never started.
    pub fn publish(&self, scheduler: Arc<dyn Scheduler>) {
        let mut state = self.0.state.lock();
        if state.entry.is_some() {
            state.schedulers.push(Arc::new(Published::new(scheduler)));
        } else {
            drop(state);
            scheduler.stop();
        }
    }

    /// Starts what has been published, unless it was started or stopped before.
    pub fn start(&self) {
        let mut state = self.0.state.lock();
        state.is_started = true;
        let schedulers = state.schedulers.clone();
        drop(state);
        for scheduler in schedulers {
            scheduler.start();
        }
    }

    /// The owner's signal: wakes every waiter, stops the scheduler, and lets each resource close
    /// when its last usage ends. It waits for none of them, and does not end the query.
    ///
    /// The first outcome stands; a later call does nothing.
    pub fn close(&self, outcome: Outcome) {
        let mut state = self.0.state.lock();
        let Some(_entry) = state.entry.take() else {
            return;
        };
        self.0.ending.decide(&outcome);
        let schedulers = std::mem::take(&mut state.schedulers);
        let resources = state.resources.clone();
        drop(state);

        // Waiters come first, so that nothing a callback does can hold them up.
        self.0.ending.announce();
        for scheduler in schedulers {
            scheduler.stop();
        }
        for resource in resources {
            resource.signal(&outcome);
        }
    }

    /// `None` until the attempt is closed.
    pub fn outcome(&self) -> Option<Outcome> {
        self.0.ending.outcome().cloned()
    }

    /// Resolves when the attempt is closed. The future keeps nothing alive but the outcome.
    pub fn ended(&self) -> impl Future<Output = Outcome> + Send + 'static + use<> {
        self.0.ending.clone().wait()
    }

    pub(super) fn snapshot(&self) -> AttemptSnapshot {
        let locked = self.0.state.lock();
        let state = match self.outcome() {
            Some(outcome) => AttemptState::Closing(outcome),
            None if locked.is_started => AttemptState::Running,
            None => AttemptState::Planning,
        };
        let resources = locked.resources.clone();
        drop(locked);
        AttemptSnapshot {
            key: self.0.key,
            state,
            resources: resources.iter().filter_map(|it| it.snapshot()).collect(),
        }
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt")
            .field("key", &self.0.key)
            .field("outcome", &self.0.ending.outcome())
            .finish()
    }
}
