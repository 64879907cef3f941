//! Values as text, spelt as DuckDB spells them.

use std::fmt::{Debug, Write};

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit,
};
use arrow::error::ArrowError;

type Result<T> = std::result::Result<T, ArrowError>;

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// Each value as `::VARCHAR` gives it. An instant is written in the zone of its type.
pub fn as_text(array: &dyn Array) -> Result<StringArray> {
    use DataType::*;
    let plain = || Ok::<_, ArrowError>(cast(array, &Utf8)?.as_string::<i32>().clone());
    Ok(match array.data_type() {
        Float64 => {
            let values = array.as_primitive::<Float64Type>();
            each(array, |row, text| float(values.value(row), text))
        }
        Float16 | Float32 => {
            let values = cast(array, &Float32)?;
            let values = values.as_primitive::<Float32Type>();
            each(array, |row, text| float(values.value(row), text))
        }
        Timestamp(..) | Time32(_) | Time64(_) => {
            let values = plain()?;
            each(&values, |row, text| time(values.value(row), text))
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
        Dictionary(_, values) => as_text(&cast(array, values)?)?,
        _ => plain()?,
    })
}

fn each(array: &dyn Array, mut write: impl FnMut(usize, &mut String)) -> StringArray {
    let (mut texts, mut text) = (StringBuilder::new(), String::new());
    for row in 0..array.len() {
        text.clear();
        if array.is_valid(row) {
            write(row, &mut text);
        }
        texts.append_option(array.is_valid(row).then_some(&text));
    }
    texts.finish()
}

/// Rust changes to an exponent where DuckDB does, but gives it no sign and no second digit.
fn float(value: impl Debug, text: &mut String) {
    let _ = write!(text, "{value:?}");
    if let Some((digits, exponent)) = text.split_once('e')
        && let Ok(exponent) = exponent.parse::<i32>()
    {
        *text = format!("{digits}e{exponent:+03}");
    }
    text.make_ascii_lowercase();
}

/// Arrow writes `2020-01-01T12:00:00.500+01:00` for `2020-01-01 12:00:00.5+01`.
fn time(written: &str, text: &mut String) {
    let (date, time) = written.split_once('T').unwrap_or(("", written));
    let (clock, offset) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
    text.extend([
        date,
        if date.is_empty() { "" } else { " " },
        without_last_zeros(clock),
        match offset {
            "Z" => "+00",
            _ => offset.strip_suffix(":00").unwrap_or(offset),
        },
    ]);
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
