//! What each attempt at a query does: bind, plan, and wrap the plan as a stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use chrono::{SubsecRound, Utc};
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::sql::sqlparser::ast::Expr;
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::sync::OnceCell;
use tokio::time::Instant;
use trawl_resources::{Attempt, Outcome, Registry};
use trawl_scanner::{Bound, File};

use super::execution::{Batches, Execution};
use super::host::{Host, Owner, Pulse};
use super::report;
use super::shared::Sharer;
use crate::activity::Lane;
use crate::catalog::{self, Expanded};
use crate::context::Context;
use crate::distributed::{Coordinated, Distributed, Offer};
use crate::error::from_datafusion;
use crate::plan::shared;
use crate::statement::{Output, Query};
use crate::{Result, system};

pub(crate) struct Job {
    pub context: Arc<Context>,
    query: Arc<Query>,
    output: Output,
    parameters: Vec<Expr>,
    /// Found by the first attempt, so that the others see the same version of every catalog.
    expanded: OnceCell<Expanded>,
    /// Set once the workers have proved unable to run it.
    stays_here: Arc<AtomicBool>,
}

pub(super) struct Planned {
    pub schema: SchemaRef,
    pub execution: Arc<Execution>,
    pub files: Vec<File>,
    /// Whether some types came from a sample of a file's rows.
    pub is_guessed: bool,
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
            stays_here: Arc::default(),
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

    /// What its relations name, once it has been planned.
    pub(super) fn paths(&self) -> Vec<String> {
        let specs = self.expanded.get().into_iter().flat_map(|it| &it.specs);
        specs.flat_map(|spec| spec.paths.clone()).collect()
    }

    /// Unless it `may_guess`, types come from every row of a text file.
    pub(super) async fn plan(&self, attempt: &Attempt, may_guess: bool) -> Result<Planned> {
        let started = Instant::now();
        let expand = || catalog::expand(&self.context, self.query.clone());
        let expanded = self.expanded.get_or_try_init(expand).await;
        let expanded = expanded.map_err(|error| self.query.locate(error))?;
        let host = Arc::new(host(&self.context, attempt));
        (self.context.record).begin_attempt(attempt.key().attempt, host.forecaster.clone());
        let Bound {
            plan,
            files,
            is_guessed,
            ..
        } = bind(
            &self.context,
            expanded,
            &self.parameters,
            (&host, may_guess),
        )
        .await?;
        let ready = |batch: arrow::array::RecordBatch| {
            (batch.schema(), stream::once(future::ok(batch)).boxed())
        };
        let (schema, batches) = match self.output {
            Output::Columns => ready(report::columns(plan.schema().as_arrow())),
            Output::Plan => ready(report::plan(
                self.physical(&plan, &host).await?.plan().as_ref(),
            )),
            Output::Rows => {
                let plan = self.physical(&plan, &host).await?.runnable(&host)?;
                (plan.plan().schema(), plan.execute(&host))
            }
            Output::PlanWithMetrics => {
                let plan = self.physical(&plan, &host).await?.runnable(&host)?;
                let (batches, record) = (plan.execute(&host), self.context.record.clone());
                let analysis = stream::once(async move {
                    let count = |rows, batch: arrow::array::RecordBatch| {
                        future::ok(rows + batch.num_rows())
                    };
                    let rows = batches.try_fold(0, count).await?;
                    Ok(report::analysis(
                        plan.analysis(),
                        rows,
                        started.elapsed(),
                        &record,
                    ))
                });
                (report::plan_schema(), analysis.boxed())
            }
        };
        Ok(Planned {
            schema,
            execution: Arc::new(Execution::new(batches)),
            files,
            is_guessed,
        })
    }

    async fn physical(&self, logical: &LogicalPlan, host: &Arc<Host>) -> Result<Physical> {
        let sharer = Arc::new(Sharer::default());
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![sharer]);
        let local = planner.create_physical_plan(logical, host.state()).await;
        let local = local.map_err(from_datafusion)?;
        let executor = self.context.engine.0.executor.as_ref();
        let Some(executor) = executor.filter(|_| !self.stays_here.load(Relaxed)) else {
            return Ok(Physical::Local(local));
        };
        if shared::is_in(logical).map_err(from_datafusion)? {
            return Ok(Physical::Local(local));
        }
        let offer = Offer {
            host,
            logical,
            local: &local,
            wants_metrics: matches!(self.output, Output::PlanWithMetrics),
            query: Coordinated::new(&self.context, self.stays_here.clone()),
        };
        let distributed = executor.distribute(offer).await?;
        Ok(distributed.map_or(Physical::Local(local), Physical::Distributed))
    }
}

enum Physical {
    Local(Arc<dyn ExecutionPlan>),
    Distributed(Arc<dyn Distributed>),
}

impl Physical {
    fn plan(&self) -> &Arc<dyn ExecutionPlan> {
        match self {
            Self::Local(plan) => plan,
            Self::Distributed(distributed) => distributed.plan(),
        }
    }

    fn runnable(self, host: &Host) -> Result<Self> {
        match self {
            Self::Local(plan) => host.runnable(plan).map(Self::Local),
            distributed => Ok(distributed),
        }
    }

    fn execute(&self, host: &Host) -> Batches {
        match self {
            Self::Local(plan) => {
                let (plan, task) = (plan.clone(), host.task(host.state().config().clone()));
                let batches = stream::once(future::lazy(|_| execute_stream(plan, task)));
                batches.try_flatten().map_err(from_datafusion).boxed()
            }
            Self::Distributed(distributed) => distributed.clone().execute(),
        }
    }

    fn analysis(&self) -> (Vec<String>, usize) {
        match self {
            Self::Local(plan) => report::with_metrics(plan.as_ref()),
            Self::Distributed(distributed) => distributed.analysis(),
        }
    }
}

pub(super) fn host(context: &Context, attempt: &Attempt) -> Host {
    let record = context.record.clone();
    let owner = Owner {
        settings: context.settings.clone(),
        planner: context.planner.clone(),
        memory: record.memory.clone(),
        stats: record.stats.clone(),
        grant: context.rights.grant.clone(),
        pulse: Pulse::new(move || record.check()),
    };
    Host::new(owner, attempt, context.engine.0.cores)
}

/// The columns of a query's result. What was opened to find them is released at once.
pub(crate) async fn describe(context: &Context, expanded: &Expanded) -> Result<SchemaRef> {
    let scope = Registry::default().begin(None);
    let bound = bind(
        context,
        expanded,
        &[],
        (&host(context, &scope.next_attempt()?), true),
    )
    .await?;
    scope.end(Outcome::Finished);
    Ok(bound.plan.schema().inner().clone())
}

async fn bind(
    context: &Context,
    expanded: &Expanded,
    parameters: &[Expr],
    (host, may_guess): (&Host, bool),
) -> Result<Bound> {
    // They serve this binding only: a later attempt must list again.
    let _peeks = expanded.take_peeks();
    // Binding may plan several times, and `now()` in a filter must select the same files.
    // In microseconds, as a TIMESTAMP is.
    let (now, planner) = (Utc::now().trunc_subsecs(6), &context.planner);
    let plan =
        |files: &[Arc<dyn TableProvider>]| planner.plan(&expanded.tree, files, parameters, now);
    let scanner = &context.engine.0.scanner;
    let mut specs = expanded.specs.clone();
    (specs.iter_mut()).for_each(|spec| spec.types_from_all_rows = !may_guess);
    let bound = scanner.bind(&host.scan, planner.state(), specs, &plan);
    let mut bound = bound.await.map_err(from_datafusion)?;
    context.warn(std::mem::take(&mut bound.warnings));
    Ok(bound)
}
