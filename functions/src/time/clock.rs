//! Dates, timestamps and instants as microseconds, on the wall clock or in UTC.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Int64Type, IntervalMonthDayNanoType, TimeUnit, TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use chrono::{DateTime, NaiveDate, Offset, TimeZone};
use datafusion::common::{DataFusionError, Result};

use crate::scalar::{Call, convert};

pub(super) const SECOND: i64 = 1_000_000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

#[cold]
pub(super) fn out_of_range() -> DataFusionError {
    DataFusionError::Execution("a date, time or interval is out of range".to_owned())
}

#[inline]
pub(super) fn in_range<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(out_of_range)
}

#[inline]
pub(super) fn date_of(micros: i64) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(micros.div_euclid(DAY) as i32)
}

#[inline]
pub(super) fn midnight(date: NaiveDate) -> i64 {
    i64::from(date.to_epoch_days()) * DAY
}

/// How far the zone's clocks are ahead of UTC at an instant.
pub(super) fn offset_at(zone: Tz, instant: i64) -> Option<i64> {
    let utc = DateTime::from_timestamp_micros(instant)?.naive_utc();
    Some(i64::from(zone.offset_from_utc_datetime(&utc).fix().local_minus_utc()) * SECOND)
}

/// A time that the clocks show twice is the later instant. One that they skip is read as if they
/// had not changed yet.
pub(super) fn instant_of(zone: Tz, wall: i64) -> Option<i64> {
    let shown = DateTime::from_timestamp_micros(wall)?.naive_utc();
    let offset = match zone.offset_from_local_datetime(&shown).latest() {
        Some(offset) => i64::from(offset.fix().local_minus_utc()) * SECOND,
        None => offset_at(zone, wall - DAY)?,
    };
    Some(wall - offset)
}

/// The first step of a cast to `to`, if that is between a zone's clocks and its instants. Arrow's
/// fails on a time that they skip or repeat, and takes an instant for the time in UTC.
pub fn across_clocks(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::{Date32, Int64, Timestamp};
    let (unit, zone, wanted) = match (values.data_type(), to) {
        (Date32, Timestamp(_, Some(_))) => {
            return across_clocks(&cast(values, &Timestamp(TimeUnit::Second, None))?, to);
        }
        (Timestamp(unit, None), Timestamp(_, wanted @ Some(zone)))
        | (Timestamp(unit, Some(zone)), Timestamp(_, wanted @ None))
            if &**zone != "UTC" =>
        {
            (*unit, zone.parse::<Tz>()?, wanted.clone())
        }
        _ => return Ok(values.clone()),
    };
    let per_second = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond => SECOND,
        TimeUnit::Nanosecond => 1000 * SECOND,
    };
    let moved = map(cast(values, &Int64)?.as_primitive(), |ticks| {
        let micros = ticks.div_euclid(per_second).checked_mul(SECOND)?;
        let step = match wanted {
            Some(_) => instant_of(zone, micros)? - micros,
            None => offset_at(zone, micros)?,
        };
        ticks.checked_add(step / SECOND * per_second)
    });
    cast(&moved?, &Timestamp(unit, wanted))
}

#[inline]
pub(super) fn map(values: &Int64Array, change: impl Fn(i64) -> Option<i64>) -> Result<Int64Array> {
    in_range(values.try_unary(|value| change(value).ok_or(())).ok())
}

/// Microseconds as values of `data_type`, a timestamp or a date, with no change of clock.
pub(super) fn typed(micros: &Int64Array, data_type: &DataType) -> ArrayRef {
    match data_type {
        DataType::Date32 => {
            Arc::new(micros.unary::<_, Date32Type>(|micros| micros.div_euclid(DAY) as i32))
        }
        _ => Arc::new(
            micros
                .reinterpret_cast::<TimestampMicrosecondType>()
                .with_data_type(data_type.clone()),
        ),
    }
}

/// A date, a time, a timestamp or a duration, as it is stored: an instant is in UTC.
pub(super) fn micros(values: &ArrayRef) -> Result<Int64Array> {
    let ticks = convert(values, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    match values.data_type() {
        DataType::Date32 => map(ticks, |days| days.checked_mul(DAY)),
        DataType::Timestamp(TimeUnit::Second, _) => map(ticks, |ticks| ticks.checked_mul(SECOND)),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            map(ticks, |ticks| ticks.checked_mul(1000))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            Ok(ticks.unary(|nanos| nanos.div_euclid(1000)))
        }
        _ => Ok(ticks.clone()),
    }
}

pub(super) fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

/// Whether values of the type are stored otherwise than the session's clocks show them.
pub(super) fn is_shifted(call: &Call, data_type: &DataType) -> bool {
    is_instant(data_type) && &*call.session.zone_name != "UTC"
}

/// An argument as the session's clocks show it.
pub(super) fn wall(call: &Call, position: usize) -> Result<Int64Array> {
    let stored = micros(&call.array(position)?)?;
    match is_shifted(call, call.data_type(position)) {
        true => map(&stored, |instant| {
            Some(instant + offset_at(call.session.zone, instant)?)
        }),
        false => Ok(stored),
    }
}

/// The call's result, from times on the session's clocks.
pub(super) fn from_wall(call: &Call, wall: &Int64Array) -> Result<ArrayRef> {
    Ok(match is_shifted(call, call.return_type()) {
        true => typed(
            &map(wall, |wall| instant_of(call.session.zone, wall))?,
            call.return_type(),
        ),
        false => typed(wall, call.return_type()),
    })
}

#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

impl Span {
    pub fn reversed(self) -> Self {
        Self {
            months: -self.months,
            days: -self.days,
            micros: -self.micros,
        }
    }
}

/// An interval argument by row. A difference of timestamps has its whole days apart.
pub(super) fn spans(call: &Call, position: usize) -> Result<Vec<Span>> {
    let values = call.array(position)?;
    Ok(
        match values.as_primitive_opt::<IntervalMonthDayNanoType>() {
            Some(intervals) => (intervals.values().iter())
                .map(|it| Span {
                    months: it.months.into(),
                    days: it.days.into(),
                    micros: it.nanoseconds / 1000,
                })
                .collect(),
            None => (micros(&values)?.values().iter())
                .map(|micros| Span {
                    months: 0,
                    days: micros / DAY,
                    micros: micros % DAY,
                })
                .collect(),
        },
    )
}

/// Builds the call's result, of intervals.
pub(super) fn from_spans(
    call: &Call,
    mut span: impl FnMut(usize) -> Result<Span>,
) -> Result<ArrayRef> {
    call.strict().primitives::<IntervalMonthDayNanoType>(|row| {
        let Span {
            months,
            days,
            micros,
        } = span(row)?;
        Ok(IntervalMonthDayNanoType::make_value(
            in_range(months.try_into().ok())?,
            in_range(days.try_into().ok())?,
            in_range(micros.checked_mul(1000))?,
        ))
    })
}
