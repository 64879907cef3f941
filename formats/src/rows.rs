//! The batches of a table's data file, whatever its encoding: counted, and without deleted rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use trawl_resources::{Error, Result};
use trawl_scanner::format::{Mask, RelationIo};
use trawl_scanner::storage::File;

use crate::source::damaged;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Encoding {
    Parquet,
    Orc,
    Avro,
}

impl Encoding {
    pub fn named(format: &str) -> Result<Self> {
        match format {
            "parquet" => Ok(Self::Parquet),
            "orc" => Ok(Self::Orc),
            "avro" => Ok(Self::Avro),
            _ => Err(Error::invalid(format!(
                "the file format '{format}' is not supported"
            ))),
        }
    }
}

pub(crate) fn batch_of(
    schema: SchemaRef,
    arrays: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, arrays, &options)
        .map_err(|cause| Error::bad_data(cause.to_string()))
}

/// For a file of which no column is read.
pub(crate) fn no_columns(io: &RelationIo, rows: usize) -> Batches {
    let (size, none) = (io.options().batch_size(), Arc::new(Schema::empty()));
    let batch = move |at| batch_of(none.clone(), Vec::new(), size.min(rows - at));
    stream::iter((0..rows).step_by(size).map(batch)).boxed()
}

/// `batches` must have `rows` rows in all, and `live` a bit for each.
pub(crate) fn live_rows(batches: Batches, file: &File, rows: usize, live: Option<Mask>) -> Batches {
    let (file, mut seen) = (file.clone(), 0);
    let mut select = move |batch: Option<RecordBatch>| {
        let start = seen;
        seen += batch.as_ref().map_or(0, RecordBatch::num_rows);
        if seen > rows || (batch.is_none() && seen < rows) {
            let cause = format!("it does not have the {rows} rows that its manifest says");
            return Err(damaged(&file, cause));
        }
        let (Some(batch), Some(Mask(live))) = (&batch, &live) else {
            return Ok(batch);
        };
        let live = BooleanArray::from(live.slice(start, seen - start));
        (filter_record_batch(batch, &live).map(Some)).map_err(|cause| damaged(&file, cause))
    };
    let ended = batches.map_ok(Some).chain(stream::iter([Ok(None)]));
    (ended.try_filter_map(move |batch| std::future::ready(select(batch)))).boxed()
}
