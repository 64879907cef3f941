//! Keeps unsigned integers unsigned where literals are combined with them, as in `coalesce(n, 0)`.
//! DataFusion would widen them to a signed type, in which `~` gives another value.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};

/// Functions whose arguments come to have one type, apart from the condition of `if`.
const COMBINING: &str = "coalesce greatest if least make_array mod nvl xor";

/// Gives the literals that `expr` combines the type of its other values, if that is unsigned and
/// holds them. Like DuckDB it goes in order, so two literals at the start make an INTEGER.
pub(super) fn keep(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let mut null = lit(ScalarValue::Null);
    let mut operands: Vec<&mut Expr> = match expr {
        Expr::Case(case) => {
            let results = case.when_then_expr.iter_mut().map(|(_, then)| &mut **then);
            let otherwise = case.else_expr.as_deref_mut().unwrap_or(&mut null);
            std::iter::once(otherwise).chain(results).collect()
        }
        Expr::ScalarFunction(call) if is_combining(call.name()) => {
            let conditions = usize::from(call.name() == "if");
            call.args.iter_mut().skip(conditions).collect()
        }
        _ => return Ok(()),
    };
    if operands.len() < 2 || operands.iter().all(|operand| written(operand).is_none()) {
        return Ok(());
    }
    if written(operands[0]).is_some() {
        operands.swap(0, 1);
    }
    let (mut met, mut typed) = (DataType::Null, Vec::new());
    for operand in operands {
        if let Some(number) = written(operand) {
            match number.cast_to(&met) {
                Ok(value) if !met.is_null() => typed.push((operand, value)),
                _ => return Ok(()),
            }
            continue;
        }
        let own = operand.get_type(schema)?;
        if !own.is_unsigned_integer() && !own.is_null() {
            return Ok(());
        }
        met = std::cmp::max_by_key(met, own, DataType::primitive_width);
    }
    for (operand, value) in typed {
        *operand = lit(value);
    }
    Ok(())
}

/// The type of `expr` once [`keep`] has seen it.
pub(super) fn type_of(expr: &Expr, schema: &DFSchema) -> Result<DataType> {
    match expr {
        Expr::ScalarFunction(call) if is_combining(call.name()) => {}
        Expr::Case(_) => {}
        _ => return expr.get_type(schema),
    }
    let mut kept = expr.clone();
    keep(&mut kept, schema)?;
    kept.get_type(schema)
}

fn is_combining(function: &str) -> bool {
    COMBINING.split(' ').any(|name| name == function)
}

/// An integer literal, which [`super::literals`] has cast once. It casts a user's own cast again.
fn written(expr: &Expr) -> Option<&ScalarValue> {
    let Expr::Cast(cast) = expr else {
        return None;
    };
    let number = cast.expr.as_literal()?;
    (matches!(number, ScalarValue::Int64(Some(_))) && cast.field.data_type().is_signed_integer())
        .then_some(number)
}
