//! The coordinator's way to one worker, and how it tells that the worker is lost.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until, timeout};

use super::{Close, SILENCE, Token, retryable};
use crate::{AttemptKey, Error, ErrorKind};

const BEAT_PERIOD: Duration = Duration::from_millis(250);

/// After this many beats in a row have failed outright, the worker is lost.
const FAILED_BEATS: usize = 4;

/// Calls the methods of one worker's [`Gate`](super::Gate). A call may be dropped at any time.
pub trait Link: Send + Sync + 'static {
    /// What errors call the worker. It must hold no secret.
    fn name(&self) -> &str;

    /// See [`Gate::issue`](super::Gate::issue).
    fn token(&self, validity: Duration) -> impl Future<Output = Result<Token, LinkError>> + Send;

    /// See [`Gate::beat`](super::Gate::beat).
    fn beat(&self, key: AttemptKey) -> impl Future<Output = Result<(), LinkError>> + Send;

    /// See [`Gate::close`](super::Gate::close).
    fn close(&self, close: Close) -> impl Future<Output = Result<(), LinkError>> + Send;
}

/// Why a call to a worker failed.
#[derive(Clone, Debug)]
pub enum LinkError {
    /// No answer came. The worker may or may not have acted on the call.
    Transport(Error),
    /// The worker answered with this error.
    Refused(Error),
}

impl LinkError {
    /// Names the worker if the fault is the cluster's. A query's own error reads as on one node.
    pub(super) fn blame(self, link: &impl Link) -> Error {
        let error = match self {
            Self::Refused(error) if error.kind() != ErrorKind::Dispatch => return error,
            Self::Refused(error) => error,
            Self::Transport(error) => retryable(error.to_string()).with_source(error),
        };
        error.context(format_args!("worker {}", link.name()))
    }
}

/// Makes a call, and once more if no answer comes, each time for at most `limit`.
pub(super) async fn call_twice<T, F>(
    limit: Option<Duration>,
    call: impl Fn() -> F,
) -> Result<T, LinkError>
where
    F: Future<Output = Result<T, LinkError>>,
{
    let limit = limit.unwrap_or(Duration::MAX);
    if let Ok(answer @ (Ok(_) | Err(LinkError::Refused(_)))) = timeout(limit, call()).await {
        return answer;
    }
    let answer = timeout(limit, call()).await;
    answer.unwrap_or_else(|_| Err(no_answer(limit)))
}

/// Beats until the worker is lost or says that the attempt has failed. Beats overlap, so that one
/// that is slow or lost does not make either side look silent.
pub(super) async fn beat_until_failure(link: &impl Link, key: AttemptKey) -> LinkError {
    let mut heard_at = Instant::now();
    let mut ticks = interval_at(heard_at + BEAT_PERIOD, BEAT_PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut beats = FuturesUnordered::new();
    let mut failures = 0;
    // The clock decides, not the timer: after a freeze of this process, old answers may come first.
    let is_lost = |heard_at: Instant| heard_at.elapsed() >= SILENCE;
    while !is_lost(heard_at) {
        tokio::select! {
            biased;
            Some(answer) = beats.next() => match answer {
                Ok(Ok(())) if !is_lost(heard_at) => (heard_at, failures) = (Instant::now(), 0),
                Ok(Err(LinkError::Transport(_))) if failures + 1 < FAILED_BEATS => failures += 1,
                Ok(Err(error)) => return error,
                Ok(Ok(())) | Err(_) => {}
            },
            () = sleep_until(heard_at + SILENCE) => {}
            _ = ticks.tick() => beats.push(timeout(SILENCE, link.beat(key))),
        }
    }
    no_answer(SILENCE)
}

fn no_answer(limit: Duration) -> LinkError {
    LinkError::Transport(retryable(format!("no answer for {limit:?}")))
}
