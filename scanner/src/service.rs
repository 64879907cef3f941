//! The scan service, and what a query tells it.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use trawl_options::{ReaderOptions, StoreOptions, redact_url};
use trawl_resources::{Attempt, Budget, Error, Result, Share};

use crate::format::Format;
use crate::parquet::Caches;
use crate::storage::{Access, Grant, IoStats, Reader, Storage};

/// The name of the format that the scanner reads by itself.
pub const PARQUET: &str = "parquet";

/// One a process: its clones share the I/O scheduler and the caches.
#[derive(Clone)]
pub struct Scanner {
    pub(crate) storage: Storage,
    pub(crate) caches: Arc<Caches>,
    pub(crate) formats: Arc<[Arc<dyn Format>]>,
}

impl Scanner {
    pub fn new(budget: &Budget, cache_bytes: u64) -> Self {
        let remote_bytes = cache_bytes / 3;
        Self {
            storage: Storage::new(budget, remote_bytes),
            caches: Arc::new(Caches::new(budget, cache_bytes - remote_bytes)),
            formats: Arc::default(),
        }
    }

    /// What it reads besides Parquet.
    #[must_use]
    pub fn with_formats(self, formats: Vec<Arc<dyn Format>>) -> Self {
        Self {
            formats: formats.into(),
            ..self
        }
    }

    pub(crate) fn format(&self, name: &str) -> Result<Arc<dyn Format>> {
        let found = self.formats.iter().find(|format| format.name() == name);
        (found.cloned())
            .ok_or_else(|| Error::invalid(format!("the format {name} is not supported")))
    }

    /// For a connector, which looks into folders before there is a relation to bind.
    pub fn reader(&self, access: Access) -> Reader {
        self.storage.reader(access)
    }

    pub fn caches(&self) -> Vec<crate::CacheFigures> {
        let mut figures = vec![self.storage.cache_figures()];
        figures.extend(self.caches.figures());
        figures
    }
}

/// What the scans of one attempt run under.
#[derive(Clone)]
pub struct ScanContext {
    pub attempt: Attempt,
    pub memory: Share,
    pub grant: Grant,
    /// False turns off pruning by statistics, caches and every fast path.
    pub shortcuts: bool,
    pub stats: Arc<IoStats>,
    pub meter: crate::ScanMeter,
}

#[cfg(any(test, feature = "testing"))]
impl ScanContext {
    /// Every path is granted, and all of `budget` up to 1 GB.
    pub fn for_test(attempt: Attempt, budget: &Budget) -> Self {
        Self {
            attempt,
            memory: budget.share(1 << 30),
            grant: Grant::everything(),
            shortcuts: true,
            stats: Arc::default(),
            meter: crate::ScanMeter::new(trawl_resources::Forecaster::new(0, 1), None),
        }
    }
}

/// One mention of files in a statement.
#[derive(Clone, Debug, Default)]
pub struct RelationSpec {
    pub paths: Vec<String>,
    /// `None` leaves it to be detected.
    pub format: Option<String>,
    /// Those of the format's own, such as a snapshot to read, by their keys in lower case.
    pub arguments: Vec<(String, String)>,
    pub options: ReaderOptions,
    pub store: StoreOptions,
    /// For a catalog's table, which may lie where bare paths may not: replaces the context's grant.
    pub table_grant: Option<Grant>,
    /// Adds a column with each row's file.
    pub filename: bool,
    /// Takes the schema from every file, not just those that the query reads.
    pub schema_from_all: bool,
    /// Takes the types of a text file from all of its rows, not from a sample.
    pub types_from_all_rows: bool,
    /// Overrides the types of some columns.
    pub types: Vec<(String, DataType)>,
    /// Declared columns, instead of the files' own.
    pub columns: Option<SchemaRef>,
    pub hints: StatementHints,
}

impl RelationSpec {
    /// For messages, with secrets hidden.
    pub(crate) fn name(&self) -> String {
        let first = self.paths.first().map(|path| redact_url(path));
        let first = first.unwrap_or_default();
        match self.paths.len() {
            0 | 1 => format!("'{first}'"),
            paths => format!("'{first}' and {} more", paths - 1),
        }
    }

    pub(crate) fn check_arguments(&self, format: &str, known: &[&str]) -> Result<()> {
        match self
            .arguments
            .iter()
            .find(|(key, _)| !known.contains(&&**key))
        {
            Some((key, _)) => Err(Error::invalid(format!(
                "'{key}' does not apply to {}, whose format is {format}",
                self.name()
            ))),
            None => Ok(()),
        }
    }
}

/// What the statement's text shows before it is planned. It spares binding some round trips.
#[derive(Clone, Debug, Default)]
pub struct StatementHints {
    /// The names that may be columns.
    pub names: Arc<[String]>,
    /// Whether a `LIMIT` may leave most files unread.
    pub may_stop_early: bool,
}
