//! Plans a query for several processes.
//!
//! The logical plan is made physical again, with as many partitions as the workers have and with
//! nothing that is tied to one process: no filter that is built as the query runs, and no operator
//! fused with a scan. Each process then [`fit`]s those to its own fragment.

mod broadcast;
mod hazards;
mod nodes;
mod placement;
mod tasks;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_distributed::{DistributedExec, DistributedExt, SessionStateBuilderExt};
use trawl_engine::distributed::{Host, external};
use trawl_scanner::{FuseScans, ScanExec};

use self::broadcast::BoundBroadcasts;
pub(crate) use self::hazards::is_lost_in_encoding;
pub(crate) use self::nodes::{InOrderExec, PartExec, RelayExec};
pub(crate) use self::tasks::{Layout, is_large, stored_bytes};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn scans(plan: &Plan) -> Result<Vec<ScanExec>> {
    let mut scans = Vec::new();
    plan.apply(|node| {
        scans.extend(node.downcast_ref::<ScanExec>().cloned());
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(scans)
}

/// `state`, set to make plans that can be cut into stages of `partitions` partitions a task. Its
/// functions are registered anew in no fixed order, so a name may mean another function in it.
pub(crate) fn portable_state(
    state: &SessionState,
    layout: &Layout,
    partitions: usize,
) -> SessionState {
    let mut config = state.config().clone().with_target_partitions(partitions);
    let optimizer = &mut config.options_mut().optimizer;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;

    let mut rules = state.physical_optimizers().to_vec();
    // Fusing comes after the joins are chosen, and before their inputs are partitioned.
    for rule in rules
        .iter_mut()
        .filter(|rule| rule.name() == FuseScans.name())
    {
        *rule = Arc::new(BoundBroadcasts(layout.broadcast_bytes));
    }
    rules.insert(0, Arc::new(WidenScans));
    let builder = SessionStateBuilder::new_from_existing(state.clone());
    builder
        .with_config(config)
        .with_physical_optimizer_rules(rules)
        .build()
}

pub(crate) async fn portable(logical: &LogicalPlan, state: &SessionState) -> Result<Plan> {
    DefaultPhysicalPlanner::default()
        .create_physical_plan(logical, state)
        .await
}

/// Gives every scan several partitions. An operator over a single one takes it to be all the rows,
/// which on each of several tasks it is not.
#[derive(Debug)]
struct WidenScans;

impl PhysicalOptimizerRule for WidenScans {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let partitions = options.execution.target_partitions;
        map_scans(plan, |scan| {
            Some(Arc::new(scan.with_partitions(partitions)))
        })
    }

    fn name(&self) -> &str {
        "WidenScans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn map_scans(plan: Plan, change: impl Fn(&ScanExec) -> Option<Plan>) -> Result<Plan> {
    let changed = plan.transform_up(|node| {
        let changed = node.downcast_ref::<ScanExec>().and_then(&change);
        Ok(changed.map_or(Transformed::no(node), Transformed::yes))
    });
    changed.data()
}

/// What the library plans and runs stages with.
pub(crate) fn staging(config: &SessionConfig, layout: &Layout) -> Result<SessionConfig> {
    (config.clone())
        .with_distributed_worker_resolver(layout.clone())
        .with_distributed_desired_task_count_handler(layout.clone())
        .with_distributed_scale_up_leaf_node_handler(layout.clone())
        .with_distributed_route_tasks_handler(layout.clone())
        // Either would give a scan fewer tasks than workers, and so move its files from their caches.
        .with_distributed_cardinality_effect_task_scale_factor(1.0)?
        .with_distributed_children_isolator_unions(false)?
        .with_distributed_metrics_collection(false)
}

/// `plan` with exchanges between its stages; `None` if it is all one stage. Fails if it must be.
pub(crate) async fn stages(
    plan: Plan,
    logical: &LogicalPlan,
    layout: &Layout,
    config: &SessionConfig,
) -> Result<Option<Plan>> {
    hazards::check(&plan, layout.broadcast_bytes)?;
    // Tasks read runs of an ordered scan, and each may give as many rows as the whole should.
    let plan = map_scans(plan, |scan| {
        let runs = Arc::new(CoalescePartitionsExec::new(Arc::new(scan.clone())));
        let whole: Plan = Arc::new(InOrderExec::new(runs));
        scan.is_ordered().then(|| match scan.fetch() {
            Some(rows) => Arc::new(GlobalLimitExec::new(whole, 0, Some(rows))),
            None => whole,
        })
    })?;
    let builder = SessionStateBuilder::new().with_config(config.clone());
    let state = builder
        .with_query_planner(Arc::new(Given(plan)))
        .with_distributed_planner()
        .build();
    let staged = state
        .query_planner()
        .create_physical_plan(logical, &state)
        .await?;
    Ok((staged.is::<DistributedExec>()).then(|| staged.children()[0].clone()))
}

/// The library cuts what a planner gives it, and has no other way in.
#[derive(Debug)]
struct Given(Plan);

#[async_trait]
impl QueryPlanner for Given {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(self.0.clone())
    }
}

/// Makes a fragment ready to run in this process.
pub(crate) fn fit(fragment: Plan, host: &Host) -> Result<Plan> {
    let options = host.state().config_options();
    let fragment = fragment.transform_up(broadcast::made_safe).data()?;
    let fused = FuseScans.optimize(fragment, options)?;
    let push = trawl_engine::distributed::PushFilters(FilterPushdown::new_post_optimization());
    let filtered = push.optimize(fused, options)?;
    host.runnable(filtered).map_err(external)
}
