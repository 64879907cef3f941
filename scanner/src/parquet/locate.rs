//! Finds where a file has the fields that a scan decodes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray, new_null_array};
use trawl_resources::Result;

use super::damaged;
use super::footer::OpenFile;
use super::layout::StoredColumn;
use super::scan::SplitFile;
use crate::descriptor::{ProjectedField, ScanDescriptor};
use crate::format::ColumnMap;
use crate::schema::{conform, find_field, partition_value, struct_child};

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
                (Some(a), Some(b)) => Arc::ptr_eq(a, b) || a.stored == b.stored,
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
        Ok(match stored(file, map.map(Arc::as_ref), field)? {
            Some(column) => Input::Stored(Arc::new(column)),
            None => Input::Constant(new_null_array(&field.data_type, 1)),
        })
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
        [column] if filename && column == FILENAME_COLUMN => {
            Ok(Some(Arc::new(StringViewArray::from(vec![name]))))
        }
        [column] => partition_value(name, column, &field.data_type),
        _ => Ok(None),
    }
}

fn of_table(map: &ColumnMap, field: &ProjectedField) -> arrow::error::Result<Option<ArrayRef>> {
    let constants = map.constants.as_ref().filter(|row| row.0.num_rows() == 1);
    let Some(mut value) = constants.and_then(|row| row.0.column_by_name(&field.path[0]).cloned())
    else {
        return Ok(None);
    };
    for name in &field.path[1..] {
        let parent = value.as_struct_opt();
        let child = parent.and_then(|it| Some((it, find_field(it.fields(), name, true)?)));
        value = match child {
            Some((parent, position)) => struct_child(parent, position)?,
            None => new_null_array(&field.data_type, 1),
        };
    }
    conform(&value, &field.data_type).map(Some)
}

/// The column of `file` that holds `field`, if it has one.
pub(super) fn stored(
    file: &OpenFile,
    map: Option<&ColumnMap>,
    field: &ProjectedField,
) -> Result<Option<StoredColumn>> {
    let find =
        |field| (file.footer.layout.column(field)).map_err(|cause| damaged(&file.file, cause));
    let Some(map) = map else {
        return find(field);
    };
    let Some(name) = map.stored.get(&field.path[0]) else {
        return Ok(None);
    };
    if file.fields().find(name).is_none() {
        let cause = format!("it lacks the column \"{name}\", which its table says it has");
        return Err(damaged(&file.file, cause));
    }
    find(&ProjectedField {
        path: [std::slice::from_ref(name), &field.path[1..]].concat(),
        exact: true,
        data_type: field.data_type.clone(),
    })
}
