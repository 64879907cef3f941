//! What all remote requests share: a runtime, connections, and the bound on requests in flight.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{self, BoxFuture};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{self, Runtime};
use tokio_util::task::AbortOnDropHandle;
use trawl_resources::{Error, ErrorKind, QueryId, Result};

use super::retry::{Backoff, Failure, causes};
use super::slots::{Slot, Slots};
use super::{IoStats, Purpose, Tuning};

const MOST_THREADS: usize = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Just under the time after which S3 closes an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(18);
/// For one request that writes. No reply comes until its body is sent, however slow the link.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);
/// The most that macOS accepts as a soft limit.
const WANTED_DESCRIPTORS: u64 = 10_240;

/// Whose request it is.
#[derive(Clone)]
pub(super) struct Caller {
    pub query: QueryId,
    pub stats: Arc<IoStats>,
}

pub(super) struct Network {
    pub tuning: Tuning,
    slots: Slots,
    /// Each part of a download holds a clone, so this counts them.
    pub parts: Arc<()>,
    runtime: OnceLock<Result<Runtime>>,
    /// Without TLS and with it: loading root certificates takes longer than a request.
    for_reads: [OnceLock<Result<reqwest::Client>>; 2],
    for_writes: [OnceLock<Result<reqwest::Client>>; 2],
}

impl Network {
    pub fn new(mut tuning: Tuning) -> Self {
        // The rest is for connections being replaced, local files, spills and clients.
        let sockets = usize::try_from(raise_descriptor_limit() / 4).unwrap_or(usize::MAX);
        tuning.most_requests = tuning.most_requests.min(sockets).max(1);
        Self {
            tuning,
            slots: Slots::new(tuning.most_requests),
            parts: Arc::default(),
            runtime: OnceLock::new(),
            for_reads: Default::default(),
            for_writes: Default::default(),
        }
    }

    /// Starts `work` on the I/O runtime. Dropping the returned future stops it.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        match self.runtime.get_or_init(start_runtime) {
            Ok(runtime) => AbortOnDropHandle::new(runtime.spawn(work))
                .map(joined)
                .boxed(),
            Err(error) => future::err(error.clone()).boxed(),
        }
    }

    pub async fn slot(&self, caller: &Caller, purpose: Purpose) -> Slot {
        let began = Instant::now();
        let slot = self.slots.acquire(caller.query, purpose).await;
        let queued_nanos = began.elapsed().as_nanos() as u64;
        caller.stats.queued_nanos.fetch_add(queued_nanos, Relaxed);
        slot
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.tuning.first_backoff)
    }

    /// Tries a request that finds files until it succeeds or is given up.
    pub async fn find<T, F>(&self, caller: &Caller, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut backoff = self.backoff();
        loop {
            let slot = self.slot(caller, Purpose::Find).await;
            let outcome = request().await;
            drop(slot);
            match outcome {
                Ok(found) => return Ok(found),
                Err(failure) => backoff.after(failure).await?,
            }
        }
    }

    /// A client that neither retries nor follows redirects.
    pub fn client(&self, tls: bool) -> Result<reqwest::Client> {
        let build = || finish(self.builder(tls, self.tuning.stall));
        self.for_reads[usize::from(tls)].get_or_init(build).clone()
    }

    pub fn client_for_writes(&self, tls: bool) -> Result<reqwest::Client> {
        let build = || finish(self.builder(tls, WRITE_TIMEOUT));
        self.for_writes[usize::from(tls)].get_or_init(build).clone()
    }

    /// A proxy would see the token, or answer with its own machine's.
    pub fn client_for_metadata(&self) -> Result<reqwest::Client> {
        finish(self.builder(false, self.tuning.stall).no_proxy())
    }

    fn builder(&self, tls: bool, longest_silence: Duration) -> reqwest::ClientBuilder {
        reqwest::Client::builder()
            .user_agent(concat!("trawl/", env!("CARGO_PKG_VERSION")))
            .tls_built_in_root_certs(tls)
            // Stores limit the speed of a connection, which HTTP/2 would make requests share.
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(longest_silence)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(self.tuning.most_requests)
    }
}

fn finish(builder: reqwest::ClientBuilder) -> Result<reqwest::Client> {
    builder.build().map_err(|error| {
        let cause = causes(&error)
            .last()
            .map(ToString::to_string)
            .unwrap_or_default();
        Error::new(
            ErrorKind::Unavailable,
            format!("cannot set up HTTP: {cause}"),
        )
    })
}

impl Drop for Network {
    fn drop(&mut self) {
        // The last owner may be an async task, where waiting for threads is not allowed.
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) fn joined<T>(outcome: Result<Result<T>, tokio::task::JoinError>) -> Result<T> {
    outcome.unwrap_or_else(|error| match error.is_cancelled() {
        true => Err(Error::new(ErrorKind::Cancelled, "I/O was stopped")),
        // Its message could quote a credential.
        false => Err(Error::bug("internal error: an I/O task panicked")),
    })
}

fn start_runtime() -> Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = runtime::Builder::new_multi_thread();
    trawl_resources::ThreadMonitor::process()
        .watch(&mut builder)
        .worker_threads(cores.min(MOST_THREADS))
        .thread_name("trawl-io")
        .enable_all();
    builder.build().map_err(|error| {
        Error::new(
            ErrorKind::Overloaded,
            format!("cannot start I/O threads: {error}"),
        )
        .with_source(error)
    })
}

/// Returns the limit in force afterwards.
fn raise_descriptor_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(u64::MAX);
    let wanted = maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    let raise = || {
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(wanted),
                maximum,
            },
        )
    };
    if wanted > current && raise().is_ok() {
        wanted
    } else {
        current
    }
}
