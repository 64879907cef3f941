//! A bound relation as DataFusion sees it: a table, a scan node, and the rules that shape the scan.

mod aggregate;
mod estimates;
mod exec;
mod grouping;
mod grouping_sets;
mod opaque;
mod rules;
mod table;
mod top_rows;

pub use exec::{Parcel, Received, ScanExec, SplitLoad};
pub use opaque::OpaqueExec;
pub use rules::{FuseScans, configure, physical_rules};
pub(crate) use table::{BoundFiles, BoundTable};
