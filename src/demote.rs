//! On a busy server, moves a query's long tasks to other threads, so that short ones do not queue
//! behind them.

use std::any::Any;
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use trawl_engine::Engine;

use crate::failure::{Failure, Result};

/// How long a task may compute where it was spawned.
const ALLOWANCE: Duration = Duration::from_millis(5);
/// With no more queries than this, taking turns costs less than moving does.
const FEW_QUERIES: usize = 2;

type Output = Box<dyn Any + Send>;

#[derive(Clone)]
struct Demote {
    long_tasks: Handle,
    engine: Engine,
}

/// For the whole process.
pub fn long_tasks_to(long_tasks: Handle, engine: Engine) -> Result<()> {
    let demote = Box::new(Demote { long_tasks, engine });
    set_join_set_tracer(Box::leak(demote)).map_err(Failure::failed)
}

impl JoinSetTracer for Demote {
    fn trace_future(&self, mut task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        let Self { long_tasks, engine } = self.clone();
        Box::pin(async move {
            let mut used = Duration::ZERO;
            let short = poll_fn(|context| {
                let began = Instant::now();
                let polled = task.poll_unpin(context);
                used += began.elapsed();
                match polled {
                    Poll::Pending if used > ALLOWANCE && engine.live().queries > FEW_QUERIES => {
                        Poll::Ready(None)
                    }
                    polled => polled.map(Some),
                }
            });
            if let Some(output) = short.await {
                return output;
            }
            match AbortOnDropHandle::new(long_tasks.spawn(task)).await {
                Ok(output) => output,
                Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
                // The process is ending.
                Err(_) => std::future::pending().await,
            }
        })
    }

    fn trace_block(
        &self,
        work: Box<dyn FnOnce() -> Output + Send>,
    ) -> Box<dyn FnOnce() -> Output + Send> {
        work
    }
}
