//! Every spelling of a number that is read as one.

use std::borrow::Cow;

use super::plain::{self, DOUBLE_DIGITS};

/// A whole number with a plus sign and this many digits is a telephone's.
const TELEPHONE_DIGITS: usize = 7;
pub(super) const DECIMAL_DIGITS: usize = 38;

/// What may stand between groups of three digits, besides the mark that is not the decimal one.
const GROUPERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

pub(super) struct Numeral<'a> {
    is_negative: bool,
    /// As Rust parses it, with no sign.
    unsigned: Cow<'a, str>,
    pub whole_digits: usize,
    pub scale: usize,
    pub has_mark: bool,
    /// It has an exponent, or is infinite or NaN.
    pub is_float: bool,
    /// Such as `007`, a telephone's number or an IP address: a number only if the user says so.
    pub is_code: bool,
    pub grouper: Option<char>,
}

fn leading_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

impl<'a> Numeral<'a> {
    /// `thousands` is the only grouper allowed, if the user has named one.
    pub fn parse(text: &'a str, mark: u8, thousands: Option<&str>) -> Option<Self> {
        // Accountants write `(4.25)` and `4.25-`; `(1)` is more likely a footnote.
        let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
        let accounted = || {
            bracketed()
                .or(text.strip_suffix('-'))
                .filter(|it| it.contains(char::from(mark)))
        };
        let negative = text.strip_prefix(['-', '−']).or_else(accounted);
        let unsigned = negative.or(text.strip_prefix('+')).unwrap_or(text);
        let (first, mut rest) = leading_digits(unsigned);
        let mut numeral = Self {
            is_negative: negative.is_some(),
            unsigned: Cow::Borrowed(unsigned),
            whole_digits: first.len(),
            scale: 0,
            has_mark: false,
            is_float: false,
            is_code: first.len() > 1 && first.starts_with('0'),
            grouper: None,
        };
        if first.is_empty() && !rest.starts_with(char::from(mark)) {
            numeral.is_float = true;
            let is = |word: &&str| unsigned.eq_ignore_ascii_case(word);
            return ["nan", "inf", "infinity"].iter().any(is).then_some(numeral);
        }
        let groups = |it: &char| match thousands {
            Some(only) => only.starts_with(*it),
            None => GROUPERS.contains(it) || *it == if mark == b'.' { ',' } else { '.' },
        };
        if let Some(grouper) = rest.chars().next().filter(groups) {
            rest = numeral.take_groups(first, rest, grouper)?;
        }
        if let Some(fraction) = rest.strip_prefix(char::from(mark)) {
            let (fraction, after) = leading_digits(fraction);
            (numeral.has_mark, numeral.scale, rest) = (true, fraction.len(), after);
        }
        if let Some(exponent) = rest.strip_prefix(['e', 'E']) {
            let (digits, after) =
                leading_digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent));
            (numeral.is_float, rest) = (true, (!digits.is_empty()).then_some(after)?);
        }
        if !rest.is_empty() || numeral.whole_digits + numeral.scale == 0 {
            return None;
        }
        let is_long = numeral.whole_digits >= TELEPHONE_DIGITS;
        numeral.is_code |= text.starts_with('+') && is_long && !numeral.has_mark;
        if numeral.grouper.is_some() || numeral.has_mark && mark != b'.' {
            let kept = unsigned.chars().filter(|it| Some(*it) != numeral.grouper);
            numeral.unsigned = kept.map(|it| if it == ',' { '.' } else { it }).collect();
        }
        Some(numeral)
    }

    /// Returns what follows the groups.
    fn take_groups(&mut self, first: &str, mut rest: &'a str, grouper: char) -> Option<&'a str> {
        if first.len() > 3 || first.starts_with('0') {
            return None;
        }
        let mut are_bytes = first.parse::<u8>().is_ok();
        while let Some(group) = rest.strip_prefix(grouper) {
            let (group, after) = leading_digits(group);
            are_bytes &= group.parse::<u8>().is_ok();
            rest = (group.len() == 3).then_some(after)?;
            self.whole_digits += 3;
        }
        let is_address = are_bytes && self.whole_digits - first.len() == 9 && rest.is_empty();
        (self.grouper, self.is_code) = (Some(grouper), grouper == '.' && is_address);
        Some(rest)
    }

    /// The number times 10^`scale`, if that is whole.
    pub fn scaled(&self, scale: i32) -> Option<i128> {
        let (digits, exponent) = match self.unsigned.split_once(['e', 'E']) {
            Some((digits, exponent)) => (digits, exponent.parse::<i16>().ok()?),
            None => (&*self.unsigned, 0),
        };
        let significant = digits.trim_end_matches(['0', '.']);
        let zeros = digits[significant.len()..].matches('0').count();
        let add =
            |sum: i128, digit: char| (sum.checked_mul(10)?).checked_add(digit.to_digit(10)?.into());
        let value = (significant.chars().filter(|it| *it != '.')).try_fold(0, add)?;
        let shift = i64::from(scale) + i64::from(exponent) + zeros as i64 - self.scale as i64;
        let value = match value {
            0 => 0,
            _ => value.checked_mul(10i128.checked_pow(shift.try_into().ok()?)?)?,
        };
        Some(if self.is_negative { -value } else { value })
    }

    /// `None` if it is too large for one.
    pub fn double(&self) -> Option<f64> {
        let value: f64 = lexical_core::parse(self.unsigned.as_bytes()).ok()?;
        let overflows = value.is_infinite() && self.whole_digits + self.scale > 0;
        (!overflows).then_some(if self.is_negative { -value } else { value })
    }

    /// Whether it has so few digits that a double is sure to keep them.
    pub fn is_short(&self) -> bool {
        !self.is_float && self.whole_digits + self.scale <= DOUBLE_DIGITS
    }

    /// The double, if it prints as these digits: so nothing that was written is lost.
    pub fn faithful_double(&self) -> Option<f64> {
        if let Some(value) = self.plain_double() {
            return Some(value);
        }
        let value = self.double()?;
        let written = self.whole_digits + self.scale;
        if self.is_short() || written <= DOUBLE_DIGITS && value.is_normal() || written == 0 {
            return Some(value);
        }
        let digits = significant_digits(&self.unsigned);
        // A double has no more digits than this, and the formatter has a limit of its own.
        let places = digits.len().saturating_sub(1).min(800);
        let is_printed = |printed: String| significant_digits(&printed) == digits;
        (is_printed(format!("{value:e}")) || is_printed(format!("{value:.places$e}")))
            .then_some(value)
    }

    fn plain_double(&self) -> Option<f64> {
        let (mut padded, digits) = ([0; 40], self.unsigned.as_bytes());
        padded.get_mut(..digits.len())?.copy_from_slice(digits);
        let value = plain::double(&padded, 0, digits.len(), b'.')?;
        Some(if self.is_negative { -value } else { value })
    }
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    mantissa.trim_matches(['-', '0', '.']).replace('.', "")
}
