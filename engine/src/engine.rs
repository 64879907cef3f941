//! What all of a process's queries share.

use std::path::PathBuf;
use std::sync::Arc;

use sysinfo::{MemoryRefreshKind, System};
use trawl_options::{ByteSize, Settings};
use trawl_resources::{Budget, Live, Registry};
use trawl_scanner::{Grant, Scanner};

use crate::plan::Planner;
use crate::rights::Rights;
use crate::session::Session;
use crate::{Error, Home, Result};

const DEFAULT_MEMORY_PERCENT: u64 = 70;
const SERVER_TIMEOUT: &str = "10m";

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// For queries and caches together. By default 70% of what the machine or its cgroup gives.
    pub memory_limit: Option<ByteSize>,
    /// By default half of the memory limit.
    pub cache_size: Option<ByteSize>,
    /// By default `$TRAWL_HOME`, or `trawl` in the platform's data directory.
    pub home: Option<PathBuf>,
}

/// One memory budget, one set of caches and the registry of running queries. Clones share them.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub budget: Budget,
    pub registry: Registry,
    pub scanner: Scanner,
    /// For the default time zone.
    pub planner: Arc<Planner>,
    home: Home,
}

impl Engine {
    /// Starts no thread and creates no file. Fails if the memory limit is zero.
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
        Ok(Self(Arc::new(Shared {
            scanner: Scanner::new(&budget, cache_bytes),
            budget,
            registry: Registry::default(),
            planner: Arc::new(Planner::new(Settings::default().timezone(), limit_bytes)?),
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
            memory_bytes: self.0.budget.limit_bytes(),
            may_choose_store: true,
        };
        Session::new(self.clone(), rights, Settings::default())
    }

    /// A session for a server's admin: it defines and reads catalogs, and reads the bare paths that
    /// `grant` allows, with the process's own credentials.
    /// A query gets half the memory and, until `query.timeout` is set, ten minutes.
    pub fn server_session(&self, grant: Grant) -> Session {
        let rights = Rights {
            grant,
            memory_bytes: self.0.budget.limit_bytes() / 2,
            may_choose_store: false,
        };
        let mut settings = Settings::default();
        settings
            .set("query.timeout", SERVER_TIMEOUT)
            .expect("the timeout is a duration");
        Session::new(self.clone(), rights, settings)
    }

    /// What queries hold now. It returns to zero once the tasks of ended queries have unwound.
    pub fn live(&self) -> Live {
        self.0.registry.live()
    }

    /// The memory that queries have reserved, caches apart. It returns to zero as [`live`](Self::live) does.
    pub fn reserved_bytes(&self) -> u64 {
        self.0.budget.reserved_bytes()
    }
}

fn default_limit_bytes() -> u64 {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let machine = system.total_memory();
    let cgroup = (machine > 0).then(|| system.cgroup_limits()).flatten();
    cgroup.map_or(machine, |limits| limits.total_memory.min(machine)) / 100 * DEFAULT_MEMORY_PERCENT
}
