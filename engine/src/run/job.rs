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
use datafusion::sql::sqlparser::ast::Expr;
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::sync::OnceCell;
use tokio::time::Instant;
use trawl_resources::{Attempt, Forecaster, Outcome, Registry};
use trawl_scanner::{Bound, File, ScanContext, ScanMeter};

use super::execution::{Batches, Execution};
use super::interrupt::interruptible;
use super::memory::SharePool;
use super::{report, spill};
use crate::activity::Lane;
use crate::catalog::{self, Expanded};
use crate::context::Context;
use crate::error::from_datafusion;
use crate::statement::{Output, Query};
use crate::{Result, system};

pub(crate) struct Job {
    pub(super) context: Arc<Context>,
    query: Arc<Query>,
    output: Output,
    parameters: Vec<Expr>,
    /// Found by the first attempt, so that the others see the same version of every catalog.
    expanded: OnceCell<Expanded>,
}

pub(super) struct Planned {
    pub schema: SchemaRef,
    pub execution: Arc<Execution>,
    pub files: Vec<File>,
}

impl Job {
    pub fn new(
        context: Arc<Context>,
        query: Arc<Query>,
        output: Output,
        parameters: Vec<Expr>,
    ) -> Self {
        Self {
            context,
            query,
            output,
            parameters,
            expanded: OnceCell::new(),
        }
    }

    /// A query of the system tables alone is how a full server is looked into, so it does not wait
    /// behind the others.
    pub(super) fn lane(&self) -> Option<Lane> {
        let of_system = self
            .query
            .names()
            .filter(|name| system::is_system(name))
            .count();
        match of_system > 0 && of_system == self.query.tables {
            true => (!self.context.caller.is_admin()).then_some(Lane::Side),
            false => Some(Lane::Main),
        }
    }

    pub(super) async fn plan(&self, attempt: &Attempt) -> Result<Planned> {
        let started = Instant::now();
        let expand = || catalog::expand(&self.context, self.query.clone());
        let expanded = self.expanded.get_or_try_init(expand).await?;
        let forecaster = Forecaster::new(
            self.context.settings.sampling_window(),
            self.context.engine.0.cores,
        );
        self.context
            .record
            .begin_attempt(attempt.key().attempt, forecaster.clone());
        let (plan, files) = bind(
            &self.context,
            expanded,
            &self.parameters,
            attempt,
            forecaster,
        )
        .await?;
        let ready = |batch: arrow::array::RecordBatch| {
            (batch.schema(), stream::once(future::ok(batch)).boxed())
        };
        let (schema, batches) = match self.output {
            Output::Columns => ready(report::columns(plan.schema().as_arrow())),
            Output::Plan => ready(report::plan(self.physical(&plan).await?.as_ref())),
            Output::Rows => {
                let plan = self.runnable(&plan).await?;
                (plan.schema(), self.execute(plan)?)
            }
            Output::PlanWithMetrics => {
                let plan = self.runnable(&plan).await?;
                let batches = self.execute(plan.clone())?;
                let record = self.context.record.clone();
                let analysis = stream::once(async move {
                    let rows = batches
                        .try_fold(0, |rows, batch| future::ok(rows + batch.num_rows()))
                        .await?;
                    Ok(report::analysis(
                        plan.as_ref(),
                        rows,
                        started.elapsed(),
                        &record.stats,
                        &record.memory,
                    ))
                });
                (report::plan_schema(), analysis.boxed())
            }
        };
        Ok(Planned {
            schema,
            execution: Arc::new(Execution::new(batches)),
            files,
        })
    }

    async fn physical(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::default();
        planner
            .create_physical_plan(plan, self.context.planner.state())
            .await
            .map_err(from_datafusion)
    }

    async fn runnable(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        interruptible(self.physical(plan).await?, &self.context.record).map_err(from_datafusion)
    }

    fn execute(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        let state = self.context.planner.state();
        let runtime = RuntimeEnv {
            memory_pool: Arc::new(SharePool::new(&self.context.record)),
            disk_manager: spill::disk_manager(&self.context.record).map_err(from_datafusion)?,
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

/// The columns of a query's result. What was opened to find them is released at once.
pub(crate) async fn describe(context: &Context, expanded: &Expanded) -> Result<SchemaRef> {
    let scope = Registry::default().begin(None);
    let unwatched = Forecaster::new(0, 1);
    let (plan, _) = bind(context, expanded, &[], &scope.next_attempt()?, unwatched).await?;
    scope.end(Outcome::Finished);
    Ok(plan.schema().inner().clone())
}

async fn bind(
    context: &Context,
    expanded: &Expanded,
    parameters: &[Expr],
    attempt: &Attempt,
    forecaster: Forecaster,
) -> Result<(LogicalPlan, Vec<File>)> {
    // They serve this binding only: a later attempt must list again.
    let _peeks = expanded.take_peeks();
    let scan = ScanContext {
        attempt: attempt.clone(),
        memory: context.record.memory.clone(),
        grant: context.rights.grant.clone(),
        shortcuts: context.settings.shortcuts(),
        stats: context.record.stats.clone(),
        meter: ScanMeter::new(forecaster, context.settings.max_scan_bytes()),
    };
    // Binding may plan several times, and `now()` in a filter must select the same files.
    let (now, planner) = (Utc::now(), &context.planner);
    let plan =
        |files: &[Arc<dyn TableProvider>]| planner.plan(&expanded.tree, files, parameters, now);
    let scanner = &context.engine.0.scanner;
    let bound = scanner.bind(&scan, planner.state(), expanded.specs.clone(), &plan);
    let Bound {
        plan,
        files,
        warnings,
    } = bound.await.map_err(from_datafusion)?;
    context.warn(warnings);
    Ok((plan, files))
}
