//! SPRINTZ and RLBE: each value as its distance from what the earlier ones foretell.

use super::packed::{self, TOO_MANY, width};
use super::word::Word;
use super::xor;
use crate::cursor::{Bits, Cursor};
use crate::error::{Error, Result, ensure};
use crate::statistics::Statistics;

/// How a writer of SPRINTZ foretells the next step. The file does not say.
#[derive(Clone, Copy)]
enum Forecast {
    /// The last step times a weight that it learns, in a product that wraps. Java's default.
    Wrapping,
    /// The same, but a product of wide values does not wrap, as in the C++ library.
    Exact,
    /// Always zero.
    None,
}

/// Only the writer's own forecast gives values that its statistics describe.
pub(super) fn sprintz<W: Word>(
    input: Cursor,
    statistics: &Statistics,
    is_float: bool,
) -> Result<Vec<W>> {
    let decode = |forecast| sprintz_blocks(input, statistics.count as usize, is_float, forecast);
    for forecast in [Forecast::Wrapping, Forecast::Exact, Forecast::None] {
        let values = decode(forecast)?;
        if ends_well(&values, statistics) && are_within(&values, statistics, is_float) {
            return Ok(values);
        }
    }
    let values = decode(Forecast::Wrapping)?;
    let is_certain =
        statistics.has_nan && ends_well(&values, statistics) && values == decode(Forecast::Exact)?;
    ensure(
        is_certain,
        "a SPRINTZ page's statistics do not confirm its values",
    )?;
    Ok(values)
}

pub(super) fn ends_well<W: Word>(values: &[W], statistics: &Statistics) -> bool {
    values.last() == Some(&W::of(statistics.numbers[2]))
}

pub(super) fn are_within<W: Word>(values: &[W], statistics: &Statistics, is_float: bool) -> bool {
    let [least, greatest, _] = statistics.numbers.map(W::of);
    values.iter().all(|value| match is_float {
        true if value.float().is_nan() => statistics.has_nan,
        true => (least.float()..=greatest.float()).contains(&value.float()),
        false => (least.signed()..=greatest.signed()).contains(&value.signed()),
    })
}

/// Blocks of one value and eight errors of forecast; then the remainder, in another encoding.
fn sprintz_blocks<W: Word>(
    mut input: Cursor,
    count: usize,
    is_float: bool,
    forecast: Forecast,
) -> Result<Vec<W>> {
    let wrapped = |value: i64| W::of(value as u64).signed();
    let (rate_shift, scale_shift) = if W::BITS == 32 { (2, 8) } else { (3, 16) };
    let mut values = Vec::with_capacity(count);
    while values.len() < count {
        let (header, room) = (input.byte()?, count - values.len());
        if header >= 0x80 {
            ensure(
                usize::from(header - 0x80) == room,
                "a page's last block has the wrong length",
            )?;
            let decode = if is_float {
                xor::gorilla::<W>
            } else {
                packed::rle::<W>
            };
            values.extend(decode(input, room)?);
            break;
        }
        ensure(room >= 9, TOO_MANY)?;
        let bits = width::<W>(header.into())?;
        let first = match W::BITS == 32 && !is_float {
            true => input.varint()?,
            false => input.fixed(W::BYTES)?,
        };
        values.push(W::of(first));
        let mut errors = Bits::new(input.0);
        input.take(bits as usize)?;
        let (mut value, mut step, mut weight) = (first as i64, 0_i64, 0_i32);
        for _ in 0..8 {
            let folded = errors.read(bits);
            let half = (folded / 2) as i64;
            let error = wrapped(if folded.is_multiple_of(2) {
                -half
            } else {
                half.wrapping_add(1)
            });
            let product = i128::from(weight >> rate_shift) * i128::from(step);
            let foretold = match forecast {
                Forecast::None => 0,
                Forecast::Exact if W::BITS == 64 => (product >> scale_shift) as i64,
                _ => wrapped(product as i64) >> scale_shift,
            };
            let gradient = if error > 0 { step } else { step.wrapping_neg() };
            weight = weight.wrapping_add(gradient as i32);
            step = wrapped(foretold.wrapping_add(error));
            value = value.wrapping_add(step);
            values.push(W::of(value as u64));
        }
    }
    Ok(values)
}

/// Blocks of runs of steps, all of one width in a run. `add` takes a step.
pub(super) fn rlbe<W: Word>(
    mut input: Cursor,
    count: usize,
    add: impl Fn(W, W) -> W,
) -> Result<Vec<W>> {
    let mut values = Vec::with_capacity(count);
    while values.len() < count {
        let mut left = input.fixed(4)? as usize;
        ensure(left <= count - values.len(), TOO_MANY)?;
        let (mut bits, mut previous) = (Bits::new(input.0), None);
        while left > 0 {
            let step_bits = width::<W>(bits.read(W::BITS.ilog2() + 1))?;
            let run = fibonacci(&mut bits)?;
            ensure(run <= left, TOO_MANY)?;
            left -= run;
            // A step that needs every bit is negative, and its sign is not written.
            let sign = u64::from(step_bits == W::BITS) << (W::BITS - 1);
            values.extend((0..run).map(|_| {
                let step = W::of(bits.read(step_bits) ^ sign);
                *previous.insert(previous.map_or(step, |previous| add(previous, step)))
            }));
        }
        input = bits.finish()?;
    }
    Ok(values)
}

/// A bit for each of 1, 2, 3, 5, 8 and so on, up to two set bits in a row.
fn fibonacci(bits: &mut Bits) -> Result<usize> {
    let (mut sum, mut term, mut next, mut was_set) = (0, 1, 2, false);
    for _ in 0..40 {
        let is_set = bits.read(1) == 1;
        if is_set && was_set {
            return Ok(sum);
        }
        sum += if is_set { term } else { 0 };
        (term, next, was_set) = (next, term + next, is_set);
    }
    Err(Error::Corrupt("a run is malformed"))
}
