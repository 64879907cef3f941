//! What `orc-rust` takes on trust, and would abort the process over: sizes that it allocates, and a
//! tree of types that it walks by recursion.

use std::io::Read;

use bytes::{Buf, Bytes};
use orc_rust::compression::{Compression, Decompressor};
use orc_rust::proto::column_encoding::Kind as Encoding;
use orc_rust::proto::stream::Kind;
use orc_rust::reader::metadata::read_metadata;
use orc_rust::schema::DataType;
use orc_rust::stripe::Stripe;

use crate::avro::take_varint;

/// A chunk's header has 23 bits for its length.
const MOST_BLOCK_BYTES: u64 = 1 << 23;
const MOST_FOOTER_BYTES: u64 = 64 << 20;
const MOST_TYPE_DEPTH: u8 = 64;
/// The widest value that a decoder makes room for.
const VALUE_BYTES: u64 = 16;

/// What the postscript says.
pub(super) struct Tail {
    /// Of the statistics, the footer and the postscript together.
    pub bytes: u64,
    postscript: Vec<u8>,
    footer_bytes: u64,
}

impl Tail {
    /// `end` is the end of the file.
    pub fn parse(end: &[u8]) -> Option<Self> {
        let (length, rest) = end.split_last()?;
        let postscript = &rest[rest.len().checked_sub(usize::from(*length))?..];
        let fields = fields(postscript)?;
        let number = |wanted| {
            let mut found = fields.iter().filter(|(tag, _)| *tag == wanted);
            (found.next_back()).map_or(Some(0), |(_, value)| take_varint(&mut &value[..]))
        };
        let (footer_bytes, block_bytes, statistics_bytes) = (number(1)?, number(3)?, number(5)?);
        let bytes = footer_bytes.checked_add(statistics_bytes)?;
        (block_bytes <= MOST_BLOCK_BYTES).then_some(Self {
            bytes: bytes.checked_add(u64::from(*length) + 1)?,
            postscript: postscript.to_vec(),
            footer_bytes,
        })
    }

    /// Every type must come after its one parent, and not too deep. `end` holds the whole tail. Gives
    /// each type's Iceberg field id, which the library drops.
    pub fn check_types(&self, end: &Bytes) -> Option<Vec<Option<i32>>> {
        let after = end.len() - 1 - self.postscript.len();
        let stored = end.slice(after - self.footer_bytes as usize..after);
        let mut footer = Vec::new();
        let plain = Decompressor::new(stored, self.compression(), Vec::new());
        plain
            .take(MOST_FOOTER_BYTES)
            .read_to_end(&mut footer)
            .ok()?;
        let mut types = fields(&footer).filter(|_| (footer.len() as u64) < MOST_FOOTER_BYTES)?;
        types.retain(|(tag, _)| *tag == 4);
        let mut depths = vec![0; types.len()];
        for (parent, (_, message)) in types.iter().enumerate() {
            for (_, mut children) in fields(message)?.into_iter().filter(|(tag, _)| *tag == 2) {
                while !children.is_empty() {
                    let child = take_varint(&mut children)? as usize;
                    let depth = depths[parent] + 1;
                    if child <= parent || *depths.get(child)? != 0 || depth > MOST_TYPE_DEPTH {
                        return None;
                    }
                    depths[child] = depth;
                }
            }
        }
        Some(types.iter().map(|(_, it)| iceberg_id(it)).collect())
    }

    /// The library gives its codec out only with a footer, so it is shown one of no columns, stored
    /// as it is, under this postscript. If that fails, the file is not compressed.
    fn compression(&self) -> Option<Compression> {
        let footer = [9, 0, 0, 0x22, 2, 8, 12];
        let lengths = [8, footer.len() as u8, 0x28, 0];
        let length = u8::try_from(self.postscript.len() + lengths.len()).ok()?;
        let file = [&footer[..], &self.postscript, &lengths, &[length]].concat();
        read_metadata(&mut Bytes::from(file)).ok()?.compression()
    }
}

fn iceberg_id(type_message: &[u8]) -> Option<i32> {
    let mut attributes = (fields(type_message)?.into_iter()).filter(|(tag, _)| *tag == 7);
    attributes.find_map(|(_, pair)| match fields(pair)?[..] {
        [(1, b"iceberg.id"), (2, id)] => str::from_utf8(id).ok()?.parse().ok(),
        _ => None,
    })
}

/// The fields of a Protocol Buffers message, by their numbers. An integer stays encoded.
fn fields(mut message: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let key = take_varint(&mut message)?;
        let length = match key & 7 {
            0 => message.iter().position(|byte| *byte < 0x80)? + 1,
            1 => 8,
            2 => take_varint(&mut message)? as usize,
            5 => 4,
            _ => return None,
        };
        fields.push((key >> 3, message.split_off(..length)?));
    }
    Some(fields)
}

/// No dictionary, list or map of the stripe may claim more values than fit in `limit_bytes`.
pub(super) fn check_lengths(stripe: &Stripe, limit_bytes: u64) -> Result<(), String> {
    let mut columns = stripe.columns().to_vec();
    while let Some(column) = columns.pop() {
        let mut values = Some(column.dictionary_size() as u64);
        if matches!(
            column.data_type(),
            DataType::List { .. } | DataType::Map { .. }
        ) {
            let mut runs = Vec::new();
            let lengths = stripe.stream_map().get(&column, Kind::Length);
            (lengths.take(limit_bytes).read_to_end(&mut runs)).map_err(|it| it.to_string())?;
            values = match column.encoding().kind() {
                Encoding::Direct | Encoding::Dictionary => total(&runs, first_kind_of_run),
                _ => total(&runs, second_kind_of_run),
            };
        }
        if values.is_none_or(|values| values > limit_bytes / VALUE_BYTES) {
            return Err(format!(
                "the lengths of \"{}\" are damaged, or more than the query's memory holds",
                column.name()
            ));
        }
        columns.extend(column.children());
    }
    Ok(())
}

/// The sum of run-length encoded integers; `None` if one is negative.
fn total(mut runs: &[u8], run: fn(&mut &[u8]) -> Option<Vec<i128>>) -> Option<u64> {
    let mut sum = 0_u64;
    while !runs.is_empty() {
        for value in run(&mut runs)? {
            sum = sum.checked_add(u64::try_from(value).ok()?)?;
        }
    }
    Some(sum)
}

fn first_kind_of_run(bytes: &mut &[u8]) -> Option<Vec<i128>> {
    let header = i128::from(bytes.try_get_i8().ok()?);
    if header < 0 {
        return (header..0)
            .map(|_| take_varint(bytes).map(i128::from))
            .collect();
    }
    let step = i128::from(bytes.try_get_i8().ok()?);
    let first = i128::from(take_varint(bytes)?);
    Some((0..header + 3).map(|at| first + at * step).collect())
}

/// Patches are given as values of their own, since only the sum matters.
fn second_kind_of_run(bytes: &mut &[u8]) -> Option<Vec<i128>> {
    let header = usize::from(bytes.try_get_u8().ok()?);
    if header >> 6 == 0 {
        let value = bytes.try_get_uint((header >> 3) + 1).ok()?;
        return Some(vec![value.into(); (header & 7) + 3]);
    }
    let (code, low) = (header >> 1 & 31, usize::from(bytes.try_get_u8().ok()?));
    let (bits, count) = (width(code), ((header & 1) << 8 | low) + 1);
    match header >> 6 {
        1 => unpack(bytes, bits, count),
        2 => {
            let [sizes, patches] = bytes.try_get_u16().ok()?.to_be_bytes().map(usize::from);
            let (base_bytes, patch_bits) = ((sizes >> 5) + 1, width(sizes & 31));
            let (base, sign) = (
                bytes.try_get_uint(base_bytes).ok()?,
                1 << (base_bytes * 8 - 1),
            );
            let mut values = unpack(bytes, bits, count)?;
            let base = (base & sign == 0).then_some(i128::from(base))?;
            values.iter_mut().for_each(|value| *value += base);
            let least_bits = patch_bits + (patches >> 5) + 1;
            let entry_bits = (0..32).map(width).find(|bits| *bits >= least_bits)?;
            for entry in unpack(bytes, entry_bits, patches & 31)? {
                values.push((entry & ((1 << patch_bits) - 1)) << bits);
            }
            Some(values)
        }
        _ => {
            let (first, step) = (take_varint(bytes)?, take_varint(bytes)?);
            let step = i128::from((step >> 1) as i64 ^ -((step & 1) as i64));
            let mut values = vec![i128::from(first)];
            let steps = match code {
                0 => vec![step.abs(); count - 1],
                _ => [
                    vec![step.abs()],
                    unpack(bytes, bits, count.checked_sub(2)?)?,
                ]
                .concat(),
            };
            for size in steps {
                values.push(values.last()? + if step < 0 { -size } else { size });
            }
            Some(values)
        }
    }
}

fn width(code: usize) -> usize {
    (code.checked_sub(24)).map_or(code + 1, |wide| [26, 28, 30, 32, 40, 48, 56, 64][wide])
}

fn unpack(bytes: &mut &[u8], bits: usize, count: usize) -> Option<Vec<i128>> {
    let packed = bytes.split_off(..(bits * count).div_ceil(8))?;
    let bit = |at: usize| i128::from(packed[at / 8] >> (7 - at % 8) & 1);
    let value = |at: usize| (at * bits..(at + 1) * bits).fold(0, |high, at| high << 1 | bit(at));
    Some((0..count).map(value).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_run_is_summed() {
        assert_eq!(
            total(&[2, 0xff, 9, 0xfe, 1, 2], first_kind_of_run),
            Some(38)
        );
        assert_eq!(total(&[2, 0xff, 1], first_kind_of_run), None);
        let runs: [(&[u8], u64); 5] = [
            (&[0x01, 7], 28),
            (&[0x46, 2, 0x12, 0x30], 6),
            (
                &[0x86, 1, 0x03, 0x01, 10, 0x12, 0b1001_1000],
                11 + 12 + (3 << 4),
            ),
            (&[0xc0, 3, 10, 3], 10 + 8 + 6 + 4),
            (&[0xc6, 3, 1, 4, 0x35], 1 + 3 + 6 + 11),
        ];
        for (run, sum) in runs {
            assert_eq!(total(run, second_kind_of_run), Some(sum), "{run:?}");
        }
    }

    #[test]
    fn a_type_that_contains_itself_is_refused() {
        let check = |child: u8| {
            let footer = [0x22, 5, 8, 12, 0x12, 1, child, 0x22, 2, 8, 3];
            let file = Bytes::from([&footer[..], &[8, 11, 0x28, 0, 4]].concat());
            Tail::parse(&file).unwrap().check_types(&file).map(drop)
        };
        assert_eq!([check(1), check(0), check(2)], [Some(()), None, None]);
    }
}
