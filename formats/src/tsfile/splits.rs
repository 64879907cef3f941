//! The splits of one scan: what they cost, how they travel, and the fetching of their chunks.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use trawl_resources::{Error, Reservation, Result};
use trawl_scanner::format::{OwnSplits, Pieces, SplitCost, Wanted};
use trawl_scanner::storage::File;
use trawl_tsfile::{Chunk, Group};

use super::columns::TIME;
use super::pieces::Reading;
use super::plan::Part;

/// A page of the usual size, and the rows gathered before it, are reserved with the split.
const DECODED_ROWS: usize = 1 << 14;
const DECODED_BYTES_A_VALUE: usize = 32;

#[derive(Serialize, Deserialize)]
pub(super) struct Splits {
    /// The oldest first.
    pub files: Vec<File>,
    pub tags: Vec<String>,
    pub splits: Vec<Vec<Part>>,
    #[serde(skip)]
    pub exact_rows: Option<usize>,
    /// For the indexes, whose groups the parts share.
    #[serde(skip)]
    pub _reserved: Arc<Vec<Reservation>>,
}

/// The fields among a scan's columns.
pub(super) struct Fields {
    slots: HashMap<String, usize>,
    pub types: Vec<DataType>,
}

impl Fields {
    fn of(columns: &SchemaRef, tags: &[String]) -> Self {
        let columns = columns.fields().iter();
        let fields = columns.filter(|it| it.name() != TIME && !tags.contains(it.name()));
        let fields = fields
            .enumerate()
            .map(|(slot, it)| ((it.name().clone(), slot), it.data_type().clone()));
        let (slots, types) = fields.unzip();
        Self { slots, types }
    }

    pub fn slot(&self, name: &str) -> Option<usize> {
        self.slots.get(name).copied()
    }

    /// The chunks to read: the times, and those of the values that are asked for.
    fn chunks<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = &'a Chunk> {
        let values = group
            .values
            .iter()
            .filter(|it| self.slots.contains_key(&*it.field));
        [&group.times].into_iter().chain(values)
    }
}

/// Stretches of files, by the file's place and their offset.
pub(super) struct Fetched(BTreeMap<(usize, u64), Bytes>);

impl Fetched {
    /// The chunk must be among those fetched.
    pub fn bytes(&self, file: usize, chunk: &Chunk) -> Bytes {
        let Range { start, end } = chunk.bytes;
        let found = self.0.range(..=(file, start)).next_back();
        let ((_, offset), bytes) = found.expect("the chunk was fetched");
        bytes.slice((start - offset) as usize..(end - offset) as usize)
    }
}

impl Splits {
    pub fn decode(encoded: &RawValue) -> Result<Self> {
        let malformed = || Error::bad_data("the splits of a TsFile scan are malformed");
        let decoded: Self = serde_json::from_str(encoded.get()).map_err(|_| malformed())?;
        let mut groups = decoded
            .splits
            .iter()
            .flatten()
            .flat_map(|part| &part.groups);
        let is_sound = groups.all(|(file, group)| {
            let mut ranges = group
                .values
                .iter()
                .chain([&group.times])
                .map(|it| &it.bytes);
            let file = decoded.files.get(*file);
            file.is_some_and(|file| ranges.all(|it| it.start < it.end && it.end <= file.size()))
        });
        is_sound.then_some(decoded).ok_or_else(malformed)
    }

    fn groups(&self, split: usize) -> impl Iterator<Item = (usize, &Group)> {
        let groups = self.splits[split].iter().flat_map(|part| &part.groups);
        groups.map(|(file, group)| (*file, &**group))
    }

    async fn fetch(&self, split: usize, fields: &Fields, wanted: &Wanted) -> Result<Fetched> {
        let mut of_files = BTreeMap::<usize, Vec<Range<u64>>>::new();
        for (file, group) in self.groups(split) {
            let ranges = fields.chunks(group).map(|chunk| chunk.bytes.clone());
            of_files.entry(file).or_default().extend(ranges);
        }
        let reads = of_files.into_iter().map(|(file, mut ranges)| async move {
            ranges.sort_unstable_by_key(|range| range.start);
            ranges.dedup_by(|next, run| {
                let touches = next.start <= run.end;
                run.end = if touches {
                    run.end.max(next.end)
                } else {
                    run.end
                };
                touches
            });
            let read = wanted.io.reader().read(&self.files[file], &ranges).await?;
            Ok::<_, Error>(
                ranges
                    .into_iter()
                    .map(move |range| (file, range.start))
                    .zip(read),
            )
        });
        Ok(Fetched(
            try_join_all(reads).await?.into_iter().flatten().collect(),
        ))
    }

    fn rows(&self, split: usize) -> usize {
        let counts = self
            .groups(split)
            .map(|(_, group)| group.times.statistics.count);
        counts.map(|count| count as usize).sum()
    }

    /// What the groups say they have, which counts a row once for each group that has it.
    pub fn stored_rows(&self) -> usize {
        (0..self.splits.len()).map(|split| self.rows(split)).sum()
    }

    fn decoded_bytes(&self, split: usize, fields: &Fields) -> u64 {
        let values = self.rows(split).min(DECODED_ROWS) * (1 + fields.types.len());
        (values * DECODED_BYTES_A_VALUE) as u64
    }
}

#[async_trait]
impl OwnSplits for Splits {
    fn count(&self) -> usize {
        self.splits.len()
    }

    fn exact_rows(&self) -> Option<usize> {
        self.exact_rows
    }

    fn has_few_values(&self, column: &str) -> bool {
        self.tags.iter().any(|tag| tag == column)
    }

    fn cost(&self, split: usize, columns: &SchemaRef) -> SplitCost {
        let fields = Fields::of(columns, &self.tags);
        let chunks = self
            .groups(split)
            .flat_map(|(_, group)| fields.chunks(group));
        let sizes = chunks.map(|chunk| chunk.bytes.end - chunk.bytes.start);
        let stored_bytes = sizes.fold(0, u64::saturating_add);
        SplitCost {
            rows: self.rows(split),
            stored_bytes,
            memory_bytes: stored_bytes.saturating_add(self.decoded_bytes(split, &fields)),
        }
    }

    fn file(&self, split: usize) -> Option<&File> {
        self.groups(split).next().map(|(file, _)| &self.files[file])
    }

    async fn open(self: Arc<Self>, split: usize, wanted: Wanted) -> Result<Pieces> {
        let fields = Fields::of(&wanted.columns, &self.tags);
        let fetched = self.fetch(split, &fields, &wanted).await?;
        let covered_bytes = self.decoded_bytes(split, &fields);
        let reading = Reading::new((self, split), wanted, (fields, fetched), covered_bytes);
        let next = |mut reading: Reading| async move {
            Ok(reading.next_piece()?.map(|piece| (piece, reading)))
        };
        Ok(stream::try_unfold(reading, next).boxed())
    }

    fn encode(&self, splits: &[usize]) -> Result<Box<RawValue>> {
        let mut splits: Vec<_> = splits
            .iter()
            .map(|split| self.splits[*split].clone())
            .collect();
        let groups = splits.iter().flatten().flat_map(|part| &part.groups);
        let mut used: Vec<_> = groups.map(|(file, _)| *file).collect();
        used.sort_unstable();
        used.dedup();
        for (file, _) in splits
            .iter_mut()
            .flatten()
            .flat_map(|part| &mut part.groups)
        {
            *file = used.partition_point(|other| other < file);
        }
        let some = Self {
            files: used.iter().map(|file| self.files[*file].clone()).collect(),
            tags: self.tags.clone(),
            splits,
            exact_rows: None,
            _reserved: Arc::default(),
        };
        to_raw_value(&some).map_err(|error| Error::bug("cannot encode splits").with_source(error))
    }
}
