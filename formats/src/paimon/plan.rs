//! From a snapshot and a predicate to the files to read, and the way to read each.

use std::collections::HashMap;
use std::sync::Arc;

use futures::try_join;
use trawl_resources::{Error, Result};
use trawl_scanner::format::{ColumnMap, Contents, Predicate, RelationIo, WireBatch};

use super::data_file::{DataFile, extension};
use super::manifest::{Entry, Manifests, surviving};
use super::merge::{Rules, Section};
use super::paths::Paths;
use super::schema::Schemas;
use super::sections::{Levels, Runs, are_in_sequence};
use super::splits::{Split, Splits, Work};
use super::state::State;
use super::{binary_row, deletions, pruning};
use crate::rows::Encoding;
use crate::source::in_file;

pub(super) async fn contents(
    io: &RelationIo,
    state: &State,
    predicate: &Predicate,
) -> Result<Contents> {
    let Some(snapshot) = &state.snapshot else {
        return Ok(Contents::default());
    };
    let (table, partition) = (&state.schema, state.schema.partition()?);
    let manifests = Manifests::new(io, &state.root);
    let entries = async {
        let lists = manifests.lists(snapshot).await?;
        let all: Vec<_> = lists.iter().flat_map(|list| &list.rows).collect();
        let verdicts = pruning::manifests(predicate, &all, &partition);
        manifests.entries(&kept(&all, verdicts)).await
    };
    let (entries, indexes) = try_join!(entries, manifests.indexes(snapshot))?;

    let rules = (!table.primary_keys.is_empty()).then(|| Rules::of(table));
    let rules = rules.transpose().map_err(state.in_table())?;
    let levels = rules.as_ref().map(|rules| Levels::new(table, rules));
    let levels = levels.transpose().map_err(state.in_table())?;
    let mut files = surviving(&entries);
    if let Some(levels) = &levels {
        let visible = files.iter().map(|file| levels.is_visible(file));
        files = kept(
            &files,
            visible
                .collect::<Result<Vec<_>>>()
                .map_err(state.in_table())?,
        );
    }
    let listed = files.len();

    let partitions = binary_row::of_entries(&files, |file| &file.partition, &partition)?;
    let files = kept(&files, pruning::partitions(predicate, &partitions));
    let ids = files.iter().map(|file| file.schema_id).collect();
    let schemas = Arc::new(state.schemas(io, ids).await?);
    let files = kept(&files, pruning::by_key(predicate, &files, &schemas)?);
    let may_match = pruning::by_value(predicate, &files, &schemas);
    let mut sections = match &levels {
        Some(levels) => levels.sections(&files).map_err(state.in_table())?,
        None => (0..files.len()).map(|at| vec![vec![at]]).collect(),
    };
    // Combined versions can make a value that no file has.
    let combines = rules.as_ref().is_some_and(|rules| !rules.picks_a_winner());
    sections.retain(|runs| {
        (combines && runs.len() > 1) || runs.iter().flatten().any(|at| may_match[*at])
    });

    let entries: Vec<_> = sections
        .iter()
        .flatten()
        .flatten()
        .map(|at| files[*at])
        .collect();
    let indexes = indexes.as_ref().map_or(&[][..], |it| &it.rows);
    let (paths, named) = (
        Paths::new(state)?,
        entries.iter().map(|it| it.named()).collect::<Vec<_>>(),
    );
    let live = deletions::live_rows(io, state, indexes, &entries);
    let (found, live) = try_join!(paths.find(io, &named), live)?;

    let mut plan = Plan::new(io, &schemas, rules.as_ref());
    let mut found = found.into_iter().zip(live);
    let mut partitions = HashMap::new();
    for runs in sections {
        let is_in_sequence = are_in_sequence(runs.iter().flatten().map(|at| files[*at]));
        let mut data_file = |entry: &&Entry| {
            let (file, live) = found
                .next()
                .ok_or_else(|| Error::bug("a file was not looked for"))?;
            check(entry, file.size()).map_err(in_file(&file))?;
            if !partition.is_empty() && !partitions.contains_key(&entry.partition) {
                let values = binary_row::batch(&[&entry.partition], &partition)?;
                partitions.insert(entry.partition.clone(), WireBatch(values));
            }
            Ok(DataFile {
                rows: entry.rows,
                schema_id: entry.schema_id,
                partition: partitions.get(&entry.partition).cloned(),
                sequence: (io.shortcuts() && is_in_sequence).then_some(entry.min_sequence),
                only_inserts: io.shortcuts() && entry.retractions == Some(0),
                file,
                live,
            })
        };
        let run = |run: &Vec<usize>| run.iter().map(|at| data_file(&files[*at])).collect();
        let section = Section {
            runs: runs.iter().map(run).collect::<Result<_>>()?,
        };
        plan.add(section, &runs, &files, &may_match)?;
    }
    plan.finish(predicate, listed - entries.len())
}

fn kept<T: Copy>(all: &[T], verdicts: impl IntoIterator<Item = bool>) -> Vec<T> {
    let judged = all.iter().zip(verdicts);
    judged
        .filter_map(|(it, keep)| keep.then_some(*it))
        .collect()
}

fn check(entry: &Entry, size: u64) -> Result<()> {
    Encoding::named(extension(&entry.name))?;
    if size < entry.bytes.try_into().unwrap_or(0) {
        return Err(Error::bad_data(format!(
            "it is cut off: it has {size} bytes, but its manifest says {}",
            entry.bytes
        )));
    }
    Ok(())
}

/// Deals files out to the Parquet scan and to splits.
struct Plan<'a> {
    io: &'a RelationIo,
    schemas: &'a Arc<Schemas>,
    rules: Option<&'a Rules>,
    /// By schema and partition.
    maps: HashMap<(i64, &'a [u8]), Option<Arc<ColumnMap>>>,
    contents: Contents,
    work: Work,
    /// Splits, each with its place among its section's.
    splits: Vec<(usize, Split)>,
}

impl<'a> Plan<'a> {
    fn new(io: &'a RelationIo, schemas: &'a Arc<Schemas>, rules: Option<&'a Rules>) -> Self {
        Self {
            io,
            schemas,
            rules,
            maps: HashMap::new(),
            contents: Contents::default(),
            work: Work::default(),
            splits: Vec::new(),
        }
    }

    /// `runs` has the places of the section's files in `entries` and `may_match`.
    fn add(
        &mut self,
        section: Section,
        runs: &Runs,
        entries: &[&'a Entry],
        may_match: &[bool],
    ) -> Result<()> {
        let (places, first) = (runs.iter().flatten(), entries[runs[0][0]]);
        let is_merged = runs.len() > 1 || first.retractions != Some(0);
        let Some(rules) = self.rules.filter(|_| is_merged) else {
            let mut files = section.runs.into_iter().flatten();
            return files.try_for_each(|file| self.add_whole(file, first));
        };
        let at = self.work.sections.len();
        if !rules.picks_a_winner() {
            self.splits.push((0, Split::Folded { section: at }));
        } else if let Some(masks) = section.cached_winners(self.io, rules)? {
            for ((mut file, live), at) in section.runs.into_iter().flatten().zip(masks).zip(places)
            {
                if may_match[*at] && live.0.count_set_bits() > 0 {
                    file.live = Some(live);
                    self.add_whole(file, entries[*at])?;
                }
            }
            return Ok(());
        } else {
            let wanted = places.enumerate().filter(|(_, at)| may_match[**at]);
            let splits = wanted.map(|(file, _)| Split::Winners { section: at, file });
            self.splits.extend(splits.enumerate());
        }
        (self.contents.own_files).extend(section.files().map(|it| it.file.clone()));
        self.work.sections.push(Arc::new(section));
        Ok(())
    }

    fn add_whole(&mut self, file: DataFile, entry: &'a Entry) -> Result<()> {
        let key = (entry.schema_id, &entry.partition[..]);
        if !self.maps.contains_key(&key) {
            let map = file.column_map(&self.schemas.table.fields, self.schemas)?;
            self.maps.insert(key, map);
        }
        match self.maps[&key].clone().filter(|_| file.is_parquet()) {
            Some(map) => self.contents.parquet.push(file.as_parquet(map)),
            None => {
                self.contents.own_files.push(file.file.clone());
                self.splits.push((0, Split::Whole(file)));
            }
        }
        Ok(())
    }

    fn finish(mut self, predicate: &Predicate, files_pruned: usize) -> Result<Contents> {
        // Neighbours then belong to different sections, and do not wait for one merge.
        self.splits.sort_by_key(|(place, _)| *place);
        self.work.splits = self.splits.into_iter().map(|(_, split)| split).collect();
        if !self.work.splits.is_empty() {
            let keys = self
                .rules
                .map(|rules| predicate.only_over(&rules.key_names()));
            let splits = Splits::new(self.schemas.clone(), self.work, keys)?;
            self.contents.own = Some(Arc::new(splits));
        }
        self.contents.files_pruned = files_pruned;
        Ok(self.contents)
    }
}
