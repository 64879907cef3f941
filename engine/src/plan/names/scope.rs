//! The columns that a FROM clause offers, and finding one by a name in any letter case.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, TableAlias, TableAliasColumnDef};

use crate::statement::{binary, call, quoted, same_name};
use crate::{Error, Result};

/// The first item spelt exactly `name`, or else the first that differs from it only by case.
pub(super) fn find<T>(
    items: impl IntoIterator<Item = T> + Clone,
    name: &str,
    spelling: impl Fn(&T) -> &str,
) -> Option<T> {
    let exact = items
        .clone()
        .into_iter()
        .find(|item| spelling(item) == name);
    exact.or_else(|| {
        items
            .into_iter()
            .find(|item| same_name(spelling(item), name))
    })
}

/// The field of a struct that `name` means.
pub(in crate::plan) fn find_field<'a>(parent: &'a DataType, name: &str) -> Option<&'a FieldRef> {
    match parent {
        DataType::Struct(fields) => find(fields, name, |field| field.name()),
        _ => None,
    }
}

/// A column of a table or of a query's result.
#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    /// Known only for a column that comes straight from a file.
    pub field: Option<FieldRef>,
    /// The one column of `range(3) AS r` is called both `r` and `range`, and `col0` of VALUES is also
    /// PostgreSQL's `column1`.
    pub synonym: Option<String>,
}

impl Column {
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            field: None,
            synonym: None,
        }
    }

    pub fn of_field(field: &FieldRef) -> Self {
        Self {
            field: Some(field.clone()),
            ..Self::named(field.name())
        }
    }

    /// As it is selected by the name `written`.
    pub fn called(&self, written: &str) -> Self {
        match &self.synonym {
            Some(synonym) if !same_name(&self.name, written) => Self::named(synonym),
            _ => self.clone(),
        }
    }
}

pub(super) fn find_column<T>(
    items: impl IntoIterator<Item = T> + Clone,
    name: &str,
    column: impl Fn(&T) -> &Column,
) -> Option<T> {
    let is_synonym =
        |item: &T| (column(item).synonym.as_ref()).is_some_and(|other| same_name(other, name));
    find(items.clone(), name, |item| &column(item).name)
        .or_else(|| items.into_iter().find(is_synonym))
}

/// A column of a query's result.
#[derive(Clone)]
pub(super) struct Output {
    /// As a query around this one sees it, under a name that is not repeated.
    pub column: Column,
    /// What the user called it.
    pub heading: String,
    /// What DataFusion calls it.
    pub planned: String,
    pub is_alias: bool,
}

impl Output {
    pub fn of(column: Column) -> Self {
        Self {
            heading: column.name.clone(),
            planned: column.name.clone(),
            is_alias: false,
            column,
        }
    }
}

/// The position of the last alias `name`, or else of the first column of that name.
pub(super) fn find_output(outputs: &[Output], name: &str) -> Option<usize> {
    let all = outputs.iter().enumerate();
    let aliases = all.clone().rev().filter(|(_, output)| output.is_alias);
    let found = find(aliases, name, |(_, output)| &output.heading)
        .or_else(|| find(all, name, |(_, output)| &output.heading));
    found.map(|(at, _)| at)
}

/// A query's results as a table's columns. Applies the names in `t(a, b)`, and completes the list,
/// since DataFusion wants all or none.
pub(super) fn rename(outputs: Vec<Output>, alias: &mut TableAlias) -> Vec<Column> {
    let given = alias.columns.len();
    let is_renamed = given > 0 || outputs.iter().any(|o| o.planned != o.column.name);
    let mut columns: Vec<_> = outputs.into_iter().map(|output| output.column).collect();
    if is_renamed {
        let rest = columns.iter().skip(given);
        (alias.columns).extend(rest.map(|column| TableAliasColumnDef::from_name(&column.name)));
        columns.resize(alias.columns.len(), Column::named(""));
        for (at, (column, name)) in columns.iter_mut().zip(&alias.columns).enumerate() {
            column
                .synonym
                .take_if(|_| at < given && column.name != name.name.value);
            column.name = name.name.value.clone();
        }
    }
    columns
}

/// A column that can be named without its table.
#[derive(Clone)]
pub(super) struct Visible {
    pub column: Column,
    table: String,
    /// The value of a column that USING has made out of two.
    merged: Option<Box<Expr>>,
}

impl Visible {
    pub fn is_merged(&self) -> bool {
        self.merged.is_some()
    }

    pub fn table(&self) -> &str {
        &self.table
    }

    pub fn expr(&self) -> Expr {
        match &self.merged {
            Some(expr) => (**expr).clone(),
            None => Expr::CompoundIdentifier(vec![quoted(&self.table), quoted(&self.column.name)]),
        }
    }
}

/// The side of a join whose value a USING column has.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Left,
    Right,
    Either,
}

#[derive(Clone, Default)]
pub(super) struct Scope {
    tables: Vec<(String, Vec<Column>)>,
    /// In the order of `*`.
    pub visible: Vec<Visible>,
}

impl Scope {
    pub fn of_table(table: String, columns: Vec<Column>) -> Self {
        let visible = columns
            .iter()
            .map(|column| Visible {
                column: column.clone(),
                table: table.clone(),
                merged: None,
            })
            .collect();
        Self {
            tables: vec![(table, columns)],
            visible,
        }
    }

    pub fn append(&mut self, other: Self) {
        self.tables.extend(other.tables);
        self.visible.extend(other.visible);
    }

    pub fn table(&self, name: &str) -> Option<&(String, Vec<Column>)> {
        find(&self.tables, name, |(table, _)| table)
    }

    /// Whether any table has a column spelt exactly so.
    pub fn has(&self, name: &str) -> bool {
        (self.tables.iter()).any(|(_, columns)| columns.iter().any(|column| column.name == name))
    }

    /// Fails if two tables have such a column.
    pub fn column(&self, name: &str) -> Result<Option<&Visible>> {
        Ok(self.position(name)?.map(|position| &self.visible[position]))
    }

    fn position(&self, name: &str) -> Result<Option<usize>> {
        let columns = self.visible.iter().enumerate();
        let Some((position, found)) = find_column(columns, name, |(_, v)| &v.column) else {
            return Ok(None);
        };
        if self
            .visible
            .iter()
            .any(|v| v.table != found.table && find_column([v], name, |v| &v.column).is_some())
        {
            return Err(Error::invalid(format!(
                "column {name} is ambiguous: more than one table has it, so write alias.{name}"
            )));
        }
        Ok(Some(position))
    }

    /// Makes this side's column `name` stand for `right`'s too, and returns their join condition.
    pub fn merge(&mut self, right: &mut Self, name: &str, side: Side) -> Result<Expr> {
        let Some((ours, theirs)) = self.position(name)?.zip(right.position(name)?) else {
            return Err(Error::invalid(format!(
                "column {name} in USING must be on both sides of the join"
            )));
        };
        let ours = &mut self.visible[ours];
        let (left, right) = (ours.expr(), right.visible.remove(theirs).expr());
        ours.merged = Some(Box::new(match side {
            Side::Left => left.clone(),
            Side::Right => right.clone(),
            Side::Either => call("coalesce", [left.clone(), right.clone()]),
        }));
        Ok(binary(left, BinaryOperator::Eq, right))
    }
}
