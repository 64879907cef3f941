//! A Parquet file as a table format sees it: under other names, and without its deleted rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Mask, WireBatch};
use crate::storage::File;

#[derive(Clone, Debug)]
pub struct ParquetFile {
    pub file: File,
    /// Files that share this `Arc` share the work of finding their columns.
    pub columns: Arc<ColumnMap>,
    /// One bit for each row of the file, clear if it is deleted. Any other length is an error.
    pub live: Option<Mask>,
}

/// Where a file has the table's columns. A column named in neither part is NULL, and the folders
/// in the file's path mean nothing.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnMap {
    /// A column's name in the table, and its exact name in the file, which must have it. Fields inside
    /// a column match by name.
    pub stored: BTreeMap<String, String>,
    /// One row, of the columns that have one value throughout the file. These win.
    pub constants: Option<WireBatch>,
}
