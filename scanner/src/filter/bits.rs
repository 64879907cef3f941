//! Tests many values at once, with the widest vector instructions that the processor has.

use arrow::buffer::{BooleanBuffer, Buffer};
use multiversion::multiversion;

/// One bit for each of `values`.
#[multiversion(targets(
    "x86_64+avx512f+avx512bw+avx512dq+avx512vl+avx2+bmi2",
    "x86_64+avx2+bmi2"
))]
pub(crate) fn test_each<T: Copy, F: Fn(T) -> bool>(values: &[T], test: F) -> BooleanBuffer {
    let (whole, rest) = values.as_chunks::<64>();
    let mut words = vec![0u64; whole.len() + 1];
    for (word, values) in words.iter_mut().zip(whole) {
        let mut bits = 0;
        for (at, value) in values.iter().enumerate() {
            bits |= u64::from(test(*value)) << at;
        }
        *word = u64::to_le(bits);
    }
    let last = rest
        .iter()
        .enumerate()
        .fold(0, |bits, (at, value)| bits | u64::from(test(*value)) << at);
    words[whole.len()] = last.to_le();
    BooleanBuffer::new(Buffer::from_vec(words), 0, values.len())
}

/// A `bit` past the end of `words` is looked up in the last: that lets the compiler drop its own check.
#[inline(always)]
pub(super) fn is_set(words: &[u32], bit: u32) -> bool {
    let word = words.get((bit as usize / 32).min(words.len().wrapping_sub(1)));
    word.is_some_and(|word| word >> (bit % 32) & 1 != 0)
}
