//! Rewrites that need no schema: DuckDB's clauses become ones that DataFusion plans rightly, and
//! unnamed result columns get their headings.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, LimitClause, NamedWindowDefinition, NamedWindowExpr, Query, Select,
    SelectFlavor, SelectItem, VisitMut, VisitorMut, WindowSpec, WindowType, visit_expressions,
    visit_expressions_mut,
};

use super::build::{number, take};
use super::expression;
use super::query::{flow, quoted};
use super::{Relation, place, same_name};
use crate::{Error, Result};

pub(super) fn apply(query: &mut Query, relations: &[Relation]) -> Result<()> {
    let mut rewriter = Rewriter {
        relations,
        windows: Vec::new(),
    };
    query.visit(&mut rewriter).break_value().map_or(Ok(()), Err)
}

struct Rewriter<'a> {
    relations: &'a [Relation],
    /// The named windows of each query that the visit is inside.
    windows: Vec<Vec<NamedWindowDefinition>>,
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.windows.push(Vec::new());
        let mut clause = query.limit_clause.take();
        if query.fetch.is_some() {
            clause.get_or_insert(LimitClause::LimitOffset {
                limit: None,
                offset: None,
                limit_by: Vec::new(),
            });
        }
        if let Some(LimitClause::LimitOffset {
            limit: limit @ None,
            ..
        }) = &mut clause
        {
            *limit = query
                .fetch
                .take()
                .map(|fetch| fetch.quantity.unwrap_or_else(|| number(1)));
        }
        query.limit_clause = clause;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.windows.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select
                .projection
                .push(SelectItem::Wildcard(Default::default()));
        }
        let is_windowed = |expr: &Expr| match expr {
            Expr::Function(Function { over: Some(_), .. }) => flow(Err(Error::invalid(
                "a window cannot be defined with a window function",
            ))),
            _ => ControlFlow::Continue(()),
        };
        visit_expressions(&select.named_window, is_windowed)?;
        if let Some(windows) = self.windows.last_mut() {
            *windows = std::mem::take(&mut select.named_window);
        }
        for item in &mut select.projection {
            head_column(item, self.relations);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        expression::unchain_calls(expr);
        claim_null_treatment(expr);
        match expr {
            Expr::Function(Function {
                over: Some(window), ..
            }) => flow(write_out(
                window,
                self.windows.last().map_or(&[], Vec::as_slice),
            )),
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(expression::rewrite(expr))
    }
}

/// In `lag(abs(x) IGNORE NULLS) OVER …` the parser gives the clause to `abs`.
fn claim_null_treatment(expr: &mut Expr) {
    let Expr::Function(window @ Function { over: Some(_), .. }) = expr else {
        return;
    };
    let claimed = visit_expressions_mut(&mut window.args, |part| match part {
        Expr::Function(Function {
            over: None,
            null_treatment: clause @ Some(_),
            ..
        }) => ControlFlow::Break(clause.take()),
        _ => ControlFlow::Continue(()),
    });
    window.null_treatment = claimed.break_value().unwrap_or(window.null_treatment);
}

/// Puts a named window's clauses in place of its name. DataFusion would look for names only in the
/// select list, and ignore the window that another extends.
fn write_out(window: &mut WindowType, mut defined: &[NamedWindowDefinition]) -> Result<()> {
    if let WindowType::NamedWindow(name) = window {
        *window = WindowType::WindowSpec(WindowSpec {
            window_name: Some(name.clone()),
            partition_by: Vec::new(),
            order_by: Vec::new(),
            window_frame: None,
        });
    }
    while let WindowType::WindowSpec(spec) = window
        && let Some(name) = spec.window_name.take()
    {
        let refuse = |what: &str| {
            Error::invalid(format!("window {} {what}", name.value)).with_place(place(name.span))
        };
        let at = (defined.iter()).rposition(|named| same_name(&named.0.value, &name.value));
        let at = at.ok_or_else(|| refuse("does not exist"))?;
        match &defined[at].1 {
            NamedWindowExpr::NamedWindow(other) => spec.window_name = Some(other.clone()),
            NamedWindowExpr::WindowSpec(base) => {
                if (!spec.partition_by.is_empty() && !base.partition_by.is_empty())
                    || (!spec.order_by.is_empty() && !base.order_by.is_empty())
                    || (spec.window_frame.is_some() && base.window_frame.is_some())
                {
                    return Err(refuse("already has a clause that is added to it"));
                }
                spec.window_name = base.window_name.clone();
                spec.partition_by.extend_from_slice(&base.partition_by);
                spec.order_by.extend_from_slice(&base.order_by);
                spec.window_frame = spec.window_frame.take().or(base.window_frame.clone());
            }
        }
        defined = &defined[..at];
    }
    Ok(())
}

/// Heads a computed column with its SQL. Plain names and `COLUMNS(…)` are left for their file to spell.
fn head_column(item: &mut SelectItem, relations: &[Relation]) {
    let SelectItem::UnnamedExpr(expr) = item else {
        return;
    };
    while let Expr::Nested(inner) = expr {
        *expr = take(inner);
    }
    let find_columns = |expr: &Expr| match expression::called(expr, "columns") {
        Some(_) => ControlFlow::Break(()),
        None => ControlFlow::Continue(()),
    };
    if matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
        || visit_expressions(&*expr, find_columns).is_break()
    {
        return;
    }
    *item = SelectItem::ExprWithAlias {
        alias: quoted(heading(expr, relations)),
        expr: take(expr),
    };
}

fn heading(expr: &Expr, relations: &[Relation]) -> String {
    let text = expr.to_string();
    let mut parts = text.split("\"#");
    let mut heading = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let relation =
            |(index, rest): (&str, _)| Some((relations.get(index.parse::<usize>().ok()?)?, rest));
        match part.split_once('"').and_then(relation) {
            Some((relation, rest)) => match relation.name() {
                Some(name) => heading.extend([&name.to_string(), rest]),
                None => heading.extend(["read_files(...)", rest]),
            },
            _ => heading.extend(["\"#", part]),
        }
    }
    heading
}
