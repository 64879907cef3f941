//! `key=value` folders as columns.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::{DataType, Field};
use chrono::NaiveDate;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use trawl_resources::{Error, Result};

use super::conform::conform;
use super::names::same_name;
use crate::parquet::FILENAME_COLUMN;

const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// The folder, with its `/`, that reads back as `value` of the column `key`.
pub fn partition_folder(key: &str, value: Option<&str>) -> String {
    let value = match value {
        None => NULL_FOLDER.to_owned(),
        Some(NULL_FOLDER) => NULL_FOLDER.replacen('_', "%5F", 1),
        Some(text) => utf8_percent_encode(text, ESCAPED).to_string(),
    };
    format!("{}={value}/", utf8_percent_encode(key, ESCAPED))
}

/// A key, and its value unless that is NULL.
type Partition<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

/// The partitions that the folders of `path` name, outermost first, unescaped once.
pub(crate) fn partitions(path: &str) -> impl Iterator<Item = Partition<'_>> {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
    let pairs = folders
        .split('/')
        .filter_map(|folder| folder.split_once('='));
    pairs
        .filter(|(key, _)| !key.is_empty())
        .map(|(key, value)| {
            (
                unescape(key),
                (value != NULL_FOLDER).then(|| unescape(value)),
            )
        })
}

/// Escapes that do not spell UTF-8 were never escapes.
fn unescape(text: &str) -> Cow<'_, str> {
    percent_decode_str(text)
        .decode_utf8()
        .unwrap_or(Cow::Borrowed(text))
}

/// The value that `path` gives the column `name`, as an array of one row; `None` if it gives none.
///
/// # Errors
/// If two folders give different values, or the value is not of `data_type`.
pub(crate) fn partition_value(
    path: &str,
    name: &str,
    data_type: &DataType,
) -> Result<Option<ArrayRef>> {
    let mut values = partitions(path).filter(|(key, _)| same_name(key, name));
    let Some((_, value)) = values.next() else {
        return Ok(None);
    };
    if values.any(|(_, other)| other != value) {
        return Err(Error::invalid(format!(
            "the folders of '{path}' give \"{name}\" two different values"
        )));
    }
    let text: ArrayRef = Arc::new(StringViewArray::from(vec![value.as_deref()]));
    let typed = conform(&text, data_type)
        .map_err(|cause| Error::invalid(format!("partition \"{name}\" of '{path}': {cause}")));
    typed.map(Some)
}

/// The value, as one row, that a file's `path` gives a column: a folder's, or with `filename` its own.
pub fn path_value(
    path: &str,
    (name, data_type): (&str, &DataType),
    filename: bool,
) -> Result<Option<ArrayRef>> {
    match filename && name == FILENAME_COLUMN {
        true => Ok(Some(Arc::new(StringViewArray::from(vec![path])))),
        false => partition_value(path, name, data_type),
    }
}

/// A column for each key in `paths`: an integer or a date only if every value reads back unchanged.
pub(crate) fn partition_fields<'a>(paths: impl IntoIterator<Item = &'a str>) -> Vec<Field> {
    let mut keys: Vec<(String, Option<DataType>)> = Vec::new();
    for (key, value) in paths.into_iter().flat_map(partitions) {
        let position = keys.iter().position(|(known, _)| same_name(known, &key));
        let position = position.unwrap_or_else(|| {
            keys.push((key.into_owned(), None));
            keys.len() - 1
        });
        let so_far = &mut keys[position].1;
        if let Some(found) = value.as_deref().map(narrowest_type) {
            let agrees = so_far.as_ref().is_none_or(|earlier| *earlier == found);
            *so_far = Some(if agrees { found } else { DataType::Utf8View });
        }
    }
    let field = |(name, found): (String, Option<DataType>)| {
        Field::new(name, found.unwrap_or(DataType::Utf8View), true)
    };
    keys.into_iter().map(field).collect()
}

fn narrowest_type(value: &str) -> DataType {
    if value
        .parse::<i64>()
        .is_ok_and(|number| number.to_string() == value)
    {
        DataType::Int64
    } else if value.len() == 10
        && value
            .parse::<NaiveDate>()
            .is_ok_and(|date| date.to_string() == value)
    {
        DataType::Date32
    } else {
        DataType::Utf8View
    }
}
