//! The narrowest type that holds every value of two others.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields};

pub fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

pub fn map_of(key: DataType, value: DataType) -> DataType {
    let pair = vec![
        Field::new("key", key, false),
        Field::new("value", value, true),
    ];
    let entries = Field::new("entries", DataType::Struct(pair.into()), false);
    DataType::Map(Arc::new(entries), false)
}

/// Labels every instant inside `data_type` with `zone`, whatever zone its writer was in.
pub(crate) fn in_zone(data_type: &DataType, zone: &Arc<str>) -> DataType {
    let relabel = |field: &Arc<Field>| {
        let relabelled = in_zone(field.data_type(), zone);
        Arc::new(Field::clone(field).with_data_type(relabelled))
    };
    match data_type {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(zone.clone())),
        DataType::List(item) => DataType::List(relabel(item)),
        DataType::Map(entries, sorted) => DataType::Map(relabel(entries), *sorted),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(relabel).collect::<Fields>())
        }
        other => other.clone(),
    }
}

/// Whether every value of the flat type `from` is a value of `to`, in the same order.
pub fn widens_to(from: &DataType, to: &DataType) -> bool {
    from == to || widen(to, from).as_ref() == Some(to)
}

/// The common type of two flat types, or `None` if each would lose values of the other.
pub(super) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    if a == b {
        return Some(a.clone());
    }
    match (a, b) {
        (Null, other) | (other, Null) => Some(other.clone()),
        (Timestamp(unit, zone), Timestamp(other_unit, other_zone)) => (zone.is_some()
            == other_zone.is_some())
        .then(|| Timestamp(*unit.max(other_unit), zone.clone())),
        (Date32, stamp @ Timestamp(_, None)) | (stamp @ Timestamp(_, None), Date32) => {
            Some(stamp.clone())
        }
        (Time32(unit) | Time64(unit), Time32(other) | Time64(other)) => {
            Some(if unit >= other { a } else { b }.clone())
        }
        (Duration(unit), Duration(other)) => Some(Duration(*unit.max(other))),
        (Utf8 | Utf8View, Utf8 | Utf8View) => Some(Utf8View),
        (
            Utf8View | BinaryView | FixedSizeBinary(_),
            Utf8View | BinaryView | FixedSizeBinary(_),
        ) => Some(BinaryView),
        (Utf8 | Binary | FixedSizeBinary(_), Utf8 | Binary | FixedSizeBinary(_)) => Some(Binary),
        (Float32 | Float64, Float32 | Float64) => Some(Float64),
        (float @ (Float32 | Float64), whole) | (whole, float @ (Float32 | Float64)) => {
            match integer_bits(whole)? {
                ..=17 => Some(float.clone()),
                18..=33 => Some(Float64),
                _ => None,
            }
        }
        _ if a.is_unsigned_integer() && b.is_unsigned_integer() => Some(
            if integer_bits(a) > integer_bits(b) {
                a
            } else {
                b
            }
            .clone(),
        ),
        _ => match integer_bits(a).zip(integer_bits(b)).map(|(a, b)| a.max(b)) {
            Some(..=16) => Some(Int16),
            Some(..=32) => Some(Int32),
            Some(..=64) => Some(Int64),
            _ => widen_decimals(a, b),
        },
    }
}

/// Bits of the signed integer that holds this one.
fn integer_bits(data_type: &DataType) -> Option<usize> {
    let bits = 8 * data_type.primitive_width()?;
    data_type
        .is_integer()
        .then(|| bits + usize::from(data_type.is_unsigned_integer()))
}

fn widen_decimals(a: &DataType, b: &DataType) -> Option<DataType> {
    let ((a_whole, a_scale), (b_whole, b_scale)) = (digits(a)?, digits(b)?);
    let scale = a_scale.max(b_scale);
    let precision = u8::try_from(a_whole.max(b_whole) + i16::from(scale)).ok()?;
    match precision {
        ..=DECIMAL128_MAX_PRECISION => Some(DataType::Decimal128(precision, scale)),
        39..=76 => Some(DataType::Decimal256(precision, scale)),
        _ => None,
    }
}

/// Decimal digits before and after the point.
fn digits(data_type: &DataType) -> Option<(i16, i8)> {
    use DataType::*;
    Some(match data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i16::from(*precision) - i16::from(*scale), *scale),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType::*;
    use arrow::datatypes::TimeUnit::*;

    use super::*;

    #[test]
    fn widening_loses_nothing_in_either_order() {
        let utc = || Some("UTC".into());
        for (a, b, common) in [
            (Int32, Int64, Some(Int64)),
            (UInt8, Int8, Some(Int16)),
            (UInt32, Int32, Some(Int64)),
            (UInt8, UInt64, Some(UInt64)),
            (UInt64, Int8, Some(Decimal128(20, 0))),
            (Int16, Float32, Some(Float32)),
            (Int32, Float32, Some(Float64)),
            (Int64, Float64, None),
            (Decimal128(10, 2), Float64, None),
            (Decimal128(10, 2), Decimal128(6, 4), Some(Decimal128(12, 4))),
            (Decimal128(5, 2), Int64, Some(Decimal128(21, 2))),
            (
                Date32,
                Timestamp(Microsecond, None),
                Some(Timestamp(Microsecond, None)),
            ),
            (
                Timestamp(Millisecond, utc()),
                Timestamp(Microsecond, utc()),
                Some(Timestamp(Microsecond, utc())),
            ),
            (
                Timestamp(Microsecond, None),
                Timestamp(Microsecond, utc()),
                None,
            ),
            (Null, Utf8View, Some(Utf8View)),
            (Utf8View, Int64, None),
            (Boolean, Int8, None),
        ] {
            assert_eq!(widen(&a, &b), common, "{a} and {b}");
            assert_eq!(widen(&b, &a), common, "{b} and {a}");
        }
    }
}
