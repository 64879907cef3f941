//! What a running query holds, and how it is given back.
//!
//! **Lifecycle.** [`Registry::begin`] gives a [`Query`], whose holder is the owner. Each try at
//! it is an [`Attempt`], with which a relation registers the [`Resource`] that its fragments
//! share. A fragment holds a [`Usage`] while it runs. The resource closes exactly once, when the
//! owner has signalled and no usage is left, in whichever order those happen.
//!
//! ```
//! use trawl_resources::{Live, Outcome, Registry, Resource};
//!
//! struct Splits(Vec<u32>);
//! impl Resource for Splits {}
//!
//! let registry = Registry::default();
//! let query = registry.begin(None);
//! let splits = query.next_attempt()?.register(Splits(vec![1, 2]));
//!
//! let fragment = splits.acquire().expect("the attempt is open");
//! query.end(Outcome::Finished);
//! assert_eq!(fragment.0, [1, 2]);
//! drop(fragment);
//! assert_eq!(registry.live(), Live::default());
//! # Ok::<(), trawl_resources::Error>(())
//! ```
//!
//! [`Registry::query`] finds a query for `KILL`, and [`Registry::snapshot`] lists attempts and
//! resources for the system tables.
//!
//! **Admission.** A query runs while it holds an [`Admitted`] from [`Admission::admit`], which
//! queues it in order of arrival, or refuses it if the queue is full.
//!
//! **Dispatch.** In a cluster, an attempt's [`Dispatcher`] gets a [`Token`] from each worker and
//! sends every fragment with a [`Ticket`]. The worker's [`Gate`] admits it, and sees to it that no
//! late message reopens an attempt and that none outlives its coordinator.
//!
//! **Early cancellation.** An attempt has a [`Forecaster`], and each of its scans a [`Progress`],
//! which it tells what each split cost. The owner races [`Forecaster::overrun`] with the timeout.
//! The forecast is a lower bound: it leaves out queueing, and whatever it cannot be sure of.
//!
//! ```
//! use std::time::Duration;
//! use trawl_resources::{Forecaster, Verdict, Workload};
//!
//! let (window, threads) = (20, 4);
//! let forecaster = Forecaster::new(window, threads);
//! let workload = Workload { splits: 1000, bytes: 64_000, threads, may_end_early: false };
//! let scan = forecaster.scan(workload);
//! for _ in 0..window {
//!     let mut split = scan.begin(64);
//!     split.add_busy(Duration::from_secs(1));
//!     split.finish();
//! }
//! assert_eq!(forecaster.verdict(Duration::from_secs(250)), Verdict::Continue);
//! assert!(matches!(forecaster.verdict(Duration::from_secs(60)), Verdict::Cancel(_)));
//! ```
//!
//! **Threads.** [`ThreadMonitor::process`] [watches](ThreadMonitor::watch) the runtimes that read,
//! and gives a [sample](ThreadMonitor::sample) of their [`ThreadStats`] that is reused for a second.
//!
//! **Memory.** A process has one [`Budget`], and each query a [`Share`] of it, from which it takes
//! [`Reservation`]s. Caches are [`Evictable`], and give way to queries.
//!
//! **Errors.** [`Error`] is the error type of all of Trawl; its [`ErrorKind`] says what to do.

mod admission;
mod dispatch;
mod error;
mod forecast;
mod id;
mod lifecycle;
mod memory;
mod threads;

/// The lifecycle takes its lock from here, so that the model check can compile it with loom's.
mod sync {
    pub(crate) use parking_lot::Mutex;
}

pub use admission::{Admission, Admitted, Load};
pub use dispatch::{
    Close, Dispatcher, FragmentId, Gate, Link, LinkError, ProcessId, Ticket, Token,
};
pub use error::{Error, ErrorKind, Place, Result};
pub use forecast::{Forecaster, Overrun, Progress, SplitProgress, Verdict, Workload};
pub use id::{AttemptKey, QueryId};
pub use lifecycle::{
    Attempt, AttemptSnapshot, AttemptState, Handle, Live, Outcome, Query, QueryHandle, Registry,
    Resource, ResourceSnapshot, Scheduler, Usage,
};
pub use memory::{Budget, Evictable, Reservation, Share};
pub use threads::{ThreadMonitor, ThreadStats};
