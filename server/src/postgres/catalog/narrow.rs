//! Which tables' columns a query can show. Finding a table's columns opens its files.

use std::ops::ControlFlow;
use std::slice::from_ref;

use arrow::array::StringArray;
use arrow::compute::kernels::comparison::like;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, JoinConstraint, JoinOperator, Query, Select, TableFactor, Value, Visit,
    Visitor,
};

use super::objects::{Objects, Table};
use super::prune::alias_of;
use super::recognize::Mentions;
use super::tree::{arguments, as_text, column, constant, full_name};

/// The ids of those tables: all of them, unless the query plainly names some.
pub(super) fn tables(query: &Query, objects: &Objects) -> Vec<i32> {
    let mentions = Mentions::of(query).tables;
    if mentions.iter().filter(|it| *it == "pg_attribute").count() == 1
        && let ControlFlow::Break(wanted) = query.visit(&mut Search(objects))
    {
        return wanted;
    }
    objects.tables.iter().map(|table| table.oid).collect()
}

struct Search<'a>(&'a Objects);

impl Visitor for Search<'_> {
    type Break = Vec<i32>;

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Vec<i32>> {
        wanted(select, self.0).map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }
}

/// `None` unless `select` itself reads `pg_attribute`.
fn wanted(select: &Select, objects: &Objects) -> Option<Vec<i32>> {
    use JoinOperator::*;
    let (mut factors, mut filters) = (Vec::new(), Vec::new());
    select
        .selection
        .iter()
        .for_each(|it| conjuncts(it, &mut filters));
    let mut links = filters.clone();
    for from in &select.from {
        factors.push(&from.relation);
        for join in &from.joins {
            factors.push(&join.relation);
            if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) = &join.join_operator
                && let JoinConstraint::On(on) = on
            {
                conjuncts(on, &mut links);
            }
        }
    }
    let aliases = |table: &'static str| {
        let is_it = move |factor: &&&TableFactor| matches!(factor, TableFactor::Table { name, .. } if full_name(name) == table);
        factors.iter().filter(is_it).filter_map(|it| alias_of(it))
    };
    let attribute = aliases("pg_attribute").next()?;
    let linked = |from: &str, key: &str, table| {
        aliases(table).find(|to| links.iter().any(|it| equates(it, (from, key), (to, "oid"))))
    };
    let class = linked(&attribute, "attrelid", "pg_class");
    let namespace = (class.as_ref()).and_then(|it| linked(it, "relnamespace", "pg_namespace"));

    let may_pass = |table: &Table, filter: &Expr| {
        let (subject, others, is_pattern) = test(filter)?;
        let (owner, name) = column(subject)?;
        let is_of = |alias: Option<&String>| {
            alias.is_some() && (owner.as_ref() == alias || (owner.is_none() && name != "oid"))
        };
        let own = match name.as_str() {
            "attrelid" if is_of(Some(&attribute)) => table.oid.to_string(),
            "oid" if is_of(class.as_ref()) => table.oid.to_string(),
            "relname" if is_of(class.as_ref()) => table.name.clone(),
            "nspname" if is_of(namespace.as_ref()) => table.schema.clone(),
            _ => return None,
        };
        others.iter().try_fold(false, |passes, other| {
            let other = match name.as_str() {
                "attrelid" | "oid" if !is_pattern => id(other, objects)?.to_string(),
                _ => as_text(other)?.to_owned(),
            };
            Some(
                passes
                    || if is_pattern {
                        is_like(&own, &other)?
                    } else {
                        own == other
                    },
            )
        })
    };
    let tables = objects.tables.iter();
    let passing = tables.filter(|it| filters.iter().all(|test| may_pass(it, test) != Some(false)));
    Some(passing.map(|table| table.oid).collect())
}

fn conjuncts<'a>(expr: &'a Expr, found: &mut Vec<&'a Expr>) {
    match expr {
        Expr::Nested(inner) => conjuncts(inner, found),
        Expr::BinaryOp { left, op, right } if *op == BinaryOperator::And => {
            conjuncts(left, found);
            conjuncts(right, found);
        }
        other => found.push(other),
    }
}

/// What `filter` tests, what that must be one of, and whether those are `LIKE` patterns.
fn test(filter: &Expr) -> Option<(&Expr, &[Expr], bool)> {
    match filter {
        Expr::BinaryOp { left, op, right } if *op == BinaryOperator::Eq => {
            Some((left, from_ref(right), false))
        }
        Expr::InList {
            expr,
            list,
            negated: false,
        } => Some((expr, list, false)),
        Expr::Like {
            negated: false,
            expr,
            pattern,
            ..
        } => Some((expr, from_ref(pattern), true)),
        _ => None,
    }
}

fn equates(link: &Expr, one: (&str, &str), other: (&str, &str)) -> bool {
    let is = |expr, (table, name): (&str, &str)| {
        column(expr).is_some_and(|(owner, own)| owner.as_deref() == Some(table) && own == name)
    };
    matches!(test(link), Some((left, [right], false))
        if (is(left, one) && is(right, other)) || (is(left, other) && is(right, one)))
}

fn id(expr: &Expr, objects: &Objects) -> Option<i32> {
    match (expr, constant(expr)) {
        (Expr::Function(call), _) if full_name(&call.name) == "pg_class_id" => {
            objects.id_of(as_text(arguments(call).first()?)?)
        }
        (_, Some(Value::Number(digits, _) | Value::SingleQuotedString(digits))) => {
            digits.parse().ok()
        }
        _ => None,
    }
}

fn is_like(name: &str, pattern: &str) -> Option<bool> {
    let matched = like(
        &StringArray::new_scalar(name),
        &StringArray::new_scalar(pattern),
    );
    Some(matched.ok()?.value(0))
}
