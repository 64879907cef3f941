//! Fits each scan to what consumes it.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::ScanExec;

/// DataFusion's physical rules and the scan's, in the order that they must run.
pub fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    rules.insert(0, Arc::new(FitScans));
    rules
}

/// Sets what the scan relies on.
pub fn configure(options: &mut ConfigOptions) {
    // Scans balance their own partitions, and dealing batches out would lose their order.
    options.optimizer.enable_round_robin_repartition = false;
    // Of DataFusion's dynamic filters, the scan is tested with those of joins and top-k.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
}

#[derive(Debug)]
struct FitScans;

#[derive(Clone, Copy, PartialEq)]
enum Consumer {
    /// The client, a limit or a window sees the order of the rows.
    SeesOrder,
    /// An aggregation, which keeps no batch.
    Folds,
    Other,
}

impl PhysicalOptimizerRule for FitScans {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        fit(plan, Consumer::SeesOrder)
    }

    fn name(&self) -> &str {
        "FitScans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn fit(plan: Arc<dyn ExecutionPlan>, consumer: Consumer) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(match consumer {
            Consumer::SeesOrder => Arc::new(scan.in_order()),
            Consumer::Folds => Arc::new(scan.not_retained()),
            Consumer::Other => plan,
        });
    }
    let is_window = plan.is::<WindowAggExec>() || plan.is::<BoundedWindowAggExec>();
    let of_first_child = if plan.is::<GlobalLimitExec>() || plan.is::<LocalLimitExec>() {
        Consumer::SeesOrder
    } else if is_window && plan.required_input_ordering().iter().all(Option::is_none) {
        Consumer::SeesOrder
    } else if plan.is::<AggregateExec>() {
        Consumer::Folds
    } else if plan.is::<ProjectionExec>()
        || plan.is::<FilterExec>()
        || plan.is::<UnnestExec>()
        || plan.is::<AnalyzeExec>()
        || plan.is::<ScalarSubqueryExec>()
    {
        consumer
    } else {
        Consumer::Other
    };
    let children = plan.children().into_iter().enumerate();
    let children = children.map(|(at, child)| {
        fit(
            child.clone(),
            if at == 0 {
                of_first_child
            } else {
                Consumer::Other
            },
        )
    });
    let children = children.collect::<Result<_>>()?;
    replace_children_if_necessary(plan, children)
}
