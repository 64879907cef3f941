//! Comparisons of one column with constants, as one pass over its packed values.

use std::sync::Arc;

use arrow::array::{Array, ArrayData};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};

use super::bits::test_each;

/// Both ends are included.
#[derive(Clone, Copy)]
pub(super) enum ValueRange {
    /// For whatever is stored as an integer: decimals and times too.
    Whole(i128, i128),
    /// With no upper end it holds NaN, the greatest float.
    Float(f64, Option<f64>),
}

impl ValueRange {
    /// The values of a column of `data_type` that `condition` keeps, if it only compares them.
    pub fn of(condition: &Arc<dyn PhysicalExpr>, data_type: &DataType) -> Option<Self> {
        let mut range = if data_type.is_floating() {
            Self::Float(f64::NEG_INFINITY, None)
        } else {
            Self::Whole(i128::MIN, i128::MAX)
        };
        for comparison in split_conjunction(condition) {
            let comparison = comparison
                .downcast_ref::<BinaryExpr>()
                .filter(|binary| binary.left().is::<Column>())?;
            let constant = comparison.right().downcast_ref::<Literal>()?.value();
            let (raises, lowers, is_strict) = match comparison.op() {
                _ if constant.data_type() != *data_type => return None,
                Operator::Eq => (true, true, false),
                Operator::Gt => (true, false, true),
                Operator::GtEq => (true, false, false),
                Operator::Lt => (false, true, true),
                Operator::LtEq => (false, true, false),
                _ => return None,
            };
            range = match range {
                Self::Whole(low, high) => {
                    let (value, step) = (whole_number(constant)?, i128::from(is_strict));
                    Self::Whole(
                        if raises { low.max(value + step) } else { low },
                        if lowers { high.min(value - step) } else { high },
                    )
                }
                Self::Float(low, high) => {
                    let [below, value, above] = with_neighbours(constant)?;
                    let (from, to) = if is_strict {
                        (above, below)
                    } else {
                        (value, value)
                    };
                    Self::Float(
                        if raises { low.max(from) } else { low },
                        if lowers {
                            Some(to.min(high.unwrap_or(to)))
                        } else {
                            high
                        },
                    )
                }
            };
        }
        Some(range)
    }

    /// A bit for each value, whether or not it is NULL. `None` for a type that has no fast test.
    pub fn test(self, array: &dyn Array) -> Option<BooleanBuffer> {
        use DataType::*;
        let data = array.to_data();
        macro_rules! whole {
            ($native:ty, $low:ident, $high:ident) => {{
                let (low, high) = (
                    $low.max(<$native>::MIN.into()),
                    $high.min(<$native>::MAX.into()),
                );
                let (low, high) = if low <= high {
                    (low as $native, high as $native)
                } else {
                    (1, 0)
                };
                test_each(natives(&data), move |value: $native| {
                    (low <= value) & (value <= high)
                })
            }};
        }
        macro_rules! float {
            ($native:ty, $low:ident, $high:ident) => {
                match ($low as $native, $high.map(|high| high as $native)) {
                    (low, Some(high)) => test_each(natives(&data), move |value: $native| {
                        (low <= value) & (value <= high)
                    }),
                    (low, None) => test_each(natives(&data), move |value: $native| {
                        (low <= value) | value.is_nan()
                    }),
                }
            };
        }
        Some(match (self, array.data_type()) {
            (Self::Whole(low, high), Int8) => whole!(i8, low, high),
            (Self::Whole(low, high), Int16) => whole!(i16, low, high),
            (Self::Whole(low, high), Int32 | Date32 | Decimal32(..)) => whole!(i32, low, high),
            (Self::Whole(low, high), Int64 | Timestamp(..) | Decimal64(..)) => {
                whole!(i64, low, high)
            }
            (Self::Whole(low, high), UInt8) => whole!(u8, low, high),
            (Self::Whole(low, high), UInt16) => whole!(u16, low, high),
            (Self::Whole(low, high), UInt32) => whole!(u32, low, high),
            (Self::Whole(low, high), UInt64) => whole!(u64, low, high),
            (Self::Float(low, high), Float32) => float!(f32, low, high),
            (Self::Float(low, high), Float64) => float!(f64, low, high),
            _ => return None,
        })
    }
}

fn natives<T: ArrowNativeType>(data: &ArrayData) -> &[T] {
    &data.buffer(0)[..data.len()]
}

fn whole_number(constant: &ScalarValue) -> Option<i128> {
    use ScalarValue::*;
    match *constant {
        Int8(value) => value.map(Into::into),
        Int16(value) => value.map(Into::into),
        Int32(value) | Date32(value) => value.map(Into::into),
        Int64(value)
        | TimestampSecond(value, _)
        | TimestampMillisecond(value, _)
        | TimestampMicrosecond(value, _)
        | TimestampNanosecond(value, _) => value.map(Into::into),
        UInt8(value) => value.map(Into::into),
        UInt16(value) => value.map(Into::into),
        UInt32(value) => value.map(Into::into),
        UInt64(value) => value.map(Into::into),
        Decimal128(value, ..) => value.filter(|value| value.unsigned_abs() < 1 << 126),
        _ => None,
    }
}

/// A finite float between the nearest two of its own type.
fn with_neighbours(constant: &ScalarValue) -> Option<[f64; 3]> {
    match *constant {
        ScalarValue::Float32(Some(value)) if value.is_finite() => {
            Some([value.next_down(), value, value.next_up()].map(f64::from))
        }
        ScalarValue::Float64(Some(value)) if value.is_finite() => {
            Some([value.next_down(), value, value.next_up()])
        }
        _ => None,
    }
}
