//! Intervals read from text, multiplied and divided. A fraction of a month becomes days, at 30 to
//! the month, and a fraction of a day becomes time.

use arrow::datatypes::IntervalMonthDayNano as Interval;

const MICROS_PER_DAY: f64 = 86_400e6;

/// The spellings of each unit, and its months, days and microseconds.
const UNITS: [(&str, (i32, i32, i64)); 13] = [
    ("microsecond us usec", (0, 0, 1)),
    ("millisecond ms msec", (0, 0, 1_000)),
    ("second s sec", (0, 0, 1_000_000)),
    ("minute m min", (0, 0, 60_000_000)),
    ("hour h hr", (0, 0, 3_600_000_000)),
    ("day d", (0, 1, 0)),
    ("week w", (0, 7, 0)),
    ("month mon", (1, 0, 0)),
    ("quarter", (3, 0, 0)),
    ("year y yr", (12, 0, 0)),
    ("decade dec", (120, 0, 0)),
    ("century centuries", (1_200, 0, 0)),
    ("millennium millennia", (12_000, 0, 0)),
];

/// `text` as Arrow reads it rightly.
pub(crate) fn canonical(text: &str) -> Option<String> {
    let Interval {
        months,
        days,
        nanoseconds,
    } = read(text)?;
    let micros = nanoseconds / 1000;
    Some(format!("{months} months {days} days {micros} microseconds"))
}

/// Reads `1 day 2 hours`, `1.5h`, `1 day 02:00:00`, `3 days ago`, or a bare count of seconds.
pub(crate) fn read(text: &str) -> Option<Interval> {
    let text = text.trim().to_lowercase();
    let (mut rest, is_past) = match text.strip_suffix(" ago") {
        Some(rest) => (rest.trim_end(), true),
        None => (text.as_str(), false),
    };
    let mut total = None;
    while !rest.is_empty() {
        let is_figure = |c: char| c.is_ascii_digit() || "+-.:".contains(c);
        let (count, after) = split_while(rest, is_figure);
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        let term = match unit {
            "" if count.contains(':') => clock(count)?,
            "" if total.is_none() && after.is_empty() => counted(count, "second")?,
            _ => counted(count, unit)?,
        };
        total = Some(total.unwrap_or(Interval::ZERO).checked_add(term)?);
        rest = after.trim_start();
    }
    if is_past { total?.checked_neg() } else { total }
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

fn counted(count: &str, unit: &str) -> Option<Interval> {
    let is_it = |name: &str| name == unit || Some(name) == unit.strip_suffix('s');
    let (_, (months, days, micros)) =
        (UNITS.iter()).find(|(names, _)| names.split(' ').any(is_it))?;
    let mut term = scale(
        Interval::new(*months, *days, micros * 1000),
        count.parse().ok()?,
        1.0,
    )?;
    // A fraction of a year is whole months.
    if *months >= 12 {
        term = Interval::new(term.months, 0, 0);
    }
    Some(term)
}

fn clock(text: &str) -> Option<Interval> {
    let (sign, text) = text
        .strip_prefix('-')
        .map_or((1.0, text), |rest| (-1.0, rest));
    let mut units = [3600.0, 60.0, 1.0].into_iter();
    let seconds = (text.split(':')).map(|part| Some(part.parse::<f64>().ok()? * units.next()?));
    let second = Interval::new(0, 0, 1_000_000_000);
    scale(second, sign * seconds.sum::<Option<f64>>()?, 1.0)
}

/// `interval * times / over`, unless that overflows.
pub(super) fn scale(interval: Interval, times: f64, over: f64) -> Option<Interval> {
    let scaled = |count: f64| count * times / over;
    let tidy = |value: f64| (value * 1e6).round() / 1e6;
    let (months, days) = (scaled(interval.months.into()), scaled(interval.days.into()));
    let carried_days = tidy(months.fract() * 30.0);
    let carried_micros = ((days.fract() + carried_days.fract()) * MICROS_PER_DAY).round();
    let days = days.trunc() + carried_days.trunc() + (carried_micros / MICROS_PER_DAY).trunc();
    let micros = scaled((interval.nanoseconds / 1000) as f64) + carried_micros % MICROS_PER_DAY;
    let whole = |value: f64| value.is_finite().then_some(value as i64);
    Some(Interval::new(
        whole(months)?.try_into().ok()?,
        whole(days)?.try_into().ok()?,
        whole(micros.round_ties_even())?.checked_mul(1000)?,
    ))
}

/// Its length, with a month of 30 days.
pub(super) fn micros(interval: Interval) -> Option<i64> {
    let days = i64::from(interval.months) * 30 + i64::from(interval.days);
    (days.checked_mul(MICROS_PER_DAY as i64)?).checked_add(interval.nanoseconds / 1000)
}

/// As the difference of two timestamps is: in days and time.
pub(super) fn of_micros(micros: i64) -> Interval {
    let day = MICROS_PER_DAY as i64;
    Interval::new(0, (micros / day) as i32, micros % day * 1000)
}
