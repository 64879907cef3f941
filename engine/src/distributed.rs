//! What a cluster plugs into: an [`Executor`] on the coordinator, and a [`Host`] on each worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use trawl_resources::Registry;
use trawl_scanner::Scanner;

use crate::activity::Record;
use crate::context::Context;
pub use crate::error::{external, from_datafusion, from_panic};
pub use crate::functions::travel::{decode_function, encode_function};
pub use crate::plan::namesakes::PushFilters;
pub use crate::run::Host;
pub use crate::run::report::with_metrics;
use crate::{Engine, Result};

/// Runs queries in other processes.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Plans one attempt, and sends nothing of it. `None` leaves it to this process.
    async fn distribute(&self, offer: Offer<'_>) -> Result<Option<Arc<dyn Distributed>>>;

    /// The workers as they answer now, each with its rows of the system table `table`, if one is named.
    async fn nodes(&self, table: Option<&str>) -> Vec<Node>;
}

/// An attempt that is bound and planned.
pub struct Offer<'a> {
    pub host: &'a Arc<Host>,
    pub logical: &'a LogicalPlan,
    /// The plan for one process.
    pub local: &'a Arc<dyn ExecutionPlan>,
    /// Whether [`Distributed::analysis`] will be asked for.
    pub wants_metrics: bool,
    pub query: Coordinated,
}

/// An attempt that is planned for several processes. It ends with its [`Host`]'s attempt.
pub trait Distributed: Send + Sync {
    /// For `EXPLAIN`.
    fn plan(&self) -> &Arc<dyn ExecutionPlan>;

    /// Dispatches at the first poll.
    fn execute(self: Arc<Self>) -> BoxStream<'static, Result<RecordBatch>>;

    /// Once the rows have ended: the lines of the plan with their metrics, and the bytes spilled.
    fn analysis(&self) -> (Vec<String>, usize);
}

/// The query that an attempt belongs to.
#[derive(Clone)]
pub struct Coordinated {
    record: Arc<Record>,
    context: std::sync::Weak<Context>,
    stays_here: Arc<AtomicBool>,
}

impl Coordinated {
    pub(crate) fn new(context: &Arc<Context>, stays_here: Arc<AtomicBool>) -> Self {
        Self {
            record: context.record.clone(),
            context: Arc::downgrade(context),
            stays_here,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        Some(self.record.began + self.record.timeout?)
    }

    /// Only one that is given during planning reaches the client.
    pub fn warn(&self, warning: String) {
        self.context.upgrade().inspect(|it| it.warn([warning]));
    }

    /// No later attempt is offered to the executor.
    pub fn stay_here(&self) {
        self.stays_here.store(true, Relaxed);
    }

    /// Counts the latest `figures` of one worker as the query's, and holds it to its limit on scanned bytes.
    pub fn report(&self, host: &Host, worker: usize, figures: Figures) -> Result<()> {
        let (stats, attempt) = (&host.scan.stats, host.scan.attempt.key().attempt);
        let Some(before) = self.record.note_worker((attempt, worker), figures) else {
            return Ok(());
        };
        let more = |of: fn(&Figures) -> u64| of(&figures).saturating_sub(of(&before));
        stats.listings.fetch_add(more(|it| it.listings), Relaxed);
        stats.requests.fetch_add(more(|it| it.requests), Relaxed);
        (stats.bytes_fetched).fetch_add(more(|it| it.bytes_fetched), Relaxed);
        (stats.cache_hits).fetch_add(more(|it| it.cache_hits), Relaxed);
        host.scan.meter.charge(more(|it| it.scanned_bytes))
    }
}

/// What one attempt has cost one worker so far.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    pub listings: u64,
    pub requests: u64,
    pub bytes_fetched: u64,
    pub cache_hits: u64,
    pub scanned_bytes: u64,
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    pub progress: Option<f64>,
}

/// A worker, as `system.workers` shows it.
pub struct Node {
    pub url: String,
    /// Why it is given no work; `None` if it is.
    pub fault: Option<String>,
    pub capacity: Option<Capacity>,
    /// From its own [`Engine::process_rows`].
    pub rows: Option<RecordBatch>,
}

/// What a process has to give.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Capacity {
    pub cores: usize,
    /// How many partitions its memory and cores allow a plan.
    pub partitions: usize,
    pub memory_limit_bytes: u64,
    pub reserved_bytes: u64,
}

impl Engine {
    pub fn capacity(&self) -> Capacity {
        Capacity {
            cores: self.0.cores,
            partitions: self.0.planner.state().config().target_partitions(),
            memory_limit_bytes: self.0.budget.limit_bytes(),
            reserved_bytes: self.reserved_bytes(),
        }
    }

    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    pub fn scanner(&self) -> &Scanner {
        &self.0.scanner
    }

    /// This process's own rows of a system table that covers the cluster, such as `attempts`.
    pub fn process_rows(&self, table: &str) -> Result<RecordBatch> {
        crate::system::process_rows(self, table)
    }
}
