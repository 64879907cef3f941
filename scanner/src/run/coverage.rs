//! How much of its files a query has read, and how much it was spared.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::physical_plan::metrics::Count;
use parking_lot::Mutex;

use super::Scan;

/// Counted by binding and by scans, and added up only when someone asks.
#[derive(Debug, Default)]
pub struct Coverage {
    footers: AtomicU64,
    partitions_skipped: AtomicU64,
    files_skipped: AtomicU64,
    scans: Mutex<Vec<Counts>>,
}

#[derive(Debug)]
struct Counts {
    files: usize,
    files_done: Count,
    row_groups: usize,
    /// By statistics, and by Bloom filters.
    row_groups_pruned: [Count; 2],
}

/// A [`Coverage`] at one moment. A file that two scans read counts twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Covered {
    /// The footers that binding has opened.
    pub footers: u64,
    /// The folders that a partition filter left unlisted.
    pub partitions_skipped: u64,
    /// The files that a table's metadata ruled out.
    pub files_skipped: u64,
    /// Of the scans that have started.
    pub files: u64,
    /// Those that are read, or pruned, up to their last split.
    pub files_done: u64,
    pub row_groups: u64,
    pub row_groups_pruned: u64,
}

impl Coverage {
    pub fn now(&self) -> Covered {
        let scans = self.scans.lock();
        let sum = |of: fn(&Counts) -> usize| scans.iter().map(of).sum::<usize>() as u64;
        Covered {
            footers: self.footers.load(Relaxed),
            partitions_skipped: self.partitions_skipped.load(Relaxed),
            files_skipped: self.files_skipped.load(Relaxed),
            files: sum(|scan| scan.files),
            files_done: sum(|scan| scan.files_done.value()),
            row_groups: sum(|scan| scan.row_groups),
            row_groups_pruned: sum(|scan| scan.row_groups_pruned.iter().map(Count::value).sum()),
        }
    }

    /// For a query that starts again.
    pub fn clear(&self) {
        for count in [&self.footers, &self.partitions_skipped, &self.files_skipped] {
            count.store(0, Relaxed);
        }
        self.scans.lock().clear();
    }

    pub(crate) fn add_footer(&self) {
        self.footers.fetch_add(1, Relaxed);
    }

    pub(crate) fn add_skipped(&self, partitions: usize, files: usize) {
        (self.partitions_skipped).fetch_add(partitions as u64, Relaxed);
        self.files_skipped.fetch_add(files as u64, Relaxed);
    }

    /// Returns the count of the scan's finished files.
    pub(super) fn add_scan(&self, scan: &Scan) -> Count {
        let (files_done, metrics) = (Count::new(), &scan.program.metrics);
        // One that goes back for chosen rows covers nothing new.
        if scan.program.only_rows.is_none() {
            let counts = Counts {
                files: (0..scan.splits()).filter(|at| scan.ends_file(*at)).count(),
                files_done: files_done.clone(),
                row_groups: scan.parquet.row_groups(),
                row_groups_pruned: [&metrics.row_groups_pruned, &metrics.row_groups_bloom_pruned]
                    .map(Count::clone),
            };
            self.scans.lock().push(counts);
        }
        files_done
    }
}
