//! The parts of dates, times and intervals.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use chrono::{Datelike, NaiveDate};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::interval_arithmetic::Interval as Range;

use super::clock::{self, DAY, HOUR, MINUTE, SECOND, Span, date_of, in_range, midnight};
use super::round::sources;
use crate::scalar::Param::{Int, Interval, Moment, Text, Time};
use crate::scalar::{Binding, Call, Compiled, Definition, Returns, convert, define, form};

/// The Julian day on which 1970 began.
const JULIAN_EPOCH: f64 = 2_440_588.0;

const NAMED: Returns = Returns::Computed(|binding| Ok(Part::named(binding.name)?.data_type()));
const CHOSEN: Returns = Returns::Computed(|binding| match binding.text(0) {
    Some(name) => Ok(Part::named(name)?.data_type()),
    None => Ok(DataType::Float64),
});

pub(crate) const PARTS: &[Definition] = &[
    define(
        "year month day dayofmonth hour minute second millisecond microsecond nanosecond quarter week
         weekofyear dayofweek weekday isodow dayofyear isoyear yearweek decade century millennium era
         epoch julian timezone_hour timezone_minute",
        &[form(&[Moment], NAMED, named), form(&[Time], NAMED, named), form(&[Interval], NAMED, named)],
    )
    .pruning(|binding, from, value| year_sources(binding.name, binding, from, value)),
    define("date_part datepart", &[
        form(&[Text, Moment], CHOSEN, chosen),
        form(&[Text, Time], CHOSEN, chosen),
        form(&[Text, Interval], CHOSEN, chosen),
    ])
    .pruning(|binding, from, value| year_sources(binding.text(0)?, binding, from, value)),
    define("epoch_ms", &[
        form(&[Moment], Returns::Bigint, |call| {
            let round = |micros: i64| Some(micros / 1000 + micros % 1000 / 500);
            Ok(Arc::new(clock::map(&clock::micros(&call.array(0)?)?, round)?))
        }),
        form(&[Int], Returns::Timestamp, |call| super::construct::from_ticks(call, 1000)),
        form(&[Time], Returns::Bigint, |call| elapsed(call, |micros| Some(micros / 1000))),
        form(&[Interval], Returns::Bigint, |call| elapsed(call, |micros| Some(micros / 1000))),
    ]),
    define("epoch_us", &[
        form(&[Moment], Returns::Bigint, |call| elapsed(call, Some)),
        form(&[Time], Returns::Bigint, |call| elapsed(call, Some)),
        form(&[Interval], Returns::Bigint, |call| elapsed(call, Some)),
    ]),
    define("epoch_ns", &[
        form(&[Moment], Returns::Bigint, epoch_nanos),
        form(&[Time], Returns::Bigint, epoch_nanos),
        form(&[Interval], Returns::Bigint, epoch_nanos),
    ]),
    define("days_in_month", &[form(&[Moment], Returns::Bigint, |call| {
        let days = |wall| Some(date_of(wall)?.num_days_in_month().into());
        Ok(Arc::new(clock::map(&clock::wall(call, 0)?, days)?))
    })]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    Millennium,
    Century,
    Decade,
    Year,
    IsoYear,
    Quarter,
    Month,
    Week,
    YearWeek,
    Day,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    Julian,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
    Epoch,
    Era,
    Timezone,
    TimezoneHour,
    TimezoneMinute,
}

impl Part {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "millennium" | "millennia" | "millenniums" | "millenium" | "mil" | "mils" => {
                Self::Millennium
            }
            "century" | "centuries" | "cent" | "c" => Self::Century,
            "decade" | "decades" | "dec" | "decs" => Self::Decade,
            "year" | "years" | "yr" | "yrs" | "y" => Self::Year,
            "isoyear" => Self::IsoYear,
            "quarter" | "quarters" => Self::Quarter,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "week" | "weeks" | "w" | "weekofyear" => Self::Week,
            "yearweek" => Self::YearWeek,
            "day" | "days" | "d" | "dayofmonth" => Self::Day,
            "dow" | "dayofweek" | "weekday" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" | "dayofyear" => Self::DayOfYear,
            "julian" | "jd" => Self::Julian,
            "hour" | "hours" | "hr" | "hrs" | "h" => Self::Hour,
            "minute" | "minutes" | "min" | "mins" | "m" => Self::Minute,
            "second" | "seconds" | "sec" | "secs" | "s" => Self::Second,
            "millisecond" | "milliseconds" | "msecond" | "mseconds" | "msec" | "msecs" | "ms" => {
                Self::Millisecond
            }
            "microsecond" | "microseconds" | "usecond" | "useconds" | "usec" | "usecs" | "us" => {
                Self::Microsecond
            }
            "nanosecond" | "nanoseconds" => Self::Nanosecond,
            "epoch" => Self::Epoch,
            "era" => Self::Era,
            "timezone" => Self::Timezone,
            "timezone_hour" => Self::TimezoneHour,
            "timezone_minute" => Self::TimezoneMinute,
            _ => {
                return exec_err!(
                    "unknown date part '{name}'; write one such as 'year', 'day' or 'hour'"
                );
            }
        })
    }

    fn data_type(self) -> DataType {
        match self {
            Self::Epoch | Self::Julian => DataType::Float64,
            _ => DataType::Int64,
        }
    }

    #[inline]
    fn of_date(self, date: NaiveDate) -> Option<i64> {
        // There is no century 0, though there is a year 0.
        let ordinal = |years: i32| match date.year() {
            year @ 1.. => (year - 1) / years + 1,
            year => year / years - 1,
        };
        Some(i64::from(match self {
            Self::Millennium => ordinal(1000),
            Self::Century => ordinal(100),
            Self::Decade => date.year() / 10,
            Self::Year => date.year(),
            Self::IsoYear => date.iso_week().year(),
            Self::Quarter => date.quarter() as i32,
            Self::Month => date.month() as i32,
            Self::Week => date.iso_week().week() as i32,
            Self::YearWeek => {
                let (year, week) = (date.iso_week().year(), date.iso_week().week() as i32);
                year * 100 + if year > 0 { week } else { -week }
            }
            Self::Day => date.day() as i32,
            Self::DayOfWeek => date.weekday().num_days_from_sunday() as i32,
            Self::IsoDayOfWeek => date.weekday().number_from_monday() as i32,
            Self::DayOfYear => date.ordinal() as i32,
            Self::Era => i32::from(date.year() > 0),
            _ => return None,
        }))
    }

    /// The parts below a second include the seconds.
    #[inline]
    fn of_time(self, micros: i64) -> Option<i64> {
        Some(match self {
            Self::Hour => micros / HOUR,
            Self::Minute => micros % HOUR / MINUTE,
            Self::Second => micros % MINUTE / SECOND,
            Self::Millisecond => micros % MINUTE / 1000,
            Self::Microsecond => micros % MINUTE,
            Self::Nanosecond => micros % MINUTE * 1000,
            _ => return None,
        })
    }

    fn of_span(self, span: Span) -> Option<i64> {
        Some(match self {
            Self::Millennium => span.months / 12_000,
            Self::Century => span.months / 1200,
            Self::Decade => span.months / 120,
            Self::Year => span.months / 12,
            Self::Quarter => span.months % 12 / 3 + 1,
            Self::Month => span.months % 12,
            Self::Day => span.days,
            _ => return self.of_time(span.micros),
        })
    }

    fn extract(self, call: &Call, position: usize) -> Result<ArrayRef> {
        let lacks = |what: &str| {
            call.error(format_args!(
                "{what} has no {}",
                format!("{self:?}").to_lowercase()
            ))
        };
        let is_time = self.of_time(0).is_some();
        let stored = || clock::micros(&call.array(position)?);
        Ok(match (self, call.data_type(position)) {
            (_, DataType::Interval(_) | DataType::Duration(_)) => {
                let spans = clock::spans(call, position)?;
                return match self {
                    Self::Epoch => call
                        .strict()
                        .primitives::<Float64Type>(|row| Ok(seconds_in(spans[row]))),
                    _ => call.strict().primitives::<Int64Type>(|row| {
                        self.of_span(spans[row]).ok_or_else(|| lacks("an interval"))
                    }),
                };
            }
            (Self::Epoch, _) => {
                Arc::new(stored()?.unary::<_, Float64Type>(|micros| micros as f64 / SECOND as f64))
            }
            (_, DataType::Time64(_)) if !is_time => return Err(lacks("a time")),
            (Self::Julian, _) => Arc::new(clock::wall(call, position)?.unary::<_, Float64Type>(
                |wall| {
                    JULIAN_EPOCH
                        + wall.div_euclid(DAY) as f64
                        + wall.rem_euclid(DAY) as f64 / DAY as f64
                },
            )),
            (Self::Nanosecond, DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
                let nanos = convert(&call.array(position)?, &DataType::Int64)?;
                Arc::new(clock::map(nanos.as_primitive(), |nanos| {
                    Some(nanos.rem_euclid(MINUTE * 1000))
                })?)
            }
            (Self::Timezone | Self::TimezoneHour | Self::TimezoneMinute, _) => {
                let (wall, stored) = (clock::wall(call, position)?, stored()?);
                return call.strict().primitives::<Int64Type>(|row| {
                    let offset = wall.value(row) - stored.value(row);
                    Ok(match self {
                        Self::TimezoneHour => offset / HOUR,
                        Self::TimezoneMinute => offset % HOUR / MINUTE,
                        _ => offset / SECOND,
                    })
                });
            }
            _ if is_time => Arc::new(clock::map(&clock::wall(call, position)?, |wall| {
                self.of_time(wall.rem_euclid(DAY))
            })?),
            (_, DataType::Date32) => {
                let days = convert(&call.array(position)?, &DataType::Int64)?;
                Arc::new(clock::map(days.as_primitive(), |days| {
                    self.of_date(NaiveDate::from_epoch_days(days as i32)?)
                })?)
            }
            _ => Arc::new(clock::map(&clock::wall(call, position)?, |wall| {
                self.of_date(date_of(wall)?)
            })?),
        })
    }
}

/// Here a year is 365.25 days, and any other month 30.
fn seconds_in(span: Span) -> f64 {
    let quarter_days = span.months / 12 * 1461 + (span.months % 12 * 30 + span.days) * 4;
    quarter_days as f64 * 21_600.0 + span.micros as f64 / SECOND as f64
}

fn named(call: &Call) -> Result<ArrayRef> {
    Part::named(call.name)?.extract(call, 0)
}

fn chosen(call: &Call) -> Result<ArrayRef> {
    let name = call.text(0);
    if call.is_constant_at(0)
        && let Some(name) = name.get(0)
    {
        return Part::named(name)?.extract(call, 1);
    }
    let (mut part, mut extracted) = (Compiled::new(), HashMap::new());
    call.strict().primitives::<Float64Type>(|row| {
        let values: &mut ArrayRef = part.get(name.at(row), |name| {
            let part = Part::named(name)?;
            Ok(match extracted.entry(part as u8) {
                Entry::Occupied(known) => Arc::clone(known.get()),
                vacant => vacant
                    .or_insert(convert(&part.extract(call, 1)?, &DataType::Float64)?)
                    .clone(),
            })
        })?;
        Ok(values.as_primitive::<Float64Type>().value(row))
    })
}

/// Microseconds since 1970 or midnight, or in an interval with months of 30 days, after `scale`.
fn elapsed(call: &Call, scale: fn(i64) -> Option<i64>) -> Result<ArrayRef> {
    if !matches!(call.data_type(0), DataType::Interval(_)) {
        let scaled: Int64Array = clock::map(&clock::micros(&call.array(0)?)?, scale)?;
        return Ok(Arc::new(scaled));
    }
    let spans = clock::spans(call, 0)?;
    call.strict().primitives::<Int64Type>(|row| {
        let Span {
            months,
            days,
            micros,
        } = spans[row];
        in_range(
            (months * 30 + days)
                .checked_mul(DAY)
                .and_then(|it| it.checked_add(micros))
                .and_then(scale),
        )
    })
}

fn epoch_nanos(call: &Call) -> Result<ArrayRef> {
    match call.data_type(0) {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => call.array(0),
        _ => elapsed(call, |micros| micros.checked_mul(1000)),
    }
}

fn year_sources(
    part: &str,
    binding: &Binding,
    from: &DataType,
    year: &ScalarValue,
) -> Option<Range> {
    let (Ok(Part::Year), ScalarValue::Int64(Some(year))) = (Part::named(part), year) else {
        return None;
    };
    let start = NaiveDate::from_yo_opt((*year).try_into().ok()?, 1)?;
    sources(
        binding,
        from,
        midnight(start),
        midnight(start.with_year(start.year() + 1)?),
    )
}
