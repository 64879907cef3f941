//! Fits each scan to what consumes it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::ScanExec;
use super::aggregate::DictionaryAggregateExec;
use super::grouping_sets::ScreenGroupingSets;
use super::top_rows::TopRowsExec;

/// DataFusion's physical rules and the scan's, in the order that they must run.
pub fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    let place_of = |rules: &[Arc<dyn PhysicalOptimizerRule + Send + Sync>], name: &str| {
        rules
            .iter()
            .position(|rule| rule.name() == name)
            .unwrap_or(0)
    };
    // A scan that has taken its filter over guesses its rows better than a filter above it does.
    let pushdown = rules.remove(place_of(&rules, FilterPushdown::new().name()));
    rules.insert(place_of(&rules, JoinSelection::new().name()), pushdown);
    rules.insert(
        place_of(&rules, EnsureRequirements::new().name()),
        Arc::new(FuseScans),
    );
    rules.insert(0, Arc::new(ScreenGroupingSets));
    rules.insert(0, Arc::new(FitScans));
    rules
}

/// Sets what the scan relies on.
pub fn configure(options: &mut ConfigOptions) {
    // Scans balance their own partitions, and dealing batches out would lose their order.
    options.optimizer.enable_round_robin_repartition = false;
    options.optimizer.repartition_file_scans = false;
    // Building one table from a side this small is cheaper than shuffling the other side too.
    options.optimizer.hash_join_single_partition_threshold = 64 << 20;
    options.optimizer.hash_join_single_partition_threshold_rows = 2 << 20;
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
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        fit(plan, Consumer::SeesOrder, false, options)
    }

    fn name(&self) -> &str {
        "FitScans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A table in memory with more rows is read by several threads, unless its order is seen.
const ROWS_WORTH_SHARING: usize = 1 << 17;

fn rows_in_memory(plan: &dyn ExecutionPlan) -> usize {
    let source = plan.downcast_ref::<DataSourceExec>();
    let table = source.and_then(|it| it.data_source().downcast_ref::<MemorySourceConfig>());
    let batches = table.iter().flat_map(|it| it.partitions()).flatten();
    batches.map(|batch| batch.num_rows()).sum()
}

/// `is_limited` says that a limit above can stop `plan` before its end.
fn fit(
    plan: Arc<dyn ExecutionPlan>,
    consumer: Consumer,
    is_limited: bool,
    options: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        let scan = if is_limited {
            scan.under_limit()
        } else {
            scan.clone()
        };
        return Ok(Arc::new(match consumer {
            Consumer::SeesOrder => scan.in_order(),
            Consumer::Folds => scan.not_retained(),
            Consumer::Other => scan,
        }));
    }
    if consumer != Consumer::SeesOrder && rows_in_memory(&*plan) > ROWS_WORTH_SHARING {
        let shared = plan.repartitioned(options.execution.target_partitions, options)?;
        return Ok(shared.unwrap_or(plan));
    }
    let is_limit = plan.is::<GlobalLimitExec>() || plan.is::<LocalLimitExec>();
    let reads_all_first = plan.is::<SortExec>()
        || plan
            .downcast_ref::<AggregateExec>()
            .is_some_and(|aggregate| !aggregate.aggr_expr().is_empty());
    let is_limited = (is_limited || is_limit) && !reads_all_first;
    let is_window = plan.is::<WindowAggExec>() || plan.is::<BoundedWindowAggExec>();
    let keeps_order = is_window && plan.required_input_ordering().iter().all(Option::is_none);
    let of_first_child = if keeps_order || is_limit {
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
            is_limited,
            options,
        )
    });
    let children = children.collect::<Result<_>>()?;
    replace_children_if_necessary(plan, children)
}

/// Replaces an aggregation or a top-k that lies straight over a scan with one that knows the scan.
#[derive(Debug)]
pub struct FuseScans;

impl PhysicalOptimizerRule for FuseScans {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let fuse = |plan: Arc<dyn ExecutionPlan>| {
            let mut fused: Option<Arc<dyn ExecutionPlan>> = None;
            if let Some(aggregate) = plan.downcast_ref::<AggregateExec>()
                && let Some(scan) = as_scan(aggregate.input())?
            {
                fused = DictionaryAggregateExec::replacing(aggregate, &scan)?
                    .map(|node| Arc::new(node) as _);
            } else if let Some(sort) = plan
                .downcast_ref::<SortExec>()
                .filter(|sort| sort.fetch().is_some())
                && let Some(scan) = as_scan(sort.input())?
            {
                fused = TopRowsExec::replacing(sort, &scan)?.map(|node| Arc::new(node) as _);
            }
            Ok(fused.map_or(Transformed::no(plan), Transformed::yes))
        };
        plan.transform_up(fuse).data()
    }

    fn name(&self) -> &str {
        "FuseScans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// One scan that gives what `plan` does, if that is a scan under projections.
fn as_scan(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<ScanExec>> {
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else {
        return Ok(plan.downcast_ref::<ScanExec>().cloned());
    };
    let merged = as_scan(projection.input())?
        .map(|scan| scan.try_swapping_with_projection(projection))
        .transpose()?;
    Ok(merged
        .flatten()
        .and_then(|scan| scan.downcast_ref::<ScanExec>().cloned()))
}
