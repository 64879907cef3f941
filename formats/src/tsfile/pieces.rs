//! A split's rows as the scan takes them: large pages as they are, and small ones gathered.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, DictionaryArray, Int32Array, StringViewArray, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::Field;
use arrow::error::ArrowError;
use trawl_resources::{Error, Result};
use trawl_scanner::format::{Piece, Values, Wanted};

use super::arrays;
use super::columns::TIME;
use super::device::{Decoded, DeviceRows};
use super::merge::Block;
use super::splits::{Fetched, Fields, Splits};

/// Fewer rows are not worth a batch of their own.
const FEW_ROWS: usize = 2048;

/// A block, after the place of its device in the split.
type Placed = (usize, Block);

pub(super) struct Reading {
    splits: Arc<Splits>,
    split: usize,
    wanted: Wanted,
    fields: Fields,
    fetched: Fetched,
    memory: Decoded,
    /// How many of the split's devices have been begun, and the last of those.
    begun: usize,
    device: Option<DeviceRows>,
    /// A large block that waits for the small ones before it.
    waiting: Option<Placed>,
}

impl Reading {
    pub fn new(
        (splits, split): (Arc<Splits>, usize),
        wanted: Wanted,
        (fields, fetched): (Fields, Fetched),
        covered_bytes: u64,
    ) -> Self {
        let memory = Decoded {
            covered_bytes,
            beyond: wanted.io.memory().empty(),
        };
        Self {
            splits,
            split,
            wanted,
            fields,
            fetched,
            memory,
            begun: 0,
            device: None,
            waiting: None,
        }
    }

    pub fn next_piece(&mut self) -> Result<Option<Piece>> {
        let (mut blocks, mut rows, mut text_bytes) = (Vec::new(), 0, 0);
        while rows < FEW_ROWS
            && text_bytes < self.memory.covered_bytes
            && let Some((part, block)) = self.next_block()?
        {
            if rows > 0 && block.times.len() >= FEW_ROWS {
                self.waiting = Some((part, block));
                break;
            }
            rows += block.times.len();
            text_bytes += block.text_bytes();
            blocks.push((part, block));
        }
        if blocks.is_empty() {
            return Ok(None);
        }
        let columns = self.wanted.columns.fields().iter();
        let columns = columns
            .map(|column| self.column(column, &blocks))
            .collect::<Result<_, _>>();
        let columns =
            columns.map_err(|error| Error::bug("cannot gather rows").with_source(error))?;
        Ok(Some(Piece::Rows { columns, rows }))
    }

    fn next_block(&mut self) -> Result<Option<Placed>> {
        if let Some(waiting) = self.waiting.take() {
            return Ok(Some(waiting));
        }
        loop {
            if let Some(device) = &mut self.device
                && let Some(block) = device.next(&self.fields, &mut self.memory)?
            {
                return Ok(Some((self.begun - 1, block)));
            }
            let Some(part) = self.splits.splits[self.split].get(self.begun) else {
                return Ok(None);
            };
            let time = self.wanted.columns.fields().find(TIME);
            self.device = Some(DeviceRows::new(
                part,
                (&self.splits.files, &self.fetched, &self.fields),
                (
                    &self.wanted.predicate,
                    time.map(|(_, time)| time.data_type()),
                ),
            )?);
            self.begun += 1;
        }
    }

    fn column(&self, column: &Field, blocks: &[Placed]) -> Result<Values, ArrowError> {
        let (name, data_type) = (column.name(), column.data_type());
        if let Some(nth) = self.splits.tags.iter().position(|tag| tag == name) {
            return Ok(self.tag(nth, blocks));
        }
        let blocks = blocks.iter().map(|(_, block)| block);
        let Some(slot) = self.fields.slot(name) else {
            let times = match &blocks.map(|block| &block.times).collect::<Vec<_>>()[..] {
                [only] => (*only).clone(),
                many => many
                    .iter()
                    .map(|times| &times[..])
                    .collect::<Vec<_>>()
                    .concat()
                    .into(),
            };
            return arrays::times(times, data_type).map(Values::Array);
        };
        if blocks.clone().all(|block| block.field(slot).is_none()) {
            return Ok(Values::Constant(new_null_array(data_type, 1)));
        }
        let or_null = |block: &Block| {
            (block.field(slot).cloned())
                .unwrap_or_else(|| new_null_array(data_type, block.times.len()))
        };
        let arrays: Vec<ArrayRef> = blocks.map(or_null).collect();
        concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map(Values::Array)
    }

    fn tag(&self, nth: usize, blocks: &[Placed]) -> Values {
        let of = |(part, _): &Placed| self.splits.splits[self.split][*part].tag(nth);
        let first = of(&blocks[0]);
        if blocks.iter().all(|block| of(block) == first) {
            return Values::Constant(Arc::new(StringViewArray::from(vec![first])));
        }
        let (mut values, mut places, mut keys) = (Vec::new(), HashMap::new(), Vec::new());
        for block in blocks {
            let key = of(block).map_or(-1, |value| {
                *places.entry(value).or_insert_with(|| {
                    values.push(value);
                    values.len() as i32 - 1
                })
            });
            keys.extend(repeat_n(key, block.1.times.len()));
        }
        let keys: Int32Array = match keys.contains(&-1) {
            true => keys
                .into_iter()
                .map(|key| (key >= 0).then_some(key))
                .collect(),
            false => keys.into(),
        };
        Values::Array(Arc::new(DictionaryArray::new(
            keys,
            Arc::new(StringViewArray::from(values)),
        )))
    }
}
