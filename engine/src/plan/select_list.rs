//! The names in a select list, and the columns that its `*` stands for.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::names::{Resolver, plain_name};
use super::scope::{Column, Scope, Visible, find};
use crate::error::unsupported;
use crate::statement::{quoted, same_name};
use crate::{Error, Result};

/// Resolves `items`, expanding each `*`, and returns the result's columns.
pub(super) fn resolve(resolver: &mut Resolver, items: &mut Vec<SelectItem>) -> Result<Vec<Column>> {
    let mut results = Vec::new();
    let mut headings = Headings::default();
    for item in std::mem::take(items) {
        let is_alias = matches!(item, SelectItem::ExprWithAlias { .. });
        let selected = match item {
            SelectItem::UnnamedExpr(mut expr) => match resolver.name(&mut expr, &[])? {
                Some(column) => vec![(expr, column)],
                None => {
                    items.push(SelectItem::UnnamedExpr(expr));
                    continue;
                }
            },
            SelectItem::ExprWithAlias { mut expr, alias } => {
                resolver.expressions(&mut expr, &[])?;
                vec![(expr, Column::named(alias.value))]
            }
            SelectItem::Wildcard(options) => {
                let columns = resolver
                    .scope()
                    .map(|scope| scope.visible.clone())
                    .unwrap_or_default();
                expand(resolver, columns, options)?
            }
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => {
                let name = plain_name(&name);
                let table = resolver
                    .scope()
                    .and_then(|scope| scope.table(&name))
                    .cloned();
                let (table, columns) = table
                    .ok_or_else(|| Error::invalid(format!("{name}.* names no table in FROM")))?;
                expand(resolver, Scope::of_table(table, columns).visible, options)?
            }
            _ => return Err(unsupported("this kind of select item")),
        };
        for (expr, mut column) in selected {
            headings.add(&mut column.name, &expr, is_alias);
            items.push(SelectItem::ExprWithAlias {
                expr,
                alias: quoted(&column.name),
            });
            results.push(column);
        }
    }
    Ok(results)
}

/// The names in a select list, each with the tables whose own column it has headed, if only those.
#[derive(Default)]
struct Headings(HashMap<String, Option<Vec<String>>>);

impl Headings {
    /// DataFusion allows a name twice only for columns of different tables, so any other repeat
    /// becomes `name_1`. An alias is left to be refused: ORDER BY could not tell which is meant.
    fn add(&mut self, name: &mut String, expr: &Expr, is_alias: bool) {
        let table = match expr {
            Expr::CompoundIdentifier(path) if path.len() == 2 && !is_alias => Some(&path[0].value),
            _ => None,
        };
        match (self.0.get_mut(name), table) {
            (Some(Some(tables)), Some(table)) if !tables.contains(table) => {
                return tables.push(table.clone());
            }
            (Some(_), _) if !is_alias => {
                let free = (1..)
                    .map(|n| format!("{name}_{n}"))
                    .find(|free| !self.0.contains_key(free));
                *name = free.unwrap_or_default();
            }
            _ => {}
        }
        self.0
            .insert(name.clone(), table.map(|table| vec![table.clone()]));
    }
}

fn expand(
    resolver: &mut Resolver,
    mut columns: Vec<Visible>,
    options: WildcardAdditionalOptions,
) -> Result<Vec<(Expr, Column)>> {
    let excluded = match options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    for name in excluded {
        let before = columns.len();
        let written = plain_name(&name);
        if name.0.len() > 1 {
            columns.retain(|c| !same_name(&format!("{}.{}", c.table(), c.column.name), &written));
        } else if let Some(found) = find(&columns, &written, |c| &c.column.name).cloned() {
            // Of two columns in one table that differ by case, only the one spelt so goes.
            columns.retain(|c| match c.table() == found.table() {
                true => c.column.name != found.column.name,
                false => !same_name(&c.column.name, &written),
            });
        }
        if columns.len() == before {
            return Err(Error::invalid(format!(
                "column {written} in EXCLUDE does not exist"
            )));
        }
    }
    if columns.is_empty() {
        return Err(Error::invalid("* matches no column"));
    }
    let mut selected: Vec<_> = columns.into_iter().map(|c| (c.expr(), c.column)).collect();
    for mut replacement in options
        .opt_replace
        .into_iter()
        .flat_map(|replace| replace.items)
    {
        let name = &replacement.column_name.value;
        let (position, _) = find(selected.iter().enumerate(), name, |(_, (_, c))| &c.name)
            .ok_or_else(|| Error::invalid(format!("column {name} in REPLACE does not exist")))?;
        resolver.expressions(&mut replacement.expr, &[])?;
        selected[position] = (replacement.expr, Column::named(name));
    }
    Ok(selected)
}
