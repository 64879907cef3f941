//! Thread statistics, for profiles and metrics. Scheduling and the forecast must not read them.

mod cache;
mod monitor;
mod thread;

pub use monitor::{ThreadMonitor, ThreadStats};
