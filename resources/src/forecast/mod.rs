//! Early cancellation: the least time that a query's scans still need.
//!
//! [`progress`] records what splits cost, [`times`] bounds their mean from below, and [`policy`]
//! turns that into a verdict. None of them reads a clock.

mod forecaster;
mod policy;
mod progress;
mod times;

pub use forecaster::Forecaster;
pub use policy::{Overrun, Verdict};
pub use progress::{Progress, SplitProgress, Workload};
