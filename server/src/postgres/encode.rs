//! Rows as `DataRow` messages, in PostgreSQL's text and binary forms.

use std::fmt::Display;
use std::io::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type,
    Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, Time64NanosecondType, TimeUnit,
};
use trawl_engine::{Reservation, Share};
use trawl_output::Column;

use super::failure::{BAD_CHARACTER, Failure, OUT_OF_RANGE, OVER_LIMIT, Result};
use super::types::{self, EPOCH_DAYS, EPOCH_MICROS};
use crate::status::unsendable;

/// Beyond this, encoded rows count against their query's memory, in steps of this size.
const RESERVE_BYTES: usize = 1 << 20;
const USUAL_VALUE_BYTES: usize = 20;
/// What clients take in one message.
const LIMIT_BYTES: usize = 1 << 30;
/// Enough for the longest decimal: 77 digits, and the 128 zeros of the lowest scale.
const NUMERIC_GROUPS: usize = 52;

/// Appends the value in a row, which is not NULL.
type Push<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

#[derive(Default)]
pub(super) struct Encoded {
    pub bytes: Vec<u8>,
    /// Where each row's message ends.
    pub ends: Vec<usize>,
    reserved: Option<Reservation>,
}

/// The columns of `batch` have [`types::sendable`] types.
pub(super) fn rows(
    batch: &RecordBatch,
    binary: &[bool],
    memory: Option<&Share>,
) -> Result<Encoded> {
    let columns = batch.columns().iter().zip(binary);
    let columns = columns.map(|(array, &is_binary)| {
        let push = if is_binary { as_binary } else { as_text };
        Ok((array.logical_nulls(), push(array)?))
    });
    let columns: Vec<_> = columns.collect::<Result<_>>()?;
    let mut encoded = Encoded {
        bytes: Vec::with_capacity(batch.num_rows() * columns.len() * USUAL_VALUE_BYTES),
        ends: Vec::with_capacity(batch.num_rows()),
        reserved: memory.map(Share::empty),
    };
    for row in 0..batch.num_rows() {
        let out = &mut encoded.bytes;
        out.push(b'D');
        sized(out, 4, |out| {
            out.extend((columns.len() as i16).to_be_bytes());
            (columns.iter().enumerate()).try_for_each(|(at, (nulls, push))| {
                let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
                value(is_null, push, row, out).map_err(|mut failure| {
                    let name = batch.schema_ref().field(at).name();
                    failure.message = format!("column {name}: {}", failure.message);
                    failure
                })
            })
        })?;
        encoded.ends.push(out.len());
        if let Some(reserved) = &mut encoded.reserved {
            let wanted = (out.len() / RESERVE_BYTES * RESERVE_BYTES) as u64;
            if wanted > reserved.bytes() {
                reserved.try_grow(wanted - reserved.bytes())?;
            }
        }
    }
    Ok(encoded)
}

fn value(is_null: bool, push: &Push, row: usize, out: &mut Vec<u8>) -> Result<()> {
    if is_null {
        out.extend((-1_i32).to_be_bytes());
        return Ok(());
    }
    sized(out, 0, |out| push(row, out))
}

/// Puts the length of what `push` appends, plus `extra`, before it.
fn sized(
    out: &mut Vec<u8>,
    extra: usize,
    push: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.extend([0; 4]);
    let start = out.len();
    push(out)?;
    let length = out.len() - start + extra;
    if length >= LIMIT_BYTES {
        return Err(Failure::new(OVER_LIMIT, "a row may have at most 1 GiB"));
    }
    out[start - 4..start].copy_from_slice(&(length as u32).to_be_bytes());
    Ok(())
}

fn append(out: &mut Vec<u8>, text: impl Display) {
    write!(out, "{text}").expect("a vector takes every write");
}

/// Trawl's own text of each value, which `mend` changes from where it starts.
fn mended<'a>(
    array: &'a dyn Array,
    mend: impl Fn(&mut Vec<u8>, usize) -> Result<()> + 'a,
) -> Result<Push<'a>> {
    let column = Column::new(array)?;
    Ok(Box::new(move |row, out| {
        let start = out.len();
        column.push_plain(row, out)?;
        mend(out, start)
    }))
}

fn infallible<'a>(push: impl Fn(usize, &mut Vec<u8>) + 'a) -> Push<'a> {
    Box::new(move |row, out| {
        push(row, out);
        Ok(())
    })
}

fn as_text(array: &dyn Array) -> Result<Push<'_>> {
    Ok(match array.data_type() {
        DataType::Boolean => infallible(move |row, out| {
            out.push(if array.as_boolean().value(row) {
                b't'
            } else {
                b'f'
            });
        }),
        DataType::Float32 | DataType::Float64 => mended(array, |out, start| {
            out.truncate(out.len() - if out[start..].ends_with(b".0") { 2 } else { 0 });
            Ok(())
        })?,
        DataType::LargeBinary => infallible(move |row, out| {
            out.extend(b"\\x");
            let digits =
                |byte: &u8| [byte >> 4, byte & 15].map(|it| b"0123456789abcdef"[it as usize]);
            out.extend(array.as_binary::<i64>().value(row).iter().flat_map(digits));
        }),
        DataType::Date32 | DataType::Timestamp(..) => mended(array, |out, start| {
            mend_instant(out, start);
            Ok(())
        })?,
        DataType::Time64(_) => {
            let values = array.as_primitive::<Time64NanosecondType>();
            infallible(move |row, out| push_clock(values.value(row), out))
        }
        DataType::Interval(_) => {
            let values = array.as_primitive::<IntervalMonthDayNanoType>();
            infallible(move |row, out| push_interval(values.value(row), out))
        }
        list if types::item_of(list).is_some() => text_array(array)?,
        number if number.is_numeric() => mended(array, |_, _| Ok(()))?,
        _ => mended(array, |out, start| match out[start..].contains(&0) {
            false => Ok(()),
            true => Err(Failure::new(
                BAD_CHARACTER,
                "a value has a NUL character, which PostgreSQL's text cannot hold; \
                 cast it to BLOB, or replace chr(0)",
            )),
        })?,
    })
}

/// From ISO 8601: `+12345-01-02T03:04:05.600Z` to `12345-01-02 03:04:05.6+00`, and year 0 to 1 BC.
fn mend_instant(out: &mut Vec<u8>, start: usize) {
    if out[start] == b'+' {
        out.remove(start);
    }
    fn find(out: &[u8], from: usize, is_wanted: impl Fn(&u8) -> bool) -> Option<usize> {
        out[from..].iter().position(is_wanted).map(|at| from + at)
    }
    let year_end = find(out, start + 1, |it| *it == b'-').unwrap_or(start);
    if let Some(time) = find(out, year_end, |it| matches!(it, b'T' | b' ')) {
        out[time] = b' ';
        let zone = find(out, time, |it| matches!(it, b'Z' | b'+' | b'-')).unwrap_or(out.len());
        match out[zone..] {
            [b'Z'] => drop(out.splice(zone.., *b"+00")),
            [_, _, _, b':', b'0', b'0'] => out.truncate(zone + 3),
            _ => {}
        }
        if out[time..zone].contains(&b'.') {
            let zeros = out[..zone].iter().rev().take_while(|&&it| it == b'0');
            let digits_end = zone - zeros.count();
            out.drain(digits_end..zone);
        }
    }
    if out[start] == b'-' || out[start..year_end] == *b"0000" {
        let digits = out[start..year_end].iter().filter(|it| it.is_ascii_digit());
        let before = digits.fold(0_u64, |year, digit| year * 10 + u64::from(digit - b'0'));
        out.splice(start..year_end, format!("{:04}", before + 1).into_bytes());
        out.extend(b" BC");
    }
}

fn push_clock(nanos: i64, out: &mut Vec<u8>) {
    let sign = if nanos < 0 { "-" } else { "" };
    let (seconds, fraction) = (nanos.unsigned_abs() / 1_000_000_000, nanos % 1_000_000_000);
    let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    append(
        out,
        format_args!("{sign}{hours:02}:{minutes:02}:{seconds:02}"),
    );
    if fraction != 0 {
        append(out, format!(".{:09}", fraction.abs()).trim_end_matches('0'));
    }
}

/// `1 year 2 mons -3 days +04:05:06.7`
fn push_interval(value: IntervalMonthDayNano, out: &mut Vec<u8>) {
    let (start, mut follows_negative) = (out.len(), false);
    let counts = [value.months / 12, value.months % 12, value.days];
    for (count, unit) in counts.into_iter().zip(["year", "mon", "day"]) {
        if count != 0 {
            let plus = if follows_negative && count > 0 {
                "+"
            } else {
                ""
            };
            let plural = if count == 1 { "" } else { "s" };
            append(out, format_args!("{plus}{count} {unit}{plural} "));
            follows_negative = count < 0;
        }
    }
    if value.nanoseconds == 0 && out.len() > start {
        out.pop();
        return;
    }
    if follows_negative && value.nanoseconds > 0 {
        out.push(b'+');
    }
    push_clock(value.nanoseconds, out);
}

fn text_array(array: &dyn Array) -> Result<Push<'_>> {
    let list = array.as_list::<i64>();
    let (items, push) = (list.values(), as_text(list.values())?);
    Ok(Box::new(move |row, out| {
        let (first, end) = (
            list.offsets()[row] as usize,
            list.offsets()[row + 1] as usize,
        );
        out.push(b'{');
        for at in first..end {
            if at > first {
                out.push(b',');
            }
            if items.is_null(at) {
                out.extend(b"NULL");
                continue;
            }
            let start = out.len();
            push(at, out)?;
            let text = &out[start..];
            if text.is_empty()
                || text.eq_ignore_ascii_case(b"null")
                || text.iter().any(|it| b"{},\"\\ \t\n\r\x0b\x0c".contains(it))
            {
                let text = out.split_off(start);
                out.push(b'"');
                for byte in text {
                    out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
                    out.push(byte);
                }
                out.push(b'"');
            }
        }
        out.push(b'}');
        Ok(())
    }))
}

fn fixed<'a, T: ArrowPrimitiveType, const N: usize>(
    array: &dyn Array,
    bytes: impl Fn(T::Native) -> Result<[u8; N]> + 'a,
) -> Push<'a> {
    let values = array.as_primitive::<T>().values().clone();
    Box::new(move |row, out| {
        out.extend(bytes(values[row])?);
        Ok(())
    })
}

fn as_binary(array: &dyn Array) -> Result<Push<'_>> {
    Ok(match array.data_type() {
        DataType::Boolean => {
            infallible(move |row, out| out.push(array.as_boolean().value(row).into()))
        }
        DataType::Int16 => fixed::<Int16Type, _>(array, |it| Ok(it.to_be_bytes())),
        DataType::Int32 => fixed::<Int32Type, _>(array, |it| Ok(it.to_be_bytes())),
        DataType::Int64 => fixed::<Int64Type, _>(array, |it| Ok(it.to_be_bytes())),
        DataType::Float32 => fixed::<Float32Type, _>(array, |it| Ok(it.to_be_bytes())),
        DataType::Float64 => fixed::<Float64Type, _>(array, |it| Ok(it.to_be_bytes())),
        DataType::Decimal128(..) | DataType::Decimal256(..) => mended(array, |out, start| {
            mend_numeric(out, start);
            Ok(())
        })?,
        DataType::LargeBinary => {
            infallible(move |row, out| out.extend(array.as_binary::<i64>().value(row)))
        }
        DataType::Date32 => fixed::<Date32Type, _>(array, |days| {
            let days = days.checked_sub(EPOCH_DAYS).ok_or_else(too_far)?;
            Ok(days.to_be_bytes())
        }),
        DataType::Time64(_) => {
            fixed::<Time64NanosecondType, _>(array, |nanos| micros(nanos).map(i64::to_be_bytes))
        }
        &DataType::Timestamp(unit, _) => {
            let counts = arrow::compute::cast(array, &DataType::Int64).map_err(unsendable)?;
            fixed::<Int64Type, _>(&counts, move |count| {
                let micros = match unit {
                    TimeUnit::Second => count.checked_mul(1_000_000),
                    TimeUnit::Millisecond => count.checked_mul(1000),
                    TimeUnit::Microsecond => Some(count),
                    TimeUnit::Nanosecond => Some(micros(count)?),
                };
                let micros = micros.and_then(|micros| micros.checked_sub(EPOCH_MICROS));
                micros.map(i64::to_be_bytes).ok_or_else(too_far)
            })
        }
        DataType::Interval(_) => fixed::<IntervalMonthDayNanoType, _>(array, |value| {
            let mut bytes = [0; 16];
            bytes[..8].copy_from_slice(&micros(value.nanoseconds)?.to_be_bytes());
            bytes[8..12].copy_from_slice(&value.days.to_be_bytes());
            bytes[12..].copy_from_slice(&value.months.to_be_bytes());
            Ok(bytes)
        }),
        list if types::item_of(list).is_some() => binary_array(array)?,
        _ => as_text(array)?,
    })
}

fn micros(nanos: i64) -> Result<i64> {
    let message = "a value has nanoseconds, which the binary format cannot hold; \
                   cast it to TIMESTAMP or VARCHAR, or ask for the text format";
    (nanos % 1000 == 0)
        .then_some(nanos / 1000)
        .ok_or_else(|| Failure::new(OUT_OF_RANGE, message))
}

fn too_far() -> Failure {
    let message = "a date is too far off for the binary format; ask for the text format";
    Failure::new(OUT_OF_RANGE, message)
}

/// From `-12345.6`: digits in base 10,000, counted from the point.
fn mend_numeric(out: &mut Vec<u8>, start: usize) {
    let is_negative = out[start] == b'-';
    let mut parts = out[start + usize::from(is_negative)..].split(|&byte| byte == b'.');
    let (whole, fraction) = (parts.next().unwrap_or(&[]), parts.next().unwrap_or(&[]));
    let number = |digits: &[u8]| (digits.iter()).fold(0, |sum, it| sum * 10 + i16::from(it - b'0'));
    let (mut groups, mut count) = ([0; NUMERIC_GROUPS], 0);
    for digits in whole.rchunks(4).rev() {
        groups[count] = number(digits);
        count += 1;
    }
    let point = count as i16;
    for digits in fraction.chunks(4) {
        groups[count] = number(digits) * 10_i16.pow(4 - digits.len() as u32);
        count += 1;
    }
    let first = groups[..count].iter().position(|&group| group != 0);
    let last = groups[..count].iter().rposition(|&group| group != 0);
    let (kept, weight) = first.zip(last).map_or((&[][..], 0), |(first, last)| {
        (&groups[first..=last], point - 1 - first as i16)
    });
    let sign = if is_negative { 0x4000 } else { 0 };
    let head = [kept.len() as i16, weight, sign, fraction.len() as i16];
    out.truncate(start);
    out.extend_from_slice(head.map(i16::to_be_bytes).as_flattened());
    for group in kept {
        out.extend(group.to_be_bytes());
    }
}

fn binary_array(array: &dyn Array) -> Result<Push<'_>> {
    let list = array.as_list::<i64>();
    let (items, push) = (list.values(), as_binary(list.values())?);
    let oid = types::of(items.data_type()).0.oid();
    Ok(Box::new(move |row, out| {
        let mut range = list.offsets()[row] as usize..list.offsets()[row + 1] as usize;
        let has_null = range.clone().any(|at| items.is_null(at));
        let head = [(!range.is_empty()).into(), has_null.into(), oid];
        out.extend(head.into_iter().flat_map(u32::to_be_bytes));
        if !range.is_empty() {
            out.extend(
                [range.len() as u32, 1]
                    .into_iter()
                    .flat_map(u32::to_be_bytes),
            );
        }
        range.try_for_each(|at| value(items.is_null(at), &push, at, out))
    }))
}

#[cfg(test)]
mod tests {
    use arrow::array::Decimal256Array;
    use arrow::datatypes::i256;

    use super::*;

    /// Its count of groups, weight, sign and scale, then the groups.
    fn numeric(unscaled: i256, scale: i8) -> Vec<i16> {
        let array = Decimal256Array::from(vec![unscaled]);
        let array = array.with_data_type(DataType::Decimal256(76, scale));
        let mut out = Vec::new();
        assert!(as_binary(&array).is_ok_and(|push| push(0, &mut out).is_ok()));
        let (shorts, _) = out.as_chunks();
        shorts.iter().map(|it| i16::from_be_bytes(*it)).collect()
    }

    #[test]
    fn a_binary_numeric_holds_a_decimal_of_any_length_and_scale() {
        let of = i256::from_i128;
        assert_eq!(numeric(of(-123_456), 1), [3, 1, 0x4000, 1, 1, 2345, 6000]);
        assert_eq!(numeric(of(0), 2), [0, 0, 0, 2]);
        assert_eq!(numeric(of(1), 76), [1, -19, 0, 76, 1]);
        let longest = numeric(i256::MIN, i8::MIN);
        assert_eq!(longest[..6], [20, 51, 0x4000, 0, 5, 7896]);
    }
}
