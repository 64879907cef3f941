//! Deletion vectors: the rows of a file that later commits removed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::{BooleanBuffer, Buffer};
use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use roaring::{RoaringBitmap, RoaringTreemap};
use trawl_resources::{Reservation, Result};
use trawl_scanner::format::{Mask, RelationIo};
use trawl_scanner::storage::File;

use super::manifest::{Entry, IndexFile};
use super::paths::{Named, Paths};
use super::state::{READS_IN_FLIGHT, State};
use crate::source::{Source, damaged, holding, in_file};

const MAGIC_32: [u8; 4] = 1_581_511_376_u32.to_be_bytes();
const MAGIC_64: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
/// A length before a vector and a checksum after it. Only the 64-bit kind counts them in its range.
const FRAME_BYTES: u64 = 8;

/// One data file's vector, in an index file.
struct Vector {
    /// The data file's place among those asked about.
    of: usize,
    rows: usize,
    offset: u64,
    length: u64,
}

/// The live rows of each of `files` that has a vector.
pub(super) async fn live_rows(
    io: &RelationIo,
    state: &State,
    indexes: &[IndexFile],
    files: &[&Entry],
) -> Result<Vec<Option<Mask>>> {
    let mut masks = vec![None; files.len()];
    if indexes.iter().all(|index| index.vectors.is_empty()) {
        return Ok(masks);
    }
    let places = files.iter().enumerate();
    let places: HashMap<_, _> = places
        .map(|(at, it)| ((&it.partition, &it.name), at))
        .collect();
    let is_with_data = state.schema.flag("index-file-in-data-file-dir")?;
    let (mut named, mut wanted) = (Vec::new(), Vec::new());
    for index in indexes {
        let vectors = index.vectors.iter().filter_map(|(name, offset, length)| {
            let of = *places.get(&(&index.partition, name))?;
            Some(Vector {
                of,
                rows: files[of].rows,
                offset: *offset,
                length: *length,
            })
        });
        let vectors: Vec<_> = vectors.collect();
        if !vectors.is_empty() {
            wanted.push(vectors);
            named.push(Named {
                place: is_with_data.then_some((&index.partition, index.bucket)),
                name: &index.name,
                external_path: index.external_path.as_deref(),
            });
        }
    }
    let found = Paths::new(state)?.find(io, &named).await?;
    let reads = (found.into_iter().zip(wanted)).map(|(file, vectors)| read(io, file, vectors));
    let mut reads = stream::iter(reads.collect::<Vec<_>>()).buffer_unordered(READS_IN_FLIGHT);
    while let Some(read) = reads.try_next().await? {
        for (of, mask) in read {
            masks[of] = Some(mask);
        }
    }
    Ok(masks)
}

async fn read(io: &RelationIo, file: File, vectors: Vec<Vector>) -> Result<Vec<(usize, Mask)>> {
    let part = |vector: &Vector| [vector.offset, vector.rows as u64];
    let cached = |vector| io.cached::<BooleanBuffer>(&[&file], part(vector));
    let known: Vec<_> = vectors.iter().map(cached).collect();
    let unknown = vectors.iter().zip(&known).filter(|(_, it)| it.is_none());
    let range = |it: &Vector| {
        it.offset
            ..(it.offset + it.length)
                .saturating_add(FRAME_BYTES)
                .min(file.size())
    };
    let ranges: Vec<_> = unknown.map(|(vector, _)| range(vector)).collect();
    let mut stored = Source::new(io, &file, None)
        .read_ranges(&ranges)
        .await?
        .into_iter();
    let mask = |(vector, known): (&Vector, Option<Arc<BooleanBuffer>>)| {
        let bytes = vector.rows.div_ceil(8) as u64;
        let reserved = io.memory().try_reserve(bytes).map_err(in_file(&file))?;
        let live = known.or_else(|| {
            let live = Arc::new(decode(&stored.next()?, vector.rows)?);
            io.cache(&[&file], part(vector), live.clone(), bytes);
            Some(live)
        });
        let live = live.ok_or_else(|| damaged(&file, "a deletion vector is damaged"))?;
        Ok((vector.of, reserved_mask(&live, reserved)))
    };
    vectors.iter().zip(known).map(mask).collect()
}

/// The same bits, which hold `reserved` for as long as any part of the query has them.
pub(super) fn reserved_mask(bits: &BooleanBuffer, reserved: Reservation) -> Mask {
    struct Shared(Buffer);
    impl AsRef<[u8]> for Shared {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    let bytes = holding(Bytes::from_owner(Shared(bits.inner().clone())), reserved);
    Mask(BooleanBuffer::new(bytes.into(), bits.offset(), bits.len()))
}

fn decode(mut stored: &[u8], rows: usize) -> Option<BooleanBuffer> {
    let length = stored.try_get_u32().ok()? as usize;
    let vector = stored.split_off(..length)?;
    if stored.try_get_u32().ok()? != crc32fast::hash(vector) {
        return None;
    }
    let deleted = match vector.split_first_chunk()? {
        (&MAGIC_32, bitmap) => {
            RoaringTreemap::from_bitmaps([(0, RoaringBitmap::deserialize_from(bitmap).ok()?)])
        }
        (&MAGIC_64, bitmaps) => RoaringTreemap::deserialize_from(bitmaps).ok()?,
        _ => return None,
    };
    let mut live = BooleanBufferBuilder::new(rows);
    live.append_n(rows, true);
    for row in deleted {
        live.set_bit(usize::try_from(row).ok().filter(|row| *row < rows)?, false);
    }
    Some(live.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(magic: [u8; 4], write: impl Fn(&mut Vec<u8>)) -> Vec<u8> {
        let mut vector = magic.to_vec();
        write(&mut vector);
        let (length, checksum) = (vector.len() as u32, crc32fast::hash(&vector));
        [&length.to_be_bytes()[..], &vector, &checksum.to_be_bytes()].concat()
    }

    #[test]
    fn both_kinds_of_vector_are_read_and_any_damage_is_noticed() {
        let narrow = framed(MAGIC_32, |to| {
            RoaringBitmap::from([1, 4]).serialize_into(to).unwrap()
        });
        let wide = framed(MAGIC_64, |to| {
            RoaringTreemap::from([1, 4]).serialize_into(to).unwrap()
        });
        for stored in [narrow, wide] {
            let live = decode(&stored, 6).unwrap();
            assert_eq!(live.set_indices().collect::<Vec<_>>(), [0, 2, 3, 5]);
            assert_eq!(decode(&stored, 4), None);
            for at in 0..stored.len() {
                let mut changed = stored.clone();
                changed[at] ^= 1;
                assert_eq!(
                    (decode(&changed, 6), decode(&stored[..at], 6)),
                    (None, None)
                );
            }
        }
    }
}
