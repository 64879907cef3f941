//! Trawl's scan service: from paths to batches.
//!
//! [`Scanner::bind`] lists each relation's files, reads their footers and gives DataFusion a table.
//! The physical plan then holds a [`ScanExec`], whose fragments are built from a [`ScanDescriptor`]
//! and share one resource of the attempt.
//!
//! | Module | Job |
//! |---|---|
//! | `storage` | Stores, credentials, listing and the I/O scheduler |
//! | `bind`, `schema` | Which files a statement reads, and the one schema over them |
//! | `plan` | The table and the scan node that DataFusion sees |
//! | `run` | Fragments, their split queue and read-ahead |
//! | `filter` | Pruning by bounds, and testing rows |
//! | `parquet` | Footers, indexes and decoding |
//! | `format` | What other formats implement, and what the scan lends them |

mod bind;
mod cache;
mod descriptor;
mod error;
mod filter;
pub mod format;
mod packed;
mod parquet;
mod plan;
mod run;
mod schema;
mod service;
pub mod storage;
#[cfg(any(test, feature = "testing"))]
pub mod testing;

#[cfg(test)]
mod tests;

pub use bind::{Bound, Planner};
pub use cache::CacheFigures;
pub use descriptor::{ProjectedField, Projection, ScanDescriptor, Split};
pub use filter::{JoinKeys, KeyBitmap};
pub use plan::{
    FuseScans, OpaqueExec, Parcel, Received, ScanExec, SplitLoad, configure, physical_rules,
};
pub use run::{Coverage, Covered, ScanMeter};
pub use schema::{JSON_NOTE, UUID_NOTE, one_nan, partition_folder, same_name};
pub use service::{PARQUET, RelationSpec, ScanContext, Scanner, StatementHints};
pub use storage::{File, Grant, IoStats};
