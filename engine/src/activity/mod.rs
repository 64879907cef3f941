//! The statements that run or ran lately, and the queues before them.

mod record;
mod summary;
mod tracker;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use trawl_resources::{Admission, Admitted, Load, Outcome, QueryId};

pub(crate) use self::record::Record;
pub(crate) use self::summary::Summary;
pub use self::tracker::{Progress, Tracker};
use crate::{Error, ErrorKind, Result, User};

/// How many ended statements `system.queries` remembers.
const HISTORY: usize = 1000;
const SIDE_RUNNING: NonZeroUsize = NonZeroUsize::new(8).unwrap();
const SIDE_QUEUED: usize = 64;

/// Which queue a query waits in.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Main,
    /// For a reader's look at the system tables, which a full server must still answer.
    Side,
}

pub(crate) struct Activity {
    main: Admission,
    side: Admission,
    is_closed: AtomicBool,
    state: Mutex<State>,
    emptied: Notify,
}

#[derive(Default)]
struct State {
    running: HashMap<QueryId, Arc<Record>>,
    recent: VecDeque<Arc<Summary>>,
    totals: Totals,
}

/// Of the statements that have ended.
#[derive(Clone, Default)]
pub(crate) struct Totals {
    pub by_state: BTreeMap<&'static str, u64>,
    pub seconds: f64,
    pub requests: u64,
    pub bytes_fetched: u64,
}

impl Activity {
    pub fn new(running_limit: NonZeroUsize, queue_limit: usize) -> Self {
        Self {
            main: Admission::new(running_limit, queue_limit),
            side: Admission::new(SIDE_RUNNING, SIDE_QUEUED),
            is_closed: AtomicBool::new(false),
            state: Mutex::default(),
            emptied: Notify::new(),
        }
    }

    pub fn load(&self) -> Load {
        self.main.load()
    }

    pub fn totals(&self) -> Totals {
        self.state.lock().totals.clone()
    }

    /// Oldest first; with `owner`, only that user's.
    pub fn summaries(&self, owner: Option<&User>) -> Vec<Arc<Summary>> {
        let state = self.state.lock();
        let mut all: Vec<_> = state.recent.iter().cloned().collect();
        let running: Vec<_> = state.running.values().cloned().collect();
        drop(state);
        all.extend(running.iter().map(|record| Arc::new(record.summary())));
        all.retain(|summary| owner.is_none_or(|owner| summary.user == *owner));
        all.sort_by_key(|summary| summary.started);
        all
    }

    /// Another user's query is, to a reader, one that does not exist.
    pub fn kill(&self, id: QueryId, by: &User) -> Result<()> {
        let record = self.state.lock().running.get(&id).cloned();
        let record = record
            .filter(|record| by.is_admin() || record.user == *by)
            .ok_or_else(|| Error::invalid(format!("no query {id} is running")))?;
        record.end(cancelled(&format!("{} killed it", by.name())));
        Ok(())
    }

    pub fn cancel_all(&self, reason: &str) {
        let running: Vec<_> = self.state.lock().running.values().cloned().collect();
        for record in running {
            record.end(cancelled(reason));
        }
    }

    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub async fn idle(&self) {
        loop {
            let emptied = self.emptied.notified();
            if self.state.lock().running.is_empty() {
                return;
            }
            emptied.await;
        }
    }

    async fn admit(&self, lane: Lane) -> Result<Admitted> {
        match lane {
            Lane::Side => self.side.admit().await,
            Lane::Main if self.is_closed.load(SeqCst) => Err(Error::new(
                ErrorKind::Unavailable,
                "the server is shutting down, and takes no new queries",
            )),
            Lane::Main => self.main.admit().await,
        }
    }

    fn add(&self, record: Arc<Record>) {
        self.state.lock().running.insert(record.id, record);
    }

    fn retire(&self, summary: Summary) {
        tracing::info!(target: "trawl::query", "{}", summary.to_json());
        let mut state = self.state.lock();
        let _record = state.running.remove(&summary.id);
        let totals = &mut state.totals;
        *totals.by_state.entry(summary.state).or_default() += 1;
        totals.seconds += summary.elapsed.as_secs_f64();
        totals.requests += summary.requests;
        totals.bytes_fetched += summary.bytes_fetched;
        if state.recent.len() == HISTORY {
            state.recent.pop_front();
        }
        state.recent.push_back(Arc::new(summary));
        if state.running.is_empty() {
            self.emptied.notify_waiters();
        }
    }
}

pub(crate) fn cancelled(reason: &str) -> Outcome {
    let message = format!("the query was cancelled: {reason}");
    Outcome::Failed(Error::new(ErrorKind::Cancelled, message))
}

pub(crate) fn timed_out(timeout: Duration) -> Error {
    let message = format!("the query timed out after {timeout:?} (query.timeout)");
    Error::new(ErrorKind::TimedOut, message)
}
