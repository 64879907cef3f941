//! DataFusion pushes a filter down by its columns' names. Above a join of two tables that each have
//! an `id`, a filter on the second would be applied to the first. So while it pushes, a gate above
//! each such operator lets by only the filters whose names are in no doubt.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, FilterDescription, FilterPushdownPhase,
};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

/// To be used wherever DataFusion's rule would be.
#[derive(Debug)]
pub struct PushFilters(pub FilterPushdown);

impl PhysicalOptimizerRule for PushFilters {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let gated = plan.transform_up(|input| {
            let schema = input.schema();
            Ok(
                match with_own_names(&schema).len() < schema.fields().len() {
                    true => Transformed::yes(Arc::new(Gate(input)) as Plan),
                    false => Transformed::no(input),
                },
            )
        })?;
        let pushed = self.0.optimize(gated.data, options)?;
        let ungate = |node: Plan| {
            Ok(match node.downcast_ref::<Gate>() {
                Some(gate) => Transformed::yes(gate.0.clone()),
                None => Transformed::no(node),
            })
        };
        pushed.transform_up(ungate).data()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The positions of the columns that share their name with no other.
fn with_own_names(schema: &Schema) -> HashSet<usize> {
    let mut positions = HashMap::new();
    for (at, field) in schema.fields().iter().enumerate() {
        (positions.entry(field.name()))
            .and_modify(|only| *only = None)
            .or_insert(Some(at));
    }
    positions.into_values().flatten().collect()
}

#[derive(Debug)]
struct Gate(Plan);

impl ExecutionPlan for Gate {
    fn name(&self) -> &str {
        "Gate"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let allowed = with_own_names(&self.0.schema());
        ChildFilterDescription::from_child_with_allowed_indices(&filters, allowed, &self.0)
            .map(|passed| FilterDescription::new().with_child(passed))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}

impl DisplayAs for Gate {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
