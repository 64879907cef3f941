//! Bloom filters: a chunk that holds none of the values a filter insists on is not read.

use std::ops::Range;

use datafusion::common::ScalarValue;
use parquet::basic::Type as Physical;
use parquet::bloom_filter::Sbbf;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use trawl_resources::Result;

use super::fetched::Fetched;
use super::footer::OpenFile;
use super::layout::StoredColumn;
use crate::schema::widens_to;
use crate::storage::Reader;

/// False only if the chunk certainly holds none of `values`. A filter that is longer than
/// `worth_bytes` is not fetched.
pub(super) async fn may_hold(
    (file, reader): (&OpenFile, &Reader),
    group: usize,
    column: &StoredColumn,
    values: &[ScalarValue],
    worth_bytes: u64,
) -> Result<bool> {
    let Some(chunk) = column.flat_leaf().map(|leaf| file.chunk(group, leaf)) else {
        return Ok(true);
    };
    if chunk.bloom_filter_offset().is_none() {
        return Ok(true);
    }
    let hashed = values.iter().map(|value| as_hashed(value, column, chunk));
    let Some(hashed) = hashed.collect::<Option<Vec<_>>>() else {
        return Ok(true);
    };
    let worthwhile = |range: &Range<u64>| {
        range.end <= file.file.size() && range.end - range.start <= worth_bytes
    };
    let mut fetched = Fetched::default();
    // Older files give no length, so the header comes first and then the bits.
    for _ in 0..3 {
        match Sbbf::read_from_column_chunk(chunk, &fetched) {
            Ok(Some(filter)) if filter.num_blocks() > 0 => {
                return Ok(hashed.iter().any(|bytes| filter.check(bytes.as_slice())));
            }
            Err(ParquetError::NeedMoreDataRange(range)) if worthwhile(&range) => {
                file.fetch(reader, &mut fetched, vec![range]).await?;
            }
            _ => break,
        }
    }
    Ok(true)
}

/// The bytes that a writer hashes for `value`. Floats are left out: zero and NaN have several forms.
fn as_hashed(
    value: &ScalarValue,
    column: &StoredColumn,
    chunk: &ColumnChunkMetaData,
) -> Option<Vec<u8>> {
    use ScalarValue::*;
    widens_to(&column.data_type, &value.data_type()).then_some(())?;
    let stored = value.cast_to(&column.data_type).ok()?;
    let number: i128 = match stored {
        Utf8(text) | Utf8View(text) if column.is_uuid => {
            return Some(uuid::Uuid::try_parse(&text?).ok()?.into_bytes().into());
        }
        Utf8(text) | Utf8View(text) => return text.map(String::into_bytes),
        Binary(bytes) | BinaryView(bytes) | FixedSizeBinary(_, bytes) => return bytes,
        Int8(number) => number?.into(),
        Int16(number) => number?.into(),
        Int32(number) => number?.into(),
        Date32(days) if chunk.column_type() == Physical::INT32 => days?.into(),
        Int64(number)
        | TimestampMillisecond(number, _)
        | TimestampMicrosecond(number, _)
        | TimestampNanosecond(number, _) => number?.into(),
        UInt8(number) => number?.into(),
        UInt16(number) => number?.into(),
        UInt32(number) => number?.into(),
        UInt64(number) => number?.into(),
        Decimal128(number, ..) => number?,
        _ => return None,
    };
    match chunk.column_type() {
        Physical::INT32 => Some(number.to_le_bytes()[..4].to_vec()),
        Physical::INT64 => Some(number.to_le_bytes()[..8].to_vec()),
        _ => None,
    }
}
