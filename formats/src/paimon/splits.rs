//! The files that the Parquet scan cannot read as they are, as units of work.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use trawl_resources::{Error, Result};
use trawl_scanner::File;
use trawl_scanner::format::{Mask, OwnSplits, Piece, Pieces, Predicate, SplitCost, Wanted};

use super::Encoded;
use super::data_file::DataFile;
use super::merge::{Merge, Rules, Section};
use super::schema::Schemas;
use super::types::Column;
use crate::listed::piece;

/// What a merge holds of one run: a batch or two, and their copies in a window and in its result.
const HELD_ROWS_A_RUN: usize = 4 * 8192;
/// How much larger than stored a value may be once decoded, on top of its place in an array.
const EXPANSION: u64 = 3;
const VALUE_BYTES: u64 = 16;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Split {
    /// A file whose live rows are all the table's.
    Whole(DataFile),
    /// The winning rows of one file of a section. Its files share one merge of their keys.
    Winners {
        section: usize,
        file: usize,
    },
    Folded {
        section: usize,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Work {
    pub sections: Vec<Arc<Section>>,
    pub splits: Vec<Split>,
}

impl Work {
    /// The files whose values a split reads.
    fn files<'a>(&'a self, split: &'a Split) -> Vec<&'a DataFile> {
        let files = |at: &usize| self.sections.get(*at).into_iter().flat_map(|it| it.files());
        match split {
            Split::Whole(file) => vec![file],
            Split::Winners { section, file } => files(section).nth(*file).into_iter().collect(),
            Split::Folded { section } => files(section).collect(),
        }
    }
}

/// Whichever split waits for it drives it, so none waits on a stream that is not being read.
type SharedWinners = Shared<BoxFuture<'static, Result<Arc<Vec<Mask>>>>>;

pub(super) struct Splits {
    schemas: Arc<Schemas>,
    /// `None` if nothing is merged.
    rules: Option<Arc<Rules>>,
    work: Work,
    /// The conditions on keys. They are fixed, since splits share what was found under them.
    keys: OnceLock<Predicate>,
    winners: Vec<OnceLock<SharedWinners>>,
}

impl Splits {
    /// Without `keys`, the first split to be opened gives them.
    pub fn new(schemas: Arc<Schemas>, work: Work, keys: Option<Predicate>) -> Result<Self> {
        let rules = (!work.sections.is_empty()).then(|| Rules::of(&schemas.table));
        let rules = rules.transpose()?.map(Arc::new);
        let is_sound =
            |file: &DataFile| file.live.as_ref().is_none_or(|it| it.0.len() == file.rows);
        let has_files = |split| {
            let files = work.files(split);
            !files.is_empty() && files.into_iter().all(is_sound)
        };
        if !work.splits.iter().all(has_files)
            || !work.sections.iter().flat_map(|it| it.files()).all(is_sound)
            || rules.as_ref().is_some_and(|rules| rules.keys.is_empty())
        {
            return Err(Error::bad_data("Paimon splits are malformed"));
        }
        Ok(Self {
            winners: work.sections.iter().map(|_| OnceLock::new()).collect(),
            keys: keys.map_or_else(OnceLock::new, OnceLock::from),
            schemas,
            rules,
            work,
        })
    }

    fn merge(&self, wanted: &Wanted) -> Result<Merge> {
        let rules = (self.rules.clone()).ok_or_else(|| Error::bug("a merge has no rules"))?;
        let keys = || wanted.predicate.only_over(&rules.key_names());
        Ok(Merge {
            keys: self.keys.get_or_init(keys).clone(),
            io: wanted.io.clone(),
            schemas: self.schemas.clone(),
            rules,
        })
    }

    async fn read(&self, file: &DataFile, wanted: &Wanted, columns: &[Column]) -> Result<Pieces> {
        if (file.live.as_ref()).is_some_and(|live| live.0.count_set_bits() == 0) {
            return Ok(stream::empty().boxed());
        }
        if let Some(map) = file
            .column_map(columns, &self.schemas)?
            .filter(|_| file.is_parquet())
        {
            return Ok(stream::iter([Ok(Piece::Parquet(file.as_parquet(map)))]).boxed());
        }
        // Conditions know the columns as they are today, not as this file has them.
        let all = Predicate::default();
        let batches = file.read(&wanted.io, &self.schemas, columns, &all, false);
        Ok(batches.await?.map_ok(piece).boxed())
    }
}

#[async_trait]
impl OwnSplits for Splits {
    fn count(&self) -> usize {
        self.work.splits.len()
    }

    fn exact_rows(&self) -> Option<usize> {
        self.work
            .splits
            .iter()
            .try_fold(0_usize, |sum, split| match split {
                Split::Whole(DataFile {
                    live: Some(live), ..
                }) => sum.checked_add(live.0.count_set_bits()),
                Split::Whole(file) => sum.checked_add(file.rows),
                _ => None,
            })
    }

    fn cost(&self, split: usize, columns: &SchemaRef) -> SplitCost {
        let split = &self.work.splits[split];
        let (wanted, all) = (
            columns.fields().len() as u64,
            self.schemas.table.fields.len() as u64,
        );
        let stored =
            |file: &DataFile, columns: u64| file.file.size() / all.max(1) * columns.min(all);
        let held = |file: &DataFile, columns: u64| {
            let row_bytes = stored(file, columns) / file.rows.max(1) as u64 * EXPANSION;
            (row_bytes + columns * VALUE_BYTES)
                .saturating_mul(file.rows.min(HELD_ROWS_A_RUN) as u64)
        };
        let merging = |section: &usize, columns: u64| {
            let ordering = self
                .rules
                .as_ref()
                .map_or(0, |it| it.ordering_columns().len() as u64);
            let runs = self.work.sections[*section].runs.iter();
            let runs =
                runs.filter_map(|run| run.iter().map(|it| held(it, ordering + columns)).max());
            runs.fold(0, u64::saturating_add)
        };
        let files = self.work.files(split);
        SplitCost {
            rows: files
                .iter()
                .map(|it| it.rows)
                .fold(0, usize::saturating_add),
            stored_bytes: files
                .iter()
                .map(|it| stored(it, wanted))
                .fold(0, u64::saturating_add),
            memory_bytes: match split {
                Split::Whole(file) => held(file, wanted),
                Split::Winners { section, .. } => merging(section, 0).max(held(files[0], wanted)),
                Split::Folded { section } => merging(section, wanted),
            },
        }
    }

    /// One file stands for a section, so that its keys are merged on one worker.
    fn file(&self, split: usize) -> Option<&File> {
        match &self.work.splits[split] {
            Split::Whole(file) => Some(&file.file),
            Split::Winners { section, .. } | Split::Folded { section } => self.work.sections
                [*section]
                .files()
                .next()
                .map(|it| &it.file),
        }
    }

    async fn open(self: Arc<Self>, split: usize, wanted: Wanted) -> Result<Pieces> {
        let names = wanted.columns.fields().iter().map(|field| field.name());
        let columns = self.schemas.table.columns(names.collect::<Vec<_>>())?;
        let split = &self.work.splits[split];
        match *split {
            Split::Whole(ref file) => self.read(file, &wanted, &columns).await,
            Split::Folded { section } => {
                let batches = self
                    .merge(&wanted)?
                    .fold(&self.work.sections[section], columns)?;
                Ok(batches.map_ok(piece).boxed())
            }
            Split::Winners { section, file: at } => {
                let (merge, mut file) = (self.merge(&wanted)?, self.work.files(split)[0].clone());
                let start = || {
                    let winners = merge.winners(self.work.sections[section].clone());
                    winners.map_ok(Arc::new).boxed().shared()
                };
                let winners = self.winners[section].get_or_init(start).clone();
                file.live = Some(winners.await?[at].clone());
                self.read(&file, &wanted, &columns).await
            }
        }
    }

    fn encode(&self, splits: &[usize]) -> Result<Box<RawValue>> {
        let (mut work, mut moved) = (Work::default(), HashMap::new());
        for at in splits {
            let mut split = self.work.splits[*at].clone();
            if let Split::Winners { section, .. } | Split::Folded { section } = &mut split {
                *section = *moved.entry(*section).or_insert_with(|| {
                    work.sections.push(self.work.sections[*section].clone());
                    work.sections.len() - 1
                });
            }
            work.splits.push(split);
        }
        Encoded::Data(self.schemas.clone(), work).to_json()
    }
}
