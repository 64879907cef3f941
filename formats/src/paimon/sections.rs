//! Sorts the files of a primary-key table into those that must be merged with each other.

use std::collections::BTreeMap;

use arrow::row::{RowConverter, Rows, SortField};
use trawl_resources::Result;

use super::manifest::Entry;
use super::merge::Rules;
use super::paths::POSTPONED_BUCKET;
use super::schema::Schema;
use super::{bad_values, binary_row};

/// Sorted runs of files, each file given by its place among all.
pub(super) type Runs = Vec<Vec<usize>>;

/// Which of a table's files a read sees, and how they relate.
pub(super) struct Levels<'a> {
    schema: &'a Schema,
    rules: &'a Rules,
    /// Whether writers see to it that, above level 0, a key has only one live row.
    is_resolved_above_0: bool,
    hides_level_0: bool,
}

impl<'a> Levels<'a> {
    pub fn new(schema: &'a Schema, rules: &'a Rules) -> Result<Self> {
        let has_vectors = schema.flag("deletion-vectors.enabled")?;
        Ok(Self {
            is_resolved_above_0: has_vectors || rules.keeps_first_row(),
            hides_level_0: match has_vectors {
                true => !schema.flag("deletion-vectors.merge-on-read")?,
                false => rules.keeps_first_row(),
            },
            schema,
            rules,
        })
    }

    /// Rows that wait for a compaction to place or resolve them are not yet the table's.
    pub fn is_visible(&self, file: &Entry) -> Result<bool> {
        if file.bucket == POSTPONED_BUCKET {
            return self
                .schema
                .choice("postpone.merge-on-read", &[("false", false)]);
        }
        Ok(file.level > 0 || !self.hides_level_0)
    }

    /// No key is in two sections. A file that overlaps no other is a section by itself.
    pub fn sections(&self, files: &[&Entry]) -> Result<Vec<Runs>> {
        let mut buckets: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (at, file) in files.iter().enumerate() {
            buckets
                .entry((&file.partition, file.bucket))
                .or_default()
                .push(at);
        }
        let (least, greatest) = self.key_ranges(files)?;
        let mut sections: Vec<Runs> = Vec::new();
        for mut bucket in buckets.into_values() {
            if bucket.len() == 1
                || (self.is_resolved_above_0 && bucket.iter().all(|at| files[*at].level > 0))
            {
                sections.extend(bucket.into_iter().map(|at| vec![vec![at]]));
                continue;
            }
            for option in ["pk-clustering-override", "sequence.snapshot-ordering"] {
                self.schema.choice(option, &[("false", ())])?;
            }
            bucket.sort_by_key(|at| (least.row(*at), greatest.row(*at)));
            let mut runs: Runs = Vec::new();
            for at in bucket {
                let is_before = |run: &Vec<usize>| greatest.row(run[run.len() - 1]) < least.row(at);
                if !runs.is_empty() && runs.iter().all(is_before) {
                    sections.push(std::mem::take(&mut runs));
                }
                match runs.iter().position(is_before) {
                    Some(run) => runs[run].push(at),
                    None => runs.push(vec![at]),
                }
            }
            sections.push(runs);
        }
        Ok(sections)
    }

    fn key_ranges(&self, files: &[&Entry]) -> Result<(Rows, Rows)> {
        let keys = &self.rules.keys;
        let fields = keys.iter().map(|key| key.kind.arrow().map(SortField::new));
        let converter = RowConverter::new(fields.collect::<Result<_>>()?).map_err(bad_values)?;
        let side = |key: fn(&Entry) -> &[u8]| {
            let values = binary_row::of_entries(files, key, keys)?;
            converter
                .convert_columns(values.columns())
                .map_err(bad_values)
        };
        Ok((side(|it| &it.min_key)?, side(|it| &it.max_key)?))
    }
}

/// Whether the files' ranges of sequence numbers alone order the versions of a key.
pub(super) fn are_in_sequence<'a>(files: impl Iterator<Item = &'a Entry>) -> bool {
    let mut ranges: Vec<_> = files.map(|it| (it.min_sequence, it.max_sequence)).collect();
    ranges.sort_unstable();
    ranges.iter().all(|(min, max)| min <= max) && ranges.windows(2).all(|it| it[0].1 < it[1].0)
}
