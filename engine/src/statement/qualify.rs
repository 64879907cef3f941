//! Lets a catalog's table be called by its name, though the tree knows it only by number.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Query, TableAlias, TableFactor, VisitMut, VisitorMut, visit_expressions_mut,
};

use super::{Name, Relation, quoted, relation_name, same_name};

/// Gives `lake.db.t` the alias `t` unless it has one, and makes `lake.db.t.id` into `t.id`.
pub(super) fn apply(query: &mut Query, relations: &[Relation]) {
    if relations.iter().all(|relation| relation.name().is_none()) {
        return;
    }
    let mut aliases = Aliases {
        relations,
        given: Vec::new(),
        all: Vec::new(),
    };
    let ControlFlow::Continue(()) = query.visit(&mut aliases);
    let Aliases { mut given, all, .. } = aliases;
    // Where two tables are called `t`, the shorter name could mean the wrong one.
    given.retain(|name| {
        all.iter()
            .filter(|alias| same_name(alias, name.last()))
            .count()
            == 1
    });
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions_mut(query, |expr| {
        if let Expr::CompoundIdentifier(path) = expr {
            let mut prefixes = given.iter().flat_map(|name| {
                let parts = name.parts();
                (0..parts.len() - 1).map(move |start| &parts[start..])
            });
            let found = prefixes.find(|prefix| {
                prefix.len() < path.len()
                    && prefix
                        .iter()
                        .zip(&*path)
                        .all(|(a, b)| same_name(a, &b.value))
            });
            path.drain(..found.map_or(0, |prefix| prefix.len() - 1));
        }
        ControlFlow::Continue(())
    });
}

struct Aliases<'a> {
    relations: &'a [Relation],
    /// The names that were made their table's alias.
    given: Vec<&'a Name>,
    /// What each table of the statement is called.
    all: Vec<String>,
}

impl VisitorMut for Aliases<'_> {
    type Break = Infallible;

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        match factor {
            TableFactor::Table {
                name,
                alias: alias @ None,
                ..
            } => {
                let table = name.0.last().and_then(|part| part.as_ident());
                let table = table.map_or("", |table| &table.value);
                let index = (0..self.relations.len()).find(|&index| relation_name(index) == table);
                let written = index.and_then(|index| self.relations[index].name());
                self.all.push(written.map_or(table, Name::last).to_owned());
                self.given.extend(written);
                *alias = written.map(|written| TableAlias {
                    explicit: true,
                    name: quoted(written.last()),
                    columns: Vec::new(),
                    at: None,
                });
            }
            TableFactor::Table {
                alias: Some(alias), ..
            }
            | TableFactor::Derived {
                alias: Some(alias), ..
            }
            | TableFactor::UNNEST {
                alias: Some(alias), ..
            }
            | TableFactor::NestedJoin {
                alias: Some(alias), ..
            } => self.all.push(alias.name.value.clone()),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
