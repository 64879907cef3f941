//! The PostgreSQL type that holds every value of each Arrow type.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, Schema, TimeUnit};
use pgwire::api::Type;
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::failure::{BAD_CHARACTER, Failure, OVER_LIMIT, Result};
use super::request::Formats;

/// PostgreSQL counts from the year 2000.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// What a column is cast to before it is encoded. It loses nothing.
pub(super) fn sendable(data_type: &DataType, zone: &str) -> DataType {
    use DataType::*;
    match data_type {
        Null => Utf8,
        Int8 | UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Binary | BinaryView | FixedSizeBinary(_) => LargeBinary,
        Date64 => Date32,
        Time32(_) | Time64(_) => Time64(TimeUnit::Nanosecond),
        Timestamp(unit, Some(_)) => Timestamp(*unit, Some(zone.into())),
        Duration(_) | Interval(_) => Interval(IntervalUnit::MonthDayNano),
        Dictionary(_, values) => sendable(values, zone),
        RunEndEncoded(_, values) => sendable(values.data_type(), zone),
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
            if !item.data_type().is_nested() =>
        {
            let item = Field::new_list_field(sendable(item.data_type(), zone), true);
            LargeList(Arc::new(item))
        }
        other => other.clone(),
    }
}

/// The type of the items of a [`sendable`] type that is sent as an array. A list of lists is not:
/// an array's rows would all need one length.
pub(super) fn item_of(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::LargeList(item) if !item.data_type().is_nested() => Some(item.data_type()),
        _ => None,
    }
}

/// The type, and its modifier.
pub(super) fn of(data_type: &DataType) -> (Type, i32) {
    use DataType::*;
    let data_type = sendable(data_type, "UTC");
    let item = item_of(&data_type);
    let mut modifier = -1;
    let (one, many) = match item.unwrap_or(&data_type) {
        Boolean => (Type::BOOL, Type::BOOL_ARRAY),
        Int16 => (Type::INT2, Type::INT2_ARRAY),
        Int32 => (Type::INT4, Type::INT4_ARRAY),
        Int64 => (Type::INT8, Type::INT8_ARRAY),
        Float32 => (Type::FLOAT4, Type::FLOAT4_ARRAY),
        Float64 => (Type::FLOAT8, Type::FLOAT8_ARRAY),
        Decimal128(precision, scale) | Decimal256(precision, scale) => {
            if *scale >= 0 {
                modifier = (i32::from(*precision) << 16 | i32::from(*scale)) + 4;
            }
            (Type::NUMERIC, Type::NUMERIC_ARRAY)
        }
        LargeBinary => (Type::BYTEA, Type::BYTEA_ARRAY),
        Date32 => (Type::DATE, Type::DATE_ARRAY),
        Time64(_) => (Type::TIME, Type::TIME_ARRAY),
        Timestamp(_, None) => (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
        Timestamp(_, Some(_)) => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
        Interval(_) => (Type::INTERVAL, Type::INTERVAL_ARRAY),
        nested if nested.is_nested() => (Type::JSON, Type::JSON_ARRAY),
        _ => (Type::TEXT, Type::TEXT_ARRAY),
    };
    (if item.is_some() { many } else { one }, modifier)
}

/// In bytes; -1 if it varies.
pub(super) fn length(of: &Type) -> i16 {
    match *of {
        Type::BOOL => 1,
        Type::INT2 => 2,
        Type::INT4 | Type::FLOAT4 | Type::DATE => 4,
        Type::INT8 | Type::FLOAT8 | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ => 8,
        Type::INTERVAL => 16,
        _ => -1,
    }
}

pub(super) fn column_count(schema: &Schema) -> Result<i16> {
    i16::try_from(schema.fields().len())
        .map_err(|_| Failure::new(OVER_LIMIT, "a result may have at most 32767 columns"))
}

pub(super) fn describe(schema: &Schema, formats: &Formats) -> Result<RowDescription> {
    let formats = formats.of(column_count(schema)? as usize)?;
    let fields = (schema.fields().iter().zip(formats)).map(|(field, is_binary)| {
        if field.name().contains('\0') {
            let message = "a column's name has a NUL character, which the protocol cannot carry";
            return Err(Failure::new(BAD_CHARACTER, message));
        }
        let (name, (kind, modifier)) = (field.name().clone(), of(field.data_type()));
        let (oid, length, format) = (kind.oid(), length(&kind), is_binary.into());
        Ok(FieldDescription::new(
            name, 0, 0, oid, length, modifier, format,
        ))
    });
    fields.collect::<Result<_>>().map(RowDescription::new)
}
