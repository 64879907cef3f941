//! Merge-on-read: one row from all the versions of each key.
//!
//! Where one version wins whole, only keys are merged, into a mask for each file (`winners`). Where
//! versions combine, values are merged too (`fold`, `aggregate`). Both go through `windows`, which
//! holds a batch or so of each sorted run at a time.

mod aggregate;
mod fold;
mod rules;
#[cfg(test)]
mod tests;
mod windows;
mod winners;

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use trawl_resources::{Error, Result};
use trawl_scanner::File;
use trawl_scanner::format::{Mask, Predicate, RelationIo};

pub(super) use self::rules::Rules;
use self::windows::{Run, Windows};
use self::winners::Winners;
use super::data_file::DataFile;
use super::schema::Schemas;
use super::types::Column;
use crate::bitmaps::reserved_mask;
use crate::manifests::hash_of;
use crate::rows::Batches;
use crate::source::in_file;

/// `_VALUE_KIND` of the rows that take something back.
const UPDATE_BEFORE: i8 = 1;
const DELETE: i8 = 3;

fn is_retraction(kind: i8) -> bool {
    kind == UPDATE_BEFORE || kind == DELETE
}

/// Files of one bucket whose keys overlap, directly or through each other.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Section {
    /// The files of a run are in the order of their keys, and share none.
    pub runs: Vec<Vec<DataFile>>,
}

/// What a merge reads with.
#[derive(Clone)]
pub(super) struct Merge {
    pub io: RelationIo,
    pub schemas: Arc<Schemas>,
    pub rules: Arc<Rules>,
    /// Names only keys: any other condition could drop a row's newest version.
    pub keys: Predicate,
}

/// The winning rows of each file of a section, as they are cached.
struct Masks(Vec<BooleanBuffer>);

impl Section {
    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.runs.iter().flatten()
    }

    fn mask_bytes(&self) -> u64 {
        let bytes = self.files().map(|file| file.rows.div_ceil(8) as u64);
        bytes.fold(0, u64::saturating_add)
    }

    /// The files and the part that its masks are cached under. Deletion vectors change apart from them.
    fn cache_key(&self, rules: &Rules) -> Option<(Vec<&File>, [u64; 2])> {
        let files = self.files().map(|it| it.live.is_none().then_some(&it.file));
        let told = self
            .files()
            .map(|it| (it.rows, it.schema_id, it.sequence, it.only_inserts));
        let part = [hash_of(rules), hash_of(told.collect::<Vec<_>>())];
        Some((files.collect::<Option<_>>()?, part))
    }

    /// What [`Merge::winners`] found for an earlier query.
    pub fn cached_winners(&self, io: &RelationIo, rules: &Rules) -> Result<Option<Vec<Mask>>> {
        let known =
            (self.cache_key(rules)).and_then(|(files, part)| io.cached::<Masks>(&files, part));
        known.map(|masks| masks.reserved(io)).transpose()
    }
}

impl Masks {
    fn reserved(&self, io: &RelationIo) -> Result<Vec<Mask>> {
        let reserve = |bits: &BooleanBuffer| {
            Ok(reserved_mask(
                bits,
                io.memory().try_reserve(bits.inner().len() as u64)?,
            ))
        };
        self.0.iter().map(reserve).collect()
    }
}

impl Merge {
    /// For each of the section's files, the rows that are the table's.
    pub async fn winners(self, section: Arc<Section>) -> Result<Vec<Mask>> {
        let (Some(largest), io) = (section.files().max_by_key(|it| it.rows), &self.io) else {
            return Ok(Vec::new());
        };
        let reserved = io.memory().try_reserve(section.mask_bytes());
        let reserved = reserved.map_err(in_file(&largest.file))?;
        let mut winners = Winners::new(&self.rules, section.files().map(|file| file.rows));
        let mut windows = self.windows(&section, self.rules.ordering_columns(), true);
        while let Some(window) = windows.next().await? {
            winners.add(&window)?;
        }
        let masks = Arc::new(Masks(winners.finish()));
        if let Some((files, part)) = section
            .cache_key(&self.rules)
            .filter(|_| self.keys.is_empty())
        {
            io.cache(&files, part, masks.clone(), reserved.bytes());
        }
        drop(reserved);
        masks.reserved(io)
    }

    /// `wanted` of the section's merged rows.
    pub fn fold(self, section: &Section, wanted: Vec<Column>) -> Result<Batches> {
        let fold = Arc::new(fold::Fold::new(
            self.rules.clone(),
            &self.schemas.table,
            wanted,
        )?);
        let windows = self.windows(section, fold.columns().to_vec(), false);
        let next = async |mut windows: Windows| {
            Ok::<_, Error>(windows.next().await?.map(|window| (window, windows)))
        };
        let windows = stream::try_unfold(windows, next);
        Ok(windows.map(move |window| fold.merge(&window?)).boxed())
    }

    fn windows(&self, section: &Section, columns: Vec<Column>, positions: bool) -> Windows {
        let shared = Arc::new((self.clone(), columns));
        let mut numbers = 0..;
        let run = |files: &Vec<DataFile>| -> Run {
            let files: Vec<_> = files.iter().cloned().zip(&mut numbers).collect();
            let shared = shared.clone();
            let read = move |(file, number): (DataFile, usize)| {
                let shared = shared.clone();
                async move {
                    let (
                        Merge {
                            io, schemas, keys, ..
                        },
                        columns,
                    ) = &*shared;
                    let batches = file.read(io, schemas, columns, keys, positions).await?;
                    Ok::<_, Error>(batches.map_ok(move |batch| (number, batch)))
                }
            };
            stream::iter(files).then(read).try_flatten().boxed()
        };
        let names = section.files().map(|it| it.file.name().to_owned());
        let runs = section.runs.iter().map(run).collect();
        Windows::new(self.rules.clone(), runs, names.collect())
    }
}
