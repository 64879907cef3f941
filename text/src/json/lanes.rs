//! Tests 32 bytes at once. Each answer has a bit for each byte, the first byte's lowest.
//!
//! Tokens are short, so these are inlined with the instructions that every processor of the target
//! has, rather than called for wider ones.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32};

pub(super) const WIDTH: usize = 32;
const LEVEL: Level = Level::baseline();

/// Puts `test` to the bytes from `at`, and to zeros for those past the end.
#[inline(always)]
pub(super) fn test(bytes: &[u8], at: usize, test: impl Fn(&[u8; WIDTH]) -> u32) -> u32 {
    // With a `test` of its own, so that the others load straight from the text.
    #[cold]
    #[inline(never)]
    fn at_end(bytes: &[u8], at: usize, test: impl Fn(&[u8; WIDTH]) -> u32) -> u32 {
        test(&padded(bytes.get(at..).unwrap_or_default()))
    }
    match bytes.get(at..at + WIDTH).and_then(<[u8]>::as_array) {
        Some(window) => test(window),
        None => at_end(bytes, at, test),
    }
}

pub(super) fn padded(bytes: &[u8]) -> [u8; WIDTH] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

/// Quotes, backslashes and control characters.
#[inline(always)]
pub(super) fn string_stops(bytes: &[u8; WIDTH]) -> u32 {
    dispatch!(LEVEL, simd => {
        let bytes = u8x32::load_array_ref(simd, bytes);
        (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_le(0x1f)).to_bitmask() as u32
    })
}

#[inline(always)]
pub(super) fn digits(bytes: &[u8; WIDTH]) -> u32 {
    dispatch!(LEVEL, simd => {
        let values = u8x32::load_array_ref(simd, bytes) ^ u8x32::splat(simd, b'0');
        values.simd_le(9).to_bitmask() as u32
    })
}

#[inline(always)]
pub(super) fn same(a: &[u8; WIDTH], b: &[u8; WIDTH]) -> u32 {
    dispatch!(LEVEL, simd => {
        u8x32::load_array_ref(simd, a).simd_eq(u8x32::load_array_ref(simd, b)).to_bitmask() as u32
    })
}
