//! One attempt on the cluster: its plan, its rows, and its metrics.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result as PlanResult;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::config::SessionConfig;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::{displayable, execute_stream};
use datafusion_distributed::{DistributedExec, DistributedExt};
use futures::future::{self, BoxFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use trawl_engine::distributed::{Distributed, Offer, from_datafusion, with_metrics};
use trawl_resources::Result;

use super::head::HeadExec;
use super::link::{Accounts, Sender};
use super::members::Member;
use crate::codec::Encoder;
use crate::exchange::Exchanges;
use crate::plan::{self, Layout, Plan};
use crate::{Peers, metrics};

/// The most that is broadcast, if that is no more than this part of any worker's memory for the query.
const BROADCAST_BYTES: u64 = 128 << 20;
const BROADCAST_PART: u64 = 16;

pub(super) struct Run {
    plan: Plan,
    layout: Layout,
    config: SessionConfig,
    sender: Arc<Sender>,
}

impl Run {
    /// `None` if no part of the query can or need go to `workers`, which are at least one.
    pub async fn plan(
        offer: Offer<'_>,
        peers: &Peers,
        workers: &[Member],
    ) -> PlanResult<Option<Self>> {
        let (host, settings) = (offer.host, &offer.host.settings);
        let urls: Vec<_> = workers.iter().map(|it| it.url.clone()).collect();
        let memories = workers.iter().map(|it| it.capacity.memory_limit_bytes);
        let memory_bytes = memories.chain(settings.memory_bytes()).min().unwrap_or(0);
        let partitions = workers.iter().map(|it| it.capacity.partitions).min();
        let broadcast_bytes = BROADCAST_BYTES.min(memory_bytes / BROADCAST_PART);
        let layout = Layout::new(&urls, settings.min_cluster_bytes(), broadcast_bytes);
        // With one partition DataFusion would plan no shuffle.
        let state = plan::portable_state(host.state(), &layout, partitions.unwrap_or(0).max(2));
        let portable = plan::portable(offer.logical, &state).await?;

        let config = plan::staging(state.config(), &layout)?;
        let accounts = Accounts {
            host: host.clone(),
            query: offer.query,
            peers: peers.clone(),
            wants_metrics: offer.wants_metrics,
            metrics: Mutex::default(),
        };
        let encoder = Encoder::new(host.state().clone());
        let sender = Arc::new(Sender::new(accounts, urls, encoder));
        let exchanges = Exchanges {
            key: host.scan.attempt.key(),
            peers: peers.clone(),
            here: sender.clone(),
        };
        let config = config.with_distributed_channel_resolver(exchanges);
        let mut run = Self {
            plan: portable.clone(),
            layout,
            config,
            sender,
        };
        run.plan = run.spread(portable, offer.logical).await?;
        let is_spread = run.plan.exists(|node| Ok(node.is::<DistributedExec>()))?;
        Ok(is_spread.then_some(run))
    }

    /// Scalar subqueries are spread each by itself, and their values then travel inside the plan that
    /// names them.
    fn spread<'a>(
        &'a self,
        plan: Plan,
        logical: &'a LogicalPlan,
    ) -> BoxFuture<'a, PlanResult<Plan>> {
        async move {
            if plan.is::<ScalarSubqueryExec>() {
                let children = plan.children().into_iter();
                let children = children.map(|child| self.spread(child.clone(), logical));
                let children = future::try_join_all(children.collect::<Vec<_>>()).await?;
                return replace_children_if_necessary(plan, children);
            }
            let staged = async {
                let staged =
                    plan::stages(plan.clone(), logical, &self.layout, &self.config).await?;
                (staged.map(|it| self.sender.encoder.check(&it).map(|()| it))).transpose()
            };
            let staged = staged
                .await
                .inspect_err(|cause| tracing::debug!("a plan stays on the server: {cause}"));
            match staged.ok().flatten() {
                Some(staged) => Ok(Arc::new(DistributedExec::new(Arc::new(HeadExec::new(
                    staged,
                    self.sender.clone(),
                )?))) as Plan),
                None => plan::fit(plan, &self.sender.accounts.host),
            }
        }
        .boxed()
    }

    fn analyze(&self, plan: &Plan) -> (Vec<String>, usize) {
        if plan.is::<ScalarSubqueryExec>() {
            let own = displayable(plan.as_ref()).one_line().to_string();
            let (mut lines, mut spilled_bytes) = (vec![own.trim_end().to_owned()], 0);
            for (below, bytes) in plan.children().into_iter().map(|it| self.analyze(it)) {
                lines.extend(below.iter().map(|line| format!("  {line}")));
                spilled_bytes += bytes;
            }
            return (lines, spilled_bytes);
        }
        let head = plan.children().first().copied();
        let Some(head) = head.and_then(|head| head.downcast_ref::<HeadExec>()) else {
            return with_metrics(plan.as_ref());
        };
        let (mut lines, mut spilled_bytes) = with_metrics(head.ran.get().unwrap_or(plan).as_ref());
        let reported = self.sender.accounts.metrics.lock();
        let tasks: Vec<_> = reported
            .iter()
            .filter(|(id, _)| id.plan == head.plan)
            .collect();
        for stage in tasks.chunk_by(|a, b| a.0.stage == b.0.stage).rev() {
            let tasks = stage
                .iter()
                .map(|(_, (worker, lines))| (&**worker, &**lines));
            spilled_bytes +=
                (tasks.clone().flat_map(|it| it.1).map(|it| it.spilled_bytes)).sum::<usize>();
            lines.extend(metrics::stage(stage[0].0.stage, tasks));
        }
        (lines, spilled_bytes)
    }
}

impl Distributed for Run {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn execute(self: Arc<Self>) -> BoxStream<'static, Result<RecordBatch>> {
        let (plan, task) = (
            self.plan.clone(),
            self.sender.accounts.host.task(self.config.clone()),
        );
        let batches = stream::once(future::lazy(|_| execute_stream(plan, task)));
        let ending =
            stream::once(async move { self.sender.dispatcher.finish().await.map(|()| None) });
        (batches.try_flatten().map_err(from_datafusion))
            .chain(ending.try_filter_map(future::ok))
            .boxed()
    }

    fn analysis(&self) -> (Vec<String>, usize) {
        self.analyze(&self.plan)
    }
}
