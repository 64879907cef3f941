//! Finds the devices and chunks that a predicate may want, and packs them into splits.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use trawl_scanner::format::{Bounds, Predicate};
use trawl_tsfile::{Device, Group, Statistics, Tags};

use super::arrays;
use super::columns::TIME;

/// The work in one split, in rows of a narrow table.
const SPLIT_WEIGHT: u64 = 1 << 17;
/// What a group costs before its first row.
const GROUP_WEIGHT: u64 = 256;
/// A wide row counts for more, which keeps a split to about 16 MiB.
const BYTES_A_ROW: u64 = 128;

/// A group, and the place of its file from the oldest to the newest.
pub(super) type Placed = (usize, Arc<Group>);

/// The rows of one device between two times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    pub tags: Tags,
    pub window: RangeInclusive<i64>,
    /// The oldest first.
    pub groups: Vec<Placed>,
}

impl Part {
    pub fn tag(&self, nth: usize) -> Option<&str> {
        self.tags.get(nth)?.as_deref()
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub splits: Vec<Vec<Part>>,
    /// Whether two groups may have a row in common.
    pub has_overlap: bool,
    /// Of the last split.
    weight: u64,
}

impl Plan {
    /// Only tags and times prune. They are a row's key, so every version of a row shares their verdict.
    pub fn new(
        devices: &[(usize, &Device)],
        (tags, time_type): (&[String], &DataType),
        predicate: &Predicate,
    ) -> Self {
        let kept = by_tags(devices, tags, predicate);
        let devices: Vec<_> = kept.set_indices().map(|at| devices[at]).collect();
        let groups = devices.iter().flat_map(|(_, device)| &device.groups);
        let mut verdicts = by_time(groups.map(|it| it.times.statistics), time_type, predicate);

        let (mut united, mut places) = (Vec::<(&Tags, Vec<Placed>)>::new(), HashMap::new());
        for (file, device) in devices {
            let place = *places.entry(&device.tags).or_insert_with(|| {
                united.push((&device.tags, Vec::new()));
                united.len() - 1
            });
            let wanted = device
                .groups
                .iter()
                .filter(|_| verdicts.next() != Some(false));
            united[place]
                .1
                .extend(wanted.map(|group| (file, group.clone())));
        }
        let mut plan = Self::default();
        united
            .into_iter()
            .for_each(|(tags, groups)| plan.add_device(tags, groups));
        plan
    }

    /// A large device is cut where a group starts, if at most half of the work before the cut reaches
    /// over it and so is fetched again.
    fn add_device(&mut self, tags: &Tags, mut groups: Vec<Placed>) {
        groups.sort_by_key(|(_, group)| group.times.statistics.first_time);
        let (mut from, mut part, mut part_weight) = (i64::MIN, Vec::<Placed>::new(), 0);
        let (mut open, mut open_weight) = (BinaryHeap::new(), 0);
        for (file, group) in groups {
            let Statistics {
                first_time,
                last_time,
                ..
            } = group.times.statistics;
            while let Some(&Reverse((end, weight))) = open.peek()
                && end < first_time
            {
                open.pop();
                open_weight -= weight;
            }
            self.has_overlap |= !open.is_empty();
            if part_weight >= SPLIT_WEIGHT && open_weight <= part_weight / 2 {
                self.add_part(tags, from..=first_time - 1, part.clone(), part_weight);
                part.retain(|(_, group)| group.times.statistics.last_time >= first_time);
                (from, part_weight) = (first_time, open_weight);
            }
            let weight = weight(&group);
            open.push(Reverse((last_time, weight)));
            open_weight += weight;
            part_weight += weight;
            part.push((file, group));
        }
        if !part.is_empty() {
            self.add_part(tags, from..=i64::MAX, part, part_weight);
        }
    }

    fn add_part(
        &mut self,
        tags: &Tags,
        window: RangeInclusive<i64>,
        mut groups: Vec<Placed>,
        weight: u64,
    ) {
        groups.sort_by_key(|(file, group)| (*file, group.times.bytes.start));
        let part = Part {
            tags: tags.clone(),
            window,
            groups,
        };
        self.weight += weight;
        match self.splits.last_mut() {
            Some(split) if self.weight <= SPLIT_WEIGHT => split.push(part),
            _ => {
                self.splits.push(vec![part]);
                self.weight = weight;
            }
        }
    }
}

fn weight(group: &Group) -> u64 {
    let chunks = group.values.iter().chain([&group.times]);
    let bytes: u64 = chunks
        .map(|chunk| chunk.bytes.end - chunk.bytes.start)
        .sum();
    GROUP_WEIGHT + u64::from(group.times.statistics.count).max(bytes / BYTES_A_ROW)
}

fn by_tags(devices: &[(usize, &Device)], tags: &[String], predicate: &Predicate) -> BooleanBuffer {
    let named = tags
        .iter()
        .enumerate()
        .filter(|(_, tag)| predicate.names(tag));
    let columns = named.map(|(nth, tag)| {
        let values = devices
            .iter()
            .map(|(_, device)| device.tags.get(nth)?.as_deref());
        (
            tag,
            Arc::new(values.collect::<StringViewArray>()) as ArrayRef,
        )
    });
    match RecordBatch::try_from_iter(columns) {
        Ok(values) => predicate.may_keep(&values),
        Err(_no_columns) => BooleanBuffer::new_set(devices.len()),
    }
}

/// Whether each chunk or page may hold a wanted time. There may be no verdicts, and then all may.
pub(super) fn by_time<I: Iterator<Item = Statistics>>(
    containers: I,
    time_type: &DataType,
    predicate: &Predicate,
) -> std::vec::IntoIter<bool> {
    if !predicate.names(TIME) {
        return Default::default();
    }
    let spans = containers.map(|it| (u64::from(it.count), it.first_time, it.last_time));
    let (rows, firsts, lasts): (Vec<_>, Vec<_>, Vec<_>) = spans.collect();
    let bound = |times: Vec<i64>| arrays::times(times.into(), time_type).ok();
    let nulls = UInt64Array::from_value(0, rows.len());
    let bounds = (bound(firsts).zip(bound(lasts))).map(|(min, max)| Bounds { min, max, nulls });
    let of_column = |column: &str| bounds.clone().filter(|_| column == TIME);
    predicate.may_match(&rows.into(), &of_column).into_iter()
}
