//! What an Avro file's header holds that its decoder drops.

use arrow::datatypes::{DataType, Field, Fields};
use arrow_avro::reader::read_header_info;
use bytes::Bytes;
use serde_json::Value;
use trawl_resources::Result;
use trawl_scanner::format::{list_of, map_of, with_id};

use super::{MAGIC, WINDOW_BYTES, take_count, take_varint};
use crate::source::{Source, decoding};

async fn start(source: &Source) -> Result<Bytes> {
    source.read(0..source.file.size().min(WINDOW_BYTES)).await
}

/// The value of `key` in the header's map.
pub(crate) async fn property(source: &Source, key: &str) -> Result<Option<String>> {
    fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = take_count(rest)?;
        rest.split_off(..length as usize)
    }
    let start = start(source).await?;
    let find = || {
        let mut rest = start.strip_prefix(MAGIC)?;
        loop {
            let zigzag = take_varint(&mut rest).filter(|count| *count != 0)?;
            // A negative count comes with its block's size.
            if zigzag & 1 == 1 {
                take_varint(&mut rest)?;
            }
            for _ in 0..zigzag.div_ceil(2) {
                let (name, value) = (take_bytes(&mut rest)?, take_bytes(&mut rest)?);
                if name == key.as_bytes() {
                    return Some(String::from_utf8_lossy(value).into_owned());
                }
            }
        }
    };
    Ok(find())
}

/// The file's columns, nested as they are read, with Iceberg's field ids. No flat field has a type.
pub(crate) async fn field_ids(source: &Source) -> Result<Fields> {
    let start = start(source).await?;
    let header = decoding(&source.file, || read_header_info(&start[..]))?;
    let schema = decoding(&source.file, || header.writer_schema())?.json_string;
    let record: Value = decoding(&source.file, || serde_json::from_str(&schema))?;
    Ok(fields_of(&record))
}

fn fields_of(record: &Value) -> Fields {
    let field = |field: &Value| {
        let name = field["name"].as_str().unwrap_or_default();
        let id = field["field-id"].as_i64().and_then(|id| id.try_into().ok());
        with_id(Field::new(name, nesting(&field["type"]), true), id)
    };
    (record["fields"].as_array().into_iter().flatten().map(field)).collect()
}

fn nesting(schema: &Value) -> DataType {
    if let Value::Array(union) = schema {
        let valued = union.iter().find(|it| it.as_str() != Some("null"));
        return valued.map_or(DataType::Null, nesting);
    }
    match schema["type"].as_str() {
        Some("record") => DataType::Struct(fields_of(schema)),
        Some("array") => list_of(nesting(&schema["items"])),
        Some("map") => map_of(DataType::Null, nesting(&schema["values"])),
        _ => DataType::Null,
    }
}
