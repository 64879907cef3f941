//! Makes pieces of syntax tree.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, ObjectName, Query, TableAlias,
    TableAliasColumnDef, TableFactor, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use super::parameters::position;
use super::parse::{parser_of, tokenize};
use super::quoted;
use crate::{Error, Result};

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

pub(crate) fn number(value: impl ToString) -> Expr {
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

pub(crate) fn string(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

/// Leaves NULL in its place.
pub(crate) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

pub(crate) fn table_alias(name: &str, columns: impl IntoIterator<Item = String>) -> TableAlias {
    TableAlias {
        explicit: true,
        name: quoted(name),
        columns: (columns.into_iter().map(TableAliasColumnDef::from_name)).collect(),
        at: None,
    }
}

pub(crate) fn derived(query: Query, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived {
        lateral: false,
        subquery: Box::new(query),
        alias,
        sample: None,
    }
}

/// SQL of our own, with holes: `$1` is the first of `exprs`, and `FROM "$1"` the first of `tables`.
#[derive(Default)]
pub(crate) struct Template<'a> {
    pub exprs: &'a [Expr],
    pub tables: &'a [TableFactor],
}

impl Template<'_> {
    pub fn query(self, sql: &str) -> Result<Query> {
        self.fill(sql, |parser| parser.parse_query().map(|query| *query))
    }

    pub fn expr(self, sql: &str) -> Result<Expr> {
        self.fill(sql, Parser::parse_expr)
    }

    fn fill<T: VisitMut>(
        mut self,
        sql: &str,
        parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<T> {
        let parsed = parse(&mut parser_of(tokenize(sql)?));
        let mut tree = parsed.map_err(|error| Error::bug(format!("in {sql}: {error}")))?;
        let ControlFlow::Continue(()) = tree.visit(&mut self);
        Ok(tree)
    }
}

impl VisitorMut for Template<'_> {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::Value(found) = expr
            && let Value::Placeholder(hole) = &found.value
            && let Some(filling) = position(hole).and_then(|n| self.exprs.get(n.checked_sub(1)?))
        {
            *expr = filling.clone();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table { name, .. } = factor
            && let Some(hole) = name.0.first().and_then(|part| part.as_ident())
            && let Some(table) =
                position(&hole.value).and_then(|n| self.tables.get(n.checked_sub(1)?))
        {
            *factor = table.clone();
        }
        ControlFlow::Continue(())
    }
}
