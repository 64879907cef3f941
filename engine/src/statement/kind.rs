//! The kinds of statement, and which of them some tokens are.

use std::sync::Arc;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use trawl_options::{HIDDEN, Settings, shown_key};

use super::parse::{Failure, expect_end, parse_query, parser_of, rest};
use super::{
    CopyTo, Ddl, Made, Manage, Name, Query, Show, Statement, Temporary, command, copy, summarize,
    temporary, text, users,
};
use crate::error::unsupported;
use crate::{Error, QueryId};

#[derive(Clone)]
pub(crate) enum Kind {
    Query(Output, Arc<Query>),
    Set { key: String, value: String },
    Reset { key: String },
    Setting { key: String },
    Use(Name),
    Show(Arc<Show>),
    Define(Arc<Ddl>),
    Manage(Arc<Manage>),
    Kill(QueryId),
    Copy(Arc<CopyTo>),
    Temporary(Arc<Temporary>),
}

impl Kind {
    /// Whether it has a query that runs when it does, and so may have parameters.
    pub(super) fn runs_a_query(&self) -> bool {
        match self {
            Self::Temporary(change) => !matches!(
                **change,
                Temporary::Create(.., Made::Table(_) | Made::View(_))
            ),
            other => matches!(other, Self::Query(..) | Self::Copy(_)),
        }
    }
}

impl Statement {
    /// Whether it answers with a table, as a query or `SHOW` does and `SET` or `CREATE` does not.
    pub fn returns_rows(&self) -> bool {
        matches!(
            self.kind,
            Kind::Query(..) | Kind::Setting { .. } | Kind::Show(_) | Kind::Copy(_)
        )
    }

    /// What kind of statement it is, as PostgreSQL's protocol names one that is complete.
    pub fn command_tag(&self) -> &'static str {
        match &self.kind {
            Kind::Query(Output::Rows | Output::Columns, _) => "SELECT",
            Kind::Query(Output::Plan | Output::PlanWithMetrics, _) => "EXPLAIN",
            Kind::Set { .. } => "SET",
            Kind::Reset { .. } => "RESET",
            Kind::Setting { .. } | Kind::Show(_) => "SHOW",
            Kind::Use(_) => "USE",
            Kind::Define(ddl) => ddl.tag(),
            Kind::Manage(change) => match **change {
                Manage::Create { .. } => "CREATE ROLE",
                Manage::Alter(..) => "ALTER ROLE",
                Manage::Drop(..) => "DROP ROLE",
                Manage::Grant { .. } => "GRANT",
                Manage::Revoke { .. } => "REVOKE",
            },
            Kind::Kill(_) => "KILL",
            Kind::Copy(_) => "COPY",
            Kind::Temporary(change) => change.tag(),
        }
    }

    /// Whether all that it does is change its session: `SET`, `RESET` and `USE`.
    pub fn changes_session(&self) -> bool {
        matches!(
            self.kind,
            Kind::Set { .. } | Kind::Reset { .. } | Kind::Use(_)
        )
    }
}

/// What a statement wants to know about its query.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    Rows,
    Columns,
    Plan,
    PlanWithMetrics,
}

pub(super) fn shown(kind: &Kind, tokens: Vec<TokenWithSpan>) -> String {
    let mut tokens = text::without_credentials(tokens);
    match kind {
        Kind::Set { key, .. } if Settings::default().get(key).is_err() => {
            return format!("SET {} = '{HIDDEN}'", shown_key(key));
        }
        // Here a secret can stand under any key, or under none.
        Kind::Define(_) | Kind::Manage(_) => {
            for found in &mut tokens {
                if text::string(&found.token).is_some() || matches!(found.token, Token::Number(..))
                {
                    found.token = Token::SingleQuotedString(HIDDEN.to_owned());
                }
            }
        }
        _ => {}
    }
    text::render(&tokens)
}

pub(super) fn parse_kind(tokens: Vec<TokenWithSpan>, depth: usize) -> Result<Kind, Failure> {
    use Keyword::*;
    let parser = &mut parser_of(tokens);
    let of_tokens = |output, tokens| -> Result<Kind, Failure> {
        let query = parse_query(tokens, depth, output)?;
        Ok(Kind::Query(output, Arc::new(query)))
    };
    let query = |output, parser: &mut Parser| -> Result<Kind, Failure> {
        if let Some(keyword) = parser.parse_one_of_keywords(&[
            ALTER, ATTACH, BEGIN, CALL, COMMENT, COMMIT, COPY, CREATE, DEALLOCATE, DELETE, DETACH,
            DROP, EXECUTE, GRANT, INSERT, INSTALL, KILL, LOAD, MERGE, PRAGMA, PREPARE, REVOKE,
            ROLLBACK, START, TRUNCATE, UPDATE, USE, VACUUM,
        ]) {
            let explained = if output == Output::Rows {
                ""
            } else {
                "EXPLAIN "
            };
            return Err(unsupported(format_args!("{explained}{keyword:?}")).into());
        }
        Ok(Kind::Query(output, Arc::new(rows(rest(parser), depth)?)))
    };
    let define = |ddl| Kind::Define(Arc::new(ddl));
    let verbs = [
        EXPLAIN, DESCRIBE, DESC, SET, RESET, SHOW, USE, CREATE, ALTER, DROP, KILL, COPY, INSERT,
    ];
    if let Some(change) = users::parse(parser)? {
        expect_end(parser)?;
        return Ok(Kind::Manage(Arc::new(change)));
    }
    let kind = match parser.parse_one_of_keywords(&verbs) {
        Some(EXPLAIN) if parser.parse_keyword(ANALYZE) => query(Output::PlanWithMetrics, parser)?,
        Some(EXPLAIN) => query(Output::Plan, parser)?,
        Some(DESCRIBE | DESC) if let Some(name) = command::described_catalog(parser)? => {
            Kind::Show(Arc::new(Show::Properties(name)))
        }
        Some(DESCRIBE | DESC) => of_tokens(Output::Columns, described(parser))?,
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
        Some(SHOW) if parser.parse_keywords(&[COLUMNS, FROM]) => {
            of_tokens(Output::Columns, described(parser))?
        }
        Some(SHOW) if parser.parse_keyword(ALL) => return Err(unsupported("SHOW ALL").into()),
        Some(SHOW) => match command::show(parser)? {
            Some(show) => Kind::Show(Arc::new(show)),
            None => Kind::Setting {
                key: setting_key(parser)?,
            },
        },
        Some(KILL) => {
            command::expect(parser, "QUERY")?;
            let id = command::string(parser, "a query's id in single quotes")?.parse();
            Kind::Kill(
                id.map_err(|_| Error::invalid("KILL QUERY takes an id from system.queries"))?,
            )
        }
        Some(USE) => Kind::Use(command::name(parser)?),
        Some(COPY) => Kind::Copy(Arc::new(copy::parse(parser, depth)?)),
        Some(INSERT) => Kind::Temporary(Arc::new(temporary::insert(parser, depth)?)),
        Some(CREATE) => {
            let replaces = command::words(parser, "OR REPLACE");
            match temporary::create(parser, replaces, depth)? {
                Some(made) => Kind::Temporary(Arc::new(made)),
                None => define(command::create(parser, replaces, depth)?),
            }
        }
        Some(ALTER) => define(command::alter(parser)?),
        Some(DROP) => define(command::drop(parser)?),
        _ => query(Output::Rows, parser)?,
    };
    expect_end(parser)?;
    Ok(kind)
}

/// A query that is to be run, which may be a `SUMMARIZE`.
pub(super) fn rows(tokens: Vec<TokenWithSpan>, depth: usize) -> Result<Query, Failure> {
    let parser = &mut parser_of(tokens);
    match command::words(parser, "SUMMARIZE") {
        true => summarize::parse(parser, depth),
        false => parse_query(rest(parser), depth, Output::Rows),
    }
}

/// What follows DESCRIBE, as a query: `name` becomes `FROM name`.
pub(super) fn described(parser: &mut Parser) -> Vec<TokenWithSpan> {
    use Keyword::*;
    let starts_query = parser.peek_token_ref().token == Token::LParen
        || [SELECT, WITH, FROM, VALUES]
            .into_iter()
            .any(|keyword| parser.peek_keyword(keyword));
    if starts_query {
        return rest(parser);
    }
    let _optional = parser.parse_keyword(TABLE);
    let from = TokenWithSpan::wrap(Token::make_keyword("FROM"));
    [vec![from], rest(parser)].concat()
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
