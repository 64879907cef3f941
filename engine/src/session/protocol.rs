//! What a front end needs whose protocol has settings, transactions and catalog tables of its own.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use trawl_options::Settings;

use super::{Session, get};
use crate::plan::Planner;
use crate::statement::{Namespace, depth, text};
use crate::{Result, Rows, redact, run};

/// A session's settings and the database in use, at one instant.
#[derive(Clone)]
pub struct SavedSettings {
    settings: Settings,
    planner: Arc<Planner>,
    namespace: Namespace,
}

/// How deeply a statement that a front end parses itself is nested.
#[derive(Clone, Copy)]
pub struct Nesting(usize);

impl Nesting {
    /// Fails beyond the limit that holds for every statement. `tokens` has no white space.
    pub fn of(tokens: &[TokenWithSpan]) -> Result<Self> {
        depth::measure(tokens).map(Self)
    }

    /// Runs `work` on a stack with room to parse or plan the statement.
    pub fn with_stack<T>(self, work: impl FnOnce() -> T) -> T {
        depth::with_stack(self.0, work)
    }
}

impl Session {
    /// As `SHOW key`.
    pub fn setting(&self, key: &str) -> Result<String> {
        get(&self.state.lock().settings, key)
    }

    /// The catalog and the database in use.
    pub fn database(&self) -> (String, String) {
        let Namespace { catalog, database } = self.state.lock().namespace.clone();
        (catalog, database)
    }

    pub fn save_settings(&self) -> SavedSettings {
        let state = self.state.lock();
        SavedSettings {
            settings: state.settings.clone(),
            planner: state.planner.clone(),
            namespace: state.namespace.clone(),
        }
    }

    /// A reader's limits still hold, whoever saved `saved`.
    pub fn restore_settings(&self, saved: SavedSettings) {
        let mut state = self.state.lock();
        state.settings = saved.settings;
        state.planner = saved.planner;
        state.namespace = saved.namespace;
    }

    /// Runs the plan that `planning` makes of `sql` as one of this session's queries: it is admitted,
    /// limited, listed, logged and killed as any other. No right is checked on what the plan reads,
    /// so it should hold only what `planning` has fetched through this session.
    pub async fn execute_foreign(
        &self,
        sql: &str,
        planning: impl Future<Output = Result<Arc<dyn ExecutionPlan>>>,
    ) -> Result<Rows> {
        let (life, context) = self.begin_as(text::shortened(redact(sql)).into()).await?;
        run::foreign(life, &context, planning).await
    }
}
