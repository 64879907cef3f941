//! Gets a row group's columns: decoded from the cache, or as the pages that hold selected rows.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef};
use datafusion::error::Result;
use parquet::file::page_index::offset_index::PageLocation;

use super::{CHEAP_BYTES, GroupScan};
use crate::error::external;
use crate::parquet::Decoded;
use crate::parquet::footer::chunk_range;
use crate::parquet::layout::StoredColumn;
use crate::parquet::page_index::{PageIndex, page_range, page_rows};

/// What decoding most of a chunk adds to its heat; decoding a few rows adds 1. A chunk is cached
/// once it is this hot, so a column that is read once is never copied to the cache. A full cache
/// asks for many times more: packing data that does not fit would only slow every query.
const FULL_HEAT: u8 = 8;

impl GroupScan {
    pub(super) fn look_up(&mut self, inputs: &[usize]) {
        let (split, program) = (&self.scan.splits[self.split], &self.scan.program);
        for &input in inputs {
            if self.whole[input].is_none()
                && let Some(column) = split.inputs[input].stored()
                && let Some(array) = split
                    .column_key(self.group, column)
                    .and_then(|key| self.scan.caches.decoded.get(&key)?.column())
            {
                program.stats.cache_hits.fetch_add(1, Relaxed);
                program.metrics.columns_cached.add(1);
                self.whole[input] = Some(array);
            }
        }
    }

    pub(super) async fn fetch(&mut self, inputs: &[usize]) -> Result<()> {
        let lacking = || {
            self.stored(inputs)
                .filter(|(_, column)| !self.has_selected_pages(column))
        };
        if self.selection.count() == 0 || lacking().next().is_none() {
            return Ok(());
        }
        let (scan, group) = (self.scan.clone(), self.group);
        let file = &scan.splits[self.split].file;
        let by_page = scan.program.shortcuts
            && self.stored_bytes(inputs) > CHEAP_BYTES
            && !self.selection.is_dense();
        let index = if by_page {
            PageIndex::of(file, &scan.reader).await.map_err(external)?
        } else {
            None
        };

        let mut ranges = Vec::new();
        for (_, column) in lacking() {
            for leaf in column.leaves.clone() {
                let chunk = chunk_range(file.chunk(group, leaf));
                // Filling the cache is never worth a request.
                let at_hand = || {
                    file.file.is_local()
                        || scan
                            .reader
                            .is_cached(&file.file, std::slice::from_ref(&chunk))
                };
                match index.filter(|_| !(self.is_hot(column) && at_hand())) {
                    None => ranges.push(chunk),
                    Some(index) => ranges.extend(pages_holding(
                        self.selection.spans(),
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

    fn has_selected_pages(&self, column: &StoredColumn) -> bool {
        let file = &self.split().file;
        let by_index = |index: &PageIndex| {
            let ranges = |leaf| {
                pages_holding(
                    self.selection.spans(),
                    chunk_range(file.chunk(self.group, leaf)),
                    index.pages(self.group, leaf),
                    self.rows,
                )
            };
            column
                .leaves
                .clone()
                .flat_map(ranges)
                .all(|range| self.fetched.holds(&range))
        };
        self.has_every_page(column)
            || file
                .footer
                .page_index
                .get()
                .and_then(Option::as_ref)
                .is_some_and(by_index)
    }

    pub(super) fn has_every_page(&self, column: &StoredColumn) -> bool {
        column.leaves.clone().all(|leaf| {
            self.fetched
                .holds(&chunk_range(self.split().file.chunk(self.group, leaf)))
        })
    }

    fn heat(&self, column: &StoredColumn) -> &AtomicU8 {
        let footer = &self.split().file.footer;
        &footer.heat[self.group * footer.layout.parquet.num_columns() + column.leaves.start]
    }

    /// Notes that the selected rows of `column` are being decoded.
    pub(super) fn warm(&self, column: &StoredColumn) {
        let (heat, more) = (
            self.heat(column),
            if self.selection.is_dense() {
                FULL_HEAT
            } else {
                1
            },
        );
        heat.store(heat.load(Relaxed).saturating_add(more), Relaxed);
    }

    /// Whether the column has earned a place in the cache, and the cache would take it.
    pub(super) fn is_hot(&self, column: &StoredColumn) -> bool {
        let (cache, heat) = (&self.scan.caches.decoded, self.heat(column).load(Relaxed));
        if self.split().file.cache_key.is_none() || heat < FULL_HEAT {
            return false;
        }
        let bytes = self.split().decoded_bytes(self.group, column);
        // Spread over the row groups, so that no one query pays for them all.
        let displacing_heat = FULL_HEAT * (12 + (self.split().ordinal(self.group) % 16) as u8);
        cache.admits(bytes) && (cache.has_room(bytes) || heat >= displacing_heat)
    }

    /// Offers a decoded column to the cache. If it is refused or evicted, it must earn its place again.
    pub(super) fn cache(&self, column: &StoredColumn, array: &ArrayRef) {
        if let Some(key) = self.split().column_key(self.group, column) {
            self.scan.caches.decoded.insert(
                key,
                Decoded::Column(array.clone()),
                array.get_array_memory_size() as u64,
            );
            self.heat(column).store(0, Relaxed);
        }
    }
}

/// The bytes of a chunk's dictionary and of the pages that overlap `spans`, neighbours joined.
fn pages_holding(
    spans: &[Range<usize>],
    chunk: Range<u64>,
    pages: &[PageLocation],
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
