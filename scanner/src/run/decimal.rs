//! Decimal `+`, `-`, `*` and casts to DOUBLE without 128-bit arithmetic, for values that fit in 64 bits.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr};

/// The value of `expr` for each row, exactly as DataFusion gives it.
pub(crate) fn evaluate(expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<ArrayRef> {
    value(expr, batch)?.into_array(batch.num_rows())
}

fn value(expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<ColumnarValue> {
    let is_arithmetic = |binary: &&BinaryExpr| {
        matches!(
            binary.op(),
            Operator::Plus | Operator::Minus | Operator::Multiply
        )
    };
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>().filter(is_arithmetic)
        && let result @ DataType::Decimal128(..) = expr.data_type(batch.schema_ref())?
        && let Some(array) = narrow(
            *binary.op(),
            &value(binary.left(), batch)?,
            &value(binary.right(), batch)?,
            result,
        )
    {
        return Ok(ColumnarValue::Array(array));
    }
    if let Some(cast) = expr
        .downcast_ref::<CastExpr>()
        .filter(|cast| *cast.cast_type() == DataType::Float64)
        && let DataType::Decimal128(..=18, scale @ 0..) =
            cast.expr().data_type(batch.schema_ref())?
        && let ColumnarValue::Array(decimals) = value(cast.expr(), batch)?
    {
        let divisor = 10f64.powi(scale.into());
        let doubles = decimals
            .as_primitive::<Decimal128Type>()
            .unary::<_, Float64Type>(|value| value as i64 as f64 / divisor);
        return Ok(ColumnarValue::Array(Arc::new(doubles)));
    }
    expr.evaluate(batch)
}

/// An operand's values, one if it is a constant, and its scale.
fn operand(value: &ColumnarValue) -> Option<(Decimal128Array, i8)> {
    let array = match value {
        ColumnarValue::Array(array) => array.clone(),
        ColumnarValue::Scalar(constant) => {
            constant.to_array().ok().filter(|_| !constant.is_null())?
        }
    };
    let decimals = array.as_primitive_opt::<Decimal128Type>()?;
    Some((decimals.clone(), decimals.scale()))
}

/// `None` if a value is too wide, or the operands are not two decimals with a column among them.
fn narrow(
    operator: Operator,
    left: &ColumnarValue,
    right: &ColumnarValue,
    result: DataType,
) -> Option<ArrayRef> {
    let (DataType::Decimal128(_, scale), (a, a_scale), (b, b_scale)) =
        (&result, operand(left)?, operand(right)?)
    else {
        return None;
    };
    let is_array = [left, right].map(|side| matches!(side, ColumnarValue::Array(_)));
    let factor = |from: i8| {
        10i64
            .checked_pow(u32::try_from(scale.checked_sub(from)?).ok()?)
            .map(i128::from)
    };
    let values = if operator == Operator::Multiply {
        (a_scale.checked_add(b_scale)? == *scale).then_some(())?;
        zip(a.values(), b.values(), is_array, |a, b| a * b)?
    } else {
        let (a_factor, b_factor) = (factor(a_scale)? as i64, factor(b_scale)? as i64);
        let b_factor = if operator == Operator::Minus {
            -b_factor
        } else {
            b_factor
        };
        zip(a.values(), b.values(), is_array, |a, b| {
            a * i128::from(a_factor) + b * i128::from(b_factor)
        })?
    };
    let nulls = NullBuffer::union(
        a.nulls().filter(|_| is_array[0]),
        b.nulls().filter(|_| is_array[1]),
    );
    Some(Arc::new(
        Decimal128Array::new(values.into(), nulls).with_data_type(result),
    ))
}

fn zip(
    a: &[i128],
    b: &[i128],
    is_array: [bool; 2],
    operation: impl Fn(i128, i128) -> i128,
) -> Option<Vec<i128>> {
    let mut fits = true;
    let mut apply = |a: i128, b: i128| {
        let (narrow_a, narrow_b) = (i128::from(a as i64), i128::from(b as i64));
        fits &= (narrow_a == a) & (narrow_b == b);
        operation(narrow_a, narrow_b)
    };
    let values = match is_array {
        [true, true] => a.iter().zip(b).map(|(a, b)| apply(*a, *b)).collect(),
        [true, false] => a.iter().map(|a| apply(*a, b[0])).collect(),
        [false, true] => b.iter().map(|b| apply(a[0], *b)).collect(),
        [false, false] => return None,
    };
    fits.then_some(values)
}
