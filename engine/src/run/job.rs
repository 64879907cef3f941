//! What each attempt at a query does: bind, plan, and wrap the plan as a stream.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use chrono::Utc;
use datafusion::catalog::TableProvider;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::time::Instant;
use trawl_resources::{Attempt, Share};
use trawl_scanner::{Bound, File, Grant, IoStats, ScanContext, Scanner};

use super::execution::{Batches, Execution};
use super::memory::SharePool;
use super::{report, spill};
use crate::Result;
use crate::error::from_datafusion;
use crate::plan::Planner;
use crate::statement::{Output, Query};

pub(crate) struct Job {
    pub scanner: Scanner,
    pub planner: Arc<Planner>,
    pub query: Arc<Query>,
    pub output: Output,
    pub grant: Grant,
    pub shortcuts: bool,
    pub memory: Share,
    /// Of all the attempts together.
    pub stats: Arc<IoStats>,
}

pub(super) struct Planned {
    pub schema: SchemaRef,
    pub execution: Arc<Execution>,
    pub files: Vec<File>,
    pub warnings: Vec<String>,
}

impl Job {
    pub(super) async fn plan(&self, attempt: &Attempt) -> Result<Planned> {
        let started = Instant::now();
        let Bound {
            plan,
            files,
            warnings,
        } = self.bind(attempt).await?;
        let ready = |batch: arrow::array::RecordBatch| {
            (batch.schema(), stream::once(future::ok(batch)).boxed())
        };
        let (schema, batches) = match self.output {
            Output::Columns => ready(report::columns(plan.schema().as_arrow())),
            Output::Plan => ready(report::plan(self.physical(&plan).await?.as_ref())),
            Output::Rows => {
                let plan = self.physical(&plan).await?;
                (plan.schema(), self.execute(plan)?)
            }
            Output::PlanWithMetrics => {
                let plan = self.physical(&plan).await?;
                let batches = self.execute(plan.clone())?;
                let (stats, memory) = (self.stats.clone(), self.memory.clone());
                let analysis = stream::once(async move {
                    let rows = batches
                        .try_fold(0, |rows, batch| future::ok(rows + batch.num_rows()))
                        .await?;
                    Ok(report::analysis(
                        plan.as_ref(),
                        rows,
                        started.elapsed(),
                        &stats,
                        &memory,
                    ))
                });
                (report::plan_schema(), analysis.boxed())
            }
        };
        Ok(Planned {
            schema,
            execution: Arc::new(Execution::new(batches)),
            files,
            warnings,
        })
    }

    async fn bind(&self, attempt: &Attempt) -> Result<Bound> {
        let specs = self
            .query
            .relations
            .iter()
            .map(|relation| self.planner.spec(relation));
        let specs = specs.collect::<Result<_>>()?;
        let context = ScanContext {
            attempt: attempt.clone(),
            memory: self.memory.clone(),
            grant: self.grant.clone(),
            shortcuts: self.shortcuts,
            stats: self.stats.clone(),
        };
        // Binding may plan several times, and `now()` in a filter must select the same files.
        let now = Utc::now();
        let plan =
            |relations: &[Arc<dyn TableProvider>]| self.planner.plan(&self.query, relations, now);
        let bound = self
            .scanner
            .bind(&context, self.planner.state(), specs, &plan);
        bound.await.map_err(from_datafusion)
    }

    async fn physical(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::default();
        planner
            .create_physical_plan(plan, self.planner.state())
            .await
            .map_err(from_datafusion)
    }

    fn execute(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        let state = self.planner.state();
        let runtime = RuntimeEnv {
            memory_pool: Arc::new(SharePool::new(&self.memory)),
            disk_manager: spill::disk_manager().map_err(from_datafusion)?,
            ..RuntimeEnv::clone(state.runtime_env())
        };
        // A physical plan holds its functions, so the task needs no copy of their registries.
        let task = TaskContext::new(
            None,
            String::new(),
            state.config().clone(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            Arc::new(runtime),
        );
        let batches = stream::once(future::lazy(|_| execute_stream(plan, Arc::new(task))));
        Ok(batches.try_flatten().map_err(from_datafusion).boxed())
    }
}
