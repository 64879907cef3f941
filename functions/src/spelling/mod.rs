//! Values as text, spelt as DuckDB spells them.

pub mod calendar;
mod digits;

use std::fmt::{Display, Write};

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type,
    Float32Type, Float64Type, Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit,
};
use arrow::error::ArrowError;

use self::calendar::{Style, push_date, push_time, push_timestamp};
pub use self::digits::{push_decimal, push_float};

type Result<T> = std::result::Result<T, ArrowError>;

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// Each value as `::VARCHAR` gives it. An instant is written in the zone of its type.
pub fn as_text(array: &dyn Array) -> Result<StringArray> {
    use DataType::*;
    match array.data_type() {
        Float64 => primitives::<Float64Type>(array, push_float),
        Float16 | Float32 => primitives::<Float32Type>(&cast(array, &Float32)?, push_float),
        Decimal32(_, scale) => decimals::<Decimal32Type>(array, *scale),
        Decimal64(_, scale) => decimals::<Decimal64Type>(array, *scale),
        Decimal128(_, scale) => decimals::<Decimal128Type>(array, *scale),
        Decimal256(_, scale) => decimals::<Decimal256Type>(array, *scale),
        Date32 => primitives::<Date32Type>(array, |days, out| push_date(days.into(), out)),
        Time32(unit) => primitives::<Int32Type>(&cast(array, &Int32)?, |ticks, out| {
            push_time(ticks.into(), *unit, Style::Sql, out);
        }),
        Time64(unit) => primitives::<Int64Type>(&cast(array, &Int64)?, |ticks, out| {
            push_time(ticks, *unit, Style::Sql, out);
        }),
        Timestamp(unit, zone) => {
            let zone = zone.as_deref().map(str::parse).transpose()?;
            primitives::<Int64Type>(&cast(array, &Int64)?, |ticks, out| {
                push_timestamp(ticks, *unit, zone, Style::Sql, out);
            })
        }
        Interval(_) | Duration(_) => {
            let values = cast(array, &Interval(IntervalUnit::MonthDayNano))?;
            let values = values.as_primitive::<IntervalMonthDayNanoType>();
            let is_duration = matches!(array.data_type(), Duration(_));
            each(values, |row, text| {
                let mut value = values.value(row);
                if is_duration {
                    value.days += (value.nanoseconds / NANOS_PER_DAY) as i32;
                    value.nanoseconds %= NANOS_PER_DAY;
                }
                interval(value, text);
            })
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            let values = cast(array, &LargeBinary)?;
            let values = values.as_binary::<i64>();
            each(array, |row, text| blob(values.value(row), text))
        }
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => {
            let lists = cast(array, &LargeList(item.clone()))?;
            let lists = lists.as_list::<i64>();
            let (items, ends) = (members(lists.values())?, lists.value_offsets());
            each(array, |row, text| {
                let items = (ends[row]..ends[row + 1]).map(|at| items[at as usize].clone());
                enclose(['[', ']'], items, text);
            })
        }
        Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(members);
            let columns = columns.collect::<Result<Vec<_>>>()?;
            each(array, |row, text| {
                let fields = (fields.iter().zip(&columns))
                    .map(|(field, column)| format!("{}: {}", quote(field.name()), column[row]));
                enclose(['{', '}'], fields, text);
            })
        }
        Map(..) => {
            let maps = array.as_map();
            let (keys, values) = (members(maps.keys())?, members(maps.values())?);
            let ends = maps.value_offsets();
            each(array, |row, text| {
                let entries = (ends[row] as usize..ends[row + 1] as usize)
                    .map(|at| format!("{}={}", keys[at], values[at]));
                enclose(['{', '}'], entries, text);
            })
        }
        Dictionary(_, values) => as_text(&cast(array, values)?),
        _ => Ok(cast(array, &Utf8)?.as_string::<i32>().clone()),
    }
}

/// `push` appends the text of a row that is not NULL.
fn build(array: &dyn Array, mut push: impl FnMut(usize, &mut Vec<u8>)) -> Result<StringArray> {
    let (nulls, rows) = (array.nulls(), array.len());
    let (mut bytes, mut ends) = (Vec::with_capacity(rows * 20), Vec::with_capacity(rows + 1));
    ends.push(0);
    for row in 0..rows {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            push(row, &mut bytes);
        }
        let end = bytes.len();
        ends.push(i32::try_from(end).map_err(|_| ArrowError::OffsetOverflowError(end))?);
    }
    bytes.shrink_to_fit();
    StringArray::try_new(OffsetBuffer::new(ends.into()), bytes.into(), nulls.cloned())
}

fn primitives<T: ArrowPrimitiveType>(
    array: &dyn Array,
    push: impl Fn(T::Native, &mut Vec<u8>),
) -> Result<StringArray> {
    let values = array.as_primitive::<T>().values();
    build(array, |row, out| push(values[row], out))
}

fn decimals<T: ArrowPrimitiveType<Native: Display>>(
    array: &dyn Array,
    scale: i8,
) -> Result<StringArray> {
    primitives::<T>(array, |value, out| push_decimal(value, scale, out))
}

/// `write` is given an empty text for each row.
fn each(array: &dyn Array, mut write: impl FnMut(usize, &mut String)) -> Result<StringArray> {
    let mut text = String::new();
    build(array, |row, out| {
        text.clear();
        write(row, &mut text);
        out.extend_from_slice(text.as_bytes());
    })
}

fn without_last_zeros(clock: &str) -> &str {
    match clock.contains('.') {
        true => clock.trim_end_matches('0').trim_end_matches('.'),
        false => clock,
    }
}

fn interval(value: IntervalMonthDayNano, text: &mut String) {
    let (months, micros) = (value.months, value.nanoseconds / 1000);
    for (count, unit) in [
        (months / 12, "year"),
        (months % 12, "month"),
        (value.days, "day"),
    ] {
        if count != 0 {
            let plural = if count.unsigned_abs() == 1 { "" } else { "s" };
            let _ = write!(text, "{count} {unit}{plural} ");
        }
    }
    if micros == 0 && text.pop().is_some() {
        return;
    }
    let (sign, micros) = (if micros < 0 { "-" } else { "" }, micros.unsigned_abs());
    let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
    let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    let clock = format!("{sign}{hours:02}:{minutes:02}:{seconds:02}.{fraction:06}");
    text.push_str(without_last_zeros(&clock));
}

fn blob(bytes: &[u8], text: &mut String) {
    for byte in bytes {
        match byte {
            b' '..=b'~' if !b"\\'\"".contains(byte) => text.push(char::from(*byte)),
            _ => text.push_str(&format!("\\x{byte:02X}")),
        }
    }
}

/// Values as they stand inside a list, a struct or a map: quoted if they could be misread.
fn members(array: &ArrayRef) -> Result<Vec<String>> {
    let is_ambiguous = |text: &str| {
        text.is_empty()
            || text.trim_ascii() != text
            || text.eq_ignore_ascii_case("null")
            || text.contains(['"', '\'', '(', ')', ',', ':', '=', '[', ']', '{', '}'])
    };
    let member = |text: Option<&str>| match text {
        None => "NULL".to_owned(),
        Some(text) if !array.data_type().is_nested() && is_ambiguous(text) => quote(text),
        Some(text) => text.to_owned(),
    };
    Ok(as_text(array)?.iter().map(member).collect())
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

fn enclose([open, close]: [char; 2], members: impl Iterator<Item = String>, text: &mut String) {
    text.push(open);
    text.push_str(&members.collect::<Vec<_>>().join(", "));
    text.push(close);
}
