//! A relation's columns, from its files, its folders and what the user declared.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};
use trawl_options::nearest;
use trawl_resources::{Error, Result};

use crate::RelationSpec;
use crate::parquet::{FILENAME_COLUMN, OpenFile};
use crate::plan::BoundTable;
use crate::schema::{UnionColumn, in_zone, same_name, union_by_name};

/// The union of the columns of `files`.
pub(super) fn of_files(files: &[Arc<OpenFile>]) -> Vec<UnionColumn> {
    let mut distinct: Vec<(&Fields, &str)> = Vec::new();
    for open in files {
        let fields = open.fields();
        // Files of one layout share their fields.
        if !distinct
            .iter()
            .rev()
            .take(16)
            .any(|(known, _)| std::ptr::eq(known.as_ptr(), fields.as_ptr()))
        {
            distinct.push((fields, open.file.name()));
        }
    }
    union_by_name(&distinct)
}

/// A stand-in for unread footers: every name in the statement, untyped.
pub(super) fn guessed(spec: &RelationSpec) -> Vec<UnionColumn> {
    let mut columns: Vec<UnionColumn> = Vec::new();
    for name in spec
        .hints
        .names
        .iter()
        .chain(spec.types.iter().map(|(name, _)| name))
    {
        let is_added_later = spec.filename && same_name(name, FILENAME_COLUMN);
        if !is_added_later && !columns.iter().any(|column| same_name(&column.name, name)) {
            columns.push(UnionColumn {
                name: name.clone(),
                data_type: Ok(DataType::Null),
                notes: Default::default(),
            });
        }
    }
    columns
}

/// The table of `stored` columns and partition `keys`, as `spec` overrides them.
pub(super) fn table(
    spec: &RelationSpec,
    stored: Vec<UnionColumn>,
    keys: &[Field],
    zone: &Arc<str>,
) -> Result<BoundTable> {
    let known = |field: &Field| UnionColumn {
        name: field.name().clone(),
        data_type: Ok(field.data_type().clone()),
        notes: field.metadata().clone(),
    };
    let mut columns = match &spec.columns {
        Some(declared) => declared.fields().iter().map(|field| known(field)).collect(),
        None => stored,
    };
    for key in keys {
        match columns
            .iter_mut()
            .find(|column| same_name(&column.name, key.name()))
        {
            Some(_) if spec.columns.is_some() => {}
            Some(column) => *column = known(key),
            None => columns.push(known(key)),
        }
    }
    for (name, data_type) in &spec.types {
        let position = columns.iter().position(|column| column.name == *name);
        let Some(position) = position.or_else(|| {
            columns
                .iter()
                .position(|column| same_name(&column.name, name))
        }) else {
            let meant = nearest(name, columns.iter().map(|column| column.name.as_str()));
            let hint = meant
                .map(|meant| format!("; did you mean \"{meant}\"?"))
                .unwrap_or_default();
            return Err(Error::invalid(format!(
                "types names \"{name}\", which no file has{hint}"
            )));
        };
        columns[position].data_type = Ok(data_type.clone());
        columns[position].notes.clear();
    }
    if spec.filename {
        if columns
            .iter()
            .any(|column| same_name(&column.name, FILENAME_COLUMN))
        {
            return Err(Error::invalid(
                "filename => true would hide the files' own column \"filename\"",
            ));
        }
        columns.push(known(&Field::new(
            FILENAME_COLUMN,
            DataType::Utf8View,
            true,
        )));
    }

    let mut conflicts = Vec::new();
    let field = |(position, column): (usize, UnionColumn)| {
        // A column in conflict has no type, so that a query which uses it gets as far as that error.
        let data_type = column.data_type.unwrap_or_else(|conflict| {
            conflicts.push((position, conflict));
            DataType::Null
        });
        Field::new(column.name, in_zone(&data_type, zone), true).with_metadata(column.notes)
    };
    let fields: Fields = columns.into_iter().enumerate().map(field).collect();
    Ok(BoundTable::new(Arc::new(Schema::new(fields)), conflicts))
}
