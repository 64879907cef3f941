//! Makes one row of each timestamp from pages that overlap.

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::interleave;
use arrow::datatypes::DataType::{BinaryView, Utf8View};
use arrow::error::ArrowError;

/// Rows of one device, with ascending times.
pub(super) struct Block {
    pub times: ScalarBuffer<i64>,
    /// The fields asked for that have any value here, each after its slot.
    pub fields: Vec<(usize, ArrayRef)>,
}

impl Block {
    pub fn field(&self, slot: usize) -> Option<&ArrayRef> {
        let at = self.fields.binary_search_by_key(&slot, |(slot, _)| *slot);
        Some(&self.fields[at.ok()?].1)
    }

    /// The pages that its text and bytes keep in memory.
    pub fn text_bytes(&self) -> u64 {
        let views = self
            .fields
            .iter()
            .filter(|(_, array)| matches!(array.data_type(), Utf8View | BinaryView));
        views
            .map(|(_, array)| array.get_buffer_memory_size() as u64)
            .sum()
    }

    /// Removes and returns the first rows, for as long as their times satisfy `is_taken`.
    pub fn take_while(&mut self, is_taken: impl Fn(&i64) -> bool) -> Self {
        let (taken, all) = (self.times.partition_point(is_taken), self.times.len());
        let rest = self.slice(taken, all - taken);
        match std::mem::replace(self, rest) {
            whole if taken == all => whole,
            whole => whole.slice(0, taken),
        }
    }

    fn slice(&self, start: usize, rows: usize) -> Self {
        let fields = self.fields.iter().filter(|_| rows > 0);
        Self {
            times: self.times.slice(start, rows),
            fields: fields
                .map(|(slot, array)| (*slot, array.slice(start, rows)))
                .collect(),
        }
    }
}

/// Each field of each row has the value of the last of `blocks` in which it is not NULL.
/// There is at least one block.
pub(super) fn merge(mut blocks: Vec<Block>) -> Result<Block, ArrowError> {
    if blocks.len() == 1 {
        return Ok(blocks.remove(0));
    }
    let mut times = blocks[0].times.clone();
    if blocks[1..].iter().any(|block| block.times != times) {
        let mut all = blocks
            .iter()
            .map(|block| &*block.times)
            .collect::<Vec<_>>()
            .concat();
        // The stable sort finds the runs, and only merges them.
        all.sort();
        all.dedup();
        times = all.into();
    }
    let mut versions = Vec::new();
    for block in &blocks {
        versions.extend(
            block
                .fields
                .iter()
                .map(|(slot, array)| (*slot, &*block.times, array)),
        );
    }
    versions.sort_by_key(|(slot, ..)| *slot);
    let fields = versions.chunk_by(|a, b| a.0 == b.0);
    let fields = fields.map(|versions| Ok((versions[0].0, newest(versions, &times)?)));
    let fields = fields.collect::<Result<_, ArrowError>>()?;
    Ok(Block { times, fields })
}

fn newest(versions: &[(usize, &[i64], &ArrayRef)], times: &[i64]) -> Result<ArrayRef, ArrowError> {
    let (_, _, last) = versions[versions.len() - 1];
    if last.len() == times.len() && (versions.len() == 1 || last.null_count() == 0) {
        return Ok(last.clone());
    }
    let null = new_null_array(last.data_type(), 1);
    let (mut arrays, mut picks) = (vec![&*null], vec![(0, 0); times.len()]);
    for (_, own_times, array) in versions {
        let (nulls, mut at) = (array.nulls(), 0);
        for (row, time) in own_times.iter().enumerate() {
            while times[at] < *time {
                at += 1;
            }
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                picks[at] = (arrays.len(), row);
            }
        }
        arrays.push(array.as_ref());
    }
    interleave(&arrays, &picks)
}
