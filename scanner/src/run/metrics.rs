//! What `EXPLAIN ANALYZE` says of a scan.

use std::collections::HashMap;

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType,
};
use parking_lot::Mutex;

use crate::storage::File;

pub(crate) struct ScanMetrics {
    files_pruned: Count,
    pub(super) row_groups_pruned: Count,
    pub row_groups_bloom_pruned: Count,
    pub rows_page_pruned: Count,
    /// Column chunks that were already decoded.
    pub columns_cached: Count,
    /// Row groups pruned so far, for the files that have others left.
    partly_pruned: Mutex<HashMap<File, usize>>,
}

impl ScanMetrics {
    pub fn new(set: &ExecutionPlanMetricsSet) -> Self {
        let counter = |name| {
            MetricBuilder::new(set)
                .with_type(MetricType::Summary)
                .global_counter(name)
        };
        Self {
            files_pruned: counter("files_pruned"),
            row_groups_pruned: counter("row_groups_pruned"),
            row_groups_bloom_pruned: counter("row_groups_bloom_pruned"),
            rows_page_pruned: counter("rows_page_pruned"),
            columns_cached: counter("columns_cached"),
            partly_pruned: Mutex::default(),
        }
    }

    /// Counts one of the `row_groups` of `file`, and the file itself with the last of them.
    pub fn prune_row_group(&self, file: &File, row_groups: usize) {
        self.row_groups_pruned.add(1);
        let mut partly_pruned = self.partly_pruned.lock();
        let pruned = partly_pruned.remove(file).unwrap_or(0) + 1;
        if pruned == row_groups {
            self.files_pruned.add(1);
        } else {
            partly_pruned.insert(file.clone(), pruned);
        }
    }
}
