//! Turns a row group's fetched columns into arrays: whole, or a window at a time.

use std::ops::Range;
use std::sync::Arc;

use datafusion::error::Result;
use trawl_resources::Error;

use super::GroupScan;
use crate::error::external;
use crate::filter::{Selection, Values};
use crate::packed::for_cache;
use crate::parquet::column::{Chunks, ColumnDecoder, DecodedSpans};
use crate::parquet::footer::chunk_range;
use crate::parquet::layout::StoredColumn;
use crate::parquet::locate::Input;
use crate::parquet::windows::{Source, Windows};

/// The most that is decoded for one batch of a sparse selection.
const MAX_WINDOW_ROWS: usize = 128 << 10;
const MAX_WINDOW_BYTES: u64 = 16 << 20;

impl GroupScan {
    /// Decodes and keeps those of `inputs` that go to the cache or are `used_again`, if memory allows.
    pub(super) fn decode_to_keep(
        &mut self,
        inputs: &[usize],
        used_again: &dyn Fn(usize) -> bool,
    ) -> Result<()> {
        let scan = self.scan.clone();
        let split = &scan.splits[self.split];
        for &input in inputs {
            let Some(column) = split.inputs[input]
                .stored()
                .filter(|_| self.whole[input].is_none())
            else {
                continue;
            };
            let is_hot = self.is_hot(column);
            self.warm(column);
            let bytes = split.decoded_bytes(self.group, column);
            let wanted = (is_hot || used_again(input) && self.selection.is_dense())
                && self.has_every_page(column);
            if wanted && self.reserve_to_keep(bytes) {
                let all = Selection::all(self.rows);
                let mut array = self
                    .decoder(column, all.spans(), self.rows)?
                    .next(all.spans())?;
                if is_hot {
                    array = for_cache(&array)?;
                    self.cache(column, &array);
                }
                self.whole[input] = Some(array);
            } else if used_again(input) && !self.partial.contains_key(&input) {
                self.keep_spans(input, column, bytes)?;
            }
        }
        Ok(())
    }

    /// A selection only narrows, so the spans of any later one lie within these.
    fn keep_spans(&mut self, input: usize, column: &Arc<StoredColumn>, bytes: u64) -> Result<()> {
        let selection = self.selection.clone();
        let spans = selection.spans();
        let rows: usize = spans.iter().map(Range::len).sum();
        if self.scan.program.shortcuts
            && !selection.is_dense()
            && self.reserve_to_keep(bytes.div_ceil(self.rows as u64).saturating_mul(rows as u64))
        {
            let array = self.decoder(column, spans, rows)?.next(spans)?;
            let decoded = Arc::new(DecodedSpans::new(spans, array));
            self.partial.insert(input, decoded);
        }
        Ok(())
    }

    fn reserve_to_keep(&mut self, bytes: u64) -> bool {
        self.memory.bytes().saturating_add(bytes) <= self.scan.program.memory.limit_bytes() / 16
            && self.memory.try_grow(bytes).is_ok()
    }

    fn decoder(
        &self,
        column: &Arc<StoredColumn>,
        spans: &[Range<usize>],
        window_rows: usize,
    ) -> Result<ColumnDecoder> {
        let file = self.split().file.clone();
        let ranges = column
            .leaves
            .clone()
            .map(|leaf| chunk_range(file.chunk(self.group, leaf)));
        let fetched = Arc::new(self.fetched.overlapping(ranges));
        let chunks = Chunks {
            group: self.group,
            column: column.clone(),
            by_index: !self.has_every_page(column),
            fetched,
            file,
        };
        Ok(ColumnDecoder::new(chunks, spans, window_rows)?)
    }

    /// Windows of about `wanted_rows` selected rows.
    pub(super) fn windows(
        &self,
        inputs: &[usize],
        selection: &Selection,
        wanted_rows: usize,
    ) -> Result<Windows> {
        let decoded = self
            .stored(inputs)
            .map(|(_, column)| self.split().decoded_bytes(self.group, column));
        let row_bytes = decoded
            .reduce(u64::saturating_add)
            .map(|bytes| bytes / self.rows as u64 + 1);
        let all = Selection::all(self.rows);
        let spans = if row_bytes.is_some() { selection } else { &all }
            .spans()
            .to_vec();
        let spanned_rows: usize = spans.iter().map(Range::len).sum();
        let most_rows = row_bytes.map_or(usize::MAX, |bytes| {
            ((MAX_WINDOW_BYTES / bytes) as usize).clamp(1, MAX_WINDOW_ROWS)
        });
        // A little short, so that a window seldom overflows into a second, tiny batch.
        let sparse_rows =
            (spanned_rows as f64 / selection.count() as f64 * 0.95 * wanted_rows as f64) as usize;
        let window_rows = sparse_rows
            .max(wanted_rows)
            .min(most_rows)
            .min(spanned_rows);

        let source = |input: &usize| match (&self.split().inputs[*input], &self.whole[*input]) {
            (Input::Constant(value), _) => Ok(Source::Constant(value.clone())),
            (_, Some(array)) => Ok(Source::Whole(array.clone())),
            _ if let Some(spans) = self.partial.get(input) => Ok(Source::Decoder(Box::new(
                ColumnDecoder::Decoded(spans.clone()),
            ))),
            (Input::Stored(column), None) => Ok(Source::Decoder(Box::new(self.decoder(
                column,
                &spans,
                window_rows,
            )?))),
        };
        let sources = inputs.iter().map(source).collect::<Result<_>>()?;
        Ok(Windows::new(sources, selection.clone(), spans, window_rows))
    }

    /// Whether this file has `input` as the relation's type.
    pub(super) fn is_native(&self, input: usize) -> bool {
        let wanted = self.scan.program.inputs.field(input).data_type();
        self.split().inputs[input]
            .stored()
            .is_none_or(|column| column.data_type == *wanted && column.shape.is_none())
    }

    /// Converts the columns that this file has as another type, so that a loss names the file.
    pub(super) fn convertible(
        &self,
        inputs: &[usize],
        mut columns: Vec<Values>,
    ) -> Result<Vec<Values>> {
        let program = &self.scan.program;
        for (&input, values) in inputs
            .iter()
            .zip(&mut columns)
            .filter(|(input, _)| !self.is_native(**input))
        {
            let (Values::Array(array), Some(column)) =
                (&*values, self.split().inputs[input].stored())
            else {
                continue;
            };
            let as_stored = crate::schema::conform(array, &column.data_type);
            let wanted = program.inputs.field(input).data_type();
            let converted = as_stored.and_then(|array| match &column.shape {
                Some(shape) => shape.apply(&array, wanted),
                None => crate::schema::conform(&array, wanted),
            });
            *values = Values::Array(converted.map_err(|cause| {
                let (column, file) = (program.input_name(input), self.split().file.file.name());
                external(Error::invalid(format!(
                    "column \"{column}\" of '{file}': {cause}"
                )))
            })?);
        }
        Ok(columns)
    }
}
