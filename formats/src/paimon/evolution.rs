//! Fits a column as it was written to its type today. Fields match by id at every depth.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, make_array, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use trawl_resources::{Error, Result};
use trawl_scanner::format::conform;

use super::bad_values;
use super::types::{Column, Type};

/// Whether the Parquet scan, which widens values and matches fields by name, reads `from` as `to`.
pub(super) fn is_plain(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (Type::Array(from), Type::Array(to)) => is_plain(from, to),
        (Type::Map(key, value), Type::Map(to_key, to_value)) => {
            is_plain(key, to_key) && is_plain(value, to_value)
        }
        (Type::Row(stored), Type::Row(fields)) => fields.iter().all(|field| {
            let folded = field.name.to_lowercase();
            let mut alike = stored.iter();
            alike.all(|it| match it.id == field.id {
                true => it.name == field.name && is_plain(&it.kind, &field.kind),
                false => it.name.to_lowercase() != folded,
            })
        }),
        // Stored as INT96, which does not say that it is an instant.
        (
            Type::Timestamp {
                precision: 7..,
                instant: true,
            },
            _,
        ) => false,
        _ => widens(from, to),
    }
}

/// Whether every value of a flat type stays as it is.
fn widens(from: &Type, to: &Type) -> bool {
    use DataType::*;
    match (from, to) {
        _ if from == to => true,
        (
            Type::Text { length, .. },
            Type::Text {
                length: longer,
                fixed: false,
            },
        )
        | (
            Type::Bytes { length, .. },
            Type::Bytes {
                length: longer,
                fixed: false,
            },
        ) => length <= longer,
        (
            Type::Timestamp { precision, instant },
            Type::Timestamp {
                precision: finer,
                instant: same,
            },
        ) => precision <= finer && instant == same,
        (Type::Simple(Float32), Type::Simple(Float64)) => true,
        (Type::Simple(Decimal128(digits, scale)), Type::Simple(Decimal128(more, same))) => {
            digits <= more && scale == same
        }
        (Type::Simple(from), Type::Simple(to)) => {
            from.is_integer() && to.is_integer() && from.primitive_width() < to.primitive_width()
        }
        _ => false,
    }
}

/// `array` is as any of the file formats holds `from`. The result is of `target`, which is `to` in Arrow.
pub(super) fn fit(array: &ArrayRef, from: &Type, to: &Type, target: &DataType) -> Result<ArrayRef> {
    let unlike = || Error::bad_data(format!("{} is stored for {from}", array.data_type()));
    let fitted: ArrayRef = match (from, to, target) {
        _ if from == to && array.data_type() == target => array.clone(),
        (Type::Array(from), Type::Array(to), DataType::List(item)) => {
            let list = array.as_list_opt::<i32>().ok_or_else(unlike)?;
            let values = fit(list.values(), from, to, item.data_type())?;
            let (offsets, nulls) = (list.offsets().clone(), list.nulls().cloned());
            Arc::new(ListArray::try_new(item.clone(), offsets, values, nulls).map_err(bad_values)?)
        }
        (Type::Map(key, value), Type::Map(to_key, to_value), DataType::Map(entries, _)) => {
            // Avro has a list of pairs where the keys are not text.
            let listed = array.as_list_opt::<i32>();
            let listed = listed.and_then(|it| Some((it.offsets(), it.values().as_struct_opt()?)));
            let mapped = array.as_map_opt().map(|it| (it.offsets(), it.entries()));
            let (offsets, pairs) = mapped.or(listed).ok_or_else(unlike)?;
            let ([keys, values], DataType::Struct(pair)) = (pairs.columns(), entries.data_type())
            else {
                return Err(unlike());
            };
            let keys = fit(keys, key, to_key, pair[0].data_type())?;
            let values = fit(values, value, to_value, pair[1].data_type())?;
            let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None);
            let (offsets, nulls) = (offsets.clone(), array.nulls().cloned());
            let map =
                pairs.and_then(|it| MapArray::try_new(entries.clone(), offsets, it, nulls, false));
            Arc::new(map.map_err(bad_values)?)
        }
        (Type::Row(stored), Type::Row(columns), DataType::Struct(fields)) => {
            let row = array.as_struct_opt().ok_or_else(unlike)?;
            let child = |column: &Column, target: &DataType| {
                let Some(was) = stored.iter().find(|it| it.id == column.id) else {
                    return Ok(new_null_array(target, row.len()));
                };
                let values = row.column_by_name(&was.name).ok_or_else(unlike)?;
                fit(values, &was.kind, &column.kind, target)
            };
            let children =
                (columns.iter().zip(fields)).map(|(it, field)| child(it, field.data_type()));
            let (children, nulls) = (children.collect::<Result<_>>()?, row.nulls().cloned());
            let row = StructArray::try_new_with_length(fields.clone(), children, nulls, row.len());
            Arc::new(row.map_err(bad_values)?)
        }
        _ => convert(
            &as_declared(array, &from.nested_arrow()?)?,
            from,
            to,
            target,
        )?,
    };
    Ok(fitted)
}

/// Avro labels instants and local timestamps the other way round, so only the count is believed.
fn as_declared(array: &ArrayRef, declared: &DataType) -> Result<ArrayRef> {
    let array = match (array.data_type(), declared) {
        (DataType::Utf8View, DataType::Utf8) | (DataType::BinaryView, DataType::Binary) => {
            return Ok(array.clone());
        }
        (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
            let relabelled = DataType::Timestamp(*unit, zone.clone());
            let data = array.to_data().into_builder().data_type(relabelled).build();
            make_array(data.map_err(bad_values)?)
        }
        _ => array.clone(),
    };
    conform(&array, declared).map_err(bad_values)
}

/// Only the changes of type whose result is sure to be Paimon's. A value that Paimon would wrap round or
/// make NULL is an error.
fn convert(array: &ArrayRef, from: &Type, to: &Type, target: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let strictly = |array: &ArrayRef, to: &DataType| {
        let options = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        cast_with_options(array, to, &options).map_err(bad_values)
    };
    let is_known = match (from, to) {
        // Through their digits, as Java goes.
        (Type::Simple(Decimal128(..)), Type::Simple(Float32 | Float64)) => {
            return strictly(&strictly(array, &Utf8)?, target);
        }
        (Type::Simple(Float32 | Float64), Type::Simple(Decimal128(..))) => {
            return strictly(&strictly(&strictly(array, &Float64)?, &Utf8)?, target);
        }
        (Type::Simple(from), Type::Simple(to)) if from.is_numeric() && to.is_numeric() => true,
        (Type::Simple(Date32), Type::Timestamp { instant: false, .. }) => true,
        (Type::Simple(from), to) if to.is_unbounded_text() => {
            !from.is_floating() && !matches!(from, Time32(_))
        }
        (Type::Text { .. }, Type::Simple(to)) => to.is_numeric() || *to == Date32,
        _ => widens(from, to),
    };
    if !is_known {
        return Err(Error::invalid(format!(
            "its change of type from {from} to {to} is not supported"
        )));
    }
    strictly(array, target)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int64Array, StringArray};
    use arrow::util::display::array_value_to_string;
    use serde_json::json;

    use super::*;

    fn changed(array: impl Array + 'static, from: &str, to: &str) -> Result<String> {
        let [from, to] = [from, to].map(|name| Type::try_from(json!(name)).unwrap());
        let fitted = fit(&(Arc::new(array) as ArrayRef), &from, &to, &to.arrow()?)?;
        Ok(array_value_to_string(&fitted, 0).unwrap())
    }

    #[test]
    fn a_change_of_type_gives_paimons_value_or_an_error() {
        let (long, double) = (
            |it| Int64Array::from(vec![it]),
            |it| Float64Array::from(vec![it]),
        );
        assert_eq!(changed(long(7), "BIGINT", "STRING").unwrap(), "7");
        assert_eq!(changed(double(-2.7), "DOUBLE", "INT").unwrap(), "-2");
        assert_eq!(
            changed(double(1.005), "DOUBLE", "DECIMAL(5, 2)").unwrap(),
            "1.01"
        );
        assert!(changed(long(1 << 40), "BIGINT", "INT").is_err());
        let error = changed(StringArray::from(vec!["abc"]), "STRING", "VARCHAR(2)").unwrap_err();
        assert!(
            error.to_string().contains("from STRING to VARCHAR(2)"),
            "{error}"
        );
    }
}
