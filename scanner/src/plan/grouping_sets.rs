//! DataFusion takes a key that is constant or sorted below grouping sets to be so above them, where
//! it is NULL in some of the sets. It would then end groups early, and leave sorts out.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;

use super::OpaqueExec;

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
