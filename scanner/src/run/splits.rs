//! The splits of one scan, whoever decodes them: Parquet's first, then a format's own.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::error::Result;
use futures::stream::BoxStream;

use super::Program;
use crate::format::OwnScan;
use crate::parquet::ParquetScan;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(crate) struct Scan {
    pub program: Arc<Program>,
    pub parquet: Arc<ParquetScan>,
    pub own: Option<Arc<OwnScan>>,
}

/// A split that is not ruled out.
pub(crate) struct PlannedSplit {
    pub split: usize,
    /// Of a Parquet split, the row groups that statistics leave.
    pub groups: Vec<usize>,
    pub is_local: bool,
    pub rows: usize,
    /// The stored size of its inputs.
    pub weight_bytes: u64,
    /// At most this much of the file is in memory.
    pub stored_bytes: u64,
    /// A guess at the size of its rows once decoded.
    pub decoded_bytes: u64,
}

impl Scan {
    pub fn splits(&self) -> usize {
        self.parquet.splits() + self.own.as_ref().map_or(0, |own| own.splits())
    }

    /// The format's scan, and its own number for `split`, unless that is a Parquet split.
    fn own(&self, split: usize) -> Option<(&Arc<OwnScan>, usize)> {
        let (own, at) = (
            self.own.as_ref()?,
            split.checked_sub(self.parquet.splits())?,
        );
        (at < own.splits()).then_some((own, at))
    }

    /// Whether `split` is the last of its file.
    pub fn ends_file(&self, split: usize) -> bool {
        match self.own(split) {
            Some((own, at)) => own.ends_file(at),
            None => self.parquet.ends_file(split),
        }
    }

    /// Whether there is such a split, and it starts with bytes that must come from a store.
    pub fn is_uncached_remote(&self, split: usize) -> bool {
        self.parquet.is_uncached_remote(split)
    }

    /// The stored bytes of each split's inputs; `None` for a split that is ruled out by now.
    pub fn weights(&self) -> Result<Vec<Option<u64>>> {
        let mut weights = self.parquet.weights()?;
        if let Some(own) = &self.own {
            weights.extend((0..own.splits()).map(|at| Some(own.cost(at).stored_bytes)));
        }
        Ok(weights)
    }

    /// `None` if no row of the split can pass. No I/O.
    pub fn plan(&self, split: usize) -> Result<Option<PlannedSplit>> {
        let Some((own, at)) = self.own(split) else {
            return self.parquet.plan(split);
        };
        let cost = own.cost(at);
        let row_bytes = self.program.inputs.fields().iter();
        let row_bytes = row_bytes.map(|field| field.data_type().primitive_width().unwrap_or(32));
        Ok(Some(PlannedSplit {
            split,
            groups: Vec::new(),
            is_local: own.is_local(at),
            rows: cost.rows,
            weight_bytes: cost.stored_bytes,
            stored_bytes: cost.memory_bytes,
            decoded_bytes: cost.rows.saturating_mul(row_bytes.sum()) as u64,
        }))
    }

    /// Waits for the bytes that the split starts with, and returns its batches.
    pub async fn open(&self, planned: PlannedSplit) -> Batches {
        match self.own(planned.split) {
            Some((own, at)) => own.clone().open(at).await,
            None => self.parquet.clone().open(planned).await,
        }
    }
}
