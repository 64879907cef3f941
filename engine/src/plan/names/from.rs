//! The columns that a FROM clause offers.
//!
//! USING and NATURAL become ON here: their columns may differ in case, and DataFusion does not
//! give the merged column of an outer join the value of the side that has one.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArguments, Join, JoinConstraint, JoinOperator,
    ObjectName, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins, Value,
    visit_expressions,
};
use trawl_options::redact_url;

use super::expressions::Aliases;
use super::scope::{Column, Output, Scope, Side, find, rename};
use super::{Resolver, plain_name, reshape};
use crate::error::unsupported;
use crate::statement::{binary, call, is_series, quoted, relation_name, same_name, table_alias};
use crate::{Error, Result};

impl Resolver<'_> {
    pub(super) fn tables_of(&mut self, from: &mut [TableWithJoins]) -> Result<Scope> {
        let mut scope = Scope::default();
        let outer = std::mem::replace(&mut self.own_scopes, self.scopes.len());
        for table in from {
            let joined = self.within(&mut scope, |resolver| resolver.joined(table))?;
            scope.append(joined);
        }
        self.own_scopes = outer;
        Ok(scope)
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
                self.within(&mut both, |resolver| {
                    resolver.condition(condition, Aliases::None)
                })?;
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

    pub(super) fn table(&mut self, factor: &mut TableFactor) -> Result<Scope> {
        let outputs = |columns: Vec<Column>| columns.into_iter().map(Output::of).collect();
        let (outputs, alias): (Vec<Output>, _) = match factor {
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
                    reshape::sample(factor, table)?;
                    return Ok(Scope::of_table(table.clone(), columns.clone()));
                }
                (outputs(columns.clone()), alias)
            }
            TableFactor::Table { name, .. } if is_series(&plain_name(name)) => {
                self.series(factor)?
            }
            TableFactor::UNNEST {
                array_exprs, alias, ..
            } => {
                let (_, reach) =
                    self.watching(|resolver| resolver.expressions(array_exprs, Aliases::None))?;
                self.resolved.has_lateral |= reach.is_some();
                let width = array_exprs.len();
                (self.function_columns("unnest", width, alias), alias)
            }
            TableFactor::Derived {
                subquery,
                alias,
                lateral,
                ..
            } => {
                let (outputs, reach) = self.watching(|resolver| resolver.query(subquery))?;
                // The word LATERAL is optional.
                *lateral |= reach.is_some_and(|level| level >= self.own_scopes);
                self.resolved.has_lateral |= *lateral;
                (outputs, alias)
            }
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
                let columns = scope.visible.into_iter().map(|v| v.column).collect();
                (outputs(columns), alias)
            }
            TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
                let outputs = self.pivot(factor)?;
                let TableFactor::Derived { alias, .. } = factor else {
                    return Err(Error::bug("a pivot did not become a subquery"));
                };
                (outputs, alias)
            }
            _ => return Ok(Scope::default()),
        };
        let alias = self.ensure_alias(alias);
        let (name, columns) = (alias.name.value.clone(), rename(outputs, alias));
        reshape::sample(factor, &name)?;
        Ok(Scope::of_table(name, columns))
    }

    /// A table function takes only constants, so a series with other bounds is made as a list.
    fn series<'a>(
        &mut self,
        factor: &'a mut TableFactor,
    ) -> Result<(Vec<Output>, &'a mut Option<TableAlias>)> {
        let mut outputs = Vec::new();
        if let TableFactor::Table {
            name,
            alias,
            args: Some(given),
            ..
        } = factor
        {
            let function = plain_name(name);
            outputs = self.function_columns(&function, 1, alias);
            let find_variable = |expr: &Expr| match expr {
                Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Subquery(_) => {
                    ControlFlow::Break(())
                }
                _ => ControlFlow::Continue(()),
            };
            if visit_expressions(&given.args, find_variable).is_break() {
                let mut list = call(&function, []);
                if let Expr::Function(Function {
                    args: FunctionArguments::List(own),
                    ..
                }) = &mut list
                {
                    own.args = std::mem::take(&mut given.args);
                }
                let (_, reach) = self.watching(|it| it.expressions(&mut list, Aliases::None))?;
                self.resolved.has_lateral |= reach.is_some();
                *factor = TableFactor::UNNEST {
                    array_exprs: vec![list],
                    alias: alias.take(),
                    with_offset: false,
                    with_offset_alias: None,
                    with_ordinality: false,
                };
            }
        }
        match factor {
            TableFactor::Table { alias, .. } | TableFactor::UNNEST { alias, .. } => {
                Ok((outputs, alias))
            }
            _ => Err(Error::bug("a series is not a table function")),
        }
    }

    fn ensure_alias<'a>(&mut self, alias: &'a mut Option<TableAlias>) -> &'a mut TableAlias {
        alias.get_or_insert_with(|| {
            self.next_unnamed += 1;
            table_alias(&relation_name(self.next_unnamed), [])
        })
    }

    /// A table function's columns are named after it, or the only one after its alias.
    fn function_columns(
        &mut self,
        function: &str,
        width: usize,
        alias: &mut Option<TableAlias>,
    ) -> Vec<Output> {
        let name = |n| match n {
            0 => function.to_owned(),
            _ => format!("{function}_{n}"),
        };
        let mut columns: Vec<_> = (0..width).map(|n| Column::named(name(n))).collect();
        if let (Some(alias), [only]) = (&alias, &mut columns[..])
            && alias.columns.is_empty()
        {
            only.synonym = Some(std::mem::replace(&mut only.name, alias.name.value.clone()));
        }
        let alias = self.ensure_alias(alias);
        if let ([], [first, ..]) = (&alias.columns[..], &columns[..]) {
            (alias.columns).push(TableAliasColumnDef::from_name(&first.name));
        }
        columns.into_iter().map(Output::of).collect()
    }
}
