//! The split queue of one execution of a scan, and its read-ahead.
//!
//! A fragment opens a split itself when that takes no waiting. A split that has to wait for bytes
//! goes on in a task, and more are started beside it, up to a cap; any fragment takes the result.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use trawl_resources::{Attempt, Usage};

use super::meter::{Metered, SplitMeter, timed};
use super::{Batches, PlannedSplit, RelationResource, Scan, ScanMeter};
use crate::error::external;

const REMOTE_AHEAD_SPLITS: usize = 256;
const LOCAL_AHEAD_SPLITS: usize = 16;
const MAX_AHEAD_BYTES: u64 = 1 << 30;
/// What may be fetched before a dynamic filter is known, and so perhaps in vain.
const EARLY_BYTES: u64 = 64 << 20;

pub(crate) struct SplitQueue {
    scan: Arc<Scan>,
    /// Splits come out in order, and are decoded ahead by this many tasks.
    ordered: Option<usize>,
    ahead_limit_bytes: u64,
    metered: Metered,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// Splits are claimed in order.
    claimed: usize,
    /// Claimed splits that have been taken, or pruned.
    passed: usize,
    /// Those that were taken.
    taken: usize,
    /// What the splits that are claimed but not passed may hold.
    ahead_bytes: u64,
    /// Their rows.
    ahead_rows: usize,
    /// Those among them that were pruned, and only wait their turn.
    ahead_pruned: usize,
    /// How many splits to have under way: none if the last one started did not have to wait.
    depth: usize,
    opened: BTreeMap<usize, Option<Opened>>,
}

struct Opened {
    batches: Batches,
    bytes: u64,
    rows: usize,
}

pub(super) enum Next {
    Batches(Batches),
    /// Something was done; ask again.
    Again,
    Done,
}

enum Step {
    Start(usize),
    Take(Option<Opened>),
    Wait,
    Done,
}

impl SplitQueue {
    /// `threads` work on the scan; if `is_ordered`, its splits come out in order.
    pub fn new(scan: Scan, meter: &ScanMeter, threads: usize, is_ordered: bool) -> Result<Self> {
        let ahead_limit_bytes = (scan.program.memory.limit_bytes() / 8).min(MAX_AHEAD_BYTES);
        Ok(Self {
            metered: Metered::new(meter, &scan, threads)?,
            scan: Arc::new(scan),
            ordered: is_ordered.then_some(threads),
            ahead_limit_bytes,
            state: Mutex::default(),
            changed: Notify::new(),
        })
    }

    pub(super) fn fetch(&self) -> Option<usize> {
        self.scan.program.fetch
    }

    /// Starts on remote splits before any is asked for. The probe side of a join would otherwise
    /// begin its round trips only when the build side has ended its own.
    pub fn start_early(self: &Arc<Self>, usage: &Usage<RelationResource>, attempt: &Attempt) {
        loop {
            let mut state = self.state.lock();
            let split = state.claimed;
            let has_room =
                state.ahead_bytes < EARLY_BYTES && (split == 0 || self.has_room_ahead(&state));
            if !has_room || !self.scan.is_uncached_remote(split) {
                return;
            }
            state.claimed += 1;
            state.depth = REMOTE_AHEAD_SPLITS;
            drop(state);
            self.start(split, false, usage, attempt);
        }
    }

    /// One step towards a fragment's next split. Tasks hold `usage`, and end with `attempt`.
    pub(super) async fn next(
        self: &Arc<Self>,
        usage: &Usage<RelationResource>,
        attempt: &Attempt,
    ) -> Next {
        // Made before looking, so that a change in between is not missed.
        let changed = self.changed.notified();
        let step = self.step(&mut self.state.lock());
        match step {
            Step::Start(split) => self
                .start(split, self.ordered.is_none(), usage, attempt)
                .map_or(Next::Again, Next::Batches),
            Step::Take(opened) => {
                self.changed.notify_waiters();
                opened.map_or(Next::Again, |opened| Next::Batches(opened.batches))
            }
            Step::Wait => {
                changed.await;
                Next::Again
            }
            Step::Done => Next::Done,
        }
    }

    fn step(&self, state: &mut State) -> Step {
        let (ahead, unclaimed) = (
            state.claimed - state.passed,
            state.claimed < self.scan.splits(),
        );
        let in_turn = |split: &usize| self.ordered.is_none() || *split == state.passed;
        let ready = state.opened.keys().next().copied().filter(in_turn);
        let has_work = ready.is_some() || ahead > 0 && (state.depth > 0 || self.ordered.is_some());
        if unclaimed && (!has_work || self.has_room_ahead(state)) {
            state.claimed += 1;
            Step::Start(state.claimed - 1)
        } else if let Some(opened) = ready.and_then(|split| state.opened.remove(&split)) {
            state.pass(opened.as_ref());
            Step::Take(opened)
        } else if ahead > 0 {
            Step::Wait
        } else {
            Step::Done
        }
    }

    fn has_room_ahead(&self, state: &State) -> bool {
        let program = &self.scan.program;
        let ahead = state.claimed - state.passed - state.ahead_pruned;
        // A scan under a limit may stop soon, so it reads further ahead only as it goes on.
        let is_wanted = program
            .fetch
            .is_none_or(|limit| state.ahead_rows < limit || ahead < 2 * state.taken);
        ahead < state.depth
            && is_wanted
            && state.ahead_bytes < self.ahead_limit_bytes
            && program.memory.reserved_bytes() < program.memory.limit_bytes() / 8 * 7
    }

    /// Returns the split's batches if they are ready at once and the caller `takes` them.
    fn start(
        self: &Arc<Self>,
        split: usize,
        takes: bool,
        usage: &Usage<RelationResource>,
        attempt: &Attempt,
    ) -> Option<Batches> {
        let (planned, progress) = match self.metered.begin(&self.scan, split) {
            Ok(Some(begun)) => begun,
            Ok(None) => return self.deliver(split, None),
            Err(error) => {
                return self.deliver(
                    split,
                    Some(Opened {
                        batches: failure(error),
                        bytes: 0,
                        rows: 0,
                    }),
                );
            }
        };
        let decode_bytes = self.ordered.map_or(0, |tasks| {
            planned
                .decoded_bytes
                .min(self.ahead_limit_bytes / (tasks as u64 + 2))
        });
        let (bytes, rows, is_local) = (
            planned.stored_bytes + decode_bytes,
            planned.rows,
            planned.is_local,
        );
        let mut opening = open(self.scan.clone(), planned, progress, (bytes, decode_bytes)).boxed();
        let at_once = takes.then(|| (&mut opening).now_or_never()).flatten();

        let mut state = self.state.lock();
        state.depth = match self.ordered {
            _ if at_once.is_some() => 0,
            _ if !is_local => REMOTE_AHEAD_SPLITS,
            Some(tasks) => tasks + 1,
            None => LOCAL_AHEAD_SPLITS,
        };
        if at_once.is_some() {
            state.passed += 1;
            state.taken += 1;
            drop(state);
            self.changed.notify_waiters();
            return at_once;
        }
        state.ahead_bytes += bytes;
        state.ahead_rows += rows;
        drop(state);
        let (queue, usage, ended) = (self.clone(), usage.clone(), attempt.ended());
        tokio::spawn(async move {
            let _usage = usage;
            tokio::select! {
                biased;
                _ = ended => {}
                batches = opening => drop(queue.deliver(split, Some(Opened { batches, bytes, rows }))),
            }
        });
        None
    }

    fn deliver(&self, split: usize, opened: Option<Opened>) -> Option<Batches> {
        let mut state = self.state.lock();
        state.ahead_pruned += usize::from(opened.is_none());
        state.opened.insert(split, opened);
        drop(state);
        self.changed.notify_waiters();
        None
    }
}

impl State {
    fn pass(&mut self, opened: Option<&Opened>) {
        self.passed += 1;
        if let Some(opened) = opened {
            self.taken += 1;
            self.ahead_bytes -= opened.bytes;
            self.ahead_rows -= opened.rows;
        } else {
            self.ahead_pruned -= 1;
        }
    }
}

/// Reserves `bytes`, waits for the split's bytes, and decodes about `decode_bytes` of it.
async fn open(
    scan: Arc<Scan>,
    planned: PlannedSplit,
    progress: SplitMeter,
    (bytes, decode_bytes): (u64, u64),
) -> Batches {
    let memory = match scan.program.memory.reserve(bytes).await {
        Ok(memory) => memory,
        Err(error) => {
            return failure(external(
                error.context("a row group or split is too large to read"),
            ));
        }
    };
    let mut wanted_rows = scan.program.fetch.unwrap_or(usize::MAX);
    let mut rest = timed(scan.open(planned), progress, &scan.program.stats)
        .await
        .fuse();
    let (mut decoded, mut decoded_bytes) = (Vec::new(), 0);
    while decoded_bytes < decode_bytes
        && wanted_rows > 0
        && let Some(batch) = rest.next().await
    {
        decoded_bytes += batch
            .as_ref()
            .map_or(decode_bytes, |batch| batch.get_array_memory_size() as u64);
        wanted_rows = wanted_rows.saturating_sub(batch.as_ref().map_or(0, RecordBatch::num_rows));
        decoded.push(batch);
        tokio::task::coop::consume_budget().await;
    }
    let batches = stream::iter(decoded).chain(rest);
    batches.inspect(move |_| _ = &memory).boxed()
}

fn failure(error: DataFusionError) -> Batches {
    stream::iter([Err(error)]).boxed()
}
