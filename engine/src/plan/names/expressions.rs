//! Finds what the names in an expression mean.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, Ident, OneOrManyWithParens, Query, VisitMut, VisitorMut,
};

use super::scope::{Column, Output, Scope, find_column, find_field, find_output};
use super::{Resolver, plain_name};
use crate::statement::{flow, place, quoted, string};
use crate::{Error, Result};

/// The results that a name may mean, if no table has such a column.
#[derive(Clone, Copy)]
pub(super) enum Aliases<'a> {
    None,
    /// DataFusion looks behind an alias in this clause.
    Known(&'a [Output]),
    /// It does not, so the alias is replaced by its expression, which is one of these.
    Replaced(&'a [Output], &'a [Expr]),
}

impl Resolver<'_> {
    /// Resolves the names under `node`.
    pub(super) fn expressions(&mut self, node: &mut impl VisitMut, aliases: Aliases) -> Result<()> {
        self.visit(node, aliases, false)
    }

    /// DataFusion plans EXISTS only where the rows are being filtered.
    pub(super) fn visit(
        &mut self,
        node: &mut impl VisitMut,
        aliases: Aliases,
        is_filter: bool,
    ) -> Result<()> {
        let mut visitor = Expressions {
            resolver: self,
            aliases,
            is_filter,
            subqueries: 0,
            is_correlated: false,
        };
        node.visit(&mut visitor).break_value().map_or(Ok(()), Err)
    }

    /// If `expr` is a name that matches, respells it and returns what it names.
    pub(super) fn name(&mut self, expr: &mut Expr, aliases: Aliases) -> Result<Option<Column>> {
        let path = match expr {
            Expr::Identifier(name) => std::slice::from_mut(name),
            Expr::CompoundIdentifier(path) => path.as_mut_slice(),
            _ => return Ok(None),
        };
        let at = path.first().and_then(|first| place(first.span));
        for (level, scope) in self.scopes.iter().enumerate().rev() {
            if let [table_name, column_name, fields @ ..] = path
                && let Some((table, columns)) = scope.table(&table_name.value)
                && let Some(column) = find_column(columns, &column_name.value, |c| c)
            {
                let found = field_of(column.called(&column_name.value), fields);
                (*table_name, *column_name) = (quoted(table), quoted(&column.name));
                if level + 1 < self.scopes.len() && !fields.is_empty() {
                    // DataFusion finds no field in the name of an outer column.
                    let column = vec![table_name.clone(), column_name.clone()];
                    *expr = with_fields(Expr::CompoundIdentifier(column), fields);
                }
                self.reach = self.reach.min(level);
                return Ok(Some(found));
            }
            let [name, fields @ ..] = path else { break };
            if let Some(visible) = scope.column(&name.value).map_err(|e| e.with_place(at))? {
                let found = field_of(visible.column.called(&name.value), fields);
                *name = quoted(&visible.column.name);
                if visible.is_merged() && fields.is_empty() {
                    *expr = visible.expr();
                } else if level + 1 < self.scopes.len() && !fields.is_empty() {
                    *expr = with_fields(Expr::Identifier(name.clone()), fields);
                }
                self.reach = self.reach.min(level);
                return Ok(Some(found));
            }
            if level + 1 == self.scopes.len()
                && let Aliases::Known(outputs) | Aliases::Replaced(outputs, _) = aliases
                && let Some(index) = find_output(outputs, &name.value)
            {
                let column = Column {
                    name: outputs[index].heading.clone(),
                    ..outputs[index].column.clone()
                };
                let found = field_of(column, fields);
                match aliases {
                    Aliases::Replaced(_, selected) => {
                        let value = self.reuse(&selected[index], &name.value);
                        *expr = with_fields(value.map_err(|e| e.with_place(at))?, fields);
                    }
                    _ => *name = quoted(&outputs[index].planned),
                }
                return Ok(Some(found));
            }
        }
        // DataFusion would take `a.t.x` for a column of any table `t`, whatever `a` is.
        if path.len() > 2 {
            let message = format!(
                "column {} does not exist; if two tables have one name, give each an alias",
                plain_name(&path.to_vec().into())
            );
            return Err(Error::invalid(message).with_place(at));
        }
        self.resolved.unmatched.push(path.to_vec());
        Ok(None)
    }

    fn reuse(&mut self, expr: &Expr, alias: &str) -> Result<Expr> {
        let shape = self.shape(expr);
        if shape.is_volatile {
            return Err(Error::invalid(format!(
                "{alias} would have another value each time it is used; compute it in a subquery"
            )));
        }
        self.count_copy(&shape)?;
        self.count_growth(&shape)?;
        Ok(expr.clone())
    }
}

pub(super) fn with_fields(root: Expr, fields: &[Ident]) -> Expr {
    let access = |field: &Ident| AccessExpr::Dot(string(&field.value));
    match fields {
        [] => root,
        _ => Expr::CompoundFieldAccess {
            root: Box::new(Expr::Nested(Box::new(root))),
            access_chain: fields.iter().map(access).collect(),
        },
    }
}

fn field_of(column: Column, path: &[Ident]) -> Column {
    path.iter().fold(column, |parent, name| {
        let field = (parent.field.as_ref()).and_then(|f| find_field(f.data_type(), &name.value));
        field.map_or_else(|| Column::named(&name.value), Column::of_field)
    })
}

struct Expressions<'a, 'b> {
    resolver: &'a mut Resolver<'b>,
    aliases: Aliases<'a>,
    is_filter: bool,
    /// How many subqueries the visit is inside. The resolver has been through those already.
    subqueries: usize,
    /// Of the last subquery.
    is_correlated: bool,
}

impl VisitorMut for Expressions<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.subqueries += 1;
        match self.subqueries {
            1 => flow((self.resolver.subquery(query)).map(|is_it| self.is_correlated = is_it)),
            _ => ControlFlow::Continue(()),
        }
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
            let scope = Scope::of_table(String::new(), parameters.collect());
            self.resolver.scopes.push(scope);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(match expr {
            Expr::Lambda(_) => {
                self.resolver.scopes.pop();
                Ok(())
            }
            _ if self.subqueries > 0 => Ok(()),
            Expr::Exists { .. } if self.is_filter => Ok(()),
            Expr::Exists { .. } | Expr::InSubquery { .. } => {
                self.resolver.test_as_value(expr, self.is_correlated)
            }
            _ => self.resolver.name(expr, self.aliases).map(drop),
        })
    }
}
