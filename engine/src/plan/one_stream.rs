//! A plan that only filters, computes and sorts one partition of a scan has no sort or shuffle to
//! place. Looking for one would be a tenth of a short query's time.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use trawl_scanner::ScanExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Runs the rule that places them on any other plan.
#[derive(Debug)]
pub(super) struct UnlessOneStream<R>(pub R);

impl<R: PhysicalOptimizerRule> PhysicalOptimizerRule for UnlessOneStream<R> {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        match is_one_stream(&plan) {
            true => Ok(plan),
            false => self.0.optimize(plan, options),
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

fn is_one_stream(plan: &Plan) -> bool {
    let passes_on = plan.is::<OutputRequirementExec>()
        || plan.is::<ProjectionExec>()
        || plan.is::<FilterExec>()
        || plan.is::<SortExec>();
    plan.output_partitioning().partition_count() == 1
        && plan.fetch().is_none()
        && (plan.is::<ScanExec>() || passes_on && is_one_stream(plan.children()[0]))
}
