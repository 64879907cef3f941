//! Runs the work on worker threads while the main thread waits for signals.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{Failure, Result};

/// The planner recurses over expressions and plans.
const STACK_BYTES: usize = 8 << 20;
/// How long to wait for a thread that is busy or blocked on its output.
const GRACE: Duration = Duration::from_secs(2);

/// While one exists, Ctrl-C and SIGTERM return through the caller, so that its guards clean up.
pub struct Supervisor {
    workers: Runtime,
    /// A runtime of its own hears a signal even when every worker is busy.
    watcher: Runtime,
    interrupt: Signal,
    terminate: Signal,
}

impl Supervisor {
    pub fn new() -> Result<Self> {
        Self::start().map_err(|error| Failure::failed(format!("cannot start: {error}")))
    }

    fn start() -> io::Result<Self> {
        let watcher = Builder::new_current_thread().enable_io().build()?;
        let (interrupt, terminate) = {
            let _inside = watcher.enter();
            (
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            )
        };
        let workers = Builder::new_multi_thread()
            .thread_name("trawl-worker")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        Ok(Self {
            workers,
            watcher,
            interrupt,
            terminate,
        })
    }

    /// Runs `work` to its end or to a signal, then drops every task, and with them their queries
    /// and spill files.
    pub fn run(mut self, work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
        let work = self.workers.spawn(work);
        let outcome = self.watcher.block_on(async {
            tokio::select! {
                biased;
                _ = self.interrupt.recv() => Err(Failure::Interrupted),
                _ = self.terminate.recv() => Err(Failure::Terminated),
                done = work => done?,
            }
        });
        self.workers.shutdown_timeout(GRACE);
        outcome
    }
}
