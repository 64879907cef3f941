//! Finds a table's fields among a file's, by id or by stored name, at any depth.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, UInt32Array,
    make_array, new_null_array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::{ArrowError, Result};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

use super::conform::{conform, struct_child};
use super::names::find_field;
use crate::format::WireBatch;

/// How to find one of a table's columns in a file, or one field inside a column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MappedField {
    /// Its name in the table.
    pub name: String,
    /// The file's field with this id is the one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<i32>,
    /// With an `id`, its exact names in a file that has no ids. Without, its names in any file, in any
    /// letter case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Whether empty `names` mean that no file without ids has it. Otherwise such a file is an error.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_name_mapping: bool,
    /// Whether its text is stored as the 16 bytes of a UUID.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_uuid: bool,
    /// One row of one column: its value in a file that lacks it, if that is not NULL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<WireBatch>,
    /// Whether a file that lacks it is damaged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_required: bool,
    /// A struct's fields, a list's element, or a map's key and value. Elements, keys and values are
    /// found by place, so only their own `children` matter. If empty, fields match by their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<MappedField>,
}

fn id_of(field: &Field) -> Option<i32> {
    let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY)?;
    id.parse().ok()
}

/// `field` as [`MappedField::find`] takes it from a file.
pub fn with_id(field: Field, id: Option<i32>) -> Field {
    let pair = id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
    field.with_metadata(pair.into_iter().collect())
}

/// `seen` with the ids of `stored`, which is nested alike.
pub fn with_ids(seen: &Fields, stored: &Fields) -> Fields {
    fn field((seen, stored): (&FieldRef, &FieldRef)) -> FieldRef {
        use DataType::*;
        let data_type = match (seen.data_type(), stored.data_type()) {
            (Struct(seen), Struct(stored)) => Struct(with_ids(seen, stored)),
            (List(seen), List(stored)) => List(field((seen, stored))),
            (Map(seen, sorted), Map(stored, _)) => Map(field((seen, stored)), *sorted),
            (flat, _) => flat.clone(),
        };
        let typed = Field::clone(seen).with_data_type(data_type);
        Arc::new(typed.with_metadata(stored.metadata().clone()))
    }
    seen.iter().zip(stored).map(field).collect()
}

impl MappedField {
    /// The field of `mapped` that the table calls `name`, and its place among `stored`, whose ids are
    /// in their metadata under [`PARQUET_FIELD_ID_META_KEY`].
    ///
    /// # Errors
    /// If `stored` has no ids and the field no names, so that its values would be lost, or if it lacks
    /// a field that is required.
    pub fn find<'a>(
        mapped: &'a [Self],
        name: &str,
        stored: &Fields,
    ) -> Result<Option<(&'a Self, Option<usize>)>> {
        let Some(field) = mapped.iter().find(|field| field.name == name) else {
            return Ok(None);
        };
        let place = field.place(stored);
        if place.is_none()
            && field.names.is_empty()
            && !field.has_name_mapping
            && !stored.is_empty()
            && stored.iter().all(|it| id_of(it).is_none())
        {
            let cause = "its fields have no ids, and its table has no name mapping for them";
            return Err(ArrowError::SchemaError(cause.into()));
        }
        if place.is_none() && field.is_required {
            let name = field.names.first().unwrap_or(&field.name);
            let cause = format!("it lacks the column \"{name}\", which its table says it has");
            return Err(ArrowError::SchemaError(cause));
        }
        Ok(Some((field, place)))
    }

    fn place(&self, stored: &Fields) -> Option<usize> {
        if self.id.is_none() {
            return (self.names.iter()).find_map(|name| find_field(stored, name, false));
        }
        let by_name = |it: &Arc<Field>| id_of(it).is_none() && self.names.contains(it.name());
        (stored.iter().position(|it| id_of(it) == self.id))
            .or_else(|| stored.iter().position(by_name))
    }

    /// One row: its value in a file that lacks it.
    pub fn absent(&self, to: &DataType) -> Result<ArrayRef> {
        let row = self.default.as_ref().filter(|row| row.0.num_rows() == 1);
        match row.and_then(|row| row.0.columns().first()) {
            Some(value) => conform(value, to),
            None => Ok(new_null_array(to, 1)),
        }
    }
}

/// How a stored array becomes the table's.
#[derive(Debug)]
pub struct Shape(Step);

#[derive(Debug)]
enum Step {
    /// [`conform`] does it all.
    Conform,
    /// The file and the table differ on whether these are instants. The table is right, since INT96
    /// cannot say.
    Relabel,
    Uuid,
    Struct(Vec<Child>),
    List(Box<Step>),
    Map(Box<[Step; 2]>),
    /// This one row, wherever the array is not NULL.
    Fill(ArrayRef),
}

#[derive(Debug)]
enum Child {
    Stored(usize, Step),
    Absent(ArrayRef),
}

impl Shape {
    /// From arrays of `stored`, whose fields have their ids as for [`MappedField::find`].
    pub fn new(mapped: &MappedField, stored: &DataType, to: &DataType) -> Result<Self> {
        Step::new(Some(mapped), stored, to).map(Self)
    }

    /// From a struct to a field that it lacks, whose value is the one row of `value`.
    pub(crate) fn filled(value: ArrayRef) -> Self {
        Self(Step::Fill(value))
    }

    /// Whether [`conform`] gives the same.
    pub(crate) fn is_plain(&self) -> bool {
        self.0.is_plain()
    }

    pub fn apply(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        self.0.apply(array, to)
    }
}

/// The keys' and values' fields of a map, or of the list of pairs that Avro has for one.
fn pair_of(data_type: &DataType) -> Option<&Fields> {
    match data_type {
        DataType::Map(entries, _) | DataType::List(entries) => match entries.data_type() {
            DataType::Struct(pair) if pair.len() == 2 => Some(pair),
            _ => None,
        },
        _ => None,
    }
}

impl Step {
    fn new(mapped: Option<&MappedField>, stored: &DataType, to: &DataType) -> Result<Self> {
        use DataType::*;
        let children = mapped.map_or(&[][..], |it| &it.children);
        let inside = |at: usize, stored: &Field, to: &Field| {
            Self::new(children.get(at), stored.data_type(), to.data_type())
        };
        let step = match (stored, to) {
            (Timestamp(_, a), Timestamp(_, b)) if a.is_some() != b.is_some() => Self::Relabel,
            (FixedSizeBinary(16) | Binary, _) if mapped.is_some_and(|it| it.is_uuid) => Self::Uuid,
            (Struct(stored), Struct(fields)) => return Self::of_struct(children, stored, fields),
            (List(item), List(to)) => match inside(0, item, to)? {
                Self::Conform => Self::Conform,
                step => Self::List(Box::new(step)),
            },
            (_, Map(..)) if let Some((pair, to)) = pair_of(stored).zip(pair_of(to)) => {
                match [inside(0, &pair[0], &to[0])?, inside(1, &pair[1], &to[1])?] {
                    [Self::Conform, Self::Conform] if matches!(stored, Map(..)) => Self::Conform,
                    steps => Self::Map(Box::new(steps)),
                }
            }
            _ => Self::Conform,
        };
        Ok(step)
    }

    fn of_struct(mapped: &[MappedField], stored: &Fields, fields: &Fields) -> Result<Self> {
        let child = |field: &Arc<Field>| {
            let to = field.data_type();
            let (found, place) = match MappedField::find(mapped, field.name(), stored)? {
                Some((mapped, None)) => return mapped.absent(to).map(Child::Absent),
                Some((mapped, place)) => (Some(mapped), place),
                None if mapped.is_empty() => (None, find_field(stored, field.name(), false)),
                None => (None, None),
            };
            Ok(match place {
                Some(at) => Child::Stored(at, Self::new(found, stored[at].data_type(), to)?),
                None => Child::Absent(new_null_array(to, 1)),
            })
        };
        let children: Vec<_> = fields.iter().map(child).collect::<Result<_>>()?;
        let is_same = |(child, field): (&Child, &Arc<Field>)| match child {
            Child::Stored(at, step) => step.is_plain() && stored[*at].name() == field.name(),
            Child::Absent(_) => false,
        };
        Ok(match children.iter().zip(fields).all(is_same) {
            true => Self::Conform,
            false => Self::Struct(children),
        })
    }

    fn is_plain(&self) -> bool {
        matches!(self, Self::Conform)
    }

    fn apply(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let unlike = || ArrowError::CastError(format!("{} is stored for {to}", array.data_type()));
        let nulls = array.nulls().cloned();
        Ok(match (self, array.data_type(), to) {
            (Self::Conform, ..) => conform(array, to)?,
            (Self::Relabel, DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
                let data = array.to_data().into_builder();
                let data = data.data_type(DataType::Timestamp(*unit, zone.clone()));
                conform(&make_array(data.build()?), to)?
            }
            (Self::Uuid, ..) => {
                let bytes = conform(array, &DataType::FixedSizeBinary(16))?;
                let texts = bytes.as_fixed_size_binary().iter().map(uuid_text);
                conform(&(Arc::new(StringArray::from_iter(texts)) as ArrayRef), to)?
            }
            (Self::Struct(children), DataType::Struct(_), DataType::Struct(fields)) => {
                let column = |(child, field): (&Child, &Arc<Field>)| match child {
                    Child::Stored(at, step) => {
                        step.apply(&struct_child(array.as_struct(), *at)?, field.data_type())
                    }
                    Child::Absent(value) => filled(value, array),
                };
                let columns = children.iter().zip(fields).map(column);
                let (columns, rows) = (columns.collect::<Result<_>>()?, array.len());
                let row = StructArray::try_new_with_length(fields.clone(), columns, nulls, rows);
                Arc::new(row?)
            }
            (Self::List(step), DataType::List(_), DataType::List(item)) => {
                let list = array.as_list::<i32>();
                let (values, offsets) =
                    (step.apply(list.values(), item.data_type())?, list.offsets());
                Arc::new(ListArray::try_new(
                    item.clone(),
                    offsets.clone(),
                    values,
                    nulls,
                )?)
            }
            (Self::Map(steps), _, DataType::Map(entries, sorted)) => {
                let listed = array.as_list_opt::<i32>();
                let listed =
                    listed.and_then(|it| Some((it.offsets(), it.values().as_struct_opt()?)));
                let mapped = array.as_map_opt().map(|it| (it.offsets(), it.entries()));
                let ((offsets, pairs), pair) =
                    mapped.or(listed).zip(pair_of(to)).ok_or_else(unlike)?;
                let columns = (steps.iter().zip(pairs.columns()).zip(pair))
                    .map(|((step, array), field)| step.apply(array, field.data_type()));
                let pairs =
                    StructArray::try_new(pair.clone(), columns.collect::<Result<_>>()?, None)?;
                Arc::new(MapArray::try_new(
                    entries.clone(),
                    offsets.clone(),
                    pairs,
                    nulls,
                    *sorted,
                )?)
            }
            (Self::Fill(value), ..) => filled(value, array)?,
            _ => return Err(unlike()),
        })
    }
}

/// The one row of `value` for each row of `parent` that is not NULL.
fn filled(value: &ArrayRef, parent: &ArrayRef) -> Result<ArrayRef> {
    let places = UInt32Array::new(vec![0; parent.len()].into(), parent.nulls().cloned());
    take(value, &places, None)
}

pub(crate) fn uuid_text(bytes: Option<&[u8]>) -> Option<String> {
    Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string())
}
