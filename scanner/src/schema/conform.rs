//! Fits an array as a file holds it to the type that its relation gives the column.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, ListArray, MapArray, StructArray,
    make_array, new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, cast, cast_with_options, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal32Type, Decimal64Type, Decimal128Type, Fields, Int32Type,
    Int64Type, IntervalMonthDayNano, IntervalUnit,
};
use arrow::error::{ArrowError, Result};
use arrow::util::display::array_value_to_string;

use super::names::{find_field, has_twin};
use super::widen::widens_to;
use crate::packed::unpacked;

/// Struct fields are matched by name, and missing ones are NULL.
///
/// # Errors
/// If a value would change or be lost.
pub fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    match (array.data_type(), to) {
        (from, to) if from == to => Ok(array.clone()),
        (Null, _) => Ok(new_null_array(to, array.len())),
        (Dictionary(_, stored), _) => {
            let dictionary = array.as_any_dictionary();
            // Widening cannot fail on a value that no row has, and a small dictionary is less to widen.
            if dictionary.values().len() < array.len()
                && stored.is_numeric()
                && widens_to(stored, to)
            {
                take(&conform(dictionary.values(), to)?, dictionary.keys(), None)
            } else {
                conform(&unpacked(array)?, to)
            }
        }
        (Int32, Int64) => Ok(widened::<Int32Type, Int64Type>(array, to)),
        (Decimal32(_, scale), Decimal128(_, same)) if scale == same => {
            Ok(widened::<Decimal32Type, Decimal128Type>(array, to))
        }
        (Decimal64(_, scale), Decimal128(_, same)) if scale == same => {
            Ok(widened::<Decimal64Type, Decimal128Type>(array, to))
        }
        (FixedSizeBinary(12), Interval(IntervalUnit::MonthDayNano)) => Ok(Arc::new(
            IntervalMonthDayNanoArray::from_unary(array.as_fixed_size_binary(), stored_interval),
        )),
        (Struct(_), Struct(fields)) => Ok(Arc::new(conform_struct(array.as_struct(), fields)?)),
        (List(_), List(item)) => {
            let list = array.as_list::<i32>();
            let values = conform(list.values(), item.data_type())?;
            let conformed = ListArray::try_new(
                item.clone(),
                list.offsets().clone(),
                values,
                list.nulls().cloned(),
            );
            Ok(Arc::new(conformed?))
        }
        (Map(..), Map(entries, sorted)) => {
            let (map, Struct(pair)) = (array.as_map(), entries.data_type()) else {
                return Err(ArrowError::CastError(format!("{to} is not a map")));
            };
            let columns = vec![
                conform(map.keys(), pair[0].data_type())?,
                conform(map.values(), pair[1].data_type())?,
            ];
            let pairs = StructArray::try_new(pair.clone(), columns, None)?;
            let conformed = MapArray::try_new(
                entries.clone(),
                map.offsets().clone(),
                pairs,
                map.nulls().cloned(),
                *sorted,
            );
            Ok(Arc::new(conformed?))
        }
        _ => cast_without_loss(array, to),
    }
}

/// Parquet's months, days and milliseconds.
fn stored_interval(bytes: &[u8]) -> IntervalMonthDayNano {
    let parts = bytes.as_chunks().0;
    let [months, days, millis] = [0, 1, 2].map(|part| u32::from_le_bytes(parts[part]));
    IntervalMonthDayNano::new(months as i32, days as i32, i64::from(millis) * 1_000_000)
}

fn widened<From, To>(array: &ArrayRef, to: &DataType) -> ArrayRef
where
    From: ArrowPrimitiveType<Native: Into<To::Native>>,
    To: ArrowPrimitiveType,
{
    Arc::new(
        array
            .as_primitive::<From>()
            .unary::<_, To>(Into::into)
            .with_data_type(to.clone()),
    )
}

/// A field of a struct, NULL wherever the struct is.
pub(crate) fn struct_child(parent: &StructArray, position: usize) -> Result<ArrayRef> {
    let child = parent.column(position);
    let covered = match (parent.nulls(), child.nulls()) {
        (None, _) => true,
        (Some(outer), Some(inner)) => inner.contains(outer),
        (Some(outer), None) => outer.null_count() == 0 || child.data_type().is_null(),
    };
    if covered {
        return Ok(child.clone());
    }
    let nulls = NullBuffer::union(parent.nulls(), child.nulls());
    Ok(make_array(
        child.to_data().into_builder().nulls(nulls).build()?,
    ))
}

fn conform_struct(array: &StructArray, fields: &Fields) -> Result<StructArray> {
    let columns = fields.iter().map(|field| {
        match find_field(array.fields(), field.name(), has_twin(fields, field.name())) {
            Some(position) => conform(&struct_child(array, position)?, field.data_type()),
            None => Ok(new_null_array(field.data_type(), array.len())),
        }
    });
    let columns = columns.collect::<Result<_>>()?;
    StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())
}

fn cast_without_loss(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let converted = cast_with_options(array, to, &strict)?;
    if widens_to(from, to) || to.is_string() || from.is_nested() {
        return Ok(converted);
    }
    // Text has many spellings of one value, so it is compared as the finest type of its kind.
    let (before, after) = match (from.is_string(), to) {
        (false, _) => (array.clone(), cast(&converted, from)?),
        (true, DataType::Decimal128(..)) => (
            cast(array, &DataType::Float64)?,
            cast(&converted, &DataType::Float64)?,
        ),
        (true, DataType::Date32) => {
            let instant = DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, None);
            (cast(array, &instant)?, cast(&converted, &instant)?)
        }
        (true, _) => return Ok(converted),
    };
    match distinct(&before, &after)?.values().set_indices().next() {
        None => Ok(converted),
        Some(row) => Err(ArrowError::CastError(format!(
            "{} cannot be {to} without loss",
            array_value_to_string(array, row)?
        ))),
    }
}
