//! Tests 32 bytes at once. Each answer has a bit for each byte, the first byte's lowest.
//!
//! Tokens are short, so these are inlined with the instructions that every processor of the target
//! has, rather than called for wider ones.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32};

pub(super) const WIDTH: usize = 32;
const LEVEL: Level = Level::baseline();

/// The bytes from `at`, and zeros for those past the end.
#[inline(always)]
pub(super) fn window(bytes: &[u8], at: usize) -> [u8; WIDTH] {
    #[cold]
    fn padded(rest: &[u8]) -> [u8; WIDTH] {
        std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0))
    }
    let rest = bytes.get(at..).unwrap_or_default();
    rest.first_chunk().copied().unwrap_or_else(|| padded(rest))
}

/// Quotes, backslashes and control characters.
#[inline(always)]
pub(super) fn string_stops(bytes: [u8; WIDTH]) -> u32 {
    dispatch!(LEVEL, simd => {
        let bytes = u8x32::load_array(simd, bytes);
        (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_le(0x1f)).to_bitmask() as u32
    })
}

#[inline(always)]
pub(super) fn digits(bytes: [u8; WIDTH]) -> u32 {
    dispatch!(LEVEL, simd => {
        let values = u8x32::load_array(simd, bytes) ^ u8x32::splat(simd, b'0');
        values.simd_le(9).to_bitmask() as u32
    })
}

#[inline(always)]
pub(super) fn same(a: [u8; WIDTH], b: [u8; WIDTH]) -> u32 {
    dispatch!(LEVEL, simd => {
        u8x32::load_array(simd, a).simd_eq(u8x32::load_array(simd, b)).to_bitmask() as u32
    })
}
