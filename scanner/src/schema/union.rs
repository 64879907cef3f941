//! The union by name of several files' columns, nested fields included.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DataType, Field, Fields};
use trawl_resources::Error;

use super::widen::{list_of, map_of, widen};

/// Keys in the metadata of a column of text, which say what the text is.
pub const UUID_NOTE: &str = "trawl.uuid";
pub const JSON_NOTE: &str = "trawl.json";

/// Something found in a file, and the name of that file.
type Found<'a, T> = (&'a T, &'a str);

/// A column of several files.
pub struct UnionColumn {
    pub name: String,
    /// An error is for the queries that use this column; the others still run.
    pub data_type: Result<DataType, Error>,
    /// What its type does not say, such as that its text is JSON. It is the field's metadata.
    pub notes: HashMap<String, String>,
}

/// Columns in the order of their first appearance, each under its first spelling.
pub(crate) fn union_by_name(schemas: &[Found<Fields>]) -> Vec<UnionColumn> {
    if let [(only, _)] = schemas {
        let column = |field: &Field| UnionColumn {
            name: field.name().clone(),
            data_type: Ok(field.data_type().clone()),
            notes: field.metadata().clone(),
        };
        return only.iter().map(|field| column(field)).collect();
    }
    let noted: Vec<_> = (schemas.iter().flat_map(|(fields, _)| fields.iter()))
        .filter(|field| !field.metadata().is_empty())
        .collect();
    let column = |(name, types): (&str, Vec<Found<DataType>>)| UnionColumn {
        name: name.to_owned(),
        notes: {
            // A note holds only if every file that has the column makes it.
            let own: Vec<_> = noted.iter().filter(|field| field.name() == name).collect();
            let is_agreed = own.len() == types.len()
                && own
                    .iter()
                    .all(|field| field.metadata() == own[0].metadata());
            (own.first().filter(|_| is_agreed))
                .map(|field| field.metadata().clone())
                .unwrap_or_default()
        },
        data_type: common_type(&types).map_err(|conflict| conflict.describe(name)),
    };
    group_fields(schemas).into_iter().map(column).collect()
}

fn group_fields<'a>(schemas: &[Found<'a, Fields>]) -> Vec<(&'a str, Vec<Found<'a, DataType>>)> {
    group_by_name(schemas.iter().map(|&(fields, file)| {
        (fields.iter()).map(move |field| (&**field.name(), (field.data_type(), file)))
    }))
}

/// What several files have under each name, in the order of first appearance and under the first
/// spelling. Case is ignored, except for a name that some one file spells in two ways.
pub fn group_by_name<'a, T>(
    files: impl Iterator<Item = impl Iterator<Item = (&'a str, T)>> + Clone,
) -> Vec<(&'a str, Vec<T>)> {
    let mut twins = HashSet::new();
    for named in files.clone() {
        let mut seen = HashSet::new();
        let folded = named.map(|(name, _)| name.to_lowercase());
        twins.extend(folded.filter(|name| !seen.insert(name.clone())));
    }
    let mut positions = HashMap::new();
    let mut groups: Vec<(&str, Vec<_>)> = Vec::new();
    for (name, item) in files.flatten() {
        let folded = name.to_lowercase();
        let key = if twins.contains(&folded) {
            name.to_owned()
        } else {
            folded
        };
        let position = *positions.entry(key).or_insert_with(|| {
            groups.push((name, Vec::new()));
            groups.len() - 1
        });
        groups[position].1.push(item);
    }
    groups
}

struct Conflict<'a> {
    /// Struct fields between the column and the types that differ, innermost first.
    path: Vec<&'a str>,
    sides: [Found<'a, DataType>; 2],
}

impl Conflict<'_> {
    fn describe(&self, column: &str) -> Error {
        let [(a, a_file), (b, b_file)] = self.sides;
        let path: String = self
            .path
            .iter()
            .rev()
            .map(|name| format!(".{name}"))
            .collect();
        let wanted = if a.is_numeric() && b.is_numeric() {
            "DOUBLE"
        } else {
            "VARCHAR"
        };
        Error::invalid(format!(
            "column \"{column}\"{path} is {a} in '{a_file}' but {b} in '{b_file}', and no type holds both; \
             choose one, as in types => {{'{column}': '{wanted}'}}"
        ))
    }
}

fn common_type<'a>(types: &[Found<'a, DataType>]) -> Result<DataType, Conflict<'a>> {
    let types: Vec<_> = types
        .iter()
        .copied()
        .filter(|(found, _)| !found.is_null())
        .collect();
    let Some(&first) = types.first() else {
        return Ok(DataType::Null);
    };
    let conflict = |a, b| Conflict {
        path: Vec::new(),
        sides: [a, b],
    };
    // The children of each type, which must all be of the first one's kind.
    let children = |of: fn(&'a DataType) -> Option<&'a Fields>| {
        let found = types.iter().map(|&(found, file)| {
            Ok((
                of(found).ok_or_else(|| conflict(first, (found, file)))?,
                file,
            ))
        });
        found.collect::<Result<Vec<_>, _>>()
    };
    match first.0 {
        DataType::Struct(_) => {
            let field = |(name, types): (&'a str, Vec<_>)| match common_type(&types) {
                Ok(data_type) => Ok(Field::new(name, data_type, true)),
                Err(mut conflict) => {
                    conflict.path.push(name);
                    Err(conflict)
                }
            };
            let fields = group_fields(&children(struct_fields)?)
                .into_iter()
                .map(field);
            Ok(DataType::Struct(fields.collect::<Result<_, _>>()?))
        }
        DataType::Map(..) => {
            let pairs = children(map_fields)?;
            let side = |at: usize| {
                let types: Vec<_> = pairs
                    .iter()
                    .map(|(pair, file)| (pair[at].data_type(), *file))
                    .collect();
                common_type(&types)
            };
            Ok(map_of(side(0)?, side(1)?))
        }
        DataType::List(_) => {
            let item = |&(found, file): &Found<'a, DataType>| match found {
                DataType::List(item) => Ok((item.data_type(), file)),
                _ => Err(conflict(first, (found, file))),
            };
            Ok(list_of(common_type(
                &types.iter().map(item).collect::<Result<Vec<_>, _>>()?,
            )?))
        }
        _ => {
            let mut common = first.0.clone();
            for &next in &types {
                common = widen(&common, next.0).ok_or_else(|| {
                    let culprit = types
                        .iter()
                        .find(|(earlier, _)| widen(earlier, next.0).is_none());
                    conflict(*culprit.unwrap_or(&first), next)
                })?;
            }
            Ok(common)
        }
    }
}

fn struct_fields(data_type: &DataType) -> Option<&Fields> {
    match data_type {
        DataType::Struct(fields) => Some(fields),
        _ => None,
    }
}

fn map_fields(data_type: &DataType) -> Option<&Fields> {
    match data_type {
        DataType::Map(entries, _) => struct_fields(entries.data_type()),
        _ => None,
    }
}
