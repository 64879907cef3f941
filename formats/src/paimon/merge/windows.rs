//! Cuts sorted runs into windows, each with every version of a range of keys, in order.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, DynComparator, RecordBatch, make_comparator};
use arrow::compute::{SortOptions, cast, concat_batches};
use arrow::datatypes::{DataType, Int8Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use trawl_resources::{Error, Result};

use super::{Rules, is_retraction};
use crate::paimon::bad_values;

/// Batches that start with [`Rules::ordering_columns`], each with the number of its file.
pub(super) type Run = BoxStream<'static, Result<(usize, RecordBatch)>>;

/// Compares rows of two sets of columns. NULL is first in either direction.
pub(super) fn comparator(
    left: &[ArrayRef],
    right: &[ArrayRef],
    descending: bool,
) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
    let options = SortOptions::new(descending, true);
    let columns = (left.iter().zip(right)).map(|(a, b)| make_comparator(a, b, options));
    let columns: Vec<DynComparator> = columns.collect::<Result<_, _>>().map_err(bad_values)?;
    Ok(move |a, b| {
        let mut orders = columns.iter().map(|compare| compare(a, b));
        orders.find(|it| it.is_ne()).unwrap_or(Ordering::Equal)
    })
}

pub(super) struct Window {
    pub batch: RecordBatch,
    /// Each stretch of the batch, and the number of the file that it came from.
    pub sources: Vec<(Range<usize>, usize)>,
    /// Rows by key, and a key's versions from the oldest on.
    order: Vec<u32>,
    /// Where each key ends in `order`.
    ends: Vec<u32>,
    key_columns: usize,
    file_names: Arc<[String]>,
}

impl Window {
    /// The rows of each key.
    pub fn keys(&self) -> impl Iterator<Item = &[u32]> {
        let mut start = 0;
        let rows =
            move |end: &u32| &self.order[std::mem::replace(&mut start, *end as usize)..start];
        self.ends.iter().map(rows)
    }

    /// An error that names the file of `row`.
    pub fn damaged(&self, row: usize, cause: &str) -> Error {
        let source = self.sources.partition_point(|(rows, _)| rows.end <= row);
        damaged(&self.file_names[self.sources[source].1], cause)
    }

    pub fn kinds(&self) -> &[i8] {
        let kinds = self.batch.column(self.key_columns + 1);
        kinds.as_primitive::<Int8Type>().values()
    }
}

struct Cursor {
    /// `None` once it has ended.
    batches: Option<Run>,
    /// Read, and in no window yet.
    pending: Vec<(usize, RecordBatch)>,
    needs_more: bool,
}

impl Cursor {
    async fn read(&mut self) -> Result<()> {
        while let Some(batches) = self.batches.as_mut().filter(|_| self.needs_more) {
            match batches.try_next().await? {
                Some((_, batch)) if batch.num_rows() == 0 => {}
                Some(read) => {
                    self.pending.push(read);
                    self.needs_more = false;
                }
                None => self.batches = None,
            }
        }
        Ok(())
    }
}

pub(super) struct Windows {
    rules: Arc<Rules>,
    cursors: Vec<Cursor>,
    file_names: Arc<[String]>,
}

impl Windows {
    pub fn new(rules: Arc<Rules>, runs: Vec<Run>, file_names: Vec<String>) -> Self {
        let cursor = |run| Cursor {
            batches: Some(run),
            pending: Vec::new(),
            needs_more: true,
        };
        Self {
            cursors: runs.into_iter().map(cursor).collect(),
            rules,
            file_names: file_names.into(),
        }
    }

    pub async fn next(&mut self) -> Result<Option<Window>> {
        loop {
            // Cached batches are always ready, and a long merge must still be cancellable.
            tokio::task::yield_now().await;
            let short = self.cursors.iter_mut().filter(|it| it.needs_more);
            try_join_all(short.map(Cursor::read).collect::<Vec<_>>()).await?;
            (self.cursors).retain(|it| it.batches.is_some() || !it.pending.is_empty());
            if self.cursors.is_empty() {
                return Ok(None);
            }
            let parts = self.take_complete_keys()?;
            if !parts.is_empty() {
                return self.window(&parts).map(Some);
            }
        }
    }

    /// The rows before the least key that some run may have more of.
    fn take_complete_keys(&mut self) -> Result<Vec<(usize, RecordBatch)>> {
        let keys = self.rules.keys.len();
        let mut bound: Option<RecordBatch> = None;
        let unended = self.cursors.iter().filter(|it| it.batches.is_some());
        for (_, batch) in unended.filter_map(|cursor| cursor.pending.last()) {
            let last = batch.num_rows() - 1;
            let compare =
                |it: &RecordBatch| comparator(&batch.columns()[..keys], it.columns(), false);
            let compare = bound.as_ref().map(compare).transpose()?;
            if compare.is_none_or(|compare| compare(last, 0).is_lt()) {
                bound = Some(batch.slice(last, 1));
            }
        }
        let mut parts = Vec::new();
        for cursor in &mut self.cursors {
            let Some(bound) = &bound else {
                parts.append(&mut cursor.pending);
                continue;
            };
            for (file, batch) in std::mem::take(&mut cursor.pending) {
                let compare = comparator(&batch.columns()[..keys], bound.columns(), false)?;
                let rows = batch.num_rows();
                let (mut before, mut end) = (0, rows);
                while before < end {
                    let middle = before.midpoint(end);
                    match compare(middle, 0) {
                        Ordering::Less => before = middle + 1,
                        _ => end = middle,
                    }
                }
                if before > 0 && !cursor.pending.is_empty() {
                    return Err(unsorted(&self.file_names[file]));
                }
                parts.extend((before > 0).then(|| (file, batch.slice(0, before))));
                (cursor.pending)
                    .extend((before < rows).then(|| (file, batch.slice(before, rows - before))));
                cursor.needs_more = compare(rows - 1, 0).is_le();
            }
        }
        Ok(parts)
    }

    fn window(&self, parts: &[(usize, RecordBatch)]) -> Result<Window> {
        let batches = parts.iter().map(|(_, batch)| batch);
        let batch = concat_batches(parts[0].1.schema_ref(), batches).map_err(bad_values)?;
        let mut end = 0;
        let stretch = |(file, part): &(usize, RecordBatch)| {
            end += part.num_rows();
            (end - part.num_rows()..end, *file)
        };
        let sources: Vec<_> = parts.iter().map(stretch).collect();
        let (keys, others) = batch.columns().split_at(self.rules.keys.len());
        let is_whole = |it: &DataType| it.is_integer() || it.is_temporal();
        let sorted = match keys {
            [key] if is_whole(key.data_type()) && key.null_count() == 0 => {
                let numbers = cast(key, &DataType::Int64).map_err(bad_values)?;
                sort(
                    numbers.as_primitive::<Int64Type>().values().iter().copied(),
                    &sources,
                )
            }
            _ => {
                let fields = keys.iter().map(|it| SortField::new(it.data_type().clone()));
                let rows =
                    RowConverter::new(fields.collect()).and_then(|it| it.convert_columns(keys));
                sort(rows.map_err(bad_values)?.iter(), &sources)
            }
        };
        let (mut order, ends) = sorted.map_err(|file| unsorted(&self.file_names[file]))?;

        let sequences = others[0].as_primitive::<Int64Type>().values();
        let kinds = others[1].as_primitive::<Int8Type>().values();
        let is_sound = |rows: Range<usize>| {
            (others[..2].iter()).all(|it| it.slice(rows.start, rows.len()).null_count() == 0)
                && kinds[rows].iter().fold(0, |all, kind| all | kind) & !3 == 0
        };
        if let Some((_, file)) = sources.iter().find(|(rows, _)| !is_sound(rows.clone())) {
            let cause = "a row's kind or sequence number is damaged";
            return Err(damaged(&self.file_names[*file], cause));
        }
        let by = &others[2..2 + self.rules.varying_order().count()];
        let by = comparator(by, by, self.rules.descending)?;
        let age = |row: u32| (sequences[row as usize], !is_retraction(kinds[row as usize]));
        let mut start = 0;
        for end in ends.iter().map(|end| *end as usize) {
            if end - start > 1 {
                let older =
                    |a: &u32, b: &u32| by(*a as usize, *b as usize).then(age(*a).cmp(&age(*b)));
                order[start..end].sort_by(older);
            }
            start = end;
        }
        Ok(Window {
            key_columns: keys.len(),
            file_names: self.file_names.clone(),
            batch,
            sources,
            order,
            ends,
        })
    }
}

/// The rows in the order of their keys, and where each key ends; or the file that is not sorted.
fn sort<K: Ord + Copy>(
    keys: impl Iterator<Item = K>,
    sources: &[(Range<usize>, usize)],
) -> Result<(Vec<u32>, Vec<u32>), usize> {
    let mut rows: Vec<(K, u32)> = keys.zip(0..).collect();
    let is_sorted = |rows: &[(K, u32)]| rows.is_sorted_by_key(|(key, _)| *key);
    if let Some((_, file)) = sources.iter().find(|it| !is_sorted(&rows[it.0.clone()])) {
        return Err(*file);
    }
    // A stable sort finds the runs, and only merges them.
    rows.sort_by_key(|(key, _)| *key);
    let (mut ends, mut keys) = (vec![0; rows.len()], 0);
    for (pair, end) in rows.windows(2).zip(1..) {
        ends[keys] = end;
        keys += usize::from(pair[0].0 != pair[1].0);
    }
    ends[keys] = rows.len() as u32;
    ends.truncate(keys + 1);
    Ok((rows.iter().map(|(_, row)| *row).collect(), ends))
}

fn unsorted(file_name: &str) -> Error {
    damaged(
        file_name,
        "its rows are not in the order of the primary key",
    )
}

fn damaged(file_name: &str, cause: &str) -> Error {
    Error::bad_data(format!("cannot read '{file_name}': {cause}"))
}
