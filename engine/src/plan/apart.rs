//! DataFusion leaves casts out of names, and finds a group's keys and aggregates by name. It would
//! refuse `x::int` beside `x`, or take one for the other, so here their names are kept apart.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr as logical;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr,
};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, GroupByExpr, OrderBy, Query, Select, SelectItem, SetExpr,
    Value, VisitMut, VisitorMut, visit_expressions, visit_expressions_mut,
};

use crate::statement::{call, called, number, take};

/// It must be the first expression planner.
#[derive(Debug)]
pub(super) struct Calls;

impl ExprPlanner for Calls {
    fn plan_aggregate(
        &self,
        mut call: RawAggregateExpr,
    ) -> Result<PlannerResult<RawAggregateExpr>> {
        // With DISTINCT, the order must be by the argument itself.
        let order = call.order_by.iter_mut().map(|key| &mut key.expr);
        (call
            .args
            .iter_mut()
            .chain(order)
            .chain(call.filter.as_deref_mut()))
        .for_each(name_casts);
        Ok(PlannerResult::Original(call))
    }

    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        let parts = call.args.iter_mut().chain(&mut call.partition_by);
        parts.chain(call.filter.as_deref_mut()).for_each(name_casts);
        Ok(PlannerResult::Original(call))
    }
}

fn name_casts(expr: &mut logical::Expr) {
    use logical::Expr::{Cast, TryCast};
    if (expr.exists(|part| Ok(matches!(part, Cast(_) | TryCast(_))))).unwrap_or(false) {
        let name = expr.to_string();
        *expr = std::mem::take(expr).alias(name);
    }
}

/// Wraps each key of a GROUP BY, and each argument of `unnest`, that differs from another only in its casts.
pub(super) fn group_keys(query: &mut Query) {
    let ControlFlow::Continue(()) = query.visit(&mut Groups);
}

struct Groups;

impl VisitorMut for Groups {
    type Break = Infallible;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        in_body(&mut query.body, &mut query.order_by);
        ControlFlow::Continue(())
    }
}

fn in_body(body: &mut SetExpr, order_by: &mut Option<OrderBy>) {
    match body {
        SetExpr::Select(select) => {
            let keys = [keys_of(select), unnested(select)].map(confusable).concat();
            for (position, key) in keys.into_iter().enumerate() {
                let wrap = |expr: &mut Expr| {
                    if *expr == key {
                        *expr = call("#apart", [take(expr), number(position)]);
                    }
                    ControlFlow::<Infallible>::Continue(())
                };
                let ControlFlow::Continue(()) = visit_expressions_mut(&mut **select, wrap);
                let ControlFlow::Continue(()) = visit_expressions_mut(order_by, wrap);
            }
        }
        SetExpr::SetOperation { left, right, .. } => {
            in_body(left, &mut None);
            in_body(right, &mut None);
        }
        _ => {}
    }
}

fn unnested(select: &Select) -> Vec<Expr> {
    let mut lists = Vec::new();
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions(&select.projection, |expr| {
        if let Some([FunctionArg::Unnamed(FunctionArgExpr::Expr(list))]) = called(expr, "unnest") {
            lists.push(list.clone());
        }
        ControlFlow::Continue(())
    });
    lists
}

fn keys_of(select: &Select) -> Vec<Expr> {
    let GroupByExpr::Expressions(keys, _) = &select.group_by else {
        return Vec::new();
    };
    let selected = |key: &Expr| {
        (1..)
            .zip(&select.projection)
            .find_map(|(position, item): (usize, _)| {
                let SelectItem::ExprWithAlias { expr, alias } = item else {
                    return None;
                };
                let is_meant = match key {
                    Expr::Value(found) => found.value == Value::Number(position.to_string(), false),
                    Expr::Identifier(name) => name.value == alias.value,
                    _ => false,
                };
                is_meant.then(|| expr.clone())
            })
    };
    // A name may be a column's as well as an alias, so both are taken for keys.
    let keys = keys.iter().flat_map(|key| match key {
        Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => sets.concat(),
        _ => selected(key).into_iter().chain([key.clone()]).collect(),
    });
    keys.collect()
}

fn confusable(keys: Vec<Expr>) -> Vec<Expr> {
    let mut seen = HashSet::new();
    let keys: Vec<_> = (keys.into_iter().filter(|key| seen.insert(key.clone())))
        .map(|key| (without_casts(&key), key))
        .collect();
    let is_shared = |name: &Expr| keys.iter().filter(|it| it.0.0 == *name).count() > 1;
    (keys
        .iter()
        .filter(|((name, has_cast), _)| *has_cast && is_shared(name)))
    .map(|(_, key)| key.clone())
    .collect()
}

/// Also returns whether it had any.
fn without_casts(key: &Expr) -> (Expr, bool) {
    let (mut bare, mut has_cast) = (key.clone(), false);
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions_mut(&mut bare, |part| {
        has_cast |= matches!(part, Expr::Cast { .. });
        match part {
            Expr::Cast { expr, .. } | Expr::Nested(expr) => *part = take(expr),
            Expr::Identifier(name) => name.quote_style = None,
            Expr::CompoundIdentifier(path) => {
                *part = Expr::Identifier(path[path.len() - 1].value.as_str().into())
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    (bare, has_cast)
}
