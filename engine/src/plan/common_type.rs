//! The type in which values are compared or combined, where DataFusion's choice loses something.
//!
//! It would compare a DOUBLE with a DECIMAL as a decimal, which has no NaN and few digits; two
//! timestamps in the coarser unit; and a timestamp with text or a date in nanoseconds, which end
//! in 2262.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};

use super::casts;

/// A value's type, and whether the value is the same for all rows.
pub(super) type Operand = (DataType, bool);

/// Casts `exprs` as far as needed for DataFusion to then choose their common type well.
pub(super) fn unify<'a>(
    exprs: impl IntoIterator<Item = &'a mut Expr>,
    schema: &DFSchema,
    zone: &Arc<str>,
) -> Result<()> {
    let exprs: Vec<_> = exprs.into_iter().collect();
    let operand = |expr: &&mut Expr| Ok((expr.get_type(schema)?, is_constant(expr)));
    let operands = exprs.iter().map(operand).collect::<Result<Vec<_>>>()?;
    let Some(target) = choose(&operands, zone) else {
        return Ok(());
    };
    for (expr, (from, _)) in exprs.into_iter().zip(&operands) {
        *expr = convert(std::mem::take(expr), from, &target, zone);
    }
    Ok(())
}

pub(super) fn is_constant(expr: &Expr) -> bool {
    !expr.any_column_refs() && !expr.contains_outer()
}

pub(super) fn choose(operands: &[Operand], zone: &Arc<str>) -> Option<DataType> {
    let types = || operands.iter().map(|(data_type, _)| data_type);
    let first = types().next()?;
    if types().all(|data_type| data_type == first) {
        return None;
    }
    if types().any(DataType::is_decimal) {
        // Text such as '100.25' need not fit the decimal that it is compared with.
        if types().any(|data_type| *data_type == DataType::Float64)
            || operands
                .iter()
                .any(|(data_type, constant)| data_type.is_string() && !constant)
        {
            return Some(DataType::Float64);
        }
        return types()
            .any(DataType::is_floating)
            .then_some(DataType::Float32);
    }
    // A constant gives way to a column, so that the column is not cast and can be pruned on.
    let any_column = operands.iter().any(|(_, constant)| !constant);
    let unit = operands
        .iter()
        .filter_map(|(data_type, constant)| match data_type {
            DataType::Timestamp(unit, _) if *constant && any_column => {
                Some(TimeUnit::Microsecond.min(*unit))
            }
            DataType::Timestamp(unit, _) => Some(*unit),
            _ => None,
        });
    let mut unit = unit.max()?;
    if types().any(DataType::is_string) {
        unit = unit.max(TimeUnit::Microsecond);
    }
    let zones = operands
        .iter()
        .filter_map(|(data_type, constant)| match data_type {
            DataType::Timestamp(_, Some(own)) => Some(if *constant {
                (true, zone)
            } else {
                (false, own)
            }),
            _ => None,
        });
    Some(DataType::Timestamp(
        unit,
        zones.min().map(|(_, zone)| zone.clone()),
    ))
}

/// Leaves alone what `target` was not chosen for, so that DataFusion can refuse it.
pub(super) fn convert(expr: Expr, from: &DataType, target: &DataType, zone: &Arc<str>) -> Expr {
    let is_time = matches!(
        from,
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64
    );
    match (&expr, target) {
        _ if from == target => expr,
        // Through text, the nearest double is found however many digits there are.
        (Expr::Literal(ScalarValue::Decimal128(Some(digits), _, scale), _), DataType::Float64) => {
            cast(lit(format!("{digits}e{}", -scale)), DataType::Float64)
        }
        (_, DataType::Timestamp(..)) if is_time || from.is_string() => {
            cast(casts::prepare(expr, from, target, zone), target.clone())
        }
        _ if target.is_floating() && (from.is_decimal() || from.is_string()) => {
            cast(expr, target.clone())
        }
        _ => expr,
    }
}
