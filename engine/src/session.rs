//! The one entry point of every front end.

mod protocol;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use trawl_options::Settings;

pub use self::protocol::{Nesting, SavedSettings};
use crate::context::Context;
use crate::error::{invalid, unsupported};
use crate::plan::Planner;
use crate::rights::Rights;
use crate::run::{self, Job, Life, report};
use crate::statement::{Kind, Namespace, Output, parameters};
use crate::temporary::{self, Temporaries};
use crate::{
    Engine, Error, ErrorKind, QueryId, Result, Rows, ScalarValue, Statement, User, catalog, copy,
};

#[derive(Clone)]
struct State {
    settings: Settings,
    planner: Arc<Planner>,
    namespace: Namespace,
}

/// One user's settings and rights. Clones share their settings and temporary tables.
#[derive(Clone)]
pub struct Session {
    engine: Engine,
    rights: Arc<Rights>,
    user: User,
    /// The limits that hold while the user is a reader.
    ceiling: Arc<Settings>,
    /// What `RESET` returns to.
    initial: Arc<Settings>,
    state: Arc<Mutex<State>>,
    temporaries: Arc<Temporaries>,
}

impl Session {
    pub(crate) fn new(engine: Engine, rights: Rights, settings: Settings) -> Self {
        let planner = engine.0.planner.clone();
        Self {
            engine,
            rights: Arc::new(rights),
            user: User::admin(),
            ceiling: Arc::new(settings.clone()),
            initial: Arc::new(settings.clone()),
            state: Arc::new(Mutex::new(State {
                settings,
                planner,
                namespace: Namespace::default(),
            })),
            temporaries: Arc::default(),
        }
    }

    /// A session with the same rights, whose defaults are this one's present settings. It has no
    /// temporary tables.
    pub fn fork(&self) -> Session {
        let state = self.state.lock().clone();
        Self {
            initial: Arc::new(state.settings.clone()),
            state: Arc::new(Mutex::new(state)),
            temporaries: Arc::default(),
            ..self.clone()
        }
    }

    /// A fork for `user`. A reader cannot loosen the limits that this session has now.
    pub fn fork_as(&self, user: &User) -> Session {
        let fork = self.fork();
        Self {
            user: user.clone(),
            ceiling: fork.initial.clone(),
            ..fork
        }
    }

    pub fn user(&self) -> &User {
        &self.user
    }

    /// The names of the scalar, aggregate and window functions, sorted.
    pub fn function_names(&self) -> Vec<String> {
        let planner = self.state.lock().planner.clone();
        planner.function_names()
    }

    /// As `KILL QUERY`: a reader may end only their own.
    pub fn kill(&self, id: QueryId) -> Result<()> {
        self.engine.0.activity.kill(id, &self.user)
    }

    /// As `SET key = 'value'`. A running query keeps the settings that it started with.
    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        check_key(key)?;
        let mut state = self.state.lock();
        let mut settings = state.settings.clone();
        let is_reader = !self.user.is_admin();
        if is_reader {
            // They may have been an admin when they set the others.
            settings.cap(&self.ceiling);
        }
        settings.set(key, value).map_err(invalid)?;
        if is_reader && settings.cap(&self.ceiling) {
            let most = get(&self.ceiling, key)?;
            let message = format!("the server limits {key} to {most}; only an admin may raise it");
            return Err(Error::new(ErrorKind::Denied, message));
        }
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
    /// other statement. Dropping the future or the rows ends the query; a change to a catalog, a
    /// temporary table or a file has then been made whole or not at all.
    /// It must be called on a Tokio runtime with timers.
    pub async fn execute(&self, statement: &Statement) -> Result<Rows> {
        self.execute_with(statement, Vec::new()).await
    }

    /// As [`execute`](Self::execute), with a value for each of the statement's parameters.
    pub async fn execute_with(
        &self,
        statement: &Statement,
        parameters: Vec<ScalarValue>,
    ) -> Result<Rows> {
        let parameters = parameters::literals(statement.parameters(), parameters)?;
        let (life, context) = self.begin(statement).await?;
        let result = match &statement.kind {
            Kind::Query(output, query) => {
                return run::query(life, Job::new(context, query.clone(), *output, parameters))
                    .await;
            }
            Kind::Copy(to) => {
                let job = || {
                    Job::new(
                        context.clone(),
                        to.query.clone(),
                        Output::Rows,
                        parameters.clone(),
                    )
                };
                let life = Arc::new(life);
                let rows = life.storing(|| copy::run(&life, job(), to)).await;
                return life.conclude(rows.map(|rows| Some(copy::count(rows))), &context);
            }
            Kind::Temporary(change) => {
                let life = Arc::new(life);
                let change = || temporary::change(&life, &context, change, parameters.clone());
                let done = life.storing(change).await;
                return life.conclude(done.map(|()| None), &context);
            }
            // No timeout stands in the way of the statements that lift it.
            Kind::Set { key, value } => self.set(key, value).map(|()| None),
            Kind::Reset { key } => (get(&self.initial, key))
                .and_then(|initial| self.set(key, &initial))
                .map(|()| None),
            Kind::Setting { key } => {
                get(&context.settings, key).map(|value| Some(report::setting(key, value)))
            }
            Kind::Kill(id) => self.kill(*id).map(|()| None),
            Kind::Use(name) => {
                let namespace = life.within(catalog::namespace(&context, name)).await;
                namespace.map(|namespace| {
                    self.state.lock().namespace = namespace;
                    None
                })
            }
            Kind::Show(show) => life.within(catalog::show(&context, show)).await.map(Some),
            Kind::Manage(change) => life
                .within(catalog::manage(&context, change))
                .await
                .map(|()| None),
            Kind::Define(ddl) => life
                .within(catalog::define(&context, ddl))
                .await
                .map(|()| None),
        };
        life.answer(result, &context)
    }

    /// The columns of the statement's result, if it has one, with every parameter taken as NULL.
    /// It binds and plans, but reads no rows and changes nothing.
    pub async fn schema_of(&self, statement: &Statement) -> Result<Option<SchemaRef>> {
        let nulls = vec![ScalarValue::Null; statement.parameters()];
        self.schema_with(statement, nulls).await
    }

    /// As [`schema_of`](Self::schema_of), with a value for each parameter.
    pub async fn schema_with(
        &self,
        statement: &Statement,
        parameters: Vec<ScalarValue>,
    ) -> Result<Option<SchemaRef>> {
        match &statement.kind {
            Kind::Query(output, query) => {
                let count = statement.parameters();
                let values = parameters::literals(count, parameters)?;
                let (life, context) = self.begin(statement).await?;
                run::schema(life, Job::new(context, query.clone(), *output, values))
                    .await
                    .map(Some)
            }
            Kind::Copy(_) => {
                self.engine.check(&self.user).await?;
                Ok(Some(copy::count(0).schema()))
            }
            _ if statement.returns_rows() => Ok(Some(self.execute(statement).await?.schema())),
            _ => self.engine.check(&self.user).await.map(|()| None),
        }
    }

    async fn begin(&self, statement: &Statement) -> Result<(Life, Arc<Context>)> {
        self.begin_as(statement.shown.clone()).await
    }

    async fn begin_as(&self, shown: Arc<str>) -> Result<(Life, Arc<Context>)> {
        let caller = self.engine.caller(&self.user).await?;
        let State {
            mut settings,
            planner,
            namespace,
        } = self.state.lock().clone();
        if !caller.is_admin() {
            settings.cap(&self.ceiling);
        }
        let life = Life::begin(&self.engine, &self.user, shown, &settings);
        let context = Context {
            engine: self.engine.clone(),
            rights: self.rights.clone(),
            planner,
            namespace,
            temporaries: self.temporaries.clone(),
            caller,
            settings,
            record: life.record.clone(),
            warnings: Mutex::default(),
        };
        Ok((life, Arc::new(context)))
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
