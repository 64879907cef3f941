//! From what the scans have recorded to a verdict. Every doubt is settled in the query's favour.

use std::fmt;
use std::time::Duration;

use super::progress::Tally;
use super::times::Times;
use crate::{Error, ErrorKind};

/// Whether a query should go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// It may finish in time, or too little is known.
    Continue,
    /// It cannot.
    Cancel(Overrun),
}

/// Why a query cannot meet its timeout. It converts to an error of kind [`ErrorKind::TimedOut`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overrun {
    /// The least time that it would still need if it had the machine to itself.
    pub forecast: Duration,
    /// The time to its deadline.
    pub time_left: Duration,
}

pub(super) fn verdict(scans: &[Tally], threads: usize, time_left: Duration) -> Verdict {
    let seconds_left = time_left.as_secs_f64();
    // The plain mean is at least the bound, and costs nothing: most verdicts end here.
    if seconds_needed(scans, threads, Times::mean_seconds) <= seconds_left {
        return Verdict::Continue;
    }
    let seconds = seconds_needed(scans, threads, Times::least_mean_seconds);
    if seconds <= seconds_left {
        return Verdict::Continue;
    }
    Verdict::Cancel(Overrun {
        forecast: Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        time_left,
    })
}

/// Waiting overlaps decoding, and scans may overlap each other, so the need is that of the
/// narrowest place: one scan's threads, one scan's read-ahead, or the threads that all share.
fn seconds_needed(scans: &[Tally], threads: usize, mean_seconds: fn(&Times) -> f64) -> f64 {
    let (mut longest, mut all_busy) = (0.0_f64, 0.0);
    for scan in scans {
        let splits = splits_to_come(scan);
        let own_threads = scan.workload.threads.max(1);
        let busy = splits * mean_seconds(&scan.busy);
        let waited = splits * mean_seconds(&scan.waited);
        longest = longest
            .max(busy / own_threads as f64)
            .max(waited / scan.depth.max(own_threads) as f64);
        all_busy += busy;
    }
    longest.max(all_busy / threads.max(1) as f64)
}

/// The work that has not begun, in splits like those sampled. Open splits may be all but done.
///
/// A split costs something fixed and something for each byte, in unknown parts. Counting splits
/// overstates small ones to come, and counting bytes overstates large ones, so the lesser is taken.
/// What is to come is expected to be pruned as often as what has been.
fn splits_to_come(scan: &Tally) -> f64 {
    let in_sampled_splits = |total: u64, begun: u64, pruned: u64, finished: u64| {
        let to_come = total.saturating_sub(begun).saturating_sub(pruned);
        let seen = finished.saturating_add(pruned).max(1);
        to_come as f64 / seen as f64 * scan.finished.splits as f64
    };
    let Tally {
        workload,
        begun,
        pruned,
        finished,
        ..
    } = scan;
    let by_count = in_sampled_splits(
        workload.splits,
        begun.splits,
        pruned.splits,
        finished.splits,
    );
    let by_size = in_sampled_splits(workload.bytes, begun.bytes, pruned.bytes, finished.bytes);
    by_count.min(by_size)
}

impl fmt::Display for Overrun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the query was cancelled early: it is forecast to need at least {:.1?} more, and {:.1?} \
             of query.timeout is left; raise query.timeout, or set query.sampling-window to 0",
            self.forecast, self.time_left,
        )
    }
}

impl From<Overrun> for Error {
    fn from(overrun: Overrun) -> Self {
        Self::new(ErrorKind::TimedOut, overrun.to_string())
    }
}
