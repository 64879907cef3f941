//! One attempt's calls to its workers, and what their replies say of it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion_distributed::{MaybeEncoded, SetPlanRequest};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use trawl_engine::distributed::{Coordinated, Host, from_datafusion};
use trawl_resources::{
    AttemptKey, Close, Dispatcher, Error, ErrorKind, FragmentId, Link, LinkError, Outcome, Result,
    Token,
};
use url::Url;

use crate::Peers;
use crate::codec::Encoder;
use crate::exchange::Here;
use crate::metrics::Line;
use crate::protocol::{AskToken, Beat, Dispatch, End, Fragment, PROTOCOL, Report, TaskId};

/// What the links of one attempt share.
pub(super) struct Accounts {
    pub host: Arc<Host>,
    pub query: Coordinated,
    pub peers: Peers,
    pub wants_metrics: bool,
    /// Each task's worker and operators.
    pub metrics: Mutex<BTreeMap<TaskId, (String, Vec<Line>)>>,
}

pub(super) struct WorkerLink {
    worker: usize,
    url: Url,
    accounts: Arc<Accounts>,
}

impl WorkerLink {
    fn note(&self, report: Report) -> Result<(), LinkError> {
        let Accounts {
            host,
            query,
            metrics,
            ..
        } = &*self.accounts;
        let tasks = report.metrics.into_iter();
        (metrics.lock()).extend(tasks.map(|(task, lines)| (task, (self.url.to_string(), lines))));
        let reported = report.figures.map(|it| query.report(host, self.worker, it));
        reported.unwrap_or(Ok(())).map_err(LinkError::Refused)
    }
}

impl Link for WorkerLink {
    fn name(&self) -> &str {
        self.url.as_str()
    }

    async fn token(&self, validity: Duration) -> Result<Token, LinkError> {
        let ask = AskToken {
            protocol: PROTOCOL,
            validity,
        };
        self.accounts.peers.call(&self.url, &ask).await
    }

    async fn beat(&self, key: AttemptKey) -> Result<(), LinkError> {
        self.note(self.accounts.peers.call(&self.url, &Beat { key }).await?)
    }

    async fn close(&self, close: Close) -> Result<(), LinkError> {
        let wants_metrics = self.accounts.wants_metrics;
        self.note(
            self.accounts
                .peers
                .call(
                    &self.url,
                    &End {
                        close,
                        wants_metrics,
                    },
                )
                .await?,
        )
    }
}

/// Sends one attempt's fragments.
pub(super) struct Sender {
    pub accounts: Arc<Accounts>,
    pub dispatcher: Arc<Dispatcher<WorkerLink>>,
    pub encoder: Encoder,
    workers: Vec<Url>,
    /// For each of the attempt's plans, a permit for each fragment that its worker has taken.
    taken: Mutex<HashMap<(u64, u64), Arc<Semaphore>>>,
}

impl Sender {
    pub fn new(accounts: Accounts, workers: Vec<Url>, encoder: Encoder) -> Self {
        let accounts = Arc::new(accounts);
        let link = |(worker, url): (usize, &Url)| WorkerLink {
            worker,
            url: url.clone(),
            accounts: accounts.clone(),
        };
        // A dispatch lasts as long as its footers take to read, so calls have no timeout of their own.
        let dispatcher = Dispatcher::new(
            &accounts.host.scan.attempt,
            accounts.query.deadline(),
            None,
            workers.iter().enumerate().map(link).collect(),
            accounts.peers.runtime().clone(),
        );
        Self {
            accounts,
            dispatcher,
            encoder,
            workers,
            taken: Mutex::default(),
        }
    }

    pub fn taken(&self, plan: (u64, u64)) -> Arc<Semaphore> {
        let mut taken = self.taken.lock();
        (taken
            .entry(plan)
            .or_insert_with(|| Arc::new(Semaphore::new(0))))
        .clone()
    }

    async fn send(&self, request: SetPlanRequest) -> Result<()> {
        let (id, url) = (TaskId::from(request.task_key), &request.target_worker_url);
        let worker = self.workers.iter().position(|known| known == url);
        let (Some(worker), MaybeEncoded::Decoded(plan)) = (worker, &request.plan) else {
            return Err(Error::bug("a fragment was routed to no worker"));
        };
        let encoded = self.encoder.encode(plan).map_err(from_datafusion);
        let (plan, scans) = encoded.map_err(|cause| self.keep_here(cause))?;
        let fragment = &Fragment {
            id,
            tasks: request.task_count,
            url: url.to_string(),
            settings: self.accounts.host.settings.clone(),
            plan: BASE64_STANDARD.encode(plan),
            scans,
        };
        let send = |ticket| async move {
            let dispatch = Dispatch { ticket, fragment };
            let reply = self
                .accounts
                .peers
                .call_as::<Dispatch>(url, &dispatch)
                .await?;
            let refusal =
                |cause| LinkError::Refused(self.keep_here(format!("worker {url}: {cause}")));
            reply.unreadable.map(refusal).map_or(Ok(()), Err)
        };
        let (stage, task) = (id.stage, id.task);
        (self
            .dispatcher
            .dispatch(worker, FragmentId { stage, task }, send))
        .await?;
        self.taken(id.plan).add_permits(1);
        Ok(())
    }

    /// For a plan that the workers cannot be given. The next attempt runs it in this process.
    fn keep_here(&self, cause: impl std::fmt::Display) -> Error {
        tracing::warn!("a query cannot be sent to the workers, so the server runs it: {cause}");
        self.accounts.query.stay_here();
        Error::new(ErrorKind::Dispatch, cause.to_string())
    }
}

#[async_trait]
impl Here for Sender {
    /// The library would tell of a failure only when the query's rows had ended.
    async fn dispatch(&self, fragment: SetPlanRequest) -> Result<()> {
        let attempt = &self.accounts.host.scan.attempt;
        let sent = self.send(fragment).await;
        sent.inspect_err(|error| attempt.close(Outcome::Failed(error.clone())))
    }
}
