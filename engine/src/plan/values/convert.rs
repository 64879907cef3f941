//! Casts arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Int64Array,
    IntervalMonthDayNanoArray, ListArray, StringArray, StructArray, new_null_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_null};
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use arrow::error::ArrowError;
use chrono::NaiveDateTime;
use trawl_functions::{across_clocks, as_text};

use super::{interval, read};
use crate::plan::types::{HUGEINT, sql_name};
use crate::statement::same_name;

type Result<T> = std::result::Result<T, ArrowError>;

/// `array` as values of type `to`. One that does not fit is NULL if the cast only `tries`.
pub(super) fn convert(array: &ArrayRef, to: &DataType, tries: bool) -> Result<ArrayRef> {
    let converted = or_null(array, to, tries)?;
    if tries {
        return Ok(converted);
    }
    check_none_lost(array, &converted, &sql_name(to))?;
    Ok(converted)
}

pub(super) fn check_none_lost(before: &dyn Array, after: &dyn Array, to: &str) -> Result<()> {
    if before.logical_null_count() == after.logical_null_count() {
        return Ok(());
    }
    let lost = (0..before.len()).find(|&row| before.is_valid(row) && after.is_null(row));
    let value = as_text(&before.slice(lost.unwrap_or(0), 1))?;
    let value = trawl_options::redact_url(value.value(0));
    Err(ArrowError::CastError(format!(
        "cannot cast '{value}' to {to}"
    )))
}

fn or_null(array: &ArrayRef, to: &DataType, tries: bool) -> Result<ArrayRef> {
    use DataType::*;
    let array = &across_clocks(array, to)?;
    let through = |between: &DataType| cast(&cast(array, between)?, to);
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(array.clone()),
        (Null, _) => cast(array, to),
        (Dictionary(_, values), _) => or_null(&cast(array, values)?, to, tries),
        (_, Utf8 | LargeUtf8 | Utf8View) => cast(&as_text(array)?, to),
        (Utf8 | LargeUtf8 | Utf8View, _) if to.is_numeric() => {
            trawl_scanner::one_nan(&read_numbers(array, to)?)
        }
        (Utf8 | LargeUtf8 | Utf8View, _) => read_texts(array, to),
        (Float16 | Float32 | Float64, _) if to.is_integer() => {
            let doubles = cast(array, &Float64)?;
            let doubles = doubles.as_primitive::<Float64Type>();
            cast(&doubles.unary::<_, Float64Type>(f64::round_ties_even), to)
        }
        (from, _) if from.is_decimal() && to.is_integer() => through(&HUGEINT),
        (from, Boolean) if from.is_decimal() => through(&Float64),
        (Boolean, _) if to.is_decimal() => through(&Int8),
        (Timestamp(from, _), Timestamp(unit, _)) if unit < from => {
            let step = per_second(*from) / per_second(*unit);
            let ticks = cast(array, &Int64)?;
            let round = |ticks: i64| ticks.saturating_add(ticks.signum() * step / 2) / step;
            let ticks = ticks.as_primitive::<Int64Type>();
            cast(&ticks.unary::<_, Int64Type>(round), to)
        }
        (Interval(IntervalUnit::MonthDayNano), Duration(TimeUnit::Microsecond)) => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            cast(&intervals.unary_opt::<_, Int64Type>(interval::micros), to)
        }
        (Duration(_), Interval(IntervalUnit::MonthDayNano)) => {
            let micros = cast(&cast(array, &Duration(TimeUnit::Microsecond))?, &Int64)?;
            let micros = micros.as_primitive::<Int64Type>();
            Ok(Arc::new(
                micros.unary::<_, IntervalMonthDayNanoType>(interval::of_micros),
            ))
        }
        (List(item) | LargeList(item) | FixedSizeList(item, _), List(wanted)) => {
            let lists = cast(array, &List(item.clone()))?;
            let lists = lists.as_list::<i32>();
            let items = convert(lists.values(), wanted.data_type(), tries)?;
            let (offsets, nulls) = (lists.offsets().clone(), lists.nulls().cloned());
            Ok(Arc::new(ListArray::try_new(
                wanted.clone(),
                offsets,
                items,
                nulls,
            )?))
        }
        (Struct(fields), Struct(wanted)) => {
            let found = |name: &str| fields.iter().position(|f| same_name(f.name(), name));
            let by_name = wanted.iter().any(|field| found(field.name()).is_some());
            if !by_name && fields.len() != wanted.len() {
                return cast(array, to);
            }
            let columns = wanted.iter().enumerate().map(|(at, field)| {
                match if by_name {
                    found(field.name())
                } else {
                    Some(at)
                } {
                    Some(at) => convert(array.as_struct().column(at), field.data_type(), tries),
                    None => Ok(new_null_array(field.data_type(), array.len())),
                }
            });
            let (columns, nulls) = (columns.collect::<Result<_>>()?, array.nulls().cloned());
            Ok(Arc::new(StructArray::try_new(
                wanted.clone(),
                columns,
                nulls,
            )?))
        }
        _ => cast(array, to),
    }
}

fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// Arrow reads the usual spellings; only what it leaves is looked at again.
fn read_numbers(texts: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if let Some(decimals) = read_short_decimals(texts, to) {
        return Ok(decimals);
    }
    let numbers = cast(texts, to)?;
    if numbers.null_count() == texts.null_count() {
        return Ok(numbers);
    }
    let texts = cast(texts, &DataType::Utf8View)?;
    let plain = |(row, text): (usize, Option<&str>)| {
        read::plain_number(text.filter(|_| numbers.is_null(row))?, to.is_integer())
    };
    let plain: StringArray = texts
        .as_string_view()
        .iter()
        .enumerate()
        .map(plain)
        .collect();
    let rounded = cast(&plain, if to.is_integer() { &HUGEINT } else { to })?;
    zip(&is_null(&numbers)?, &cast(&rounded, to)?, &numbers)
}

/// `None` unless every text is one. Arrow allocates several times for each decimal.
fn read_short_decimals(texts: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let &DataType::Decimal128(precision, scale @ 0..=18) = to else {
        return None;
    };
    let (views, limit) = (
        cast(texts, &DataType::Utf8View).ok()?,
        10_i128.checked_pow(precision.into())?,
    );
    let mut values = Vec::with_capacity(texts.len());
    for text in views.as_string_view() {
        let value = text.map_or(Some(0), |text| read::short_decimal(text, scale as usize));
        values.push(value.filter(|value| value.abs() < limit)?);
    }
    let decimals = Decimal128Array::new(values.into(), texts.nulls().cloned());
    Some(Arc::new(decimals.with_data_type(to.clone())))
}

fn read_texts(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let texts = cast(array, &Utf8View)?;
    let texts = texts.as_string_view().iter();
    let values: ArrayRef = match to {
        Boolean => Arc::new(BooleanArray::from_iter(
            texts.map(|text| read::boolean(text?)),
        )),
        Binary => Arc::new(BinaryArray::from_iter(texts.map(|text| read::blob(text?)))),
        Date32 => Arc::new(Date32Array::from_iter(
            texts.map(|text| Some(read::date(text?)?.to_epoch_days())),
        )),
        Interval(_) => Arc::new(IntervalMonthDayNanoArray::from_iter(
            texts.map(|text| interval::read(text?)),
        )),
        Time64(unit) => Arc::new(Int64Array::from_iter(texts.map(|text| {
            Some(read::time(text?)?.num_microseconds()? * (per_second(*unit) / 1_000_000))
        }))),
        Timestamp(unit, zone) => {
            let zone = zone.as_deref().map(str::parse).transpose()?;
            let time = |text| {
                zone.map_or_else(|| read::local_time(text), |zone| read::instant(text, zone))
            };
            Arc::new(Int64Array::from_iter(
                texts.map(|text| ticks(time(text?)?, *unit)),
            ))
        }
        // Arrow would make a list of the one text.
        _ if to.is_nested() => {
            let message = format!("a cast from text to {} is not supported", sql_name(to));
            return Err(ArrowError::CastError(message));
        }
        _ => array.clone(),
    };
    cast(&values, to)
}

fn ticks(time: NaiveDateTime, unit: TimeUnit) -> Option<i64> {
    let rounded = |step: i64| {
        let micros = time.and_utc().timestamp_micros();
        Some((micros + micros.signum() * (step / 2)) / step)
    };
    match unit {
        TimeUnit::Second => rounded(1_000_000),
        TimeUnit::Millisecond => rounded(1_000),
        TimeUnit::Microsecond => rounded(1),
        TimeUnit::Nanosecond => time.and_utc().timestamp_nanos_opt(),
    }
}
