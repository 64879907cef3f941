//! From a snapshot and a predicate to the files to read.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, UInt64Array};
use arrow::compute::take;
use futures::try_join;
use trawl_resources::Result;
use trawl_scanner::format::{
    Bounds, ColumnMap, Contents, ParquetFile, Predicate, RelationIo, WireBatch,
};

use super::actions::DataFile;
use super::schema::{Column, Columns};
use super::statistics::{self, Statistics};
use super::{DeltaTable, partitions, vectors};
use crate::counted::Counted;
use crate::source::find_all;

/// A file, and its row among the partitions' values.
type Placed<'a> = (&'a DataFile, usize);

pub(super) async fn contents(
    io: &RelationIo,
    table: &DeltaTable,
    predicate: &Predicate,
) -> Result<Contents> {
    let (all, columns) = (table.snapshot.files(), &table.columns);
    let (values, rows) = partitions::of(&all, columns)?;
    let wanted = predicate.may_keep(&values);
    let mut kept: Vec<_> = all.iter().copied().zip(rows).collect();
    kept.retain(|(_, partition)| wanted.value(*partition));
    if (columns.all.iter()).any(|it| !it.is_partition && predicate.names(&it.name)) {
        let mut verdicts = may_match(predicate, &kept, columns, &values).into_iter();
        kept.retain(|_| verdicts.next() != Some(false));
    }
    let mut contents = Contents {
        files_pruned: all.len() - kept.len(),
        ..Contents::default()
    };
    if predicate.reads_only(|name| values.column_by_name(name).is_some())
        && let Some(rows) = live_rows(&kept, values.num_rows())
    {
        contents.own = Some(Arc::new(Counted::new(values, rows)));
        return Ok(contents);
    }

    let files: Vec<_> = kept.iter().map(|(file, _)| *file).collect();
    let paths: Vec<_> = files.iter().map(|it| table.root.join(&it.path)).collect();
    let live = vectors::live_rows(io, &table.root, &files);
    let (found, live) = try_join!(find_all(io, &paths), live)?;
    let mut maps = vec![None; values.num_rows()];
    for ((file, live), (_, partition)) in found.into_iter().zip(live).zip(kept) {
        let map = maps[partition].get_or_insert_with(|| {
            Arc::new(ColumnMap {
                mapped: columns.mapped.clone(),
                constants: (values.num_columns() > 0)
                    .then(|| WireBatch(values.slice(partition, 1))),
                ..ColumnMap::default()
            })
        });
        let columns = map.clone();
        contents.parquet.push(ParquetFile {
            file,
            columns,
            live,
        });
    }
    Ok(contents)
}

fn may_match(
    predicate: &Predicate,
    files: &[Placed],
    columns: &Columns,
    values: &RecordBatch,
) -> Vec<bool> {
    let known: Vec<_> = files.iter().map(|(file, _)| Statistics::of(file)).collect();
    let rows = known
        .iter()
        .map(|it| it.num_records.map(|rows| rows as u64));
    let rows: UInt64Array = rows.collect();
    let bounds = |column: &Column| {
        let Some(values) = values.column_by_name(&column.name) else {
            return statistics::bounds(&known, column);
        };
        let places = UInt64Array::from_iter_values(files.iter().map(|(_, at)| *at as u64));
        let values = take(values, &places, None).ok()?;
        let nulls = rows.iter().enumerate();
        let nulls = nulls.map(|(at, rows)| if values.is_null(at) { rows } else { Some(0) });
        Some(Bounds {
            nulls: nulls.collect(),
            min: values.clone(),
            max: values,
        })
    };
    let named = columns.all.iter().filter(|it| predicate.names(&it.name));
    let named: HashMap<_, _> = named.map(|it| (it.name.as_str(), bounds(it))).collect();
    predicate.may_match(&rows, &|name| named.get(name)?.clone())
}

/// The live rows of each partition, if the log counts those of every file.
fn live_rows(files: &[Placed], partitions: usize) -> Option<Vec<usize>> {
    let mut rows = vec![0_usize; partitions];
    for (file, partition) in files {
        let deleted = file.deletion_vector.as_ref().map_or(0, |it| it.cardinality);
        let live = Statistics::of(file).num_records?.checked_sub(deleted)?;
        rows[*partition] = rows[*partition].checked_add(live)?;
    }
    Some(rows)
}
