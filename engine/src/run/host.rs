//! What the operators of one attempt run under in one process: a coordinator's, or a worker's.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::execution::config::SessionConfig;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use trawl_options::Settings;
use trawl_resources::{Attempt, Forecaster, Outcome, Share};
use trawl_scanner::{Grant, IoStats, ScanContext, ScanMeter};

use super::interrupt::interruptible;
use super::memory::SharePool;
use super::{join_keys, rank, sort, spill};
use crate::distributed::Figures;
use crate::error::from_datafusion;
use crate::plan::Planner;
use crate::{Engine, Result};

/// For work that cannot give its thread back: fails once its query has.
#[derive(Clone)]
pub(crate) struct Pulse(Arc<dyn Fn() -> Result<()> + Send + Sync>);

impl Pulse {
    pub fn new(check: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(check))
    }

    pub fn check(&self) -> Result<()> {
        self.0()
    }
}

impl fmt::Debug for Pulse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pulse")
    }
}

/// One attempt's memory, limits and accounts in this process.
pub struct Host {
    pub scan: ScanContext,
    pub settings: Settings,
    pub forecaster: Forecaster,
    planner: Arc<Planner>,
    pulse: Pulse,
    runtime: Arc<RuntimeEnv>,
}

/// Whose attempt a [`Host`] is for.
pub(crate) struct Owner {
    pub settings: Settings,
    pub planner: Arc<Planner>,
    pub memory: Share,
    pub stats: Arc<IoStats>,
    pub grant: Grant,
    pub pulse: Pulse,
}

impl Host {
    pub(crate) fn new(owner: Owner, attempt: &Attempt, cores: usize) -> Self {
        let Owner {
            settings,
            planner,
            memory,
            stats,
            grant,
            pulse,
        } = owner;
        let forecaster = Forecaster::new(settings.sampling_window(), cores);
        let runtime = RuntimeEnv {
            memory_pool: Arc::new(SharePool::new(&memory, &pulse)),
            disk_manager: spill::disk_manager(&pulse),
            ..RuntimeEnv::clone(planner.state().runtime_env())
        };
        Self {
            scan: ScanContext {
                attempt: attempt.clone(),
                shortcuts: settings.shortcuts(),
                meter: ScanMeter::new(forecaster.clone(), settings.max_scan_bytes()),
                memory,
                grant,
                stats,
            },
            runtime: Arc::new(runtime),
            forecaster,
            settings,
            planner,
            pulse,
        }
    }

    /// The session's functions, rules and options.
    pub fn state(&self) -> &SessionState {
        self.planner.state()
    }

    /// `plan`, which is fully optimized, with our sort, ranks and join filters, and made to stop when the attempt does.
    pub fn runnable(&self, mut plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        if self.scan.shortcuts {
            plan = rank::replaced(plan)
                .and_then(sort::replaced)
                .and_then(|plan| join_keys::offered(plan, &self.scan.memory))
                .map_err(from_datafusion)?;
        }
        interruptible(plan, &self.pulse).map_err(from_datafusion)
    }

    /// To run plans with. All of one host's tasks share its memory pool.
    pub fn task(&self, config: SessionConfig) -> Arc<TaskContext> {
        // A physical plan holds its functions, so the task needs no copy of their registries.
        Arc::new(TaskContext::new(
            None,
            String::new(),
            config,
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            self.runtime.clone(),
        ))
    }

    pub fn figures(&self) -> Figures {
        let ScanContext {
            stats,
            memory,
            meter,
            ..
        } = &self.scan;
        Figures {
            listings: stats.listings.load(Relaxed),
            requests: stats.requests.load(Relaxed),
            bytes_fetched: stats.bytes_fetched.load(Relaxed),
            cache_hits: stats.cache_hits.load(Relaxed),
            scanned_bytes: meter.charged_bytes(),
            memory_bytes: memory.reserved_bytes(),
            peak_memory_bytes: memory.peak_bytes(),
            progress: self.forecaster.fraction_done(),
        }
    }
}

impl Engine {
    /// For a worker: checks a coordinator's `settings`, and returns the way to host one of its attempts
    /// under them and this process's own limit on memory.
    pub fn hosting(&self, settings: Settings) -> Result<impl FnOnce(&Attempt) -> Host + use<>> {
        let (shared, zone) = (self.0.clone(), settings.timezone());
        let planner = match zone == shared.planner.zone() {
            true => shared.planner.clone(),
            false => Arc::new(Planner::new(zone, shared.budget.limit_bytes())?),
        };
        Ok(move |attempt: &Attempt| {
            let watched = attempt.clone();
            let owner = Owner {
                memory: shared.share(&settings),
                stats: Arc::default(),
                // Each scan brings its relation's own.
                grant: Grant::nothing(),
                pulse: Pulse::new(move || watched.outcome().map_or(Ok(()), Outcome::into_result)),
                settings,
                planner,
            };
            Host::new(owner, attempt, shared.cores)
        })
    }
}
