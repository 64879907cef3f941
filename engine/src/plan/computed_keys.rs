//! DataFusion cannot always tell that rows sorted by an expression are in that order, and then
//! refuses its own plan. So the keys of sorts and windows are computed in a projection beneath.

use std::mem::take;
use std::sync::Arc;

use datafusion::common::{Column, Result, ScalarValue};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, Projection, Window, lit,
};

const PREFIX: &str = "#computed_";

fn keys_of(call: &mut Expr) -> Vec<&mut Expr> {
    match call {
        Expr::Alias(alias) => keys_of(&mut alias.expr),
        Expr::WindowFunction(call) => {
            let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            order.chain(&mut call.params.partition_by).collect()
        }
        // With DISTINCT, the order must be by the argument itself.
        Expr::AggregateFunction(call) if !call.params.distinct => {
            (call.params.order_by.iter_mut().map(|key| &mut key.expr)).collect()
        }
        _ => Vec::new(),
    }
}

/// Adding zero makes -0.0 positive, in a way that a scan sees through. The last key's ties may come
/// in any order.
fn tie_zeros(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Sort(sort) = &mut plan {
        for key in sort.expr.iter_mut().rev().skip(1) {
            let own = key.expr.get_type(sort.input.schema())?;
            if own.is_floating() {
                key.expr = take(&mut key.expr) + lit(ScalarValue::new_zero(&own)?);
            }
        }
    }
    Ok(plan)
}

/// Returns a plan with the same columns.
pub(super) fn beneath(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    let schema = plan.schema().clone();
    let (keys, input): (Vec<_>, _) = match &mut plan {
        LogicalPlan::Sort(sort) => (
            sort.expr.iter_mut().map(|key| &mut key.expr).collect(),
            &mut sort.input,
        ),
        LogicalPlan::Window(window) => (
            window.window_expr.iter_mut().flat_map(keys_of).collect(),
            &mut window.input,
        ),
        LogicalPlan::Aggregate(group) => (
            group.aggr_expr.iter_mut().flat_map(keys_of).collect(),
            &mut group.input,
        ),
        _ => return Ok(plan),
    };
    let mut computed: Vec<Expr> = Vec::new();
    for key in keys {
        if matches!(key, Expr::Column(_) | Expr::Literal(..)) {
            continue;
        }
        *key = take(key).unalias();
        let at = computed
            .iter()
            .position(|known| known == key)
            .unwrap_or_else(|| {
                computed.push(key.clone());
                computed.len() - 1
            });
        *key = Expr::Column(Column::new_unqualified(format!("{PREFIX}{at}")));
    }
    if computed.is_empty() {
        return tie_zeros(plan);
    }
    let columns = input.schema().columns().into_iter().map(Expr::Column);
    let computed =
        (computed.into_iter().enumerate()).map(|(at, key)| key.alias(format!("{PREFIX}{at}")));
    let widened = Projection::try_new(columns.chain(computed).collect(), input.clone())?;
    *input = Arc::new(LogicalPlan::Projection(widened));
    let plan = tie_zeros(match plan {
        LogicalPlan::Window(it) => LogicalPlan::Window(Window::try_new(it.window_expr, it.input)?),
        LogicalPlan::Aggregate(it) => {
            LogicalPlan::Aggregate(Aggregate::try_new(it.input, it.group_expr, it.aggr_expr)?)
        }
        sort => sort,
    })?;
    let mut kept = plan.schema().columns();
    kept.retain(|column| !column.name.starts_with(PREFIX));
    let renamed = kept
        .into_iter()
        .zip(schema.columns())
        .map(|(now, before)| match now == before {
            true => Expr::Column(now),
            false => Expr::Column(now).alias_qualified(before.relation, before.name),
        });
    Projection::try_new(renamed.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}
