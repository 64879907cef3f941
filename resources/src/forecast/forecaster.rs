//! The scans of one attempt, and the timer that judges them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::progress::Tally;
use super::{Overrun, Progress, Verdict, Workload, policy};

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Forecasts one attempt from its scans. Clones are the same forecaster.
#[derive(Clone, Debug)]
pub struct Forecaster {
    window: u64,
    threads: usize,
    scans: Arc<Mutex<Vec<Scan>>>,
}

#[derive(Clone, Debug)]
struct Scan {
    bytes: u64,
    /// Gone when the scan is over.
    tally: Weak<Mutex<Tally>>,
}

impl Forecaster {
    /// A scan counts once `window` of its splits have finished; with 0, none ever does. `threads`
    /// is how many the whole query could use.
    pub fn new(window: u64, threads: usize) -> Self {
        Self {
            window,
            threads,
            scans: Arc::default(),
        }
    }

    /// Adds a scan that is starting to run.
    pub fn scan(&self, workload: Workload) -> Progress {
        let progress = Progress::new(workload);
        self.scans.lock().push(Scan {
            bytes: workload.bytes,
            tally: Arc::downgrade(&progress.0),
        });
        progress
    }

    /// Whether the scans can still finish in `time_left`. It reads no clock.
    pub fn verdict(&self, time_left: Duration) -> Verdict {
        let mut sampled = Vec::new();
        for scan in self.scans() {
            if let Some(tally) = scan.tally.upgrade() {
                let tally = tally.lock();
                let is_sampled = self.window > 0 && tally.finished.splits >= self.window;
                if is_sampled && !tally.workload.may_end_early {
                    sampled.push(tally.clone());
                }
            }
        }
        policy::verdict(&sampled, self.threads, time_left)
    }

    /// Resolves once the scans cannot finish by `deadline`, which may be never. It is for the task
    /// that keeps the query's timeout, and leaves a deadline that has passed to that task.
    pub async fn overrun(&self, deadline: Instant) -> Overrun {
        while self.window > 0 && Instant::now() < deadline {
            if let Verdict::Cancel(overrun) = self.verdict(deadline - Instant::now()) {
                return overrun;
            }
            sleep(LOOK_EVERY).await;
        }
        std::future::pending().await
    }

    /// How much of the scans so far is behind them, by weight, from 0 to 1. It falls when another
    /// scan starts, and is `None` while there is nothing to read.
    pub fn fraction_done(&self) -> Option<f64> {
        let (mut done_bytes, mut all_bytes) = (0.0, 0.0);
        for scan in self.scans() {
            let bytes = scan.tally.upgrade().map_or(scan.bytes, |tally| {
                let tally = tally.lock();
                tally.finished.bytes.saturating_add(tally.pruned.bytes)
            });
            done_bytes += bytes.min(scan.bytes) as f64;
            all_bytes += scan.bytes as f64;
        }
        (all_bytes > 0.0).then(|| done_bytes / all_bytes)
    }

    /// A copy, so that no two locks are held together.
    fn scans(&self) -> Vec<Scan> {
        self.scans.lock().clone()
    }
}
