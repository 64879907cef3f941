//! Dates, times and intervals from numbers.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Int64Type, Time64MicrosecondType, TimeUnit};
use chrono::NaiveDate;
use datafusion::common::Result;
use datafusion::functions::datetime::to_timestamp;

use super::clock::{self, DAY, HOUR, MINUTE, SECOND, Span, in_range, midnight};
use crate::scalar::Param::{Double, Int, Repeated, Text};
use crate::scalar::{Call, Definition, Param, Returns, define, form};

const FIELDS: &[Param] = &[Int, Int, Int, Int, Int, Double];
const TIME: Returns = Returns::Computed(|_| Ok(DataType::Time64(TimeUnit::Microsecond)));

pub(crate) const CONSTRUCTORS: &[Definition] = &[
    define(
        "make_date",
        &[
            form(&[Int, Int, Int], Returns::Date, |call| {
                call.strict()
                    .primitives::<Date32Type>(|row| Ok(date(call, row)?.to_epoch_days()))
            }),
            form(&[Int], Returns::Date, |call| from_ticks(call, DAY)),
        ],
    ),
    define(
        "make_time",
        &[form(&[Int, Int, Double], TIME, |call| {
            call.strict()
                .primitives::<Time64MicrosecondType>(|row| time(call, 0, row))
        })],
    ),
    define(
        "make_timestamp",
        &[
            form(FIELDS, Returns::Timestamp, from_fields),
            form(&[Int], Returns::Timestamp, |call| from_ticks(call, 1)),
        ],
    ),
    define(
        "make_timestamptz",
        &[
            form(FIELDS, Returns::Instant, from_fields),
            form(&[Int], Returns::Instant, |call| from_ticks(call, 1)),
        ],
    ),
    define(
        "make_timestamp_ms",
        &[form(&[Int], Returns::Timestamp, |call| {
            from_ticks(call, 1000)
        })],
    ),
    define(
        "to_timestamp",
        &[
            form(&[Double], Returns::Instant, |call| {
                let seconds = call.double(0);
                let micros = call
                    .strict()
                    .primitives::<Int64Type>(|row| whole(seconds.at(row) * SECOND as f64))?;
                Ok(clock::typed(micros.as_primitive(), call.return_type()))
            }),
            // DataFusion's, which parses text.
            form(&[Text, Repeated, Text], Returns::Instant, |call| {
                call.forward(&to_timestamp(call.options()))
            }),
        ],
    ),
    define(
        "to_millennia to_centuries to_decades to_years to_quarters to_months to_weeks to_days
         to_hours to_minutes to_microseconds",
        &[form(&[Int], Returns::Interval, interval)],
    ),
    define(
        "to_seconds to_milliseconds",
        &[form(&[Double], Returns::Interval, |call| {
            let (count, length) = (
                call.double(0),
                if call.name == "to_seconds" { 1e6 } else { 1e3 },
            );
            clock::from_spans(call, |row| {
                Ok(Span {
                    micros: whole(count.at(row) * length)?,
                    ..Span::default()
                })
            })
        })],
    ),
];

fn whole(micros: f64) -> Result<i64> {
    in_range((micros.abs() < i64::MAX as f64).then(|| micros.round_ties_even() as i64))
}

/// The result from a count of ticks since 1970.
pub(super) fn from_ticks(call: &Call, tick_micros: i64) -> Result<ArrayRef> {
    let micros = clock::map(call.array(0)?.as_primitive(), |ticks| {
        ticks.checked_mul(tick_micros)
    })?;
    Ok(clock::typed(&micros, call.return_type()))
}

fn date(call: &Call, row: usize) -> Result<NaiveDate> {
    let [year, month, day] = [0, 1, 2].map(|position| call.int(position).at(row));
    let date = || {
        NaiveDate::from_ymd_opt(
            year.try_into().ok()?,
            month.try_into().ok()?,
            day.try_into().ok()?,
        )
    };
    date().ok_or_else(|| call.error(format_args!("there is no date {year}-{month}-{day}")))
}

fn time(call: &Call, first: usize, row: usize) -> Result<i64> {
    let (hour, minute) = (call.int(first).at(row), call.int(first + 1).at(row));
    let second = call.double(first + 2).at(row);
    match (hour, minute, second) {
        (0..24, 0..60, 0.0..=60.0) | (24, 0, 0.0) => {
            Ok(hour * HOUR + minute * MINUTE + (second * 1e6).round() as i64)
        }
        _ => Err(call.error(format_args!("there is no time {hour}:{minute}:{second}"))),
    }
}

fn from_fields(call: &Call) -> Result<ArrayRef> {
    let wall = call
        .strict()
        .primitives::<Int64Type>(|row| Ok(midnight(date(call, row)?) + time(call, 3, row)?))?;
    clock::from_wall(call, wall.as_primitive())
}

fn interval(call: &Call) -> Result<ArrayRef> {
    let (months, days, micros) = match call.name {
        "to_millennia" => (12_000, 0, 0),
        "to_centuries" => (1200, 0, 0),
        "to_decades" => (120, 0, 0),
        "to_years" => (12, 0, 0),
        "to_quarters" => (3, 0, 0),
        "to_months" => (1, 0, 0),
        "to_weeks" => (0, 7, 0),
        "to_days" => (0, 1, 0),
        "to_hours" => (0, 0, HOUR),
        "to_minutes" => (0, 0, MINUTE),
        _ => (0, 0, 1),
    };
    let count = call.int(0);
    clock::from_spans(call, |row| {
        let times = |length: i64| in_range(count.at(row).checked_mul(length));
        Ok(Span {
            months: times(months)?,
            days: times(days)?,
            micros: times(micros)?,
        })
    })
}
