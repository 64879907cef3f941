//! Paimon's types, as a schema file spells them and as Arrow holds them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trawl_resources::{Error, Result};
use trawl_scanner::format::{list_of, map_of};

const UNBOUNDED: u32 = i32::MAX as u32;
const SIMPLE: [(&str, DataType); 9] = [
    ("BOOLEAN", DataType::Boolean),
    ("TINYINT", DataType::Int8),
    ("SMALLINT", DataType::Int16),
    ("INT", DataType::Int32),
    ("BIGINT", DataType::Int64),
    ("FLOAT", DataType::Float32),
    ("DOUBLE", DataType::Float64),
    ("DATE", DataType::Date32),
    ("TIME", DataType::Time32(TimeUnit::Millisecond)),
];

/// A column, or a field of a row. Its id outlives renaming.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Column {
    pub id: i32,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Type,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub(super) enum Type {
    /// A boolean, number, date or time.
    Simple(DataType),
    Text {
        length: u32,
        fixed: bool,
    },
    Bytes {
        length: u32,
        fixed: bool,
    },
    Timestamp {
        precision: u32,
        instant: bool,
    },
    Array(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Row(Vec<Column>),
    /// Refused only where a read meets it: a dropped column may have had it.
    Unknown(String),
}

impl Type {
    fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_uppercase();
        let words: Vec<_> = text.split([' ', '(', ',', ')']).collect();
        let numbers: Vec<u32> = words.iter().filter_map(|word| word.parse().ok()).collect();
        let size = |default| numbers.first().copied().unwrap_or(default);
        let text_of = |length, fixed| Self::Text { length, fixed };
        let bytes_of = |length, fixed| Self::Bytes { length, fixed };
        Some(match words[0] {
            "STRING" => text_of(UNBOUNDED, false),
            name @ ("CHAR" | "VARCHAR") => text_of(size(1), name == "CHAR"),
            "BYTES" | "GEOMETRY" | "GEOGRAPHY" => bytes_of(UNBOUNDED, false),
            name @ ("BINARY" | "VARBINARY") => bytes_of(size(1), name == "BINARY"),
            "INTEGER" => Self::Simple(DataType::Int32),
            "DECIMAL" | "DEC" | "NUMERIC" => {
                let precision = Some(size(10)).filter(|it| (1..=38).contains(it))?;
                let scale = Some(*numbers.get(1).unwrap_or(&0)).filter(|it| *it <= precision)?;
                Self::Simple(DataType::Decimal128(precision as u8, scale as i8))
            }
            name @ ("TIMESTAMP" | "TIMESTAMP_LTZ") => Self::Timestamp {
                precision: Some(size(6)).filter(|it| *it <= 9)?,
                instant: name != "TIMESTAMP" || words.contains(&"LOCAL"),
            },
            "VARIANT" => {
                let part = |(id, name): (i32, &str)| Column {
                    id,
                    name: name.into(),
                    kind: bytes_of(UNBOUNDED, false),
                };
                Self::Row([(0, "value"), (1, "metadata")].map(part).into())
            }
            name => Self::Simple(SIMPLE.iter().find(|(known, _)| *known == name)?.1.clone()),
        })
    }

    pub fn is_unbounded_text(&self) -> bool {
        matches!(
            self,
            Self::Text {
                length: UNBOUNDED,
                fixed: false
            }
        )
    }

    /// As a column of its own.
    pub fn arrow(&self) -> Result<DataType> {
        Ok(match self.nested_arrow()? {
            DataType::Utf8 => DataType::Utf8View,
            DataType::Binary => DataType::BinaryView,
            other => other,
        })
    }

    /// As a part of another type.
    pub fn nested_arrow(&self) -> Result<DataType> {
        Ok(match self {
            Self::Simple(data_type) => data_type.clone(),
            Self::Text { .. } => DataType::Utf8,
            Self::Bytes { .. } => DataType::Binary,
            Self::Timestamp { precision, instant } => {
                let unit = match precision {
                    ..=3 => TimeUnit::Millisecond,
                    4..=6 => TimeUnit::Microsecond,
                    _ => TimeUnit::Nanosecond,
                };
                DataType::Timestamp(unit, instant.then(|| "UTC".into()))
            }
            Self::Array(item) => list_of(item.nested_arrow()?),
            Self::Map(key, value) => map_of(key.nested_arrow()?, value.nested_arrow()?),
            Self::Row(fields) => {
                let field = |it: &Column| Ok(Field::new(&it.name, it.kind.nested_arrow()?, true));
                DataType::Struct(fields.iter().map(field).collect::<Result<_>>()?)
            }
            Self::Unknown(name) => {
                return Err(Error::invalid(format!("the type {name} is not supported")));
            }
        })
    }
}

pub(super) fn arrow_schema(columns: &[Column]) -> Result<SchemaRef> {
    let field = |column: &Column| {
        let data_type = column.kind.arrow().map_err(column.in_column())?;
        Ok(Field::new(&column.name, data_type, true))
    };
    let fields: Vec<_> = columns.iter().map(field).collect::<Result<_>>()?;
    Ok(Arc::new(Schema::new(fields)))
}

impl Column {
    pub fn in_column(&self) -> impl Fn(Error) -> Error {
        |error| error.context(format_args!("column \"{}\"", self.name))
    }
}

impl TryFrom<Value> for Type {
    type Error = serde_json::Error;

    fn try_from(mut json: Value) -> serde_json::Result<Self> {
        if let Value::String(text) = json {
            return Ok(Self::parse(&text).unwrap_or(Self::Unknown(text)));
        }
        let mut take = |key: &str| json.get_mut(key).map(Value::take);
        let name = String::deserialize(take("type").unwrap_or_default())?;
        let mut part = |key| take(key).ok_or_else(|| serde::de::Error::missing_field(key));
        let mut inner = |key| Self::try_from(part(key)?).map(Box::new);
        Ok(match name.split([' ', '<']).next() {
            Some("ARRAY" | "VECTOR") => Self::Array(inner("element")?),
            Some("MAP") => Self::Map(inner("key")?, inner("value")?),
            Some("MULTISET") => Self::Map(inner("element")?, Self::Simple(DataType::Int32).into()),
            Some("ROW") => Self::Row(serde_json::from_value(part("fields")?)?),
            _ => Self::Unknown(name),
        })
    }
}

impl From<Type> for Value {
    fn from(kind: Type) -> Self {
        match kind {
            Type::Array(element) => json!({"type": "ARRAY", "element": element}),
            Type::Map(key, value) => json!({"type": "MAP", "key": key, "value": value}),
            Type::Row(fields) => json!({"type": "ROW", "fields": fields}),
            flat => flat.to_string().into(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let varying = |fixed: &bool| if *fixed { "" } else { "VAR" };
        match self {
            Self::Simple(DataType::Decimal128(precision, scale)) => {
                write!(f, "DECIMAL({precision}, {scale})")
            }
            Self::Simple(data_type) => {
                let named = SIMPLE.iter().find(|(_, known)| known == data_type);
                f.write_str(named.map_or("", |(name, _)| name))
            }
            text if text.is_unbounded_text() => f.write_str("STRING"),
            Self::Text { length, fixed } => write!(f, "{}CHAR({length})", varying(fixed)),
            Self::Bytes { length, fixed } => write!(f, "{}BINARY({length})", varying(fixed)),
            Self::Timestamp { precision, instant } => {
                let zone = if *instant {
                    " WITH LOCAL TIME ZONE"
                } else {
                    ""
                };
                write!(f, "TIMESTAMP({precision}){zone}")
            }
            Self::Array(item) => write!(f, "ARRAY<{item}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Row(_) => f.write_str("ROW"),
            Self::Unknown(name) => f.write_str(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_read_and_survives_the_trip() {
        let multiset = json!({"type": "MULTISET NOT NULL", "element": "CHAR(3)"});
        let vector = json!({"type": "VECTOR", "element": "FLOAT", "length": 4});
        for (spelt, shown) in [
            (json!("INT NOT NULL"), "INT"),
            (json!("DOUBLE PRECISION"), "DOUBLE"),
            (json!("TIME(3)"), "TIME"),
            (json!("DECIMAL(20, 4) NOT NULL"), "DECIMAL(20, 4)"),
            (json!("VARCHAR(2147483647)"), "STRING"),
            (json!("BINARY(4)"), "BINARY(4)"),
            (json!("TIMESTAMP"), "TIMESTAMP(6)"),
            (
                json!("TIMESTAMP_LTZ(9)"),
                "TIMESTAMP(9) WITH LOCAL TIME ZONE",
            ),
            (json!("VARIANT"), "ROW"),
            (multiset, "MAP<CHAR(3), INT>"),
            (vector, "ARRAY<FLOAT>"),
        ] {
            let kind = Type::try_from(spelt).unwrap();
            assert_eq!(kind.to_string(), shown);
            assert!(kind.arrow().is_ok());
            assert_eq!(Type::try_from(Value::from(kind.clone())).unwrap(), kind);
        }
    }

    #[test]
    fn an_unknown_type_is_refused_by_name() {
        for name in ["BLOB", "DECIMAL(39, 0)", "TIMESTAMP(10)"] {
            let error = Type::try_from(json!(name)).unwrap().arrow().unwrap_err();
            assert!(error.to_string().contains(name), "{error}");
        }
    }
}
