//! The two-phase close of one resource.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::registry::Entry;
use super::{Outcome, ResourceSnapshot};
use crate::sync::Mutex;

/// The state that a relation's fragments share in one attempt.
pub trait Resource: Send + Sync + 'static {
    /// What a snapshot calls it; by default its type. It is asked once, and must hold no secret.
    fn name(&self) -> String {
        std::any::type_name::<Self>().to_owned()
    }

    /// Called exactly once, when the owner has signalled and no [`Usage`] is left; the value is
    /// dropped next. It runs on the thread that did the later of the two, so it must neither block
    /// nor panic.
    fn close(&self) {}
}

/// The way to a registered resource, for a plan to keep. It does not hold the resource open.
pub struct Handle<R>(Arc<Slot<R>>);

/// A fragment's use of a resource, which stays open while any usage lives.
///
/// Dropping it only decrements: closing is the owner's call.
#[must_use]
pub struct Usage<R: Resource> {
    // Declared first so that it is dropped first: whoever sees the count reach zero then holds
    // the only reference, and really frees the value.
    value: Arc<R>,
    count: Count<R>,
}

struct Count<R: Resource>(Arc<Slot<R>>);

struct Slot<R>(Mutex<State<R>>);

enum State<R> {
    Open(Held<R>),
    /// The owner has signalled, and the last usage will close it.
    Draining(Held<R>, Outcome),
    Closed(Outcome),
}

struct Held<R> {
    value: Arc<R>,
    name: Arc<str>,
    usages: usize,
    /// Keeps the attempt in the registry until the value is gone.
    _entry: Arc<Entry>,
}

/// What an attempt needs of its resources, whatever their type.
pub(super) trait Registered: Send + Sync {
    /// The owner's half of the close. Only the first signal counts.
    fn signal(&self, outcome: &Outcome);
    /// `None` once closed.
    fn snapshot(&self) -> Option<ResourceSnapshot>;
}

impl<R: Resource> Handle<R> {
    pub(super) fn open(resource: R, name: Arc<str>, entry: Arc<Entry>) -> Self {
        let held = Held {
            value: Arc::new(resource),
            name,
            usages: 0,
            _entry: entry,
        };
        Self(Arc::new(Slot(Mutex::new(State::Open(held)))))
    }

    pub(super) fn closed(resource: R, outcome: Outcome) -> Self {
        resource.close();
        Self(Arc::new(Slot(Mutex::new(State::Closed(outcome)))))
    }

    pub(super) fn registered(&self) -> Arc<dyn Registered> {
        self.0.clone()
    }

    /// Starts a use. Once the owner has signalled, gives the attempt's outcome instead.
    pub fn acquire(&self) -> Result<Usage<R>, Outcome> {
        match &mut *self.0.0.lock() {
            State::Open(held) => {
                held.usages += 1;
                Ok(Usage {
                    value: held.value.clone(),
                    count: Count(self.0.clone()),
                })
            }
            State::Draining(_, outcome) | State::Closed(outcome) => Err(outcome.clone()),
        }
    }
}

impl<R: Resource> Slot<R> {
    /// Applies `change`, and closes the resource if both halves of the close have now happened.
    fn update(&self, change: impl FnOnce(&mut State<R>)) {
        let mut state = self.0.lock();
        change(&mut state);
        let State::Draining(Held { usages: 0, .. }, outcome) = &*state else {
            return;
        };
        let closed = State::Closed(outcome.clone());
        let drained = std::mem::replace(&mut *state, closed);
        drop(state);
        if let State::Draining(held, _) = drained {
            held.value.close();
        }
    }
}

impl<R> State<R> {
    fn held(&mut self) -> Option<&mut Held<R>> {
        match self {
            Self::Open(held) | Self::Draining(held, _) => Some(held),
            Self::Closed(_) => None,
        }
    }

    fn usages(&mut self) -> &mut usize {
        &mut self.held().expect("a resource in use is not closed").usages
    }
}

impl<R: Resource> Registered for Slot<R> {
    fn signal(&self, outcome: &Outcome) {
        self.update(|state| {
            if matches!(state, State::Open(_))
                && let State::Open(held) = std::mem::replace(state, State::Closed(outcome.clone()))
            {
                *state = State::Draining(held, outcome.clone());
            }
        });
    }

    fn snapshot(&self) -> Option<ResourceSnapshot> {
        let mut state = self.0.lock();
        let close_requested = !matches!(*state, State::Open(_));
        state.held().map(|held| ResourceSnapshot {
            name: held.name.clone(),
            usages: held.usages,
            close_requested,
        })
    }
}

impl<R: Resource> Drop for Count<R> {
    fn drop(&mut self) {
        self.0.update(|state| *state.usages() -= 1);
    }
}

impl<R: Resource> Clone for Usage<R> {
    /// Works after the owner's signal too, since `self` still holds the resource open.
    fn clone(&self) -> Self {
        let slot = &self.count.0;
        *slot.0.lock().usages() += 1;
        Self {
            value: self.value.clone(),
            count: Count(slot.clone()),
        }
    }
}

impl<R: Resource> Deref for Usage<R> {
    type Target = R;

    fn deref(&self) -> &R {
        &self.value
    }
}

impl<R> Clone for Handle<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R> fmt::Debug for Handle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

impl<R: Resource> fmt::Debug for Usage<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Usage").finish_non_exhaustive()
    }
}
