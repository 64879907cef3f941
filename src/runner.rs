//! Where statements run: in this process, or on a server.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use trawl_engine::{Engine, Progress, QueryId, ScalarValue, Session, Statement, Tracker};

use crate::args::{EngineArgs, ScriptArgs};
use crate::failure::{Failure, Result};
use crate::remote::Remote;
use crate::rows::Rows;

/// Clones are one session.
#[derive(Clone)]
pub enum Runner {
    Local(Engine, Session),
    Remote(Box<Remote>),
}

/// Where the figures of one statement are read.
#[derive(Clone, Default)]
pub struct Gauge {
    tracker: Tracker,
    /// Set once a server has planned it.
    remote: Arc<OnceLock<(Remote, QueryId)>>,
}

impl Gauge {
    pub fn is_remote(&self) -> bool {
        self.remote.get().is_some()
    }

    /// `None` while nothing is known.
    pub async fn read(&self) -> Option<Progress> {
        match self.remote.get() {
            Some((remote, id)) => remote.progress(*id).await,
            None => self.tracker.progress(),
        }
    }
}

impl Runner {
    pub async fn start(args: &ScriptArgs, engine_args: &EngineArgs) -> Result<Self> {
        if let Some(url) = &args.connect {
            let remote = Remote::connect(url, args.tls_ca.as_deref(), engine_args).await?;
            return Ok(Self::Remote(remote.into()));
        }
        let engine = Engine::new(engine_args.config()).map_err(Failure::usage)?;
        let session = engine_args.configure(engine.local_session())?;
        Ok(Self::Local(engine, session))
    }

    /// `text` is the statement's own, which is all that a server sees: the place of its errors is
    /// in that, and the place of local ones in the script.
    pub async fn execute(
        &self,
        (statement, text): (&Statement, &str),
        values: Vec<ScalarValue>,
        gauge: &Gauge,
    ) -> trawl_engine::Result<Rows> {
        match self {
            Self::Local(_, session) => {
                let execution = session.execute_with(statement, values);
                gauge.tracker.follow(execution).await.map(Rows::Local)
            }
            Self::Remote(remote) => {
                let answer = remote.execute(text, values).await?;
                if let Some(id) = answer.id {
                    gauge.remote.get_or_init(|| ((**remote).clone(), id));
                }
                Ok(Rows::Remote(answer))
            }
        }
    }

    /// The whole result of one small query; `None` if it fails.
    pub async fn ask(&self, sql: &str) -> Option<(SchemaRef, Vec<RecordBatch>)> {
        let statement = trawl_engine::statements(sql).next()?.ok()?;
        let gauge = Gauge::default();
        let rows = self.execute((&statement, sql), Vec::new(), &gauge).await;
        let rows = trawl_output::Rows::from(rows.ok()?);
        Some((rows.schema, rows.batches.try_collect().await.ok()?))
    }

    /// Reaches operators that are busy on their threads, as dropping their rows cannot.
    pub fn interrupt(&self) {
        if let Self::Local(engine, _) = self {
            engine.cancel_all("it was interrupted");
        }
    }

    pub async fn close(self) {
        if let Self::Remote(remote) = self {
            remote.close().await;
        }
    }
}
