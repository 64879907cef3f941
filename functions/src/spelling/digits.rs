//! Numbers as decimal digits.

use std::fmt::{Debug, Display};

use arrow::datatypes::ArrowNativeType;

/// A number below 100.
#[inline]
pub(super) fn pair(value: u32) -> [u8; 2] {
    static PAIRS: [[u8; 2]; 100] = {
        let (mut pairs, mut at) = ([[0; 2]; 100], 0);
        while at < 100 {
            pairs[at] = [b'0' + at as u8 / 10, b'0' + at as u8 % 10];
            at += 1;
        }
        pairs
    };
    PAIRS[value as usize]
}

pub(super) fn push_padded(value: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

/// With every digit, where Arrow's formatter drops those beyond a type's declared precision.
#[inline]
pub fn push_decimal<N: ArrowNativeType + Display>(unscaled: N, scale: i8, out: &mut Vec<u8>) {
    match unscaled.to_i64() {
        Some(small) => push_scaled(itoa::Buffer::new().format(small).as_bytes(), scale, out),
        None => push_scaled(unscaled.to_string().as_bytes(), scale, out),
    }
}

#[inline]
fn push_scaled(integer: &[u8], scale: i8, out: &mut Vec<u8>) {
    let places = usize::from(scale.unsigned_abs());
    let (sign, digits) = integer.split_at(usize::from(integer[0] == b'-'));
    if scale <= 0 {
        out.extend_from_slice(integer);
        if digits != b"0" {
            out.resize(out.len() + places, b'0');
        }
    } else if digits.len() > places {
        let (whole, fraction) = integer.split_at(integer.len() - places);
        out.extend_from_slice(whole);
        out.push(b'.');
        out.extend_from_slice(fraction);
    } else {
        out.extend_from_slice(sign);
        out.extend_from_slice(b"0.");
        out.resize(out.len() + places - digits.len(), b'0');
        out.extend_from_slice(digits);
    }
}

/// As a cast to text spells it.
#[inline]
pub fn push_float<N: zmij::Float + Into<f64> + Debug + Copy>(value: N, out: &mut Vec<u8>) {
    let (size, mut buffer) = (Into::<f64>::into(value).abs(), zmij::Buffer::new());
    if size == 0.0 || (1e-4..1e16).contains(&size) {
        let text = buffer.format_finite(value);
        // A FLOAT gets its exponent sooner.
        if size < 1e12 || !text.contains('e') {
            return out.extend_from_slice(text.as_bytes());
        }
    }
    // Rust changes to an exponent where DuckDB does, but gives it no sign and no second digit.
    let mut text = format!("{value:?}");
    if let Some((digits, exponent)) = text.split_once('e')
        && let Ok(exponent) = exponent.parse::<i32>()
    {
        text = format!("{digits}e{exponent:+03}");
    }
    text.make_ascii_lowercase();
    out.extend_from_slice(text.as_bytes());
}
