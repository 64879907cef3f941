//! A tag such as `'a'` on one side of a UNION and `'b'` on the other is constant in each partition,
//! so DataFusion leaves it out of their sorts. It then takes the merged rows to be in the order of the
//! other keys alone, and lets one side's top rows rule out the other's. So while it places sorts, it
//! is told nothing of such a union.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use trawl_scanner::OpaqueExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Takes the place of DataFusion's rule.
#[derive(Debug, Default)]
pub(super) struct PlaceSorts(EnsureRequirements);

impl PhysicalOptimizerRule for PlaceSorts {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let screened = plan.transform_up(|node| {
            Ok(match has_tags(&node) {
                true => Transformed::yes(Arc::new(OpaqueExec::new(node)) as Plan),
                false => Transformed::no(node),
            })
        })?;
        let placed = self.0.optimize(screened.data, options)?;
        if !screened.transformed {
            return Ok(placed);
        }
        // From the top, so that a screen which another rule put over ours stays.
        let unscreen = |node: Plan| {
            Ok(match node.children()[..] {
                [union] if node.is::<OpaqueExec>() && has_tags(union) => {
                    Transformed::yes(union.clone())
                }
                _ => Transformed::no(node.clone()),
            })
        };
        placed.transform_down(unscreen).data()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn has_tags(plan: &Plan) -> bool {
    plan.is::<UnionExec>()
        && (plan.equivalence_properties().constants().iter())
            .any(|it| !matches!(it.across_partitions, AcrossPartitions::Uniform(Some(_))))
}
