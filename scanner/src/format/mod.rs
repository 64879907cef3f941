//! What a format other than bare Parquet implements, and what the scan lends it.
//!
//! A [`Format`] opens a relation as a [`Table`], which has a schema. Once the statement is planned,
//! the table is asked for the [`Contents`] that may satisfy its [`Predicate`]: Parquet files, which
//! the one Parquet scan reads, and [`OwnSplits`], which the format decodes. Either way the scan
//! queues the splits, reserves their memory, applies the filter and computes the output. A format
//! of bare files is a [`BareFormat`] instead, and has no table.

mod bare;
mod io;
mod parquet_file;
mod predicate;
mod scan;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::stream::BoxStream;
use serde_json::value::RawValue;
use trawl_resources::{Error, Result};

pub use self::bare::{BareFiles, BareFormat};
pub use self::io::RelationIo;
pub use self::parquet_file::{ColumnMap, ParquetFile};
pub use self::predicate::Predicate;
pub(crate) use self::scan::OwnScan;
pub use self::wire::{Mask, WireBatch};
pub use crate::filter::{Bounds, Values};
pub use crate::schema::{
    MappedField, Shape, conform, list_of, map_of, widens_to, with_id, with_ids,
};
pub use crate::schema::{UnionColumn, group_by_name, path_value};
use crate::storage::{File, Listing};

/// One way to keep a table in files.
#[async_trait]
pub trait Format: Send + Sync {
    /// In lower case, as in `read_<name>`.
    fn name(&self) -> &'static str;

    /// The arguments of its own that a relation may have, in lower case.
    fn arguments(&self) -> &'static [&'static str];

    /// Whether a path given with no format is this format's. `first` is its first file; it is `None`
    /// for the root of a table, which [`Listing::table_marker`] names.
    fn detects(&self, listing: &Listing, first: Option<&File>) -> bool;

    /// Fixes the state of the table, and reads its schema. `arguments` are among [`Self::arguments`],
    /// each at most once.
    async fn open(
        &self,
        _io: &RelationIo,
        _paths: &[String],
        _arguments: &[(String, String)],
    ) -> Result<Box<dyn Table>> {
        Err(Error::bug(format!("{} has no tables", self.name())))
    }

    /// A format of bare files gives this, and is never opened.
    fn bare(&self) -> Option<&dyn BareFormat> {
        None
    }

    /// Rebuilds in another process what [`OwnSplits::encode`] gave. It comes from the network, so
    /// nothing in it is taken on trust.
    fn decode(&self, encoded: &RawValue) -> Result<Arc<dyn OwnSplits>>;
}

/// One state of a table.
#[async_trait]
pub trait Table: Send + Sync {
    /// Columns are found by their exact names. Text and bytes are `Utf8View` and `BinaryView` at the
    /// top level and `Utf8` and `Binary` below it; lists and maps are as [`list_of`] and [`map_of`]
    /// make them; every field is nullable. An instant may have any zone: it is given the session's.
    fn schema(&self) -> SchemaRef;

    /// The options that the table stores. Those that are reader options are its level of the precedence.
    fn options(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// At least every row that may satisfy `predicate`. Here `io` has the table's own options.
    async fn contents(&self, io: &RelationIo, predicate: &Predicate) -> Result<Contents>;
}

/// Where a table's rows are.
#[derive(Default)]
pub struct Contents {
    pub parquet: Vec<ParquetFile>,
    pub own: Option<Arc<dyn OwnSplits>>,
    /// The files that `own` reads.
    pub own_files: Vec<File>,
    /// Files that the predicate ruled out before any was opened.
    pub files_pruned: usize,
}

/// Units of work that a format decodes itself. They are dropped when the attempt closes.
#[async_trait]
pub trait OwnSplits: Send + Sync {
    fn count(&self) -> usize;

    /// The rows of all splits, if that is known for certain. It then answers `count(*)`.
    fn exact_rows(&self) -> Option<usize> {
        None
    }

    /// Whether `column` mostly comes as constants or small dictionaries, which group faster.
    fn has_few_values(&self, _column: &str) -> bool {
        false
    }

    /// What reading `columns` of a split takes. Does no I/O, and is quick.
    fn cost(&self, split: usize, columns: &SchemaRef) -> SplitCost;

    /// A file that the split reads, if any. Splits of one file go to one worker where they can.
    fn file(&self, split: usize) -> Option<&File>;

    /// Does the split's first waiting, and leaves decoding to the stream: splits are opened ahead of
    /// their turn. Dropping either stops it. A panic fails the query, and names [`Self::file`].
    async fn open(self: Arc<Self>, split: usize, wanted: Wanted) -> Result<Pieces>;

    /// These splits alone, for [`Format::decode`]. It holds no credentials.
    fn encode(&self, splits: &[usize]) -> Result<Box<RawValue>>;
}

impl dyn OwnSplits {
    /// The rows of all splits, or else an estimate.
    pub(crate) fn rows(&self) -> Result<usize, usize> {
        let no_columns = Arc::new(arrow::datatypes::Schema::empty());
        let costs = (0..self.count()).map(|split| self.cost(split, &no_columns).rows);
        (self.exact_rows()).ok_or_else(|| costs.fold(0, usize::saturating_add))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SplitCost {
    /// An estimate.
    pub rows: usize,
    /// The stored size of the columns.
    pub stored_bytes: u64,
    /// Reserved from before the split is opened until its stream is dropped.
    pub memory_bytes: u64,
}

/// What a scan asks of a split.
#[derive(Clone)]
pub struct Wanted {
    pub io: RelationIo,
    /// Some of the table's columns, in the order of [`Piece::Rows`]. There may be none.
    pub columns: SchemaRef,
    /// The scan's filter as it is now. The scan applies it to every row; a split uses it only to
    /// spare work.
    pub predicate: Predicate,
}

pub type Pieces = BoxStream<'static, Result<Piece>>;

/// Some of a split's rows.
pub enum Piece {
    /// Any number of rows. An array is of its column's type, a dictionary of it, or of a type that
    /// [`conform`] converts.
    Rows { columns: Vec<Values>, rows: usize },
    /// The live rows of a file, which the Parquet scan then reads with the filter pushed down.
    Parquet(ParquetFile),
}
