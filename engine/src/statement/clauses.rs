//! Refuses the clauses that parse, but that DataFusion would ignore or answer wrongly.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, GroupByExpr,
    JoinOperator, Query, Select, SetExpr, TableFactor, visit_expressions,
};

use super::called;
use crate::Result;
use crate::error::unsupported;

fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    match clauses.into_iter().find(|(present, _)| *present) {
        Some((_, clause)) => Err(unsupported(clause)),
        None => Ok(()),
    }
}

pub(super) fn check_query(query: &Query) -> Result<()> {
    let fetch = query.fetch.as_ref();
    refuse([
        (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
        (query.for_clause.is_some(), "a FOR clause"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
        (!query.pipe_operators.is_empty(), "the |> operator"),
        (
            fetch.is_some_and(|fetch| fetch.with_ties),
            "FETCH … WITH TIES",
        ),
        (fetch.is_some_and(|fetch| fetch.percent), "FETCH … PERCENT"),
    ])?;
    check_body(&query.body)
}

fn check_body(body: &SetExpr) -> Result<()> {
    match body {
        SetExpr::Select(_) | SetExpr::Query(_) | SetExpr::Values(_) => Ok(()),
        SetExpr::SetOperation { left, right, .. } => {
            check_body(left)?;
            check_body(right)
        }
        SetExpr::Table(_) => Err(unsupported("TABLE")),
        _ => Err(unsupported("changing a table")),
    }
}

pub(super) fn check_select(select: &Select) -> Result<()> {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    refuse([
        (select.into.is_some(), "SELECT INTO"),
        (select.prewhere.is_some(), "PREWHERE"),
        (select.exclude.is_some(), "EXCLUDE after the select list"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (select.value_table_mode.is_some(), "SELECT AS"),
        (!modifiers.is_empty(), "GROUP BY … WITH"),
        (
            counts_a_padded_table(select),
            "count(table.*) over an outer join",
        ),
    ])
}

/// DataFusion would count the rows in which the table has no part.
fn counts_a_padded_table(select: &Select) -> bool {
    use JoinOperator::{CrossJoin, Inner, Join};
    let mut joins = select.from.iter().flat_map(|table| &table.joins);
    let find_count = |expr: &Expr| match called(expr, "count") {
        Some([FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_))]) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    joins.any(|join| !matches!(join.join_operator, Join(_) | Inner(_) | CrossJoin(_)))
        && visit_expressions(select, find_count).is_break()
}

pub(super) fn check_table(factor: &TableFactor) -> Result<()> {
    match factor {
        TableFactor::Table {
            name: _,
            alias: _,
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample: _,
            index_hints,
        } => refuse([
            (*with_ordinality, "WITH ORDINALITY"),
            (version.is_some(), "AS OF"),
            (!partitions.is_empty(), "PARTITION"),
            (json_path.is_some(), "a path after a table name"),
            (
                !with_hints.is_empty() || !index_hints.is_empty(),
                "a table hint",
            ),
            (
                args.as_ref().is_some_and(|args| args.settings.is_some()),
                "SETTINGS",
            ),
        ]),
        TableFactor::Derived { .. }
        | TableFactor::UNNEST { .. }
        | TableFactor::NestedJoin { .. }
        | TableFactor::Pivot { .. }
        | TableFactor::Unpivot { .. } => Ok(()),
        TableFactor::Function { .. } => Err(unsupported("LATERAL before a table function")),
        _ => Err(unsupported("this kind of table expression")),
    }
}

pub(super) fn check_expr(expr: &Expr) -> Result<()> {
    match expr {
        Expr::Collate { .. } => Err(unsupported("COLLATE")),
        Expr::SimilarTo {
            escape_char: Some(_),
            ..
        } => Err(unsupported("SIMILAR TO … ESCAPE")),
        Expr::Function(function) => {
            let ordered = matches!(&function.args, FunctionArguments::List(list)
                if list.clauses.iter().any(|c| matches!(c, FunctionArgumentClause::OrderBy(_))));
            refuse([
                (
                    ordered && function.over.is_some(),
                    "ORDER BY among a window function's arguments",
                ),
                (
                    function.parameters != FunctionArguments::None,
                    "a second argument list",
                ),
            ])
        }
        _ => Ok(()),
    }
}
