//! Adding to times, and the distances between them.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Date32Type, Field, Int64Type};
use chrono::{Datelike, Months};
use datafusion::common::Result;

use super::clock::{self, DAY, Span, date_of, in_range, midnight};
use super::round::{Unit, month_of};
use crate::scalar::Param::{Date, Int, Interval, Moment, Text, Time};
use crate::scalar::{Call, Compiled, Definition, Returns, convert, define, form};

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
    // The first less the second.
    define(
        "#elapsed",
        &[form(&[Moment, Moment], Returns::Interval, |call| {
            let ends = ends(call, [1, 0])?;
            clock::from_spans(call, |row| in_range(elapsed(call.session.zone, ends(row))))
        })],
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

/// The zone whose clocks show the moments of a call's result, if they are not stored as it shows them.
fn zone_of(call: &Call, moments: &DataType) -> Option<Tz> {
    clock::is_shifted(call, moments).then_some(call.session.zone)
}

/// Months, then days, move the wall clock; hours elapse. In a zone, a step back undoes the hours first.
#[inline]
fn moved(stored: i64, span: Span, zone: Option<Tz>) -> Option<i64> {
    let is_back = zone.is_some() && span.months.min(span.days).min(span.micros) < 0;
    let first = if is_back { span.micros } else { 0 };
    let moment = months_later(stored.checked_add(first)?, span.months, zone)?;
    days_later(moment, span.days, zone)?.checked_add(span.micros - first)
}

#[inline]
fn months_later(stored: i64, months: i64, zone: Option<Tz>) -> Option<i64> {
    if months == 0 {
        return Some(stored);
    }
    let wall = stored + zone.map_or(Some(0), |zone| clock::offset_at(zone, stored))?;
    let (date, count) = (date_of(wall)?, Months::new(months.unsigned_abs() as u32));
    let date = match months < 0 {
        true => date.checked_sub_months(count),
        false => date.checked_add_months(count),
    }?;
    let wall = midnight(date) + wall.rem_euclid(DAY);
    zone.map_or(Some(wall), |zone| clock::instant_of(zone, wall))
}

/// Of a time that the clocks show twice, this is the one with the offset that `stored` has.
#[inline]
fn days_later(stored: i64, days: i64, zone: Option<Tz>) -> Option<i64> {
    let later = stored.checked_add(days.checked_mul(DAY)?)?;
    let Some(zone) = zone.filter(|_| days != 0) else {
        return Some(later);
    };
    match clock::offset_at(zone, stored)? {
        offset if offset == clock::offset_at(zone, later)? => Some(later),
        offset => clock::instant_of(zone, later + offset),
    }
}

fn add(call: &Call) -> Result<ArrayRef> {
    let (stored, spans) = (clock::micros(&call.array(0)?)?, clock::spans(call, 1)?);
    let zone = zone_of(call, call.return_type());
    let sum = |row: usize| in_range(moved(stored.value(row), spans[row], zone));
    let sums = call.strict().primitives::<Int64Type>(sum)?;
    Ok(clock::typed(sums.as_primitive(), call.return_type()))
}

/// For each row, the moments of type `item` from the first argument to the second, each one step after the last.
pub(crate) fn series(call: &Call, item: &DataType, has_end: bool) -> Result<ArrayRef> {
    let bound = |position| clock::micros(&convert(&call.array(position)?, item)?);
    let (starts, stops, steps) = (bound(0)?, bound(1)?, clock::spans(call, 2)?);
    let (zone, nulls) = (zone_of(call, item), call.nulls_of(3));
    let (mut moments, mut lengths) = (Vec::new(), vec![0; call.rows]);
    for row in (0..call.rows).filter(|row| nulls.as_ref().is_none_or(|it| it.is_valid(*row))) {
        let (step, stop) = (steps[row], stops.value(row));
        let parts = [step.months, step.days, step.micros];
        let before = match [1, -1].map(|sign| parts.iter().any(|it| it.signum() == sign)) {
            [true, false] => Ordering::Less,
            [false, true] => Ordering::Greater,
            _ => return Err(call.error("the step must go only forwards, or only backwards")),
        };
        let mut next = starts.value(row);
        while next.cmp(&stop) == before || (has_end && next == stop) {
            moments.push(next);
            lengths[row] += 1;
            // A step back from just after a day that the clocks skipped ends where it began.
            let after = moved(next, step, zone).filter(|after| next.cmp(after) == before);
            next = in_range(after)?;
        }
    }
    let moments = clock::typed(&moments.into(), item);
    let field = Arc::new(Field::new_list_field(item.clone(), true));
    let lists = ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), moments, nulls)?;
    Ok(Arc::new(lists))
}

#[derive(Clone, Copy)]
struct Point {
    wall: i64,
    /// In UTC if either end is an instant, else as `wall`.
    absolute: i64,
}

/// The two arguments at `positions`, by row.
fn ends(call: &Call, positions: [usize; 2]) -> Result<impl Fn(usize) -> [Point; 2] + use<>> {
    let is_shifted = (positions.iter()).any(|&end| clock::is_shifted(call, call.data_type(end)));
    let end = |position: usize| -> Result<(Int64Array, Int64Array)> {
        let wall = clock::wall(call, position)?;
        let absolute = match (is_shifted, clock::is_instant(call.data_type(position))) {
            (false, _) => wall.clone(),
            (true, true) => clock::micros(&call.array(position)?)?,
            (true, false) => clock::map(&wall, |wall| clock::instant_of(call.session.zone, wall))?,
        };
        Ok((wall, absolute))
    };
    let ends = [end(positions[0])?, end(positions[1])?];
    Ok(move |row| {
        ends.each_ref().map(|(wall, absolute)| Point {
            wall: wall.value(row),
            absolute: absolute.value(row),
        })
    })
}

fn distance(call: &Call, measure: impl Fn(Unit, Point, Point) -> Option<i64>) -> Result<ArrayRef> {
    let (ends, name, mut units) = (ends(call, [1, 2])?, call.text(0), Compiled::new());
    call.strict().primitives::<Int64Type>(|row| {
        let [start, end] = ends(row);
        in_range(measure(*units.get(name.at(row), Unit::named)?, start, end))
    })
}

/// As many days on the clocks of `zone` as fit, and the time that is left.
fn elapsed(zone: Tz, [start, end]: [Point; 2]) -> Option<Span> {
    if start.absolute > end.absolute {
        return elapsed(zone, [end, start]).map(Span::reversed);
    }
    let most = end.wall.checked_sub(start.wall)? / DAY + 1;
    (0..=most).rev().find_map(|days| {
        let reached = days_later(start.absolute, days, Some(zone))?;
        let micros = end.absolute.checked_sub(reached)?;
        (micros >= 0).then_some(Span {
            months: 0,
            days,
            micros,
        })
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
        return age(earlier, later).map(Span::reversed);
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
