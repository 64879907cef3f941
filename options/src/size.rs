use std::fmt;
use std::str::FromStr;

use crate::OptionError;

/// Each unit's letter, and the power of two that it stands for.
const UNITS: [(&str, u32); 4] = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];

/// A number of bytes, written as `32 MB`, `32mb`, `1g`, `4MiB`, `1.5 GB` or `4096`.
///
/// Every unit is 1024-based. It prints exactly, in the largest unit that divides it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        parse_bytes(text.trim()).map(Self).ok_or_else(|| {
            OptionError("expected a size such as 512 MB, in B, KB, MB, GB or TB".into())
        })
    }
}

fn parse_bytes(text: &str) -> Option<u64> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text.strip_suffix(unit)?;
    let shift = match unit.trim_start().to_ascii_uppercase().as_str() {
        "" | "B" => 0,
        unit => UNITS.iter().find_map(|&(letter, shift)| {
            matches!(unit.strip_prefix(letter)?, "" | "B" | "IB").then_some(shift)
        })?,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if shift == 0 && !fraction.is_empty() {
        return None;
    }
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(1 << shift)? / scale).try_into().ok()
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let divides = |(_, shift): &&(&str, u32)| self.0 > 0 && self.0.trailing_zeros() >= *shift;
        let (letter, shift) = UNITS.iter().find(divides).unwrap_or(&("", 0));
        write!(f, "{} {letter}B", self.0 >> shift)
    }
}
