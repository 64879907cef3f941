//! Writing values as JSON text.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;

use super::read::push_minified;
use crate::scalar::Param::{Any, Repeated};
use crate::scalar::{Call, Definition, Returns, convert, define, form, item_type, list_of};
use crate::text::spelt;

const JSON: Returns = Returns::Json(|_| Ok(DataType::Utf8View));

pub(crate) const WRITERS: &[Definition] = &[
    // To `#embedded`, all text is JSON already.
    define(
        "to_json json_quote array_to_json row_to_json #embedded",
        &[form(&[Any], JSON, |call| {
            call.strict().mask(Arc::new(argument(call, 0)?))
        })],
    ),
    define(
        "json_array",
        &[form(&[Repeated, Any], JSON, |call| {
            let elements = arguments(call)?;
            call.strict_in(0).texts(|row, out| {
                enclose(['[', ']'], &elements, out, |element, out| {
                    out.push_str(element.value(row))
                });
                Ok(())
            })
        })],
    ),
    define("json_object", &[form(&[Repeated, Any], JSON, object)]),
];

pub(super) fn push_quoted(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => out.extend(['\\', character]),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            ..' ' => _ = write!(out, "\\u{:04X}", u32::from(character)),
            _ => out.push(character),
        }
    }
    out.push('"');
}

/// As JavaScript writes it, but that a whole number keeps its `.0`.
pub(super) fn push_double(value: f64, out: &mut String) {
    let _ = match value.abs() {
        f64::INFINITY => out.write_str(if value < 0.0 { "-Infinity" } else { "Infinity" }),
        0.0 | 1e-6..1e21 => write!(
            out,
            "{value}{}",
            if value.fract() == 0.0 { ".0" } else { "" }
        ),
        _ => write!(out, "{value:e}"),
    };
}

fn enclose<T>(
    [open, close]: [char; 2],
    members: impl IntoIterator<Item = T>,
    out: &mut String,
    mut write: impl FnMut(T, &mut String),
) {
    out.push(open);
    for (index, member) in members.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        write(member, out);
    }
    out.push(close);
}

fn object(call: &Call) -> Result<ArrayRef> {
    let is_paired = call.arity().is_multiple_of(2)
        && (0..call.arity())
            .step_by(2)
            .all(|key| call.data_type(key).is_string());
    if !is_paired {
        return Err(call.error("the arguments must be pairs of a text key and a value"));
    }
    let parts = arguments(call)?;
    call.strict_in(0).texts(|row, out| {
        if parts
            .iter()
            .step_by(2)
            .any(|key| !key.value(row).starts_with('"'))
        {
            return Err(call.error("a key cannot be NULL"));
        }
        enclose(['{', '}'], parts.chunks(2), out, |pair, out| {
            out.extend([pair[0].value(row), ":", pair[1].value(row)])
        });
        Ok(())
    })
}

fn arguments(call: &Call) -> Result<Vec<StringViewArray>> {
    (0..call.arity())
        .map(|position| argument(call, position))
        .collect()
}

fn argument(call: &Call, position: usize) -> Result<StringViewArray> {
    let values = call.array(position)?;
    match super::is_marked(call.field(position)) && call.name != "#embedded" {
        true => verbatim(&values),
        false => encode(call, &values),
    }
}

fn each(values: &dyn Array, mut write: impl FnMut(usize, &mut String)) -> Result<StringViewArray> {
    let (nulls, mut text) = (values.logical_nulls(), String::new());
    let mut texts = StringViewBuilder::with_capacity(values.len());
    for row in 0..values.len() {
        text.clear();
        match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            true => text.push_str("null"),
            false => write(row, &mut text),
        }
        texts.try_append_value(&text)?;
    }
    Ok(texts.finish())
}

fn verbatim(values: &ArrayRef) -> Result<StringViewArray> {
    let texts = spelt(values)?;
    each(values, |row, out| {
        out.push_str(texts.as_string_view().value(row))
    })
}

fn quoted(values: &ArrayRef) -> Result<StringViewArray> {
    let texts = spelt(values)?;
    each(values, |row, out| {
        push_quoted(texts.as_string_view().value(row), out)
    })
}

/// Each value's JSON, which for NULL is `null`.
fn encode(call: &Call, values: &ArrayRef) -> Result<StringViewArray> {
    match values.data_type() {
        DataType::Dictionary(_, plain) => encode(call, &convert(values, plain)?),
        DataType::Null | DataType::Boolean | DataType::Decimal128(16.., _) => verbatim(values),
        DataType::Timestamp(unit, Some(_)) => quoted(&convert(
            values,
            &DataType::Timestamp(*unit, Some(call.session.zone_name.clone())),
        )?),
        text if text.is_string() && call.name == "#embedded" => {
            let (texts, mut outcome) = (spelt(values)?, Ok(()));
            let minified = each(values, |row, out| {
                if outcome.is_ok() {
                    outcome = push_minified(texts.as_string_view().value(row), out);
                }
            });
            outcome.and(minified)
        }
        integer if integer.is_integer() => verbatim(values),
        number if number.is_numeric() => {
            let doubles = convert(values, &DataType::Float64)?;
            each(values, |row, out| {
                push_double(doubles.as_primitive::<Float64Type>().value(row), out)
            })
        }
        DataType::Struct(fields) => {
            let columns = values
                .as_struct()
                .columns()
                .iter()
                .map(|column| encode(call, column));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            each(values, |row, out| {
                enclose(
                    ['{', '}'],
                    fields.iter().zip(&columns),
                    out,
                    |(field, column), out| {
                        push_quoted(field.name(), out);
                        out.extend([":", column.value(row)]);
                    },
                );
            })
        }
        DataType::Map(..) => {
            let maps = values.as_map();
            let (keys, members, ends) = (
                quoted(maps.keys())?,
                encode(call, maps.values())?,
                maps.offsets(),
            );
            each(values, |row, out| {
                let entries = ends[row] as usize..ends[row + 1] as usize;
                enclose(['{', '}'], entries, out, |at, out| {
                    out.extend([keys.value(at), ":", members.value(at)])
                });
            })
        }
        list if let Some(item) = item_type(list) => {
            let lists = convert(values, &list_of(item.clone()))?;
            let lists = lists.as_list::<i32>();
            let (items, ends) = (encode(call, lists.values())?, lists.offsets());
            each(values, |row, out| {
                let elements = ends[row] as usize..ends[row + 1] as usize;
                enclose(['[', ']'], elements, out, |at, out| {
                    out.push_str(items.value(at))
                });
            })
        }
        _ => quoted(values),
    }
}
