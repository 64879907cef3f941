//! `SUMMARIZE`, whose statistics are chosen when the columns are known: see `plan::summary`.

use datafusion::sql::sqlparser::parser::Parser;

use super::kind::described;
use super::parse::{Failure, parse_query};
use super::{Output, Query};

/// Parses what follows the keyword: a table, a path or a query.
pub(super) fn parse(parser: &mut Parser, depth: usize) -> Result<Query, Failure> {
    let mut query = parse_query(described(parser), depth, Output::Rows)?;
    query.summarized = true;
    Ok(query)
}
