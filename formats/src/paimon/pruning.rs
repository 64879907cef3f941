//! Rules out manifests and files by their statistics, and files by their buckets.

use std::collections::HashMap;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Float64Type};
use trawl_resources::Result;
use trawl_scanner::format::{Bounds, Predicate};

use super::data_file::extension;
use super::manifest::{Entry, Manifest};
use super::manifest_columns::Statistics;
use super::schema::Schemas;
use super::types::{Column, Type};
use super::{binary_row, bucket};

/// What one container's statistics say of one column.
enum Known<'a> {
    Nothing,
    /// It has this many rows, and lacks the column.
    Absent(usize),
    /// The statistics, their number of columns, and this one's place.
    At(&'a Statistics, usize, usize),
}

fn bounds(known: &[Known], kind: &Type) -> Option<Bounds> {
    let side = |row: fn(&Statistics) -> &Vec<u8>| {
        let cells = known.iter().map(|known| match known {
            Known::At(statistics, fields, at) => binary_row::cell(row(statistics), *fields, *at)?,
            _ => None,
        });
        without_nan(binary_row::array(&cells.collect::<Vec<_>>(), kind).ok()?)
    };
    let nulls = known.iter().map(|known| match known {
        Known::At(statistics, fields, at) if statistics.nulls.len() == *fields => {
            u64::try_from(statistics.nulls[*at]?).ok()
        }
        Known::Absent(rows) => Some(*rows as u64),
        _ => None,
    });
    Some(Bounds {
        min: side(|it| &it.min)?,
        max: side(|it| &it.max)?,
        nulls: nulls.collect(),
    })
}

fn without_nan(values: ArrayRef) -> Option<ArrayRef> {
    if !values.data_type().is_floating() {
        return Some(values);
    }
    let wide = cast(&values, &DataType::Float64).ok()?;
    let is_nan = BooleanArray::from_unary(wide.as_primitive::<Float64Type>(), f64::is_nan);
    nullif(&values, &is_nan).ok()
}

pub(super) fn manifests(
    predicate: &Predicate,
    all: &[&Manifest],
    partition: &[Column],
) -> Vec<bool> {
    let entries = all.iter().map(|it| it.entries as u64);
    predicate.may_match(&UInt64Array::from_iter_values(entries), &|name| {
        let at = partition.iter().position(|column| column.name == name)?;
        let known = all
            .iter()
            .map(|it| Known::At(&it.partitions, partition.len(), at));
        bounds(&known.collect::<Vec<_>>(), &partition[at].kind)
    })
}

/// Whether each partition may hold a wanted row. It rules out at least what [`manifests`] does, since a
/// manifest that was skipped may be the one that removes a file.
pub(super) fn partitions(predicate: &Predicate, values: &RecordBatch) -> Vec<bool> {
    let as_bounds = predicate.may_match(&UInt64Array::from_value(1, values.num_rows()), &|name| {
        let column = values.column_by_name(name)?;
        let nulls = (0..column.len()).map(|row| u64::from(column.is_null(row)));
        Some(Bounds {
            min: column.clone(),
            max: column.clone(),
            nulls: UInt64Array::from_iter_values(nulls),
        })
    });
    let exactly = predicate.may_keep(values);
    (as_bounds.into_iter().zip(&exactly))
        .map(|(a, b)| a && b)
        .collect()
}

/// Whether each file may hold a wanted key. One that does not has no part in a merge either.
pub(super) fn by_key(
    predicate: &Predicate,
    files: &[&Entry],
    schemas: &Schemas,
) -> Result<Vec<bool>> {
    let keys = schemas.table.keys()?;
    let mut verdicts = predicate.may_match(&rows(files), &|name| {
        let at = keys.iter().position(|column| column.name == name)?;
        let known = files
            .iter()
            .map(|file| match has_bounds(file, &keys[at], schemas) {
                true => Known::At(&file.keys, keys.len(), at),
                false => Known::Nothing,
            });
        bounds(&known.collect::<Vec<_>>(), &keys[at].kind)
    });
    let hashes: HashMap<_, _> = (schemas.written.iter())
        .filter_map(|(id, it)| Some((*id, bucket::hashes(&schemas.table, it, predicate)?)))
        .collect();
    for (file, verdict) in files.iter().zip(&mut verdicts) {
        if let Some(hashes) = hashes.get(&file.schema_id).filter(|_| file.buckets > 0) {
            *verdict &=
                (hashes.iter()).any(|hash| bucket::bucket(*hash, file.buckets) == file.bucket);
        }
    }
    Ok(verdicts)
}

/// Whether each file may hold a wanted row. One that does not can still hide another file's rows.
pub(super) fn by_value(predicate: &Predicate, files: &[&Entry], schemas: &Schemas) -> Vec<bool> {
    predicate.may_match(&rows(files), &|name| {
        let column = schemas.table.column(name).ok()?;
        // A partition's values are the manifest's, whatever the file holds.
        if schemas.table.partition_keys.contains(&column.name) {
            return None;
        }
        let known = files.iter().map(|file| {
            let written = schemas.written(file.schema_id).ok()?;
            let Some(at) = written.fields.iter().position(|it| it.id == column.id) else {
                return Some(Known::Absent(file.rows));
            };
            let (fields, at) = match &file.value_columns {
                Some(names) => {
                    let name = &written.fields[at].name;
                    (names.len(), names.iter().position(|it| it == name)?)
                }
                None => (written.fields.len(), at),
            };
            has_bounds(file, column, schemas).then_some(Known::At(&file.values, fields, at))
        });
        let known: Vec<_> = known.map(|it| it.unwrap_or(Known::Nothing)).collect();
        bounds(&known, &column.kind)
    })
}

/// Bounds do not survive a change of type. Those of nested types are not kept, and those of ORC's
/// timestamps depend on the writer's zone.
fn has_bounds(file: &Entry, column: &Column, schemas: &Schemas) -> bool {
    let written = schemas.written(file.schema_id).ok();
    let stored = written.and_then(|it| it.column_of_id(column.id));
    stored.is_some_and(|stored| stored.kind == column.kind)
        && match column.kind {
            Type::Array(_) | Type::Map(..) | Type::Row(_) => false,
            Type::Timestamp { .. } => extension(&file.name) != "orc",
            _ => true,
        }
}

fn rows(files: &[&Entry]) -> UInt64Array {
    UInt64Array::from_iter_values(files.iter().map(|file| file.rows as u64))
}
