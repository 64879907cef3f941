//! Which delete files apply to a data file.

use std::collections::HashMap;

use trawl_resources::{Error, Result};

use super::manifest::{Content, Entry};
use super::partitions::{Partition, PartitionKey};
use super::positions::PATH_ID;
use super::snapshot::Live;

/// A delete file, and its sequence number.
pub(super) type Aged<'a> = (&'a Entry, i64);

/// Equality deletes that match on the same fields, in one partition or in all.
pub(super) struct EqualityGroup<'a> {
    /// In order.
    pub ids: Vec<i32>,
    pub files: Vec<Aged<'a>>,
    newest: i64,
}

#[derive(Default)]
pub(super) struct Deletes<'a> {
    /// By position, for the one data file at this path.
    by_path: HashMap<&'a [u8], Vec<Aged<'a>>>,
    /// By position, for several.
    by_partition: HashMap<PartitionKey<'a>, Vec<Aged<'a>>>,
    /// Places in `groups`. `None` is every partition.
    by_scope: HashMap<Option<PartitionKey<'a>>, Vec<usize>>,
    pub groups: Vec<EqualityGroup<'a>>,
}

/// The deletes of one data file.
#[derive(Default)]
pub(super) struct Applied<'a> {
    /// Files of positions, or one deletion vector.
    pub positions: Vec<&'a Entry>,
    /// Places in [`Deletes::groups`].
    pub groups: Vec<usize>,
    /// The data file's. Only later equality deletes count.
    pub sequence: i64,
}

pub(super) fn is_vector(entry: &Entry) -> bool {
    entry.format.eq_ignore_ascii_case("puffin")
}

impl<'a> Deletes<'a> {
    pub fn new(files: &[Live<'a>]) -> Result<Self> {
        let mut deletes = Self::default();
        for file in files {
            let (entry, partition) = (file.entry, Partition::of(file));
            let aged = (entry, file.sequence()?);
            if entry.content == Content::EqualityDeletes {
                deletes.add_equality(aged, partition)?;
                continue;
            }
            let [lower, upper] = entry.bounds(PATH_ID);
            let referenced = entry.referenced_path.as_deref().map(str::as_bytes);
            match referenced.or(lower.filter(|_| lower == upper)) {
                Some(path) => deletes.by_path.entry(path).or_default().push(aged),
                None if is_vector(entry) => {
                    return Err(Error::bad_data("a deletion vector names no data file"));
                }
                None => (deletes.by_partition.entry(partition.key()).or_default()).push(aged),
            }
        }
        Ok(deletes)
    }

    fn add_equality(
        &mut self,
        (entry, sequence): Aged<'a>,
        partition: Partition<'a>,
    ) -> Result<()> {
        let mut ids = entry.equality_ids.clone();
        ids.sort_unstable();
        ids.dedup();
        if ids.is_empty() {
            return Err(Error::bad_data("an equality delete names no column"));
        }
        let scope = (!partition.is_everything()).then(|| partition.key());
        let places = self.by_scope.entry(scope).or_default();
        let known = places.iter().find(|at| self.groups[**at].ids == ids);
        let at = known.copied().unwrap_or_else(|| {
            let (files, newest) = (Vec::new(), sequence);
            places.push(self.groups.len());
            self.groups.push(EqualityGroup { ids, files, newest });
            self.groups.len() - 1
        });
        let group = &mut self.groups[at];
        group.files.push((entry, sequence));
        group.newest = group.newest.max(sequence);
        Ok(())
    }

    pub fn of(&self, file: &Live<'a>) -> Result<Applied<'a>> {
        if self.by_path.is_empty() && self.by_partition.is_empty() && self.groups.is_empty() {
            return Ok(Applied::default());
        }
        let (path, sequence) = (file.entry.path.as_bytes(), file.sequence()?);
        let partition = Partition::of(file).key();
        let may_name_it = |(entry, _): &&Aged| {
            let [lower, upper] = entry.bounds(PATH_ID);
            lower.is_none_or(|it| it <= path) && upper.is_none_or(|it| it >= path)
        };
        let shared = self.by_partition.get(&partition).into_iter().flatten();
        let own = self.by_path.get(path).into_iter().flatten();
        let mut positions: Vec<_> = (own.chain(shared.filter(may_name_it)))
            .filter_map(|(entry, age)| (*age >= sequence).then_some(*entry))
            .collect();
        // A vector has taken in every earlier delete by position.
        if positions.iter().any(|entry| is_vector(entry)) {
            positions.retain(|entry| is_vector(entry));
            if positions.len() > 1 {
                return Err(Error::bad_data("a data file has two deletion vectors"));
            }
        }
        let scopes = [None, Some(partition)];
        let groups = scopes.iter().filter_map(|scope| self.by_scope.get(scope));
        let groups = (groups.flatten().copied()).filter(|at| self.groups[*at].newest > sequence);
        Ok(Applied {
            groups: groups.collect(),
            positions,
            sequence,
        })
    }
}
