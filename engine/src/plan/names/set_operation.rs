//! UNION BY NAME, whose names ignore case, and EXCEPT ALL and INTERSECT ALL, which DataFusion plans
//! as joins that do not count duplicates.

use datafusion::sql::sqlparser::ast::{Query, SetExpr, SetOperator, SetQuantifier, TableFactor};

use super::Resolver;
use super::scope::{Output, find};
use crate::statement::{Template, derived, table_alias};
use crate::{Error, Result};

impl Resolver<'_> {
    pub(super) fn set_operation(&mut self, body: &mut SetExpr) -> Result<Vec<Output>> {
        let SetExpr::SetOperation {
            left,
            op,
            set_quantifier,
            right,
        } = body
        else {
            return self.body(body);
        };
        let (mut outputs, others) = (self.body(left)?, self.body(right)?);
        let widths = (outputs.len(), others.len());
        let sql = match (&*op, &*set_quantifier) {
            (SetOperator::Union, SetQuantifier::AllByName) => by_name("ALL", &mut outputs, others),
            (SetOperator::Union, SetQuantifier::ByName | SetQuantifier::DistinctByName) => {
                by_name("", &mut outputs, others)
            }
            (SetOperator::Except | SetOperator::Intersect, SetQuantifier::All) => {
                if widths.0 != widths.1 {
                    return Err(Error::invalid(format!(
                        "the two sides of {op} ALL have different numbers of columns"
                    )));
                }
                counting(op, widths.0)
            }
            _ => return Ok(outputs),
        };
        let tables = &[side(left, widths.0), side(right, widths.1)];
        *body = *Template { exprs: &[], tables }.query(&sql)?.body;
        for (at, output) in outputs.iter_mut().enumerate() {
            output.planned = numbered(at);
        }
        Ok(outputs)
    }
}

fn numbered(at: usize) -> String {
    format!("c{at}")
}

fn side(body: &SetExpr, width: usize) -> TableFactor {
    let query = Query {
        with: None,
        body: Box::new(body.clone()),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    };
    derived(query, Some(table_alias("#side", (0..width).map(numbered))))
}

/// Adds to `outputs` the columns that only the right side has.
fn by_name(quantifier: &str, outputs: &mut Vec<Output>, others: Vec<Output>) -> String {
    let mut left: Vec<_> = (0..outputs.len()).map(numbered).collect();
    let mut right = vec![None; left.len()];
    for (at, other) in others.into_iter().enumerate() {
        let free = (outputs.iter().enumerate()).filter(|(position, _)| right[*position].is_none());
        match find(free, &other.column.name, |(_, output)| &output.column.name) {
            Some((position, _)) => right[position] = Some(numbered(at)),
            None => {
                left.push(format!("NULL AS {}", numbered(left.len())));
                right.push(Some(numbered(at)));
                outputs.push(other);
            }
        }
    }
    let item = |(at, value): (usize, Option<String>)| {
        format!("{} AS r{at}", value.as_deref().unwrap_or("NULL"))
    };
    let right: Vec<_> = right.into_iter().enumerate().map(item).collect();
    let (left, right) = (left.join(", "), right.join(", "));
    format!(r#"SELECT {left} FROM "$1" UNION {quantifier} SELECT {right} FROM "$2""#)
}

/// Numbering the copies of each row makes them distinct.
fn counting(op: &SetOperator, width: usize) -> String {
    let all = (0..width).map(numbered).collect::<Vec<_>>().join(", ");
    let copies = format!("SELECT {all}, row_number() OVER (PARTITION BY {all}) AS n");
    format!(r#"SELECT {all} FROM ({copies} FROM "$1" {op} {copies} FROM "$2") AS counted"#)
}
