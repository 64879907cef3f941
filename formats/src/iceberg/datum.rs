//! Single values: of partitions, and of bounds. One stays the same when its type is promoted.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int32Array,
    Int64Array, StringArray, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit};
use arrow::error::Result;
use uuid::Uuid;

use super::types::Type;

pub(super) const SECONDS_A_DAY: i128 = 86_400;

/// Values of one type are in their own order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Datum {
    /// As a bound, unknown.
    Null,
    /// Also a boolean, an unscaled decimal, or a count of days or of a time's unit.
    Whole(i128),
    /// A double's bits, changed so that they sort.
    Real(i64),
    /// Also text, and a UUID.
    Bytes(Vec<u8>),
}

/// Is its own inverse.
fn sortable(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

pub(super) fn per_second(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Nanosecond => 1_000_000_000,
        _ => 1_000_000,
    }
}

impl Datum {
    pub fn real(value: f64) -> Self {
        let value = if value.is_nan() { f64::NAN } else { value };
        Self::Real(sortable(value.to_bits() as i64))
    }

    pub fn as_real(&self) -> Option<f64> {
        match self {
            Self::Real(bits) => Some(f64::from_bits(sortable(*bits) as u64)),
            _ => None,
        }
    }

    pub fn as_whole<T: TryFrom<i128>>(&self) -> Option<T> {
        match self {
            Self::Whole(value) => (*value).try_into().ok(),
            _ => None,
        }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// From its 16 bytes, or from its text.
    pub fn as_uuid(&self) -> Option<Uuid> {
        let bytes = self.as_bytes()?;
        (Uuid::from_slice(bytes).or_else(|_| Uuid::try_parse_ascii(bytes))).ok()
    }

    /// A bound, which may be from before its column's type was promoted.
    pub fn of_bound(bytes: &[u8], kind: &Type) -> Self {
        let int = bytes
            .try_into()
            .map(i32::from_le_bytes)
            .map(i128::from)
            .ok();
        let long = bytes
            .try_into()
            .map(i64::from_le_bytes)
            .map(i128::from)
            .ok();
        let whole = match kind {
            Type::Boolean if bytes.len() == 1 => Some(i128::from(bytes[0] != 0)),
            Type::Int | Type::Date => int,
            Type::Long => long.or(int),
            Type::Time => long,
            Type::Timestamp { unit, .. } => {
                long.or(int.map(|days| days * SECONDS_A_DAY * per_second(*unit)))
            }
            Type::Decimal(..) if (1..=16).contains(&bytes.len()) => {
                let sign = i128::from(bytes[0] as i8 >> 7);
                Some((bytes.iter()).fold(sign, |sum, byte| (sum << 8) | i128::from(*byte)))
            }
            Type::Float | Type::Double => {
                let float = bytes.try_into().map(f32::from_le_bytes).map(f64::from);
                let real = float.or_else(|_| bytes.try_into().map(f64::from_le_bytes));
                return real.map_or(Self::Null, Self::real);
            }
            Type::Text | Type::Bytes | Type::Uuid => return Self::Bytes(bytes.into()),
            _ => None,
        };
        whole.map_or(Self::Null, Self::Whole)
    }

    /// The values of a flat array.
    pub fn all(array: &dyn Array) -> Result<Vec<Self>> {
        fn each<T>(
            values: impl Iterator<Item = Option<T>>,
            datum: impl Fn(T) -> Datum,
        ) -> Vec<Datum> {
            values.map(|it| it.map_or(Datum::Null, &datum)).collect()
        }
        use DataType::*;
        Ok(match array.data_type() {
            Null => vec![Self::Null; array.len()],
            Float32 | Float64 => {
                let reals = cast(array, &Float64)?;
                each(reals.as_primitive::<Float64Type>().iter(), Self::real)
            }
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => {
                let decimals = cast(array, &Decimal128(38, *scale))?;
                each(
                    decimals.as_primitive::<Decimal128Type>().iter(),
                    Self::Whole,
                )
            }
            Utf8 | Utf8View | Binary | BinaryView | FixedSizeBinary(_) => {
                let bytes = cast(array, &Binary)?;
                each(bytes.as_binary::<i32>().iter(), |it| Self::Bytes(it.into()))
            }
            _ => {
                let longs = cast(array, &Int64)?;
                each(longs.as_primitive::<Int64Type>().iter(), |it| {
                    Self::Whole(it.into())
                })
            }
        })
    }
}

/// `values` as a column of `kind`, with NULL for any that is not one of its values.
pub(super) fn array<'a>(kind: &Type, values: impl Iterator<Item = &'a Datum>) -> Result<ArrayRef> {
    let array: ArrayRef = match kind {
        Type::Boolean => {
            let flags = values.map(|it| Some(it.as_whole::<u8>()? != 0));
            Arc::new(BooleanArray::from_iter(flags))
        }
        Type::Int | Type::Date => {
            Arc::new(Int32Array::from_iter(values.map(Datum::as_whole::<i32>)))
        }
        Type::Long | Type::Time | Type::Timestamp { .. } => {
            Arc::new(Int64Array::from_iter(values.map(Datum::as_whole::<i64>)))
        }
        Type::Float | Type::Double => Arc::new(Float64Array::from_iter(values.map(Datum::as_real))),
        Type::Decimal(digits, scale) => {
            let unscaled = Decimal128Array::from_iter(values.map(Datum::as_whole::<i128>));
            let fitting = unscaled.null_if_overflow_precision(*digits);
            Arc::new(fitting.with_precision_and_scale(*digits, *scale)?)
        }
        Type::Text => {
            let texts = values.map(|it| str::from_utf8(it.as_bytes()?).ok());
            Arc::new(StringArray::from_iter(texts))
        }
        Type::Uuid => {
            let texts = values.map(|it| Some(it.as_uuid()?.to_string()));
            Arc::new(StringArray::from_iter(texts))
        }
        Type::Bytes => Arc::new(BinaryArray::from_iter(values.map(Datum::as_bytes))),
        _ => return Ok(new_null_array(&kind.arrow(), values.count())),
    };
    // A count is relabelled, never shifted, since an instant's zone here is UTC.
    cast(&array, &kind.arrow())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_from_before_a_promotion_keeps_its_value() {
        let stamp = Type::Timestamp {
            unit: TimeUnit::Microsecond,
            is_instant: false,
        };
        for (bytes, kind, expected) in [
            (&(-7_i32).to_le_bytes()[..], Type::Long, Datum::Whole(-7)),
            (&1.5_f32.to_le_bytes(), Type::Double, Datum::real(1.5)),
            (
                &(-1_i32).to_le_bytes(),
                stamp,
                Datum::Whole(-86_400_000_000),
            ),
            (&[0xfe, 0x0c], Type::Decimal(20, 2), Datum::Whole(-500)),
            (&[0x00, 0x80], Type::Decimal(20, 2), Datum::Whole(128)),
            (&[1, 2, 3], Type::Long, Datum::Null),
        ] {
            assert_eq!(Datum::of_bound(bytes, &kind), expected);
        }
    }

    #[test]
    fn reals_keep_their_order() {
        let reals = [f64::NEG_INFINITY, -2.5, -0.0, 0.0, 1e-300, 3.0].map(Datum::real);
        assert!(reals.is_sorted());
        assert_eq!(reals[1].as_real(), Some(-2.5));
    }
}
