//! The rows that manifests hold as bytes: partitions, key ranges and statistics.
//!
//! After a big-endian count of fields come a byte of kind and a NULL bit for each field, padded to
//! words; then a little-endian word for each field; then whatever does not fit in its word.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, Decimal128Array, Float32Array, Float64Array,
    Int32Array, Int64Array, RecordBatch, RecordBatchOptions, StringViewArray,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use trawl_resources::{Error, Result};

use super::bad_values;
use super::manifest::Entry;
use super::types::{Column, Type, arrow_schema};
use crate::source::in_file;

pub(super) const WORD: usize = 8;
/// The mark, in a word's last byte, of up to seven bytes kept in the word itself.
pub(super) const INLINE: u8 = 0x80;

pub(super) fn header_bytes(fields: usize) -> usize {
    (fields + 8).div_ceil(64) * WORD
}

/// A field that is not NULL.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    row: &'a [u8],
    word: &'a [u8; WORD],
}

/// `None` unless `bytes` is a row of `fields` fields; `Some(None)` for NULL.
pub(super) fn cell(bytes: &[u8], fields: usize, at: usize) -> Option<Option<Cell<'_>>> {
    let (count, row) = bytes.split_first_chunk()?;
    let word = row.get(header_bytes(fields) + at * WORD..)?.first_chunk()?;
    let is_null = row[1 + at / 8] >> (at % 8) & 1 == 1;
    (u32::from_be_bytes(*count) as usize == fields)
        .then(|| (!is_null).then_some(Cell { row, word }))
}

impl<'a> Cell<'a> {
    fn long(self) -> i64 {
        i64::from_le_bytes(*self.word)
    }

    /// The row from the offset in the word on, and the word's other half.
    fn pointed(self) -> Option<(&'a [u8], usize)> {
        let word = self.long() as u64;
        Some((self.row.get((word >> 32) as usize..)?, word as u32 as usize))
    }

    fn bytes(self) -> Option<&'a [u8]> {
        match self.word[WORD - 1].checked_sub(INLINE) {
            Some(length) => self.word[..WORD - 1].get(..usize::from(length)),
            None => self.pointed().and_then(|(rest, length)| rest.get(..length)),
        }
    }

    fn decimal(self, precision: u8) -> Option<i128> {
        if precision <= 18 {
            return Some(self.long().into());
        }
        let (first, rest) = self.bytes()?.split_first().filter(|it| it.1.len() < 16)?;
        let high = i128::from(*first as i8);
        Some((rest.iter()).fold(high, |high, byte| high << 8 | i128::from(*byte)))
    }

    fn timestamp(self, precision: u32) -> Option<i64> {
        if precision <= 3 {
            return Some(self.long());
        }
        let (rest, nanos) = self.pointed()?;
        let nanos =
            i128::from(i64::from_le_bytes(*rest.first_chunk()?)) * 1_000_000 + nanos as i128;
        i64::try_from(if precision <= 6 {
            nanos.div_euclid(1000)
        } else {
            nanos
        })
        .ok()
    }
}

/// `cells` as an array. One that makes no sense, or is of a nested type, is NULL.
pub(super) fn array(cells: &[Option<Cell>], kind: &Type) -> Result<ArrayRef> {
    fn of<'a, T, A: FromIterator<Option<T>> + arrow::array::Array + 'static>(
        cells: &[Option<Cell<'a>>],
        value: impl Fn(Cell<'a>) -> Option<T>,
    ) -> ArrayRef {
        Arc::new(cells.iter().map(|it| it.and_then(&value)).collect::<A>())
    }
    let data_type = kind.arrow()?;
    let int = |value: fn(i64) -> i32| of::<_, Int32Array>(cells, |it| Some(value(it.long())));
    let plain = match (kind, &data_type) {
        (_, DataType::Boolean) => of::<_, BooleanArray>(cells, |it| Some(it.word[0] != 0)),
        (_, DataType::Int8) => int(|word| (word as i8).into()),
        (_, DataType::Int16) => int(|word| (word as i16).into()),
        (_, DataType::Int32 | DataType::Date32 | DataType::Time32(_)) => int(|word| word as i32),
        (_, DataType::Int64) => of::<_, Int64Array>(cells, |it| Some(it.long())),
        (_, DataType::Float32) => {
            of::<_, Float32Array>(cells, |it| Some(f32::from_bits(it.long() as u32)))
        }
        (_, DataType::Float64) => {
            of::<_, Float64Array>(cells, |it| Some(f64::from_le_bytes(*it.word)))
        }
        (_, DataType::Decimal128(precision, _)) => {
            let values = cells
                .iter()
                .map(|it| it.and_then(|it| it.decimal(*precision)));
            let values: Decimal128Array = values.collect();
            return Ok(Arc::new(values.with_data_type(data_type.clone())));
        }
        (Type::Text { .. }, _) => {
            of::<_, StringViewArray>(cells, |it| str::from_utf8(it.bytes()?).ok())
        }
        (Type::Bytes { .. }, _) => of::<_, BinaryViewArray>(cells, Cell::bytes),
        (Type::Timestamp { precision, .. }, _) => {
            of::<_, Int64Array>(cells, |it| it.timestamp(*precision))
        }
        _ => return Ok(arrow::array::new_null_array(&data_type, cells.len())),
    };
    cast(&plain, &data_type).map_err(bad_values)
}

/// Rows that must be whole, as a partition or a key must.
pub(super) fn batch(rows: &[&[u8]], columns: &[Column]) -> Result<RecordBatch> {
    let read = |(at, column): (usize, &Column)| {
        let malformed = || column.in_column()(Error::bad_data("a stored value is malformed"));
        let cells = rows.iter().map(|row| cell(row, columns.len(), at));
        let cells: Vec<_> = cells.collect::<Option<_>>().ok_or_else(malformed)?;
        let values = array(&cells, &column.kind)?;
        let is_whole = values.len() - values.null_count() == cells.iter().flatten().count();
        is_whole.then_some(values).ok_or_else(malformed)
    };
    let arrays = columns
        .iter()
        .enumerate()
        .map(read)
        .collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(arrow_schema(columns)?, arrays, &options).map_err(bad_values)
}

/// [`batch`] of one row from each of `files`. An error names the manifest at fault.
pub(super) fn of_entries(
    files: &[&Entry],
    row: fn(&Entry) -> &[u8],
    columns: &[Column],
) -> Result<RecordBatch> {
    let rows: Vec<_> = files.iter().map(|file| row(file)).collect();
    batch(&rows, columns).map_err(|error| {
        match files
            .iter()
            .find(|file| batch(&[row(file)], columns).is_err())
        {
            Some(file) => in_file(&file.manifest)(error),
            None => error,
        }
    })
}
