//! Runs the work on worker threads while the main thread waits for signals.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

use tokio_util::sync::CancellationToken;
use trawl_resources::ThreadMonitor;

use crate::failure::{Failure, Result};

/// The planner recurses over expressions and plans.
const STACK_BYTES: usize = 8 << 20;
/// How long to wait for a thread that is busy or blocked on its output.
const GRACE: Duration = Duration::from_secs(2);

/// While one exists, Ctrl-C and SIGTERM return through the caller, so that its guards clean up.
pub struct Supervisor {
    workers: Runtime,
    /// A server's calls run here, so that they do not queue behind the tasks of heavy queries.
    calls: Option<Runtime>,
    /// A runtime of its own hears a signal even when every worker is busy.
    watcher: Runtime,
    interrupt: Signal,
    terminate: Signal,
}

impl Supervisor {
    pub fn new() -> Result<Self> {
        Self::start(false).map_err(unstarted)
    }

    /// Its work runs apart from the [workers](Self::workers).
    pub fn for_server() -> Result<Self> {
        Self::start(true).map_err(unstarted)
    }

    pub fn workers(&self) -> Handle {
        self.workers.handle().clone()
    }

    fn start(is_server: bool) -> io::Result<Self> {
        let watcher = Builder::new_current_thread().enable_io().build()?;
        let (interrupt, terminate) = {
            let _inside = watcher.enter();
            (
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            )
        };
        let mut workers = threads("trawl-worker");
        if is_server {
            // A new query's tasks arrive from outside, and go ahead of those that have had a turn.
            workers.global_queue_interval(1);
        }
        let calls = is_server
            .then(|| threads("trawl-call").build())
            .transpose()?;
        Ok(Self {
            workers: workers.build()?,
            calls,
            watcher,
            interrupt,
            terminate,
        })
    }

    /// Runs `work` to its end or to a signal, then drops every task, and with them their queries
    /// and spill files.
    pub fn run(self, work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
        self.run_draining(work, None)
    }

    /// As [`run`](Self::run), but the first SIGTERM only cancels `drain`, if there is one.
    pub fn run_draining(
        mut self,
        work: impl Future<Output = Result<()>> + Send + 'static,
        drain: Option<CancellationToken>,
    ) -> Result<()> {
        let work = self.calls.as_ref().unwrap_or(&self.workers).spawn(work);
        let terminated = async {
            if let Some(drain) = drain {
                self.terminate.recv().await;
                drain.cancel();
            }
            self.terminate.recv().await
        };
        let outcome = self.watcher.block_on(async {
            tokio::select! {
                biased;
                _ = self.interrupt.recv() => Err(Failure::Interrupted),
                _ = terminated => Err(Failure::Terminated),
                done = work => done?,
            }
        });
        for runtime in self.calls.into_iter().chain([self.workers]) {
            runtime.shutdown_timeout(GRACE);
        }
        outcome
    }
}

fn threads(name: &str) -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder
        .thread_name(name)
        .thread_stack_size(STACK_BYTES)
        .enable_all();
    ThreadMonitor::process().watch(&mut builder);
    builder
}

fn unstarted(error: io::Error) -> Failure {
    Failure::failed(format!("cannot start: {error}"))
}
