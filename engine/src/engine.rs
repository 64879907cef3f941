//! What all of a process's queries share.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use sysinfo::{MemoryRefreshKind, System};
use trawl_options::{ByteSize, Settings};
use trawl_resources::{Budget, Live, Registry, Share};
use trawl_scanner::{Grant, Scanner};

use crate::activity::Activity;
use crate::catalog::Tokens;
use crate::distributed::Executor;
use crate::plan::Planner;
use crate::rights::Rights;
use crate::session::Session;
use crate::temporary::Holdings;
use crate::{Error, Home, Result};

const DEFAULT_MEMORY_PERCENT: u64 = 70;
const SERVER_TIMEOUT: &str = "10m";
const SERVER_IDLE_TIMEOUT: &str = "1m";
/// Generous, so that a short query shares the cores with long ones instead of waiting for them.
const RUNNING_PER_CORE: usize = 8;
const LEAST_RUNNING: usize = 64;
const QUEUED_PER_RUNNING: usize = 4;

#[derive(Clone, Default)]
pub struct Config {
    /// For queries and caches together. By default 70% of what the machine or its cgroup gives.
    pub memory_limit: Option<ByteSize>,
    /// By default half of the memory limit.
    pub cache_size: Option<ByteSize>,
    /// By default `$TRAWL_HOME`, or `trawl` in the platform's data directory.
    pub home: Option<PathBuf>,
    /// How many queries run at once. By default eight for each core, and at least 64.
    pub running_queries: Option<usize>,
    /// How many more may wait. By default four times as many.
    pub queued_queries: Option<usize>,
    /// Where large queries run. By default, in this process.
    pub executor: Option<Arc<dyn Executor>>,
}

/// One memory budget, one set of caches and the registry of running queries. Clones share them.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub activity: Arc<Activity>,
    pub cores: usize,
    pub budget: Budget,
    pub registry: Registry,
    pub scanner: Scanner,
    /// For the default time zone.
    pub planner: Arc<Planner>,
    pub executor: Option<Arc<dyn Executor>>,
    pub temporary: Holdings,
    pub tokens: Tokens,
    home: Home,
}

impl Shared {
    /// The memory of one query under `settings`.
    pub fn share(&self, settings: &Settings) -> Share {
        let all_bytes = self.budget.limit_bytes();
        (self.budget).share(
            settings
                .memory_bytes()
                .map_or(all_bytes, |bytes| bytes.min(all_bytes)),
        )
    }
}

impl Engine {
    /// Starts no thread and creates no file. Fails if the memory limit or the running limit is zero.
    pub fn new(config: Config) -> Result<Self> {
        let limit_bytes = config
            .memory_limit
            .map_or_else(default_limit_bytes, |size| size.0);
        if limit_bytes == 0 {
            return Err(Error::invalid("the memory limit must be more than zero"));
        }
        let cache_bytes = config
            .cache_size
            .map_or(limit_bytes / 2, |size| size.0.min(limit_bytes));
        let budget = Budget::new(limit_bytes);
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let running = config
            .running_queries
            .unwrap_or(LEAST_RUNNING.max(cores * RUNNING_PER_CORE));
        let queued = config
            .queued_queries
            .unwrap_or(running.saturating_mul(QUEUED_PER_RUNNING));
        let running = NonZeroUsize::new(running)
            .ok_or_else(|| Error::invalid("the limit on running queries must be more than zero"))?;
        Ok(Self(Arc::new(Shared {
            activity: Arc::new(Activity::new(running, queued)),
            cores,
            scanner: Scanner::new(&budget, cache_bytes)
                .with_formats([trawl_formats::all(), trawl_formats::inspectors()].concat()),
            budget,
            registry: Registry::default(),
            planner: Arc::new(Planner::new(Settings::default().timezone(), limit_bytes)?),
            executor: config.executor,
            temporary: Holdings::default(),
            tokens: Tokens::default(),
            home: Home::locate(config.home)?,
        })))
    }

    pub fn home(&self) -> &Home {
        &self.0.home
    }

    /// A session that reads anything, with all the memory and no timeout.
    pub fn local_session(&self) -> Session {
        let rights = Rights {
            grant: Grant::everything(),
            may_choose_store: true,
        };
        Session::new(self.clone(), rights, Settings::default())
    }

    /// A session for a server's admin: it defines and reads catalogs, and reads the bare paths that
    /// `grant` allows, with the process's own credentials.
    /// Until they are set otherwise, a query gets half the memory, ten minutes, and one minute
    /// between two fetches.
    pub fn server_session(&self, grant: Grant) -> Session {
        let rights = Rights {
            grant,
            may_choose_store: false,
        };
        let mut settings = Settings::default();
        let half = self.0.budget.limit_bytes().div_ceil(2).to_string();
        for (key, value) in [
            ("query.timeout", SERVER_TIMEOUT),
            ("query.idle-timeout", SERVER_IDLE_TIMEOUT),
            ("query.memory-limit", &half),
        ] {
            settings.set(key, value).expect("the default is allowed");
        }
        Session::new(self.clone(), rights, settings)
    }

    /// Refuses new queries from now on. Those that run or are queued go on.
    pub fn stop_admitting(&self) {
        self.0.activity.close();
    }

    /// Resolves when no statement is running or queued.
    pub async fn idle(&self) {
        self.0.activity.idle().await;
    }

    /// Ends every statement as cancelled. Their clients are told `reason`.
    pub fn cancel_all(&self, reason: &str) {
        self.0.activity.cancel_all(reason);
    }

    /// What queries hold now. It returns to zero once the tasks of ended queries have unwound.
    pub fn live(&self) -> Live {
        self.0.registry.live()
    }

    /// The memory that queries have reserved, caches and temporary tables apart. It returns to zero as [`live`](Self::live) does.
    pub fn reserved_bytes(&self) -> u64 {
        (self.0.budget.reserved_bytes()).saturating_sub(self.temporary_bytes())
    }

    /// The memory that all sessions' temporary tables and views hold.
    pub fn temporary_bytes(&self) -> u64 {
        self.0.temporary.bytes()
    }
}

fn default_limit_bytes() -> u64 {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let machine = system.total_memory();
    let cgroup = (machine > 0).then(|| system.cgroup_limits()).flatten();
    cgroup.map_or(machine, |limits| limits.total_memory.min(machine)) / 100 * DEFAULT_MEMORY_PERCENT
}
