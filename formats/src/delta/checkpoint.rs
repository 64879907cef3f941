//! The actions of a checkpoint or a sidecar in Parquet, where each kind is a column.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, UInt64Type};
use arrow::json::writer::{EncoderOptions, NullableEncoder, make_encoder};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as Physical;
use parquet::schema::types::ColumnDescriptor;
use trawl_resources::{Result, Share};
use trawl_scanner::format::{conform, map_of};
use trawl_scanner::storage::File;

use super::actions::{Actions, DataFile, Texts};
use super::paths::decoded;
use crate::source::{decoding, in_file};

const ADD: &str = "add";
const BATCH_ROWS: usize = 4096;

type Failure = Box<dyn std::error::Error>;

pub(super) fn parse(file: &File, whole: Bytes, memory: &Share) -> Result<Actions> {
    let mut batches = decoding(file, || {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(whole, options)?;
        let schema = builder.parquet_schema();
        let leaves = (0..schema.num_columns()).filter(|at| is_wanted(&schema.column(*at)));
        let wanted = ProjectionMask::leaves(schema, leaves);
        let builder = builder.with_projection(wanted);
        builder.with_batch_size(BATCH_ROWS).build()
    })?;
    let (mut actions, mut reserved) = (Actions::default(), memory.empty());
    while let Some(batch) = decoding(file, || batches.next().transpose())? {
        let before = actions.added.len();
        decoding(file, || take_in(&batch, &mut actions))?;
        let added = actions.added[before..].iter().map(DataFile::memory_bytes);
        reserved.try_grow(added.sum()).map_err(in_file(file))?;
    }
    Ok(actions)
}

/// A checkpoint's `remove` actions cancel nothing: they only wait for a vacuum.
fn is_wanted(leaf: &ColumnDescriptor) -> bool {
    let [action, field, ..] = leaf.path().parts() else {
        return false;
    };
    match (&**action, &**field) {
        // Decoded as nanoseconds, a bound outside 1677 to 2262 would wrap.
        (ADD, "stats_parsed") => leaf.physical_type() != Physical::INT96,
        (ADD, "path" | "size" | "partitionValues" | "stats" | "deletionVector") => true,
        (action, _) => matches!(action, "protocol" | "metaData" | "sidecar"),
    }
}

/// What is rare goes by way of JSON, and so is parsed as a commit's is.
fn take_in(batch: &RecordBatch, actions: &mut Actions) -> Result<(), Failure> {
    let options = EncoderOptions::default();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if field.name() == ADD {
            let add = column.as_struct_opt().ok_or("\"add\" is not a struct")?;
            take_in_files(add, &mut actions.added)?;
        } else if column.null_count() < column.len() {
            let mut encoder = make_encoder(field, column, &options)?;
            for json in (0..column.len()).filter_map(|row| json_at(&mut encoder, row)) {
                actions.extend_from_json(format!("{{\"{}\":{json}}}", field.name()).as_bytes())?;
            }
        }
    }
    Ok(())
}

fn take_in_files(add: &StructArray, files: &mut Vec<DataFile>) -> Result<(), Failure> {
    let column = |name: &str, to: DataType| {
        let stored = add.column_by_name(name);
        stored.map(|stored| conform(stored, &to)).transpose()
    };
    let paths = column("path", DataType::Utf8)?.ok_or("\"add\" has no \"path\"")?;
    let sizes = column("size", DataType::UInt64)?;
    let sizes = sizes.as_ref().map(|it| it.as_primitive::<UInt64Type>());
    let stats = column("stats", DataType::Utf8)?;
    let partitions = column("partitionValues", map_of(DataType::Utf8, DataType::Utf8))?;

    let options = EncoderOptions::default();
    let any: FieldRef = Arc::new(Field::new("", DataType::Null, true));
    let encoder = |name: &str| {
        let stored = add.column_by_name(name);
        (stored.map(|stored| make_encoder(&any, stored, &options))).transpose()
    };
    let (mut parsed_stats, mut vectors) = (encoder("stats_parsed")?, encoder("deletionVector")?);
    for row in (0..add.len()).filter(|row| add.is_valid(*row)) {
        let path = text_at(paths.as_string(), row).ok_or("a file has no path")?;
        let stats = stats.as_ref().and_then(|it| text_at(it.as_string(), row));
        let vector = vectors.as_mut().and_then(|it| json_at(it, row));
        files.push(DataFile {
            path: decoded(path)?,
            size: sizes.and_then(|it| it.is_valid(row).then(|| it.value(row))),
            partition_values: partitions.as_ref().and_then(|it| texts_at(it, row)),
            stats: (stats.map(str::to_owned)).or_else(|| json_at(parsed_stats.as_mut()?, row)),
            deletion_vector: vector.map(|it| serde_json::from_str(&it)).transpose()?,
        });
    }
    Ok(())
}

fn text_at(texts: &StringArray, row: usize) -> Option<&str> {
    texts.is_valid(row).then(|| texts.value(row))
}

fn texts_at(maps: &ArrayRef, row: usize) -> Option<Texts> {
    let maps = maps.as_map();
    let (keys, values) = (maps.keys().as_string::<i32>(), maps.values().as_string());
    let entries = maps.value_offsets()[row] as usize..maps.value_offsets()[row + 1] as usize;
    let entry = |at| (keys.value(at).into(), text_at(values, at).map(Into::into));
    maps.is_valid(row).then(|| entries.map(entry).collect())
}

fn json_at(encoder: &mut NullableEncoder, row: usize) -> Option<String> {
    if encoder.is_null(row) {
        return None;
    }
    let mut json = Vec::new();
    encoder.encode(row, &mut json);
    String::from_utf8(json).ok()
}
