//! Makes long computations stoppable. DataFusion gives a thread back only at a plan's leaves, and
//! a join can work for hours between two of their batches.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder,
};
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use futures::{StreamExt, stream};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{block_in_place, yield_now};

use super::host::Pulse;
use super::step::{self, Plan, Step};
use crate::error::external;

/// How long an operator computes before it lets other tasks have the thread.
const SLICE: Duration = Duration::from_millis(2);

/// For a plan that is fully optimized.
pub(super) fn interruptible(plan: Plan, pulse: &Pulse) -> Result<Plan> {
    let rewritten = plan.transform_up(|plan| {
        if !outputs_unprompted(plan.as_ref()) {
            return Ok(Transformed::no(plan));
        }
        let checked = with_checked_filter(plan, pulse)?;
        Ok(Transformed::yes(Yield::over(&checked)))
    });
    Ok(rewritten?.data)
}

/// Whether it can give any number of batches without taking one.
fn outputs_unprompted(plan: &dyn ExecutionPlan) -> bool {
    let name = plan.name();
    name.ends_with("JoinExec")
        || matches!(
            name,
            "LazyMemoryExec" | "RecursiveQueryExec" | "SharedExec" | "SortExec" | "UnnestExec"
        )
}

/// A join whose filter rejects every pair gives no batch, so only the filter can stop it.
fn with_checked_filter(plan: Plan, pulse: &Pulse) -> Result<Plan> {
    let checked = |filter: &JoinFilter| {
        let expression = Checked {
            filter: filter.expression().clone(),
            pulse: pulse.clone(),
        };
        JoinFilter::new(
            Arc::new(expression),
            filter.column_indices().to_vec(),
            filter.schema().clone(),
        )
    };
    if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        let builder = NestedLoopJoinExecBuilder::from(join).with_filter(join.filter().map(checked));
        return Ok(Arc::new(builder.build()?));
    }
    match plan.downcast_ref::<HashJoinExec>() {
        Some(join) if let Some(filter) = join.filter() => join
            .builder()
            .with_filter(Some(checked(filter)))
            .build_exec(),
        _ => Ok(plan),
    }
}

/// Passes batches on, and gives the thread back after each [`SLICE`].
#[derive(Debug)]
struct Yield {
    is_nested_loop: bool,
    /// A lone partition may be polled by the client's own task, which must stay free to leave.
    needs_own_task: bool,
}

impl Yield {
    fn over(plan: &Plan) -> Plan {
        let is_nested_loop = plan.is::<NestedLoopJoinExec>();
        let hash_join = plan.downcast_ref::<HashJoinExec>();
        let may_not_return = is_nested_loop || hash_join.is_some_and(|it| it.filter().is_some());
        let is_lone = plan.properties().partitioning.partition_count() == 1;
        let step = Self {
            is_nested_loop,
            needs_own_task: is_lone && may_not_return,
        };
        step::over(plan, step, plan)
    }
}

impl Step for Yield {
    fn name(&self) -> &str {
        "YieldExec"
    }

    fn run(
        self: Arc<Self>,
        mut input: SendableRecordBatchStream,
        _: &dyn Fn() -> BaselineMetrics,
        _: &TaskContext,
    ) -> Result<SendableRecordBatchStream> {
        let schema = input.schema();
        // One poll of a nested loop can last for minutes. The runtime must go on meanwhile, or
        // nothing would be left to time the query out or to kill it.
        let leaves_runtime =
            self.is_nested_loop && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        let input = stream::poll_fn(move |context| match leaves_runtime {
            true => block_in_place(|| input.poll_next_unpin(context)),
            false => input.poll_next_unpin(context),
        });
        let batches = stream::unfold((input, Instant::now()), async |(mut input, mut began)| {
            if began.elapsed() > SLICE {
                yield_now().await;
                began = Instant::now();
            }
            Some((input.next().await?, (input, began)))
        });
        let batches = Box::pin(RecordBatchStreamAdapter::new(schema, batches.fuse()));
        Ok(if self.needs_own_task {
            in_own_task(batches)
        } else {
            batches
        })
    }
}

/// The task starts at the first poll, and is aborted when the stream is dropped.
fn in_own_task(mut batches: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let schema = batches.schema();
    let started = stream::once(async move {
        let mut receiver = RecordBatchReceiverStreamBuilder::new(batches.schema(), 1);
        let sender = receiver.tx();
        receiver.spawn(async move {
            while let Some(batch) = batches.next().await
                && sender.send(Ok(batch?)).await.is_ok()
            {}
            Ok(())
        });
        receiver.build()
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, started.flatten()))
}

/// A filter that fails once its query has ended.
struct Checked {
    filter: Arc<dyn PhysicalExpr>,
    pulse: Pulse,
}

impl PhysicalExpr for Checked {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.filter.data_type(schema)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.filter.nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.pulse.check().map_err(external)?;
        self.filter.evaluate(batch)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.filter]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let (filter, pulse) = (children.remove(0), self.pulse.clone());
        Ok(Arc::new(Self { filter, pulse }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.filter.fmt_sql(f)
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.filter, f)
    }
}

impl fmt::Debug for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.filter, f)
    }
}

impl PartialEq for Checked {
    fn eq(&self, other: &Self) -> bool {
        self.filter.eq(&other.filter)
    }
}

impl Eq for Checked {}

impl Hash for Checked {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.filter.hash(state);
    }
}
