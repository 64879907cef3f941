//! The hash by which Paimon and Iceberg choose a bucket.

/// MurmurHash3, of 32 bits, for x86.
pub(crate) fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let scrambled = |word: u32| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15);
        word.wrapping_mul(0x1b87_3593)
    };
    let mix = |hash: u32, word: &[u8; 4]| {
        let hash = hash ^ scrambled(u32::from_le_bytes(*word));
        (hash.rotate_left(13).wrapping_mul(5)).wrapping_add(0xe654_6b64)
    };
    let (words, rest) = bytes.as_chunks();
    let rest = (rest.iter()).rfold(0, |word, byte| (word << 8) | u32::from(*byte));
    let hash = words.iter().fold(seed, mix) ^ scrambled(rest) ^ bytes.len() as u32;
    let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}
