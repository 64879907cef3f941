//! `PARTITION_BY`. Rows gather in memory, and when that is full each partition's become one file. So
//! however many partitions there are, only a few files are open at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;
use trawl_output::{Failure, Rows, portable};
use trawl_resources::{Reservation, Share};
use trawl_scanner::partition_folder;

use super::folder::Folder;
use super::from_output;
use super::groups::{Key, group_rows};
use crate::statement::{FolderOptions, same_name};
use crate::{Error, Result};

/// Rows take a quarter of the query's memory, up to this.
const MOST_HELD_BYTES: u64 = 2 << 30;
/// What a partition takes besides its rows.
const PARTITION_BYTES: usize = 256;
const BATCHES_AHEAD: usize = 4;
const MOST_BATCH_ROWS: u64 = 8192;
const MOST_BATCH_BYTES: u64 = 2 << 20;

pub(super) struct Partitioner {
    keys: Vec<usize>,
    names: Vec<String>,
    /// The columns of the files.
    stored: Vec<usize>,
    schema: SchemaRef,
}

/// A row, by its batch and its place in that.
type Place = (u32, u32);

struct Held {
    batches: Vec<RecordBatch>,
    partitions: BTreeMap<Key, Vec<Place>>,
    memory: Reservation,
}

impl Partitioner {
    /// `None` without `PARTITION_BY`.
    pub fn new(schema: &Schema, options: &FolderOptions) -> Result<Option<Self>> {
        let mut keys = Vec::new();
        for name in &options.partition_by {
            let key = key_column(schema, name).map_err(|error| error.context("PARTITION_BY"))?;
            if keys.contains(&key) {
                return Err(Error::invalid(format!("PARTITION_BY names {name} twice")));
            }
            keys.push(key);
        }
        let is_stored = |column: &usize| options.writes_partition_columns || !keys.contains(column);
        let stored: Vec<_> = (0..schema.fields().len()).filter(is_stored).collect();
        if stored.is_empty() {
            return Err(Error::invalid(
                "PARTITION_BY leaves no column for the files; add WRITE_PARTITION_COLUMNS",
            ));
        }
        let fields: Vec<_> = stored.iter().map(|&at| schema.field(at).clone()).collect();
        Ok((!keys.is_empty()).then(|| Self {
            names: (keys.iter().map(|&at| schema.field(at).name().clone())).collect(),
            schema: portable::unpacked_schema(&Schema::new(fields), Clone::clone),
            keys,
            stored,
        }))
    }

    pub async fn write(self, rows: Rows, folder: &Folder<'_>, open_files: usize) -> Result<()> {
        let (this, memory) = (Arc::new(self), rows.memory);
        let most_bytes = (memory.limit_bytes() / 4).min(MOST_HELD_BYTES);
        let splitter = this.clone();
        let split = move |batch: RecordBatch| {
            let this = splitter.clone();
            in_task(move || {
                let groups = group_rows(&batch.project(&this.keys)?)?;
                let stored = portable::compact(&batch.project(&this.stored)?, &this.schema)?;
                Ok((stored, groups))
            })
        };
        let mut batches = rows
            .batches
            .map_ok(split)
            .try_buffered(BATCHES_AHEAD)
            .boxed();
        let mut held = Held::new(&memory);
        while let Some((batch, groups)) = batches.try_next().await? {
            let is_new = |(key, _): &&(Key, _)| !held.partitions.contains_key(key);
            let bytes = batch.get_array_memory_size()
                + 2 * size_of::<Place>() * batch.num_rows()
                + PARTITION_BYTES * groups.iter().filter(is_new).count();
            let bytes = bytes as u64;
            if held.memory.bytes() + bytes > most_bytes || held.memory.try_grow(bytes).is_err() {
                let full = std::mem::replace(&mut held, Held::new(&memory));
                this.flush(full, (folder, open_files), &memory).await?;
                held.memory.grow(bytes);
            }
            held.add(batch, groups);
        }
        this.flush(held, (folder, open_files), &memory).await
    }

    async fn flush(
        &self,
        held: Held,
        (folder, open_files): (&Folder<'_>, usize),
        memory: &Share,
    ) -> Result<()> {
        let all_rows: usize = held.batches.iter().map(RecordBatch::num_rows).sum();
        let fitting = MOST_BATCH_BYTES * all_rows as u64 / held.memory.bytes().max(1);
        let batch_rows = fitting.clamp(1, MOST_BATCH_ROWS) as usize;
        let batches: Arc<[RecordBatch]> = held.batches.into();
        let file = |(key, places): (Key, Vec<Place>)| {
            let levels = self.names.iter().zip(&key);
            let levels = levels.map(|(name, value)| partition_folder(name, value.as_deref()));
            let subfolder: String = levels.collect();
            let batches = batches.clone();
            let gathered = (0..places.len()).step_by(batch_rows).map(move |start| {
                let places = places[start..places.len().min(start + batch_rows)].to_vec();
                let batches = batches.clone();
                in_task(move || gather(&batches, &places))
            });
            let rows = Rows {
                schema: self.schema.clone(),
                batches: stream::iter(gathered).buffered(2).boxed(),
                memory: memory.clone(),
            };
            async move { folder.add(&subfolder, rows).await }
        };
        let files = stream::iter(held.partitions).map(file);
        files
            .buffer_unordered(open_files)
            .boxed()
            .try_collect()
            .await
    }
}

impl Held {
    fn new(memory: &Share) -> Self {
        Self {
            batches: Vec::new(),
            partitions: BTreeMap::new(),
            memory: memory.empty(),
        }
    }

    fn add(&mut self, batch: RecordBatch, groups: Vec<(Key, Vec<u32>)>) {
        let number = self.batches.len() as u32;
        self.batches.push(batch);
        for (key, rows) in groups {
            let places = self.partitions.entry(key).or_default();
            places.extend(rows.into_iter().map(|row| (number, row)));
        }
    }
}

fn key_column(schema: &Schema, name: &str) -> Result<usize> {
    let fields = schema.fields();
    let mut found = (0..fields.len()).filter(|&at| same_name(fields[at].name(), name));
    match (found.next(), found.next()) {
        (None, _) => Err(Error::invalid(format!("column {name} does not exist"))),
        (Some(_), Some(_)) => Err(Error::invalid(format!("two columns are called {name}"))),
        (Some(at), None) => match fields[at].data_type() {
            kind if kind.is_nested() || kind.is_binary() => Err(Error::invalid(format!(
                "a folder's name cannot hold the values of {name}; cast it to text"
            ))),
            _ => Ok(at),
        },
    }
}

/// Only the batches that `places` name are looked at: a small partition is in few of them.
fn gather(batches: &[RecordBatch], places: &[Place]) -> Result<RecordBatch, Failure> {
    let (mut used, mut indices) = (Vec::new(), Vec::with_capacity(places.len()));
    for run in places.chunk_by(|a, b| a.0 == b.0) {
        indices.extend(run.iter().map(|(_, row)| (used.len(), *row as usize)));
        used.push(&batches[run[0].0 as usize]);
    }
    let batch = interleave_record_batch(&used, &indices)?;
    Ok(portable::compact(&batch, batch.schema_ref())?)
}

/// Starts `work` now, on any thread.
fn in_task<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let task = AbortOnDropHandle::new(tokio::spawn(async { work() }));
    async { (task.await.map_err(Failure::from).flatten()).map_err(from_output) }
}
