//! A query's tree, with its relations taken out to be bound.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, Select, SetExpr, TableFactor,
    VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Span;
use trawl_options::{nearest, redact_url};
use trawl_scanner::StatementHints;

use super::relation::{
    Relation, RelationOptions, Target, functions, is_options, misplaced_options,
};
use super::{Name, clauses, place, qualify, rewrite, same_name};
use crate::error::unsupported;
use crate::{Error, Place, Result};

/// Table functions that read nothing, and are DataFusion's.
const SERIES: [&str; 2] = ["generate_series", "range"];

/// Planning a chain of CTEs or comma joins recurses once for each, though the text is flat.
pub(crate) const MAX_TABLES: usize = 1000;

pub(crate) fn too_many_tables() -> Error {
    Error::invalid(format!(
        "the statement names more than {MAX_TABLES} tables; read_files takes a list of paths"
    ))
}

pub(crate) struct Query {
    /// Relation `n` appears here as the table [`relation_name`]`(n)`, so the tree holds no path
    /// or credential that a plan, a column name or an error could show.
    pub ast: ast::Query,
    pub relations: Vec<Relation>,
    /// Of the name of each.
    places: Vec<Option<Place>>,
    pub hints: StatementHints,
    /// Of the text.
    pub depth: usize,
    /// How many tables it names.
    pub tables: usize,
    /// Whether its result is the statistics of its columns, in place of its rows.
    pub summarized: bool,
}

impl Query {
    pub(super) fn new(mut ast: ast::Query, depth: usize, schema_from_all: bool) -> Result<Self> {
        let mut collector = Collector::default();
        if let ControlFlow::Break(error) = ast.visit(&mut collector) {
            return Err(error);
        }
        let Collector {
            mut relations,
            places,
            tables,
            names,
            may_stop_early,
            ..
        } = collector;
        rewrite::apply(&mut ast, &relations)?;
        qualify::apply(&mut ast, &relations);
        for relation in &mut relations {
            if let Target::Files(files) = &mut relation.target {
                files.spec.schema_from_all |= schema_from_all;
            }
        }
        let hints = StatementHints {
            names: names.into_iter().collect(),
            may_stop_early,
        };
        Ok(Self {
            ast,
            relations,
            places,
            hints,
            depth,
            tables,
            summarized: false,
        })
    }

    /// `FROM name`, to be described.
    pub fn of_table(name: Name) -> Result<Self> {
        let mut query = Self::parse("FROM t")?;
        query.relations = vec![Relation {
            target: Target::Named(name),
            options: RelationOptions::default(),
        }];
        query.places.clear();
        Ok(query)
    }

    /// Places an error that says that one of its tables, or its database or catalog, does not exist.
    pub fn locate(&self, error: Error) -> Error {
        let message = error.to_string();
        let missing = (message.split_once(" does not exist"))
            .and_then(|(what, _)| what.rsplit(['.', ' ']).next());
        let is_missing = |name: &Name| {
            (name.parts().iter()).any(|part| missing.is_some_and(|last| same_name(part, last)))
        };
        let mut mentions = self.relations.iter().zip(&self.places);
        let found = mentions.find(|(relation, _)| relation.name().is_some_and(is_missing));
        error.with_place(found.and_then(|(_, at)| *at))
    }

    /// The names that it leaves to a catalog: those that are not of its CTEs.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.relations.iter().filter_map(Relation::name)
    }
}

/// The table name of a relation or subquery that the user gave none.
pub(crate) fn relation_name(index: usize) -> String {
    format!("#{index}")
}

/// Drops the qualifiers made by [`relation_name`] from text that a user will read.
pub(crate) fn hide_relation_names(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('#') {
        let after_number = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let unquoted = before
            .strip_suffix('"')
            .zip(after_number.strip_prefix("\"."));
        match unquoted.or(after_number.strip_prefix('.').map(|after| (before, after))) {
            Some((before, column)) if after_number.len() < after.len() => {
                shown += before;
                rest = column;
            }
            _ => {
                shown += before;
                shown.push('#');
                rest = after;
            }
        }
    }
    shown + rest
}

pub(crate) fn quoted(name: impl Into<String>) -> Ident {
    Ident::with_quote('"', name)
}

pub(crate) fn is_series(function: &str) -> bool {
    SERIES.contains(&function)
}

#[derive(Default)]
struct Collector {
    relations: Vec<Relation>,
    places: Vec<Option<Place>>,
    tables: usize,
    names: BTreeSet<String>,
    may_stop_early: bool,
    /// One for each query that the visit is inside.
    withs: Vec<With>,
}

/// A query's CTEs. They are the first of its subqueries to be visited, in order.
struct With {
    /// Each with whether it may refer to itself.
    names: Vec<(String, bool)>,
    subqueries_visited: usize,
}

impl Collector {
    fn is_cte(&self, name: &Name) -> bool {
        name.parts().len() == 1
            && self.withs.iter().any(|with| {
                with.names.iter().enumerate().any(|(at, (cte, recurs))| {
                    at < with.subqueries_visited + usize::from(*recurs)
                        && same_name(cte, name.last())
                })
            })
    }

    fn collect(&mut self, factor: &mut TableFactor) -> Result<()> {
        clauses::check_table(factor)?;
        self.tables += 1;
        if self.tables > MAX_TABLES {
            return Err(too_many_tables());
        }
        let TableFactor::Table {
            name,
            args,
            alias,
            sample,
            ..
        } = factor
        else {
            return Ok(());
        };
        let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let spans = parts
            .iter()
            .filter(|part| !is_options(part))
            .map(|part| part.span);
        let at = place(Span::union_iter(spans));
        let relation = match (parts.as_slice(), &*args) {
            (parts, None) => Relation::from_name(parts, &[])?,
            ([parts @ .., last], Some(call)) if is_options(last) => {
                Relation::from_name(parts, &call.args)?
            }
            (parts, Some(call)) => {
                let function = match parts {
                    [function] => function.value.to_lowercase(),
                    _ => name.to_string(),
                };
                if function == "unnest" {
                    if sample.is_some() {
                        return Err(unsupported("a sample of unnest"));
                    }
                    let lists = call.args.iter().map(|arg| match arg {
                        FunctionArg::Unnamed(FunctionArgExpr::Expr(list)) => Ok(list.clone()),
                        _ => Err(unsupported("a named argument of unnest")),
                    });
                    *factor = TableFactor::UNNEST {
                        array_exprs: lists.collect::<Result<_>>()?,
                        alias: alias.take(),
                        with_offset: false,
                        with_offset_alias: None,
                        with_ordinality: false,
                    };
                    return Ok(());
                }
                if is_series(&function) {
                    *name = ObjectName::from(vec![Ident::new(function)]);
                    return Ok(());
                }
                Relation::from_call(&function, &call.args)
                    .ok_or_else(|| unknown_function(&function).with_place(at))??
            }
        };
        if let Some(cte) = relation.name().filter(|name| self.is_cte(name)) {
            return match args {
                None => Ok(()),
                Some(_) => Err(Error::invalid(format!(
                    "{cte} is a CTE; put @options on the tables inside it"
                ))),
            };
        }
        *name = ObjectName::from(vec![quoted(relation_name(self.relations.len()))]);
        *args = None;
        self.relations.push(relation);
        self.places.push(at);
        Ok(())
    }
}

fn unknown_function(name: &str) -> Error {
    let functions = functions();
    let known = functions.iter().map(String::as_str).chain(SERIES);
    let hint = match nearest(name, known) {
        Some(nearest) => format!("did you mean {nearest}?"),
        None => "read files with read_files('path')".to_owned(),
    };
    Error::invalid(format!(
        "unknown table function {}; {hint}",
        redact_url(name)
    ))
}

pub(crate) fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Collector {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let is_limited = query.limit_clause.is_some() || query.fetch.is_some();
        self.may_stop_early |= is_limited && query.order_by.is_none();
        let names = query.with.iter().flat_map(|with| {
            with.cte_tables.iter().map(|cte| {
                let is_union = matches!(*cte.query.body, SetExpr::SetOperation { .. });
                (cte.alias.name.value.clone(), with.recursive && is_union)
            })
        });
        self.withs.push(With {
            names: names.collect(),
            subqueries_visited: 0,
        });
        flow(clauses::check_query(query))
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        self.withs.pop();
        if let Some(outer) = self.withs.last_mut() {
            outer.subqueries_visited += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(clauses::check_select(select))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.collect(factor))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Identifier(name) => self.names.extend([name.value.clone()]),
            Expr::CompoundIdentifier(path) => self
                .names
                .extend(path.iter().map(|name| name.value.clone())),
            Expr::Function(call)
                if (call.name.0.iter()).any(|part| part.as_ident().is_some_and(is_options)) =>
            {
                return flow(Err(misplaced_options()));
            }
            // `column.f()` is a call on a column.
            Expr::Function(call) => {
                let receiver = call
                    .name
                    .0
                    .iter()
                    .rev()
                    .skip(1)
                    .filter_map(|part| part.as_ident());
                self.names.extend(receiver.map(|name| name.value.clone()));
            }
            _ => {}
        }
        flow(clauses::check_expr(expr))
    }
}
