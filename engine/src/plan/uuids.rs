//! A UUID is held as text in one spelling, so text that meets one is given that spelling.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast, lit, when};
use trawl_scanner::UUID_NOTE;

use super::build::{as_named, columns, project};
use super::values;

/// These give one of their arguments.
const CHOOSING: [&str; 5] = ["#apart", "coalesce", "greatest", "least", "nvl"];

/// These give one of the values of their first argument.
const PICKING: &str =
    "any_value arg_max arg_min first_value lag last_value lead max min mode nth_value";

fn is_uuid(expr: &Expr, schema: &DFSchema) -> bool {
    let picks = |name: &str, args: &[Expr]| {
        args.first().is_some_and(|arg| is_uuid(arg, schema))
            && PICKING.split(' ').any(|it| it == name)
    };
    match expr {
        Expr::Alias(alias) => is_uuid(&alias.expr, schema),
        Expr::Case(case) => (case.when_then_expr.iter().map(|(_, then)| then))
            .chain(&case.else_expr)
            .any(|result| is_uuid(result, schema)),
        // One that coercion has added.
        Expr::Cast(Cast { expr, field }) => {
            field.name().is_empty() && field.data_type().is_string() && is_uuid(expr, schema)
        }
        Expr::ScalarFunction(call) => {
            matches!(call.name(), "#uuid" | "#try_uuid")
                || CHOOSING.contains(&call.name())
                    && call.args.iter().any(|arg| is_uuid(arg, schema))
        }
        Expr::AggregateFunction(call) => picks(call.func.name(), &call.params.args),
        Expr::WindowFunction(call) => picks(call.fun.name(), &call.params.args),
        Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_) => {
            is_noted(expr, schema)
        }
        _ => false,
    }
}

fn is_noted(expr: &Expr, schema: &DFSchema) -> bool {
    (expr.to_field(schema)).is_ok_and(|(_, field)| values::is_uuid(&field))
}

/// `expr` as a column that tells the plan above whether it is a UUID.
pub(super) fn noted(expr: Expr, schema: &DFSchema) -> Expr {
    if matches!(expr, Expr::Column(_)) || !is_uuid(&expr, schema) || is_noted(&expr, schema) {
        return expr;
    }
    let (table, name) = expr.qualified_name();
    let note = BTreeMap::from([(UUID_NOTE.to_owned(), String::new())]);
    (expr.unalias()).alias_qualified_with_metadata(table, name, Some(note.into()))
}

/// Text that is no UUID stays as it is, and so equals none.
fn respell(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    if let Some(value) = expr.as_literal() {
        if let Some(uuid) = value.try_as_str().flatten().and_then(values::spell_uuid) {
            *expr = lit(uuid);
        }
    } else if !is_uuid(expr, schema) && expr.get_type(schema)?.is_string() {
        *expr = values::respell_uuid(take(expr));
    }
    Ok(())
}

pub(super) fn meet(exprs: &mut [&mut Expr], schema: &DFSchema) -> Result<()> {
    if exprs.iter().any(|expr| is_uuid(expr, schema)) {
        exprs.iter_mut().try_for_each(|it| respell(it, schema))?;
    }
    Ok(())
}

/// For `expr IN (rows)` and the like.
pub(super) fn compare_with_rows(
    expr: &mut Expr,
    rows: &mut Arc<LogicalPlan>,
    schema: &DFSchema,
) -> Result<()> {
    let [column] = &rows.schema().columns()[..] else {
        return Ok(());
    };
    let mut value = Expr::Column(column.clone());
    if is_uuid(&value, rows.schema()) {
        respell(expr, schema)?;
    } else if is_uuid(expr, schema) {
        respell(&mut value, rows.schema())?;
        *rows = Arc::new(project(
            LogicalPlan::clone(rows),
            vec![value.alias("#respelt")],
        )?);
    }
    Ok(())
}

/// A union of UUIDs and text has UUIDs.
pub(super) fn meet_in_union(inputs: &mut [Arc<LogicalPlan>]) -> Result<()> {
    let fields = inputs
        .iter()
        .flat_map(|it| it.schema().fields().iter().enumerate());
    let uuids: BTreeSet<_> = fields
        .filter(|it| values::is_uuid(it.1))
        .map(|it| it.0)
        .collect();
    for input in inputs.iter_mut().filter(|_| !uuids.is_empty()) {
        let mut exprs: Vec<_> = columns(input.schema()).collect();
        for (_, expr) in exprs
            .iter_mut()
            .enumerate()
            .filter(|it| uuids.contains(&it.0))
        {
            respell(expr, input.schema())?;
        }
        let exprs = as_named(exprs, input.schema().columns());
        *input = Arc::new(project(LogicalPlan::clone(input), exprs)?);
    }
    Ok(())
}

/// `nullif` as a CASE, if it has a UUID: it compares its first value, but must give it unchanged.
pub(super) fn null_if(args: &[Expr], schema: &DFSchema) -> Result<Option<Expr>> {
    match args {
        [value, other] if args.iter().any(|arg| is_uuid(arg, schema)) => {
            let is_equal = value.clone().eq(other.clone());
            when(is_equal, lit(ScalarValue::Null))
                .otherwise(value.clone())
                .map(Some)
        }
        _ => Ok(None),
    }
}

/// A UUID that the query casts is one no longer.
pub(super) fn end_at_cast(expr: &mut Expr, schema: &DFSchema) {
    if let Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) = expr
        && is_uuid(expr, schema)
    {
        // A cast hands on its value's notes, unless its field has a name.
        *field = Arc::new(field.as_ref().clone().with_name("#text"));
    }
}
