//! The rows that a table has deleted from a file, as a mask of those that are left.
//!
//! Paimon, Delta and Iceberg frame a deletion vector alike: its length, a magic number, a Roaring
//! bitmap, and a checksum.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, Buffer};
use bytes::{Buf, Bytes};
use roaring::{RoaringBitmap, RoaringTreemap};
use trawl_resources::{Error, Reservation, Result};
use trawl_scanner::format::{Mask, RelationIo};
use trawl_scanner::storage::File;

use crate::source::{Source, holding, in_file};

const MAGIC_32: [u8; 4] = 1_581_511_376_u32.to_be_bytes();
const MAGIC_64: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
/// A length before a vector and a checksum after it.
const FRAME_BYTES: u64 = 8;

/// One data file's vector, in a file of framed vectors.
pub(crate) struct Vector {
    /// Those of the data file.
    pub rows: usize,
    /// Where the frame starts.
    pub offset: u64,
    /// With or without the frame.
    pub length: u64,
}

impl Vector {
    fn range(&self, file: &File) -> Range<u64> {
        let end = (self.offset.saturating_add(self.length)).saturating_add(FRAME_BYTES);
        self.offset..end.min(file.size())
    }
}

/// The live rows that each of `vectors` leaves. Their ranges are fetched together.
pub(crate) async fn read_vectors(
    io: &RelationIo,
    file: &File,
    vectors: &[Vector],
) -> Result<Vec<Mask>> {
    let part = |vector: &Vector| [vector.offset, vector.rows as u64];
    let cached = |vector| io.cached::<BooleanBuffer>(&[file], part(vector));
    let known: Vec<_> = vectors.iter().map(cached).collect();
    let unknown = vectors.iter().zip(&known).filter(|(_, it)| it.is_none());
    let ranges: Vec<_> = unknown.map(|(vector, _)| vector.range(file)).collect();
    let source = Source::new(io, file, None);
    let mut stored = source.read_ranges(&ranges).await?.into_iter();
    let mask = |(vector, known): (&Vector, Option<Arc<BooleanBuffer>>)| {
        let reserved = reserve(io, vector.rows)?;
        if let Some(live) = known {
            return Ok(reserved_mask(&live, reserved));
        }
        let live = Arc::new(framed(&stored.next().unwrap_or_default(), vector.rows)?);
        let bytes = live.inner().len() as u64;
        io.cache(&[file], part(vector), live.clone(), bytes);
        Ok(reserved_mask(&live, reserved))
    };
    let masks = vectors.iter().zip(known).map(mask);
    masks.collect::<Result<_>>().map_err(in_file(file))
}

/// The live rows, of `rows`, that a vector with no frame leaves.
pub(crate) fn without_vector(io: &RelationIo, rows: usize, vector: &[u8]) -> Result<Mask> {
    without_rows(io, rows, positions(vector).ok_or_else(damaged)?)
}

/// All of `rows` rows but those at `deleted`, which may repeat. One past the end is an error.
pub(crate) fn without_rows(
    io: &RelationIo,
    rows: usize,
    deleted: impl IntoIterator<Item = u64>,
) -> Result<Mask> {
    let reserved = reserve(io, rows)?;
    Ok(reserved_mask(&cleared(rows, deleted)?, reserved))
}

/// The same bits, which hold `reserved` for as long as any part of the query has them.
pub(crate) fn reserved_mask(bits: &BooleanBuffer, reserved: Reservation) -> Mask {
    struct Shared(Buffer);
    impl AsRef<[u8]> for Shared {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let bytes = holding(Bytes::from_owner(Shared(bits.inner().clone())), reserved);
    Mask(BooleanBuffer::new(bytes.into(), bits.offset(), bits.len()))
}

fn reserve(io: &RelationIo, rows: usize) -> Result<Reservation> {
    io.memory().try_reserve(rows.div_ceil(8) as u64)
}

fn framed(mut stored: &[u8], rows: usize) -> Result<BooleanBuffer> {
    let mut checked = || {
        let length = stored.try_get_u32().ok()? as usize;
        let vector = stored.split_off(..length)?;
        (stored.try_get_u32().ok()? == crc32fast::hash(vector)).then_some(vector)
    };
    cleared(rows, checked().and_then(positions).ok_or_else(damaged)?)
}

fn positions(vector: &[u8]) -> Option<RoaringTreemap> {
    match vector.split_first_chunk()? {
        (&MAGIC_32, bitmap) => {
            let bitmap = RoaringBitmap::deserialize_from(bitmap).ok()?;
            Some(RoaringTreemap::from_bitmaps([(0, bitmap)]))
        }
        (&MAGIC_64, bitmaps) => RoaringTreemap::deserialize_from(bitmaps).ok(),
        _ => None,
    }
}

fn cleared(rows: usize, deleted: impl IntoIterator<Item = u64>) -> Result<BooleanBuffer> {
    let mut live = BooleanBufferBuilder::new(rows);
    live.append_n(rows, true);
    for row in deleted {
        if row >= rows as u64 {
            return Err(Error::bad_data(format!(
                "row {row} is deleted from a file of {rows} rows"
            )));
        }
        live.set_bit(row as usize, false);
    }
    Ok(live.finish())
}

fn damaged() -> Error {
    Error::bad_data("a deletion vector is damaged")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(magic: [u8; 4], write: impl Fn(&mut Vec<u8>)) -> Vec<u8> {
        let mut vector = magic.to_vec();
        write(&mut vector);
        let (length, checksum) = (vector.len() as u32, crc32fast::hash(&vector));
        [&length.to_be_bytes()[..], &vector, &checksum.to_be_bytes()].concat()
    }

    #[test]
    fn both_kinds_of_vector_are_read_and_any_damage_is_noticed() {
        let narrow = frame(MAGIC_32, |to| {
            RoaringBitmap::from([1, 4]).serialize_into(to).unwrap()
        });
        let wide = frame(MAGIC_64, |to| {
            RoaringTreemap::from([1, 4]).serialize_into(to).unwrap()
        });
        for stored in [narrow, wide] {
            let live = framed(&stored, 6).unwrap();
            assert_eq!(live.set_indices().collect::<Vec<_>>(), [0, 2, 3, 5]);
            assert!(framed(&stored, 4).is_err());
            for at in 0..stored.len() {
                let mut changed = stored.clone();
                changed[at] ^= 1;
                assert!(framed(&changed, 6).is_err() && framed(&stored[..at], 6).is_err());
            }
        }
    }
}
