//! `parquet_schema`: a row for each element of a file's schema, depth first.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, TimestampType, Type as Physical};
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::Type;

use super::numbers;
use crate::listed::{Columns, texts};

pub(super) fn columns(file: &str, footer: &ParquetMetaData) -> Columns {
    let (mut rows, mut waiting) = (Vec::new(), vec![footer.file_metadata().schema()]);
    while let Some(element) = waiting.pop() {
        rows.push(element);
        if element.is_group() {
            waiting.extend(element.get_fields().iter().rev().map(|it| &**it));
        }
    }
    let number = |of: fn(&Type) -> Option<i64>| numbers(rows.iter().map(|it| of(it)));
    let text = |of: fn(&Type) -> Option<String>| texts(rows.iter().map(|it| of(it)));
    vec![
        ("file_name", texts(rows.iter().map(|_| Some(file)))),
        ("name", text(|it| Some(it.name().to_owned()))),
        (
            "type",
            text(|it| {
                it.is_primitive()
                    .then(|| it.get_physical_type().to_string())
            }),
        ),
        ("type_length", text(length)),
        ("repetition_type", text(repetition)),
        (
            "num_children",
            number(|it| it.is_group().then(|| it.get_fields().len() as i64)),
        ),
        ("converted_type", text(converted)),
        (
            "scale",
            number(|it| is_decimal(it).then(|| it.get_scale().into())),
        ),
        (
            "precision",
            number(|it| is_decimal(it).then(|| it.get_precision().into())),
        ),
        ("field_id", number(id)),
        (
            "logical_type",
            text(|it| it.get_basic_info().logical_type_ref().map(logical)),
        ),
        ("column_id", numbers((0..rows.len() as i64).map(Some))),
    ]
}

fn length(element: &Type) -> Option<String> {
    match element {
        Type::PrimitiveType {
            physical_type: Physical::FIXED_LEN_BYTE_ARRAY,
            type_length,
            ..
        } => Some(type_length.to_string()),
        _ => None,
    }
}

fn repetition(element: &Type) -> Option<String> {
    let info = element.get_basic_info();
    info.has_repetition().then(|| info.repetition().to_string())
}

fn converted(element: &Type) -> Option<String> {
    let converted = element.get_basic_info().converted_type();
    (converted != ConvertedType::NONE).then(|| converted.to_string())
}

fn is_decimal(element: &Type) -> bool {
    element.is_primitive() && element.get_basic_info().converted_type() == ConvertedType::DECIMAL
}

fn id(element: &Type) -> Option<i64> {
    let info = element.get_basic_info();
    info.has_id().then(|| info.id().into())
}

/// As Thrift prints it, and so DuckDB.
fn logical(logical: &LogicalType) -> String {
    match logical {
        LogicalType::Decimal(it) => {
            format!(
                "DecimalType(scale={}, precision={})",
                it.scale, it.precision
            )
        }
        LogicalType::Integer(it) => {
            let is_signed = u8::from(it.is_signed);
            format!("IntType(bitWidth={}, isSigned={is_signed})", it.bit_width)
        }
        LogicalType::Time(it) => format!("TimeType({})", clock(it)),
        LogicalType::Timestamp(it) => format!("TimestampType({})", clock(it)),
        LogicalType::Unknown => "NullType()".to_owned(),
        LogicalType::Uuid => "UUIDType()".to_owned(),
        other => {
            let debug = format!("{other:?}");
            let name = debug.split(|c: char| !c.is_alphanumeric()).next();
            format!("{}Type()", name.unwrap_or_default())
        }
    }
}

fn clock(clock: &TimestampType) -> String {
    let member = |unit, name| if clock.unit == unit { name } else { "<null>" };
    format!(
        "isAdjustedToUTC={}, unit=TimeUnit(MILLIS={}, MICROS={}, NANOS={})",
        u8::from(clock.is_adjusted_to_u_t_c),
        member(TimeUnit::MILLIS, "MilliSeconds()"),
        member(TimeUnit::MICROS, "MicroSeconds()"),
        member(TimeUnit::NANOS, "NanoSeconds()"),
    )
}
