//! One running statement, as others may see and end it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use trawl_resources::{Admitted, Forecaster, Outcome, Query, QueryHandle, QueryId, Share};
use trawl_scanner::IoStats;

use super::{Activity, Lane, Progress, Summary, Tracker, timed_out};
use crate::distributed::Figures;
use crate::statement::text::shortened;
use crate::{ErrorKind, Result, User};

pub(crate) struct Record {
    pub id: QueryId,
    pub memory: Share,
    pub stats: Arc<IoStats>,
    /// The latest attempt's.
    pub forecaster: watch::Sender<Option<Forecaster>>,
    pub(super) user: User,
    activity: Arc<Activity>,
    handle: QueryHandle,
    sql: Arc<str>,
    started: DateTime<Utc>,
    pub began: Instant,
    pub timeout: Option<Duration>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_queued: bool,
    is_planned: bool,
    is_retired: bool,
    queued: Duration,
    turn: Option<Admitted>,
    attempt: u32,
    rows: u64,
    /// Since when the query has been waiting for its client.
    idle_since: Option<Instant>,
    /// The latest figures of each worker of the latest attempt.
    workers: BTreeMap<usize, Figures>,
}

impl Record {
    /// It is listed until [`end`](Self::end) is called.
    pub fn begin(
        activity: &Arc<Activity>,
        query: &Query,
        user: User,
        sql: Arc<str>,
        memory: Share,
        timeout: Option<Duration>,
    ) -> Arc<Self> {
        let record = Arc::new(Self {
            id: query.id(),
            memory,
            stats: Arc::default(),
            forecaster: watch::Sender::new(None),
            user,
            activity: activity.clone(),
            handle: query.handle(),
            sql,
            started: Utc::now(),
            began: Instant::now(),
            timeout,
            state: Mutex::default(),
        });
        activity.add(record.clone());
        Tracker::notice(&record);
        record
    }

    /// Waits for a turn, which the query keeps until it ends, whatever becomes of its rows.
    pub async fn admit(&self, lane: Lane) -> Result<()> {
        self.state.lock().is_queued = true;
        let turn = tokio::select! {
            biased;
            outcome = self.handle.ended() => return outcome.into_result(),
            turn = self.activity.admit(lane) => turn?,
        };
        let mut state = self.state.lock();
        (state.is_queued, state.queued) = (false, self.began.elapsed());
        state.turn = (!state.is_retired).then_some(turn);
        Ok(())
    }

    pub fn begin_attempt(&self, attempt: u32, forecaster: Forecaster) {
        let mut state = self.state.lock();
        (state.attempt, state.workers) = (attempt, BTreeMap::new());
        drop(state);
        if attempt > 0 {
            self.stats.coverage.clear();
        }
        self.forecaster.send_replace(Some(forecaster));
    }

    /// Returns the figures that these replace; `None` if these are of an earlier attempt, or were overtaken.
    pub fn note_worker(
        &self,
        (attempt, worker): (u32, usize),
        figures: Figures,
    ) -> Option<Figures> {
        let mut state = self.state.lock();
        let known = (state.attempt == attempt).then(|| state.workers.entry(worker).or_default())?;
        let counts = |it: &Figures| {
            [
                it.requests,
                it.bytes_fetched,
                it.cache_hits,
                it.scanned_bytes,
            ]
        };
        let is_later = counts(known)
            .iter()
            .zip(counts(&figures))
            .all(|(old, new)| *old <= new);
        is_later.then(|| std::mem::replace(known, figures))
    }

    /// Now and at its peak, added up over the processes that run the query.
    pub fn memory_bytes(&self) -> (u64, u64) {
        let own = (self.memory.reserved_bytes(), self.memory.peak_bytes());
        let add = |(now, peak), it: &Figures| (now + it.memory_bytes, peak + it.peak_memory_bytes);
        self.state.lock().workers.values().fold(own, add)
    }

    /// The client has been given `rows` more, and it is for the client to ask again.
    pub fn deliver(&self, rows: usize) {
        let mut state = self.state.lock();
        state.is_planned = true;
        state.rows += rows as u64;
        state.idle_since = Some(Instant::now());
    }

    /// For a statement that starts again, having thrown away the rows that it was given.
    pub fn forget_rows(&self) {
        self.state.lock().rows = 0;
    }

    pub fn resume(&self) {
        self.state.lock().idle_since = None;
    }

    pub fn idle_since(&self) -> Option<Instant> {
        self.state.lock().idle_since
    }

    /// For work that cannot give its thread back: fails if the query has failed, or its time is up.
    pub fn check(&self) -> Result<()> {
        if let Some(timeout) = self
            .timeout
            .filter(|timeout| self.began.elapsed() >= *timeout)
        {
            self.end(Outcome::Failed(timed_out(timeout)));
        }
        self.handle.outcome().map_or(Ok(()), Outcome::into_result)
    }

    /// How every statement ends, whoever ends it. The first outcome stands.
    pub fn end(&self, outcome: Outcome) {
        let mut state = self.state.lock();
        let is_first = !std::mem::replace(&mut state.is_retired, true);
        let turn = state.turn.take();
        drop(state);
        // A scan that has been closed counts as done.
        let progress = self.progress();
        self.handle.end(outcome);
        drop(turn);
        if is_first {
            let mut summary = self.summary();
            summary.memory_bytes = 0;
            summary.progress = if summary.error.is_some() {
                progress
            } else {
                Some(1.0)
            };
            self.activity.retire(summary);
        }
    }

    fn progress(&self) -> Option<f64> {
        let of_workers: Vec<_> = (self.state.lock().workers.values())
            .filter_map(|it| it.progress)
            .collect();
        match of_workers.len() {
            0 => self.forecaster.borrow().as_ref()?.fraction_done(),
            workers => Some(of_workers.iter().sum::<f64>() / workers as f64),
        }
    }

    pub(super) fn figures(&self) -> Progress {
        let (fraction, covered) = (self.progress(), self.stats.coverage.now());
        let state = self.state.lock();
        Progress {
            is_planned: state.is_planned,
            fraction,
            rows: state.rows,
            bytes_fetched: self.stats.bytes_fetched.load(Relaxed),
            requests: self.stats.requests.load(Relaxed),
            covered,
        }
    }

    pub(super) fn summary(&self) -> Summary {
        let (outcome, progress, elapsed) =
            (self.handle.outcome(), self.progress(), self.began.elapsed());
        let (memory_bytes, peak_memory_bytes) = self.memory_bytes();
        let state = self.state.lock();
        Summary {
            id: self.id,
            user: self.user.clone(),
            state: match &outcome {
                None if state.is_queued => "queued",
                None => "running",
                Some(Outcome::Finished) => "finished",
                Some(Outcome::Failed(error)) => match error.kind() {
                    ErrorKind::Cancelled => "cancelled",
                    ErrorKind::TimedOut => "timed_out",
                    ErrorKind::Overloaded => "refused",
                    _ => "failed",
                },
            },
            sql: self.sql.clone(),
            started: self.started,
            elapsed,
            queued: if state.is_queued {
                elapsed
            } else {
                state.queued
            },
            attempt: state.attempt,
            progress,
            rows: state.rows,
            bytes_fetched: self.stats.bytes_fetched.load(Relaxed),
            requests: self.stats.requests.load(Relaxed),
            memory_bytes,
            peak_memory_bytes,
            error: outcome
                .and_then(|outcome| outcome.into_result().err())
                .map(|error| shortened(error.to_string())),
        }
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.handle, f)
    }
}
