//! GORILLA and CHIMP: each value as the bits in which it differs from an earlier one.

use super::word::Word;
use crate::cursor::{Bits, Cursor};
use crate::error::{Result, ensure};

const TOO_WIDE: &str = "a value has more bits than its type";

pub(super) fn gorilla<W: Word>(input: Cursor, count: usize) -> Result<Vec<W>> {
    ensure(count <= input.0.len() * 8, "a page has too few bytes")?;
    let (mut bits, mut values) = (Bits::new(input.0), vec![W::default(); count]);
    let Some((first, others)) = values.split_first_mut() else {
        return Ok(values);
    };
    let size_bits = W::BITS.ilog2();
    let mut value = bits.read(W::BITS);
    *first = W::of(value);
    let (mut significant, mut trailing) = (W::BITS, 0);
    for slot in others {
        let next = bits.peek();
        if next >> 63 == 0 {
            bits.skip(1);
        } else {
            bits.skip(2);
            if next >> 62 == 3 {
                let sizes = (next << 2 >> (64 - 2 * size_bits)) as u32;
                bits.skip(2 * size_bits);
                significant = sizes % W::BITS + 1;
                let leading = sizes / W::BITS;
                ensure(leading + significant <= W::BITS, TOO_WIDE)?;
                trailing = W::BITS - leading - significant;
            }
            value ^= bits.read(significant) << trailing;
        }
        *slot = W::of(value);
    }
    bits.finish()?;
    Ok(values)
}

pub(super) fn chimp<W: Word>(input: Cursor, count: usize) -> Result<Vec<W>> {
    const LEADING_ZEROS: [u32; 8] = [0, 8, 12, 16, 18, 20, 22, 24];
    ensure(count <= input.0.len(), "a page has too few bytes")?;
    let (mut bits, mut values) = (Bits::new(input.0), Vec::with_capacity(count));
    let size_bits = W::BITS.ilog2();
    // The last 64 narrow values, or 128 wide ones.
    let (mut recent, recent_bits) = ([0; 128], size_bits + 1);
    let (mut value, mut leading) = (bits.read(W::BITS), 0);
    for nth in 0..count {
        if nth > 0 {
            match bits.read(2) {
                0 => value = recent[bits.read(recent_bits) as usize],
                1 => {
                    value = recent[bits.read(recent_bits) as usize];
                    leading = LEADING_ZEROS[bits.read(3) as usize];
                    let significant = match bits.read(size_bits) as u32 {
                        0 => W::BITS,
                        some => some,
                    };
                    ensure(leading + significant <= W::BITS, TOO_WIDE)?;
                    value ^= bits.read(significant) << (W::BITS - leading - significant);
                }
                flag => {
                    if flag == 3 {
                        leading = LEADING_ZEROS[bits.read(3) as usize];
                    }
                    value ^= bits.read(W::BITS - leading);
                }
            }
        }
        recent[nth % (1 << recent_bits)] = value;
        values.push(W::of(value));
    }
    bits.finish()?;
    Ok(values)
}
