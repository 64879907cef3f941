//! Finds where a file has the fields that a scan decodes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, new_null_array};
use arrow::datatypes::DataType;
use trawl_resources::Result;

use super::damaged;
use super::footer::OpenFile;
use super::layout::{StoredColumn, fields_of};
use super::scan::SplitFile;
use crate::descriptor::{ProjectedField, ScanDescriptor};
use crate::format::ColumnMap;
use crate::schema::{MappedField, Shape, conform, find_field, path_value, struct_child};

pub(crate) const FILENAME_COLUMN: &str = "filename";

/// Where one file has one of the scan's inputs.
#[derive(Clone)]
pub(super) enum Input {
    Stored(Arc<StoredColumn>),
    /// One row: a partition's value, the file's name, or NULL for a column that the file lacks.
    Constant(ArrayRef),
}

impl Input {
    pub fn stored(&self) -> Option<&Arc<StoredColumn>> {
        match self {
            Self::Stored(column) => Some(column),
            Self::Constant(_) => None,
        }
    }
}

/// Finds the descriptor's fields in `file`, sharing with the split before whatever is the same.
pub(super) fn locate(
    descriptor: &ScanDescriptor,
    (file, map): (&OpenFile, Option<&Arc<ColumnMap>>),
    previous: Option<&SplitFile>,
) -> Result<Arc<[Input]>> {
    let name = file.file.name();
    let folder = |name: &str| name.rfind('/').map_or(0, |end| end + 1);
    let alike = previous.filter(|previous| {
        Arc::ptr_eq(&previous.file.footer.layout, &file.footer.layout)
            && match (&previous.columns, map) {
                (Some(a), Some(b)) => Arc::ptr_eq(a, b) || a.finds_alike(b),
                (a, b) => a.is_none() && b.is_none(),
            }
    });
    if let Some(previous) = alike {
        let other = previous.file.file.name();
        let has_same_constants = match (&previous.columns, map) {
            (Some(a), Some(b)) => Arc::ptr_eq(a, b) || a.constants == b.constants,
            _ => {
                other == name
                    || !descriptor.filename && other[..folder(other)] == name[..folder(name)]
            }
        };
        if has_same_constants {
            return Ok(previous.inputs.clone());
        }
    }
    let input = |(at, field): (usize, &ProjectedField)| {
        let constant = match map {
            Some(map) => of_table(map, field).map_err(|cause| damaged(&file.file, cause))?,
            None => of_path(name, field, descriptor.filename)?,
        };
        if let Some(value) = constant {
            return Ok(Input::Constant(value));
        }
        if let Some(stored @ Input::Stored(_)) = alike.map(|previous| &previous.inputs[at]) {
            return Ok(stored.clone());
        }
        in_file(file, map.map(Arc::as_ref), field)
    };
    descriptor
        .projection
        .0
        .iter()
        .enumerate()
        .map(input)
        .collect()
}

fn of_path(name: &str, field: &ProjectedField, filename: bool) -> Result<Option<ArrayRef>> {
    match field.path.as_slice() {
        [column] => path_value(name, (column, &field.data_type), filename),
        _ => Ok(None),
    }
}

fn of_table(map: &ColumnMap, field: &ProjectedField) -> arrow::error::Result<Option<ArrayRef>> {
    let constants = map.constants.as_ref().filter(|row| row.0.num_rows() == 1);
    let value = constants.and_then(|row| row.0.column_by_name(&field.path[0]));
    (value.map(|value| inside(value.clone(), &field.path[1..], &field.data_type))).transpose()
}

/// The field that `path` leads to through the structs of `value`.
fn inside(mut value: ArrayRef, path: &[String], to: &DataType) -> arrow::error::Result<ArrayRef> {
    for name in path {
        let parent = value.as_struct_opt();
        let child = parent.and_then(|it| Some((it, find_field(it.fields(), name, true)?)));
        value = match child {
            Some((parent, position)) => struct_child(parent, position)?,
            None => new_null_array(to, 1),
        };
    }
    conform(&value, to)
}

/// The column of `file` that holds `field`, or the field's value if there is none.
pub(super) fn in_file(
    file: &OpenFile,
    map: Option<&ColumnMap>,
    field: &ProjectedField,
) -> Result<Input> {
    let found = match map {
        Some(map) => mapped(file, &map.mapped, field),
        None => (file.footer.layout.column(field)).map(|it| stored_or_null(it, &field.data_type)),
    };
    found.map_err(|cause| damaged(&file.file, cause))
}

fn stored_or_null(column: Option<StoredColumn>, data_type: &DataType) -> Input {
    match column {
        Some(column) => Input::Stored(Arc::new(column)),
        None => Input::Constant(new_null_array(data_type, 1)),
    }
}

fn mapped(
    file: &OpenFile,
    columns: &[MappedField],
    field: &ProjectedField,
) -> parquet::errors::Result<Input> {
    let (layout, to) = (&file.footer.layout, &field.data_type);
    let shaped = |positions: &[usize], shape: Shape| {
        let shape = (!shape.is_plain()).then_some(shape);
        let column = layout.column_at(positions)?;
        Ok(stored_or_null(
            column.map(|it| StoredColumn { shape, ..it }),
            to,
        ))
    };
    let by_name = MappedField::default();
    let (mut siblings, mut stored) = (columns, layout.identified()?);
    let mut positions = Vec::new();
    for (depth, name) in field.path.iter().enumerate() {
        let (found, position) = match MappedField::find(siblings, name, stored)? {
            Some(found) => found,
            None if siblings.is_empty() && depth > 0 => (&by_name, find_field(stored, name, false)),
            None => break,
        };
        let Some(position) = position else {
            let Some(default) = found.default.as_ref().and_then(|it| it.0.columns().first()) else {
                break;
            };
            let value = inside(
                found.absent(default.data_type())?,
                &field.path[depth + 1..],
                to,
            )?;
            // Inside a struct that is NULL, it is NULL too.
            return match depth {
                0 => Ok(Input::Constant(value)),
                _ => shaped(&positions, Shape::filled(value)),
            };
        };
        positions.push(position);
        let data_type = stored[position].data_type();
        if depth + 1 == field.path.len() {
            return shaped(&positions, Shape::new(found, data_type, to)?);
        }
        let Some(fields) = fields_of(data_type) else {
            break;
        };
        (siblings, stored) = (&found.children, fields);
    }
    Ok(stored_or_null(None, to))
}
