//! Rewrites that need no schema: DuckDB's forms become ones that DataFusion plans rightly, and
//! unnamed result columns get their headings.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident, LimitClause, ObjectName,
    Query, Select, SelectFlavor, SelectItem, SetExpr, Value, Values, VisitMut, VisitorMut,
    WindowType,
};

use super::Relation;
use super::query::quoted;

const DOUBLE: DataType = DataType::Double(ExactNumberInfo::None);

pub(super) fn apply(query: &mut Query, relations: &[Relation]) {
    let ControlFlow::Continue(()) = query.visit(&mut Rewriter(relations));
}

pub(crate) fn call(function: &str, args: impl IntoIterator<Item = Expr>) -> Expr {
    let args = args
        .into_iter()
        .map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)));
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(function)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: args.collect(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }
}

pub(crate) fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub(crate) fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast {
        kind: CastKind::Cast,
        expr: Box::new(expr),
        data_type,
        array: false,
        format: None,
    }
}

pub(super) fn string(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

struct Rewriter<'a>(&'a [Relation]);

impl VisitorMut for Rewriter<'_> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let mut clause = query.limit_clause.take();
        if query.fetch.is_some() {
            clause.get_or_insert(LimitClause::LimitOffset {
                limit: None,
                offset: None,
                limit_by: Vec::new(),
            });
        }
        if let Some(LimitClause::LimitOffset {
            limit: limit @ None,
            ..
        }) = &mut clause
        {
            *limit = query
                .fetch
                .take()
                .map(|fetch| fetch.quantity.unwrap_or_else(|| number(1)));
        }
        query.limit_clause = clause;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        if let SetExpr::Values(values) = &mut *query.body {
            keep_doubles(values);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select
                .projection
                .push(SelectItem::Wildcard(Default::default()));
        }
        for window in &mut select.named_window {
            window.0.value = window.0.value.to_lowercase();
        }
        head_columns(&mut select.projection, self.0);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            // Other literals with a point are decimals.
            Expr::Value(value) => {
                if let Value::Number(number, _) = &value.value
                    && number.contains(['e', 'E'])
                {
                    *expr = cast(string(number.replace('_', "")), DOUBLE);
                }
            }
            Expr::AtTimeZone {
                timestamp,
                time_zone,
            } => {
                *expr = call("timezone", [take(time_zone), take(timestamp)]);
            }
            // In DuckDB the pattern is a regular expression that must match the whole text.
            Expr::SimilarTo {
                negated,
                expr: text,
                pattern,
                ..
            } => {
                let open = binary(string("^(?:"), BinaryOperator::StringConcat, take(pattern));
                let whole = binary(open, BinaryOperator::StringConcat, string(")$"));
                let op = match negated {
                    true => BinaryOperator::PGRegexNotMatch,
                    false => BinaryOperator::PGRegexMatch,
                };
                *expr = binary(take(text), op, whole);
            }
            Expr::Function(Function {
                over: Some(WindowType::NamedWindow(window)),
                ..
            }) => {
                window.value = window.value.to_lowercase();
            }
            Expr::CompoundFieldAccess { root, access_chain } => separate_fields(root, access_chain),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// DataFusion would make a column of doubles and decimal literals a decimal, and cut the doubles.
fn keep_doubles(values: &mut Values) {
    fn is_double(expr: &Expr) -> bool {
        match expr {
            Expr::Cast { data_type, .. } => *data_type == DOUBLE,
            Expr::UnaryOp { expr, .. } | Expr::Nested(expr) => is_double(expr),
            Expr::BinaryOp { op, .. } => *op == BinaryOperator::Divide,
            _ => false,
        }
    }
    let width = values.rows.first().map_or(0, |row| row.len());
    for column in 0..width {
        if values
            .rows
            .iter()
            .any(|row| row.get(column).is_some_and(is_double))
        {
            for cell in values.rows.iter_mut().filter_map(|row| row.get_mut(column)) {
                *cell = cast(take(cell), DOUBLE);
            }
        }
    }
}

/// Heads each computed column with its SQL. Plain names are left for their file to spell.
fn head_columns(items: &mut [SelectItem], relations: &[Relation]) {
    let mut taken = HashSet::new();
    for item in items {
        let SelectItem::UnnamedExpr(expr) = item else {
            continue;
        };
        while let Expr::Nested(inner) = expr {
            *expr = take(inner);
        }
        if matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) {
            continue;
        }
        let text = heading(expr, relations);
        let mut name = text.clone();
        for repeat in 1.. {
            if taken.insert(name.clone()) {
                break;
            }
            name = format!("{text}_{repeat}");
        }
        *item = SelectItem::ExprWithAlias {
            expr: take(expr),
            alias: quoted(name),
        };
    }
}

fn heading(expr: &Expr, relations: &[Relation]) -> String {
    let text = expr.to_string();
    let mut parts = text.split("\"#");
    let mut heading = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let relation =
            |(index, rest): (&str, _)| Some((relations.get(index.parse::<usize>().ok()?)?, rest));
        match part.split_once('"').and_then(relation) {
            Some((relation, rest)) => match relation.name() {
                Some(name) => heading.extend([&name.to_string(), rest]),
                None => heading.extend(["read_files(...)", rest]),
            },
            _ => heading.extend(["\"#", part]),
        }
    }
    heading
}

/// In `t.list[1].field`, makes `t.list` one name and `field` a string, so that every identifier
/// left in the tree starts a column's name.
fn separate_fields(root: &mut Expr, chain: &mut Vec<AccessExpr>) {
    if let Expr::Identifier(first) = root {
        let mut path = vec![first.clone()];
        path.extend(chain.iter().map_while(|access| match access {
            AccessExpr::Dot(Expr::Identifier(name)) => Some(name.clone()),
            _ => None,
        }));
        if path.len() > 1 {
            chain.drain(..path.len() - 1);
            *root = Expr::CompoundIdentifier(path);
        }
    }
    for access in chain {
        if let AccessExpr::Dot(field) = access
            && let Expr::Identifier(name) = field
        {
            *field = string(std::mem::take(&mut name.value));
        }
    }
}
