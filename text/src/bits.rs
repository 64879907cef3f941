//! Text as masks: a bit for each of 64 bytes, the first byte's lowest.

use fearless_simd::prelude::*;
use fearless_simd::u8x64;

/// Bit `n` is the parity of bits `0..=n`.
#[inline(always)]
pub(crate) fn running_parity(mut bits: u64) -> u64 {
    for shift in [1, 2, 4, 8, 16, 32] {
        bits ^= bits << shift;
    }
    bits
}

#[inline(always)]
pub(crate) fn matching<S: Simd>(simd: S, bytes: u8x64<S>, byte: u8) -> u64 {
    bytes.simd_eq(u8x64::splat(simd, byte)).to_bitmask()
}
