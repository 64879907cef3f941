//! A relation's bound files as a table.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use trawl_options::ReaderOptions;
use trawl_resources::{Error, Handle};

use super::ScanExec;
use crate::ScanContext;
use crate::descriptor::Split;
use crate::error::external;
use crate::run::RelationResource;

/// What binding found, for every scan of one relation. The footers are in the resource, so that a
/// plan which outlives its attempt holds none.
pub(crate) struct BoundFiles {
    pub name: String,
    /// `None` for bare Parquet files.
    pub format: Option<&'static str>,
    /// Those of Parquet files.
    pub splits: Arc<[Split]>,
    /// How many the format decodes itself.
    pub own_splits: usize,
    pub files: usize,
    pub row_groups: usize,
    pub rows: usize,
    pub rows_are_exact: bool,
    pub partitions_pruned: usize,
    /// By the table's metadata.
    pub files_pruned: usize,
    pub options: ReaderOptions,
    pub filename: bool,
    /// Whether the plan has joins to order.
    pub wants_estimates: bool,
    pub resource: Handle<RelationResource>,
    pub context: ScanContext,
}

/// Planned against before its files are known; [`Self::bind`] completes it.
pub(crate) struct BoundTable {
    schema: SchemaRef,
    /// Columns whose files disagree, by position.
    conflicts: Vec<(usize, Error)>,
    files: std::sync::OnceLock<Arc<BoundFiles>>,
}

impl BoundTable {
    pub fn new(schema: SchemaRef, conflicts: Vec<(usize, Error)>) -> Self {
        Self {
            schema,
            conflicts,
            files: std::sync::OnceLock::new(),
        }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        let conflicted = |table: &Self| {
            table
                .conflicts
                .iter()
                .map(|(column, _)| *column)
                .collect::<Vec<_>>()
        };
        self.schema == other.schema && conflicted(self) == conflicted(other)
    }

    /// The first conflict in a column that `uses` picks, by position.
    pub fn conflict(&self, uses: impl Fn(usize) -> bool) -> Option<&Error> {
        self.conflicts
            .iter()
            .find(|(column, _)| uses(*column))
            .map(|(_, error)| error)
    }

    pub fn bind(&self, files: BoundFiles) {
        self.files.get_or_init(|| Arc::new(files));
    }
}

impl fmt::Debug for BoundTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("BoundTable")
            .field(&self.files.get().map(|files| &files.name))
            .finish()
    }
}

#[async_trait]
impl TableProvider for BoundTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Binding reads the filters from the logical plan; the scan takes them over in the physical one.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let files = self
            .files
            .get()
            .ok_or_else(|| external(Error::bug("a provisional table was scanned")))?;
        let columns = projection
            .cloned()
            .unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        if let Some(conflict) = self.conflict(|column| columns.contains(&column)) {
            return Err(external(conflict.clone()));
        }
        let partitions = state.config().target_partitions();
        Ok(Arc::new(ScanExec::new(
            files.clone(),
            &self.schema,
            &columns,
            partitions,
        )?))
    }
}
