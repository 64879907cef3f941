//! The coordinator's side: one attempt's tokens, and the closes that follow its fragments.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::link::{beat_until_failure, call_twice};
use super::token::MAX_VALIDITY;
use super::{Close, FragmentId, Link, LinkError, SILENCE, Ticket, Token, timed_out, too_late};
use crate::lifecycle::Ending;
use crate::{Attempt, Error, ErrorKind, Outcome, Result, Scheduler};

/// A token's validity if calls have no timeout. It is renewed when half has gone.
const UNTIMED_VALIDITY: Duration = Duration::from_secs(120);

/// How long a finished attempt waits for its workers' metrics.
const GRACE: Duration = Duration::from_millis(500);

/// Sends one attempt's fragments to workers, watches those workers, and closes the attempt on each
/// of them however it ends.
pub struct Dispatcher<L> {
    this: Weak<Self>,
    attempt: Attempt,
    deadline: Option<Instant>,
    call_timeout: Option<Duration>,
    workers: Vec<Worker<L>>,
    runtime: Handle,
    /// What the workers are told. A worker's close takes its token after this is decided, and no
    /// token is stored once it is, so the close covers every fragment that was sent.
    ending: Arc<Ending>,
}

struct Worker<L> {
    link: L,
    /// Held while a token is asked for, so that concurrent fragments share one.
    asking: tokio::sync::Mutex<()>,
    contact: Mutex<Contact>,
}

#[derive(Default)]
struct Contact {
    /// The latest token, and a time here until which it surely lasts there.
    token: Option<(Token, Instant)>,
    /// Begun by the first dispatch. It gives the worker's answer to the close.
    watch: Option<JoinHandle<Result<()>>>,
}

impl<L: Link> Dispatcher<L> {
    /// Publishes the dispatcher to `attempt`, whose close then reaches the workers. Nothing is sent
    /// to a worker before its first fragment. `deadline` is the query's, and `call_timeout` bounds
    /// each try at sending a fragment. Tasks on `runtime` end within five seconds of the attempt.
    pub fn new(
        attempt: &Attempt,
        deadline: Option<Instant>,
        call_timeout: Option<Duration>,
        links: Vec<L>,
        runtime: Handle,
    ) -> Arc<Self> {
        let workers = links.into_iter().map(|link| Worker {
            link,
            asking: tokio::sync::Mutex::default(),
            contact: Mutex::default(),
        });
        let dispatcher = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            attempt: attempt.clone(),
            deadline,
            call_timeout,
            workers: workers.collect(),
            runtime,
            ending: Arc::default(),
        });
        attempt.publish(dispatcher.clone());
        dispatcher
    }

    /// Sends a fragment by `send` to the worker at that index of the links, and once more with the
    /// same token if no answer comes.
    ///
    /// A failure closes the attempt at once, and the first failure is what every dispatch returns.
    /// After [`finish`](Self::finish) it fails as [`ErrorKind::Cancelled`] and closes nothing. If
    /// the future is dropped the fragment may still arrive, and goes with the attempt.
    pub async fn dispatch<F>(
        &self,
        worker: usize,
        fragment: FragmentId,
        send: impl Fn(Ticket) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), LinkError>>,
    {
        let Some(link) = self.workers.get(worker).map(|worker| &worker.link) else {
            return Err(self.fail(Error::bug(format!("there is no worker {worker}"))));
        };
        let sending = async {
            let token = self.token(worker).await?;
            let call = || {
                let call = self.time_left().map(|timeout| {
                    send(Ticket {
                        key: self.attempt.key(),
                        fragment,
                        token,
                        timeout,
                    })
                });
                async move { call?.await }
            };
            call_twice(self.call_timeout, call).await
        };
        let limit = self.remaining().unwrap_or(Duration::MAX);
        let error = tokio::select! {
            biased;
            outcome = self.ending.clone().wait() => too_late(outcome),
            answer = timeout(limit, sending) => match answer {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => error.blame(link),
                Err(_) => timed_out(),
            },
        };
        Err(self.fail(error))
    }

    /// Says that all rows are in: closes the attempt as finished on every worker, and waits up to
    /// half a second for their answers. The coordinator's own attempt stays open.
    ///
    /// Fails if the attempt had failed, here or on a worker that answers.
    pub async fn finish(&self) -> Result<()> {
        self.end(Outcome::Finished).into_result()?;
        let watches = self.workers.iter();
        let watches = watches.filter_map(|worker| worker.contact.lock().watch.take());
        let answers = watches.map(|watch| async { watch.await.unwrap_or(Ok(())) });
        let answers = try_join_all(answers.collect::<Vec<_>>());
        match timeout(GRACE, answers).await {
            Ok(Err(error)) => Err(self.past_deadline(error)),
            Ok(Ok(_)) | Err(_) => Ok(()),
        }
    }

    /// The cached token if it covers a call and a reconnect from now, and else a new one.
    async fn token(&self, index: usize) -> Result<Token, LinkError> {
        let worker = &self.workers[index];
        let _turn = worker.asking.lock().await;
        let asked_at = Instant::now();
        let (needed, validity) = self.token_times(asked_at);
        let cached = self.contact(index)?;
        if let Some((token, lasts_until)) = cached
            && lasts_until >= asked_at + needed
        {
            return Ok(token);
        }
        let mut token = call_twice(Some(SILENCE), || worker.link.token(validity)).await?;
        if let Some((cached, _)) = cached {
            token = cached.renewed(token).map_err(LinkError::Refused)?;
        }
        let mut contact = worker.contact.lock();
        self.time_left()?;
        contact.token = Some((token, asked_at + validity));
        Ok(token)
    }

    /// How long a token must still last to be used, and how long a new one is asked for.
    fn token_times(&self, now: Instant) -> (Duration, Duration) {
        let (needed, validity) = match self.call_timeout.map(|call| call.saturating_mul(2)) {
            Some(calls) => (calls, calls.saturating_add(SILENCE)),
            None => (UNTIMED_VALIDITY / 2, UNTIMED_VALIDITY),
        };
        let left = self
            .deadline
            .map_or(Duration::MAX, |deadline| deadline - now);
        let needed = needed.min(MAX_VALIDITY - SILENCE).min(left);
        (needed, validity.min(MAX_VALIDITY).min(left))
    }

    /// Sees to it that the worker is watched, and gives its cached token.
    fn contact(&self, index: usize) -> Result<Option<(Token, Instant)>, LinkError> {
        let mut contact = self.workers[index].contact.lock();
        self.time_left()?;
        if let (None, Some(this)) = (&contact.watch, self.this.upgrade()) {
            contact.watch = Some(self.runtime.spawn(this.watch(index)));
        }
        Ok(contact.token)
    }

    /// Beats until the attempt ends, and then closes it on the worker.
    async fn watch(self: Arc<Self>, index: usize) -> Result<()> {
        let Worker { link, contact, .. } = &self.workers[index];
        let key = self.attempt.key();
        tokio::select! {
            biased;
            _ = self.ending.clone().wait() => {}
            error = beat_until_failure(link, key) => drop(self.fail(error.blame(link))),
        }
        let outcome = self.ending.clone().wait().await;
        let Some((token, _)) = contact.lock().token else {
            return Ok(());
        };
        let close = Close {
            key,
            token,
            outcome,
        };
        // Trying for longer is of no use: a worker that hears nothing frees the attempt by itself.
        match call_twice(Some(SILENCE / 2), || link.close(close.clone())).await {
            Ok(()) | Err(LinkError::Transport(_)) => Ok(()),
            Err(refusal) => Err(refusal.blame(link)),
        }
    }

    fn remaining(&self) -> Option<Duration> {
        Some(self.deadline?.saturating_duration_since(Instant::now()))
    }

    /// The query's remaining time. Fails if nothing more may be sent.
    fn time_left(&self) -> Result<Option<Duration>, LinkError> {
        let outcome = self.ending.outcome().cloned();
        match (outcome.or_else(|| self.attempt.outcome()), self.remaining()) {
            (Some(outcome), _) => Err(LinkError::Refused(too_late(outcome))),
            (None, Some(Duration::ZERO)) => Err(LinkError::Refused(timed_out())),
            (None, remaining) => Ok(remaining),
        }
    }

    /// A token expires with the query's time, and that must not look like a reason to retry.
    fn past_deadline(&self, error: Error) -> Error {
        match (error.kind(), self.remaining()) {
            (ErrorKind::Dispatch, Some(Duration::ZERO)) => timed_out().with_source(error),
            _ => error,
        }
    }

    /// Closes the attempt with `error` unless it has ended, and gives the error that stands.
    fn fail(&self, error: Error) -> Error {
        too_late(self.end(Outcome::Failed(self.past_deadline(error))))
    }

    /// Stops dispatch and lets the closes go. The first outcome stands, and is returned.
    fn end(&self, outcome: Outcome) -> Outcome {
        let outcome = self.attempt.outcome().unwrap_or(outcome);
        let outcome = self.ending.decide(&outcome).clone();
        self.ending.announce();
        if matches!(outcome, Outcome::Failed(_)) {
            self.attempt.close(outcome.clone());
        }
        self.attempt.outcome().unwrap_or(outcome)
    }
}

impl<L: Link> Scheduler for Dispatcher<L> {
    fn start(&self) {}

    fn stop(&self) {
        if let Some(outcome) = self.attempt.outcome() {
            self.end(outcome);
        }
    }
}
