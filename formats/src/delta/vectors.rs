//! Deletion vectors: in the log itself, or in a file that it names.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use trawl_options::redact_url;
use trawl_resources::{Error, Result};
use trawl_scanner::format::{Mask, RelationIo};
use uuid::Uuid;

use super::actions::{DataFile, DeletionVector};
use super::loader::READS_IN_FLIGHT;
use super::paths::{Root, decoded};
use super::statistics::Statistics;
use crate::bitmaps::{Vector, read_vectors, without_vector};
use crate::source::find_all;

/// A UUID in Z85.
const ID_CHARACTERS: usize = 20;
/// A file of vectors starts with its version.
const FIRST_OFFSET: u32 = 1;

enum Place {
    Inline(Vec<u8>),
    File(String),
}

/// The live rows of each of `files` that has a vector.
pub(super) async fn live_rows(
    io: &RelationIo,
    root: &Root,
    files: &[&DataFile],
) -> Result<Vec<Option<Mask>>> {
    let mut masks = vec![None; files.len()];
    let mut stored = BTreeMap::<String, (Vec<usize>, Vec<Vector>)>::new();
    for (at, file) in files.iter().enumerate() {
        let Some(vector) = &file.deletion_vector else {
            continue;
        };
        let rows = Statistics::of(file).num_records;
        let uncounted = || Error::bad_data("the file's statistics have no numRecords");
        let rows = rows.ok_or_else(uncounted).map_err(of(file))?;
        match place(root, vector).map_err(of(file))? {
            Place::Inline(bytes) => {
                masks[at] = Some(without_vector(io, rows, &bytes).map_err(of(file))?);
            }
            Place::File(path) => {
                let (owners, vectors) = stored.entry(path).or_default();
                owners.push(at);
                vectors.push(Vector {
                    rows,
                    offset: vector.offset.unwrap_or(FIRST_OFFSET).into(),
                    length: vector.size_in_bytes.into(),
                });
            }
        }
    }
    let (paths, wanted): (Vec<_>, Vec<_>) = stored.into_iter().unzip();
    let found = find_all(io, &paths).await?.into_iter().zip(wanted);
    let reads = found.map(|(file, (owners, vectors))| async move {
        Ok::<_, Error>((owners, read_vectors(io, &file, &vectors).await?))
    });
    let mut reads = stream::iter(reads.collect::<Vec<_>>()).buffer_unordered(READS_IN_FLIGHT);
    while let Some((owners, read)) = reads.try_next().await? {
        for (at, mask) in owners.into_iter().zip(read) {
            masks[at] = Some(mask);
        }
    }
    for (file, mask) in files.iter().zip(&masks) {
        if let Some((vector, Mask(live))) = file.deletion_vector.as_ref().zip(mask.as_ref()) {
            let (deleted, stated) = (live.len() - live.count_set_bits(), vector.cardinality);
            if deleted != stated {
                let cause = format!("it deletes {deleted} rows, and the log says {stated}");
                return Err(of(file)(Error::bad_data(cause)));
            }
        }
    }
    Ok(masks)
}

fn place(root: &Root, vector: &DeletionVector) -> Result<Place> {
    let text = &vector.path_or_inline_dv;
    let place = match vector.storage_type.as_str() {
        "i" => z85::decode(text).ok().map(Place::Inline),
        "p" => Some(Place::File(root.join(&decoded(text)?))),
        "u" => relative_path(text).map(|path| Place::File(root.join(&path))),
        other => {
            return Err(Error::invalid(format!(
                "the storage type '{other}' is not supported"
            )));
        }
    };
    place.ok_or_else(|| Error::bad_data("it is not valid Z85"))
}

/// From a folder's name, which may be empty, and an id.
fn relative_path(text: &str) -> Option<String> {
    let (folder, id) = text.split_at_checked(text.len().checked_sub(ID_CHARACTERS)?)?;
    let id = Uuid::from_slice(&z85::decode(id).ok()?).ok()?;
    let slash = if folder.is_empty() { "" } else { "/" };
    Some(format!("{folder}{slash}deletion_vector_{id}.bin"))
}

fn of(file: &DataFile) -> impl Fn(Error) -> Error {
    |error| {
        error.context(format_args!(
            "the deletion vector of '{}'",
            redact_url(&file.path)
        ))
    }
}
