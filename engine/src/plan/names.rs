//! Respells every name in a query as its file, alias or CTE spells it, since DataFusion only
//! matches exactly. A name that matches nothing is left for DataFusion to report.
//!
//! USING and NATURAL become ON here: their columns may differ in case, and DataFusion does not
//! give the merged column of an outer join the value of the side that has one.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart,
    OneOrManyWithParens, OrderByExpr, OrderByKind, Query, Select, SelectItem, SetExpr,
    SetQuantifier, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins, Value, VisitMut,
    VisitorMut,
};
use trawl_options::redact_url;

use super::scope::{Column, Scope, Side, find, find_field};
use super::select_list;
use crate::error::unsupported;
use crate::statement::{binary, is_series, number, quoted, relation_name, same_name};
use crate::{Error, Result};

pub(super) fn resolve(query: &mut Query, relations: &[Arc<dyn TableProvider>]) -> Result<()> {
    let tables = relations.iter().enumerate().map(|(index, relation)| {
        let column = |field: &FieldRef| Column {
            name: field.name().clone(),
            field: Some(field.clone()),
        };
        (
            relation_name(index),
            relation.schema().fields().iter().map(column).collect(),
        )
    });
    let mut resolver = Resolver {
        tables: tables.collect(),
        scopes: Vec::new(),
        next_unnamed: relations.len(),
    };
    resolver.query(query).map(drop)
}

pub(super) struct Resolver {
    /// Relations, then the CTEs in reach, innermost last.
    tables: Vec<(String, Vec<Column>)>,
    /// The FROM clauses in reach, innermost last.
    scopes: Vec<Scope>,
    next_unnamed: usize,
}

impl Resolver {
    /// Returns the query's result columns, as do the functions below.
    fn query(&mut self, query: &mut Query) -> Result<Vec<Column>> {
        let outer_tables = self.tables.len();
        if let Some(with) = &mut query.with {
            for cte in &mut with.cte_tables {
                let name = cte.alias.name.value.clone();
                if with.recursive
                    && let SetExpr::SetOperation { left, .. } = &*cte.query.body
                {
                    let mut first_term = Query {
                        body: left.clone(),
                        order_by: None,
                        ..(*cte.query).clone()
                    };
                    let columns = self.query(&mut first_term)?;
                    self.tables
                        .push((name.clone(), rename(columns, &mut cte.alias)));
                }
                let columns = self.query(&mut cte.query)?;
                self.tables.push((name, rename(columns, &mut cte.alias)));
            }
        }
        let (columns, scope) = match &mut *query.body {
            SetExpr::Select(select) => self.select(select)?,
            body => (self.body(body)?, Scope::default()),
        };
        self.scopes.push(scope);
        if let Some(order_by) = &mut query.order_by {
            let selected = query
                .body
                .as_select()
                .map_or(&[][..], |select| &select.projection);
            self.order_by(&mut order_by.kind, selected, &columns)?;
        }
        self.scopes.pop();
        self.expressions(&mut query.limit_clause, &[])?;
        self.tables.truncate(outer_tables);
        Ok(columns)
    }

    fn order_by(
        &mut self,
        order_by: &mut OrderByKind,
        selected: &[SelectItem],
        results: &[Column],
    ) -> Result<()> {
        match order_by {
            OrderByKind::All(options) => {
                let key = |position| OrderByExpr {
                    expr: number(position),
                    options: *options,
                    with_fill: None,
                };
                *order_by = OrderByKind::Expressions((1..=results.len()).map(key).collect());
                Ok(())
            }
            OrderByKind::Expressions(keys) => keys.iter_mut().try_for_each(|key| {
                // Alone, a name means a result column before it means a table's.
                if let Expr::Identifier(name) = &mut key.expr
                    && let Some(result) = find(results, &name.value, |column| &column.name)
                {
                    *name = quoted(&result.name);
                    return Ok(());
                }
                self.expressions(&mut key.expr, results)?;
// Under DISTINCT, DataFusion does not look behind an alias for the same expression.
let is_key = |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { expr, .. } if *expr == key.expr);
if !matches!(key.expr, Expr::Value(_)) && let Some(index) = selected.iter().position(is_key) {
key.expr = number(index + 1);
}
Ok(())
}),
        }
    }

    fn body(&mut self, body: &mut SetExpr) -> Result<Vec<Column>> {
        match body {
            SetExpr::Select(select) => Ok(self.select(select)?.0),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation {
                left,
                right,
                set_quantifier,
                ..
            } => {
                let (mut columns, right) = (self.body(left)?, self.body(right)?);
                if matches!(
                    set_quantifier,
                    SetQuantifier::ByName
                        | SetQuantifier::AllByName
                        | SetQuantifier::DistinctByName
                ) {
                    for column in right {
                        match find(&columns, &column.name, |c| &c.name) {
                            None => columns.push(column),
                            Some(left) if left.name == column.name => {}
                            Some(left) => {
                                return Err(Error::invalid(format!(
                                    "UNION BY NAME needs one spelling of {} and {}; give one an alias",
                                    left.name, column.name
                                )));
                            }
                        }
                    }
                }
                Ok(columns)
            }
            SetExpr::Values(values) => {
                self.expressions(values, &[])?;
                let width = values.rows.first().map_or(0, |row| row.len());
                Ok((1..=width)
                    .map(|n| Column::named(format!("column{n}")))
                    .collect())
            }
            _ => Ok(Vec::new()),
        }
    }

    fn select(&mut self, select: &mut Select) -> Result<(Vec<Column>, Scope)> {
        let mut scope = Scope::default();
        for table in &mut select.from {
            let joined = self.within(&mut scope, |resolver| resolver.joined(table))?;
            scope.append(joined);
        }
        let columns = self.within(&mut scope, |resolver| {
            let columns = select_list::resolve(resolver, &mut select.projection)?;
            resolver.expressions(&mut select.selection, &[])?;
            resolver.expressions(&mut select.named_window, &[])?;
            resolver.expressions(&mut select.distinct, &columns)?;
            resolver.expressions(&mut select.group_by, &columns)?;
            resolver.expressions(&mut select.having, &columns)?;
            resolver.expressions(&mut select.qualify, &columns)?;
            Ok(columns)
        })?;
        Ok((columns, scope))
    }

    fn within<T>(
        &mut self,
        scope: &mut Scope,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.scopes.push(std::mem::take(scope));
        let result = work(self);
        *scope = self.scopes.pop().unwrap_or_default();
        result
    }

    fn joined(&mut self, table: &mut TableWithJoins) -> Result<Scope> {
        let mut scope = self.table(&mut table.relation)?;
        for join in &mut table.joins {
            let right = self.within(&mut scope, |resolver| resolver.table(&mut join.relation))?;
            self.join(&mut scope, right, join)?;
        }
        Ok(scope)
    }

    fn join(&mut self, left: &mut Scope, mut right: Scope, join: &mut Join) -> Result<()> {
        use JoinOperator::*;
        join.join_operator = match std::mem::replace(&mut join.join_operator, CrossApply) {
            Semi(constraint) => LeftSemi(constraint),
            Anti(constraint) => LeftAnti(constraint),
            other => other,
        };
        let (constraint, side, keeps_right) = match &mut join.join_operator {
            CrossJoin(JoinConstraint::None) => {
                left.append(right);
                return Ok(());
            }
            Join(on) | Inner(on) | Left(on) | LeftOuter(on) => (on, Side::Left, true),
            Right(on) | RightOuter(on) => (on, Side::Right, true),
            FullOuter(on) => (on, Side::Either, true),
            LeftSemi(on) | LeftAnti(on) => (on, Side::Left, false),
            _ => return Err(unsupported("this kind of join")),
        };
        let shared: Vec<String> = match constraint {
            // Also how `a POSITIONAL JOIN b` parses.
            JoinConstraint::None => {
                return Err(Error::invalid(
                    "JOIN needs ON or USING; for every pair of rows, write CROSS JOIN",
                ));
            }
            JoinConstraint::On(condition) => {
                let mut both = left.clone();
                both.append(right.clone());
                self.within(&mut both, |resolver| resolver.expressions(condition, &[]))?;
                Vec::new()
            }
            JoinConstraint::Using(names) => names.iter().map(plain_name).collect(),
            JoinConstraint::Natural => (left.visible.iter().map(|v| v.column.name.clone()))
                .filter(|name| {
                    right
                        .visible
                        .iter()
                        .any(|v| same_name(&v.column.name, name))
                })
                .collect(),
        };
        if !matches!(constraint, JoinConstraint::On(_)) {
            let equalities = shared.iter().map(|name| left.merge(&mut right, name, side));
            let condition = (equalities.collect::<Result<Vec<_>>>()?.into_iter())
                .reduce(|a, b| binary(a, BinaryOperator::And, b));
            *constraint =
                JoinConstraint::On(condition.unwrap_or(Expr::value(Value::Boolean(true))));
        }
        if keeps_right {
            left.append(right);
        }
        Ok(())
    }

    fn table(&mut self, factor: &mut TableFactor) -> Result<Scope> {
        let (columns, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                ..
            } => {
                let written = plain_name(name);
                let Some((table, columns)) = find(self.tables.iter().rev(), &written, |t| &t.0)
                else {
                    return Err(Error::invalid(format!(
                        "table {} does not exist; to read files, write their path in single quotes",
                        redact_url(&written)
                    )));
                };
                *name = ObjectName::from(vec![quoted(table)]);
                if alias.is_none() {
                    return Ok(Scope::of_table(table.clone(), columns.clone()));
                }
                (columns.clone(), alias)
            }
            TableFactor::Table { name, alias, .. } if is_series(&plain_name(name)) => {
                (self.function_columns(&plain_name(name), 1, alias), alias)
            }
            TableFactor::UNNEST {
                array_exprs, alias, ..
            } => {
                self.expressions(array_exprs, &[])?;
                (
                    self.function_columns("unnest", array_exprs.len(), alias),
                    alias,
                )
            }
            TableFactor::Derived {
                subquery, alias, ..
            } => (self.query(subquery)?, alias),
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                let scope = self.joined(table_with_joins)?;
                if alias.is_none() {
                    return Ok(scope);
                }
                if scope.visible.iter().any(|column| column.is_merged()) {
                    return Err(unsupported("an alias for a join that has USING"));
                }
                (scope.visible.into_iter().map(|v| v.column).collect(), alias)
            }
            _ => return Ok(Scope::default()),
        };
        let alias = self.ensure_alias(alias);
        Ok(Scope::of_table(
            alias.name.value.clone(),
            rename(columns, alias),
        ))
    }

    fn ensure_alias<'a>(&mut self, alias: &'a mut Option<TableAlias>) -> &'a mut TableAlias {
        alias.get_or_insert_with(|| {
            self.next_unnamed += 1;
            let name = quoted(relation_name(self.next_unnamed));
            TableAlias {
                explicit: true,
                name,
                columns: Vec::new(),
                at: None,
            }
        })
    }

    /// A table function's columns are named after it, as in DuckDB.
    fn function_columns(
        &mut self,
        function: &str,
        width: usize,
        alias: &mut Option<TableAlias>,
    ) -> Vec<Column> {
        let name = |n| {
            if n == 0 {
                function.to_owned()
            } else {
                format!("{function}_{n}")
            }
        };
        let alias = self.ensure_alias(alias);
        if alias.columns.is_empty() {
            alias.columns.push(TableAliasColumnDef::from_name(function));
        }
        (0..width).map(|n| Column::named(name(n))).collect()
    }

    pub(super) fn scope(&self) -> Option<&Scope> {
        self.scopes.last()
    }

    /// Resolves the names under `node`. One that no table has may be among `results`.
    pub(super) fn expressions(
        &mut self,
        node: &mut impl VisitMut,
        results: &[Column],
    ) -> Result<()> {
        let mut visitor = Expressions {
            resolver: self,
            results,
            subqueries: 0,
        };
        node.visit(&mut visitor).break_value().map_or(Ok(()), Err)
    }

    /// If `expr` is a name that matches, respells it and returns what it names.
    pub(super) fn name(&self, expr: &mut Expr, results: &[Column]) -> Result<Option<Column>> {
        let path = match expr {
            Expr::Identifier(name) => std::slice::from_mut(name),
            Expr::CompoundIdentifier(path) => path.as_mut_slice(),
            _ => return Ok(None),
        };
        for (distance, scope) in self.scopes.iter().rev().enumerate() {
            if let [table_name, column_name, fields @ ..] = path
                && let Some((table, columns)) = scope.table(&table_name.value)
                && let Some(column) = find(columns, &column_name.value, |c| &c.name)
            {
                (*table_name, *column_name) = (quoted(table), quoted(&column.name));
                return Ok(Some(field_of(column, fields)));
            }
            let [name, fields @ ..] = path else { break };
            if let Some(visible) = scope.column(&name.value)? {
                *name = quoted(&visible.column.name);
                let column = field_of(&visible.column, fields);
                if visible.is_merged() && fields.is_empty() {
                    *expr = visible.expr();
                }
                return Ok(Some(column));
            }
            if distance == 0
                && let Some(result) = find(results, &name.value, |c| &c.name)
            {
                *name = quoted(&result.name);
                return Ok(Some(field_of(result, fields)));
            }
        }
        // DataFusion would take `a.t.x` for a column of any table `t`, whatever `a` is.
        if path.len() > 2 {
            return Err(Error::invalid(format!(
                "column {} does not exist; if two tables have one name, give each an alias",
                plain_name(&path.to_vec().into())
            )));
        }
        Ok(None)
    }
}

pub(super) fn plain_name(name: &ObjectName) -> String {
    let part = |part: &ObjectNamePart| {
        part.as_ident()
            .map_or_else(|| part.to_string(), |i| i.value.clone())
    };
    name.0.iter().map(part).collect::<Vec<_>>().join(".")
}

fn field_of(column: &Column, path: &[Ident]) -> Column {
    path.iter().fold(column.clone(), |parent, name| {
        let field = parent
            .field
            .as_ref()
            .and_then(|f| find_field(f.data_type(), &name.value));
        Column {
            name: field.map_or(&name.value, |f| f.name()).clone(),
            field: field.cloned(),
        }
    })
}

/// Applies the names in `t(a, b)`, and completes the list, since DataFusion wants all or none.
fn rename(mut columns: Vec<Column>, alias: &mut TableAlias) -> Vec<Column> {
    let given = alias.columns.len();
    if given > 0 {
        alias.columns.extend(
            columns
                .iter()
                .skip(given)
                .map(|c| TableAliasColumnDef::from_name(&c.name)),
        );
        columns.resize(alias.columns.len(), Column::named(""));
        for (column, name) in columns.iter_mut().zip(&alias.columns) {
            column.name = name.name.value.clone();
        }
    }
    columns
}

struct Expressions<'a> {
    resolver: &'a mut Resolver,
    results: &'a [Column],
    /// How many subqueries the visit is inside. The resolver has been through those already.
    subqueries: usize,
}

impl VisitorMut for Expressions<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.subqueries += 1;
        if self.subqueries == 1
            && let Err(error) = self.resolver.query(query)
        {
            return ControlFlow::Break(error);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Lambda(lambda) = expr {
            let parameters = match &mut lambda.params {
                OneOrManyWithParens::One(parameter) => std::slice::from_mut(parameter),
                OneOrManyWithParens::Many(parameters) => parameters,
            };
            // DataFusion lowers the case of a parameter that is not quoted.
            let parameters = parameters.iter_mut().map(|parameter| {
                parameter.name = quoted(&parameter.name.value);
                Column::named(&parameter.name.value)
            });
            self.resolver
                .scopes
                .push(Scope::of_table(String::new(), parameters.collect()));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Lambda(_) = expr {
            self.resolver.scopes.pop();
        } else if self.subqueries == 0
            && let Err(error) = self.resolver.name(expr, self.results)
        {
            return ControlFlow::Break(error);
        }
        ControlFlow::Continue(())
    }
}
