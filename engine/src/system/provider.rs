//! A built-in table as DataFusion sees it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, new_empty_array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::{Definition, Row};
use crate::context::Context;
use crate::error::external;

pub(super) struct Provider {
    definition: &'static Definition,
    context: Arc<Context>,
    catalog: Option<String>,
    schema: SchemaRef,
}

/// One scan of a built-in table.
pub(super) struct Request<'a> {
    pub context: &'a Arc<Context>,
    /// The catalog in `catalog.information_schema.table`.
    pub catalog: Option<&'a str>,
    schema: &'a Schema,
    filters: &'a [Expr],
}

impl Provider {
    pub fn new(
        definition: &'static Definition,
        context: Arc<Context>,
        catalog: Option<String>,
    ) -> Self {
        let fields = definition.columns.iter();
        let fields = fields.map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
        Self {
            definition,
            context,
            catalog,
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        }
    }
}

impl Request<'_> {
    /// Drops the items whose rows the filters would reject, judging by the first columns alone,
    /// which `leading` gives. Returns whether any filter looks at the last of those.
    pub fn narrow<T>(&self, items: &mut Vec<T>, leading: impl Fn(&T) -> Row) -> bool {
        let rows: Vec<_> = items.iter().map(leading).collect();
        let Some(width) = rows.first().map(Vec::len) else {
            return false;
        };
        let known = Arc::new(Schema::new(self.schema.fields()[..width].to_vec()));
        let Ok(batch) = batch(&known, &rows) else {
            return false;
        };
        let (mut kept, mut is_filtered) = (vec![true; items.len()], false);
        // One that needs other columns, or that fails, is left for the plan to apply.
        for filter in self.filters.iter().filter(|filter| !filter.is_volatile()) {
            if let Ok(verdicts) = self.evaluate(filter, &batch) {
                kept.iter_mut()
                    .zip(verdicts)
                    .for_each(|(keep, verdict)| *keep &= verdict);
                let last = known.field(width - 1).name();
                is_filtered |= filter
                    .column_refs()
                    .iter()
                    .any(|column| column.name == *last);
            }
        }
        let mut kept = kept.into_iter();
        items.retain(|_| kept.next() == Some(true));
        is_filtered
    }

    fn evaluate(&self, filter: &Expr, batch: &RecordBatch) -> Result<Vec<bool>> {
        let state = self.context.planner.state();
        let filter =
            state.create_physical_expr(filter.clone(), &DFSchema::try_from(batch.schema())?)?;
        let verdicts = filter.evaluate(batch)?.into_array(batch.num_rows())?;
        let verdicts = verdicts.as_boolean_opt().into_iter().flatten();
        Ok(verdicts.map(|verdict| verdict == Some(true)).collect())
    }
}

pub(super) fn batch(schema: &SchemaRef, rows: &[Row]) -> Result<RecordBatch> {
    let columns = schema
        .fields()
        .iter()
        .enumerate()
        .map(|(at, field)| match rows {
            [] => Ok(new_empty_array(field.data_type())),
            rows => ScalarValue::iter_to_array(rows.iter().map(|row| row[at].clone())),
        });
    Ok(RecordBatch::try_new(
        schema.clone(),
        columns.collect::<Result<_>>()?,
    )?)
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.definition.database, self.definition.name)
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let request = Request {
            context: &self.context,
            catalog: self.catalog.as_deref(),
            schema: &self.schema,
            filters,
        };
        let rows = (self.definition.rows)(&request).await.map_err(external)?;
        let partitions = [vec![batch(&self.schema, &rows)?]];
        Ok(MemorySourceConfig::try_new_exec(
            &partitions,
            self.schema(),
            projection.cloned(),
        )?)
    }
}
