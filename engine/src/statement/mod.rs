//! SQL text to statements. Nothing here needs a session or touches a file.

mod clauses;
mod command;
pub(crate) mod depth;
mod dialect;
mod name;
pub(crate) mod parameters;
mod qualify;
mod query;
mod relation;
mod rewrite;
mod syntax_error;
pub(crate) mod text;
mod users;

use std::fmt;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::DataType;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer};
use trawl_options::{HIDDEN, Settings, shown_key};

pub(crate) use self::command::{Ddl, Edit, NewTable, NewView, Show};
use self::dialect::TrawlDialect;
pub(crate) use self::name::{Name, Namespace, same_name};
pub(crate) use self::query::{
    MAX_TABLES, Query, hide_relation_names, is_series, quoted, relation_name, too_many_tables,
};
pub(crate) use self::relation::{FORMATS, Relation, RelationOptions, Target};
pub(crate) use self::rewrite::{binary, call, cast, number};
pub(crate) use self::users::Manage;
use crate::error::unsupported;
use crate::{Error, QueryId, Result};

/// One parsed statement. It belongs to no session, and can be executed any number of times.
#[derive(Clone)]
pub struct Statement {
    pub(crate) kind: Kind,
    /// Its text without secrets, for the log and `system.queries`.
    pub(crate) shown: Arc<str>,
    parameters: usize,
}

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
}

impl Statement {
    /// Whether it answers with a table, as a query or `SHOW` does and `SET` or `CREATE` does not.
    pub fn returns_rows(&self) -> bool {
        matches!(
            self.kind,
            Kind::Query(..) | Kind::Setting { .. } | Kind::Show(_)
        )
    }

    /// How many values it takes: one for each `?`, or as many as its highest `$n`.
    pub fn parameters(&self) -> usize {
        self.parameters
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
            Some(error) => Some(Err(syntax_error::explain(error.into(), false))),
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

fn parse(mut tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let written = tokens.iter().take(text::MAX_SHOWN_BYTES).cloned().collect();
    let parameters = parameters::number(&mut tokens)?;
    let kind = parse_with(tokens, parse_kind)?;
    if parameters > 0 && !matches!(kind, Kind::Query(..)) {
        return Err(Error::invalid("only a query can have parameters"));
    }
    let shown = text::shortened(shown(&kind, written)).into();
    Ok(Statement {
        kind,
        shown,
        parameters,
    })
}

fn shown(kind: &Kind, tokens: Vec<TokenWithSpan>) -> String {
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

fn parse_with<T>(
    tokens: Vec<TokenWithSpan>,
    grammar: impl Fn(Vec<TokenWithSpan>, usize) -> Result<T, Failure>,
) -> Result<T> {
    let depth = depth::measure(&tokens)?;
    depth::with_stack(depth, || match grammar(tokens.clone(), depth) {
        Ok(parsed) => Ok(parsed),
        Err(Failure::Refused(error)) => Err(error),
        Err(Failure::Syntax(_)) => {
            let hides_words = syntax_error::has_options(&tokens);
            match grammar(tokens.into_iter().map(syntax_error::mask).collect(), depth) {
                Err(Failure::Syntax(error)) => Err(syntax_error::explain(error, hides_words)),
                _ => Err(Error::invalid("syntax error in a quoted string")),
            }
        }
    })
}

/// The tokens of text that is not a whole statement, without white space or comments.
fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(&TrawlDialect, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| syntax_error::explain(error.into(), false))?;
    tokens.retain(|found| !matches!(found.token, Token::Whitespace(_)));
    Ok(tokens)
}

impl Query {
    /// A view's query, whose relations take their schemas from every file.
    pub fn parse(sql: &str) -> Result<Self> {
        parse_with(tokenize(sql)?, |tokens, depth| {
            parse_query(tokens, depth, Output::Columns)
        })
    }
}

pub(crate) fn parse_type(sql: &str) -> Result<DataType> {
    parse_with(tokenize(sql)?, |tokens, _| {
        let mut parser = parser_of(tokens);
        let data_type = parser.parse_data_type()?;
        expect_end(&parser)?;
        Ok(data_type)
    })
}

fn parser_of(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&TrawlDialect)
        .with_recursion_limit(depth::MAX_DEPTH)
        .with_tokens_with_locations(tokens)
}

/// Takes the tokens that are left.
fn rest(parser: &mut Parser) -> Vec<TokenWithSpan> {
    let tokens = std::iter::repeat_with(|| parser.next_token());
    tokens.take_while(|t| t.token != Token::EOF).collect()
}

fn parse_query(
    mut tokens: Vec<TokenWithSpan>,
    depth: usize,
    output: Output,
) -> Result<Query, Failure> {
    relation::mark_options(&mut tokens);
    let mut parser = parser_of(tokens);
    let ast = parser.parse_query()?;
    if matches!(&parser.peek_nth_token_ref(1).token, Token::Word(word) if relation::is_options(&word.to_ident(Span::empty())))
    {
        return Err(relation::misplaced_options().into());
    }
    expect_end(&parser)?;
    Ok(Query::new(*ast, depth, output == Output::Columns)?)
}

fn parse_kind(tokens: Vec<TokenWithSpan>, depth: usize) -> Result<Kind, Failure> {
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
        of_tokens(output, rest(parser))
    };
    let define = |ddl| Kind::Define(Arc::new(ddl));
    let verbs = [
        EXPLAIN, DESCRIBE, DESC, SET, RESET, SHOW, USE, CREATE, ALTER, DROP, KILL,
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
        Some(CREATE) => define(command::create(parser, depth)?),
        Some(ALTER) => define(command::alter(parser)?),
        Some(DROP) => define(command::drop(parser)?),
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

/// What follows DESCRIBE, as a query: `name` becomes `FROM name`.
fn described(parser: &mut Parser) -> Vec<TokenWithSpan> {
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
