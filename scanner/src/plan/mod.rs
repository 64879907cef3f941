//! A bound relation as DataFusion sees it: a table, a scan node, and the rules that shape the scan.

mod estimates;
mod exec;
mod rules;
mod table;

pub use exec::ScanExec;
pub use rules::{configure, physical_rules};
pub(crate) use table::{BoundFiles, BoundTable};
