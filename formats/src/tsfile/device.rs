//! One device's rows in the order of time, with only those pages decoded that are needed at once.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use bytes::Bytes;
use trawl_resources::{Error, Reservation, Result};
use trawl_scanner::format::Predicate;
use trawl_scanner::storage::File;
use trawl_tsfile::{Chunk, Page};

use super::arrays;
use super::files::unreadable;
use super::merge::{Block, merge};
use super::plan::{Part, by_time};
use super::splits::{Fetched, Fields};

/// The memory of decoded pages.
pub(super) struct Decoded {
    /// What the split's own reservation has for them.
    pub covered_bytes: u64,
    /// The most that they have needed beyond that.
    pub beyond: Reservation,
}

/// A chunk's pages.
struct Paged {
    bytes: Bytes,
    pages: Vec<Option<Page>>,
    stored: trawl_tsfile::DataType,
    /// Where its values go, if they are asked for.
    slot: Option<usize>,
}

struct Source {
    file: File,
    times: Paged,
    values: Vec<Paged>,
}

pub(super) struct DeviceRows {
    window: RangeInclusive<i64>,
    /// The oldest first.
    sources: Vec<Source>,
    /// The pages to come, each with its source and its place there. The earliest is last.
    due: Vec<(Page, usize, usize)>,
    /// What is left of each decoded page, and its memory; by source and place.
    open: BTreeMap<(usize, usize), (Block, u64)>,
    open_bytes: u64,
}

impl DeviceRows {
    pub fn new(
        part: &Part,
        (files, fetched, fields): (&[File], &Fetched, &Fields),
        (predicate, time_type): (&Predicate, Option<&DataType>),
    ) -> Result<Self> {
        let (mut sources, mut due) = (Vec::new(), Vec::new());
        for (place, group) in &part.groups {
            let file = &files[*place];
            let paged = |chunk: &Chunk, slot| -> Result<_> {
                let (bytes, stored) = (fetched.bytes(*place, chunk), chunk.data_type);
                let pages = chunk.pages(&bytes).map_err(unreadable(file))?;
                Ok(Paged {
                    bytes,
                    pages,
                    stored,
                    slot,
                })
            };
            let has_values = group.times.data_type != trawl_tsfile::DataType::Vector;
            let times = paged(
                &group.times,
                fields.slot(&group.times.field).filter(|_| has_values),
            )?;
            let values = group.values.iter();
            let values = values.filter_map(|it| Some(paged(it, Some(fields.slot(&it.field)?))));
            let values: Vec<_> = values.collect::<Result<_>>()?;
            let has_times = |nth: usize| times.pages.get(nth).is_some_and(Option::is_some);
            let mut pages = values.iter().flat_map(|it| it.pages.iter().enumerate());
            if !pages.all(|(nth, page)| page.is_none() || has_times(nth)) {
                let cause = trawl_tsfile::Error::Corrupt("a page of values has no times");
                return Err(unreadable(file)(cause));
            }
            let pages = times.pages.iter().enumerate();
            due.extend(pages.filter_map(|(nth, page)| Some((page.clone()?, sources.len(), nth))));
            sources.push(Source {
                file: file.clone(),
                times,
                values,
            });
        }
        let window = part.window.clone();
        due.retain(|(page, ..)| {
            page.statistics.first_time <= *window.end()
                && page.statistics.last_time >= *window.start()
        });
        // A chunk of one page was judged when the splits were made.
        let has_pages = sources.iter().any(|source| source.times.pages.len() > 1);
        if let Some(time_type) = time_type.filter(|_| has_pages) {
            let mut verdicts = by_time(due.iter().map(|it| it.0.statistics), time_type, predicate);
            due.retain(|_| verdicts.next() != Some(false));
        }
        due.sort_by_key(|(page, ..)| Reverse(page.statistics.first_time));
        Ok(Self {
            window,
            sources,
            due,
            open: BTreeMap::new(),
            open_bytes: 0,
        })
    }

    /// The rows up to the first end of a page: every page that can have one of them is open by then.
    pub fn next(&mut self, fields: &Fields, memory: &mut Decoded) -> Result<Option<Block>> {
        let end = |block: &Block| block.times.last().copied();
        let mut until = self.open.values().filter_map(|(block, _)| end(block)).min();
        while let Some((page, source, nth)) = (self.due)
            .pop_if(|(page, ..)| until.is_none_or(|until| page.statistics.first_time <= until))
        {
            let bytes = self.sources[source].memory_bytes(&page, nth);
            let held = memory.covered_bytes + memory.beyond.bytes();
            if self.open_bytes + bytes > held {
                memory.beyond.try_grow(self.open_bytes + bytes - held)?;
            }
            let mut block = self.sources[source].decode(&page, nth, fields)?;
            if self.window != (i64::MIN..=i64::MAX) {
                block.take_while(|time| time < self.window.start());
                block = block.take_while(|time| time <= self.window.end());
            }
            if let Some(end) = end(&block) {
                until = Some(until.map_or(end, |until| until.min(end)));
                self.open.insert((source, nth), (block, bytes));
                self.open_bytes += bytes;
            }
        }
        let Some(until) = until else {
            return Ok(None);
        };
        let mut taken = Vec::new();
        self.open.retain(|_, (block, bytes)| {
            if block.times[0] <= until {
                taken.push(block.take_while(|time| *time <= until));
            }
            self.open_bytes -= if block.times.is_empty() { *bytes } else { 0 };
            !block.times.is_empty()
        });
        let merged =
            merge(taken).map_err(|error| Error::bug("cannot merge rows").with_source(error));
        merged.map(Some)
    }
}

impl Source {
    fn values(&self, nth: usize) -> impl Iterator<Item = (&Paged, &Page)> {
        (self.values.iter()).filter_map(move |chunk| Some((chunk, chunk.pages.get(nth)?.as_ref()?)))
    }

    fn memory_bytes(&self, times: &Page, nth: usize) -> u64 {
        let pages = self.values(nth).map(|(_, page)| page).chain([times]);
        pages
            .map(|page| page.memory_bytes(times.statistics.count))
            .sum()
    }

    fn decode(&self, page: &Page, nth: usize, wanted: &Fields) -> Result<Block> {
        let decoded = page.times(&self.times.bytes, self.times.slot.is_some());
        let (times, own) = decoded.map_err(unreadable(&self.file))?;
        let others = self
            .values(nth)
            .map(|(chunk, page)| (chunk, page.values(&chunk.bytes, times.len())));
        let mut fields = Vec::new();
        for (chunk, column) in own
            .map(|own| (&self.times, Ok(own)))
            .into_iter()
            .chain(others)
        {
            let column = column.map_err(unreadable(&self.file))?;
            if let Some(slot) = chunk.slot {
                let array = arrays::field(column, times.len(), chunk.stored, &wanted.types[slot]);
                fields.push((slot, array.map_err(unreadable(&self.file))?));
            }
        }
        fields.sort_by_key(|(slot, _)| *slot);
        Ok(Block {
            times: times.into(),
            fields,
        })
    }
}
