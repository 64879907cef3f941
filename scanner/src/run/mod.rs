//! Runs a scan: the state that its fragments share, and how they take splits from it.

mod coverage;
mod decimal;
mod fragment;
mod meter;
mod metrics;
mod program;
mod queue;
mod resource;
mod splits;

pub use coverage::{Coverage, Covered};
pub(crate) use decimal::evaluate;
pub(crate) use fragment::fragment;
pub use meter::ScanMeter;
pub(crate) use metrics::ScanMetrics;
pub(crate) use program::{Program, Request, as_field};
pub(crate) use queue::SplitQueue;
pub(crate) use resource::{NodeToken, RelationResource};
pub(crate) use splits::{Batches, PlannedSplit, Scan};
