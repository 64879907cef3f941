//! What the fragments of one attempt share on a worker.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use arrow::datatypes::SchemaRef;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_distributed::{DistributedExt, DistributedTaskContext};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use trawl_engine::Engine;
use trawl_engine::distributed::{Host, from_datafusion};
use trawl_resources::{Error, ErrorKind, Resource, Result};
use url::Url;

use crate::exchange::{Batches, Exchanges, Here};
use crate::plan::{self, Plan, RelayExec};
use crate::protocol::{Dispatched, Fetch, Fragment, Report, TaskId};
use crate::{Peers, codec, metrics};

pub(super) struct Hosted {
    pub host: Host,
    fragments: Arc<Fragments>,
}

#[derive(Default)]
struct Fragments(Mutex<HashMap<TaskId, Arc<Prepared>>>);

/// A fragment that is sent twice is prepared once. One that cannot be read holds the reason.
type Prepared = OnceCell<Result<Ready, String>>;

#[derive(Clone)]
struct Ready {
    plan: Plan,
    task: Arc<TaskContext>,
}

impl Resource for Hosted {
    fn name(&self) -> String {
        "fragments".to_owned()
    }
}

impl Hosted {
    pub fn new(host: Host) -> Self {
        Self {
            host,
            fragments: Arc::default(),
        }
    }

    /// Opens the fragment's files and makes its plan. It runs when its rows are fetched.
    pub async fn take(
        &self,
        fragment: Fragment,
        engine: &Engine,
        peers: &Peers,
    ) -> Result<Dispatched> {
        let cell = self
            .fragments
            .0
            .lock()
            .entry(fragment.id)
            .or_default()
            .clone();
        let prepared = cell
            .get_or_try_init(|| self.prepare(fragment, engine, peers))
            .await?;
        Ok(Dispatched {
            unreadable: prepared.as_ref().err().cloned(),
        })
    }

    async fn prepare(
        &self,
        fragment: Fragment,
        engine: &Engine,
        peers: &Peers,
    ) -> Result<Result<Ready, String>> {
        let (host, scans) = (&self.host, fragment.scans.into_iter());
        let scans =
            try_join_all(scans.map(|parcel| engine.scanner().receive(&host.scan, parcel))).await?;
        let exchanges = Exchanges {
            key: host.scan.attempt.key(),
            peers: peers.clone(),
            here: Arc::new(Neighbours {
                url: fragment.url,
                fragments: Arc::downgrade(&self.fragments),
            }),
        };
        let place = DistributedTaskContext {
            task_index: fragment.id.task,
            task_count: fragment.tasks,
        };
        let config = host
            .state()
            .config()
            .clone()
            .with_extension(Arc::new(place));
        let task = host.task(config.with_distributed_channel_resolver(exchanges));

        let bytes = BASE64_STANDARD.decode(fragment.plan).unwrap_or_default();
        let plan = codec::decode(&bytes, scans, &host.state().task_ctx())
            .and_then(|it| plan::fit(it, host));
        Ok((plan.map(|plan| Ready { plan, task }))
            .map_err(|cause| from_datafusion(cause).to_string()))
    }

    pub fn rows(&self, fetch: &Fetch) -> Result<(SchemaRef, Batches)> {
        self.fragments.rows(fetch)
    }

    pub fn report(&self, with_metrics: bool) -> Report {
        let ids: Vec<_> = self
            .fragments
            .0
            .lock()
            .keys()
            .copied()
            .filter(|_| with_metrics)
            .collect();
        let lines = |id| {
            Some((
                id,
                metrics::lines(self.fragments.ready(id)?.plan.as_ref(), 0),
            ))
        };
        Report {
            figures: Some(self.host.figures()),
            metrics: ids.into_iter().filter_map(lines).collect(),
        }
    }
}

impl Fragments {
    fn ready(&self, id: TaskId) -> Option<Ready> {
        self.0.lock().get(&id)?.get()?.as_ref().ok().cloned()
    }

    /// A panic is an error among the rows, so that they never seem to have ended.
    fn rows(&self, fetch: &Fetch) -> Result<(SchemaRef, Batches)> {
        let has_partition =
            |it: &Ready| fetch.partition < it.plan.output_partitioning().partition_count();
        let Ready { plan, task } =
            (self.ready(fetch.task).filter(has_partition)).ok_or_else(|| {
                Error::new(
                    ErrorKind::Dispatch,
                    "a worker was asked for rows of a fragment that it does not have",
                )
            })?;
        let batches = RelayExec::new(plan).execute(fetch.partition, task);
        let batches = batches.map_err(from_datafusion)?;
        Ok((batches.schema(), batches.map_err(from_datafusion).boxed()))
    }
}

/// Lets a fragment take the rows of another in the same process without the network. The plans hold it,
/// so it must hold neither them nor a usage.
struct Neighbours {
    url: String,
    fragments: Weak<Fragments>,
}

impl Here for Neighbours {
    fn rows(&self, worker: &Url, fetch: &Fetch) -> Option<Batches> {
        let fragments = self
            .fragments
            .upgrade()
            .filter(|_| worker.as_str() == self.url)?;
        Some(match fragments.rows(fetch) {
            Ok((_, batches)) => batches,
            Err(error) => stream::iter([Err(error)]).boxed(),
        })
    }
}
