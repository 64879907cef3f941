//! Decoded pages as Arrow arrays.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType as Arrow, Date32Type};
use arrow::error::ArrowError;
use chrono::NaiveDate;
use trawl_scanner::format::conform;
use trawl_tsfile::{Column, DataType, Values};

/// Times as `to`, which is `Int64` or an instant of the files' precision.
pub(super) fn times(times: ScalarBuffer<i64>, to: &Arrow) -> Result<ArrayRef, ArrowError> {
    cast(&Int64Array::new(times, None), to)
}

/// The `rows` values of a field that is stored as `stored`, as the table's type.
pub(super) fn field(
    column: Column,
    rows: usize,
    stored: DataType,
    to: &Arrow,
) -> Result<ArrayRef, String> {
    let nulls = (column.valid)
        .map(|bits| NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(bits), 0, rows)));
    let array: ArrayRef = match (column.values, stored) {
        (Values::Narrow(values), DataType::Boolean) => Arc::new(BooleanArray::new(
            BooleanBuffer::collect_bool(rows, |row| values[row] != 0),
            nulls,
        )),
        (Values::Narrow(bits), DataType::Float) => {
            Arc::new(Float32Array::new(Buffer::from_vec(bits).into(), nulls))
        }
        (Values::Narrow(digits), DataType::Date) => {
            Arc::new(Int32Array::new(digits.into(), nulls).try_unary::<_, Date32Type, _>(days)?)
        }
        (Values::Narrow(values), _) => Arc::new(Int32Array::new(values.into(), nulls)),
        (Values::Wide(bits), DataType::Double) => {
            Arc::new(Float64Array::new(Buffer::from_vec(bits).into(), nulls))
        }
        (Values::Wide(values), DataType::Timestamp) => {
            cast(&Int64Array::new(values.into(), nulls), to).map_err(|error| error.to_string())?
        }
        (Values::Wide(values), _) => Arc::new(Int64Array::new(values.into(), nulls)),
        (
            Values::Bytes {
                data,
                entries,
                keys,
            },
            _,
        ) => match keys {
            None => views(data, &entries, nulls, stored)?,
            Some(keys) => {
                let (entries, keys) = (
                    views(data, &entries, None, stored)?,
                    Int32Array::new(keys.into(), nulls),
                );
                take(&entries, &keys, None).map_err(|error| error.to_string())?
            }
        },
    };
    conform(&array, to).map_err(|error| error.to_string())
}

fn days(digits: i32) -> Result<i32, String> {
    let (year, month, day) = (digits / 10_000, digits / 100 % 100, digits % 100);
    let date = NaiveDate::from_ymd_opt(year, month as u32, day as u32);
    date.map(Date32Type::from_naive_date)
        .ok_or_else(|| format!("{digits} is not a date"))
}

fn views(
    data: Vec<u8>,
    entries: &[(u32, u32)],
    nulls: Option<NullBuffer>,
    stored: DataType,
) -> Result<ArrayRef, String> {
    let view = |&(start, bytes): &(u32, u32)| {
        make_view(&data[start as usize..][..bytes as usize], 0, start)
    };
    let views: ScalarBuffer<u128> = entries.iter().map(view).collect();
    // A short value lies in its view.
    let is_needed = entries
        .iter()
        .any(|(_, bytes)| *bytes > MAX_INLINE_VIEW_LEN);
    let buffers: Vec<_> = is_needed
        .then(|| Buffer::from_vec(data))
        .into_iter()
        .collect();
    if stored == DataType::Blob {
        return Ok(Arc::new(BinaryViewArray::new(views, buffers, nulls)));
    }
    let text = StringViewArray::try_new(views, buffers, nulls);
    Ok(Arc::new(
        text.map_err(|_| format!("a {stored} value is not UTF-8"))?,
    ))
}
