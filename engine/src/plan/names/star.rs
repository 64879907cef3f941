//! What stands for many columns: `*`, `t.*`, a struct's `s.*` and `unnest(s)`, and `COLUMNS(…)`.

use std::ops::ControlFlow;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, RenameSelectItem,
    WildcardAdditionalOptions, visit_expressions, visit_expressions_mut,
};
use regex::Regex;

use super::expressions::{Aliases, with_fields};
use super::scope::{Column, Scope, find};
use super::select_list::Selected;
use super::{Resolver, plain_name};
use crate::error::unsupported;
use crate::statement::{called, constant_text, place, same_name};
use crate::{Error, Result};

/// A column that a star stands for.
struct Match {
    table: String,
    expr: Expr,
    column: Column,
}

/// An expression with one column in place of its `COLUMNS(…)`.
pub(super) struct Instance {
    pub expr: Expr,
    /// The column's name, and then what each group of the pattern matched.
    groups: Vec<String>,
}

/// In an alias, `\0` is the column's name, and `\1` to `\9` are the pattern's groups.
pub(super) fn heading(alias: Option<&str>, copy: &Instance) -> String {
    let groups = copy.groups.iter().enumerate().take(10);
    groups.fold(alias.unwrap_or(r"\0").to_owned(), |name, (at, group)| {
        name.replace(&format!(r"\{at}"), group)
    })
}

fn matches(scope: &Scope) -> Vec<Match> {
    let visible = scope.visible.iter().map(|visible| Match {
        table: visible.table().to_owned(),
        expr: visible.expr(),
        column: visible.column.clone(),
    });
    visible.collect()
}

fn missing(name: &Ident, clause: &str) -> Error {
    Error::invalid(format!("column {} in {clause} does not exist", name.value))
        .with_place(place(name.span))
}

impl Resolver<'_> {
    pub(super) fn star(
        &mut self,
        qualifier: Option<&ObjectName>,
        options: WildcardAdditionalOptions,
        selected: &mut Selected,
    ) -> Result<()> {
        let mut columns = self.columns_of(qualifier)?;
        exclude(&mut columns, options.opt_exclude)?;
        let position = |columns: &[Match], name: &Ident, clause| {
            let found = find(columns.iter().enumerate(), &name.value, |(_, m)| {
                &m.column.name
            });
            found.map(|(at, _)| at).ok_or_else(|| missing(name, clause))
        };
        for mut replacement in options.opt_replace.into_iter().flat_map(|all| all.items) {
            let at = position(&columns, &replacement.column_name, "REPLACE")?;
            self.expressions(&mut replacement.expr, selected.aliases())?;
            columns[at].expr = replacement.expr;
            columns[at].column = Column::named(replacement.column_name.value);
        }
        let renamings = match options.opt_rename {
            Some(RenameSelectItem::Single(renaming)) => vec![renaming],
            Some(RenameSelectItem::Multiple(renamings)) => renamings,
            None => Vec::new(),
        };
        let positions = (renamings.iter()).map(|one| position(&columns, &one.ident, "RENAME"));
        for (at, renaming) in positions
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .zip(renamings)
        {
            columns[at].column.name = renaming.alias.value;
        }
        for Match { expr, column, .. } in columns {
            selected.push(expr, column, false);
        }
        Ok(())
    }

    fn columns_of(&mut self, qualifier: Option<&ObjectName>) -> Result<Vec<Match>> {
        let Some(qualifier) = qualifier else {
            return Ok(self.scopes.last().map(matches).unwrap_or_default());
        };
        let name = plain_name(qualifier);
        if let Some((table, columns)) = self.scopes.last().and_then(|scope| scope.table(&name)) {
            return Ok(matches(&Scope::of_table(table.clone(), columns.clone())));
        }
        let path = qualifier
            .0
            .iter()
            .filter_map(|part| part.as_ident().cloned());
        let path: Vec<_> = path.collect();
        let at = path.first().and_then(|first| place(first.span));
        let whole = match &path[..] {
            [only] => Expr::Identifier(only.clone()),
            _ => Expr::CompoundIdentifier(path),
        };
        let fields = self.fields_of(whole).ok().flatten().ok_or_else(|| {
            Error::invalid(format!("{name}.* names no table in FROM")).with_place(at)
        })?;
        let field = |(expr, column)| Match {
            table: name.clone(),
            expr,
            column,
        };
        Ok(fields.into_iter().map(field).collect())
    }

    /// `None` unless `name` is that of a struct in a file.
    fn fields_of(&mut self, mut name: Expr) -> Result<Option<Vec<(Expr, Column)>>> {
        let field = (self.name(&mut name, Aliases::None)?).and_then(|column| column.field);
        let Some(DataType::Struct(fields)) = field.as_ref().map(|field| field.data_type()) else {
            return Ok(None);
        };
        let field = |field: &FieldRef| {
            let expr = with_fields(name.clone(), &[Ident::new(field.name())]);
            (expr, Column::of_field(field))
        };
        Ok(Some(fields.iter().map(field).collect()))
    }

    pub(super) fn unnested_struct(&mut self, item: &Expr) -> Result<Option<Vec<(Expr, Column)>>> {
        match called(item, "unnest") {
            Some([FunctionArg::Unnamed(FunctionArgExpr::Expr(name))]) => {
                self.fields_of(name.clone())
            }
            _ => Ok(None),
        }
    }

    /// A copy of `expr` for each column that its `COLUMNS(…)` matches, if it has one.
    pub(super) fn for_each_column(&mut self, expr: &Expr) -> Result<Option<Vec<Instance>>> {
        let (mut found, mut has_subquery) = (Vec::new(), false);
        let _ = visit_expressions(expr, |part| {
            has_subquery |= matches!(
                part,
                Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }
            );
            found.extend(called(part, "columns").map(<[_]>::to_vec));
            ControlFlow::<()>::Continue(())
        });
        // One in a subquery is that query's own.
        let Some(args) = found.first().filter(|_| !has_subquery) else {
            return Ok(None);
        };
        if found.iter().any(|other| other != args) {
            return Err(unsupported("two different COLUMNS in one expression"));
        }
        let (shape, mut copies) = (self.shape(expr), Vec::new());
        for (column, groups) in choose(self.columns_of(None)?, args)? {
            self.count_copy(&shape)?;
            let mut expr = expr.clone();
            let _ = visit_expressions_mut(&mut expr, |part| {
                if called(part, "columns").is_some() {
                    *part = column.clone();
                }
                ControlFlow::<()>::Continue(())
            });
            copies.push(Instance { expr, groups });
        }
        match copies.is_empty() {
            true => Err(Error::invalid("COLUMNS matches no column")),
            false => Ok(Some(copies)),
        }
    }
}

fn choose(mut columns: Vec<Match>, args: &[FunctionArg]) -> Result<Vec<(Expr, Vec<String>)>> {
    let usage = || {
        Error::invalid("COLUMNS takes *, * EXCLUDE (…), a regular expression or a list of names")
    };
    let [FunctionArg::Unnamed(arg)] = args else {
        return Err(usage());
    };
    match arg {
        FunctionArgExpr::Wildcard => {}
        FunctionArgExpr::WildcardWithOptions(options)
            if options.opt_replace.is_none() && options.opt_rename.is_none() =>
        {
            exclude(&mut columns, options.opt_exclude.clone())?;
        }
        FunctionArgExpr::Expr(Expr::Array(list)) => {
            let names: Option<Vec<_>> = list.elem.iter().map(constant_text).collect();
            let names = names.ok_or_else(usage)?;
            let is_absent =
                |name: &&String| !columns.iter().any(|m| same_name(&m.column.name, name));
            if let Some(name) = names.iter().find(is_absent) {
                return Err(missing(&Ident::new(name), "COLUMNS"));
            }
            columns.retain(|m| names.iter().any(|name| same_name(&m.column.name, name)));
        }
        FunctionArgExpr::Expr(pattern) => {
            let pattern = constant_text(pattern).and_then(|text| Regex::new(&text).ok());
            let pattern = pattern.ok_or_else(usage)?;
            let matched = |Match { expr, column, .. }| {
                let captures = pattern.captures(&column.name)?;
                let groups = captures
                    .iter()
                    .skip(1)
                    .map(|group| group.map_or("", |g| g.as_str()));
                let groups = [column.name.as_str()].into_iter().chain(groups);
                Some((expr, groups.map(str::to_owned).collect()))
            };
            return Ok(columns.into_iter().filter_map(matched).collect());
        }
        _ => return Err(usage()),
    }
    Ok((columns.into_iter().map(|m| (m.expr, vec![m.column.name]))).collect())
}

fn exclude(columns: &mut Vec<Match>, excluded: Option<ExcludeSelectItem>) -> Result<()> {
    let excluded = match excluded {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    for name in excluded {
        let before = columns.len();
        let written = plain_name(&name);
        if name.0.len() > 1 {
            columns.retain(|m| !same_name(&format!("{}.{}", m.table, m.column.name), &written));
        } else if let Some(found) = find(&*columns, &written, |m| &m.column.name) {
            let (table, spelling) = (found.table.clone(), found.column.name.clone());
            // Of two columns in one table that differ by case, only the one spelt so goes.
            columns.retain(|m| match m.table == table {
                true => m.column.name != spelling,
                false => !same_name(&m.column.name, &written),
            });
        }
        if columns.len() == before {
            let first = name.0.first().and_then(|part| part.as_ident());
            let span = first.map_or(Ident::new("").span, |first| first.span);
            return Err(missing(&Ident::with_span(span, written), "EXCLUDE"));
        }
    }
    match columns.is_empty() {
        true => Err(Error::invalid("* matches no column")),
        false => Ok(()),
    }
}
