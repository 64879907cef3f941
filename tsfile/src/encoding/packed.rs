//! PLAIN, ZIGZAG, RLE and TS_2DIFF: integers in whole bytes, or packed to one width.

use std::iter::repeat_n;

use super::word::Word;
use crate::cursor::{Bits, Cursor};
use crate::error::{Result, ensure};

pub(super) const TOO_MANY: &str = "a page has more values than it says";

pub(super) fn width<W: Word>(bits: u64) -> Result<u32> {
    ensure(bits <= W::BITS.into(), "a width is more than its type's")?;
    Ok(bits as u32)
}

pub(super) fn fixed<W: Word>(mut input: Cursor, count: usize) -> Result<Vec<W>> {
    let word = |bytes: &[u8]| {
        let mut padded = [0; 8];
        padded[8 - W::BYTES..].copy_from_slice(bytes);
        W::of(u64::from_be_bytes(padded))
    };
    Ok(input
        .take(count * W::BYTES)?
        .chunks_exact(W::BYTES)
        .map(word)
        .collect())
}

pub(super) fn varints<W: Word>(
    input: &mut Cursor,
    count: usize,
    values: &mut Vec<W>,
) -> Result<()> {
    values.reserve(count.min(input.0.len()));
    for _ in 0..count {
        values.push(W::of(input.zigzag()? as u64));
    }
    Ok(())
}

pub(super) fn zigzag<W: Word>(mut input: Cursor, count: usize) -> Result<Vec<W>> {
    let mut values = Vec::new();
    while values.len() < count {
        let (bytes, more) = (input.size()?, input.size()?);
        ensure(more <= count - values.len(), TOO_MANY)?;
        varints(&mut Cursor(input.take(bytes)?), more, &mut values)?;
    }
    Ok(values)
}

/// Blocks of one width, each of runs that repeat a value or pack groups of eight.
pub(super) fn rle<W: Word>(mut input: Cursor, count: usize) -> Result<Vec<W>> {
    let mut values = Vec::with_capacity(count);
    while values.len() < count {
        let mut block = Cursor(input.sized()?);
        let bits = width::<W>(block.byte()?.into())?;
        while !block.is_empty() && values.len() < count {
            let (header, room) = (block.size()?, count - values.len());
            if header % 2 == 0 {
                ensure(header / 2 <= room, TOO_MANY)?;
                let bytes = bits.div_ceil(8);
                let value = block.fixed(bytes as usize)?;
                // Only the narrow type is little-endian.
                let value = match W::BITS {
                    32 => value.swap_bytes().unbounded_shr(64 - 8 * bytes),
                    _ => value,
                };
                values.extend(repeat_n(W::of(value), header / 2));
            } else {
                let (groups, in_last) = (header / 2, usize::from(block.byte()?));
                ensure(groups > 0 && in_last <= 8, "a run is malformed")?;
                let more = (groups - 1) * 8 + in_last;
                ensure(more <= room, TOO_MANY)?;
                let mut packed = Bits::new(block.0);
                values.extend((0..more).map(|_| W::of(packed.read(bits))));
                packed.finish()?;
                block.take((groups * bits as usize).min(block.0.len()))?;
            }
        }
    }
    Ok(values)
}

/// Blocks of a first value and of each later one's step, less the least step.
pub(super) fn ts_2diff<W: Word>(mut input: Cursor, count: usize) -> Result<Vec<W>> {
    let mut values = Vec::with_capacity(count);
    while values.len() < count {
        let (steps, bits) = (input.fixed(4)? as usize, width::<W>(input.fixed(4)?)?);
        ensure(steps < count - values.len(), TOO_MANY)?;
        let (least, mut value) = (input.fixed(W::BYTES)?, input.fixed(W::BYTES)?);
        values.push(W::of(value));
        let mut after = move |step: u64| {
            value = value.wrapping_add(least.wrapping_add(step));
            W::of(value)
        };
        let mut packed = Bits::new(input.0);
        input.take((steps * bits as usize).div_ceil(8))?;
        if bits == 0 {
            values.extend((0..steps).map(move |_| after(0)));
        } else {
            values.extend((0..steps).map(move |_| after(packed.read(bits))));
        }
    }
    Ok(values)
}
