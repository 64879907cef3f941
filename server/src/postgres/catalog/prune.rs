//! Trawl has no indexes, constraints, defaults, policies or triggers. Clients ask about those in their
//! most intricate SQL, which need not be planned: a `SELECT` that joins an empty table has no rows.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, GroupByExpr, Ident, JoinOperator, Query, Select, SelectItem, SetExpr,
    TableFactor, TableWithJoins, Visit, Visitor,
};

use super::tables;
use super::tree::{argument, array, call, column, folded, full_name, is_null, null, text, truth};

static AGGREGATES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let all = all_default_aggregate_functions();
    let aliases = all.iter().flat_map(|it| it.aliases().iter().cloned());
    (all.iter().map(|it| it.name().to_owned()).chain(aliases)).collect()
});

/// Leaves only the names of the columns, if `select` can have no rows.
pub(super) fn select(select: &mut Select) {
    let is_grouped = matches!(&select.group_by, GroupByExpr::Expressions(keys, _)
        if !keys.is_empty() && keys.iter().all(|key| column(key).is_some()));
    if !select.from.iter().any(has_no_rows) || (aggregates(select) && !is_grouped) {
        return;
    }
    let nameless = |item: &SelectItem| {
        let alias = match item {
            SelectItem::ExprWithAlias { alias, .. } => alias.clone(),
            SelectItem::UnnamedExpr(expr) => Ident::with_quote('"', column(expr)?.1),
            _ => return None,
        };
        Some(SelectItem::ExprWithAlias {
            expr: null(),
            alias,
        })
    };
    if let Some(projection) = select.projection.iter().map(nameless).collect() {
        select.projection = projection;
        select.from.clear();
        select.selection = Some(truth(false));
        select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
        (select.having, select.distinct) = (None, None);
    }
}

/// The value of `expr`, if pruning its parts has settled it.
pub(super) fn expr(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::Subquery(query) if is_empty(&query.body) => Some(null()),
        Expr::Exists { subquery, negated } if is_empty(&subquery.body) => Some(truth(*negated)),
        Expr::Function(function) => match &function.args {
            FunctionArguments::Subquery(query)
                if full_name(&function.name) == "array" && is_empty(&query.body) =>
            {
                Some(call("arrow_cast", [array([]), text("List(Utf8)")]))
            }
            _ => None,
        },
        Expr::Case {
            conditions,
            else_result,
            ..
        } => {
            let mut results =
                (conditions.iter().map(|it| &it.result)).chain(else_result.as_deref());
            results.all(is_null).then(null)
        }
        _ => None,
    }
}

/// Whether `body` has been pruned.
pub(super) fn is_empty(body: &SetExpr) -> bool {
    match body {
        SetExpr::Select(it) => {
            it.from.is_empty() && it.selection == Some(truth(false)) && !aggregates(it)
        }
        SetExpr::Query(query) => is_empty(&query.body),
        SetExpr::SetOperation { left, right, .. } => is_empty(left) && is_empty(right),
        _ => false,
    }
}

fn has_no_rows(from: &TableWithJoins) -> bool {
    use JoinOperator::*;
    let first = is_empty_table(&from.relation);
    (from.joins.iter()).fold(first, |so_far, join| match join.join_operator {
        Join(_) | Inner(_) | CrossJoin(_) => so_far || is_empty_table(&join.relation),
        Left(_) | LeftOuter(_) => so_far,
        _ => false,
    })
}

fn is_empty_table(factor: &TableFactor) -> bool {
    match factor {
        TableFactor::Table { name, args, .. } => match args.as_ref().map(|it| &it.args[..]) {
            None => tables::is_always_empty(&full_name(name)),
            // No table has options.
            Some([list]) if full_name(name) == "unnest" => {
                (argument(list).and_then(column)).is_some_and(|(_, name)| name == "reloptions")
            }
            Some(_) => false,
        },
        TableFactor::Derived { subquery, .. } => is_empty(&subquery.body),
        TableFactor::NestedJoin {
            table_with_joins, ..
        } => has_no_rows(table_with_joins),
        _ => false,
    }
}

/// What a query calls a plain table.
pub(super) fn alias_of(factor: &TableFactor) -> Option<String> {
    match factor {
        TableFactor::Table { name, alias, .. } => Some(
            alias
                .as_ref()
                .map_or_else(|| full_name(name), |it| folded(&it.name)),
        ),
        _ => None,
    }
}

/// Whether `select` itself, not a subquery of it, may make a row out of none.
pub(super) fn aggregates(select: &Select) -> bool {
    let mut search = Search::default();
    let ControlFlow::Continue(()) = select.projection.visit(&mut search);
    let is_plain = matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    search.is_found || select.having.is_some() || !is_plain
}

#[derive(Default)]
struct Search {
    depth: usize,
    is_found: bool,
}

impl Visitor for Search {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<Infallible> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Infallible> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        if let (0, Expr::Function(function)) = (self.depth, expr) {
            let name = full_name(&function.name);
            let is_aggregate =
                AGGREGATES.contains(&name) || name.ends_with("_agg") || name == "every";
            self.is_found |= is_aggregate && function.over.is_none();
        }
        ControlFlow::Continue(())
    }
}
