//! SQL written back as text: a view as it is stored, and as it may be shown.

use std::collections::HashSet;

use datafusion::sql::sqlparser::keywords::RESERVED_FOR_TABLE_ALIAS;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use trawl_options::{StoreOptions, redact_url, shown_value};

use super::relation::Target;
use super::{Query, tokenize};
use crate::{Error, Result};

pub(super) const MAX_SHOWN_BYTES: usize = 4096;

pub(crate) fn string_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// `name`, in double quotes if it needs them.
pub(crate) fn identifier(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !matches!(Token::make_word(name, None), Token::Word(word)
            if RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword));
    match is_plain {
        true => name.to_owned(),
        false => in_double_quotes(&redact_url(name)),
    }
}

fn in_double_quotes(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The value of a string literal of any kind.
pub(super) fn string(token: &Token) -> Option<&str> {
    match token {
        Token::SingleQuotedString(text)
        | Token::NationalStringLiteral(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text) => Some(text),
        Token::DollarQuotedString(string) => Some(&string.value),
        _ => None,
    }
}

/// Text that reads as `tokens` again. It keeps line breaks and indentation, but no comment.
pub(super) fn render(tokens: &[TokenWithSpan]) -> String {
    let mut text = String::new();
    let mut previous_end = None;
    for TokenWithSpan { token, span } in tokens {
        match previous_end.replace(span.end) {
            Some(end) if end.line < span.start.line => {
                text.push('\n');
                text.extend((1..span.start.column).map(|_| ' '));
            }
            Some(end) if end != span.start => text.push(' '),
            _ => {}
        }
        text += &match (token, string(token)) {
            (_, Some(value)) => string_literal(value),
            (Token::HexStringLiteral(digits), _) => format!("X{}", string_literal(digits)),
            (Token::Word(word), _) if word.quote_style.is_some() => in_double_quotes(&word.value),
            _ => token.to_string(),
        };
    }
    text
}

/// A query with its relative paths made absolute: whoever reads a view has another working folder.
pub(crate) fn anchored(sql: &str) -> Result<String> {
    let mut tokens = tokenize(sql)?;
    let paths = path_positions(&tokens)?;
    for at in 0..tokens.len() {
        let Some(text) = string(&tokens[at].token) else {
            continue;
        };
        let absolute = match text.strip_prefix("${file:") {
            Some(path) if store_key(&tokens[..at]).is_some() => {
                format!("${{file:{}", absolute(path)?)
            }
            _ if paths.contains(&at) => absolute(text)?,
            _ => continue,
        };
        tokens[at].token = Token::SingleQuotedString(absolute);
    }
    Ok(render(&tokens))
}

/// Which tokens are paths. The tree keeps no place for one in FROM, and the same text may also
/// stand as a value, so each that could be a path is parsed as its own position.
fn path_positions(tokens: &[TokenWithSpan]) -> Result<HashSet<usize>> {
    let paths = |tokens: &[TokenWithSpan]| -> Result<HashSet<String>> {
        let relations = Query::parse(&render(tokens))?.relations.into_iter();
        let paths = relations.flat_map(|relation| match relation.target {
            Target::Files(files) => files.spec.paths,
            Target::Named(_) => Vec::new(),
        });
        Ok(paths.collect())
    };
    let (written, mut numbered) = (paths(tokens)?, tokens.to_vec());
    for (at, found) in tokens.iter().enumerate() {
        let mut around = tokens.iter().skip(at.saturating_sub(1)).take(3);
        if string(&found.token).is_some_and(|text| written.contains(text))
            && !around.any(|near| assigns(&near.token))
        {
            numbered[at].token = Token::SingleQuotedString(at.to_string());
        }
    }
    Ok(paths(&numbered)?
        .iter()
        .filter_map(|at| at.parse().ok())
        .collect())
}

pub(super) fn assigns(token: &Token) -> bool {
    matches!(
        token,
        Token::Eq | Token::DoubleEq | Token::RArrow | Token::Assignment
    )
}

fn absolute(path: &str) -> Result<String> {
    let is_input = path == trawl_scanner::storage::STANDARD_INPUT;
    if is_input || path.contains("://") || path.starts_with('/') || path.starts_with("~/") {
        return Ok(path.to_owned());
    }
    let absolute = std::path::absolute(path).ok();
    (absolute.and_then(|path| path.into_os_string().into_string().ok()))
        .ok_or_else(|| Error::invalid("a view cannot keep this path; give an absolute one"))
}

/// A query that parses, without its credentials or the secrets of its URLs.
pub(crate) fn redacted(sql: &str) -> Result<String> {
    Ok(render(&without_credentials(tokenize(sql)?)))
}

/// `text`, cut to a length that a log and a history can afford.
pub(crate) fn shortened(mut text: String) -> String {
    if text.len() > MAX_SHOWN_BYTES {
        text.truncate(text.floor_char_boundary(MAX_SHOWN_BYTES));
        text.push('…');
        text.shrink_to_fit();
    }
    text
}

pub(super) fn without_credentials(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    for at in 0..tokens.len() {
        let (before, [found, ..]) = tokens.split_at_mut(at) else {
            break;
        };
        let shown = match (store_key(before), string(&found.token), &found.token) {
            (_, _, Token::Minus) => continue,
            (Some(key), Some(value), _) => shown_value(key, value),
            (Some(key), None, value) => shown_value(key, &value.to_string()),
            (None, Some(text), _) => redact_url(text),
            (None, None, Token::Word(word)) if word.quote_style.is_some() => {
                found.token = Token::make_word(&redact_url(&word.value), word.quote_style);
                continue;
            }
            (None, None, _) => continue,
        };
        found.token = Token::SingleQuotedString(shown);
    }
    tokens
}

/// The store option whose value comes after `tokens`.
fn store_key(tokens: &[TokenWithSpan]) -> Option<&str> {
    let before = tokens.iter().rev().map(|found| &found.token);
    let mut before = before.skip_while(|token| **token == Token::Minus);
    if !assigns(before.next()?) {
        return None;
    }
    let key = match before.next()? {
        Token::Word(word) => &word.value,
        Token::HexStringLiteral(text) => text,
        other => string(other)?,
    };
    StoreOptions::knows(&key.to_lowercase()).then_some(key)
}
