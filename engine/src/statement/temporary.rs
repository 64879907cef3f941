//! The statements that make and fill temporary tables and views.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{DataType, SetExpr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use trawl_catalog::{Column, IfExists};

use super::command::{self, expect, identifier, list, optional_list, words};
use super::parse::parse_with;
use super::{Failure, Name, NewView, Query, cast, kind, rest};
use crate::error::unsupported;
use crate::{Error, Result};

pub(crate) enum Temporary {
    Create(Name, IfExists, Made),
    Insert(Insert),
}

pub(crate) enum Made {
    Table(Vec<Column>),
    /// With names for its first columns.
    TableAs(Vec<String>, Arc<Query>),
    View(NewView),
}

pub(crate) struct Insert {
    pub table: Name,
    pub columns: Filled,
    query: Arc<Query>,
    /// Those of `VALUES`, whose types are known only with the table's.
    values: Option<Vec<TokenWithSpan>>,
}

/// Which of a table's columns the rows are for.
pub(crate) enum Filled {
    All,
    Named(Vec<String>),
    ByName,
}

impl Temporary {
    pub(super) fn tag(&self) -> &'static str {
        match self {
            Self::Create(.., Made::View(_)) => "CREATE VIEW",
            Self::Create(..) => "CREATE TABLE",
            Self::Insert(_) => "INSERT",
        }
    }
}

impl Insert {
    /// Each of its `VALUES` is cast to its column's type by itself: `(1), (2.5)` as text is not `1.0`.
    pub fn query(&self, types: &[Option<DataType>]) -> Result<Arc<Query>> {
        let Some(tokens) = &self.values else {
            return Ok(self.query.clone());
        };
        let query = parse_with(tokens.clone(), |tokens, depth| {
            let mut query = kind::rows(tokens, depth)?;
            if let SetExpr::Values(values) = &mut *query.ast.body {
                let cells = (values.rows.iter_mut()).flat_map(|row| row.iter_mut().zip(types));
                for (cell, data_type) in cells {
                    if let Some(data_type) = data_type {
                        *cell = cast(cell.clone(), data_type.clone());
                    }
                }
            }
            Ok(query)
        });
        query.map(Arc::new)
    }
}

/// What follows CREATE [OR REPLACE], unless that is not temporary.
pub(super) fn create(
    parser: &mut Parser,
    replaces: bool,
    depth: usize,
) -> Result<Option<Temporary>, Failure> {
    let spellings = ["TEMP", "TEMPORARY", "LOCAL TEMP", "LOCAL TEMPORARY"];
    if !spellings.iter().any(|it| words(parser, it)) {
        return Ok(None);
    }
    let is_view = words(parser, "VIEW");
    if !is_view {
        expect(parser, "TABLE")?;
    }
    let if_exists = command::if_exists(parser, replaces)?;
    let name = command::name(parser)?;
    let has_types = parser.peek_token_ref().token == Token::LParen
        && !matches!(
            parser.peek_nth_token_ref(2).token,
            Token::Comma | Token::RParen
        );
    let made = if is_view {
        Made::View(command::view(parser, depth)?)
    } else if has_types {
        Made::Table(list(parser, column)?)
    } else {
        let columns = optional_list(parser, |parser| Ok(identifier(parser)?.value))?;
        expect(parser, "AS")?;
        Made::TableAs(columns, Arc::new(kind::rows(rest(parser), depth)?))
    };
    Ok(Some(Temporary::Create(name, if_exists, made)))
}

fn column(parser: &mut Parser) -> Result<Column, Failure> {
    use Keyword::*;
    let refuse_constraint = |parser: &mut Parser| {
        let constraints = [
            CHECK, CONSTRAINT, DEFAULT, FOREIGN, PRIMARY, REFERENCES, UNIQUE,
        ];
        match parser.parse_one_of_keywords(&constraints) {
            Some(word) => Err(unsupported(format_args!("{word:?} in a temporary table"))),
            None => Ok(()),
        }
    };
    refuse_constraint(parser)?;
    let name = identifier(parser)?.value;
    let sql_type = parser.parse_data_type()?.to_string();
    let nullable = words(parser, "NULL") || !words(parser, "NOT NULL");
    refuse_constraint(parser)?;
    Ok(Column {
        name,
        sql_type,
        nullable,
    })
}

/// What follows INSERT.
pub(super) fn insert(parser: &mut Parser, depth: usize) -> Result<Temporary, Failure> {
    use Keyword::*;
    expect(parser, "INTO")?;
    if matches!(parser.peek_token_ref().token, Token::SingleQuotedString(_)) {
        let advice = "INSERT takes a temporary table; to write files, use COPY (…) TO";
        return Err(Error::invalid(advice).into());
    }
    let table = command::name(parser)?;
    let lists_columns = parser.peek_token_ref().token == Token::LParen
        && matches!(&parser.peek_nth_token_ref(1).token, Token::Word(word)
            if ![SELECT, WITH, FROM, VALUES].contains(&word.keyword));
    let columns = if lists_columns {
        Filled::Named(list(parser, |parser| Ok(identifier(parser)?.value))?)
    } else if words(parser, "BY NAME") {
        Filled::ByName
    } else {
        Filled::All
    };
    let is_values = parser.peek_keyword(VALUES);
    let tokens = rest(parser);
    Ok(Temporary::Insert(Insert {
        table,
        columns,
        values: is_values.then(|| tokens.clone()),
        query: Arc::new(kind::rows(tokens, depth)?),
    }))
}
