//! Reading times in a format. What the format leaves out is taken from 1900-01-01 00:00:00.

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, TimeUnit};
use chrono::NaiveDate;
use datafusion::common::{Result, exec_err};

use super::clock::{self, HOUR, MINUTE, SECOND, midnight};
use super::format::{DAYS, Item, MONTHS, compile};
use crate::scalar::{Binding, Call, Compiled, convert, list_of};

fn has_offset(items: &[Item]) -> bool {
    items
        .iter()
        .any(|item| matches!(item, Item::Field { letter: 'z', .. }))
}

/// A time with an offset is an instant.
pub(super) fn result_type(binding: &Binding) -> Result<DataType> {
    Ok(match binding.text(1).map(compile).transpose()? {
        Some(items) if has_offset(&items) => binding.session.instant_type(),
        _ => DataType::Timestamp(TimeUnit::Microsecond, None),
    })
}

fn compile_for(call: &Call, format: &str) -> Result<Vec<Item>> {
    let items = compile(format)?;
    if has_offset(&items) != clock::is_instant(call.return_type()) {
        return exec_err!("a format with %z must be a single constant");
    }
    let unreadable = items.iter().find_map(|item| match item {
        Item::Field { letter, .. } if "nZUWVGuw".contains(*letter) => Some(letter),
        _ => None,
    });
    match unreadable {
        Some(letter) => Err(call.error(format_args!("%{letter} can be written, but not read"))),
        None => Ok(items),
    }
}

pub(super) fn parse(call: &Call) -> Result<ArrayRef> {
    let (text, mut compiled) = (call.text(0), Compiled::new());
    let mut listed = Vec::new();
    if call.data_type(1).is_list() {
        if !call.is_constant_at(1) {
            return Err(call.error("a list of formats must be a constant"));
        }
        let lists = convert(&call.value(1)?.to_array(1)?, &list_of(DataType::Utf8View))?;
        for format in lists
            .as_list::<i32>()
            .value(0)
            .as_string_view()
            .iter()
            .flatten()
        {
            listed.push(compile_for(call, format)?);
        }
    }
    let micros = call.strict().optional::<Int64Array, _>(|row| {
        let text = text.at(row);
        let micros = match call.data_type(1).is_list() {
            true => listed.iter().find_map(|items| read(text, items)),
            false => read(
                text,
                compiled.get(call.text(1).at(row), |format| compile_for(call, format))?,
            ),
        };
        match micros {
            None if call.name == "strptime" => Err(call.error(format_args!(
                "'{text:.100}' is not a time in that format; try_strptime gives NULL for such text"
            ))),
            micros => Ok(micros),
        }
    })?;
    Ok(clock::typed(micros.as_primitive(), call.return_type()))
}

struct Reader<'a>(&'a str);

impl Reader<'_> {
    /// A number of one to `most` digits, and how many it had.
    fn digits(&mut self, most: usize) -> Option<(u32, u32)> {
        let count = self
            .0
            .bytes()
            .take(most)
            .take_while(u8::is_ascii_digit)
            .count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        Some((digits.parse().ok()?, count as u32))
    }

    fn number(&mut self, most_digits: usize, range: std::ops::RangeInclusive<u32>) -> Option<u32> {
        self.digits(most_digits)
            .map(|(number, _)| number)
            .filter(|number| range.contains(number))
    }

    /// The index of the name, cut to `most` letters, that comes next.
    fn name(&mut self, names: &[&str], most: usize) -> Option<u32> {
        names.iter().zip(0..).find_map(|(name, index)| {
            let name = &name[..name.len().min(most)];
            let (start, rest) = self.0.split_at_checked(name.len())?;
            start.eq_ignore_ascii_case(name).then(|| {
                self.0 = rest;
                index
            })
        })
    }

    fn offset_micros(&mut self) -> Option<i64> {
        let sign = if self.name(&["+", "-"], 1)? == 0 {
            1
        } else {
            -1
        };
        let (hours, 2) = self.digits(2)? else {
            return None;
        };
        let has_colon = self.name(&[":"], 1).is_some();
        let minutes = match self.digits(2) {
            Some((minutes, 2)) => minutes,
            None if !has_colon => 0,
            _ => return None,
        };
        Some(sign * (i64::from(hours) * HOUR + i64::from(minutes) * MINUTE))
    }
}

fn read(text: &str, items: &[Item]) -> Option<i64> {
    let mut reader = Reader(text.trim_ascii_start());
    let (mut year, mut month, mut day, mut ordinal) = (1900, 1, 1, None);
    let (mut hour, mut is_afternoon, mut micros) = (0, None, 0);
    let mut is_after_space = true;
    for item in items {
        let letter = match *item {
            Item::Literal(space) if space.is_ascii_whitespace() => {
                let rest = reader.0.trim_ascii_start();
                (is_after_space || rest.len() < reader.0.len()).then_some(())?;
                (reader.0, is_after_space) = (rest, true);
                continue;
            }
            Item::Literal(character) => {
                (reader.0, is_after_space) = (reader.0.strip_prefix(character)?, false);
                continue;
            }
            Item::Field { letter, .. } => letter,
        };
        is_after_space = false;
        match letter {
            'Y' => year = reader.number(4, 0..=9999)?,
            'y' => {
                year = reader
                    .number(2, 0..=99)
                    .map(|year| year + if year < 69 { 2000 } else { 1900 })?
            }
            'm' => month = reader.number(2, 1..=12)?,
            'B' => month = reader.name(&MONTHS, usize::MAX)? + 1,
            'b' | 'h' => month = reader.name(&MONTHS, 3)? + 1,
            'd' => day = reader.number(2, 1..=31)?,
            'j' => ordinal = Some(reader.number(3, 1..=366)?),
            'A' => _ = reader.name(&DAYS, usize::MAX)?,
            'a' => _ = reader.name(&DAYS, 3)?,
            'H' => hour = reader.number(2, 0..=23)?,
            'I' => hour = reader.number(2, 1..=12)?,
            'p' => is_afternoon = Some(reader.name(&["AM", "PM"], 2)? == 1),
            'M' => micros += i64::from(reader.number(2, 0..=59)?) * MINUTE,
            'S' => micros += i64::from(reader.number(2, 0..=59)?) * SECOND,
            'f' | 'g' => {
                let (fraction, count) = reader.digits(if letter == 'f' { 6 } else { 3 })?;
                micros += i64::from(fraction * 10u32.pow(6 - count));
            }
            _ => micros -= reader.offset_micros()?,
        }
    }
    if let Some(is_afternoon) = is_afternoon {
        hour = (hour <= 12).then_some(hour % 12 + if is_afternoon { 12 } else { 0 })?;
    }
    let date = match ordinal {
        Some(ordinal) => NaiveDate::from_yo_opt(year as i32, ordinal)?,
        None => NaiveDate::from_ymd_opt(year as i32, month, day)?,
    };
    (reader.0.trim_ascii().is_empty()).then(|| midnight(date) + i64::from(hour) * HOUR + micros)
}
