//! The type in which values are compared or combined, where DataFusion's choice loses something.
//!
//! It would compare a DOUBLE with a DECIMAL as a decimal, which has no NaN and few digits; two
//! timestamps in the coarser unit; and a timestamp with text or a date in nanoseconds, which end
//! in 2262.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::binary::type_union_coercion;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast, lit};
use trawl_functions::{HUGEINT, needs_hugeint};

use super::names::find_field;
use super::{casts, values};
use crate::statement::same_name;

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

/// In DuckDB, arithmetic on an unsigned integer and a signed one that cannot hold it is done in BIGINT.
pub(super) fn widen_mixed_signs(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    use DataType::{Int8, Int16, UInt8, UInt16};
    use Operator::*;
    let operands = match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op:
                Plus | Minus | Multiply | Modulo | BitwiseAnd | BitwiseOr | BitwiseShiftLeft
                | BitwiseShiftRight,
            right,
        }) => [&mut **left, &mut **right],
        Expr::ScalarFunction(call) if matches!(call.name(), "integer_divide" | "mod" | "xor") => {
            let [left, right] = &mut call.args[..] else {
                return Ok(());
            };
            [left, right]
        }
        _ => return Ok(()),
    };
    // Chains grow on the left, where a type costs most. Wider pairs need no help.
    let others: &[DataType] = match operands[1].get_type(schema)? {
        Int8 => &[UInt8, UInt16],
        Int16 => &[UInt16],
        UInt8 => &[Int8],
        UInt16 => &[Int8, Int16],
        _ => return Ok(()),
    };
    if others.contains(&operands[0].get_type(schema)?) {
        for operand in operands {
            *operand = cast(std::mem::take(operand), DataType::Int64);
        }
    }
    Ok(())
}

/// Reads each text literal as the type of the other values, if they have one that `takes_text`, and
/// the literal is one of that type.
pub(super) fn read_literals(
    exprs: &mut [&mut Expr],
    schema: &DFSchema,
    takes_text: fn(&DataType) -> bool,
) -> Result<()> {
    let is_text = |expr: &Expr| matches!(expr.as_literal(), Some(ScalarValue::Utf8(Some(_))));
    if !exprs.iter().any(|expr| is_text(expr)) {
        return Ok(());
    }
    let others = exprs.iter().filter(|expr| !is_text(expr));
    let mut types = others
        .map(|expr| expr.get_type(schema))
        .collect::<Result<Vec<_>>>()?;
    types.retain(|data_type| !data_type.is_null());
    types.dedup();
    let [target] = &types[..] else {
        return Ok(());
    };
    for expr in exprs
        .iter_mut()
        .filter(|expr| takes_text(target) && is_text(expr))
    {
        let value = values::convert(Expr::clone(expr), target, false);
        if value.as_literal().is_some() {
            **expr = value;
        }
    }
    Ok(())
}

/// Where nanoseconds are compared, a constant beyond their range becomes the end of that range.
pub(super) fn clamp_times(exprs: &mut [&mut Expr], schema: &DFSchema) -> Result<()> {
    let nanos_per_micro = 1000;
    let is_beyond = |micros: &i64| micros.checked_mul(nanos_per_micro).is_none();
    let sign = |expr: &&mut Expr| constant_micros(expr).filter(is_beyond).map(i64::signum);
    if exprs.iter().all(|expr| sign(expr).is_none()) {
        return Ok(());
    }
    let mut zones = Vec::new();
    for expr in exprs.iter() {
        if let DataType::Timestamp(TimeUnit::Nanosecond, zone) = expr.get_type(schema)? {
            zones.push(zone);
        }
    }
    for expr in exprs {
        if let Some((sign, zone)) = sign(expr).zip(zones.first()) {
            **expr = lit(ScalarValue::TimestampNanosecond(
                Some(sign * i64::MAX),
                zone.clone(),
            ));
        }
    }
    Ok(())
}

/// Roughly when a literal, a cast of one or a parameter is, if it is a time.
fn constant_micros(expr: &Expr) -> Option<i64> {
    match expr {
        Expr::Cast(cast) => constant_micros(&cast.expr),
        Expr::ScalarFunction(call) if call.name() == "arrow_cast" => {
            constant_micros(call.args.first()?)
        }
        Expr::Literal(ScalarValue::TimestampMicrosecond(micros, _), _) => *micros,
        Expr::Literal(ScalarValue::Date32(days), _) => {
            Some(i64::from((*days)?).saturating_mul(86_400_000_000))
        }
        Expr::Literal(value, _) => Some(
            values::local_time(value.try_as_str()??)?
                .and_utc()
                .timestamp_micros(),
        ),
        _ => None,
    }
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
    if types().any(DataType::is_nested) {
        return choose_nested(operands, zone);
    }
    if needs_hugeint(types()) {
        return Some(HUGEINT);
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
    if types().any(|it| matches!(it, DataType::Duration(_)))
        && types().any(|it| matches!(it, DataType::Interval(_)))
    {
        return Some(DataType::Interval(IntervalUnit::MonthDayNano));
    }
    // A constant gives way to a column, so that the column is not cast and can be pruned on.
    let any_column = operands.iter().any(|(_, constant)| !constant);
    let unit = operands
        .iter()
        .filter_map(|(data_type, constant)| match data_type {
            DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
                let gives_way = *constant && any_column;
                Some(if gives_way {
                    TimeUnit::Microsecond.min(*unit)
                } else {
                    *unit
                })
            }
            _ => None,
        });
    let mut unit = unit.max()?;
    if types().all(|it| is_time_of_day(it) || it.is_null()) {
        return Some(DataType::Time64(unit.max(TimeUnit::Microsecond)));
    }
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

pub(super) fn is_time_of_day(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Time32(_) | DataType::Time64(_))
}

/// For lists or structs, if what they hold needs a choice, or some struct lacks a field of another.
fn choose_nested(operands: &[Operand], zone: &Arc<str>) -> Option<DataType> {
    let known = || operands.iter().filter(|(own, _)| !own.is_null());
    let inner = |part: &dyn Fn(&DataType) -> Option<DataType>| {
        let parts = known().map(|(own, constant)| Some((part(own)?, *constant)));
        parts.collect::<Option<Vec<_>>>()
    };
    let DataType::Struct(_) = &known().next()?.0 else {
        let items = inner(&|own| match own {
            DataType::List(item) => Some(item.data_type().clone()),
            _ => None,
        })?;
        return Some(DataType::new_list(choose(&items, zone)?, true));
    };
    let mut names: Vec<&str> = Vec::new();
    for (own, _) in known() {
        let DataType::Struct(fields) = own else {
            return None;
        };
        // The members of `(1, 2)` have no names of their own, and go by position.
        if !names.is_empty() && (names[0] == "c0") != (fields.first()?.name() == "c0") {
            return None;
        }
        let own = fields.iter().map(|field| field.name().as_str());
        let new: Vec<_> = match &names[..] {
            [] => own.collect(),
            _ => own
                .filter(|it| !names.iter().any(|name| same_name(name, it)))
                .collect(),
        };
        names.extend(new);
    }
    let (mut common, mut is_needed) = (Vec::new(), false);
    for name in names {
        is_needed |= known().any(|(own, _)| find_field(own, name).is_none());
        let members = inner(&|own| {
            Some(find_field(own, name).map_or(DataType::Null, |it| it.data_type().clone()))
        })?;
        let chosen = choose(&members, zone);
        is_needed |= chosen.is_some();
        let mut types = members.iter().map(|(own, _)| own);
        let stock = || types.try_fold(DataType::Null, |a, b| type_union_coercion(&a, b));
        common.push(Field::new(name, chosen.or_else(stock)?, true));
    }
    is_needed.then(|| DataType::Struct(common.into()))
}

/// Leaves alone what `target` was not chosen for, so that DataFusion can refuse it.
pub(super) fn convert(expr: Expr, from: &DataType, target: &DataType, zone: &Arc<str>) -> Expr {
    let is_time = matches!(
        from,
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64
    );
    match (&expr, target) {
        _ if from == target => expr,
        _ if from.is_nested() && target.is_nested() => values::convert(expr, target, false),
        // Through text, the nearest double is found however many digits there are.
        (Expr::Literal(ScalarValue::Decimal128(Some(digits), _, scale), _), DataType::Float64) => {
            values::convert(lit(format!("{digits}e{}", -scale)), target, false)
        }
        (_, DataType::Timestamp(..)) if is_time || from.is_string() => {
            cast(casts::prepare(expr, from, target, zone), target.clone())
        }
        (_, DataType::Interval(_)) if matches!(from, DataType::Duration(_)) => {
            values::convert(expr, target, false)
        }
        (_, DataType::Time64(_)) if is_time_of_day(from) => cast(expr, target.clone()),
        _ if *target == HUGEINT && from.is_integer() => cast(expr, HUGEINT),
        _ if target.is_string() && (from.is_floating() || from.is_temporal()) => {
            cast(casts::prepare(expr, from, target, zone), target.clone())
        }
        _ if target.is_floating() && (from.is_decimal() || from.is_string()) => {
            cast(expr, target.clone())
        }
        _ => expr,
    }
}
