//! The Parquet scan: footers, pruning, and decoding row groups a column at a time.
//!
//! A row group is read in two steps. Its filter's columns are decoded first and leave a selection of
//! rows; the other columns are then fetched and decoded only where that selection has rows.

mod bloom;
mod column;
mod dictionary;
mod fetched;
mod footer;
mod group;
mod layout;
mod page_index;
mod pruning;
mod scan;
mod statistics;
mod windows;
mod zstd_pages;

use std::sync::Arc;

use arrow::array::ArrayRef;
use trawl_resources::{Budget, Error};

pub(crate) use footer::{FooterLoader, OpenFile};
pub(crate) use scan::{FILENAME_COLUMN, ParquetScan, PlannedSplit};

use crate::cache::{Cache, CacheFigures};
use crate::storage::{CacheKey, File};

/// A decoded column: a file's version, a row group, the column's first leaf, and its depth there.
type ColumnKey = (CacheKey, usize, usize, usize);

/// What the Parquet scans of one process share.
pub(crate) struct Caches {
    footers: Arc<Cache<CacheKey, Arc<footer::Footer>>>,
    columns: Arc<Cache<ColumnKey, ArrayRef>>,
    layouts: layout::Layouts,
}

impl Caches {
    pub fn new(budget: &Budget, capacity_bytes: u64) -> Self {
        Self {
            footers: Cache::new(budget, capacity_bytes / 5),
            columns: Cache::new(budget, capacity_bytes / 5 * 4),
            layouts: layout::Layouts::default(),
        }
    }

    pub fn figures(&self) -> [CacheFigures; 2] {
        [
            self.footers.figures("footers"),
            self.columns.figures("columns"),
        ]
    }
}

fn damaged(file: &File, cause: impl std::fmt::Display) -> Error {
    Error::bad_data(format!("cannot read '{}' as Parquet: {cause}", file.name()))
}
