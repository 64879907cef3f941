//! Equality deletes: the keys that they delete, and the rows of a data file that are left.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::hash_utils::RandomState;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use trawl_resources::{Error, Reservation, Result};
use trawl_scanner::format::{Mask, RelationIo, WireBatch};

use super::data_file::DataFile;
use crate::bitmaps::reserved_mask;
use crate::source::{decoding, in_file};

const READS_IN_FLIGHT: usize = 32;
/// What a key takes besides its own bytes: a slot in a table that may have just doubled, and a header.
const KEY_OVERHEAD_BYTES: usize = 72;

/// Delete files that match on the same columns.
#[derive(Serialize, Deserialize)]
pub(super) struct Group {
    /// No rows. A field inside a struct comes with the structs around it.
    pub columns: WireBatch,
    /// With their sequence numbers.
    pub files: Vec<(DataFile, i64)>,
}

/// All that a [`Group`] deletes. One lookup for each row serves any number of delete files.
pub(super) struct DeletedKeys {
    columns: SchemaRef,
    converter: RowConverter,
    /// The sequence number of each key's last delete.
    sequences: HashMap<Box<[u8]>, i64, RandomState>,
    memory: Reservation,
}

/// The field that a column's structs lead to, which is NULL where any of them is.
fn leaf(column: &ArrayRef) -> ArrayRef {
    let inner = column.as_struct_opt().and_then(|it| it.flatten().1.pop());
    inner.map_or_else(|| column.clone(), |inner| leaf(&inner))
}

fn leaf_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Struct(fields) if let Some(last) = fields.last() => leaf_type(last.data_type()),
        _ => data_type,
    }
}

impl DeletedKeys {
    pub async fn read(io: RelationIo, group: Arc<Group>) -> Result<Arc<Self>> {
        let columns = group.columns.0.schema();
        let fields = columns.fields().iter();
        let fields = fields.map(|it| SortField::new(leaf_type(it.data_type()).clone()));
        let converter = RowConverter::new(fields.collect());
        let mut keys = Self {
            converter: converter.map_err(|cause| Error::bad_data(cause.to_string()))?,
            sequences: HashMap::default(),
            memory: io.memory().empty(),
            columns: columns.clone(),
        };
        let opened = group.files.iter().map(|(file, _)| file.read(&io, &columns));
        let mut opened = stream::iter(opened.collect::<Vec<_>>()).buffered(READS_IN_FLIGHT);
        for (stored, sequence) in &group.files {
            let Some(mut batches) = opened.try_next().await? else {
                break;
            };
            while let Some(batch) = batches.try_next().await? {
                let rows = keys.rows(stored, &batch)?;
                keys.add(&rows, *sequence).map_err(in_file(&stored.file))?;
            }
        }
        Ok(Arc::new(keys))
    }

    fn rows(&self, stored: &DataFile, batch: &RecordBatch) -> Result<Rows> {
        let leaves: Vec<_> = batch.columns().iter().map(leaf).collect();
        decoding(&stored.file, || self.converter.convert_columns(&leaves))
    }

    fn add(&mut self, rows: &Rows, sequence: i64) -> Result<()> {
        let mut bytes = 0;
        for key in rows.iter().map(|row| row.data()) {
            match self.sequences.get_mut(key) {
                Some(last) => *last = sequence.max(*last),
                None => {
                    self.sequences.insert(key.into(), sequence);
                    bytes += key.len() + KEY_OVERHEAD_BYTES;
                }
            }
        }
        let grown = self.memory.try_grow(bytes as u64);
        grown.map_err(|error| error.context("the table's equality deletes do not fit in memory"))
    }

    /// The rows of `data`, whose sequence number is `sequence`, that are in `live` and are not deleted.
    /// `data` maps the columns of the group, and has no mask.
    pub async fn apply(
        &self,
        io: &RelationIo,
        (data, sequence): (&DataFile, i64),
        live: Option<Mask>,
    ) -> Result<Mask> {
        let reserved = io.memory().try_reserve(data.rows.div_ceil(8) as u64);
        let reserved = reserved.map_err(in_file(&data.file))?;
        let mut kept = BooleanBufferBuilder::new(data.rows);
        let mut batches = data.read(io, &self.columns).await?;
        while let Some(batch) = batches.try_next().await? {
            for row in &self.rows(data, &batch)? {
                kept.append((self.sequences.get(row.data())).is_none_or(|last| *last <= sequence));
            }
        }
        let kept = match live {
            Some(Mask(live)) => &kept.finish() & &live,
            None => kept.finish(),
        };
        Ok(reserved_mask(&kept, reserved))
    }
}
