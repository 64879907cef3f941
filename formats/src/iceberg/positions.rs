//! The rows that position delete files and deletion vectors leave.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, stream, try_join};
use roaring::RoaringTreemap;
use serde_json::Value;
use trawl_resources::{Error, Reservation, Result};
use trawl_scanner::format::{Mask, RelationIo};
use trawl_scanner::storage::File;

use super::data_file::DataFile;
use super::deletes::is_vector;
use super::encrypted;
use super::manifest::Entry;
use super::paths::{Paths, Sought};
use super::projection::Projection;
use super::types::{Field, Type};
use crate::bitmaps::{Vector, read_vectors, without_rows};
use crate::source::{damaged, in_file};

pub(super) const PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;
const READS_IN_FLIGHT: usize = 128;

/// A data file, and its deletes by position.
pub(super) type Target<'a> = (&'a Entry, &'a [&'a Entry]);

/// One delete file's positions, by the path of their data file.
struct Positions {
    deleted: HashMap<String, RoaringTreemap>,
    bytes: u64,
}

/// For each of `targets`, its live rows; `None` if it has no deletes.
pub(super) async fn live_rows(
    io: &RelationIo,
    paths: &Paths,
    targets: &[Target<'_>],
) -> Result<Vec<Option<Mask>>> {
    let mut users = BTreeMap::<_, (&Entry, Vec<_>)>::new();
    for (at, (_, deletes)) in targets.iter().enumerate() {
        for entry in *deletes {
            let (_, users) = users.entry(&entry.path).or_insert((entry, Vec::new()));
            users.push(at);
        }
    }
    let sought: Vec<_> = users.values().map(|(entry, _)| Sought::of(entry)).collect();
    let found = paths
        .find(io, &sought)
        .await?
        .into_iter()
        .zip(users.values());
    let (vectors, listed): (Vec<_>, Vec<_>) = found.partition(|(_, (entry, _))| is_vector(entry));

    let of_vectors = vectors
        .iter()
        .map(|(file, (_, users))| of_vectors(io, file, users, targets));
    let of_vectors = stream::iter(of_vectors.collect::<Vec<_>>()).buffered(READS_IN_FLIGHT);
    let of_listed = listed
        .iter()
        .map(|(file, (entry, _))| read(io, entry, file));
    let of_listed = stream::iter(of_listed.collect::<Vec<_>>()).buffered(READS_IN_FLIGHT);
    let (masks, positions): (Vec<_>, Vec<_>) =
        try_join!(of_vectors.try_collect(), of_listed.try_collect())?;

    let mut live = vec![None; targets.len()];
    let users = vectors.iter().flat_map(|(_, (_, users))| users);
    for (at, mask) in users.zip(masks.into_iter().flatten()) {
        live[*at] = Some(mask);
    }
    let mut deleted = BTreeMap::<_, Vec<_>>::new();
    for ((file, (_, users)), (positions, _)) in listed.iter().zip(&positions) {
        for at in users {
            if let Some(rows) = positions.deleted.get(&targets[*at].0.path) {
                deleted.entry(*at).or_default().push((file, rows));
            }
        }
    }
    for (at, parts) in deleted {
        let rows = parts.iter().flat_map(|(_, rows)| *rows);
        let highest = parts
            .iter()
            .max_by_key(|(_, rows)| RoaringTreemap::max(rows));
        let mask = without_rows(io, targets[at].0.rows, rows);
        live[at] = Some(mask.map_err(in_file(highest.unwrap_or(&parts[0]).0))?);
    }
    Ok(live)
}

/// The masks of those of `targets` whose vectors are in `file`.
async fn of_vectors(
    io: &RelationIo,
    file: &File,
    users: &[usize],
    targets: &[Target<'_>],
) -> Result<Vec<Mask>> {
    let vector = |at: &usize| {
        let (data, deletes) = targets[*at];
        if deletes[0].is_encrypted {
            return Err(in_file(file)(encrypted()));
        }
        let unplaced = || damaged(file, "its manifest does not say where a vector is");
        let ((offset, length), rows) = (deletes[0].vector.ok_or_else(unplaced)?, data.rows);
        Ok(Vector {
            rows,
            offset,
            length,
        })
    };
    let vectors: Vec<_> = users.iter().map(vector).collect::<Result<_>>()?;
    let masks = read_vectors(io, file, &vectors).await?;
    for (at, Mask(live)) in users.iter().zip(&masks) {
        let (found, said) = (live.len() - live.count_set_bits(), targets[*at].1[0].rows);
        if found != said {
            let cause = format!("a vector deletes {found} rows, but its manifest says {said}");
            return Err(damaged(file, cause));
        }
    }
    Ok(masks)
}

async fn read(
    io: &RelationIo,
    entry: &Entry,
    file: &File,
) -> Result<(Arc<Positions>, Reservation)> {
    let positions = match io.cached::<Positions>(&[file], [0; 2]) {
        Some(known) => known,
        None => {
            let (projection, io) = (projection()?, io.clone());
            let stored = DataFile::new(entry, file.clone(), projection.required())?;
            let task = SpawnedTask::spawn(async move { parse(&io, &stored, &projection).await });
            let failed = |_| Error::bug("the task that read a delete file failed");
            task.await.map_err(failed)??
        }
    };
    let reserved = io.memory().try_reserve(positions.bytes);
    Ok((positions, reserved.map_err(in_file(file))?))
}

fn projection() -> Result<Projection<'static>> {
    let columns = [
        (PATH_ID, "file_path", Type::Text),
        (POSITION_ID, "pos", Type::Long),
    ];
    let names = (columns
        .iter()
        .map(|(id, name, _)| (*id, vec![name.to_string()])))
    .collect();
    let columns = columns.map(|(id, name, kind)| Field {
        name: name.into(),
        default: Value::Null,
        id,
        kind,
    });
    Projection::new(columns.into(), Some(&names))
}

async fn parse(
    io: &RelationIo,
    stored: &DataFile,
    columns: &Projection<'_>,
) -> Result<Arc<Positions>> {
    let mut deleted = HashMap::<String, RoaringTreemap>::new();
    let mut batches = stored.read(io, &columns.schema()).await?;
    while let Some(batch) = batches.try_next().await? {
        let paths = batch.column(0).as_string_view();
        let places = batch.column(1).as_primitive::<Int64Type>().values();
        let has_nulls = batch.columns().iter().any(|it| it.null_count() > 0);
        if has_nulls || places.iter().any(|place| *place < 0) {
            return Err(damaged(&stored.file, "a position is NULL or negative"));
        }
        let mut start = 0;
        while start < places.len() {
            let path = paths.value(start);
            let end = (start..places.len()).find(|row| paths.value(*row) != path);
            let run = &places[start..end.unwrap_or(places.len())];
            let rows = deleted.entry(path.to_owned()).or_default();
            rows.extend(run.iter().map(|place| *place as u64));
            start += run.len();
        }
    }
    let bytes = (deleted
        .iter()
        .map(|(path, rows)| path.len() + rows.serialized_size()))
    .sum::<usize>();
    let positions = Arc::new(Positions {
        bytes: bytes as u64,
        deleted,
    });
    io.cache(&[&stored.file], [0; 2], positions.clone(), positions.bytes);
    Ok(positions)
}
