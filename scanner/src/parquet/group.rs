//! Reads one row group: narrows its rows by index and by filter, then decodes what is left.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, RecordBatch, UInt64Array};
use datafusion::error::Result;
use trawl_resources::{Error, Reservation};

use super::column::{Chunks, ColumnDecoder};
use super::fetched::Fetched;
use super::footer::chunk_range;
use super::layout::StoredColumn;
use super::page_index::{PageIndex, page_range, page_rows};
use super::scan::{Input, ParquetScan, SplitFile};
use super::windows::{Source, Window, Windows};
use super::{bloom, statistics};
use crate::error::external;
use crate::filter::{Conditions, Conjunct, Selection, Values, Verdicts};

/// Rows that a condition tests at once.
const FILTER_WINDOW_ROWS: usize = 16 << 10;
/// The most that is decoded for one batch of a sparse selection.
const MAX_WINDOW_ROWS: usize = 128 << 10;
const MAX_WINDOW_BYTES: u64 = 16 << 20;
/// Less than this is fetched without asking whether it could be spared.
const CHEAP_BYTES: u64 = 128 << 10;
/// What decoding a whole chunk adds to its heat; decoding a few rows adds 1. A chunk is cached once
/// it is this hot, so a column that is read once is never copied to the cache.
const FULL_HEAT: u8 = 4;

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub(super) struct GroupScan {
    scan: Arc<ParquetScan>,
    split: usize,
    group: usize,
    rows: usize,
    selection: Selection,
    fetched: Fetched,
    /// The inputs that are decoded in full, from the cache or for a second use.
    whole: Vec<Option<ArrayRef>>,
    memory: Reservation,
}

impl GroupScan {
    pub fn new(scan: Arc<ParquetScan>, split: usize, group: usize, fetched: Fetched) -> Self {
        let rows = scan.splits[split].file.rows_in(group);
        let whole = vec![None; scan.program.inputs.fields().len()];
        let memory = scan.program.memory.empty();
        Self {
            selection: Selection::all(rows),
            scan,
            split,
            group,
            rows,
            fetched,
            whole,
            memory,
        }
    }

    pub async fn run(mut self) -> Result<Batches> {
        let scan = self.scan.clone();
        let conditions = scan.program.filter.current()?;
        if !conditions.conjuncts.is_empty() {
            self.filter(&conditions).await?;
        } else if let Some(limit) = scan.program.fetch.filter(|limit| *limit < self.rows) {
            self.selection = Selection::from_spans(std::iter::once(0..limit), self.rows);
        }
        if self.selection.count() == 0 {
            return Ok(Box::new(std::iter::empty()));
        }
        let outputs = scan.program.output_inputs();
        self.look_up(outputs);
        self.fetch(outputs).await?;
        self.batches(outputs)
    }

    fn split(&self) -> &SplitFile {
        &self.scan.splits[self.split]
    }

    /// Those of `inputs` that must be decoded from the file.
    fn stored<'a>(
        &'a self,
        inputs: &'a [usize],
    ) -> impl Iterator<Item = (usize, &'a StoredColumn)> {
        let undecoded = inputs.iter().filter(|input| self.whole[**input].is_none());
        undecoded.filter_map(|input| Some((*input, self.split().inputs[*input].stored()?)))
    }

    fn stored_bytes(&self, inputs: &[usize]) -> u64 {
        self.stored(inputs)
            .map(|(_, column)| self.split().stored_bytes(self.group, column))
            .sum()
    }

    fn look_up(&mut self, inputs: &[usize]) {
        let cached = |(input, column)| {
            Some((
                input,
                self.scan
                    .caches
                    .columns
                    .get(&self.split().column_key(self.group, column)?)?,
            ))
        };
        for (input, array) in self.stored(inputs).filter_map(cached).collect::<Vec<_>>() {
            self.scan.program.stats.cache_hits.fetch_add(1, Relaxed);
            self.whole[input] = Some(array);
        }
    }

    async fn filter(&mut self, conditions: &Conditions) -> Result<()> {
        let scan = self.scan.clone();
        let tested = tested_inputs(conditions);
        self.look_up(&tested);
        if self.stored(&tested).next().is_some() {
            self.consult_indexes(conditions, &tested).await?;
            if self.selection.count() == 0 {
                return Ok(());
            }
            if !self.split().file.file.is_local() {
                // A second round trip pays only if it may spare much.
                let mut all = [&tested, scan.program.output_inputs()].concat();
                all.sort_unstable();
                all.dedup();
                self.look_up(&all);
                let together =
                    self.stored_bytes(&all) <= 3 * self.stored_bytes(&tested) + 8 * CHEAP_BYTES;
                self.fetch(if together { &all } else { &tested }).await?;
            }
        }

        // A dynamic filter may have tightened during the wait.
        let now = scan.program.filter.current()?;
        if now.generation != conditions.generation && !scan.may_match(self.split, self.group)? {
            self.selection = Selection::all(0);
            return Ok(());
        }
        let conjuncts = self.cheapest_first(&now);
        for (at, conjunct) in conjuncts.iter().enumerate() {
            if self.selection.count() == 0 {
                break;
            }
            self.look_up(&conjunct.inputs);
            self.fetch(&conjunct.inputs).await?;
            let used_again = |input: usize| {
                let later = conjuncts[at + 1..]
                    .iter()
                    .any(|later| later.inputs.contains(&input));
                later
                    || scan.program.output_inputs().contains(&input) && conjunct.pass_rate() > 0.001
            };
            self.decode_whole(&conjunct.inputs, &used_again)?;
            self.apply(conjunct)?;
        }
        Ok(())
    }

    /// Narrows the selection by Bloom filters and page bounds, where that may spare more than it costs.
    async fn consult_indexes(&mut self, conditions: &Conditions, tested: &[usize]) -> Result<()> {
        let (scan, group) = (self.scan.clone(), self.group);
        let (split, metrics) = (&scan.splits[self.split], &scan.program.metrics);
        let worth_bytes = self.stored_bytes(tested).max(CHEAP_BYTES);
        for (input, values) in conditions.pruner.one_of() {
            if let Some(column) = split.inputs[*input].stored()
                && !bloom::may_hold(
                    (&split.file, &scan.reader),
                    group,
                    column,
                    values,
                    worth_bytes,
                )
                .await
                .map_err(external)?
            {
                metrics.row_groups_bloom_pruned.add(1);
                self.selection = Selection::all(0);
                return Ok(());
            }
        }

        // An entry of the offset index takes about ten bytes.
        let has_pages = |leaf: &usize| {
            let chunk = split.file.chunk(group, *leaf);
            chunk.column_index_length().is_some()
                && chunk
                    .offset_index_length()
                    .is_some_and(|length| length > 20)
        };
        let paged = self
            .stored(tested)
            .filter_map(|(input, column)| Some((input, column.flat_leaf().filter(has_pages)?)));
        for (input, leaf) in paged.collect::<Vec<_>>() {
            let index = PageIndex::of(&split.file, &scan.reader)
                .await
                .map_err(external)?;
            let (Some(index), Some(column)) = (index, split.inputs[input].stored()) else {
                break;
            };
            let pages: Vec<_> = page_rows(index.pages(group, leaf), self.rows).collect();
            let bounds = statistics::of_pages(
                &split.file,
                index,
                group,
                column,
                scan.program.inputs.field(input).data_type(),
            );
            let bounds = bounds.filter(|bounds| {
                [bounds.min.len(), bounds.max.len(), bounds.nulls.len()] == [pages.len(); 3]
            });
            let rows = UInt64Array::from_iter_values(pages.iter().map(|page| page.len() as u64));
            let may_match = conditions
                .pruner
                .may_match(&rows, &|asked| bounds.clone().filter(|_| asked == input));
            if may_match.contains(&false) {
                let kept = pages
                    .into_iter()
                    .zip(may_match)
                    .filter(|(_, may_match)| *may_match);
                self.selection = self.selection.and(&Selection::from_spans(
                    kept.map(|(page, _)| page),
                    self.rows,
                ));
            }
        }
        metrics
            .rows_page_pruned
            .add(self.rows - self.selection.count());
        Ok(())
    }

    /// By cost for each row removed. Conditions that may fail stay last, in the order written.
    fn cheapest_first(&self, conditions: &Conditions) -> Vec<Arc<Conjunct>> {
        let rank = |conjunct: &Conjunct| {
            let cost =
                |input: &usize| match (self.split().inputs[*input].stored(), &self.whole[*input]) {
                    (None, _) => 0,
                    (Some(column), Some(_)) => self.split().decoded_bytes(self.group, column) / 8,
                    (Some(column), None) => {
                        self.split().stored_bytes(self.group, column) + self.rows as u64
                    }
                };
            let cost = conjunct.inputs.iter().map(cost).sum::<u64>() as f64;
            if conjunct.fallible {
                f64::INFINITY
            } else {
                cost / (1.001 - conjunct.pass_rate())
            }
        };
        let worthwhile = conditions
            .conjuncts
            .iter()
            .filter(|conjunct| conjunct.is_worth_testing());
        let mut ranked: Vec<_> = worthwhile
            .map(|conjunct| (rank(conjunct), conjunct.clone()))
            .collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().map(|(_, conjunct)| conjunct).collect()
    }

    /// Fetches the pages of `inputs` that hold selected rows.
    async fn fetch(&mut self, inputs: &[usize]) -> Result<()> {
        if self.stored(inputs).next().is_none() {
            return Ok(());
        }
        let (scan, group) = (self.scan.clone(), self.group);
        let file = &scan.splits[self.split].file;
        let spans = self.selection.spans();
        let by_page = !self.is_dense(&spans)
            && self.stored_bytes(inputs) > CHEAP_BYTES
            && scan.program.shortcuts;
        let index = if by_page {
            PageIndex::of(file, &scan.reader).await.map_err(external)?
        } else {
            None
        };

        let mut ranges = Vec::new();
        for (_, column) in self.stored(inputs) {
            for leaf in column.leaves.clone() {
                let chunk = chunk_range(file.chunk(group, leaf));
                let at_hand = || {
                    file.file.is_local()
                        || scan
                            .reader
                            .is_cached(&file.file, std::slice::from_ref(&chunk))
                };
                match index.filter(|_| !(self.is_hot(column) && at_hand())) {
                    None => ranges.push(chunk),
                    Some(index) => ranges.extend(pages_holding(
                        &spans,
                        chunk,
                        index.pages(group, leaf),
                        self.rows,
                    )),
                }
            }
        }
        file.fetch(&scan.reader, &mut self.fetched, ranges)
            .await
            .map_err(external)
    }

    fn is_dense(&self, spans: &[Range<usize>]) -> bool {
        spans.iter().map(Range::len).sum::<usize>() > self.rows / 2
    }

    fn heat(&self, column: &StoredColumn) -> &std::sync::atomic::AtomicU8 {
        let footer = &self.split().file.footer;
        &footer.heat[self.group * footer.layout.parquet.num_columns() + column.leaves.start]
    }

    /// Whether the column has earned a place in the cache, and the cache would take it.
    fn is_hot(&self, column: &StoredColumn) -> bool {
        self.split().file.cache_key.is_some()
            && self.heat(column).load(Relaxed) >= FULL_HEAT
            && self
                .scan
                .caches
                .columns
                .admits(self.split().decoded_bytes(self.group, column))
    }

    fn has_every_page(&self, column: &StoredColumn) -> bool {
        let has = |leaf| {
            self.fetched
                .get(&chunk_range(self.split().file.chunk(self.group, leaf)))
                .is_some()
        };
        column.leaves.clone().all(has)
    }

    /// Decodes in full those of `inputs` that go to the cache or are `used_again`, if memory allows.
    fn decode_whole(&mut self, inputs: &[usize], used_again: &dyn Fn(usize) -> bool) -> Result<()> {
        let scan = self.scan.clone();
        let split = &scan.splits[self.split];
        for &input in inputs {
            let Some(column) = split.inputs[input]
                .stored()
                .filter(|_| self.whole[input].is_none())
            else {
                continue;
            };
            let (is_hot, is_dense) = (self.is_hot(column), self.is_dense(&self.selection.spans()));
            let heat = self.heat(column);
            heat.store(
                heat.load(Relaxed)
                    .saturating_add(if is_dense { FULL_HEAT } else { 1 }),
                Relaxed,
            );

            let bytes = split.decoded_bytes(self.group, column);
            let wanted = (is_hot || is_dense && used_again(input)) && self.has_every_page(column);
            let fits =
                self.memory.bytes().saturating_add(bytes) <= scan.program.memory.limit_bytes() / 16;
            if wanted && fits && self.memory.try_grow(bytes).is_ok() {
                let all = Selection::all(self.rows).spans();
                let array =
                    ColumnDecoder::new(self.chunks(column), &all, self.rows)?.next(self.rows)?;
                if let Some(key) = split.column_key(self.group, column).filter(|_| is_hot) {
                    scan.caches.columns.insert(
                        key,
                        array.clone(),
                        array.get_array_memory_size() as u64,
                    );
                }
                self.whole[input] = Some(array);
            }
        }
        Ok(())
    }

    fn chunks<'a>(&'a self, column: &'a StoredColumn) -> Chunks<'a> {
        let file = &*self.split().file;
        let index = file
            .footer
            .page_index
            .get()
            .and_then(Option::as_ref)
            .filter(|_| !self.has_every_page(column));
        Chunks {
            file,
            group: self.group,
            column,
            fetched: &self.fetched,
            index,
        }
    }

    /// Windows of about `wanted_rows` selected rows.
    fn windows(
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
        let spans = if row_bytes.is_some() {
            selection.spans()
        } else {
            Selection::all(self.rows).spans()
        };
        let spanned_rows: usize = spans.iter().map(Range::len).sum();
        let most_rows = row_bytes.map_or(usize::MAX, |bytes| {
            ((MAX_WINDOW_BYTES / bytes) as usize).clamp(1, MAX_WINDOW_ROWS)
        });
        // A little short, so that a window seldom overflows into a second, tiny batch.
        let sparse_rows =
            (spanned_rows as f64 / selection.count() as f64 * 0.95 * wanted_rows as f64) as usize;
        let window_rows = sparse_rows.max(wanted_rows).min(most_rows);

        let source = |input: &usize| match (&self.split().inputs[*input], &self.whole[*input]) {
            (Input::Constant(value), _) => Ok(Source::Constant(value.clone())),
            (_, Some(array)) => Ok(Source::Whole(array.clone())),
            (Input::Stored(column), None) => Ok(Source::Decoder(Box::new(ColumnDecoder::new(
                self.chunks(column),
                &spans,
                window_rows,
            )?))),
        };
        let sources = inputs.iter().map(source).collect::<Result<_>>()?;
        Ok(Windows::new(sources, selection.clone(), spans, window_rows))
    }

    fn apply(&mut self, conjunct: &Conjunct) -> Result<()> {
        let mut verdicts = Verdicts::default();
        let constant = |input: &usize| match &self.split().inputs[*input] {
            Input::Constant(value) => Some(Values::Constant(value.clone())),
            Input::Stored(_) => None,
        };
        if let Some(constants) = conjunct
            .inputs
            .iter()
            .map(constant)
            .collect::<Option<Vec<_>>>()
        {
            if !conjunct.evaluate(&constants, 1, 1, &mut verdicts)?.value(0) {
                self.selection = Selection::all(0);
            }
            return Ok(());
        }

        // Testing the rows between the selected ones is cheaper than taking them out, unless they are many.
        let is_native = |input: &usize| {
            let wanted = self.scan.program.inputs.field(*input).data_type();
            self.split().inputs[*input]
                .stored()
                .is_none_or(|column| column.data_type == *wanted)
        };
        let before = self.selection.clone();
        let spanned =
            (!before.is_all() && !conjunct.fallible && conjunct.inputs.iter().all(is_native))
                .then(|| Selection::from_spans(before.spans(), self.rows))
                .filter(|spanned| before.count() > spanned.count() / 8);
        let tested = spanned.as_ref().unwrap_or(&before);

        let mut kept = BooleanBufferBuilder::new(tested.count());
        for window in self.windows(&conjunct.inputs, tested, FILTER_WINDOW_ROWS)? {
            let Window { columns, rows } = window?;
            if rows > 0 {
                let columns = self.convertible(&conjunct.inputs, columns)?;
                kept.append_buffer(&conjunct.evaluate(
                    &columns,
                    rows,
                    tested.count(),
                    &mut verdicts,
                )?);
            }
        }
        self.selection = tested.refine(kept.finish());
        if spanned.is_some() {
            self.selection = self.selection.and(&before);
        }
        conjunct.record(before.count(), self.selection.count());
        Ok(())
    }

    /// Converts the columns that this file has as another type, so that a loss names the file.
    fn convertible(&self, inputs: &[usize], mut columns: Vec<Values>) -> Result<Vec<Values>> {
        for (input, values) in inputs.iter().zip(&mut columns) {
            let wanted = self.scan.program.inputs.field(*input);
            if self.split().inputs[*input]
                .stored()
                .is_some_and(|column| column.data_type != *wanted.data_type())
            {
                let converted = values.expand(wanted.data_type(), 0).map_err(|cause| {
                    let (column, file) = (
                        self.scan.program.input_name(*input),
                        self.split().file.file.name(),
                    );
                    external(Error::invalid(format!(
                        "column \"{column}\" of '{file}': {cause}"
                    )))
                });
                *values = Values::Array(converted?);
            }
        }
        Ok(columns)
    }

    fn batches(mut self, outputs: &[usize]) -> Result<Batches> {
        self.decode_whole(outputs, &|_| false)?;
        let batch_rows = self.scan.program.batch_rows;
        let windows = self.windows(outputs, &self.selection, batch_rows)?;
        // From here the decoders and the windows hold what is still needed.
        self.fetched = Fetched::default();
        self.whole.clear();
        let batches = windows
            .filter(|window| !matches!(window, Ok(Window { rows: 0, .. })))
            .flat_map(move |window| {
                let program = &self.scan.program;
                let batch = window
                    .map_err(Into::into)
                    .and_then(|Window { columns, rows }| {
                        program.output(&self.convertible(program.output_inputs(), columns)?, rows)
                    });
                match batch {
                    Ok(batch) => in_pieces(&batch, batch_rows).map(Ok).collect(),
                    Err(error) => vec![Err(error)],
                }
            });
        Ok(Box::new(batches))
    }
}

fn in_pieces(batch: &RecordBatch, most_rows: usize) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows)
        .step_by(most_rows)
        .map(move |start| batch.slice(start, most_rows.min(rows - start)))
}

fn tested_inputs(conditions: &Conditions) -> Vec<usize> {
    let worthwhile = conditions
        .conjuncts
        .iter()
        .filter(|conjunct| conjunct.is_worth_testing());
    let mut inputs: Vec<_> = worthwhile
        .flat_map(|conjunct| conjunct.inputs.iter().copied())
        .collect();
    inputs.sort_unstable();
    inputs.dedup();
    inputs
}

/// The bytes of a chunk's dictionary and of the pages that overlap `spans`, neighbours joined.
fn pages_holding(
    spans: &[Range<usize>],
    chunk: Range<u64>,
    pages: &[parquet::file::page_index::offset_index::PageLocation],
    rows: usize,
) -> Vec<Range<u64>> {
    let mut ranges = Vec::from_iter(pages.first().map(|first| chunk.start..first.offset as u64));
    for (page, rows) in pages.iter().zip(page_rows(pages, rows)) {
        let next = spans.partition_point(|span| span.end <= rows.start);
        if spans.get(next).is_some_and(|span| span.start < rows.end) {
            let page = page_range(page);
            match ranges.last_mut() {
                Some(last) if last.end == page.start => last.end = page.end,
                _ => ranges.push(page),
            }
        }
    }
    ranges
}
