//! Which table is meant, and its columns across all files.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field, Schema, TimeUnit};
use trawl_resources::{Error, Result};
use trawl_scanner::storage::File;
use trawl_tsfile::{DataType, Index, Table};

use super::TABLE_NAME;

pub(super) const TIME: &str = "time";

/// The name of the table that `asked` means, or of the only one.
pub(super) fn choose(indexes: &[Arc<Index>], asked: Option<&str>) -> Result<String> {
    let tables = || indexes.iter().flat_map(|index| &index.tables);
    let names: BTreeSet<_> = tables().map(|table| table.name.as_str()).collect();
    let listed = || {
        names
            .iter()
            .take(20)
            .copied()
            .collect::<Vec<_>>()
            .join(", ")
    };
    match (asked, names.first()) {
        (_, None) => Err(Error::invalid("the TsFiles have no table and no device")),
        (Some(asked), _) if names.contains(&*asked.to_lowercase()) => Ok(asked.to_lowercase()),
        (Some(asked), _) => Err(Error::invalid(format!(
            "the TsFiles have no table '{asked}'; they have: {}",
            listed()
        ))),
        (None, Some(only)) if names.len() == 1 => Ok((*only).to_owned()),
        (None, _) => Err(Error::invalid(format!(
            "the TsFiles have several tables; choose one with {TABLE_NAME} => '…': {}",
            listed()
        ))),
    }
}

/// The schema, and how many tags follow its first column. Without a `precision`, times are numbers.
pub(super) fn unite<'a>(
    tables: impl Iterator<Item = (&'a File, &'a Table)>,
    precision: Option<TimeUnit>,
) -> Result<(Schema, usize)> {
    let mut most_tags: Option<(&File, &Table)> = None;
    let mut fields: Vec<(&str, DataType, &File)> = Vec::new();
    let mut places = HashMap::new();
    for (file, table) in tables {
        let (other_file, other) = *most_tags.get_or_insert((file, table));
        if table.is_tree != other.is_tree || table.tags.iter().zip(&other.tags).any(|(a, b)| a != b)
        {
            return Err(Error::invalid(format!(
                "the table '{}' has the tags ({}) in '{}' and ({}) in '{}'; one list must begin \
                 with the other, in the same data model",
                table.name,
                other.tags.join(", "),
                other_file.name(),
                table.tags.join(", "),
                file.name(),
            )));
        }
        if table.tags.len() > other.tags.len() {
            most_tags = Some((file, table));
        }
        for (name, data_type) in &table.fields {
            let place = *places.entry(name).or_insert_with(|| {
                fields.push((name, *data_type, file));
                fields.len() - 1
            });
            let (_, known, known_in) = fields[place];
            let both = wider(known, *data_type).ok_or_else(|| {
                Error::invalid(format!(
                    "the field '{name}' is {known} in '{}' and {data_type} in '{}'",
                    known_in.name(),
                    file.name()
                ))
            })?;
            if both != known {
                fields[place] = (name, both, file);
            }
        }
    }
    let (file, table) = most_tags.ok_or_else(|| Error::bug("the chosen table is in no file"))?;
    if table.is_tree {
        fields.sort_by_key(|(name, ..)| *name);
    }
    let tags = table
        .tags
        .iter()
        .map(|tag| (tag.as_str(), DataType::String, file));
    let columns = [(TIME, DataType::Timestamp, file)]
        .into_iter()
        .chain(tags)
        .chain(fields);
    let mut names = HashSet::new();
    let column = |(name, data_type, file): (&'a str, _, &File)| match names.insert(name) {
        true => Ok(Field::new(name, arrow_type(data_type, precision), true)),
        false => Err(Error::invalid(format!(
            "'{}' has a second column named '{name}'",
            file.name()
        ))),
    };
    let columns: Vec<_> = columns.map(column).collect::<Result<_>>()?;
    Ok((Schema::new(columns), table.tags.len()))
}

/// The type that holds every value of both.
fn wider(a: DataType, b: DataType) -> Option<DataType> {
    use DataType::*;
    match (a, b) {
        _ if a == b => Some(a),
        (Int32 | Int64, Int32 | Int64) => Some(Int64),
        (Int32 | Float | Double, Int32 | Float | Double) => Some(Double),
        (Text | String, Text | String) => Some(String),
        _ => None,
    }
}

fn arrow_type(data_type: DataType, precision: Option<TimeUnit>) -> Arrow {
    match data_type {
        DataType::Boolean => Arrow::Boolean,
        DataType::Int32 => Arrow::Int32,
        DataType::Int64 => Arrow::Int64,
        DataType::Float => Arrow::Float32,
        DataType::Double => Arrow::Float64,
        DataType::Text | DataType::String => Arrow::Utf8View,
        DataType::Blob => Arrow::BinaryView,
        DataType::Date => Arrow::Date32,
        DataType::Timestamp | DataType::Vector => precision.map_or(Arrow::Int64, |unit| {
            Arrow::Timestamp(unit, Some("UTC".into()))
        }),
    }
}
