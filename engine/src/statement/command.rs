//! The statements that change catalogs or show what they hold.

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use trawl_catalog::{Column, IfExists, IfMissing, Kind};

use super::name::Name;
use super::{Failure, Output, parse_query, rest, text};
use crate::Error;
use crate::error::unsupported;

/// Keys and values as typed, secrets too. They are checked when the statement is executed.
pub(crate) type Pairs = Vec<(String, String)>;

pub(crate) enum Ddl {
    CreateCatalog(String, IfExists, Pairs),
    AlterCatalog(String, IfMissing, Edit),
    RenameCatalog(String, IfMissing, String),
    DropCatalog(String, IfMissing),
    CreateTable(Name, IfExists, NewTable),
    CreateView(Name, IfExists, NewView),
    AlterTable(Name, IfMissing, Edit),
    Rename(Kind, Name, IfMissing, Name),
    Drop(Kind, Name, IfMissing),
}

impl Ddl {
    pub(super) fn tag(&self) -> &'static str {
        match self {
            Self::CreateCatalog(..) => "CREATE CATALOG",
            Self::AlterCatalog(..) | Self::RenameCatalog(..) => "ALTER CATALOG",
            Self::DropCatalog(..) => "DROP CATALOG",
            Self::CreateTable(..) => "CREATE TABLE",
            Self::CreateView(..) => "CREATE VIEW",
            Self::AlterTable(..) | Self::Rename(Kind::Table, ..) => "ALTER TABLE",
            Self::Rename(Kind::View, ..) => "ALTER VIEW",
            Self::Drop(Kind::Table, ..) => "DROP TABLE",
            Self::Drop(Kind::View, ..) => "DROP VIEW",
        }
    }
}

pub(crate) enum Edit {
    Set(Pairs),
    Unset(Vec<String>),
}

pub(crate) struct NewTable {
    pub columns: Vec<Column>,
    pub format: Option<String>,
    pub location: String,
    pub options: Pairs,
}

pub(crate) struct NewView {
    pub columns: Vec<String>,
    pub sql: String,
}

pub(crate) enum Show {
    Catalogs,
    Databases(Option<String>),
    Tables(Option<Name>),
    CreateCatalog(String),
    Properties(String),
    Create(Name),
    Users,
    Grants(Option<String>),
}

pub(super) fn if_exists(parser: &mut Parser, replaces: bool) -> Result<IfExists, Error> {
    match (replaces, words(parser, "IF NOT EXISTS")) {
        (true, true) => Err(unsupported("OR REPLACE together with IF NOT EXISTS")),
        (true, false) => Ok(IfExists::Replace),
        (false, true) => Ok(IfExists::Keep),
        (false, false) => Ok(IfExists::Fail),
    }
}

/// What follows CREATE [OR REPLACE].
pub(super) fn create(parser: &mut Parser, replaces: bool, depth: usize) -> Result<Ddl, Failure> {
    let if_exists = |parser: &mut Parser| if_exists(parser, replaces);
    if words(parser, "CATALOG") {
        if replaces {
            return Err(unsupported("CREATE OR REPLACE CATALOG").into());
        }
        let (if_exists, name) = (if_exists(parser)?, identifier(parser)?.value);
        expect(parser, "PROPERTIES")?;
        Ok(Ddl::CreateCatalog(name, if_exists, list(parser, pair)?))
    } else if words(parser, "EXTERNAL TABLE") {
        let (if_exists, name) = (if_exists(parser)?, name(parser)?);
        Ok(Ddl::CreateTable(name, if_exists, table(parser)?))
    } else if words(parser, "VIEW") {
        let (if_exists, name) = (if_exists(parser)?, name(parser)?);
        Ok(Ddl::CreateView(name, if_exists, view(parser, depth)?))
    } else if words(parser, "TABLE") {
        Err(Failure::Refused(Error::invalid(
            "CREATE TABLE is not supported, since Trawl stores no rows; use CREATE TEMP TABLE for this session, \
             COPY (…) TO to write files, or CREATE EXTERNAL TABLE to name some",
        )))
    } else {
        Err(other_object(parser, "CREATE"))
    }
}

/// What follows a view's name.
pub(super) fn view(parser: &mut Parser, depth: usize) -> Result<NewView, Failure> {
    let columns = optional_list(parser, |parser| Ok(identifier(parser)?.value))?;
    expect(parser, "AS")?;
    let tokens = rest(parser);
    let sql = text::render(&tokens);
    parse_query(tokens, depth, Output::Columns)?;
    Ok(NewView { columns, sql })
}

fn table(parser: &mut Parser) -> Result<NewTable, Failure> {
    let columns = optional_list(parser, |parser| {
        let name = identifier(parser)?.value;
        let sql_type = parser.parse_data_type()?.to_string();
        if words(parser, "NOT NULL") {
            return Err(unsupported("NOT NULL on a column of files").into());
        }
        Ok(Column {
            name,
            sql_type,
            nullable: true,
        })
    })?;
    let (mut format, mut location, mut options) = (None, None, None);
    loop {
        if format.is_none() && words(parser, "STORED AS") {
            format = Some(identifier(parser)?.value.to_lowercase());
        } else if location.is_none() && words(parser, "LOCATION") {
            location = Some(string(parser, "a path in single quotes")?);
        } else if options.is_none() && words(parser, "OPTIONS") {
            options = Some(list(parser, pair)?);
        } else {
            break;
        }
    }
    match location {
        Some(location) => Ok(NewTable {
            columns,
            format,
            location,
            options: options.unwrap_or_default(),
        }),
        None => Ok(parser.expected("LOCATION", parser.peek_token())?),
    }
}

/// What follows ALTER.
pub(super) fn alter(parser: &mut Parser) -> Result<Ddl, Failure> {
    if words(parser, "CATALOG") {
        let (if_missing, name) = (if_missing(parser), identifier(parser)?.value);
        return Ok(match words(parser, "RENAME TO") {
            true => Ddl::RenameCatalog(name, if_missing, identifier(parser)?.value),
            false => Ddl::AlterCatalog(name, if_missing, edit(parser, "PROPERTIES")?),
        });
    }
    let kind = kind(parser).ok_or_else(|| other_object(parser, "ALTER"))?;
    let (if_missing, table) = (if_missing(parser), name(parser)?);
    if kind == Kind::Table && !parser.peek_keyword(Keyword::RENAME) {
        return Ok(Ddl::AlterTable(table, if_missing, edit(parser, "OPTIONS")?));
    }
    expect(parser, "RENAME TO")?;
    Ok(Ddl::Rename(kind, table, if_missing, name(parser)?))
}

fn edit(parser: &mut Parser, what: &str) -> Result<Edit, Failure> {
    if words(parser, &format!("SET {what}")) {
        Ok(Edit::Set(list(parser, pair)?))
    } else if words(parser, &format!("UNSET {what}")) {
        Ok(Edit::Unset(list(parser, key)?))
    } else {
        let expected = format!("SET {what}, UNSET {what} or RENAME TO");
        Ok(parser.expected(&expected, parser.peek_token())?)
    }
}

/// What follows DROP.
pub(super) fn drop(parser: &mut Parser) -> Result<Ddl, Failure> {
    if words(parser, "CATALOG") {
        let if_missing = if_missing(parser);
        return Ok(Ddl::DropCatalog(identifier(parser)?.value, if_missing));
    }
    let kind = kind(parser).ok_or_else(|| other_object(parser, "DROP"))?;
    let if_missing = if_missing(parser);
    Ok(Ddl::Drop(kind, name(parser)?, if_missing))
}

/// What follows SHOW, unless it is a setting.
pub(super) fn show(parser: &mut Parser) -> Result<Option<Show>, Failure> {
    let from = |parser: &mut Parser| words(parser, "FROM") || words(parser, "IN");
    Ok(Some(if words(parser, "CATALOGS") {
        Show::Catalogs
    } else if words(parser, "DATABASES") || words(parser, "SCHEMAS") {
        let catalog = from(parser).then(|| identifier(parser)).transpose()?;
        Show::Databases(catalog.map(|catalog| catalog.value))
    } else if words(parser, "USERS") {
        Show::Users
    } else if words(parser, "GRANTS") {
        let user = words(parser, "FOR")
            .then(|| identifier(parser))
            .transpose()?;
        Show::Grants(user.map(|user| user.value))
    } else if words(parser, "TABLES") {
        Show::Tables(from(parser).then(|| name(parser)).transpose()?)
    } else if words(parser, "CREATE CATALOG") {
        Show::CreateCatalog(identifier(parser)?.value)
    } else if words(parser, "CREATE") {
        kind(parser).ok_or_else(|| other_object(parser, "SHOW CREATE"))?;
        Show::Create(name(parser)?)
    } else {
        return Ok(None);
    }))
}

/// The name after DESCRIBE CATALOG. A table may be called `catalog` too.
pub(super) fn described_catalog(parser: &mut Parser) -> Result<Option<String>, ParserError> {
    let has_name = matches!(parser.peek_nth_token_ref(1).token, Token::Word(_));
    let name = (has_name && words(parser, "CATALOG")).then(|| identifier(parser));
    Ok(name.transpose()?.map(|name| name.value))
}

pub(super) fn name(parser: &mut Parser) -> Result<Name, Failure> {
    let mut parts = vec![identifier(parser)?];
    while parser.consume_token(&Token::Period) {
        parts.push(identifier(parser)?);
    }
    Ok(Name::new(&parts)?)
}

/// Consumes `phrase` if it comes next. Not all of its words need be `sqlparser`'s keywords.
pub(super) fn words(parser: &mut Parser, phrase: &str) -> bool {
    let is_next = phrase.split(' ').enumerate().all(|(ahead, wanted)| {
        matches!(&parser.peek_nth_token_ref(ahead).token, Token::Word(word)
            if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
    });
    if is_next {
        phrase.split(' ').for_each(|_| parser.advance_token());
    }
    is_next
}

pub(super) fn expect(parser: &mut Parser, phrase: &str) -> Result<(), ParserError> {
    match words(parser, phrase) {
        true => Ok(()),
        false => parser.expected(phrase, parser.peek_token()),
    }
}

fn kind(parser: &mut Parser) -> Option<Kind> {
    if words(parser, "EXTERNAL TABLE") || words(parser, "TABLE") {
        return Some(Kind::Table);
    }
    words(parser, "VIEW").then_some(Kind::View)
}

pub(super) fn if_missing(parser: &mut Parser) -> IfMissing {
    match words(parser, "IF EXISTS") {
        true => IfMissing::Ignore,
        false => IfMissing::Fail,
    }
}

fn other_object(parser: &Parser, verb: &str) -> Failure {
    let known = format!("{verb} takes CATALOG, EXTERNAL TABLE or VIEW");
    Failure::Refused(match &parser.peek_token_ref().token {
        Token::Word(word) if word.keyword != Keyword::NoKeyword => Error::invalid(format!(
            "{verb} {:?} is not supported; {known}",
            word.keyword
        )),
        _ => Error::invalid(format!("syntax error: {known}")),
    })
}

/// `sqlparser` would take a string too, and a misplaced secret would become a name.
pub(super) fn identifier(parser: &mut Parser) -> Result<Ident, ParserError> {
    match parser.peek_token_ref().token {
        Token::Word(_) => parser.parse_identifier(),
        _ => parser.expected("a name", parser.peek_token()),
    }
}

pub(super) fn string(parser: &mut Parser, what: &str) -> Result<String, ParserError> {
    let found = parser.next_token();
    match text::string(&found.token) {
        Some(text) => Ok(text.to_owned()),
        None => parser.expected(what, found),
    }
}

fn key(parser: &mut Parser) -> Result<String, Failure> {
    Ok(string(parser, "a key in single quotes")?)
}

fn pair(parser: &mut Parser) -> Result<(String, String), Failure> {
    let key = key(parser)?;
    parser.expect_token(&Token::Eq)?;
    let is_bare = matches!(parser.peek_token_ref().token, Token::Number(..))
        || parser.peek_keyword(Keyword::TRUE)
        || parser.peek_keyword(Keyword::FALSE);
    let value = match is_bare {
        true => parser.next_token().to_string(),
        false => string(parser, "a value in single quotes")?,
    };
    Ok((key, value))
}

/// One or more items in parentheses.
pub(super) fn list<T>(
    parser: &mut Parser,
    item: impl Fn(&mut Parser) -> Result<T, Failure>,
) -> Result<Vec<T>, Failure> {
    parser.expect_token(&Token::LParen)?;
    let mut items = vec![item(parser)?];
    while parser.consume_token(&Token::Comma) && parser.peek_token_ref().token != Token::RParen {
        items.push(item(parser)?);
    }
    parser.expect_token(&Token::RParen)?;
    Ok(items)
}

pub(super) fn optional_list<T>(
    parser: &mut Parser,
    item: impl Fn(&mut Parser) -> Result<T, Failure>,
) -> Result<Vec<T>, Failure> {
    match parser.peek_token_ref().token {
        Token::LParen => list(parser, item),
        _ => Ok(Vec::new()),
    }
}
