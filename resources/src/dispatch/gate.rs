//! The worker's side: which fragments come in, and when their attempts go.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::markers::Markers;
use super::{Close, ProcessId, SILENCE, Ticket, Token, retryable, timed_out, too_late};
use crate::{Attempt, AttemptKey, Error, Handle, Outcome, Registry, Resource, Result, Usage};

/// How long a failure that began here is kept whole, whatever the token's cutoff. By then the
/// coordinator has been told or has given the worker up: the last good answer can take one
/// [`SILENCE`] to reach it, and it waits another for the next.
const LINGER: Duration = SILENCE.saturating_mul(2);

/// Admits fragments to a worker. Those of one attempt share an `S`. Clones are the same gate.
pub struct Gate<S>(Arc<Shared<S>>);

struct Shared<S> {
    registry: Registry,
    process: ProcessId,
    origin: Instant,
    state: Mutex<State<S>>,
    /// Tells `run` that something may be due sooner.
    changed: Notify,
}

/// An attempt is in `records` or in `markers`, never in both. Times are on the gate's clock.
struct State<S> {
    records: BTreeMap<AttemptKey, Record<S>>,
    /// No record is due before this.
    records_due: Option<Duration>,
    markers: Markers,
}

/// An attempt that is open, or has ended here and lingers.
struct Record<S> {
    attempt: Attempt,
    shared: Arc<OnceLock<Handle<S>>>,
    /// The latest deadline of its tokens.
    cutoff: Duration,
    heard_at: Duration,
    times_out_at: Duration,
    /// When the gate saw that it had ended.
    ended_at: Option<Duration>,
}

impl<S: Resource> Gate<S> {
    /// A gate whose attempts live in `registry`. Spawn [`run`](Self::run) for it.
    pub fn new(registry: Registry) -> Self {
        Self::with_origin(registry, Instant::now())
    }

    /// A gate whose clock showed zero at `origin`, which is not in the future.
    pub fn with_origin(registry: Registry, origin: Instant) -> Self {
        let state = State {
            records: BTreeMap::new(),
            records_due: None,
            markers: Markers::default(),
        };
        Self(Arc::new(Shared {
            registry,
            process: ProcessId::random(),
            origin,
            state: Mutex::new(state),
            changed: Notify::new(),
        }))
    }

    /// The identity in its tokens.
    pub fn process(&self) -> ProcessId {
        self.0.process
    }

    /// A token for `validity`, or for a day if that is less. Nothing is recorded.
    pub fn issue(&self, validity: Duration) -> Token {
        Token::new(self.0.process, self.0.origin.elapsed(), validity)
    }

    /// Lets a fragment in. The first opens the attempt and registers what `make` gives; later and
    /// repeated ones get the same, until the attempt closes.
    ///
    /// Fails with the attempt's failure if it has ended, and as a timeout if the ticket has no time
    /// left. A token that has expired or is another process's fails as
    /// [`Dispatch`](crate::ErrorKind::Dispatch), and leaves an open attempt as it is.
    pub fn admit(
        &self,
        ticket: &Ticket,
        make: impl FnOnce(&Attempt) -> S,
    ) -> Result<(Attempt, Usage<S>)> {
        let Ticket { key, token, .. } = *ticket;
        let (attempt, shared) = self.update(|state, now| {
            state.refuse_if_ended(key)?;
            if ticket.timeout == Some(Duration::ZERO) {
                return Err(timed_out());
            }
            token.check(self.0.process, now)?;
            if !state.records.contains_key(&key) && token.may_open(now) {
                let attempt = self.0.registry.adopt(key);
                let attempt = attempt.ok_or_else(|| retryable("the attempt is already here"))?;
                state.records.insert(key, Record::new(attempt));
            }
            let record = state.records.get_mut(&key).ok_or_else(not_open)?;
            let times_out_at = now.saturating_add(ticket.timeout.unwrap_or(Duration::MAX));
            record.times_out_at = record.times_out_at.min(times_out_at);
            record.cutoff = record.cutoff.max(token.deadline());
            record.heard_at = now;
            state.records_due = earlier(state.records_due, Some(record.due()));
            Ok((record.attempt.clone(), record.shared.clone()))
        })?;
        let handle = shared.get_or_init(|| attempt.register(make(&attempt)));
        attempt.start();
        Ok((attempt, handle.acquire().map_err(too_late)?))
    }

    /// The state of an open attempt, for a fetch of a fragment's rows. It never opens one, and is
    /// no sign that the coordinator lives.
    ///
    /// Fails with the attempt's failure if it has ended, and as
    /// [`Dispatch`](crate::ErrorKind::Dispatch) if none of its fragments has been admitted.
    pub fn join(&self, key: AttemptKey) -> Result<(Attempt, Usage<S>)> {
        let (attempt, handle) = self.update(|state, _| {
            state.refuse_if_ended(key)?;
            let record = state.records.get(&key).ok_or_else(not_open)?;
            let handle = record.shared.get().ok_or_else(not_open)?;
            Ok::<_, Error>((record.attempt.clone(), handle.clone()))
        })?;
        Ok((attempt, handle.acquire().map_err(too_late)?))
    }

    /// Notes that the attempt's coordinator is alive. Fails if the attempt has failed here.
    pub fn beat(&self, key: AttemptKey) -> Result<()> {
        self.update(|state, now| {
            if let Some(record) = state.records.get_mut(&key) {
                record.heard_at = now;
            }
            state.outcome(key).map_or(Ok(()), Outcome::into_result)
        })
    }

    /// Closes the attempt, and refuses its fragments for as long as the token lasts, also if none
    /// has come yet. It waits for nothing. Fails if the attempt had already failed here.
    pub fn close(&self, close: &Close) -> Result<()> {
        let Close { key, token, .. } = *close;
        let (before, attempt) = self.update(|state, now| {
            let before = state.outcome(key);
            let is_ours = token.is_from(self.0.process, now);
            let cutoff = if is_ours { token.deadline() } else { now };
            let Some(record) = state.records.get_mut(&key) else {
                state.fence(key, &close.outcome, cutoff, now);
                return (before, None);
            };
            record.cutoff = record.cutoff.max(cutoff);
            (before, Some(record.attempt.clone()))
        });
        match (before, attempt) {
            (Some(before), _) => before.into_result(),
            (None, None) => Ok(()),
            (None, Some(attempt)) => {
                attempt.close(close.outcome.clone());
                // A failure may have come first after all, and must not pass for a finish.
                if let (Outcome::Finished, Some(outcome)) = (&close.outcome, attempt.outcome()) {
                    outcome.into_result()?;
                }
                self.update(|state, now| state.shrink(key, now));
                Ok(())
            }
        }
    }

    /// How many attempts have ended and are still remembered.
    pub fn markers(&self) -> usize {
        let state = self.0.state.lock();
        let outcomes = state.records.values().filter_map(|it| it.attempt.outcome());
        outcomes.count() + state.markers.len()
    }

    /// Does what is due: times attempts out, closes those whose coordinator is silent, and expires
    /// markers.
    pub fn sweep(&self) {
        self.update(|state, now| state.markers.expire(now));
    }

    /// [Sweeps](Self::sweep) whenever something is due. It never returns; spawn it once.
    pub async fn run(&self) {
        loop {
            self.sweep();
            let due = self.0.state.lock().due();
            let changed = self.0.changed.notified();
            match due {
                Some(due) => timeout_at(self.0.origin + due, changed).await.unwrap_or(()),
                None => changed.await,
            }
        }
    }

    /// Applies `change` under the lock, with the time. Overdue attempts are closed first, so that
    /// after a freeze the messages that queued up cannot revive one before `run` gets its turn.
    fn update<T>(&self, change: impl FnOnce(&mut State<S>, Duration) -> T) -> T {
        let mut state = self.0.state.lock();
        let due_before = state.due();
        // Read under the lock: a time from before a sweep would admit a token whose marker went.
        let mut now = self.0.origin.elapsed();
        let overdue = state.review(now);
        if !overdue.is_empty() {
            drop(state);
            for (attempt, error) in overdue {
                attempt.close(Outcome::Failed(error));
            }
            state = self.0.state.lock();
            now = self.0.origin.elapsed();
        }
        let result = change(&mut state, now);
        let is_sooner = earlier(state.due(), due_before) != due_before;
        drop(state);
        if is_sooner {
            self.0.changed.notify_one();
        }
        result
    }
}

impl<S> Clone for Gate<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> State<S> {
    fn due(&self) -> Option<Duration> {
        earlier(self.records_due, self.markers.next_cutoff())
    }

    fn outcome(&self, key: AttemptKey) -> Option<Outcome> {
        match self.records.get(&key) {
            Some(record) => record.attempt.outcome(),
            None => self.markers.outcome(key),
        }
    }

    fn refuse_if_ended(&self, key: AttemptKey) -> Result<()> {
        self.outcome(key).map(too_late).map_or(Ok(()), Err)
    }

    fn fence(&mut self, key: AttemptKey, outcome: &Outcome, cutoff: Duration, now: Duration) {
        if cutoff > now {
            self.markers.fence(key, outcome, cutoff);
        }
    }

    /// Turns the record of an attempt that has ended into a marker.
    fn shrink(&mut self, key: AttemptKey, now: Duration) {
        if let Some(outcome) = self.outcome(key)
            && let Some(record) = self.records.remove(&key)
        {
            self.fence(key, &outcome, record.cutoff, now);
        }
    }

    /// Shrinks the records that have lingered, and gives the attempts to close and why.
    fn review(&mut self, now: Duration) -> Vec<(Attempt, Error)> {
        let (mut overdue, mut lingered) = (Vec::new(), Vec::new());
        if self.records_due.is_none_or(|due| due > now) {
            return overdue;
        }
        for (&key, record) in self.records.iter_mut().filter(|(_, it)| it.due() <= now) {
            if record.ended_at.is_some() && record.attempt.outcome().is_some() {
                lingered.push(key);
                continue;
            }
            record.ended_at = Some(now);
            let error = if record.times_out_at <= now {
                timed_out()
            } else {
                retryable(format!("the coordinator was silent for {SILENCE:?}"))
            };
            overdue.push((record.attempt.clone(), error));
        }
        for key in lingered {
            self.shrink(key, now);
        }
        self.records_due = self.records.values().map(Record::due).min();
        overdue
    }
}

impl<S> Record<S> {
    fn new(attempt: Attempt) -> Self {
        Self {
            attempt,
            shared: Arc::default(),
            cutoff: Duration::ZERO,
            heard_at: Duration::ZERO,
            times_out_at: Duration::MAX,
            ended_at: None,
        }
    }

    /// An attempt closed directly is noticed when its coordinator, once told, falls silent.
    fn due(&self) -> Duration {
        match self.ended_at {
            Some(ended_at) => ended_at + LINGER,
            None => self.times_out_at.min(self.heard_at + SILENCE),
        }
    }
}

fn earlier(one: Option<Duration>, other: Option<Duration>) -> Option<Duration> {
    one.into_iter().chain(other).min()
}

fn not_open() -> Error {
    retryable("the attempt is not open on this worker")
}
