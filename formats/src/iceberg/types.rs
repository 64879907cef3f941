//! Iceberg's types, and their forms in Arrow.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{self as arrow_types, DataType, SchemaRef, TimeUnit};
use serde::Deserialize;
use serde_json::Value;
use trawl_scanner::format::{list_of, map_of};

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Schema {
    pub id: Option<i32>,
    pub fields: Vec<Field>,
}

#[derive(Clone)]
pub(super) struct Field {
    pub id: i32,
    pub name: String,
    pub kind: Type,
    /// Its value in files from before it was added.
    pub default: Value,
}

#[derive(Clone)]
pub(super) enum Type {
    /// Has no value but NULL.
    Unknown,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal(u8, i8),
    Date,
    Time,
    Timestamp {
        unit: TimeUnit,
        is_instant: bool,
    },
    Text,
    Uuid,
    Bytes,
    /// Well-known binary, whose bounds are corners.
    Geometry,
    Struct(Vec<Field>),
    List(Box<Field>),
    Map(Box<[Field; 2]>),
    /// Fails a statement that reads it.
    Unsupported(String),
}

type Parsed<T> = Result<T, String>;

impl TryFrom<Value> for Schema {
    type Error = String;

    fn try_from(schema: Value) -> Parsed<Self> {
        Ok(Self {
            id: id_in(&schema, "schema-id").ok(),
            fields: fields_of(&schema)?,
        })
    }
}

fn id_in(parent: &Value, key: &str) -> Parsed<i32> {
    let id = parent[key].as_i64().and_then(|id| id.try_into().ok());
    id.ok_or_else(|| format!("a schema lacks an \"{key}\""))
}

fn fields_of(parent: &Value) -> Parsed<Vec<Field>> {
    let (mut ids, mut names) = (HashSet::new(), HashSet::new());
    let field = |field: &Value| {
        let name = field["name"].as_str().ok_or("a field has no name")?;
        let id = id_in(field, "id")?;
        if !ids.insert(id) || !names.insert(name.to_owned()) {
            return Err(format!("the name or id of \"{name}\" is used twice"));
        }
        Ok(Field {
            id,
            name: name.to_owned(),
            kind: Type::parse(&field["type"])?,
            default: field["initial-default"].clone(),
        })
    };
    let fields = parent["fields"]
        .as_array()
        .ok_or("a struct has no fields")?;
    fields.iter().map(field).collect()
}

impl Type {
    fn parse(kind: &Value) -> Parsed<Self> {
        if let Some(name) = kind.as_str() {
            let parsed = Self::primitive(&name.to_lowercase());
            return Ok(parsed.unwrap_or_else(|| Self::Unsupported(name.to_owned())));
        }
        let inner = |name: &str| -> Parsed<Field> {
            Ok(Field {
                id: id_in(kind, &format!("{name}-id"))?,
                name: name.to_owned(),
                kind: Self::parse(&kind[name])?,
                default: Value::Null,
            })
        };
        Ok(match kind["type"].as_str().ok_or("a field has no type")? {
            "struct" => Self::Struct(fields_of(kind)?),
            "list" => Self::List(Box::new(inner("element")?)),
            "map" => Self::Map(Box::new([inner("key")?, inner("value")?])),
            other => Self::Unsupported(other.to_owned()),
        })
    }

    fn primitive(name: &str) -> Option<Self> {
        let timestamp = |unit, is_instant| Self::Timestamp { unit, is_instant };
        let (name, parameters) = name.split_once(['(', '[']).unwrap_or((name, ""));
        Some(match name.trim() {
            "unknown" => Self::Unknown,
            "boolean" => Self::Boolean,
            "int" => Self::Int,
            "long" => Self::Long,
            "float" => Self::Float,
            "double" => Self::Double,
            "decimal" => {
                let (digits, scale) = parameters.strip_suffix(')')?.split_once(',')?;
                let (digits, scale): (u8, u8) =
                    (digits.trim().parse().ok()?, scale.trim().parse().ok()?);
                let fits = (1..=38).contains(&digits) && scale <= digits;
                fits.then_some(Self::Decimal(digits, scale as i8))?
            }
            "date" => Self::Date,
            "time" => Self::Time,
            "timestamp" => timestamp(TimeUnit::Microsecond, false),
            "timestamptz" => timestamp(TimeUnit::Microsecond, true),
            "timestamp_ns" => timestamp(TimeUnit::Nanosecond, false),
            "timestamptz_ns" => timestamp(TimeUnit::Nanosecond, true),
            "string" => Self::Text,
            "uuid" => Self::Uuid,
            "binary" | "fixed" => Self::Bytes,
            "geometry" | "geography" => Self::Geometry,
            _ => return None,
        })
    }

    pub fn children(&self) -> &[Field] {
        match self {
            Self::Struct(fields) => fields,
            Self::List(element) => std::slice::from_ref(element),
            Self::Map(pair) => &pair[..],
            _ => &[],
        }
    }

    /// The name of a type in it that cannot be read.
    pub fn unsupported(&self) -> Option<&str> {
        match self {
            Self::Unsupported(name) => Some(name),
            _ => self.children().iter().find_map(|it| it.kind.unsupported()),
        }
    }

    /// As a column.
    pub fn arrow(&self) -> DataType {
        match self.nested_arrow() {
            DataType::Utf8 => DataType::Utf8View,
            DataType::Binary => DataType::BinaryView,
            other => other,
        }
    }

    /// As a field inside a column.
    pub fn nested_arrow(&self) -> DataType {
        match self {
            Self::Unknown => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(digits, scale) => DataType::Decimal128(*digits, *scale),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp { unit, is_instant } => {
                DataType::Timestamp(*unit, is_instant.then(|| "UTC".into()))
            }
            Self::Text | Self::Uuid => DataType::Utf8,
            Self::Bytes | Self::Geometry | Self::Unsupported(_) => DataType::Binary,
            Self::Struct(fields) => {
                let field =
                    |it: &Field| arrow_types::Field::new(&it.name, it.kind.nested_arrow(), true);
                DataType::Struct(fields.iter().map(field).collect())
            }
            Self::List(element) => list_of(element.kind.nested_arrow()),
            Self::Map(pair) => map_of(pair[0].kind.nested_arrow(), pair[1].kind.nested_arrow()),
        }
    }
}

pub(super) fn arrow_schema(columns: &[Field]) -> SchemaRef {
    let field = |it: &Field| {
        let note = matches!(it.kind, Type::Uuid).then_some(trawl_scanner::UUID_NOTE);
        let notes = note.map(|note| (note.to_owned(), String::new()));
        arrow_types::Field::new(&it.name, it.kind.arrow(), true)
            .with_metadata(notes.into_iter().collect())
    };
    let fields: Vec<_> = columns.iter().map(field).collect();
    Arc::new(arrow_types::Schema::new(fields))
}

/// The one of `fields` that has this id, or the struct that leads to it, with no other field.
pub(super) fn only_field(fields: &[Field], id: i32) -> Option<Field> {
    fields.iter().find_map(|field| match &field.kind {
        _ if field.id == id => Some(field.clone()),
        Type::Struct(children) => Some(Field {
            kind: Type::Struct(vec![only_field(children, id)?]),
            name: field.name.clone(),
            default: field.default.clone(),
            id: field.id,
        }),
        _ => None,
    })
}
