//! Queries, their attempts, and the two-phase close of what an attempt's fragments share.
//!
//! Lock order: a query's lock, then the registry's. No other two are held together, and nothing
//! is called back, woken or dropped under any of them.
//!
//! `tests/resources` compiles this module again with loom's mutex, so every decision here
//! is taken under a `crate::sync::Mutex`.

mod attempt;
mod outcome;
mod query;
mod registry;
mod resource;
mod scheduler;
mod snapshot;

pub use attempt::Attempt;
pub(crate) use outcome::Ending;
pub use outcome::Outcome;
pub use query::{Query, QueryHandle};
pub use registry::{Live, Registry};
pub use resource::{Handle, Resource, Usage};
pub use scheduler::Scheduler;
pub use snapshot::{AttemptSnapshot, AttemptState, ResourceSnapshot};
