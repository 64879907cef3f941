//! `ORDER BY … LIMIT` straight over a scan: ranks the sort keys alone, then reads the winners' rows.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::UInt64Type;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    Distribution, EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr,
    PhysicalSortExpr,
};
use datafusion::physical_plan::common::collect;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};
use futures::stream;

use super::ScanExec;
use super::exec::properties;

/// With more winners than this, most pages hold one, and a second pass saves little.
const MAX_ROWS: usize = 2000;

#[derive(Clone, Debug)]
pub(super) struct TopRowsExec {
    /// The winners in order: their sort keys, then their row ids.
    ranking: Arc<dyn ExecutionPlan>,
    key_order: LexOrdering,
    /// The scan as it was, to be run for those rows alone.
    rows: Arc<ScanExec>,
    properties: Arc<PlanProperties>,
}

impl TopRowsExec {
    /// `scan` is the input of `sort`. `None` unless that spares some columns.
    pub fn replacing(sort: &SortExec, scan: &ScanExec) -> Result<Option<Self>> {
        let keys: Vec<_> = sort.expr().iter().map(|key| key.expr.clone()).collect();
        let is_few =
            sort.fetch().is_some_and(|rows| rows <= MAX_ROWS) && !sort.preserve_partitioning();
        let Some(keyed) = is_few
            .then(|| scan.with_row_ids(&keys))
            .transpose()?
            .flatten()
        else {
            return Ok(None);
        };
        let schema = keyed.schema();
        let by_position = |(at, key): (usize, &PhysicalSortExpr)| {
            PhysicalSortExpr::new(
                Arc::new(Column::new(schema.field(at).name(), at)),
                key.options,
            )
        };
        let Some(key_order) = LexOrdering::new(sort.expr().iter().enumerate().map(by_position))
        else {
            return Ok(None);
        };
        let ordered =
            EquivalenceProperties::new_with_orderings(scan.schema(), [sort.expr().clone()]);
        Ok(Some(Self {
            ranking: Arc::new(
                SortExec::new(key_order.clone(), Arc::new(keyed)).with_fetch(sort.fetch()),
            ),
            properties: Arc::new(
                Arc::unwrap_or_clone(properties(scan.schema(), 1)).with_eq_properties(ordered),
            ),
            rows: Arc::new(scan.clone()),
            key_order,
        }))
    }
}

async fn read_winners(
    ranking: SendableRecordBatchStream,
    scan: Arc<ScanExec>,
    context: Arc<TaskContext>,
) -> Result<RecordBatch> {
    let ranked = collect(ranking).await?;
    let ids = ranked.iter().flat_map(|batch| {
        batch
            .column(batch.num_columns() - 1)
            .as_primitive::<UInt64Type>()
            .values()
    });
    let ranked: Vec<u64> = ids.copied().collect();
    let mut in_file_order = ranked.clone();
    in_file_order.sort_unstable();
    let positions = UInt32Array::from_iter_values(
        ranked
            .iter()
            .map(|id| in_file_order.partition_point(|other| other < id) as u32),
    );
    let batches = collect(scan.only_rows(in_file_order.into()).execute(0, context)?).await?;
    let rows = concat_batches(&scan.schema(), &batches)?;
    datafusion::common::assert_eq_or_internal_err!(
        rows.num_rows(),
        positions.len(),
        "a ranked row was not read"
    );
    Ok(take_record_batch(&rows, &positions)?)
}

impl ExecutionPlan for TopRowsExec {
    fn name(&self) -> &str {
        "TopRowsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.ranking]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![Some(self.key_order.clone().into())]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            ranking: children.swap_remove(0),
            ..Self::clone(&self)
        }))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.rows.apply_expressions(f)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let winners = read_winners(
            self.ranking.execute(0, context.clone())?,
            self.rows.clone(),
            context,
        );
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            stream::once(winners),
        )))
    }
}

impl DisplayAs for TopRowsExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let names: Vec<_> = schema
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect();
        write!(f, "TopRowsExec: columns=[{}]", names.join(", "))
    }
}
