//! Deletion vectors: the rows of a file that later commits removed.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use trawl_resources::{Error, Result};
use trawl_scanner::format::{Mask, RelationIo};

use super::manifest::{Entry, IndexFile};
use super::paths::{Named, Paths};
use super::state::{READS_IN_FLIGHT, State};
use crate::bitmaps::{Vector, read_vectors};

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
            let vector = Vector {
                rows: files[of].rows,
                offset: *offset,
                length: *length,
            };
            Some((of, vector))
        });
        let (owners, vectors): (Vec<_>, Vec<_>) = vectors.unzip();
        if !vectors.is_empty() {
            wanted.push((owners, vectors));
            named.push(Named {
                place: is_with_data.then_some((&index.partition, index.bucket)),
                name: &index.name,
                external_path: index.external_path.as_deref(),
            });
        }
    }
    let found = Paths::new(state)?.find(io, &named).await?;
    let reads = (found.into_iter().zip(wanted)).map(|(file, (owners, vectors))| async move {
        Ok::<_, Error>((owners, read_vectors(io, &file, &vectors).await?))
    });
    let mut reads = stream::iter(reads.collect::<Vec<_>>()).buffer_unordered(READS_IN_FLIGHT);
    while let Some((owners, read)) = reads.try_next().await? {
        for (of, mask) in owners.into_iter().zip(read) {
            masks[of] = Some(mask);
        }
    }
    Ok(masks)
}
