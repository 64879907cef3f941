//! Answers the library's questions: how many tasks a stage has, what each reads, and where each runs.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DesiredTaskCountHandler,
    DistributedLeafExec, RouteTasksEvent, RouteTasksEventResponse, RouteTasksHandler,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, ScaleUpLeafNodeHandler, WorkerResolver,
};
use trawl_engine::distributed::external;
use trawl_scanner::{ScanExec, SplitLoad};
use url::Url;

use super::{PartExec, Plan, broadcast, is_lost_in_encoding, placement};

/// The workers of one attempt, and its bounds.
#[derive(Clone)]
pub(crate) struct Layout {
    /// Task `n` of a stage that is spread runs at the `n`th.
    slots: Arc<[Url]>,
    min_scan_bytes: u64,
    pub(super) broadcast_bytes: u64,
}

impl Layout {
    pub fn new(workers: &[Url], min_scan_bytes: u64, broadcast_bytes: u64) -> Self {
        Self {
            // The library sends no stage of one task, so a lone worker takes two.
            slots: workers
                .iter()
                .cycle()
                .take(workers.len().max(2))
                .cloned()
                .collect(),
            min_scan_bytes,
            broadcast_bytes,
        }
    }

    fn names(&self) -> Vec<&str> {
        self.slots.iter().map(Url::as_str).collect()
    }
}

/// Whether `scan` gains by running on every worker.
pub(crate) fn is_large(scan: &ScanExec, min_scan_bytes: u64) -> Result<bool> {
    // All of its rows would come back in order through one process anyway.
    let is_copy = scan.is_ordered() && !scan.is_filtered();
    let bytes = || {
        Ok::<_, datafusion::error::DataFusionError>(stored_bytes(&scan.loads().map_err(external)?))
    };
    Ok(min_scan_bytes == 0 || !is_copy && bytes()? >= min_scan_bytes)
}

pub(crate) fn stored_bytes(loads: &[SplitLoad]) -> u64 {
    (loads.iter().map(|load| load.stored_bytes)).fold(0, u64::saturating_add)
}

fn file_name(load: &SplitLoad) -> &str {
    load.file.as_ref().map_or("", |file| file.name())
}

impl WorkerResolver for Layout {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.slots.to_vec())
    }
}

#[async_trait]
impl DesiredTaskCountHandler for Layout {
    async fn handle(
        &self,
        event: DesiredTaskCountEvent<'_>,
    ) -> Option<Result<DesiredTaskCountEventResponse>> {
        let plan = event.plan;
        if let Some(scan) = plan.downcast_ref::<ScanExec>() {
            let tasks = |is_large| {
                DesiredTaskCountEventResponse::desired(if is_large { self.slots.len() } else { 1 })
            };
            return Some(is_large(scan, self.min_scan_bytes).map(tasks));
        }
        // Over a broadcast, each task would keep other rows of the same side.
        let picks_rows = plan.is::<CoalescePartitionsExec>() && plan.fetch().is_some();
        let is_too_large = (plan.downcast_ref::<CrossJoinExec>())
            .is_some_and(|join| !broadcast::fits(join.left(), self.broadcast_bytes));
        // A lone task at the top of a plan is the coordinator's own, and is never encoded.
        (picks_rows || is_too_large || is_lost_in_encoding(plan))
            .then(|| Ok(DesiredTaskCountEventResponse::maximum(1)))
    }
}

impl ScaleUpLeafNodeHandler for Layout {
    fn handle(&self, event: ScaleUpLeafNodeEvent) -> Option<Result<ScaleUpLeafNodeEventResponse>> {
        let tasks = event.task_count;
        let scan = event
            .plan
            .downcast_ref::<ScanExec>()
            .filter(|_| tasks > 1)?;
        let spread = || {
            let loads = scan.loads().map_err(external)?;
            let splits: Vec<_> = loads
                .iter()
                .map(|it| (file_name(it), it.stored_bytes))
                .collect();
            let placed = match scan.is_ordered() {
                true => placement::in_runs(&splits, tasks),
                false => placement::balanced(&splits, &self.names()[..tasks]),
            };
            let mut parts = vec![Vec::new(); tasks];
            (loads.iter().zip(placed)).for_each(|(load, task)| parts[task].push(load.split));
            let part = |splits| {
                Arc::new(PartExec {
                    scan: scan.clone(),
                    splits,
                }) as Plan
            };
            let leaf =
                DistributedLeafExec::try_new(event.plan.clone(), parts.into_iter().map(part))?;
            Ok(ScaleUpLeafNodeEventResponse::new(Arc::new(leaf)))
        };
        Some(spread())
    }
}

impl RouteTasksHandler for Layout {
    /// A lone task goes where its first file usually does.
    fn handle(&self, event: RouteTasksEvent) -> Option<Result<RouteTasksEventResponse>> {
        if event.task_count > 1 {
            return Some(Ok(RouteTasksEventResponse::new(
                self.slots[..event.task_count].to_vec(),
            )));
        }
        let mut key = event.plan.schema().to_string();
        let found = event.plan.apply(|node| {
            let loads = node
                .downcast_ref::<ScanExec>()
                .and_then(|scan| scan.loads().ok());
            let Some(first) = loads.as_ref().and_then(|loads| loads.first()) else {
                return Ok(TreeNodeRecursion::Continue);
            };
            key = file_name(first).to_owned();
            Ok(TreeNodeRecursion::Stop)
        });
        let worker = self.slots[placement::ranking(&key, &self.names())[0]].clone();
        Some(found.map(|_| RouteTasksEventResponse::new(vec![worker])))
    }
}
