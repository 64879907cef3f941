//! Writes Parquet, encoding the columns of a row group in parallel within reserved memory.

use std::io::Write;
use std::sync::Arc;

use crate::portable;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, IntervalUnit, Schema, SchemaRef, TimeUnit};
use futures::TryStreamExt;
use futures::future::try_join_all;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::arrow::{ArrowWriter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;
use trawl_resources::{Reservation, Share};

use crate::Rows;
use crate::failure::{Failure, Result};
use crate::with_unique_names;

pub const GROUP_ROWS: usize = 1 << 20;
/// The row groups being written take an eighth of the query's memory, and each up to this.
const GROUP_BYTES: u64 = 128 << 20;
/// A row group is encoded in steps of this fraction; the next is read while one is encoded.
const STEPS: usize = 16;

/// A row group ends at either bound.
#[derive(Clone, Copy)]
pub struct Groups {
    pub rows: usize,
    pub bytes: usize,
    pub compression: Compression,
}

/// The bound on a row group when `files` are written at once, and the memory for them all.
pub fn reserve(memory: &Share, files: usize) -> trawl_resources::Result<(usize, Reservation)> {
    let group_bytes = (memory.limit_bytes() / 8 / files as u64).min(GROUP_BYTES);
    let file_bytes = group_bytes + 3 * group_bytes / STEPS as u64;
    Ok((
        group_bytes as usize,
        memory.try_reserve(file_bytes * files as u64)?,
    ))
}

pub async fn write(
    mut rows: Rows,
    groups: Groups,
    file: impl Write + Send + 'static,
) -> Result<()> {
    let (schema, step_bytes) = (storable_schema(&rows.schema)?, groups.bytes / STEPS);
    let (mut file, factory) = start(file, &schema, groups.compression)?;
    let mut step = read_step(&mut rows, &schema, step_bytes).await?;
    while !step.is_empty() {
        let mut group = RowGroup::new(&factory, &file, schema.fields().len())?;
        while !step.is_empty() && !group.is_full(groups) {
            let left_over = split_off(&mut step, groups.rows - group.rows);
            let next = async {
                match left_over.is_empty() {
                    true => read_step(&mut rows, &schema, step_bytes).await,
                    false => Ok(left_over),
                }
            };
            ((), step) = tokio::try_join!(group.encode(step), next)?;
        }
        file = group.append_to(file).await?;
    }
    spawn_blocking(move || file.close()).await??;
    Ok(())
}

/// Takes away what follows the first `rows`.
fn split_off(step: &mut Vec<RecordBatch>, mut rows: usize) -> Vec<RecordBatch> {
    let mut rest = Vec::new();
    for batch in std::mem::take(step) {
        let kept = rows.min(batch.num_rows());
        step.extend((kept > 0).then(|| batch.slice(0, kept)));
        rest.extend((kept < batch.num_rows()).then(|| batch.slice(kept, batch.num_rows() - kept)));
        rows -= kept;
    }
    rest
}

/// Parquet has no unit of seconds or dates in milliseconds: other readers would see bare integers.
fn storable_schema(schema: &Schema) -> Result<SchemaRef> {
    for column in schema.fields() {
        let alone = Schema::new([column.clone()]);
        let mut parts = alone
            .flattened_fields()
            .into_iter()
            .map(|part| part.data_type());
        if let Some(lacking) = parts.find(|part| {
            matches!(
                part,
                DataType::Union(..) | DataType::Interval(IntervalUnit::MonthDayNano)
            )
        }) {
            let name = column.name();
            let message =
                format!("Parquet has no type for the {lacking} in column \"{name}\"; cast it");
            return Err(Failure::failed(message));
        }
    }
    Ok(portable::unpacked_schema(
        &with_unique_names(schema),
        |leaf| match leaf {
            DataType::Timestamp(TimeUnit::Second, zone) => {
                DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
            }
            DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
            DataType::Date64 => DataType::Date32,
            other => other.clone(),
        },
    ))
}

/// Views are encoded as they are, but the schema stored for readers names plain strings.
fn start<W: Write + Send>(
    file: W,
    schema: &SchemaRef,
    compression: Compression,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .build();
    add_encoded_arrow_schema_to_metadata(&portable::schema(schema), &mut properties);
    let options = ArrowWriterOptions::new()
        .with_properties(properties)
        .with_skip_arrow_metadata(true);
    Ok(
        ArrowWriter::try_new_with_options(file, schema.clone(), options)?
            .into_serialized_writer()?,
    )
}

/// The next batches, enough to be worth a task for each column; none at the end.
async fn read_step(
    rows: &mut Rows,
    schema: &SchemaRef,
    limit_bytes: usize,
) -> Result<Vec<RecordBatch>> {
    let (mut step, mut count, mut bytes) = (Vec::new(), 0, 0);
    while count < GROUP_ROWS / STEPS
        && bytes <= limit_bytes
        && let Some(batch) = rows.batches.try_next().await?
    {
        if batch.num_rows() > 0 {
            let batch = portable::cast(&batch, schema)?;
            count += batch.num_rows();
            bytes += batch.get_array_memory_size();
            step.push(batch);
        }
    }
    Ok(step)
}

struct RowGroup {
    /// For each column of the result, a writer for each of its leaves.
    columns: Vec<Vec<ArrowColumnWriter>>,
    rows: usize,
}

impl RowGroup {
    fn new<W: Write + Send>(
        factory: &ArrowRowGroupWriterFactory,
        file: &SerializedFileWriter<W>,
        count: usize,
    ) -> Result<Self> {
        let mut columns: Vec<_> = (0..count).map(|_| Vec::new()).collect();
        let writers = factory.create_column_writers(file.flushed_row_groups().len())?;
        for (leaf, writer) in writers.into_iter().enumerate() {
            columns[file.schema_descr().get_column_root_idx(leaf)].push(writer);
        }
        Ok(Self { columns, rows: 0 })
    }

    fn is_full(&self, groups: Groups) -> bool {
        let bytes: usize = self
            .columns
            .iter()
            .flatten()
            .map(ArrowColumnWriter::memory_size)
            .sum();
        self.rows >= groups.rows || (self.rows > 0 && bytes >= groups.bytes)
    }

    async fn encode(&mut self, step: Vec<RecordBatch>) -> Result<()> {
        self.rows += step.iter().map(RecordBatch::num_rows).sum::<usize>();
        let step = Arc::new(step);
        let jobs = self
            .columns
            .drain(..)
            .enumerate()
            .map(|(index, mut writers)| {
                let step = step.clone();
                move || {
                    for batch in step.iter() {
                        let leaves =
                            compute_leaves(batch.schema_ref().field(index), batch.column(index))?;
                        writers
                            .iter_mut()
                            .zip(&leaves)
                            .try_for_each(|(writer, leaf)| writer.write(leaf))?;
                    }
                    Ok(writers)
                }
            });
        self.columns = in_parallel(jobs.collect()).await?;
        Ok(())
    }

    async fn append_to<W: Write + Send + 'static>(
        self,
        mut file: SerializedFileWriter<W>,
    ) -> Result<SerializedFileWriter<W>> {
        let jobs = self
            .columns
            .into_iter()
            .flatten()
            .map(|writer| move || Ok(writer.close()?));
        let chunks = in_parallel(jobs.collect()).await?;
        spawn_blocking(move || {
            let mut group = file.next_row_group()?;
            chunks
                .into_iter()
                .try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
            Ok(file)
        })
        .await?
    }
}

async fn in_parallel<T: Send + 'static>(
    jobs: Vec<impl FnOnce() -> Result<T> + Send + 'static>,
) -> Result<Vec<T>> {
    let tasks = jobs
        .into_iter()
        .map(|job| AbortOnDropHandle::new(tokio::spawn(async { job() })));
    try_join_all(tasks).await?.into_iter().collect()
}
