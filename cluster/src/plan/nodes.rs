//! The operators that a spread plan has beside DataFusion's and the library's.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr,
    PlanProperties,
};
use futures::{StreamExt, stream};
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
