//! Runs the first of several equal parts of a plan that is asked for rows, and keeps those for all.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{
    Distribution, EquivalenceProperties, LexOrdering, OrderingRequirements, Partitioning,
};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr,
    PlanProperties, SpillManager, execute_stream,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::future::{self, BoxFuture};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::step::Plan;
use crate::plan::shared::Shared;

type Outcome = future::Shared<BoxFuture<'static, Result<Arc<Kept>, Arc<DataFusionError>>>>;

/// For one plan.
#[derive(Default)]
pub(super) struct Sharer(Mutex<HashMap<u64, Arc<OnceLock<Outcome>>>>);

#[async_trait]
impl ExtensionPlanner for Sharer {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let (Some(Shared { id, .. }), [input]) = (node.as_any().downcast_ref(), inputs) else {
            return Ok(None);
        };
        Ok(Some(Arc::new(SharedExec {
            input: input.clone(),
            order: input.output_ordering().cloned(),
            outcome: self.0.lock().entry(*id).or_default().clone(),
            properties: Arc::new(PlanProperties::new(
                EquivalenceProperties::new(input.schema()),
                Partitioning::UnknownPartitioning(1),
                EmissionType::Final,
                Boundedness::Bounded,
            )),
            metrics: ExecutionPlanMetricsSet::new(),
        })))
    }
}

#[derive(Clone, Debug)]
struct SharedExec {
    input: Plan,
    /// That of an ORDER BY at its top, which the optimizer would otherwise take for unused.
    order: Option<LexOrdering>,
    outcome: Arc<OnceLock<Outcome>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

/// The first rows are in files, and the last in memory.
struct Kept {
    spills: SpillManager,
    files: Vec<Arc<dyn SpillFile>>,
    batches: Vec<RecordBatch>,
    reservation: MemoryReservation,
}

impl Kept {
    async fn all(input: Plan, metrics: SpillMetrics, task: Arc<TaskContext>) -> Result<Arc<Self>> {
        let consumer = MemoryConsumer::new("SharedExec").with_can_spill(true);
        let mut kept = Self {
            spills: SpillManager::new(task.runtime_env(), metrics, input.schema()),
            files: Vec::new(),
            batches: Vec::new(),
            reservation: consumer.register(task.memory_pool()),
        };
        let mut rows = execute_stream(input, task)?;
        while let Some(batch) = rows.try_next().await? {
            let room = (kept.reservation).try_grow(get_record_batch_memory_size(&batch));
            kept.batches.push(batch);
            if room.is_err() {
                kept.spill()?;
            }
        }
        // The operators above need the room.
        if !kept.files.is_empty() {
            kept.spill()?;
        }
        Ok(Arc::new(kept))
    }

    fn spill(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.batches);
        let file = (self.spills).spill_record_batch_and_finish(&batches, "a CTE")?;
        self.files.extend(file);
        self.reservation.free();
        Ok(())
    }

    fn rows(self: Arc<Self>) -> impl Stream<Item = Result<RecordBatch>> {
        let in_memory = stream::iter(self.batches.clone()).map(Ok);
        let files = stream::iter(self.files.clone());
        let read = move |file| self.spills.read_spill_as_stream(file, None);
        files.map(read).try_flatten().chain(in_memory)
    }
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "SharedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn required_input_distribution(&self) -> Vec<Distribution> {
        vec![Distribution::SinglePartition]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.order.clone().map(Into::into)]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            input: children.swap_remove(0),
            ..Arc::unwrap_or_clone(self)
        }))
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::clone(&inputs[0]).to_inexact()))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let outcome = self.outcome.get_or_init(|| {
            let kept = Kept::all(
                self.input.clone(),
                SpillMetrics::new(&self.metrics, 0),
                task,
            );
            kept.map_err(Arc::new).boxed().shared()
        });
        let rows = (outcome.clone().map_err(DataFusionError::Shared)).map_ok(Kept::rows);
        let rows = RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten_stream());
        Ok(Box::pin(rows))
    }
}
