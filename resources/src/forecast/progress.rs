//! What a scan tells the forecast.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::times::Times;

/// What a scan knows before it runs.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// Its splits, without those that statistics rule out. The forecast takes the splits so far as
    /// typical, so it cannot foresee that a sorted table's remaining splits will all be pruned.
    pub splits: u64,
    /// The weight of those splits.
    pub bytes: u64,
    /// The most threads that can work on it at once.
    pub threads: usize,
    /// Whether a limit or a tightening filter can cut it short. Such a scan is spared.
    pub may_end_early: bool,
}

/// The recorder of one scan. Once its clones and splits are dropped, the scan is taken to be over.
#[derive(Clone)]
pub struct Progress(pub(super) Arc<Mutex<Tally>>);

/// One split that is being read. Dropped unfinished, it is not a sample.
#[derive(Debug)]
#[must_use]
pub struct SplitProgress {
    progress: Progress,
    bytes: u64,
    busy: Duration,
    waited: Duration,
    is_finished: bool,
}

/// All that has been recorded of one scan.
#[derive(Clone)]
pub(super) struct Tally {
    pub(super) workload: Workload,
    pub(super) begun: Amount,
    pub(super) finished: Amount,
    pub(super) pruned: Amount,
    open_splits: usize,
    /// The most splits that were open at once, and so the most waits that overlapped.
    pub(super) depth: usize,
    pub(super) busy: Times,
    pub(super) waited: Times,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub(super) splits: u64,
    pub(super) bytes: u64,
}

impl Amount {
    fn add_split(&mut self, bytes: u64) {
        self.splits += 1;
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

impl Progress {
    pub(super) fn new(workload: Workload) -> Self {
        Self(Arc::new(Mutex::new(Tally {
            workload,
            begun: Amount::default(),
            finished: Amount::default(),
            pruned: Amount::default(),
            open_splits: 0,
            depth: 0,
            busy: Times::EMPTY,
            waited: Times::EMPTY,
        })))
    }

    /// A split of the workload turned out to need no reading. It is not a sample.
    pub fn prune(&self, bytes: u64) {
        self.0.lock().pruned.add_split(bytes);
    }

    /// A split has been claimed, by a fragment or to be read ahead.
    pub fn begin(&self, bytes: u64) -> SplitProgress {
        let mut tally = self.0.lock();
        tally.begun.add_split(bytes);
        tally.open_splits += 1;
        tally.depth = tally.depth.max(tally.open_splits);
        drop(tally);
        SplitProgress {
            progress: self.clone(),
            bytes,
            busy: Duration::ZERO,
            waited: Duration::ZERO,
            is_finished: false,
        }
    }
}

impl SplitProgress {
    /// Adds time spent on a thread: inside a poll, never between two. It takes no lock.
    pub fn add_busy(&mut self, time: Duration) {
        self.busy = self.busy.saturating_add(time);
    }

    /// Adds time during which a store was serving the split, counting parallel requests once.
    /// Waiting for memory, a request slot or a thread is queueing, and must be left out.
    pub fn add_wait(&mut self, time: Duration) {
        self.waited = self.waited.saturating_add(time);
    }

    /// The split has been read to its end, and becomes a sample.
    pub fn finish(mut self) {
        self.is_finished = true;
    }
}

impl Drop for SplitProgress {
    fn drop(&mut self) {
        let mut tally = self.progress.0.lock();
        tally.open_splits -= 1;
        if self.is_finished {
            tally.finished.add_split(self.bytes);
            tally.busy.record(self.busy);
            tally.waited.record(self.waited);
        }
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}
