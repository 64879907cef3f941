//! `IN (subquery)` and `EXISTS`. DataFusion plans them only in a filter, and there it takes an IN
//! that should be NULL for false, which is right only where the two are not told apart.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, GroupByExpr, Query, Select, SelectItem, SetExpr, TableFactor,
    UnaryOperator, VisitMut, VisitorMut,
};

use super::expressions::{Aliases, with_fields};
use super::scope::Scope;
use super::{Resolver, plain_name};
use crate::Result;
use crate::error::unsupported;
use crate::statement::{Template, binary, derived, number, quoted, same_name, table_alias, take};

/// Of the count of matches, [`NULLS`], and the value that is looked for.
const IN: &str =
    "CASE WHEN $1 > 0 THEN true WHEN $2 + ($3 IS NULL)::INT > 1 THEN NULL ELSE false END";

/// 0 for no rows, 1 if none of them is NULL, and otherwise more.
const NULLS: &str = "count(*) - count($1) + least(count(*), 1)";

impl Resolver<'_> {
    /// Resolves a WHERE, HAVING, QUALIFY or ON.
    pub(super) fn condition(&mut self, condition: &mut Expr, aliases: Aliases) -> Result<()> {
        self.operand(condition, aliases, true)
    }

    /// Here NULL counts as false. `is_required` if the row goes whenever `expr` is either.
    fn operand(&mut self, expr: &mut Expr, aliases: Aliases, is_required: bool) -> Result<()> {
        match expr {
            Expr::Nested(inner) => self.operand(inner, aliases, is_required),
            Expr::BinaryOp {
                left,
                op: op @ (BinaryOperator::And | BinaryOperator::Or),
                right,
            } => {
                let is_required = is_required && *op == BinaryOperator::And;
                self.operand(left, aliases, is_required)?;
                self.operand(right, aliases, is_required)
            }
            Expr::InSubquery {
                expr: value,
                subquery,
                negated,
            } => {
                self.expressions(value, aliases)?;
                match (*negated, self.subquery(subquery)?) {
                    (false, _) => {}
                    // A constant would be one key for all the rows of a join.
                    (true, false) if is_required && self.shape(&**value).has_name => {}
                    (true, false) => self.test_as_value(expr, false)?,
                    (true, true) => {
                        let rows = self.rows(subquery, true)?;
                        let exprs = &[rows.column.clone(), self.outer_value(value, &rows)?];
                        let may_match = "$1 = $2 OR $1 IS NULL OR $2 IS NULL";
                        let may_match = Template { exprs, tables: &[] }.expr(may_match)?;
                        *expr = Expr::Exists {
                            subquery: rows.select(number(1), Some(may_match)),
                            negated: true,
                        };
                    }
                }
                Ok(())
            }
            _ => self.visit(expr, aliases, true),
        }
    }

    /// Resolves a subquery in an expression, and returns whether it uses an outer column.
    pub(super) fn subquery(&mut self, query: &mut Query) -> Result<bool> {
        let (_, reach) = self.watching(|resolver| resolver.query(query))?;
        self.resolved.has_correlation |= reach.is_some();
        Ok(reach.is_some())
    }

    /// Writes a resolved IN or EXISTS as counts, which can stand anywhere.
    pub(super) fn test_as_value(&mut self, expr: &mut Expr, is_correlated: bool) -> Result<()> {
        let shape = self.shape(&*expr);
        self.count_copy(&shape)?;
        self.resolved.has_correlation = true;
        let fill = |sql, exprs: &[Expr]| Template { exprs, tables: &[] }.expr(sql);
        let count = fill("count(*)", &[])?;
        let (test, negated) = match expr {
            Expr::Exists { subquery, negated } if is_correlated && self.is_plain(subquery) => {
                let count = Expr::Subquery(self.rows(subquery, true)?.select(count, None));
                (fill("$1 > 0", &[count])?, *negated)
            }
            Expr::Exists { subquery, negated } => {
                let tables = &[derived((**subquery).clone(), None)];
                let any = r#"(SELECT count(*) FROM (SELECT 1 FROM "$1" LIMIT 1)) > 0"#;
                (Template { exprs: &[], tables }.expr(any)?, *negated)
            }
            Expr::InSubquery {
                expr: value,
                subquery,
                negated,
            } => {
                let rows = self.rows(subquery, is_correlated)?;
                let outer = self.outer_value(value, &rows)?;
                let is_match = binary(rows.column.clone(), BinaryOperator::Eq, outer);
                let nulls = fill(NULLS, std::slice::from_ref(&rows.column))?;
                let matches = Expr::Subquery(rows.select(count, Some(is_match)));
                let nulls = Expr::Subquery(rows.select(nulls, None));
                (fill(IN, &[matches, nulls, take(value)])?, *negated)
            }
            _ => return Ok(()),
        };
        *expr = match negated {
            true => Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr: Box::new(test),
            },
            false => test,
        };
        Ok(())
    }

    /// Whether it only filters and projects.
    fn is_plain(&self, query: &Query) -> bool {
        query.body.as_select().is_some_and(|select| {
            let shape = self.shape(&select.projection);
            (query.limit_clause.is_none() && select.having.is_none())
                && (select.qualify.is_none() && !matches!(select.distinct, Some(Distinct::On(_))))
                && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
                && !(shape.has_aggregate || shape.has_window || shape.has_unnest)
        })
    }

    /// A plain correlated query is edited in place, so that it stays one that is cheap to join.
    fn rows(&self, query: &Query, is_correlated: bool) -> Result<Rows> {
        let query = match is_correlated && self.is_plain(query) {
            true => query.clone(),
            false => {
                let alias = table_alias("#rows", ["#value".to_owned()]);
                let tables = &[derived(query.clone(), Some(alias))];
                let sql = r##"SELECT "#value" AS v FROM "$1""##;
                Template { exprs: &[], tables }.query(sql)?
            }
        };
        let refuse = || unsupported("here, a subquery of this form");
        let select = query.body.as_select().ok_or_else(refuse)?;
        match select.projection.first() {
            Some(SelectItem::ExprWithAlias { expr, .. }) => Ok(Rows {
                column: expr.clone(),
                width: select.projection.len(),
                is_correlated,
                select: select.clone(),
                query: query.clone(),
            }),
            _ => Err(refuse()),
        }
    }

    /// `value` with each of its columns qualified, so that it means the same inside `rows`.
    fn outer_value(&self, value: &Expr, rows: &Rows) -> Result<Expr> {
        if rows.width != 1 {
            return Err(unsupported("IN with a subquery of several columns"));
        }
        let mut value = value.clone();
        let mut visitor = Qualify {
            scopes: &self.scopes,
            rows,
            subqueries: 0,
            parameters: Vec::new(),
        };
        match value.visit(&mut visitor) {
            ControlFlow::Continue(()) => Ok(value),
            ControlFlow::Break(what) => Err(unsupported(what)),
        }
    }
}

/// Stops with what it cannot move into `rows`.
struct Qualify<'a> {
    scopes: &'a [Scope],
    rows: &'a Rows,
    /// How many subqueries the visit is inside.
    subqueries: usize,
    /// Of each lambda that the visit is inside.
    parameters: Vec<Vec<String>>,
}

impl VisitorMut for Qualify<'_> {
    type Break = &'static str;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.subqueries += 1;
        match self.rows.is_correlated {
            true => ControlFlow::Break("here, looking for a subquery's value in a correlated one"),
            false => ControlFlow::Continue(()),
        }
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        if let Expr::Lambda(lambda) = expr {
            let names = lambda.params.iter().map(|it| it.name.value.clone());
            self.parameters.push(names.collect());
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        let path = match &*expr {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(path) => path.as_slice(),
            Expr::Lambda(_) => {
                self.parameters.pop();
                return ControlFlow::Continue(());
            }
            _ => return ControlFlow::Continue(()),
        };
        if self.subqueries > 0 || self.parameters.iter().any(|it| it.contains(&path[0].value)) {
            return ControlFlow::Continue(());
        }
        let found = self.scopes.iter().rev().find_map(|scope| match path {
            [table, column, fields @ ..]
                if let Some((_, columns)) = scope.table(&table.value)
                    && columns.iter().any(|it| it.name == column.value) =>
            {
                Some((Expr::CompoundIdentifier(path[..2].to_vec()), fields))
            }
            _ => Some((scope.column(&path[0].value).ok()??.expr(), &path[1..])),
        });
        match found {
            Some((Expr::CompoundIdentifier(path), _))
                if self.rows.may_have_table(&path[0].value) =>
            {
                return ControlFlow::Break(
                    "here, a correlated subquery with a table of the same name as an outer one",
                );
            }
            // DataFusion finds no field in the name of an outer column.
            Some((column, fields)) => *expr = with_fields(column, fields),
            None => {}
        }
        ControlFlow::Continue(())
    }
}

/// A subquery that only filters and projects.
struct Rows {
    query: Query,
    select: Select,
    /// The first that it selects.
    column: Expr,
    width: usize,
    is_correlated: bool,
}

impl Rows {
    fn select(&self, expr: Expr, condition: Option<Expr>) -> Box<Query> {
        let conditions = self.select.selection.clone().into_iter().chain(condition);
        let select = Select {
            distinct: None,
            projection: vec![SelectItem::ExprWithAlias {
                expr,
                alias: quoted("#result"),
            }],
            selection: conditions.reduce(|a, b| binary(a, BinaryOperator::And, b)),
            ..self.select.clone()
        };
        Box::new(Query {
            body: Box::new(SetExpr::Select(Box::new(select))),
            order_by: None,
            ..self.query.clone()
        })
    }

    fn may_have_table(&self, table: &str) -> bool {
        let mut joined = self.select.from.iter().flat_map(|from| {
            [&from.relation]
                .into_iter()
                .chain(from.joins.iter().map(|join| &join.relation))
        });
        joined.any(|factor| match factor {
            TableFactor::Table {
                alias: Some(alias), ..
            }
            | TableFactor::Derived {
                alias: Some(alias), ..
            }
            | TableFactor::UNNEST {
                alias: Some(alias), ..
            } => same_name(&alias.name.value, table),
            TableFactor::Table { name, .. } => same_name(&plain_name(name), table),
            _ => true,
        })
    }
}
