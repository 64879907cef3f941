//! Values as a schema's JSON spells them.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, ListArray, MapArray, StringArray, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::{ArrowError, Result};
use serde_json::Value;
use trawl_scanner::format::conform;

use super::types::{Field, Type};

/// One row for each of `values`, of [`Type::nested_arrow`].
pub(super) fn array(kind: &Type, values: &[&Value]) -> Result<ArrayRef> {
    let to = kind.nested_arrow();
    if values.iter().all(|value| value.is_null()) {
        return Ok(new_null_array(&to, values.len()));
    }
    let nulls = Some(NullBuffer::from_iter(values.iter().map(|it| !it.is_null())));
    Ok(match (kind, &to) {
        (Type::Struct(fields), DataType::Struct(arrow_fields)) => {
            let child = |field: &Field| {
                let id = field.id.to_string();
                let given = values
                    .iter()
                    .map(|it| it.get(&id).unwrap_or(&field.default));
                array(&field.kind, &given.collect::<Vec<_>>())
            };
            let children = fields.iter().map(child).collect::<Result<_>>()?;
            let (fields, rows) = (arrow_fields.clone(), values.len());
            Arc::new(StructArray::try_new_with_length(
                fields, children, nulls, rows,
            )?)
        }
        (Type::List(element), DataType::List(item)) => {
            let (offsets, elements) = flattened(element, values.iter().copied())?;
            Arc::new(ListArray::try_new(item.clone(), offsets, elements, nulls)?)
        }
        (Type::Map(pair), DataType::Map(entries, _))
            if let DataType::Struct(fields) = entries.data_type() =>
        {
            let (offsets, keys) = flattened(&pair[0], values.iter().map(|it| &it["keys"]))?;
            let (_, values) = flattened(&pair[1], values.iter().map(|it| &it["values"]))?;
            let pairs = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
            Arc::new(MapArray::try_new(
                entries.clone(),
                offsets,
                pairs,
                nulls,
                false,
            )?)
        }
        (Type::Bytes, _) => {
            let bytes = |value: &&Value| match value {
                Value::Null => Ok(None),
                _ => (value.as_str().and_then(unhex).map(Some)).ok_or_else(|| unfit(value)),
            };
            let all: Vec<_> = values.iter().map(bytes).collect::<Result<_>>()?;
            Arc::new(BinaryArray::from_iter(all))
        }
        _ => {
            let text = |value: &&Value| match value {
                Value::Null => None,
                Value::String(text) => Some(text.clone()),
                other => Some(other.to_string()),
            };
            let texts: ArrayRef = Arc::new(StringArray::from_iter(values.iter().map(text)));
            conform(&texts, &to)?
        }
    })
}

fn flattened<'a>(
    element: &Field,
    lists: impl Iterator<Item = &'a Value>,
) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let list = |value: &'a Value| match value {
        Value::Null => Ok(&[][..]),
        Value::Array(elements) => Ok(&elements[..]),
        other => Err(unfit(other)),
    };
    let lists: Vec<_> = lists.map(list).collect::<Result<_>>()?;
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.len()));
    let elements: Vec<_> = lists.into_iter().flatten().collect();
    Ok((offsets, array(&element.kind, &elements)?))
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}

fn unfit(value: &Value) -> ArrowError {
    ArrowError::ParseError(format!("{value} is not of its type"))
}
