//! The one entry point of every front end.

use std::sync::Arc;

use parking_lot::Mutex;
use trawl_options::Settings;
use trawl_scanner::Grant;

use crate::error::{invalid, unsupported};
use crate::plan::Planner;
use crate::run::{self, Job, report};
use crate::statement::Kind;
use crate::{Engine, Error, ErrorKind, Result, Rows, Statement};

/// What a session may do. No statement changes it.
pub(crate) struct Limits {
    pub grant: Grant,
    pub memory_bytes: u64,
    /// Whether a relation may name its own endpoint and credentials.
    pub may_choose_store: bool,
}

#[derive(Clone)]
struct State {
    settings: Settings,
    planner: Arc<Planner>,
}

/// One user's settings and rights. Clones share their settings.
#[derive(Clone)]
pub struct Session {
    engine: Engine,
    limits: Arc<Limits>,
    /// What `RESET` returns to.
    initial: Arc<Settings>,
    state: Arc<Mutex<State>>,
}

impl Session {
    pub(crate) fn new(engine: Engine, limits: Limits, settings: Settings) -> Self {
        let planner = engine.0.planner.clone();
        Self {
            engine,
            limits: Arc::new(limits),
            initial: Arc::new(settings.clone()),
            state: Arc::new(Mutex::new(State { settings, planner })),
        }
    }

    /// A session with the same rights, whose defaults are this one's present settings.
    pub fn fork(&self) -> Session {
        let state = self.state.lock().clone();
        Self {
            initial: Arc::new(state.settings.clone()),
            state: Arc::new(Mutex::new(state)),
            ..self.clone()
        }
    }

    /// As `SET key = 'value'`. A running query keeps the settings that it started with.
    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        check_key(key)?;
        let mut state = self.state.lock();
        let mut settings = state.settings.clone();
        settings.set(key, value).map_err(invalid)?;
        if settings.timezone() != state.planner.zone() {
            state.planner = Arc::new(Planner::new(
                settings.timezone(),
                self.engine.0.budget.limit_bytes(),
            )?);
        }
        state.settings = settings;
        Ok(())
    }

    /// Binds and plans `statement`; its rows are computed as they are polled. Dropping the future
    /// or the rows ends the query. It must be called on a Tokio runtime with timers.
    pub async fn execute(&self, statement: &Statement) -> Result<Rows> {
        let memory = self.engine.0.budget.share(self.limits.memory_bytes);
        match &statement.0 {
            Kind::Set { key, value } => self.set(key, value)?,
            Kind::Reset { key } => self.set(key, &get(&self.initial, key)?)?,
            Kind::Show { key } => {
                let value = get(&self.state.lock().settings, key)?;
                return Ok(Rows::ready(Some(report::setting(key, value)), memory));
            }
            Kind::Query(output, query) => {
                let chooses_store = query
                    .relations
                    .iter()
                    .any(|relation| !relation.spec.store.is_empty());
                if chooses_store && !self.limits.may_choose_store {
                    return Err(Error::new(
                        ErrorKind::Denied,
                        "s3.* options are not allowed on a server, which reads with its own credentials",
                    ));
                }
                let State { settings, planner } = self.state.lock().clone();
                let job = Job {
                    scanner: self.engine.0.scanner.clone(),
                    planner,
                    query: query.clone(),
                    output: *output,
                    grant: self.limits.grant.clone(),
                    shortcuts: settings.shortcuts(),
                    memory,
                    stats: Arc::default(),
                };
                return run::begin(&self.engine.0.registry, settings.timeout(), job).await;
            }
        }
        Ok(Rows::ready(None, memory))
    }
}

fn get(settings: &Settings, key: &str) -> Result<String> {
    check_key(key)?;
    settings.get(key).map_err(invalid)
}

fn check_key(key: &str) -> Result<()> {
    match key.starts_with("datafusion.") {
        true => Err(unsupported(format_args!("the DataFusion setting {key}"))),
        false => Ok(()),
    }
}
