//! A bound from Parquet's statistics, as DuckDB prints it.

use arrow::datatypes::{DECIMAL256_MAX_PRECISION, Decimal256Type, DecimalType, i256};
use chrono::DateTime;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::schema::types::ColumnDescriptor;

const SECONDS_A_DAY: i64 = 86_400;

/// `None` if `bytes` are not a value of the column's type.
pub(super) fn text(bytes: &[u8], column: &ColumnDescriptor) -> Option<String> {
    match column.physical_type() {
        Type::BOOLEAN => Some((*bytes.first()? != 0).to_string()),
        Type::INT32 => integer(i32::from_le_bytes(bytes.try_into().ok()?).into(), column),
        Type::INT64 => integer(i64::from_le_bytes(bytes.try_into().ok()?), column),
        Type::INT96 => None,
        Type::FLOAT => Some(float(format!(
            "{:?}",
            f32::from_le_bytes(bytes.try_into().ok()?)
        ))),
        Type::DOUBLE => Some(float(format!(
            "{:?}",
            f64::from_le_bytes(bytes.try_into().ok()?)
        ))),
        Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY => binary(bytes, column),
    }
}

fn integer(value: i64, column: &ColumnDescriptor) -> Option<String> {
    use ConvertedType::*;
    let (unit, is_instant, pattern) = match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp(it)), _) => (it.unit, it.is_adjusted_to_u_t_c, "%F %T"),
        (Some(LogicalType::Time(it)), _) => (it.unit, it.is_adjusted_to_u_t_c, "%T"),
        (_, TIMESTAMP_MILLIS) => (TimeUnit::MILLIS, false, "%F %T"),
        (_, TIMESTAMP_MICROS) => (TimeUnit::MICROS, false, "%F %T"),
        (_, TIME_MILLIS) => (TimeUnit::MILLIS, false, "%T"),
        (_, TIME_MICROS) => (TimeUnit::MICROS, false, "%T"),
        (_, DATE) => {
            let midnight = DateTime::from_timestamp(value.checked_mul(SECONDS_A_DAY)?, 0)?;
            return Some(midnight.format("%F").to_string());
        }
        (_, DECIMAL) => return decimal(value.into(), column),
        (_, UINT_8 | UINT_16 | UINT_32) => return Some((value as u32).to_string()),
        (_, UINT_64) => return Some((value as u64).to_string()),
        _ => return Some(value.to_string()),
    };
    let time = match unit {
        TimeUnit::MILLIS => DateTime::from_timestamp_millis(value)?,
        TimeUnit::MICROS => DateTime::from_timestamp_micros(value)?,
        TimeUnit::NANOS => DateTime::from_timestamp_nanos(value),
    };
    let fraction = format!(".{:09}", time.timestamp_subsec_nanos());
    let fraction = fraction.trim_end_matches(['0', '.']);
    let zone = if is_instant { "+00" } else { "" };
    Some(format!("{}{fraction}{zone}", time.format(pattern)))
}

fn decimal(value: i256, column: &ColumnDescriptor) -> Option<String> {
    let scale = column.type_scale().try_into().ok()?;
    Some(Decimal256Type::format_decimal(
        value,
        DECIMAL256_MAX_PRECISION,
        scale,
    ))
}

/// Rust's `1e-7` is C's `1e-07`.
fn float(text: String) -> String {
    let parts = text.split_once('e');
    match parts.and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text.to_lowercase(),
    }
}

fn binary(bytes: &[u8], column: &ColumnDescriptor) -> Option<String> {
    use ConvertedType::*;
    match (column.logical_type_ref(), column.converted_type()) {
        (_, DECIMAL) => {
            let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 32];
            wide[32_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
            decimal(i256::from_be_bytes(wide), column)
        }
        (Some(LogicalType::Uuid), _) => Some(uuid::Uuid::from_slice(bytes).ok()?.to_string()),
        (_, UTF8 | ENUM | JSON) if let Ok(text) = str::from_utf8(bytes) => Some(text.to_owned()),
        _ => {
            let escaped = bytes.iter().map(|byte| match byte {
                b' '..=b'~' if !br#"\'""#.contains(byte) => char::from(*byte).to_string(),
                _ => format!("\\x{byte:02X}"),
            });
            Some(escaped.collect())
        }
    }
}
