//! The files that the Parquet scan cannot read by itself, as units of work.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use trawl_resources::{Error, Result};
use trawl_scanner::File;
use trawl_scanner::format::{ColumnMap, OwnSplits, Piece, Pieces, RelationIo, SplitCost, Wanted};

use super::Encoded;
use super::data_file::DataFile;
use super::equality::{DeletedKeys, Group};
use crate::listed::piece;

/// What a split holds at once: a batch or two, and their copies.
const HELD_ROWS: usize = 4 * 8192;
const VALUE_BYTES: u64 = 32;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Split {
    pub data: DataFile,
    pub sequence: i64,
    /// Places in [`Work::groups`], each with where the file has that group's columns.
    pub groups: Vec<(usize, Arc<ColumnMap>)>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Work {
    pub groups: Vec<Arc<Group>>,
    pub splits: Vec<Split>,
    /// How many the table has.
    pub columns: usize,
}

/// Whichever split waits for it drives it, so none waits on a stream that is not being read.
type SharedKeys = Shared<BoxFuture<'static, Result<Arc<DeletedKeys>>>>;

pub(super) struct Splits {
    work: Work,
    /// For each group.
    keys: Vec<Mutex<HeldKeys>>,
}

/// A group's keys, from the first split that needs them to the last.
#[derive(Default)]
struct HeldKeys {
    keys: Option<SharedKeys>,
    users: usize,
    /// A relation may be scanned more than once.
    uses: usize,
}

impl HeldKeys {
    fn take(&mut self, io: &RelationIo, group: &Arc<Group>) -> SharedKeys {
        let start = || {
            DeletedKeys::read(io.clone(), group.clone())
                .boxed()
                .shared()
        };
        let keys = self.keys.take().unwrap_or_else(start);
        self.uses += 1;
        self.keys = (!self.uses.is_multiple_of(self.users)).then(|| keys.clone());
        keys
    }
}

impl Splits {
    pub fn new(work: Work) -> Result<Self> {
        let deletes = work.groups.iter().flat_map(|group| &group.files);
        let data = work.splits.iter().map(|split| &split.data);
        let is_sound =
            |file: &DataFile| file.live.as_ref().is_none_or(|it| it.0.len() == file.rows);
        let mut groups = work.splits.iter().flat_map(|split| &split.groups);
        if !data.chain(deletes.map(|(file, _)| file)).all(is_sound)
            || groups.any(|(at, _)| *at >= work.groups.len())
        {
            return Err(Error::bad_data("Iceberg splits are malformed"));
        }
        let mut keys: Vec<Mutex<HeldKeys>> = work.groups.iter().map(|_| Mutex::default()).collect();
        for (at, _) in work.splits.iter().flat_map(|split| &split.groups) {
            keys[*at].get_mut().users += 1;
        }
        Ok(Self { work, keys })
    }
}

#[async_trait]
impl OwnSplits for Splits {
    fn count(&self) -> usize {
        self.work.splits.len()
    }

    fn cost(&self, split: usize, columns: &SchemaRef) -> SplitCost {
        let Split { data, groups, .. } = &self.work.splits[split];
        let (read, all) = (
            columns.fields().len() + groups.len(),
            self.work.columns.max(1),
        );
        SplitCost {
            rows: data.rows,
            stored_bytes: data.file.size() / all as u64 * read.min(all) as u64,
            memory_bytes: (read * data.rows.min(HELD_ROWS)) as u64 * VALUE_BYTES,
        }
    }

    fn file(&self, split: usize) -> Option<&File> {
        Some(&self.work.splits[split].data.file)
    }

    async fn open(self: Arc<Self>, split: usize, wanted: Wanted) -> Result<Pieces> {
        let (split, io) = (&self.work.splits[split], &wanted.io);
        let mut data = split.data.clone();
        for (at, columns) in &split.groups {
            let deleted = self.keys[*at].lock().take(io, &self.work.groups[*at]);
            let deleted = deleted.await?;
            let live = data.live.take();
            let keys = DataFile {
                columns: columns.clone(),
                ..data.clone()
            };
            data.live = Some(deleted.apply(io, (&keys, split.sequence), live).await?);
        }
        Ok(match data.as_parquet() {
            Some(parquet) => stream::iter([Ok(Piece::Parquet(parquet))]).boxed(),
            None => data.read(io, &wanted.columns).await?.map_ok(piece).boxed(),
        })
    }

    fn encode(&self, splits: &[usize]) -> Result<Box<RawValue>> {
        let (mut groups, mut moved) = (Vec::new(), HashMap::new());
        let split = |at: &usize| {
            let mut split = self.work.splits[*at].clone();
            for (group, _) in &mut split.groups {
                *group = *moved.entry(*group).or_insert_with(|| {
                    groups.push(self.work.groups[*group].clone());
                    groups.len() - 1
                });
            }
            split
        };
        let work = Work {
            splits: splits.iter().map(split).collect(),
            columns: self.work.columns,
            groups,
        };
        to_raw_value(&Encoded::Files(work)).map_err(|cause| Error::bug(cause.to_string()))
    }
}
