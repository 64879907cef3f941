//! How `FLOAT` and `DOUBLE` use the encodings of integers.

use super::word::Word;
use super::{Encoding, MISFIT, integers, packed, predicted};
use crate::cursor::Cursor;
use crate::error::{Result, ensure};
use crate::statistics::Statistics;

/// In place of the number of decimals: some values were too large to scale.
const SOME_UNSCALED: usize = i32::MAX as usize;
/// And some were no integers at all, so their bits were kept.
const SOME_RAW: usize = SOME_UNSCALED - 1;

pub(super) fn decode<W: Word>(
    encoding: Encoding,
    input: Cursor,
    statistics: &Statistics,
) -> Result<Vec<W>> {
    match encoding {
        Encoding::Plain => packed::fixed(input, statistics.count as usize),
        Encoding::Gorilla | Encoding::Chimp => integers(encoding, input, statistics),
        Encoding::Sprintz => predicted::sprintz(input, statistics, true),
        Encoding::Rle | Encoding::Ts2Diff => scaled(encoding, input, statistics),
        Encoding::Rlbe => rlbe(input, statistics),
        Encoding::Dictionary | Encoding::Zigzag => Err(MISFIT),
    }
}

/// Values that were rounded to some decimals, and written as integers.
fn scaled<W: Word>(
    encoding: Encoding,
    mut input: Cursor,
    statistics: &Statistics,
) -> Result<Vec<W>> {
    let (mut decimals, mut scaled, mut raw) = (input.size()?, None, None);
    if decimals >= SOME_RAW {
        let count = input.size()?;
        ensure(
            count == statistics.count as usize,
            "a page's values do not add up",
        )?;
        scaled = Some(input.take(count / 8 + 1)?);
        raw = (decimals == SOME_RAW)
            .then(|| input.take(count / 8 + 1))
            .transpose()?;
        decimals = input.size()?;
    }
    let scale = 10_f64.powf(decimals as f64);
    let mut values: Vec<W> = integers(encoding, input, statistics)?;
    for (nth, value) in values.iter_mut().enumerate() {
        let is_set = |bits: &[u8]| bits[nth / 8] >> (nth % 8) & 1 == 1;
        if !raw.is_some_and(is_set) {
            let scale = if scaled.is_none_or(is_set) {
                scale
            } else {
                1.0
            };
            *value = W::of_float(value.signed() as f64 / scale);
        }
    }
    Ok(values)
}

/// Some writers take steps between the floats' bits, and others between the floats, and the file
/// does not say which. The first way is exact, so the statistics confirm it.
fn rlbe<W: Word>(input: Cursor, statistics: &Statistics) -> Result<Vec<W>> {
    let count = statistics.count as usize;
    let exact = predicted::rlbe(input, count, W::plus)?;
    let are_within = statistics.has_nan || predicted::are_within(&exact, statistics, true);
    if are_within && predicted::ends_well(&exact, statistics) {
        return Ok(exact);
    }
    predicted::rlbe(input, count, |value: W, step| {
        W::of_float(value.float() + step.float())
    })
}
