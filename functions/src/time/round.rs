//! Moving a time back to the start of its day, month or bucket.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{Datelike, NaiveDate, Weekday};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::interval_arithmetic::Interval as Range;

use super::clock::{self, DAY, HOUR, MINUTE, SECOND, Span, date_of, in_range, midnight};
use super::part::Part;
use crate::scalar::Param::{Date, Interval, Moment, Optional, Text};
use crate::scalar::{Binding, Call, Compiled, Definition, Returns, convert, define, form};

/// Buckets start from Monday 3 January 2000, or from that month.
const ORIGIN: i64 = 10_959 * DAY;

pub(crate) const ROUNDING: &[Definition] = &[
    define(
        "date_trunc datetrunc",
        &[form(&[Text, Moment], Returns::MomentLike(1), truncate)],
    )
    .pruning(truncated_sources),
    define(
        "date",
        &[
            form(&[Text], Returns::Date, |call| {
                let text = call.text(0);
                let dates = call.strict().slices(|row| {
                    Ok(text
                        .at(row)
                        .trim_ascii()
                        .split([' ', 'T'])
                        .next()
                        .unwrap_or(""))
                })?;
                convert(&dates, &DataType::Date32)
            }),
            form(&[Moment], Returns::Date, |call| {
                clock::from_wall(call, &clock::wall(call, 0)?)
            }),
        ],
    )
    .pruning(|binding, from, value| match value {
        ScalarValue::Date32(Some(day)) => {
            let start = midnight(NaiveDate::from_epoch_days(*day)?);
            sources(binding, from, start, start + DAY)
        }
        _ => None,
    }),
    define(
        "last_day",
        &[form(&[Moment], Returns::Date, |call| {
            let last = |wall| {
                date_of(wall).and_then(|date| date.with_day(date.num_days_in_month().into()))
            };
            clock::from_wall(
                call,
                &clock::map(&clock::wall(call, 0)?, |wall| last(wall).map(midnight))?,
            )
        })],
    ),
    define(
        "time_bucket",
        &[
            form(&[Interval, Date, Optional, Date], Returns::Date, bucket),
            form(
                &[Interval, Moment, Optional, Moment],
                Returns::MomentLike(1),
                bucket,
            ),
            form(&[Interval, Date, Interval], Returns::Date, bucket),
            form(
                &[Interval, Moment, Interval],
                Returns::MomentLike(1),
                bucket,
            ),
        ],
    ),
];

/// A part as a length of time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Months(i64),
    IsoYear,
    Week,
    Micros(i64),
}

impl Unit {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match Part::named(name)? {
            Part::Millennium => Self::Months(12_000),
            Part::Century => Self::Months(1200),
            Part::Decade => Self::Months(120),
            Part::Year => Self::Months(12),
            Part::IsoYear => Self::IsoYear,
            Part::Quarter => Self::Months(3),
            Part::Month => Self::Months(1),
            Part::Week | Part::YearWeek => Self::Week,
            Part::Day | Part::DayOfWeek | Part::IsoDayOfWeek | Part::DayOfYear | Part::Julian => {
                Self::Micros(DAY)
            }
            Part::Hour => Self::Micros(HOUR),
            Part::Minute => Self::Micros(MINUTE),
            Part::Second | Part::Epoch => Self::Micros(SECOND),
            Part::Millisecond => Self::Micros(1000),
            Part::Microsecond => Self::Micros(1),
            _ => return exec_err!("'{name}' is not a unit of time"),
        })
    }

    #[inline]
    fn start(self, wall: i64) -> Option<i64> {
        match self {
            Self::Micros(length) => wall.checked_sub(wall.rem_euclid(length)),
            Self::Week => wall.checked_sub(wall.checked_sub(ORIGIN)?.rem_euclid(7 * DAY)),
            Self::IsoYear => {
                NaiveDate::from_isoywd_opt(date_of(wall)?.iso_week().year(), 1, Weekday::Mon)
                    .map(midnight)
            }
            // Before the year 0, decades and centuries are cut towards it.
            Self::Months(length @ 13..) => {
                month_start(i64::from(date_of(wall)?.year()) * 12 / length * length)
            }
            Self::Months(length) => {
                month_of(wall).and_then(|month| month_start(month - month.rem_euclid(length)))
            }
        }
    }

    /// The start of the unit after the one that begins at `start`.
    fn next(self, start: i64) -> Option<i64> {
        match self {
            Self::Micros(length) => start.checked_add(length),
            Self::Week => start.checked_add(7 * DAY),
            Self::Months(length @ ..=12) => month_start(month_of(start)? + length),
            _ => None,
        }
    }
}

/// Months since the year 0 began.
#[inline]
pub(super) fn month_of(wall: i64) -> Option<i64> {
    date_of(wall).map(|date| i64::from(date.year()) * 12 + i64::from(date.month0()))
}

#[inline]
fn month_start(month: i64) -> Option<i64> {
    NaiveDate::from_ymd_opt(
        month.div_euclid(12).try_into().ok()?,
        month.rem_euclid(12) as u32 + 1,
        1,
    )
    .map(midnight)
}

fn truncate(call: &Call) -> Result<ArrayRef> {
    let (name, wall, mut units) = (call.text(0), clock::wall(call, 1)?, Compiled::new());
    let is_shifted = clock::is_shifted(call, call.return_type());
    if !is_shifted
        && call.is_constant_at(0)
        && let Some(name) = name.get(0)
    {
        let unit = Unit::named(name)?;
        return clock::from_wall(call, &clock::map(&wall, |wall| unit.start(wall))?);
    }
    let stored = clock::micros(&call.array(1)?)?;
    let starts = call.strict().primitives::<Int64Type>(|row| {
        let unit = *units.get(name.at(row), Unit::named)?;
        let start = in_range(unit.start(wall.value(row)))?;
        match unit {
            _ if !is_shifted => Ok(start),
            // A minute that the clocks show twice keeps its own offset.
            Unit::Micros(..HOUR) => Ok(stored.value(row) - (wall.value(row) - start)),
            _ => in_range(clock::instant_of(call.session.zone, start)),
        }
    })?;
    Ok(clock::typed(starts.as_primitive(), call.return_type()))
}

fn truncated_sources(binding: &Binding, from: &DataType, value: &ScalarValue) -> Option<Range> {
    let unit = Unit::named(binding.text(0)?).ok()?;
    let ScalarValue::TimestampMicrosecond(Some(stored), zone) = value else {
        return None;
    };
    let wall = match zone {
        Some(_) => stored + clock::offset_at(binding.session.zone, *stored)?,
        None => *stored,
    };
    let is_start = unit.start(wall)? == wall && zone.is_some() == clock::is_instant(from);
    sources(binding, from, wall, unit.next(wall)?).filter(|_| is_start)
}

/// The values of type `from` that the session's clocks show from `start` up to, not including, `end`.
pub(super) fn sources(binding: &Binding, from: &DataType, start: i64, end: i64) -> Option<Range> {
    let bound = |wall: i64| {
        let zone = binding.session.zone;
        let stored = match clock::is_instant(from) {
            false => wall,
            // Near a change of the clocks, the values need not be one range.
            true if clock::offset_at(zone, wall.checked_sub(DAY)?)?
                != clock::offset_at(zone, wall.checked_add(DAY)?)? =>
            {
                return None;
            }
            true => clock::instant_of(zone, wall)?,
        };
        let exactly = |tick: i64| (stored % tick == 0).then_some(stored / tick);
        Some(match from {
            DataType::Date32 => ScalarValue::Date32(Some(exactly(DAY)? as i32)),
            DataType::Timestamp(TimeUnit::Second, zone) => {
                ScalarValue::TimestampSecond(Some(exactly(SECOND)?), zone.clone())
            }
            DataType::Timestamp(TimeUnit::Millisecond, zone) => {
                ScalarValue::TimestampMillisecond(Some(exactly(1000)?), zone.clone())
            }
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                ScalarValue::TimestampMicrosecond(Some(stored), zone.clone())
            }
            DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
                ScalarValue::TimestampNanosecond(Some(stored.checked_mul(1000)?), zone.clone())
            }
            _ => return None,
        })
    };
    Range::try_new(bound(start)?, bound(end)?).ok()
}

/// The buckets of instants are those of UTC, whatever the session's zone.
fn bucket(call: &Call) -> Result<ArrayRef> {
    let (widths, values) = (clock::spans(call, 0)?, clock::micros(&call.array(1)?)?);
    let (offsets, origins) = match (call.arity() == 3).then(|| call.data_type(2)) {
        None => (None, None),
        Some(DataType::Interval(_) | DataType::Duration(_)) => (Some(clock::spans(call, 2)?), None),
        Some(origin)
            if clock::is_shifted(call, origin) != clock::is_shifted(call, call.data_type(1)) =>
        {
            return Err(
                call.error("the time and the origin must both have a time zone, or neither")
            );
        }
        Some(_) => (None, Some(clock::micros(&call.array(2)?)?)),
    };
    let length = |span: Span| {
        in_range(
            span.days
                .checked_mul(DAY)
                .and_then(|days| days.checked_add(span.micros)),
        )
    };
    let floor = |value: i64, origin: i64, width: i64| {
        value.checked_sub(value.checked_sub(origin)?.rem_euclid(width))
    };
    let starts = call.strict().primitives::<Int64Type>(|row| {
        let offset = offsets.as_ref().map_or(Span::default(), |it| it[row]);
        if offset.months != 0 {
            return Err(call.error("the offset cannot have months"));
        }
        let (offset, origin) = (
            length(offset)?,
            origins.as_ref().map_or(ORIGIN, |it| it.value(row)),
        );
        let value = in_range(values.value(row).checked_sub(offset))?;
        let start = match (widths[row].months, length(widths[row])?) {
            (0, width @ 1..) => floor(value, origin, width),
            (width @ 1.., 0) => (month_of(value).zip(month_of(origin)))
                .and_then(|(month, origin)| month_start(floor(month, origin, width)?)),
            _ => {
                return Err(
                    call.error("the width must be positive, and either months or days and hours")
                );
            }
        };
        in_range(start.and_then(|start| start.checked_add(offset)))
    })?;
    Ok(clock::typed(starts.as_primitive(), call.return_type()))
}
