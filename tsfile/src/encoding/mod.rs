//! Turns the bytes of a page into its values.
//!
//! Every decoder is told how many values there are and gives exactly those, so a run cannot be a
//! bomb, and the value that marks the end in GORILLA and CHIMP is a value like any other.

mod floats;
mod packed;
mod predicted;
mod word;
mod xor;

use std::borrow::Cow;

use self::word::Word;
use crate::cursor::Cursor;
use crate::error::{Error, Result, ensure};
use crate::statistics::{DataType, Statistics};

#[derive(Debug, PartialEq)]
pub enum Values {
    /// `INT32`, `DATE`, the bits of `FLOAT`, and `BOOLEAN`, for which zero is false.
    Narrow(Vec<i32>),
    /// `INT64`, `TIMESTAMP`, and the bits of `DOUBLE`.
    Wide(Vec<i64>),
    /// `TEXT`, `STRING` and `BLOB`, not checked for UTF-8.
    Bytes {
        data: Vec<u8>,
        /// The start and length of each in `data`.
        entries: Vec<(u32, u32)>,
        /// Each row's entry. Without them, the rows are the entries.
        keys: Option<Vec<i32>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Encoding {
    Plain,
    Dictionary,
    Rle,
    Ts2Diff,
    Gorilla,
    Zigzag,
    Chimp,
    Sprintz,
    Rlbe,
}

impl Encoding {
    pub const OTHERS_OF_TIMES: [Self; 7] = [
        Self::Plain,
        Self::Gorilla,
        Self::Rle,
        Self::Zigzag,
        Self::Chimp,
        Self::Sprintz,
        Self::Rlbe,
    ];

    pub fn of(code: u8) -> Result<Self> {
        let refuse = |name| Err(Error::unsupported(format_args!("the encoding {name}")));
        match code {
            0 => Ok(Self::Plain),
            1 => Ok(Self::Dictionary),
            2 => Ok(Self::Rle),
            3 => refuse("DIFF"),
            4 => Ok(Self::Ts2Diff),
            5 => refuse("BITMAP"),
            6 => refuse("GORILLA_V1"),
            7 => refuse("REGULAR"),
            8 => Ok(Self::Gorilla),
            9 => Ok(Self::Zigzag),
            10 => refuse("FREQ"),
            11 => Ok(Self::Chimp),
            12 => Ok(Self::Sprintz),
            13 => Ok(Self::Rlbe),
            14 => refuse("CAMEL"),
            _ => Err(Error::unsupported(format_args!("encoding {code}"))),
        }
    }
}

const MISFIT: Error = Error::Corrupt("a chunk's encoding does not fit its type");

/// The values that follow the first `skipped` bytes of `page`.
pub(crate) fn decode(
    encoding: Encoding,
    data_type: DataType,
    page: Cow<[u8]>,
    skipped: usize,
    statistics: &Statistics,
) -> Result<Values> {
    use DataType::*;
    let (mut input, count) = (Cursor(&page[skipped..]), statistics.count as usize);
    Ok(match data_type {
        Boolean if encoding == Encoding::Plain => Values::Narrow(
            input
                .take(count)?
                .iter()
                .map(|byte| i32::from(*byte))
                .collect(),
        ),
        Boolean if encoding == Encoding::Rle => Values::Narrow(packed::rle(input, count)?),
        Boolean => return Err(MISFIT),
        Int32 | Date => Values::Narrow(integers(encoding, input, statistics)?),
        Int64 | Timestamp | Vector => Values::Wide(integers(encoding, input, statistics)?),
        Float => Values::Narrow(floats::decode(encoding, input, statistics)?),
        Double => Values::Wide(floats::decode(encoding, input, statistics)?),
        Text | String | Blob => {
            let entry_count = match encoding {
                Encoding::Plain => count,
                Encoding::Dictionary => input.zigzag()? as usize,
                _ => return Err(MISFIT),
            };
            ensure(
                entry_count <= count.min(input.0.len()),
                "a page has too few bytes or rows",
            )?;
            let mut entries = Vec::with_capacity(entry_count);
            for _ in 0..entry_count {
                let entry = input
                    .nullable()?
                    .ok_or(Error::Corrupt("a length is negative"))?;
                let start = page.len() - input.0.len() - entry.len();
                entries.push((start as u32, entry.len() as u32));
            }
            let keys = (encoding == Encoding::Dictionary).then(|| packed::rle(input, count));
            let keys: Option<Vec<i32>> = keys.transpose()?;
            let greatest = keys.iter().flatten().map(|key| *key as u32 as usize).max();
            ensure(
                greatest.is_none_or(|key| key < entry_count),
                "a key is not in its dictionary",
            )?;
            Values::Bytes {
                data: page.into_owned(),
                entries,
                keys,
            }
        }
    })
}

pub(crate) fn integers<W: Word>(
    encoding: Encoding,
    mut input: Cursor,
    statistics: &Statistics,
) -> Result<Vec<W>> {
    let count = statistics.count as usize;
    match encoding {
        Encoding::Plain if W::BITS == 64 => packed::fixed(input, count),
        Encoding::Plain => {
            let mut values = Vec::new();
            packed::varints(&mut input, count, &mut values).map(|()| values)
        }
        Encoding::Rle => packed::rle(input, count),
        Encoding::Ts2Diff => packed::ts_2diff(input, count),
        Encoding::Zigzag => packed::zigzag(input, count),
        Encoding::Gorilla => xor::gorilla(input, count),
        Encoding::Chimp => xor::chimp(input, count),
        Encoding::Sprintz => predicted::sprintz(input, statistics, false),
        Encoding::Rlbe => predicted::rlbe(input, count, W::plus),
        Encoding::Dictionary => Err(MISFIT),
    }
}

impl Values {
    /// Moves the values to the rows that are set in `valid`, of which there are as many.
    pub(crate) fn spread(&mut self, valid: &[u8], rows: usize) {
        match self {
            Self::Narrow(values)
            | Self::Bytes {
                keys: Some(values), ..
            } => spread(values, valid, rows),
            Self::Wide(values) => spread(values, valid, rows),
            Self::Bytes { entries, .. } => spread(entries, valid, rows),
        }
    }
}

fn spread<T: Copy + Default>(values: &mut Vec<T>, valid: &[u8], rows: usize) {
    let mut next = 0;
    let of_row = |row: usize| {
        let value = values.get(next).copied().unwrap_or_default();
        next += usize::from(valid[row / 8] >> (row % 8) & 1);
        value
    };
    *values = (0..rows).map(of_row).collect();
}
