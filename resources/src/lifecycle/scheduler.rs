//! Starting and stopping an attempt's work, in whatever order the calls arrive.

use std::sync::Arc;

use crate::sync::Mutex;

/// What dispatches an attempt's work.
///
/// Once it is published, `start` is called at most once and `stop` exactly once. The two never
/// overlap, and `stop` is the last call.
pub trait Scheduler: Send + Sync {
    /// Begins dispatch. If this can block, it should give up when the attempt has
    /// [`ended`](super::Attempt::ended), which does not wait for it.
    fn start(&self);

    /// Ends dispatch and frees what planning reserved, also when `start` was never called. It must
    /// neither block nor panic.
    fn stop(&self);
}

/// A published scheduler, with idempotent `start` and `stop`.
pub(super) struct Published(Mutex<Phase>);

enum Phase {
    Ready(Arc<dyn Scheduler>),
    /// The starting thread has the scheduler, and will stop it if the phase changes meanwhile.
    Starting,
    Running(Arc<dyn Scheduler>),
    Stopped,
}

impl Published {
    pub(super) fn new(scheduler: Arc<dyn Scheduler>) -> Self {
        Self(Mutex::new(Phase::Ready(scheduler)))
    }

    pub(super) fn start(&self) {
        let mut phase = self.0.lock();
        let Phase::Ready(scheduler) = &*phase else {
            return;
        };
        let scheduler = scheduler.clone();
        *phase = Phase::Starting;
        drop(phase);
        let starting = Starting {
            published: self,
            scheduler,
        };
        starting.scheduler.start();
    }

    pub(super) fn stop(&self) {
        let before = std::mem::replace(&mut *self.0.lock(), Phase::Stopped);
        if let Phase::Ready(scheduler) | Phase::Running(scheduler) = before {
            scheduler.stop();
        }
    }
}

/// Leaves [`Phase::Starting`] when dropped, so that a `start` that panics is still stopped.
struct Starting<'a> {
    published: &'a Published,
    scheduler: Arc<dyn Scheduler>,
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        let mut phase = self.published.0.lock();
        if matches!(*phase, Phase::Starting) {
            *phase = Phase::Running(self.scheduler.clone());
        } else {
            drop(phase);
            self.scheduler.stop();
        }
    }
}
