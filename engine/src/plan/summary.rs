//! The query that `SUMMARIZE` stands for: one aggregation, whose one row is turned on its side.

use arrow::datatypes::{DataType, Schema};

use super::types::sql_name;
use crate::Result;
use crate::statement::Query;
use crate::statement::text::string_literal;

const HEADINGS: [&str; 12] = [
    "column_name",
    "column_type",
    "min",
    "max",
    "approx_unique",
    "avg",
    "std",
    "q25",
    "q50",
    "q75",
    "count",
    "null_percentage",
];

/// What [`query`] calls the columns of its one table.
pub(super) fn numbered(width: usize) -> Vec<String> {
    (0..width).map(|at| format!("c{at}")).collect()
}

pub(super) fn query(schema: &Schema, names: &[String]) -> Result<Query> {
    let columns = numbered(schema.fields().len());
    let rows: Vec<_> = (schema.fields().iter().zip(names).zip(&columns))
        .map(|((field, name), column)| row(name, field.data_type(), column))
        .collect();
    let lists = HEADINGS.iter().enumerate().map(|(at, heading)| {
        let cells: Vec<_> = rows.iter().map(|row| row[at].as_str()).collect();
        format!("[{}] AS \"{heading}\"", cells.join(", "))
    });
    let lists = lists.collect::<Vec<_>>().join(", ");
    let cells = HEADINGS.map(|heading| format!("unnest(\"{heading}\") AS \"{heading}\""));
    let cells = cells.join(", ");
    Query::parse(&format!("SELECT {cells} FROM (SELECT {lists} FROM t)"))
}

fn row(name: &str, data_type: &DataType, column: &str) -> [String; HEADINGS.len()] {
    use DataType::*;
    let text = |value: String| format!("({value})::VARCHAR");
    let none = || "NULL::VARCHAR".to_owned();
    let typed = |value: String, to: &DataType| format!("arrow_cast({value}, '{to}')");
    // A time is measured as the count of its units.
    let count = match data_type {
        Date32 | Time32(_) => Some(Int32),
        Date64 | Time64(_) | Timestamp(..) => Some(Int64),
        _ => None,
    };
    let number = match &count {
        Some(count) => Some(format!("{}::DOUBLE", typed(column.to_owned(), count))),
        None => (data_type.is_numeric()).then(|| format!("{column}::DOUBLE")),
    };
    let like_column = |value: String| match &count {
        Some(count) => typed(typed(format!("({value})::BIGINT"), count), data_type),
        None if data_type.is_floating() => value,
        None if data_type.is_integer() => format!("({value})::HUGEINT"),
        None => format!("({value})::{}", sql_name(data_type)),
    };
    let quantile = |share: &str| match &number {
        Some(number) => text(like_column(format!(
            "approx_percentile_cont({number}, {share}::DOUBLE)"
        ))),
        None => none(),
    };
    let mean = match (&number, data_type) {
        (None, _) => none(),
        (Some(number), Date32) => text(typed(
            format!("(avg({number}) * 86400e6)::BIGINT"),
            &Timestamp(arrow::datatypes::TimeUnit::Microsecond, None),
        )),
        (Some(number), _) if count.is_some() => text(like_column(format!("avg({number})"))),
        (Some(number), _) => text(format!("avg({number})")),
    };
    let extreme = |function: &str| match data_type {
        Null | Map(..) => none(),
        _ => text(format!("{function}({column})")),
    };
    let distinct = match data_type.is_integer() || data_type.is_string() || count.is_some() {
        true => column.to_owned(),
        false => format!("{column}::VARCHAR"),
    };
    [
        string_literal(name),
        string_literal(&sql_name(data_type)),
        extreme("min"),
        extreme("max"),
        format!("approx_distinct({distinct})::BIGINT"),
        mean,
        match &number {
            Some(number) if count.is_none() => text(format!("stddev({number})")),
            _ => none(),
        },
        quantile("0.25"),
        quantile("0.5"),
        quantile("0.75"),
        "count(*)".to_owned(),
        format!("(100 - count({column}) * 100 / nullif(count(*), 0))::DECIMAL(9, 2)"),
    ]
}
