//! Every spelling of a date or a time that is read as one.

use chrono::format::{Item, Parsed, parse_and_remainder};
use chrono::{NaiveDate, Timelike};
use serde::{Deserialize, Serialize};

use super::plain::{POWERS_OF_TEN, days};
use crate::Options;

const NANOS_A_SECOND: i64 = 1_000_000_000;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

/// What the first of a date's three numbers is, where the date does not show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Order {
    Day,
    Month,
    Year,
}

pub(super) const ORDERS: [Order; 3] = [Order::Day, Order::Month, Order::Year];

/// A date, perhaps with a time.
pub(super) struct Moment {
    /// Days since 1970, if the date is read in each of the [`ORDERS`].
    pub days: [Option<i32>; 3],
    pub time: Option<Time>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Time {
    /// Since midnight.
    pub nanos: i64,
    pub offset_seconds: Option<i32>,
}

impl Moment {
    /// Without `any_spelling`, only ISO 8601's and the user's own are read.
    pub fn parse(text: &str, options: &Options, any_spelling: bool) -> Option<Self> {
        let mut patterns = [&options.timestamp_format, &options.date_format].into_iter();
        if let Some(moment) = patterns.find_map(|it| Self::by_pattern(text, it.as_ref()?)) {
            return Some(moment);
        }
        let mut rest = Rest(text.as_bytes());
        let guesses_order = options.date_format.is_none();
        let days = match any_spelling {
            true if let Some(days) = rest.numeric_date(guesses_order) => days,
            true => {
                rest = Rest(text.as_bytes());
                [Some(rest.named_date()?); 3]
            }
            false => [Some(rest.iso_date()?); 3],
        };
        let time = rest.time_after_date()?;
        Some(Self { days, time })
    }

    fn by_pattern(text: &str, pattern: &[Item]) -> Option<Self> {
        let mut parsed = Parsed::new();
        let rest = parse_and_remainder(&mut parsed, text, pattern.iter()).ok()?;
        let days = [Some(days(parsed.to_naive_date().ok()?)); 3];
        if parsed.hour_mod_12().is_none() {
            let time = Rest(rest.as_bytes()).time_after_date()?;
            return Some(Self { days, time });
        }
        let clock = parsed.to_naive_time().ok().filter(|_| rest.is_empty())?;
        let seconds = i64::from(clock.num_seconds_from_midnight());
        let time = Some(Time {
            nanos: seconds * NANOS_A_SECOND + i64::from(clock.nanosecond()),
            offset_seconds: parsed.offset(),
        });
        Some(Self { days, time })
    }

    /// With no `order`, a date that can be read in two ways has none.
    pub fn days_in(&self, order: Option<Order>) -> Option<i32> {
        if let Some(order) = order {
            return self.days[order as usize];
        }
        let mut readings = self.days.into_iter().flatten();
        let first = readings.next()?;
        readings.all(|other| other == first).then_some(first)
    }

    /// Nanoseconds since 1970, in UTC if it has an offset.
    pub fn nanos(&self, days: i32) -> i128 {
        let time = self.time.unwrap_or_default();
        let seconds = i64::from(days) * 86_400 - i64::from(time.offset_seconds.unwrap_or(0));
        i128::from(seconds) * i128::from(NANOS_A_SECOND) + i128::from(time.nanos)
    }
}

/// Microseconds since midnight of a time that stands alone.
pub(super) fn time_of_day(text: &str) -> Option<i64> {
    let mut rest = Rest(text.as_bytes());
    let nanos = rest.clock()?;
    (rest.0.is_empty() && nanos % 1000 == 0).then_some(nanos / 1000)
}

fn date(year: u32, month: u32, day: u32) -> Option<i32> {
    NaiveDate::from_ymd_opt(year as i32, month, day).map(days)
}

/// A year of two digits is from 1969 to 2068, as in POSIX.
fn year((value, digits): (u32, usize)) -> Option<u32> {
    match digits {
        4 => Some(value),
        2 => Some(value + if value < 69 { 2000 } else { 1900 }),
        _ => None,
    }
}

/// What is yet to be read.
struct Rest<'a>(&'a [u8]);

impl Rest<'_> {
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|it| bytes.contains(it.0))?;
        self.0 = rest;
        Some(*first)
    }

    fn skip(&mut self, bytes: &[u8]) {
        while self.one_of(bytes).is_some() {}
    }

    /// In any letter case.
    fn word(&mut self, word: &str) -> bool {
        let split = self.0.split_at_checked(word.len());
        let found = split.filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    /// The value of up to nine digits, and how many they are.
    fn number(&mut self) -> Option<(u32, usize)> {
        let count = self.0.iter().take_while(|it| it.is_ascii_digit()).count();
        let (digits, rest) = (1..=9).contains(&count).then(|| self.0.split_at(count))?;
        self.0 = rest;
        let value = (digits.iter()).fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
        Some((value, count))
    }

    fn digits(&mut self, least: usize, most: usize) -> Option<u32> {
        let (value, count) = self.number()?;
        (least..=most).contains(&count).then_some(value)
    }

    /// The place, from 1, of the name that the next three or more letters begin.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let letters = self.0.iter().take_while(|it| it.is_ascii_alphabetic());
        let (word, rest) = self.0.split_at(letters.count());
        let begins = |name: &&str| {
            let start = name.as_bytes().get(..word.len());
            word.len() >= 3 && start.is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let place = names.iter().position(begins)?;
        self.0 = rest;
        Some(place as u32 + 1)
    }

    fn iso_date(&mut self) -> Option<i32> {
        let year = self.digits(4, 4)?;
        let month = self.one_of(b"-").and_then(|_| self.digits(2, 2))?;
        date(
            year,
            month,
            self.one_of(b"-").and_then(|_| self.digits(2, 2))?,
        )
    }

    fn numeric_date(&mut self, guesses_order: bool) -> Option<[Option<i32>; 3]> {
        let (first, separator) = (self.number()?, self.one_of(b"-/.")?);
        let second = self.number().filter(|second| second.1 <= 2)?;
        let third = self.one_of(&[separator]).and_then(|_| self.number())?;
        if first.1 == 4 && third.1 <= 2 {
            return Some([Some(date(first.0, second.0, third.0)?); 3]);
        }
        let are_pairs = [first.1, second.1, third.1] == [2; 3];
        // `1.2.10` is a version.
        if !guesses_order || first.1 > 2 || third.1 == 2 && separator != b'/' && !are_pairs {
            return None;
        }
        let last_year = year(third)?;
        let days = [
            date(last_year, second.0, first.0),
            // Nowhere does the month come first between points.
            date(last_year, first.0, second.0).filter(|_| separator != b'.'),
            year(first)
                .filter(|_| are_pairs)
                .and_then(|year| date(year, second.0, third.0)),
        ];
        days.iter().any(Option::is_some).then_some(days)
    }

    /// `3 Apr 2026`, `03-APR-26` or `Friday, April 3rd, 2026`.
    fn named_date(&mut self) -> Option<i32> {
        const BETWEEN: &[u8] = b" -/.,";
        if self.name(&WEEKDAYS).is_some() {
            self.skip(BETWEEN);
        }
        let month_first = self.name(&MONTHS).inspect(|_| self.skip(BETWEEN));
        let day = self.digits(1, 2)?;
        _ = ["st", "nd", "rd", "th"].iter().any(|it| self.word(it));
        self.skip(BETWEEN);
        let month = month_first.or_else(|| self.name(&MONTHS))?;
        self.skip(BETWEEN);
        date(year(self.number()?)?, month, day)
    }

    /// Nanoseconds since midnight.
    fn clock(&mut self) -> Option<i64> {
        let mut hour = self.digits(1, 2)?;
        let minute = self.one_of(b":").and_then(|_| self.digits(2, 2))?;
        let (mut second, mut nanos) = (0, 0);
        if self.one_of(b":").is_some() {
            second = self.digits(2, 2)?;
            if self.one_of(b".,").is_some() {
                let (fraction, digits) = self.number()?;
                nanos = i64::from(fraction) * POWERS_OF_TEN[9 - digits] as i64;
            }
        }
        let before = self.0;
        _ = self.word(" ") || self.word("\u{202f}");
        match ["am", "pm"].iter().position(|half| self.word(half)) {
            Some(half) if (1..=12).contains(&hour) => hour = hour % 12 + 12 * half as u32,
            Some(_) => return None,
            None => self.0 = before,
        }
        let seconds = i64::from(hour * 3600 + minute * 60 + second);
        (hour < 24 && minute < 60 && second < 60).then_some(seconds * NANOS_A_SECOND + nanos)
    }

    /// All that is left, which may be nothing.
    fn time_after_date(&mut self) -> Option<Option<Time>> {
        if self.0.is_empty() {
            return Some(None);
        }
        self.one_of(b"T ,")?;
        self.skip(b" ");
        let nanos = self.clock()?;
        self.skip(b" ");
        let is_utc = ["z", "utc", "gmt"].iter().any(|name| self.word(name));
        let offset_seconds = match self.one_of(b"+-") {
            Some(sign) => Some(self.offset()? * if sign == b'-' { -1 } else { 1 }),
            None => is_utc.then_some(0),
        };
        self.0.is_empty().then_some(Some(Time {
            nanos,
            offset_seconds,
        }))
    }

    fn offset(&mut self) -> Option<i32> {
        let (hours, minutes) = match self.number()? {
            (both, 4) => (both / 100, both % 100),
            (hours, ..=2) if self.one_of(b":").is_some() => (hours, self.digits(2, 2)?),
            (hours, ..=2) => (hours, 0),
            _ => return None,
        };
        (hours < 24 && minutes < 60).then_some((hours * 3600 + minutes * 60) as i32)
    }
}
