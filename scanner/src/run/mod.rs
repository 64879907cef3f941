//! Runs a scan: the state that its fragments share, and how they take splits from it.

mod fragment;
mod metrics;
mod program;
mod queue;
mod resource;

pub(crate) use fragment::fragment;
pub(crate) use metrics::ScanMetrics;
pub(crate) use program::{Program, Request};
pub(crate) use queue::SplitQueue;
pub(crate) use resource::{NodeToken, RelationResource};
