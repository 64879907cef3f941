//! The top stage of a plan, which the coordinator runs itself.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};
use datafusion_distributed::NetworkBoundaryExt;
use futures::{TryStreamExt, stream};

use super::link::Sender;
use crate::plan::{self, Plan};

/// Starts its input once every fragment of the plan is with its worker, so that no worker is asked for
/// the rows of one that it has not heard of.
#[derive(Clone)]
pub(super) struct HeadExec {
    input: Plan,
    sender: Arc<Sender>,
    /// The library's id of the plan.
    pub plan: (u64, u64),
    fragments: usize,
    /// The operators that ran, which the library makes anew from `input`.
    pub ran: Arc<OnceLock<Plan>>,
}

impl HeadExec {
    pub fn new(input: Plan, sender: Arc<Sender>) -> Result<Self> {
        let (mut plan, mut fragments) = ((0, 0), 0);
        input.apply(|node| {
            if let Some(stage) = node.as_network_boundary().map(|it| it.input_stage()) {
                plan = stage.query_id().as_u64_pair();
                fragments += stage.task_count();
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self {
            input,
            sender,
            plan,
            fragments,
            ran: Arc::default(),
        })
    }
}

impl DisplayAs for HeadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "HeadExec: fragments={}", self.fragments)
    }
}

impl fmt::Debug for HeadExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl ExecutionPlan for HeadExec {
    fn name(&self) -> &str {
        "HeadExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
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
            ..Self::clone(&self)
        }))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let input = plan::fit(self.input.clone(), &self.sender.accounts.host)?;
        self.ran.get_or_init(|| input.clone());
        let (taken, fragments) = (self.sender.taken(self.plan), self.fragments as u32);
        // A dispatch that fails closes the attempt, which drops this.
        let started = stream::once(async move {
            let _all = taken.acquire_many(fragments).await;
            input.execute(partition, task)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            started.try_flatten(),
        )))
    }
}
