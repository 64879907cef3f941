//! Reads and builds pieces of a parsed query.

use datafusion::sql::sqlparser::ast::{
    Array, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments,
    Ident, ObjectName, Value,
};

pub(super) const SCHEMA: &str = "pg_catalog";

/// As PostgreSQL reads it.
pub(super) fn folded(ident: &Ident) -> String {
    match ident.quote_style {
        Some(_) => ident.value.clone(),
        None => ident.value.to_lowercase(),
    }
}

/// Its parts, joined by dots.
pub(super) fn full_name(name: &ObjectName) -> String {
    let parts = name.0.iter().filter_map(|part| part.as_ident());
    parts.map(folded).collect::<Vec<_>>().join(".")
}

pub(super) fn unqualified(name: &str) -> &str {
    name.strip_prefix("pg_catalog.").unwrap_or(name)
}

/// A column's table, if that is given, and its name.
pub(super) fn column(expr: &Expr) -> Option<(Option<String>, String)> {
    match expr {
        Expr::Identifier(name) => Some((None, folded(name))),
        Expr::CompoundIdentifier(parts) => match &parts[..] {
            [.., table, name] => Some((Some(folded(table)), folded(name))),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn argument(argument: &FunctionArg) -> Option<&Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    }
}

pub(super) fn arguments(function: &Function) -> Vec<&Expr> {
    match &function.args {
        FunctionArguments::List(list) => list.args.iter().filter_map(argument).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn constant(expr: &Expr) -> Option<&Value> {
    match expr {
        Expr::Value(found) => Some(&found.value),
        Expr::Nested(inner) => constant(inner),
        _ => None,
    }
}

pub(super) fn as_text(expr: &Expr) -> Option<&str> {
    match constant(expr)? {
        Value::SingleQuotedString(text) => Some(text),
        _ => None,
    }
}

pub(super) fn is_null(expr: &Expr) -> bool {
    constant(expr) == Some(&Value::Null)
}

pub(super) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(super) fn truth(value: bool) -> Expr {
    Expr::value(Value::Boolean(value))
}

pub(super) fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

pub(super) fn number(value: impl ToString) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub(super) fn array(items: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::Array(Array {
        elem: items.into_iter().collect(),
        named: true,
    })
}

pub(super) fn call<const N: usize>(name: &str, arguments: [Expr; N]) -> Expr {
    let argument = |expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr));
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: arguments.map(argument).into(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
