//! The parts of a file that a split has in memory.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

/// Pieces by their offset. None lies wholly inside another.
#[derive(Clone, Default)]
pub(super) struct Fetched(BTreeMap<u64, Bytes>);

impl Fetched {
    pub fn insert(&mut self, offset: u64, bytes: Bytes) {
        let end = offset + bytes.len() as u64;
        if !self.holds(&(offset..end)) {
            let inside = self
                .0
                .range(offset..end)
                .filter(|(start, piece)| *start + piece.len() as u64 <= end);
            for start in inside.map(|(start, _)| *start).collect::<Vec<_>>() {
                self.0.remove(&start);
            }
            self.0.insert(offset, bytes);
        }
    }

    pub fn get(&self, range: &Range<u64>) -> Option<Bytes> {
        let mut rest = self.from(range.start)?;
        let length = (range.end - range.start) as usize;
        (length <= rest.len()).then(|| rest.split_to(length))
    }

    pub fn holds(&self, range: &Range<u64>) -> bool {
        let nearest = self.0.range(..=range.start).next_back();
        range.is_empty()
            || nearest.is_some_and(|(start, piece)| start + piece.len() as u64 >= range.end)
    }

    /// The pieces that overlap any of `ranges`.
    pub fn overlapping(&self, ranges: impl Iterator<Item = Range<u64>>) -> Self {
        let pieces = ranges.flat_map(|range| {
            let before_end = self.0.range(..range.end).rev();
            before_end.take_while(move |(start, piece)| *start + piece.len() as u64 > range.start)
        });
        Self(
            pieces
                .map(|(start, piece)| (*start, piece.clone()))
                .collect(),
        )
    }

    fn from(&self, offset: u64) -> Option<Bytes> {
        let (start, piece) = self.0.range(..=offset).next_back()?;
        let skipped = (offset - start) as usize;
        (skipped <= piece.len()).then(|| piece.slice(skipped..))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0
            .last_key_value()
            .map_or(0, |(start, piece)| start + piece.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let rest = self.from(start).map(Buf::reader);
        rest.ok_or_else(|| ParquetError::General("a page lies outside its column chunk".into()))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let range = start..start.saturating_add(length as u64);
        self.get(&range)
            .ok_or(ParquetError::NeedMoreDataRange(range))
    }
}
