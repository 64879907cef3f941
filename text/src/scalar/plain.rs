//! The commonest spellings, read a word at a time. Each takes a span of a longer text, so that it may
//! load bytes past the value. `None` leaves the value to the parsers that know every spelling.

use chrono::{Datelike, NaiveDate};

const ONES: u64 = 0x0101_0101_0101_0101;
const ZEROS: u64 = ONES * b'0' as u64;
pub(super) const POWERS_OF_TEN: [u64; 20] = powers(10);
const POWERS_OF_FIVE: [u64; 20] = powers(5);
/// A double tells apart all numbers of this many digits.
pub(super) const DOUBLE_DIGITS: usize = 15;
const DAYS_BEFORE_1970: i32 = 719_163;

const fn powers<const N: usize>(base: u64) -> [u64; N] {
    let (mut powers, mut at) = ([1; N], 1);
    while at < N {
        powers[at] = powers[at - 1] * base;
        at += 1;
    }
    powers
}

#[inline(always)]
fn word(text: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*text.get(at..)?.first_chunk()?))
}

/// The high bit of each byte that is no digit; exact up to the first of them.
#[inline(always)]
fn non_digits(word: u64) -> u64 {
    (word.wrapping_add(ONES * 0x46) | word.wrapping_sub(ZEROS)) & (ONES * 0x80)
}

/// The value of the first `count` bytes of `word`, from 1 to 8, if they are digits.
#[inline(always)]
fn leading_digits(word: u64, count: usize) -> Option<u64> {
    let unused = 64 - 8 * count;
    if non_digits(word) << unused != 0 {
        return None;
    }
    let digits = (word & (ONES * 0x0f)) << unused;
    let pairs = (digits.wrapping_mul((10 << 8) + 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul((100 << 16) + 1) >> 16) & 0x0000_ffff_0000_ffff;
    Some(fours.wrapping_mul((10_000 << 32) + 1) >> 32)
}

/// From 1 to 19 digits.
#[inline(always)]
fn digits(text: &[u8], start: usize, count: usize) -> Option<u64> {
    let part = |at, count| leading_digits(word(text, start + at)?, count);
    match count {
        1..=8 => part(0, count),
        9..=16 => Some(part(0, 8)? * POWERS_OF_TEN[count - 8] + part(8, count - 8)?),
        17..=19 => {
            let first = part(0, 8)? * POWERS_OF_TEN[8] + part(8, 8)?;
            Some(first * POWERS_OF_TEN[count - 16] + part(16, count - 16)?)
        }
        _ => None,
    }
}

/// Whether the number is negative, and where its digits start; `None` if they have a leading zero.
#[inline(always)]
fn sign(text: &[u8], start: usize) -> Option<(bool, usize)> {
    let is_negative = *text.get(start)? == b'-';
    let start = start + usize::from(is_negative);
    let [first, second] = *text.get(start..)?.first_chunk()?;
    (!((first == b'0') & second.is_ascii_digit())).then_some((is_negative, start))
}

#[inline(always)]
pub(super) fn integer(text: &[u8], start: usize, end: usize) -> Option<i64> {
    let (is_negative, start) = sign(text, start)?;
    let value = i64::try_from(digits(text, start, end.checked_sub(start)?)?).ok()?;
    Some(if is_negative { -value } else { value })
}

/// `None` too if the double does not print as these digits.
#[inline(always)]
pub(super) fn double(text: &[u8], start: usize, end: usize, mark: u8) -> Option<f64> {
    let (is_negative, start) = sign(text, start)?;
    let (length, first) = (end.checked_sub(start)?, word(text, start)?);
    let whole = (non_digits(first).trailing_zeros() as usize / 8).min(length);
    let value = if whole == length || whole == 8 && text.get(start + 8) != Some(&mark) {
        match text.get(start..end)?.iter().position(|byte| *byte == mark) {
            None => scaled(digits(text, start, length)?, 0)?,
            Some(whole) => with_fraction(text, start, whole, length)?,
        }
    } else if *text.get(start + whole)? != mark || whole == 0 {
        return None;
    } else if length <= 8 {
        let before = (1 << (8 * whole)) - 1;
        let joined = first & before | (first >> 8) & !before;
        let scale = POWERS_OF_TEN[length - 1 - whole];
        leading_digits(joined, length - 1)? as i64 as f64 / scale as i64 as f64
    } else {
        with_fraction(text, start, whole, length)?
    };
    Some(f64::from_bits(
        value.to_bits() | u64::from(is_negative) << 63,
    ))
}

#[inline(always)]
fn with_fraction(text: &[u8], start: usize, whole: usize, length: usize) -> Option<f64> {
    let scale = length - whole - 1;
    let fraction = digits(text, start + whole + 1, scale)?;
    let whole = digits(text, start, whole)?.checked_mul(POWERS_OF_TEN[scale])?;
    scaled(whole.checked_add(fraction)?, scale)
}

/// The double nearest to `digits` / 10^`scale`, if it prints as those digits and that is quick to see.
#[inline(always)]
fn scaled(digits: u64, scale: usize) -> Option<f64> {
    let estimate = digits as f64 / POWERS_OF_TEN[scale] as f64;
    if digits < POWERS_OF_TEN[DOUBLE_DIGITS] {
        return Some(estimate);
    }
    // The estimate is mantissa * 2^exponent, within two steps of the nearest. Both sides are
    // multiplied by 5^scale / 2^exponent, which makes them whole numbers, and a step 5^scale.
    let bits = estimate.to_bits();
    let (fraction, exponent) = (bits & ((1 << 52) - 1), (bits >> 52) as i32 - 1075);
    let shift = -exponent - scale as i32;
    if !(1..63).contains(&shift) || !(4..(1 << 52) - 4).contains(&fraction) {
        return None;
    }
    let step = POWERS_OF_FIVE[scale] as i64;
    let error =
        ((fraction | 1 << 52).wrapping_mul(step as u64)).wrapping_sub(digits << shift) as i64;
    // A step is odd, so there is no tie.
    let steps = i64::from(2 * error > step) - i64::from(2 * error < -step);
    let twice_left = 2 * (error - steps * step).abs();
    (twice_left < step.min(1 << shift)).then(|| f64::from_bits(bits.wrapping_add_signed(-steps)))
}

#[inline(always)]
pub(super) fn boolean(text: &[u8], start: usize, end: usize) -> Option<bool> {
    let (lower, length) = (word(text, start)? | (ONES * 0x20), end.wrapping_sub(start));
    let is_true = (lower << 32 == u64::from_le_bytes(*b"\0\0\0\0true")) & (length == 4);
    let is_false = (lower << 24 == u64::from_le_bytes(*b"\0\0\0false")) & (length == 5);
    (is_true | is_false).then_some(is_true)
}

pub(super) fn days(date: NaiveDate) -> i32 {
    date.num_days_from_ce() - DAYS_BEFORE_1970
}

/// The pairs of digits in `12-34-56`, with this `separator`.
#[inline(always)]
fn three_pairs(word: u64, separator: u8) -> Option<[u32; 3]> {
    const SEPARATORS: u64 = 0x0000_0100_0001_0000;
    let zeroed = word ^ (SEPARATORS * u64::from(separator ^ b'0'));
    if non_digits(zeroed) != 0 || zeroed & (SEPARATORS * 0x0f) != 0 {
        return None;
    }
    let digits = zeroed & (ONES * 0x0f);
    let pairs = digits.wrapping_mul(10) + (digits >> 8);
    Some([0, 24, 48].map(|shift| u32::from((pairs >> shift) as u8)))
}

/// Days since 1970 of the `2026-04-03` at `start`.
#[inline(always)]
pub(super) fn date(text: &[u8], start: usize) -> Option<i32> {
    let century = leading_digits(word(text, start)?, 2)? as u32;
    let [year, month, day] = three_pairs(word(text, start + 2)?, b'-')?;
    NaiveDate::from_ymd_opt((century * 100 + year) as i32, month, day).map(days)
}

/// Microseconds since 1970 of `2026-04-03 12:34:56.789`, which ends in `Z` if it `is_zoned`.
#[inline(always)]
pub(super) fn timestamp(text: &[u8], start: usize, end: usize, is_zoned: bool) -> Option<i64> {
    let written = match (is_zoned, text.get(start..end)?) {
        (true, [written @ .., b'Z'] | [written @ .., b'+', b'0', b'0']) | (false, written) => {
            written
        }
        (true, [written @ .., b'+', b'0', b'0', b':', b'0', b'0']) => written,
        _ => return None,
    };
    let micros = match written.len() {
        19 => 0,
        length @ 21..=26 if written[19] == b'.' => {
            digits(text, start + 20, length - 20)? * POWERS_OF_TEN[26 - length]
        }
        _ => return None,
    };
    let [hour, minute, second] = three_pairs(word(text, start + 11)?, b':')?;
    if !matches!(written[10], b' ' | b'T') || hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let seconds = i64::from(hour * 3600 + minute * 60 + second);
    Some((i64::from(date(text, start)?) * 86_400 + seconds) * 1_000_000 + micros as i64)
}
