//! Finds where a file can be cut between records, without reading them. What lies before a cut is
//! taken to be JSON: if it is not, whoever reads it fails.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::tokens::is_space;
use crate::bits::{matching, running_parity};

/// Whether `byte` can only go on with an array or an object.
pub(super) fn continues(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b']' | b'}')
}

/// The end of the first record that a line break follows. `text` begins anywhere.
///
/// No string holds a line break, and inside a record a comma, a colon or a bracket stands between any
/// two values. So a line break with a value on either side lies between records.
pub(super) fn before_line_break(text: &[u8]) -> Option<usize> {
    let mut from = 0;
    loop {
        let line_break = from + memchr::memchr(b'\n', &text[from..])?;
        from = line_break + text[line_break..].iter().position(|it| !is_space(*it))?;
        match text[..line_break].iter().rposition(|it| !is_space(*it)) {
            Some(last) if matches!(text[last], b',' | b':' | b'[' | b'{') => {}
            Some(last) if !continues(text[from]) => return Some(last + 1),
            _ => {}
        }
    }
}

/// The offset after the first comma between an array's items that lies at `from` or later. `text`
/// begins with an item.
pub(super) fn after_comma(text: &[u8], from: usize) -> Option<usize> {
    dispatch!(Level::new(), simd => after_comma_with(simd, text, from))
}

#[inline(always)]
fn after_comma_with<S: Simd>(simd: S, text: &[u8], from: usize) -> Option<usize> {
    // What the word before has left; `was_inside` is all ones or none.
    let (mut depth, mut was_inside, mut is_escaped) = (0i64, 0u64, false);
    for (word, bytes) in text.as_chunks::<64>().0.iter().enumerate() {
        let bytes = u8x64::from_slice(simd, bytes);
        let mut escaped = u64::from(std::mem::take(&mut is_escaped));
        let mut backslashes = matching(simd, bytes, b'\\') & !escaped;
        while backslashes != 0 {
            let first = 1 << backslashes.trailing_zeros();
            (escaped, is_escaped) = (escaped | first << 1, first == 1 << 63);
            backslashes &= !(first | escaped);
        }
        let inside = running_parity(matching(simd, bytes, b'"') & !escaped) ^ was_inside;
        was_inside = (inside as i64 >> 63) as u64;
        // A square bracket and its brace differ in one bit.
        let folded = bytes | u8x64::splat(simd, b'{' ^ b'[');
        let opening = matching(simd, folded, b'{') & !inside;
        let closing = matching(simd, folded, b'}') & !inside;
        let change = |mask: u64| {
            i64::from((opening & mask).count_ones()) - i64::from((closing & mask).count_ones())
        };
        if word >= from / 64 {
            let mut commas = matching(simd, bytes, b',') & !inside;
            while commas != 0 {
                let place = commas.trailing_zeros();
                let at = word * 64 + place as usize;
                if at >= from && depth + change((1 << place) - 1) == 0 {
                    return Some(at + 1);
                }
                commas &= commas - 1;
            }
        }
        depth += change(!0);
    }
    None
}
