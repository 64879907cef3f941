//! The operators that a spread plan has beside DataFusion's and the library's.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr,
    PlanProperties,
};
use futures::{StreamExt, stream};
use trawl_engine::distributed::{external, from_panic};
use trawl_scanner::ScanExec;

use super::Plan;

type Visit<'a> = dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion> + 'a;

/// One task's splits of a scan. It is only ever sent: the worker makes a scan of it.
#[derive(Debug)]
pub(crate) struct PartExec {
    pub scan: ScanExec,
    pub splits: Vec<usize>,
}

impl DisplayAs for PartExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.scan.fmt_as(format, f)
    }
}

impl ExecutionPlan for PartExec {
    fn name(&self) -> &str {
        "PartExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.scan.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(&self, visit: &mut Visit) -> Result<TreeNodeRecursion> {
        self.scan.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a worker's part of a scan was run on the coordinator")
    }
}

/// Gives the partitions that its child would coalesce, one after another. The child is there so that
/// the library puts an exchange under it.
#[derive(Debug)]
pub(crate) struct InOrderExec(Plan);

impl InOrderExec {
    pub fn new(coalesce: Plan) -> Self {
        Self(coalesce)
    }
}

impl DisplayAs for InOrderExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for InOrderExec {
    fn name(&self) -> &str {
        "InOrderExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn apply_expressions(&self, _: &mut Visit) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    /// Every partition starts at once, and runs ahead as far as its exchange lets it.
    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(input) = self
            .0
            .downcast_ref::<CoalescePartitionsExec>()
            .map(|it| it.input())
        else {
            return internal_err!("InOrderExec has lost its partitions");
        };
        let partitions = 0..input.output_partitioning().partition_count();
        let started = partitions.map(|partition| input.execute(partition, task.clone()));
        let batches = stream::iter(started.collect::<Result<Vec<_>>>()?).flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}

/// Passes its input's rows on, and a panic as an error among them.
#[derive(Debug)]
pub(crate) struct RelayExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl RelayExec {
    pub fn new(input: Plan) -> Self {
        let properties = input.properties().clone();
        Self { input, properties }
    }

    /// For rows of which more is `known` than `input` says.
    pub fn knowing(input: Plan, known: EquivalenceProperties) -> Self {
        let properties = PlanProperties::clone(input.properties()).with_eq_properties(known);
        let properties = Arc::new(properties);
        Self { input, properties }
    }
}

impl DisplayAs for RelayExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for RelayExec {
    fn name(&self) -> &str {
        "RelayExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(&self, _: &mut Visit) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let (input, properties) = (children.swap_remove(0), self.properties.clone());
        Ok(Arc::new(Self { input, properties }))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = AssertUnwindSafe(self.input.execute(partition, task)?).catch_unwind();
        let batches = batches.map(|batch| batch.map_err(|panic| external(from_panic(panic)))?);
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{Schema, SchemaRef};
    use datafusion::physical_plan::collect;
    use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
    use datafusion_distributed::BroadcastExec;

    use super::*;
    use crate::plan::broadcast::made_safe;

    #[derive(Debug)]
    struct Panics(SchemaRef);

    impl PartitionStream for Panics {
        fn schema(&self) -> &SchemaRef {
            &self.0
        }

        fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
            let batches = stream::once(async { panic!("boom") });
            Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), batches))
        }
    }

    #[tokio::test]
    async fn a_panic_below_a_broadcast_is_not_the_end_of_its_rows() {
        let schema = Arc::new(Schema::empty());
        let source: Arc<dyn PartitionStream> = Arc::new(Panics(schema.clone()));
        let input = StreamingTableExec::try_new(schema, vec![source], None, [], false, None);
        let plan = made_safe(Arc::new(BroadcastExec::new(Arc::new(input.unwrap()), 2)));
        let error = collect(plan.unwrap().data, Arc::default())
            .await
            .unwrap_err();
        assert!(error.to_string().contains("boom"), "{error}");
    }
}
