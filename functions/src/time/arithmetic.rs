//! Adding to times, and the distances between them.

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{Date32Type, Int64Type};
use chrono::{Datelike, Months};
use datafusion::common::Result;

use super::clock::{self, DAY, Span, date_of, in_range, midnight};
use super::round::{Unit, month_of};
use crate::scalar::Param::{Date, Int, Interval, Moment, Text, Time};
use crate::scalar::{Call, Compiled, Definition, Returns, define, form};

pub(crate) const ARITHMETIC: &[Definition] = &[
    define(
        "date_add",
        &[
            form(&[Moment, Interval], Returns::MomentLike(0), add),
            form(&[Date, Int], Returns::Date, |call| {
                let (dates, days) = (call.array(0)?, call.int(1));
                let dates = dates.as_primitive::<Date32Type>();
                call.strict().primitives::<Date32Type>(|row| {
                    in_range(
                        days.at(row)
                            .saturating_add(dates.value(row).into())
                            .try_into()
                            .ok(),
                    )
                })
            }),
        ],
    ),
    define(
        "date_diff datediff",
        &[
            form(&[Text, Moment, Moment], Returns::Bigint, |call| {
                distance(call, boundaries)
            }),
            form(&[Text, Time, Time], Returns::Bigint, |call| {
                distance(call, boundaries)
            }),
        ],
    ),
    define(
        "date_sub datesub",
        &[
            form(&[Text, Moment, Moment], Returns::Bigint, |call| {
                distance(call, whole_units)
            }),
            form(&[Text, Time, Time], Returns::Bigint, |call| {
                distance(call, whole_units)
            }),
        ],
    ),
    define(
        "age",
        &[form(&[Moment, Moment], Returns::Interval, |call| {
            let (later, earlier) = (clock::wall(call, 0)?, clock::wall(call, 1)?);
            clock::from_spans(call, |row| {
                in_range(age(later.value(row), earlier.value(row)))
            })
        })],
    ),
];

/// Months and days move the wall clock; hours elapse.
fn add(call: &Call) -> Result<ArrayRef> {
    let (wall, stored, spans) = (
        clock::wall(call, 0)?,
        clock::micros(&call.array(0)?)?,
        clock::spans(call, 1)?,
    );
    let is_shifted = clock::is_shifted(call, call.return_type());
    let sum = |row: usize| {
        let (
            wall,
            Span {
                months,
                days,
                micros,
            },
        ) = (wall.value(row), spans[row]);
        if months == 0 && days == 0 {
            return stored.value(row).checked_add(micros);
        }
        let (date, count) = (date_of(wall)?, Months::new(months.unsigned_abs() as u32));
        let date = if months < 0 {
            date.checked_sub_months(count)
        } else {
            date.checked_add_months(count)
        }?;
        let moved = (midnight(date) + wall.rem_euclid(DAY)).checked_add(days.checked_mul(DAY)?)?;
        let moved = if is_shifted {
            clock::instant_of(call.session.zone, moved)?
        } else {
            moved
        };
        moved.checked_add(micros)
    };
    let sums = call
        .strict()
        .primitives::<Int64Type>(|row| in_range(sum(row)))?;
    Ok(clock::typed(sums.as_primitive(), call.return_type()))
}

#[derive(Clone, Copy)]
struct Point {
    wall: i64,
    /// In UTC if either end is an instant, else as `wall`.
    absolute: i64,
}

fn distance(call: &Call, measure: impl Fn(Unit, Point, Point) -> Option<i64>) -> Result<ArrayRef> {
    let is_shifted = [1, 2]
        .iter()
        .any(|&end| clock::is_shifted(call, call.data_type(end)));
    let end = |position: usize| -> Result<(Int64Array, Int64Array)> {
        let wall = clock::wall(call, position)?;
        let absolute = match (is_shifted, clock::is_instant(call.data_type(position))) {
            (false, _) => wall.clone(),
            (true, true) => clock::micros(&call.array(position)?)?,
            (true, false) => clock::map(&wall, |wall| clock::instant_of(call.session.zone, wall))?,
        };
        Ok((wall, absolute))
    };
    let (ends, name, mut units) = ([end(1)?, end(2)?], call.text(0), Compiled::new());
    call.strict().primitives::<Int64Type>(|row| {
        let [start, end] = ends.each_ref().map(|(wall, absolute)| Point {
            wall: wall.value(row),
            absolute: absolute.value(row),
        });
        in_range(measure(*units.get(name.at(row), Unit::named)?, start, end))
    })
}

/// How many units begin after `start`, up to `end`. Weeks are sevens of days.
fn boundaries(unit: Unit, start: Point, end: Point) -> Option<i64> {
    let index = |point: Point| match unit {
        Unit::Months(length @ 13..) => Some(i64::from(date_of(point.wall)?.year()) * 12 / length),
        Unit::Months(length) => Some(month_of(point.wall)?.div_euclid(length)),
        Unit::IsoYear => Some(date_of(point.wall)?.iso_week().year().into()),
        Unit::Week | Unit::Micros(DAY) => Some(point.wall.div_euclid(DAY)),
        Unit::Micros(length) => point.absolute.checked_sub(point.wall.rem_euclid(length)),
    };
    let difference = index(end)?.checked_sub(index(start)?)?;
    Some(match unit {
        Unit::Week => difference / 7,
        Unit::Micros(length @ ..DAY) => difference / length,
        _ => difference,
    })
}

/// How many whole units fit between `start` and `end`.
fn whole_units(unit: Unit, start: Point, end: Point) -> Option<i64> {
    Some(match unit {
        Unit::Months(length) => whole_months(start.wall, end.wall)? / length,
        Unit::IsoYear => whole_months(start.wall, end.wall)? / 12,
        Unit::Week => end.wall.checked_sub(start.wall)? / (7 * DAY),
        Unit::Micros(DAY) => end.wall.checked_sub(start.wall)? / DAY,
        Unit::Micros(length) => end.absolute.checked_sub(start.absolute)? / length,
    })
}

/// From 31 January to the last of February is a whole month.
fn whole_months(start: i64, end: i64) -> Option<i64> {
    if start > end {
        return whole_months(end, start).map(|months| -months);
    }
    let (first, last) = (date_of(start)?, date_of(end)?);
    let first_day = first.day().min(last.num_days_in_month().into());
    let is_short = (last.day(), end.rem_euclid(DAY)) < (first_day, start.rem_euclid(DAY));
    Some(month_of(end)? - month_of(start)? - i64::from(is_short))
}

/// Subtracts field by field. A borrowed month is as long as the earlier time's.
fn age(later: i64, earlier: i64) -> Option<Span> {
    if later < earlier {
        return age(earlier, later).map(|it| Span {
            months: -it.months,
            days: -it.days,
            micros: -it.micros,
        });
    }
    let (first, last) = (date_of(earlier)?, date_of(later)?);
    let micros = later.rem_euclid(DAY) - earlier.rem_euclid(DAY);
    let days = i64::from(last.day()) - i64::from(first.day()) - i64::from(micros < 0);
    Some(Span {
        months: month_of(later)? - month_of(earlier)? - i64::from(days < 0),
        days: if days < 0 {
            days + i64::from(first.num_days_in_month())
        } else {
            days
        },
        micros: micros.rem_euclid(DAY),
    })
}
