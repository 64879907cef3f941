//! The one entry point of every front end.

use std::sync::Arc;

use parking_lot::Mutex;
use trawl_options::Settings;

use crate::context::Context;
use crate::error::{invalid, unsupported};
use crate::plan::Planner;
use crate::rights::Rights;
use crate::run::{self, Job, Life, report};
use crate::statement::{Kind, Namespace};
use crate::{Engine, Result, Rows, Statement, catalog};

#[derive(Clone)]
struct State {
    settings: Settings,
    planner: Arc<Planner>,
    namespace: Namespace,
}

/// One user's settings and rights. Clones share their settings.
#[derive(Clone)]
pub struct Session {
    engine: Engine,
    rights: Arc<Rights>,
    /// What `RESET` returns to.
    initial: Arc<Settings>,
    state: Arc<Mutex<State>>,
}

impl Session {
    pub(crate) fn new(engine: Engine, rights: Rights, settings: Settings) -> Self {
        let planner = engine.0.planner.clone();
        Self {
            engine,
            rights: Arc::new(rights),
            initial: Arc::new(settings.clone()),
            state: Arc::new(Mutex::new(State {
                settings,
                planner,
                namespace: Namespace::default(),
            })),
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

    /// Binds and plans a query, whose rows are computed as they are polled, or carries out any
    /// other statement. Dropping the future or the rows ends the query; a change to a catalog has
    /// then been made whole or not at all. It must be called on a Tokio runtime with timers.
    pub async fn execute(&self, statement: &Statement) -> Result<Rows> {
        let (life, context) = self.begin();
        let result = match &statement.0 {
            Kind::Query(output, query) => {
                return run::query(life, Job::new(context, query.clone(), *output)).await;
            }
            // No timeout stands in the way of the statements that lift it.
            Kind::Set { key, value } => self.set(key, value).map(|()| None),
            Kind::Reset { key } => (get(&self.initial, key))
                .and_then(|initial| self.set(key, &initial))
                .map(|()| None),
            Kind::Setting { key } => {
                get(&self.state.lock().settings, key).map(|value| Some(report::setting(key, value)))
            }
            Kind::Use(name) => {
                let namespace = life.within(catalog::namespace(&context, name)).await;
                namespace.map(|namespace| {
                    self.state.lock().namespace = namespace;
                    None
                })
            }
            Kind::Show(show) => life.within(catalog::show(&context, show)).await.map(Some),
            Kind::Define(ddl) => life
                .within(catalog::define(&context, ddl))
                .await
                .map(|()| None),
        };
        life.answer(result, &context)
    }

    fn begin(&self) -> (Life, Arc<Context>) {
        let State {
            settings,
            planner,
            namespace,
        } = self.state.lock().clone();
        let life = Life::begin(&self.engine.0.registry, settings.timeout());
        let context = Context {
            engine: self.engine.clone(),
            rights: self.rights.clone(),
            planner,
            namespace,
            shortcuts: settings.shortcuts(),
            query: life.id(),
            memory: self.engine.0.budget.share(self.rights.memory_bytes),
            stats: Arc::default(),
            warnings: Mutex::default(),
        };
        (life, Arc::new(context))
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
