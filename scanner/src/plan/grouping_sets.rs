//! DataFusion takes a key that is constant or sorted below grouping sets to be so above them, where
//! it is NULL in some of the sets. It would then end groups early, and leave sorts out.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

/// Puts an [`OpaqueExec`] under each aggregation by grouping sets.
#[derive(Debug)]
pub(super) struct ScreenGroupingSets;

impl PhysicalOptimizerRule for ScreenGroupingSets {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let screen = |plan: Plan| match plan.downcast_ref::<AggregateExec>() {
            Some(sets) if sets.group_expr().groups().concat().contains(&true) => {
                let input = Arc::new(OpaqueExec::new(sets.input().clone()));
                replace_children_if_necessary(plan, vec![input]).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(plan)),
        };
        plan.transform_up(screen).data()
    }

    fn name(&self) -> &str {
        "ScreenGroupingSets"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Passes rows on, and nothing that is known of their values, order or partitioning.
#[derive(Debug)]
pub struct OpaqueExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl OpaqueExec {
    /// Of the rows of `input`.
    pub fn new(input: Plan) -> Self {
        let known = PlanProperties::clone(input.properties());
        let partitions = Partitioning::UnknownPartitioning(known.partitioning.partition_count());
        let unknown = known.with_eq_properties(EquivalenceProperties::new(input.schema()));
        let properties = Arc::new(unknown.with_partitioning(partitions));
        Self { input, properties }
    }
}

impl DisplayAs for OpaqueExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OpaqueExec {
    fn name(&self) -> &str {
        "OpaqueExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0))))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, task)
    }
}
