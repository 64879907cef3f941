//! Converts results to layouts that any Arrow reader opens.
//!
//! The engine's strings are views into large shared buffers, and its dictionaries differ from batch
//! to batch. Written out as they are, they would carry bytes that are no part of the result.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions,
    UInt64Array,
};
use arrow::compute::{CastOptions, cast_with_options, take, take_record_batch};
use arrow::datatypes::{ByteViewType, DataType, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;

/// The schema that leaves the process: no views, dictionaries or run ends.
pub fn schema(schema: &Schema) -> SchemaRef {
    unpacked_schema(schema, |leaf| match leaf {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        other => other.clone(),
    })
}

/// The schema without dictionaries, run ends, list views and narrow decimals, and with every other
/// type that has no children passed through `leaf`.
pub fn unpacked_schema(schema: &Schema, leaf: fn(&DataType) -> DataType) -> SchemaRef {
    let fields: Vec<_> = schema
        .fields()
        .iter()
        .map(|field| unpacked_field(field, leaf))
        .collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

fn unpacked_field(field: &FieldRef, leaf: fn(&DataType) -> DataType) -> FieldRef {
    Arc::new(
        field
            .as_ref()
            .clone()
            .with_data_type(unpacked_type(field.data_type(), leaf)),
    )
}

fn unpacked_type(data_type: &DataType, leaf: fn(&DataType) -> DataType) -> DataType {
    use DataType::*;
    let child = |field| unpacked_field(field, leaf);
    match data_type {
        Dictionary(_, values) => unpacked_type(values, leaf),
        RunEndEncoded(_, values) => unpacked_type(values.data_type(), leaf),
        List(item) | ListView(item) => List(child(item)),
        LargeList(item) | LargeListView(item) => LargeList(child(item)),
        FixedSizeList(item, size) => FixedSizeList(child(item), *size),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        Map(entries, sorted) => Map(child(entries), *sorted),
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        other => leaf(other),
    }
}

/// Casts `batch` to `schema`. A value that does not fit is an error, never a NULL.
pub fn cast(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let columns = (batch.columns().iter().zip(schema.fields()))
        .map(|(column, field)| cast_with_options(column, field.data_type(), &strict))
        .collect::<Result<_, _>>()?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns, &rows)
}

/// As [`cast`], for a batch that is to be kept: it lets go of buffers that are mostly others' rows.
pub fn compact(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let compact = |column: &ArrayRef| {
        let mut column = column.clone();
        if column.get_buffer_memory_size() > 2 * column.to_data().get_slice_memory_size()? {
            let all = UInt64Array::from_iter_values(0..column.len() as u64);
            column = take(&column, &all, None)?;
        }
        Ok::<_, ArrowError>(match column.data_type() {
            DataType::Utf8View => compact_views(column.as_string_view()),
            DataType::BinaryView => compact_views(column.as_binary_view()),
            _ => column,
        })
    };
    let columns = cast(batch, schema)?;
    let columns = columns
        .columns()
        .iter()
        .map(compact)
        .collect::<Result<_, _>>()?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns, &rows)
}

fn compact_views<T: ByteViewType>(views: &GenericByteViewArray<T>) -> ArrayRef {
    let held: usize = views.data_buffers().iter().map(|it| it.capacity()).sum();
    match held > 2 * views.total_buffer_bytes_used() {
        true => Arc::new(views.gc()),
        false => Arc::new(views.clone()),
    }
}

/// Casts `batch` to a schema made by [`schema`], in as many parts as 32-bit offsets need.
pub fn batches(batch: &RecordBatch, schema: &SchemaRef) -> Result<Vec<RecordBatch>, ArrowError> {
    batches_within(batch, schema, i32::MAX as usize)
}

fn batches_within(
    batch: &RecordBatch,
    schema: &SchemaRef,
    limit_bytes: usize,
) -> Result<Vec<RecordBatch>, ArrowError> {
    if batch
        .columns()
        .iter()
        .all(|column| viewed_bytes(&column.to_data()) <= limit_bytes)
    {
        return Ok(vec![cast(batch, schema)?]);
    }
    let rows = batch.num_rows() as u64;
    if rows <= 1 {
        return Err(ArrowError::CastError(
            "one value holds more than 2 GB of text".into(),
        ));
    }
    let mut parts = Vec::new();
    for half in [0..rows / 2, rows / 2..rows] {
        // A slice of a list would keep all of the list's items.
        let half = take_record_batch(batch, &UInt64Array::from_iter_values(half))?;
        parts.extend(batches_within(&half, schema, limit_bytes)?);
    }
    Ok(parts)
}

fn viewed_bytes(data: &ArrayData) -> usize {
    match data.data_type() {
        // The low 32 bits of a view are its length.
        DataType::Utf8View | DataType::BinaryView => data.buffer::<u128>(0)[..data.len()]
            .iter()
            .map(|view| *view as u32 as usize)
            .sum(),
        _ => data.child_data().iter().map(viewed_bytes).sum(),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ListBuilder, StringViewArray, StringViewBuilder};

    use super::*;

    #[test]
    fn a_slice_of_views_leaves_its_neighbours_behind() {
        let strings: StringViewArray = (0..1000).map(|n| Some(format!("{n:040}"))).collect();
        let column = Arc::new(strings.slice(7, 1)) as ArrayRef;
        let batch = RecordBatch::try_from_iter([("s", column)]).unwrap();
        let parts = batches(&batch, &schema(&batch.schema())).unwrap();
        let plain = parts[0].column(0).as_string::<i32>();
        assert_eq!(plain.value_data(), format!("{:040}", 7).as_bytes());
    }

    #[test]
    fn text_beyond_the_offsets_is_split_and_one_such_value_is_an_error() {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        for _ in 0..4 {
            lists.append_value([Some("12345"), Some("67890")]);
        }
        let batch = RecordBatch::try_from_iter([("l", Arc::new(lists.finish()) as _)]).unwrap();
        let plain = schema(&batch.schema());
        assert_eq!(
            plain.field(0).data_type(),
            &DataType::new_list(DataType::Utf8, true)
        );
        let parts = batches_within(&batch, &plain, 25).unwrap();
        assert_eq!(
            parts.iter().map(RecordBatch::num_rows).collect::<Vec<_>>(),
            [2, 2]
        );
        assert!(batches_within(&batch, &plain, 9).is_err());
    }
}
