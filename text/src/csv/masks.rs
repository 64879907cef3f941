//! Finds the fields of regular text, 64 bytes at a time.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::dialect::Dialect;
use crate::bits::{matching, running_parity};

/// What [`scan`] found.
#[derive(Default)]
pub(super) struct Scanned {
    /// How many of the bounds were written.
    pub bounds: usize,
    pub newlines: usize,
    pub has_quotes: bool,
    pub has_doubled_quotes: bool,
}

/// Writes 0, and then the offset after each delimiter and newline that lies outside quotes. `None` if
/// some quote neither opens a field, closes one, nor is doubled.
pub(super) fn scan(text: &[u8], dialect: &Dialect, bounds: &mut Vec<u32>) -> Option<Scanned> {
    dispatch!(Level::new(), simd => scan_with(simd, text, dialect, bounds))
}

#[inline(always)]
fn scan_with<S: Simd>(
    simd: S,
    text: &[u8],
    dialect: &Dialect,
    bounds: &mut Vec<u32>,
) -> Option<Scanned> {
    // No UTF-8 has these bytes.
    const FILLER: u8 = 0xfe;
    const NO_QUOTE: u8 = 0xff;
    let (whole, rest) = text.as_chunks::<64>();
    let mut last = [FILLER; 64];
    last[..rest.len()].copy_from_slice(rest);
    let (delimiter, newline) = (dialect.delimiter, dialect.newline);
    let quote = dialect.quote.unwrap_or(NO_QUOTE);

    bounds.resize(bounds.len().max(1), 0);
    bounds[0] = 0;
    let mut found = Scanned {
        bounds: 1,
        ..Scanned::default()
    };
    // What the last byte of the word before was; `was_inside` is all ones or none.
    let (mut was_inside, mut was_end, mut was_closing, mut was_return) = (0u64, 1, 0, 0);
    for at in 0..=whole.len() {
        let bytes = u8x64::from_slice(simd, whole.get(at).unwrap_or(&last));
        let (quotes, mut newlines) = (matching(simd, bytes, quote), matching(simd, bytes, newline));
        let mut ends = matching(simd, bytes, delimiter) | newlines;
        if quotes | was_inside | was_closing | was_return != 0 {
            let inside = running_parity(quotes) ^ was_inside;
            let (opening, closing) = (quotes & inside, quotes & !inside);
            (ends, newlines) = (ends & !inside, newlines & !inside);
            let after_closing = closing << 1 | was_closing;
            let returns = matching(simd, bytes, b'\r') & after_closing & !newlines;
            let misplaced = opening & !(ends << 1 | was_end | after_closing)
                | after_closing & !(ends | opening | returns)
                | (returns << 1 | was_return) & !newlines;
            let in_text = if at < whole.len() {
                !0
            } else {
                (1 << rest.len()) - 1
            };
            if misplaced & in_text != 0 {
                return None;
            }
            found.has_quotes = true;
            found.has_doubled_quotes |= opening & after_closing != 0;
            was_inside = (inside as i64 >> 63) as u64;
            (was_closing, was_return) = (closing >> 63, returns >> 63);
        }
        was_end = ends >> 63;
        found.newlines += newlines.count_ones() as usize;

        if bounds.len() < found.bounds + 64 {
            bounds.resize(2 * found.bounds + 64, 0);
        }
        let (after, count) = (at as u32 * 64 + 1, ends.count_ones() as usize);
        // Writing a few too many is cheaper than a branch for each.
        for eight in bounds[found.bounds..][..64].as_chunks_mut::<8>().0 {
            for bound in eight {
                *bound = after + ends.trailing_zeros();
                ends &= ends.wrapping_sub(1);
            }
            if ends == 0 {
                break;
            }
        }
        found.bounds += count;
    }
    Some(found)
}
