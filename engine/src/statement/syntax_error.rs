//! Syntax errors that show no secret.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};
use trawl_options::HIDDEN;

use super::{depth, text};
use crate::{Error, Place};

/// Hides quoted text. The parser quotes what it finds, so a message must come from masked tokens.
pub(super) fn mask(mut token: TokenWithSpan) -> TokenWithSpan {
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
    *text = HIDDEN.to_owned();
    token
}

/// Whether `text` has a word that goes with credentials, here or in DuckDB.
pub(super) fn suggests_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    [
        "s3.",
        "s3_",
        "gcs.",
        "azure.",
        "accountkey",
        "sig=",
        "private_key",
        "password",
        "secret",
        "token",
        "key_id",
        "credential",
    ]
    .iter()
    .any(|sign| text.contains(sign))
}

pub(super) fn is_sign_of_secret(token: &Token) -> bool {
    match token {
        Token::Word(word) => {
            let is_it = |sign: &&str| word.value.eq_ignore_ascii_case(sign);
            ["properties", "options", "s3", "gcs", "azure"]
                .iter()
                .any(is_it)
                || suggests_secret(&word.value)
        }
        other => text::string(other).is_some_and(suggests_secret),
    }
}

/// Whether a statement seems to set options or a password, where a lost quote leaves a secret as a bare word.
fn has_options(tokens: &[TokenWithSpan]) -> bool {
    let is_about_a_user = matches!(tokens.get(1).map(|found| &found.token), Some(Token::Word(word)) if word.keyword == Keyword::USER);
    is_about_a_user || tokens.iter().any(|found| is_sign_of_secret(&found.token))
}

/// `None` for what was not read from any text.
pub(crate) fn place(Span { start, end }: Span) -> Option<Place> {
    let length = match start.line == end.line {
        true => end.column.saturating_sub(start.column),
        false => 1,
    };
    Some(Place {
        line: u32::try_from(start.line).ok().filter(|line| *line > 0)?,
        column: start.column.try_into().ok()?,
        length: length.max(1).try_into().ok()?,
    })
}

/// The token that the parser's message ends by locating, or else the end of the statement.
fn fault(message: &str, tokens: &[TokenWithSpan]) -> Option<Place> {
    let start = (message.rsplit_once(" at Line: ")).and_then(|(_, at)| {
        let (line, column) = at.split_once(", Column: ")?;
        Some(Location::new(line.parse().ok()?, column.parse().ok()?))
    });
    let start = start.or(tokens.last().map(|last| last.span.end))?;
    let token = tokens.iter().find(|found| found.span.start == start);
    place(token.map_or(Span::new(start, start), |found| found.span))
}

/// Places a refusal at the one token that it names: an unknown option's key, or a clause's keyword.
pub(super) fn locate(error: Error, tokens: &[TokenWithSpan]) -> Error {
    let message = error.to_string();
    let option = (message.split_once("unknown ")).and_then(|(_, rest)| rest.split('\'').nth(1));
    let clause = (message.strip_suffix(" is not supported")).and_then(|what| {
        what.rsplit(' ')
            .find(|word| word.bytes().all(|b| b.is_ascii_uppercase()))
    });
    let is_named = |found: &&TokenWithSpan| {
        let text = match &found.token {
            Token::Word(word) => Some(word.value.as_str()),
            other => text::string(other).filter(|_| option.is_some()),
        };
        (text.zip(option.or(clause))).is_some_and(|(text, name)| text.eq_ignore_ascii_case(name))
    };
    let at = match tokens.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [only] => place(only.span),
        _ => None,
    };
    let at = error.place().or(at);
    error.with_place(at)
}

/// `tokens` are the statement's, if it has any.
pub(super) fn explain(error: ParserError, tokens: &[TokenWithSpan]) -> Error {
    let message = match error {
        ParserError::RecursionLimitExceeded => return depth::too_deep(),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => message,
    };
    let message = match message.split_once(", found: ") {
        Some((expected, rest)) if has_options(tokens) => {
            let (found, place) = rest.split_at(rest.rfind(" at Line: ").unwrap_or(rest.len()));
            let is_syntax = found == "EOF"
                || !found.contains(char::is_alphanumeric)
                || matches!(Token::make_word(found, None), Token::Word(word)
                    if word.keyword != Keyword::NoKeyword);
            let found = if is_syntax { found } else { HIDDEN };
            format!("{expected}, found: {found}{place}")
        }
        _ => message,
    };
    Error::invalid(format!("syntax error: {message}")).with_place(fault(&message, tokens))
}
