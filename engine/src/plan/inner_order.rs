//! `SELECT list(x) FROM (… ORDER BY x)`. DataFusion drops a sort that only an operator above it sees, so
//! whatever depends on the order of its rows, and states none, is given the keys of that sort.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Distinct, Expr, LogicalPlan, Sort, SortExpr, Window, WindowFrame, WindowFunctionDefinition,
};

use super::build::{change_calls, columns, project};

const AGGREGATES: [&str; 6] = [
    "any_value",
    "array_agg",
    "first_value",
    "last_value",
    "nth_value",
    "string_agg",
];
/// To these, all rows are tied unless they state an order.
const RANKS: [&str; 4] = ["cume_dist", "dense_rank", "percent_rank", "rank"];

pub(super) fn carry_up(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut named = 0;
    let carried = plan.transform_up_with_subqueries(|node| {
        let sees_order = match &node {
            LogicalPlan::Aggregate(it) => it.aggr_expr.iter().any(lacks_order),
            LogicalPlan::Window(it) => it.window_expr.iter().any(lacks_order),
            LogicalPlan::Distinct(Distinct::On(it)) => it.sort_expr.is_none(),
            LogicalPlan::Limit(it) => !is_on_its_sort(&it.input),
            _ => false,
        };
        if sees_order && let Some((input, order)) = with_keys(node.inputs()[0], &mut named)? {
            return ordered(node, input, order).map(Transformed::yes);
        }
        Ok(Transformed::no(node))
    });
    carried.data()
}

fn is_on_its_sort(input: &LogicalPlan) -> bool {
    match input {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            is_on_its_sort(input.inputs()[0])
        }
        other => matches!(other, LogicalPlan::Sort(_) | LogicalPlan::Limit(_)),
    }
}

fn lacks_order(call: &Expr) -> bool {
    match call {
        Expr::Alias(alias) => lacks_order(&alias.expr),
        Expr::AggregateFunction(call) => {
            AGGREGATES.contains(&call.func.name())
                && call.params.order_by.is_empty()
                && !call.params.distinct
        }
        Expr::WindowFunction(call) => {
            let WindowFunction { fun, params } = &**call;
            let sees_order = match fun {
                WindowFunctionDefinition::WindowUDF(_) => !RANKS.contains(&fun.name()),
                _ => {
                    AGGREGATES.contains(&fun.name())
                        || params.window_frame != WindowFrame::new(None)
                }
            };
            sees_order && params.order_by.is_empty()
        }
        _ => false,
    }
}

/// `plan` with the keys of its order as further columns, and that order. `None` if it has none.
fn with_keys(
    plan: &LogicalPlan,
    named: &mut usize,
) -> Result<Option<(LogicalPlan, Vec<SortExpr>)>> {
    use LogicalPlan::*;
    let (input, mut order) = match plan {
        Sort(sort) => {
            let (mut all, mut order): (Vec<_>, _) = (columns(plan.schema()).collect(), Vec::new());
            for key in &sort.expr {
                *named += 1;
                let name = format!("#order_{named}");
                all.push(key.expr.clone().unalias().alias(&name));
                order.push(key.with_expr(Column::new_unqualified(name).into()));
            }
            return Ok(Some((project(plan.clone(), all)?, order)));
        }
        Filter(_) | Limit(_) | Projection(_) | Subquery(_) | SubqueryAlias(_) | Window(_) => {
            match with_keys(plan.inputs()[0], named)? {
                Some(found) => found,
                None => return Ok(None),
            }
        }
        _ => return Ok(None),
    };
    if let Projection(projection) = plan {
        let keys = order.iter().map(|key| key.expr.clone());
        let rows = project(input, projection.expr.iter().cloned().chain(keys))?;
        return Ok(Some((rows, order)));
    }
    for key in &mut order {
        if let (SubqueryAlias(table), Expr::Column(column)) = (plan, &mut key.expr) {
            column.relation = Some(table.alias.clone());
        }
    }
    Ok(Some((over(plan.clone(), input)?, order)))
}

fn over(node: LogicalPlan, input: LogicalPlan) -> Result<LogicalPlan> {
    let moved = node.map_children(|_| Ok(Transformed::yes(input.clone())));
    moved.data()?.recompute_schema()
}

fn ordered(
    mut node: LogicalPlan,
    mut input: LogicalPlan,
    order: Vec<SortExpr>,
) -> Result<LogicalPlan> {
    let in_order = |call: &Expr| {
        change_calls(call.clone(), |call| match (lacks_order(call), call) {
            (true, Expr::AggregateFunction(call)) => call.params.order_by.clone_from(&order),
            (true, Expr::WindowFunction(call)) => call.params.order_by.clone_from(&order),
            _ => {}
        })
    };
    match &mut node {
        LogicalPlan::Aggregate(it) => {
            it.aggr_expr = it.aggr_expr.iter().map(in_order).collect::<Result<_>>()?;
        }
        LogicalPlan::Distinct(Distinct::On(it)) => {
            let keys = it.on_expr.iter().map(|key| key.clone().sort(true, false));
            it.sort_expr = Some(keys.chain(order.clone()).collect());
        }
        LogicalPlan::Limit(it) => {
            let (expr, rows) = (order, Arc::new(input));
            let sorted = LogicalPlan::Sort(Sort {
                expr,
                input: rows,
                fetch: None,
            });
            input = project(sorted, columns(it.input.schema()))?;
        }
        // The calls of one operator have one order.
        LogicalPlan::Window(it) => {
            let (seeing, others): (Vec<_>, Vec<_>) =
                it.window_expr.iter().partition(|it| lacks_order(it));
            let seeing = seeing.into_iter().map(in_order).collect::<Result<_>>()?;
            for calls in [others.into_iter().cloned().collect::<Vec<_>>(), seeing] {
                if !calls.is_empty() {
                    input = LogicalPlan::Window(Window::try_new(calls, Arc::new(input))?);
                }
            }
            return project(input, columns(&it.schema));
        }
        _ => {}
    }
    over(node, input)
}
