//! Respells every name in a query as its file, alias or CTE spells it, since DataFusion only
//! matches exactly, and writes out the forms that need to know a table's columns.
//!
//! - `from` gives a FROM clause its `scope`; `reshape` has the tables that are queries in disguise.
//! - `select_list` and `star` name the results, and `clauses` resolves what may refer to them.
//! - `expressions` finds what each name means; `subquery` and `set_operation` mend their NULLs and counts.

mod clauses;
mod expressions;
mod from;
mod reshape;
mod scope;
mod select_list;
mod set_operation;
mod shape;
mod star;
mod subquery;

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName, ObjectNamePart, Query, SetExpr};

use self::expressions::Aliases;
pub(super) use self::scope::find_field;
use self::scope::{Column, Output, Scope, rename};
use crate::statement::{place, relation_name};
use crate::{Error, Result};

/// What planning needs to know of a resolved query.
#[derive(Default)]
pub(super) struct Resolved {
    /// The names of the result's columns, if the plan will give them others.
    pub headings: Option<Vec<String>>,
    /// The names that matched nothing, which are left for DataFusion to report.
    pub unmatched: Vec<Vec<Ident>>,
    /// Whether a table in FROM uses the columns of those before it.
    pub has_lateral: bool,
    /// Whether a subquery in an expression uses the columns of a query around it.
    pub has_correlation: bool,
    pub has_cte: bool,
    /// How many of its queries have an ORDER BY.
    pub sorts: usize,
    /// How many levels deeper than its text the tree may have become.
    pub grown: usize,
}

/// `depth` is that of the text.
pub(super) fn resolve(
    query: &mut Query,
    relations: &[Arc<dyn TableProvider>],
    state: &SessionState,
    depth: usize,
) -> Result<Resolved> {
    let tables = relations.iter().enumerate().map(|(index, relation)| {
        let column = |field: &FieldRef| Column::of_field(field);
        let columns = relation.schema().fields().iter().map(column).collect();
        (relation_name(index), columns)
    });
    let mut resolver = Resolver {
        state,
        depth,
        tables: tables.collect(),
        scopes: Vec::new(),
        own_scopes: 0,
        next_unnamed: relations.len(),
        reach: usize::MAX,
        copied: 0,
        resolved: Resolved::default(),
    };
    let outputs = resolver.query(query)?;
    if outputs
        .iter()
        .any(|output| output.planned != output.heading)
    {
        let headings = outputs.into_iter().map(|output| output.heading);
        resolver.resolved.headings = Some(headings.collect());
    }
    Ok(resolver.resolved)
}

struct Resolver<'a> {
    state: &'a SessionState,
    depth: usize,
    /// Relations, then the CTEs in reach, innermost last.
    tables: Vec<(String, Vec<Column>)>,
    /// The FROM clauses in reach, innermost last.
    scopes: Vec<Scope>,
    /// The first of `scopes` that holds earlier tables of the FROM clause being read.
    own_scopes: usize,
    next_unnamed: usize,
    /// The outermost of `scopes` in which a name has been found.
    reach: usize,
    /// How many expressions have been copied.
    copied: usize,
    resolved: Resolved,
}

impl Resolver<'_> {
    fn query(&mut self, query: &mut Query) -> Result<Vec<Output>> {
        let outer_tables = self.tables.len();
        self.resolved.sorts += usize::from(query.order_by.is_some());
        if let Some(with) = &mut query.with {
            self.resolved.has_cte = true;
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
                    let outputs = self.query(&mut first_term)?;
                    (self.tables).push((name.clone(), rename(outputs, &mut cte.alias)));
                }
                let outputs = self.query(&mut cte.query)?;
                self.tables.push((name, rename(outputs, &mut cte.alias)));
            }
        }
        let outputs = match &mut *query.body {
            SetExpr::Select(select) => self.select(select, query.order_by.as_mut())?,
            body => {
                let outputs = self.body(body)?;
                if let Some(order_by) = &mut query.order_by {
                    let known = self.resolved.unmatched.len();
                    self.within(&mut Scope::default(), |resolver| {
                        resolver.order_by(order_by, &[], &outputs)
                    })?;
                    // DataFusion would add the column to one side.
                    if let SetExpr::SetOperation { op, .. } = body
                        && let Some([.., name]) =
                            self.resolved.unmatched.get(known).map(Vec::as_slice)
                    {
                        let message = format!(
                            "column {} does not exist in the result of the {op}",
                            name.value
                        );
                        return Err(Error::invalid(message).with_place(place(name.span)));
                    }
                }
                outputs
            }
        };
        self.expressions(&mut query.limit_clause, Aliases::None)?;
        self.tables.truncate(outer_tables);
        Ok(outputs)
    }

    fn body(&mut self, body: &mut SetExpr) -> Result<Vec<Output>> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { .. } => self.set_operation(body),
            SetExpr::Values(values) => {
                self.expressions(values, Aliases::None)?;
                let width = values.rows.first().map_or(0, |row| row.len());
                let output = |at: usize| {
                    let planned = format!("column{}", at + 1);
                    let mut column = Column::named(format!("col{at}"));
                    column.synonym = Some(planned.clone());
                    Output {
                        planned,
                        ..Output::of(column)
                    }
                };
                Ok((0..width).map(output).collect())
            }
            _ => Ok(Vec::new()),
        }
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

    /// Also returns the outermost of the present scopes whose columns `work` used, if it used any.
    fn watching<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Option<usize>)> {
        let before = std::mem::replace(&mut self.reach, usize::MAX);
        let result = work(self)?;
        let reach = Some(self.reach).filter(|reach| *reach < self.scopes.len());
        self.reach = self.reach.min(before);
        Ok((result, reach))
    }
}

fn plain_name(name: &ObjectName) -> String {
    let part = |part: &ObjectNamePart| {
        part.as_ident()
            .map_or_else(|| part.to_string(), |i| i.value.clone())
    };
    name.0.iter().map(part).collect::<Vec<_>>().join(".")
}
