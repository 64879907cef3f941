//! Operators and field access whose result type must be right from the moment they are planned.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, TableReference};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::functions::math::expr_fn::power;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::common_type::{is_time_of_day, unify};
use super::literals::adapt;
use super::names::find_field;
use super::values::{self, Builtin};
use crate::functions::Arithmetic;

#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let RawBinaryExpr {
            op,
            mut left,
            mut right,
        } = expr;
        if is_integer_operator(&op) {
            let written = left.as_literal().is_some().then(|| left.clone());
            adapt(&mut left, &right, schema);
            adapt(&mut right, written.as_ref().unwrap_or(&left), schema);
        }
        let planned = match op {
            BinaryOperator::Multiply if is(&right, schema, is_interval) => {
                values::scale_interval(Builtin::MultiplyInterval, right, left)
            }
            BinaryOperator::Multiply if is(&left, schema, is_interval) => {
                values::scale_interval(Builtin::MultiplyInterval, left, right)
            }
            BinaryOperator::Divide
                if is(&left, schema, is_interval) && !is(&right, schema, is_interval) =>
            {
                values::scale_interval(Builtin::DivideInterval, left, right)
            }
            BinaryOperator::Divide => Arithmetic::Divide.call(vec![left, right]),
            BinaryOperator::DuckIntegerDivide => Arithmetic::IntegerDivide.call(vec![left, right]),
            // DataFusion would append the NULL.
            BinaryOperator::StringConcat if let Some(null) = null_list(&left, &right, schema) => {
                null
            }
            // The dialect parses `^` to this.
            BinaryOperator::BitwiseXor => power(
                cast(left, DataType::Float64),
                cast(right, DataType::Float64),
            ),
            _ => {
                match op {
                    BinaryOperator::Plus | BinaryOperator::Minus => {
                        left = timestamp_if_date(left, &right, schema);
                        right = timestamp_if_date(right, &left, schema);
                    }
                    BinaryOperator::StringConcat => [left, right] = as_texts([left, right], schema),
                    BinaryOperator::Eq | BinaryOperator::NotEq => {
                        [left, right] = as_flags(left, right, schema)
                    }
                    _ => {}
                }
                if op != BinaryOperator::And
                    && op != BinaryOperator::Or
                    && is(&right, schema, is_time_of_day)
                {
                    // DataFusion types a condition before it is coerced. No zone bears on a time of day.
                    unify([&mut left, &mut right], schema, &"UTC".into())?;
                }
                return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }));
            }
        };
        Ok(PlannerResult::Planned(planned))
    }

    fn plan_compound_identifier(
        &self,
        field: &Field,
        qualifier: Option<&TableReference>,
        nested_names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let mut expr = Expr::Column(Column::from((qualifier, field)));
        let mut data_type = Some(field.data_type());
        for name in nested_names {
            let found = data_type.and_then(|parent| find_field(parent, name));
            expr = get_field(expr, found.map_or(name, |field| field.name()).as_str());
            data_type = found.map(|field| field.data_type());
        }
        Ok(PlannerResult::Planned(expr))
    }

    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField {
            name: ScalarValue::Utf8(Some(name)),
        } = &mut access.field_access
            && let Ok(parent) = access.expr.get_type(schema)
            && let Some(field) = find_field(&parent, name)
        {
            name.clone_from(field.name());
        }
        let (first, last) = match &access.field_access {
            GetFieldAccess::ListIndex { key } => (key, key),
            GetFieldAccess::ListRange {
                start,
                stop,
                stride,
            } if **stride == lit(1i64) => (start, stop),
            _ => return Ok(PlannerResult::Original(access)),
        };
        Ok(match is(&access.expr, schema, DataType::is_string) {
            true => PlannerResult::Planned(values::slice(
                access.expr,
                (**first).clone(),
                (**last).clone(),
            )),
            false => PlannerResult::Original(access),
        })
    }
}

fn is_integer_operator(op: &BinaryOperator) -> bool {
    use BinaryOperator::*;
    matches!(
        op,
        Plus | Minus
            | Multiply
            | Modulo
            | DuckIntegerDivide
            | BitwiseAnd
            | BitwiseOr
            | PGBitwiseShiftLeft
            | PGBitwiseShiftRight
    )
}

fn is(expr: &Expr, schema: &DFSchema, test: fn(&DataType) -> bool) -> bool {
    expr.get_type(schema)
        .is_ok_and(|data_type| test(&data_type))
}

fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

/// `||` joins lists and blobs as they are, and anything else as text.
fn as_texts(operands: [Expr; 2], schema: &DFSchema) -> [Expr; 2] {
    let is_other = |t: &DataType| t.is_numeric() || t.is_temporal() || *t == DataType::Boolean;
    operands.map(|operand| match is(&operand, schema, is_other) {
        true => cast(operand, DataType::Utf8),
        false => operand,
    })
}

fn null_list(left: &Expr, right: &Expr, schema: &DFSchema) -> Option<Expr> {
    let other = match (left.as_literal(), right.as_literal()) {
        (Some(ScalarValue::Null), _) => right,
        (_, Some(ScalarValue::Null)) => left,
        _ => return None,
    };
    let list = other.get_type(schema).ok().filter(DataType::is_list)?;
    ScalarValue::try_new_null(&list).ok().map(lit)
}

/// `flag = 1` and `flag = 'true'`.
fn as_flags(left: Expr, right: Expr, schema: &DFSchema) -> [Expr; 2] {
    let is_flag = || is(&left, schema, |t| *t == DataType::Boolean);
    match right.as_literal() {
        Some(ScalarValue::Int64(Some(bit @ (0 | 1)))) if is_flag() => [left, lit(*bit == 1)],
        Some(ScalarValue::Utf8(_)) if is_flag() => [left, cast(right, DataType::Boolean)],
        _ => [left, right],
    }
}

/// A date plus an interval is a timestamp: DataFusion would drop the hours.
fn timestamp_if_date(operand: Expr, other: &Expr, schema: &DFSchema) -> Expr {
    // Typing a computed operand walks it, so a chain of sums is ruled out by its cheaper side.
    let is_date = || {
        is(&operand, schema, |t| {
            matches!(t, DataType::Date32 | DataType::Date64)
        })
    };
    let is_interval = || is(other, schema, is_interval);
    let both = match other {
        Expr::BinaryExpr(_) => is_date() && is_interval(),
        _ => is_interval() && is_date(),
    };
    if both {
        cast(operand, DataType::Timestamp(TimeUnit::Microsecond, None))
    } else {
        operand
    }
}
