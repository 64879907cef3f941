//! Tells the forecast what splits cost, and holds a query to its limit on scanned bytes.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion::physical_plan::metrics::Count;
use futures::future::poll_fn;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use trawl_options::ByteSize;
use trawl_resources::{Error, Forecaster, Progress, Result, SplitProgress, Workload};

use super::{Batches, PlannedSplit, Scan};
use crate::error::external;
use crate::storage::IoStats;

/// What the scans of one attempt report to.
#[derive(Clone, Debug)]
pub struct ScanMeter {
    forecaster: Forecaster,
    max_bytes: Option<u64>,
    charged_bytes: Arc<AtomicU64>,
}

impl ScanMeter {
    /// `max_bytes` bounds the stored size of the columns that the scans name, in the row groups that
    /// statistics do not rule out, whether or not a cache holds them.
    pub fn new(forecaster: Forecaster, max_bytes: Option<u64>) -> Self {
        Self {
            forecaster,
            max_bytes,
            charged_bytes: Arc::default(),
        }
    }

    pub fn charged_bytes(&self) -> u64 {
        self.charged_bytes.load(Relaxed)
    }

    /// Counts `bytes` as scanned, and fails if that passes the limit.
    pub fn charge(&self, bytes: u64) -> Result<()> {
        self.check(
            self.charged_bytes
                .fetch_add(bytes, Relaxed)
                .saturating_add(bytes),
        )
    }

    /// Fails if `total` is past the limit.
    pub fn check(&self, total: u64) -> Result<()> {
        match self.max_bytes {
            Some(limit) if total > limit => Err(Error::invalid(format!(
                "the query would scan at least {total} bytes, and query.max-scan-bytes is {}; \
                 name fewer columns, or filter on a partition or a sorted column",
                ByteSize(limit)
            ))),
            _ => Ok(()),
        }
    }
}

/// The meter of one execution of a scan.
pub(super) struct Metered {
    meter: ScanMeter,
    threads: usize,
    /// A scan that may not read all its splits pays for them one by one. Any other pays at once,
    /// before it fetches anything.
    pays_by_split: bool,
    outlook: Mutex<Outlook>,
    files_done: Count,
}

/// The record of a split that is being read.
pub(super) struct SplitMeter {
    progress: SplitProgress,
    /// For the last split of a file.
    files_done: Option<Count>,
}

struct Outlook {
    progress: Progress,
    /// By split; `None` for those that were ruled out already.
    weights: Vec<Option<u64>>,
    /// Whether a dynamic filter may still rule out more.
    is_provisional: bool,
}

impl Outlook {
    /// Of the splits from `first` on.
    fn new(
        meter: &ScanMeter,
        scan: &Scan,
        threads: usize,
        first: usize,
    ) -> datafusion::error::Result<Self> {
        let program = &scan.program;
        let is_provisional = program.filter.may_tighten();
        let mut weights = scan.weights()?;
        weights[..first].fill(None);
        let progress = meter.forecaster.scan(Workload {
            splits: weights.iter().flatten().count() as u64,
            bytes: weights.iter().flatten().sum(),
            may_end_early: program.may_end_early || program.fetch.is_some() || is_provisional,
            threads,
        });
        Ok(Self {
            progress,
            weights,
            is_provisional,
        })
    }
}

impl Metered {
    pub fn new(meter: &ScanMeter, scan: &Scan, threads: usize) -> datafusion::error::Result<Self> {
        let (program, outlook) = (&scan.program, Outlook::new(meter, scan, threads, 0)?);
        let pays_by_split =
            program.may_end_early || program.fetch.is_some() || program.filter.is_dynamic();
        if !pays_by_split {
            meter
                .charge(outlook.weights.iter().flatten().sum())
                .map_err(external)?;
        }
        Ok(Self {
            meter: meter.clone(),
            threads,
            pays_by_split,
            outlook: Mutex::new(outlook),
            files_done: program.stats.coverage.add_scan(scan),
        })
    }

    /// Plans `split` and starts its record; `None` if it is ruled out.
    pub fn begin(
        &self,
        scan: &Scan,
        split: usize,
    ) -> datafusion::error::Result<Option<(PlannedSplit, SplitMeter)>> {
        let mut outlook = self.outlook.lock();
        // Once a join has built its filter, what is left of the scan can be forecast.
        if outlook.is_provisional && !scan.program.filter.may_tighten() {
            *outlook = Outlook::new(&self.meter, scan, self.threads, split)?;
        }
        let (progress, weight) = (outlook.progress.clone(), outlook.weights[split]);
        drop(outlook);
        let ends_file = scan.ends_file(split);
        let Some(planned) = scan.plan(split)? else {
            self.files_done.add(usize::from(ends_file));
            weight.inspect(|bytes| progress.prune(*bytes));
            return Ok(None);
        };
        if self.pays_by_split {
            self.meter.charge(planned.weight_bytes).map_err(external)?;
        }
        let meter = SplitMeter {
            progress: progress.begin(weight.unwrap_or(0)),
            files_done: ends_file.then(|| self.files_done.clone()),
        };
        Ok(Some((planned, meter)))
    }
}

/// Runs `opening`, and records the time that it and then its batches take.
pub(super) async fn timed(
    opening: impl Future<Output = Batches>,
    mut split: SplitMeter,
    stats: &IoStats,
) -> Batches {
    let queued = || Duration::from_nanos(stats.queued_nanos.load(Relaxed));
    let (began, queued_before, mut busy) = (Instant::now(), queued(), Duration::ZERO);
    let mut opening = pin!(opening);
    let mut batches =
        poll_fn(|context| clocked(&mut busy, || opening.as_mut().poll(context))).await;
    // All of the query's queueing is taken off, since the forecast must be a lower bound.
    split.progress.add_wait(
        began
            .elapsed()
            .saturating_sub(busy + (queued() - queued_before)),
    );

    let mut split = Some(split);
    let timed = stream::poll_fn(move |context| {
        let polled = clocked(&mut busy, || batches.poll_next_unpin(context));
        if let Some(mut split) = split.take_if(|_| matches!(polled, std::task::Poll::Ready(None))) {
            split.progress.add_busy(busy);
            split.progress.finish();
            split.files_done.inspect(|files| files.add(1));
        }
        polled
    });
    timed.boxed()
}

fn clocked<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    *total += began.elapsed();
    result
}
