//! An attempt's stream of batches, held where the attempt's close can reach and drop it.

use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use trawl_resources::Scheduler;

use crate::Result;

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(super) struct Execution(Mutex<State>);

enum State {
    Planned(Batches),
    Running(Batches),
    /// The poller has the stream, so that `stop` need not wait for a batch to be computed.
    Polling,
    Stopped,
}

impl Execution {
    /// `batches` must do nothing until it is polled.
    pub fn new(batches: Batches) -> Self {
        Self(Mutex::new(State::Planned(batches)))
    }

    /// Never resolves unless the execution is running: the caller also waits for the attempt's end.
    pub async fn next(&self) -> Result<Option<RecordBatch>> {
        std::future::poll_fn(|context| self.poll(context))
            .await
            .transpose()
    }

    fn poll(&self, context: &mut Context<'_>) -> Poll<Option<Result<RecordBatch>>> {
        let mut state = self.0.lock();
        let mut batches = match std::mem::replace(&mut *state, State::Polling) {
            State::Running(batches) => batches,
            other => {
                *state = other;
                return Poll::Pending;
            }
        };
        drop(state);
        let polled = batches.poll_next_unpin(context);
        let mut state = self.0.lock();
        if matches!(*state, State::Polling) {
            *state = State::Running(batches);
        }
        polled
    }
}

impl Scheduler for Execution {
    fn start(&self) {
        let mut state = self.0.lock();
        *state = match std::mem::replace(&mut *state, State::Stopped) {
            State::Planned(batches) => State::Running(batches),
            other => other,
        };
    }

    /// Dropping the stream aborts its tasks and releases its memory and spill files.
    fn stop(&self) {
        let before = std::mem::replace(&mut *self.0.lock(), State::Stopped);
        drop(before);
    }
}
