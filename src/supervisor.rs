//! Runs the work on worker threads while the main thread waits for signals.

use std::io;
use std::time::Duration;

use rustix::process::{self, getpid, kill_process};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use trawl_resources::ThreadMonitor;

use crate::failure::{Failure, Result};

/// The planner recurses over expressions and plans.
const STACK_BYTES: usize = 8 << 20;
/// How long to wait for a thread that is busy or blocked on its output.
const GRACE: Duration = Duration::from_secs(2);
/// How often, within that time, a shell is told to end.
const REMINDERS: u32 = 10;

/// While one exists, Ctrl-C and SIGTERM return through the caller, so that its guards clean up.
pub struct Supervisor {
    workers: Runtime,
    server: Option<ServerRuntimes>,
    /// A runtime of its own hears a signal even when every worker is busy.
    watcher: Runtime,
    interrupt: Signal,
    terminate: Signal,
    /// Whether a shell has had SIGTERM.
    terminated: CancellationToken,
}

/// Threads of their own let the system preempt a heavy query in favour of a call or a short query.
struct ServerRuntimes {
    calls: Runtime,
    /// Where a query's tasks go once they have computed for a while.
    long_tasks: Runtime,
}

impl Supervisor {
    pub fn new() -> Result<Self> {
        Self::start(None).map_err(unstarted)
    }

    /// Runs a server or a worker, apart from the runtimes that it is given: where a query's tasks start,
    /// and where the long ones may go. The first SIGTERM only cancels its token.
    pub fn serve<F>(work: impl FnOnce([Handle; 2], CancellationToken) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (calls, long_tasks) = (threads("trawl-call").build(), threads("trawl-long").build());
        let (calls, long_tasks) = (calls.map_err(unstarted)?, long_tasks.map_err(unstarted)?);
        let (long, drain) = (long_tasks.handle().clone(), CancellationToken::new());
        let this = Self::start(Some(ServerRuntimes { calls, long_tasks })).map_err(unstarted)?;
        let work = work([this.workers.handle().clone(), long], drain.clone());
        match this.run_draining(work, Some(drain)) {
            // This is how a service manager stops a healthy server.
            Err(Failure::Terminated) => Ok(()),
            outcome => outcome,
        }
    }

    /// Runs a shell on this thread. SIGTERM reaches it as Ctrl-C, which is all that a prompt hears,
    /// and it must then ask [`is_terminated`](Self::is_terminated).
    pub fn interact(shell: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let this = Self::new()?;
        let (mut terminate, terminated) = {
            let _inside = this.workers.enter();
            let terminate = signal(SignalKind::terminate()).map_err(unstarted)?;
            (terminate, this.terminated.clone())
        };
        this.workers.spawn(async move {
            terminate.recv().await;
            terminated.cancel();
            for _ in 0..REMINDERS {
                let _ = kill_process(getpid(), process::Signal::INT);
                tokio::time::sleep(GRACE / REMINDERS).await;
            }
            // A terminal that cannot edit lines is read in a call that no signal ends.
            std::process::exit(Failure::Terminated.status().into());
        });
        let outcome = shell(&this);
        this.workers.shutdown_timeout(GRACE);
        outcome
    }

    pub fn is_terminated(&self) -> bool {
        self.terminated.is_cancelled()
    }

    pub fn handle(&self) -> &Handle {
        self.workers.handle()
    }

    /// Runs one piece of a shell's work. Ctrl-C calls `cancel` if there is one to call, and
    /// otherwise drops the work.
    pub fn attend<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
        mut cancel: Option<impl FnOnce()>,
    ) -> Result<T> {
        self.watcher.block_on(async {
            // A new one has not heard the earlier signals.
            let mut interrupt = signal(SignalKind::interrupt()).map_err(unstarted)?;
            let mut work = AbortOnDropHandle::new(self.workers.spawn(work));
            loop {
                tokio::select! {
                    biased;
                    _ = interrupt.recv() => cancel.take().ok_or(Failure::Interrupted)?(),
                    done = &mut work => return done?,
                }
            }
        })
    }

    fn start(server: Option<ServerRuntimes>) -> io::Result<Self> {
        let watcher = Builder::new_current_thread().enable_io().build()?;
        let (interrupt, terminate) = {
            let _inside = watcher.enter();
            (
                signal(SignalKind::interrupt())?,
                signal(SignalKind::terminate())?,
            )
        };
        Ok(Self {
            workers: threads("trawl-worker").build()?,
            server,
            watcher,
            interrupt,
            terminate,
            terminated: CancellationToken::new(),
        })
    }

    /// Runs `work` to its end or to a signal, then drops every task, and with them their queries
    /// and spill files.
    pub fn run(self, work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
        self.run_draining(work, None)
    }

    /// As [`run`](Self::run), but the first SIGTERM only cancels `drain`, if there is one.
    fn run_draining(
        mut self,
        work: impl Future<Output = Result<()>> + Send + 'static,
        drain: Option<CancellationToken>,
    ) -> Result<()> {
        let runtime = self.server.as_ref().map_or(&self.workers, |it| &it.calls);
        let work = runtime.spawn(work);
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
        let of_server = self.server.map(|it| [it.calls, it.long_tasks]);
        for runtime in of_server.into_iter().flatten().chain([self.workers]) {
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
