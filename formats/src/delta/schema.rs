//! A table's columns: their types, and how its files and its log name them.

use std::sync::Arc;

use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Field, Fields, Schema, SchemaRef, TimeUnit,
};
use serde::Deserialize;
use serde_json::Value;
use trawl_resources::{Error, Result};
use trawl_scanner::format::{MappedField, list_of, map_of, widens_to};
use trawl_scanner::same_name;

use super::actions::{Metadata, Protocol};

const MODE: &str = "delta.columnMapping.mode";
const ID: &str = "delta.columnMapping.id";
const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";

pub(super) struct Columns {
    pub all: Vec<Column>,
    /// Where files have those that are not partitions.
    pub mapped: Arc<[MappedField]>,
}

pub(super) struct Column {
    pub name: String,
    /// Its name among partition values and statistics.
    pub physical_name: String,
    /// With text and bytes as they are below the top level.
    pub data_type: DataType,
    pub is_partition: bool,
    /// Whether older files hold it as a `float`.
    pub was_float: bool,
}

#[derive(Deserialize)]
struct StoredField {
    name: String,
    #[serde(rename = "type")]
    kind: Value,
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize)]
struct StoredStruct {
    fields: Vec<StoredField>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    None,
    Name,
    Id,
}

impl Columns {
    pub fn of(metadata: &Metadata, protocol: &Protocol) -> Result<Self> {
        let mode = (metadata.property(MODE)).filter(|_| protocol.may_map_columns());
        let mode = match mode.unwrap_or("none").to_ascii_lowercase().as_str() {
            "none" => Mode::None,
            "name" => Mode::Name,
            "id" => Mode::Id,
            other => {
                return Err(Error::invalid(format!(
                    "'{MODE}' = '{other}' is not supported"
                )));
            }
        };
        let stored: StoredStruct =
            serde_json::from_str(&metadata.schema_string).map_err(malformed)?;
        let keys = &metadata.partition_columns;
        let (mut all, mut mapped) = (Vec::new(), Vec::new());
        for field in &stored.fields {
            let (data_type, found) = field.read(mode)?;
            let is_partition = keys.iter().any(|key| same_name(key, &field.name));
            mapped.extend((!is_partition).then_some(found));
            all.push(Column {
                name: field.name.clone(),
                physical_name: field.physical_name(mode)?.to_owned(),
                was_float: field.type_changes().any(|it| it["fromType"] == "float"),
                data_type,
                is_partition,
            });
        }
        if let Some(key) = (keys.iter()).find(|key| !all.iter().any(|it| same_name(key, &it.name)))
        {
            return Err(Error::bad_data(format!(
                "it is partitioned by \"{key}\", which is not among its columns"
            )));
        }
        let mapped = mapped.into();
        Ok(Self { all, mapped })
    }

    pub fn arrow_schema(&self) -> SchemaRef {
        let field = |column: &Column| {
            let data_type = match &column.data_type {
                DataType::Utf8 => DataType::Utf8View,
                DataType::Binary => DataType::BinaryView,
                other => other.clone(),
            };
            Field::new(&column.name, data_type, true)
        };
        Arc::new(Schema::new(self.all.iter().map(field).collect::<Fields>()))
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Column> {
        self.all.iter().filter(|column| column.is_partition)
    }
}

impl StoredField {
    fn read(&self, mode: Mode) -> Result<(DataType, MappedField)> {
        let read = || {
            self.type_changes().try_for_each(check_change)?;
            let (data_type, children) = type_of(&self.kind, mode)?;
            let mut mapped = MappedField {
                name: self.name.clone(),
                children,
                ..MappedField::default()
            };
            if mode == Mode::Id {
                let id = self.metadata[ID].as_i64().and_then(|id| id.try_into().ok());
                mapped.id = Some(id.ok_or_else(|| lacking(ID))?);
            } else {
                mapped.names.push(self.physical_name(mode)?.to_owned());
            }
            Ok((data_type, mapped))
        };
        read().map_err(|error: Error| error.context(format_args!("\"{}\"", self.name)))
    }

    fn physical_name(&self, mode: Mode) -> Result<&str> {
        match mode {
            Mode::None => Ok(&self.name),
            _ => (self.metadata[PHYSICAL_NAME].as_str()).ok_or_else(|| lacking(PHYSICAL_NAME)),
        }
    }

    fn type_changes(&self) -> impl Iterator<Item = &Value> {
        let changes = self.metadata["delta.typeChanges"].as_array();
        changes.into_iter().flatten()
    }
}

fn check_change(change: &Value) -> Result<()> {
    let (from, to) = (&change["fromType"], &change["toType"]);
    match widens_to(&type_of(from, Mode::None)?.0, &type_of(to, Mode::None)?.0) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "a change of type from {from} to {to} is not supported"
        ))),
    }
}

/// Also how to find what is inside it.
fn type_of(kind: &Value, mode: Mode) -> Result<(DataType, Vec<MappedField>)> {
    let inside = |key: &str| {
        let (data_type, children) = type_of(&kind[key], mode)?;
        let mapped = MappedField {
            children,
            ..MappedField::default()
        };
        Ok::<_, Error>((data_type, mapped))
    };
    let name = kind.as_str().or(kind["type"].as_str());
    match name.ok_or_else(|| malformed("a type is missing"))? {
        "struct" => {
            let (mut fields, mut children) = (Vec::new(), Vec::new());
            for field in StoredStruct::deserialize(kind).map_err(malformed)?.fields {
                let (data_type, mapped) = field.read(mode)?;
                fields.push(Field::new(field.name, data_type, true));
                children.push(mapped);
            }
            Ok((DataType::Struct(fields.into()), children))
        }
        "array" => inside("elementType").map(|(item, mapped)| (list_of(item), vec![mapped])),
        "map" => {
            let (key, value) = (inside("keyType")?, inside("valueType")?);
            Ok((map_of(key.0, value.0), vec![key.1, value.1]))
        }
        name => match primitive(name) {
            Some(data_type) => Ok((data_type, Vec::new())),
            None => Err(Error::invalid(format!(
                "the type '{name}' is not supported"
            ))),
        },
    }
}

fn primitive(name: &str) -> Option<DataType> {
    use DataType::*;
    Some(match name {
        "void" => Null,
        "boolean" => Boolean,
        "byte" => Int8,
        "short" => Int16,
        "integer" => Int32,
        "long" => Int64,
        "float" => Float32,
        "double" => Float64,
        "string" => Utf8,
        "binary" => Binary,
        "date" => Date32,
        "timestamp" => Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        "timestamp_ntz" => Timestamp(TimeUnit::Microsecond, None),
        "variant" => {
            let parts = ["value", "metadata"].map(|name| Field::new(name, Binary, true));
            Struct(parts.into_iter().collect())
        }
        _ => {
            let digits = name.strip_prefix("decimal(")?.strip_suffix(')')?;
            let (precision, scale) = digits.split_once(',')?;
            let (precision, scale): (u8, u8) =
                (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            ((1..=DECIMAL128_MAX_PRECISION).contains(&precision) && scale <= precision)
                .then_some(Decimal128(precision, scale as i8))?
        }
    })
}

fn lacking(key: &str) -> Error {
    Error::bad_data(format!("it has no '{key}'"))
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::bad_data(format!("its schema is malformed: {cause}"))
}
