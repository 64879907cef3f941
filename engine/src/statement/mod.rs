//! SQL text to statements. Nothing here needs a session or touches a file.

mod clauses;
pub(crate) mod depth;
mod dialect;
mod query;
mod relation;
mod rewrite;

use std::fmt;
use std::sync::Arc;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use self::dialect::TrawlDialect;
pub(crate) use self::query::{Query, hide_relation_names, is_series, quoted, relation_name};
pub(crate) use self::relation::Relation;
pub(crate) use self::rewrite::{binary, call, cast, number};
use crate::error::unsupported;
use crate::{Error, Result};

/// One parsed statement. It belongs to no session, and can be executed any number of times.
#[derive(Clone)]
pub struct Statement(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Query(Output, Arc<Query>),
    Set { key: String, value: String },
    Reset { key: String },
    Show { key: String },
}

/// What a statement wants to know about its query.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    Rows,
    Columns,
    Plan,
    PlanWithMetrics,
}

/// Shows none of the text, which may hold secrets.
impl fmt::Debug for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Statement").finish_non_exhaustive()
    }
}

/// Parses the statements of `sql`, which `;` separates, one at a time: those before a syntax
/// error come out before it. No error quotes a string literal.
pub fn statements(sql: &str) -> impl Iterator<Item = Result<Statement>> + use<> {
    let mut tokens = Vec::new();
    let mut unreadable = Tokenizer::new(&TrawlDialect, sql)
        .tokenize_with_location_into_buf(&mut tokens)
        .err();
    let mut tokens = tokens.into_iter();
    std::iter::from_fn(move || {
        let mut statement = Vec::new();
        for token in tokens.by_ref() {
            match token.token {
                Token::Whitespace(_) => {}
                Token::SemiColon if statement.is_empty() => {}
                Token::SemiColon => return Some(parse(statement)),
                _ => statement.push(token),
            }
        }
        match unreadable.take() {
            Some(error) => Some(Err(syntax_error(error.into()))),
            None => (!statement.is_empty()).then(|| parse(statement)),
        }
    })
}

enum Failure {
    Syntax(ParserError),
    Refused(Error),
}

impl From<ParserError> for Failure {
    fn from(error: ParserError) -> Self {
        Self::Syntax(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

fn parse(tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let depth = depth::measure(&tokens)?;
    depth::with_stack(depth, || match parse_kind(tokens.clone(), depth) {
        Ok(kind) => Ok(Statement(kind)),
        Err(Failure::Refused(error)) => Err(error),
        // The parser quotes what it finds, so the message comes from a run that saw no strings.
        Err(Failure::Syntax(_)) => {
            match parse_kind(tokens.into_iter().map(mask).collect(), depth) {
                Err(Failure::Syntax(error)) => Err(syntax_error(error)),
                _ => Err(Error::invalid("syntax error in a quoted string")),
            }
        }
    })
}

fn mask(mut token: TokenWithSpan) -> TokenWithSpan {
    let text = match &mut token.token {
        Token::SingleQuotedString(text)
        | Token::DoubleQuotedString(text)
        | Token::NationalStringLiteral(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text)
        | Token::HexStringLiteral(text) => text,
        Token::DollarQuotedString(string) => &mut string.value,
        Token::Word(word) if word.quote_style.is_some() => &mut word.value,
        _ => return token,
    };
    *text = "***".to_owned();
    token
}

fn syntax_error(error: ParserError) -> Error {
    match error {
        ParserError::RecursionLimitExceeded => depth::too_deep(),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            Error::invalid(format!("syntax error: {message}"))
        }
    }
}

fn parse_kind(tokens: Vec<TokenWithSpan>, depth: usize) -> Result<Kind, Failure> {
    use Keyword::*;
    let mut parser = Parser::new(&TrawlDialect)
        .with_recursion_limit(depth::MAX_DEPTH)
        .with_tokens_with_locations(tokens);
    let parser = &mut parser;
    let query = |output, parser: &mut Parser| -> Result<Kind, Failure> {
        if let Some(keyword) = parser.parse_one_of_keywords(&[
            ALTER, ATTACH, BEGIN, CALL, COMMENT, COMMIT, COPY, CREATE, DEALLOCATE, DELETE, DETACH,
            DROP, EXECUTE, GRANT, INSERT, INSTALL, KILL, LOAD, MERGE, PRAGMA, PREPARE, REVOKE,
            ROLLBACK, START, TRUNCATE, UPDATE, USE, VACUUM,
        ]) {
            return Err(unsupported(format_args!("{keyword:?}")).into());
        }
        let ast = parser.parse_query()?;
        expect_end(parser)?;
        let query = Query::new(*ast, depth, output == Output::Columns)?;
        Ok(Kind::Query(output, Arc::new(query)))
    };
    let kind = match parser.parse_one_of_keywords(&[EXPLAIN, DESCRIBE, DESC, SET, RESET, SHOW]) {
        Some(EXPLAIN) if parser.parse_keyword(ANALYZE) => query(Output::PlanWithMetrics, parser)?,
        Some(EXPLAIN) => query(Output::Plan, parser)?,
        Some(DESCRIBE | DESC) => {
            select_from_bare_relation(parser);
            query(Output::Columns, parser)?
        }
        Some(SET) => {
            let key = setting_key(parser)?;
            let assigned = parser.consume_token(&Token::Eq) || parser.parse_keyword(TO);
            if !assigned && key != "timezone" {
                parser.expect_token(&Token::Eq)?;
            }
            let value = setting_value(parser)?;
            Kind::Set { key, value }
        }
        Some(RESET) => Kind::Reset {
            key: setting_key(parser)?,
        },
        Some(SHOW) => {
            let listings = [CATALOGS, COLUMNS, CREATE, DATABASES, SCHEMAS, TABLES, ALL];
            if let Some(keyword) = parser.parse_one_of_keywords(&listings) {
                return Err(unsupported(format_args!("SHOW {keyword:?}")).into());
            }
            Kind::Show {
                key: setting_key(parser)?,
            }
        }
        _ => query(Output::Rows, parser)?,
    };
    expect_end(parser)?;
    Ok(kind)
}

fn expect_end(parser: &Parser) -> Result<(), ParserError> {
    match parser.peek_token() {
        found if found.token == Token::EOF => Ok(()),
        found => parser.expected("end of statement", found),
    }
}

/// Makes what follows DESCRIBE a query: `'path'` becomes `FROM 'path'`.
fn select_from_bare_relation(parser: &mut Parser) {
    let starts_query = parser.peek_token_ref().token == Token::LParen
        || [
            Keyword::SELECT,
            Keyword::WITH,
            Keyword::FROM,
            Keyword::VALUES,
        ]
        .into_iter()
        .any(|keyword| parser.peek_keyword(keyword));
    if !starts_query {
        let mut tokens = vec![TokenWithSpan::wrap(Token::make_keyword("FROM"))];
        tokens.extend(
            std::iter::repeat_with(|| parser.next_token()).take_while(|t| t.token != Token::EOF),
        );
        *parser = std::mem::replace(parser, Parser::new(&TrawlDialect))
            .with_tokens_with_locations(tokens);
    }
}

fn setting_key(parser: &mut Parser) -> Result<String, ParserError> {
    if parser.parse_keywords(&[Keyword::TIME, Keyword::ZONE]) {
        return Ok("timezone".to_owned());
    }
    let mut key = parser.parse_identifier()?.value;
    while matches!(parser.peek_token_ref().token, Token::Period | Token::Minus) {
        key += &parser.next_token().to_string();
        key += &parser.parse_identifier()?.value;
    }
    Ok(key.to_lowercase())
}

fn setting_value(parser: &mut Parser) -> Result<String, ParserError> {
    let found = parser.next_token();
    match found.token {
        Token::SingleQuotedString(text) | Token::Number(text, _) => Ok(text),
        Token::Word(word) => Ok(word.value),
        _ => parser.expected("a value", found),
    }
}
