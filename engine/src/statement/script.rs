//! A text of several statements, as a shell sees it: where each ends, and what may be kept of it.

use std::ops::Range;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};
use trawl_options::{HIDDEN, Settings, StoreOptions, redact_url, shown_key, shown_value};

use super::dialect::TrawlDialect;
use super::parse::parse;
use super::syntax_error::{is_sign_of_secret, suggests_secret};
use super::{Kind, text};

/// A token, and the bytes that it was read from.
type Piece = (TokenWithSpan, Range<usize>);

/// The tokens of `sql`, and where the part that cannot be read starts, if there is one.
fn pieces(sql: &str) -> (Vec<Piece>, Option<usize>) {
    let mut tokens = Vec::new();
    let read = Tokenizer::new(&TrawlDialect, sql).tokenize_with_location_into_buf(&mut tokens);
    let (mut chars, mut at, mut offset) = (sql.chars(), Location::new(1, 1), 0);
    let mut offset_of = |place: Location| {
        while at < place
            && let Some(c) = chars.next()
        {
            offset += c.len_utf8();
            at = match c {
                '\n' => Location::new(at.line + 1, 1),
                _ => Location::new(at.line, at.column + 1),
            };
        }
        offset
    };
    let locate = |found: TokenWithSpan| {
        let bytes = offset_of(found.span.start)..offset_of(found.span.end);
        (found, bytes)
    };
    let pieces: Vec<_> = tokens.into_iter().map(locate).collect();
    let end = pieces.last().map_or(0, |(_, bytes)| bytes.end);
    (pieces, read.is_err().then_some(end))
}

fn is_blank((found, _): &Piece) -> bool {
    matches!(found.token, Token::Whitespace(_))
}

fn ends_statement((found, _): &Piece) -> bool {
    found.token == Token::SemiColon
}

/// The bytes of each statement of `sql`, without its `;` or the comments around it. What cannot be
/// read as tokens, such as an open quote, is part of the last.
pub fn split(sql: &str) -> Vec<Range<usize>> {
    let (mut pieces, unreadable) = pieces(sql);
    pieces.retain(|piece| !is_blank(piece));
    pieces.extend(unreadable.map(|start| (TokenWithSpan::new_eof(), start..sql.len())));
    let bytes = |pieces: &[Piece]| Some(pieces.first()?.1.start..pieces.last()?.1.end);
    pieces.split(ends_statement).filter_map(bytes).collect()
}

/// Whether `sql` ends in a `;` that is outside any quote or comment.
pub fn is_complete(sql: &str) -> bool {
    let (pieces, unreadable) = pieces(sql);
    let last = pieces.iter().rfind(|piece| !is_blank(piece));
    unreadable.is_none() && last.is_some_and(ends_statement)
}

/// `sql` as it was typed, but for its secrets; it need not parse. What is hidden is padded with
/// spaces, so the rest keeps its line and column.
pub fn redact(sql: &str) -> String {
    let (pieces, unreadable) = pieces(sql);
    let mut shown = String::with_capacity(sql.len());
    // A lost quote can put a `;` inside a secret, so doubt lasts until a statement parses.
    let mut in_doubt = false;
    for statement in pieces.split_inclusive(ends_statement) {
        let code = (statement.iter()).filter(|piece| !is_blank(piece) && !ends_statement(piece));
        let tokens: Vec<_> = code.map(|(found, _)| found.clone()).collect();
        let is_cut = unreadable.is_some() && !statement.last().is_some_and(ends_statement);
        let kind = (!is_cut).then(|| parse(tokens.clone()).ok()).flatten();
        let mut replacements = match kind {
            Some(parsed) => {
                in_doubt = false;
                secrets(&parsed.kind, &tokens)
            }
            None => suspects(&tokens, &mut in_doubt),
        }
        .into_iter();
        for piece in statement {
            let typed = &sql[piece.1.clone()];
            let replacement = match piece {
                _ if is_blank(piece) => comment(typed, in_doubt),
                _ if ends_statement(piece) => None,
                _ => replacements.next().flatten(),
            };
            write_over(&mut shown, typed, replacement);
        }
    }
    if let Some(rest) = unreadable.map(|start| &sql[start..]) {
        let is_secret = in_doubt || suggests_secret(rest) || rest.contains("://");
        write_over(&mut shown, rest, is_secret.then(|| format!("'{HIDDEN}")));
    }
    shown
}

/// What stands in place of each token of a statement that parses.
fn secrets(kind: &Kind, tokens: &[TokenWithSpan]) -> Vec<Option<String>> {
    let hidden = || Some(text::string_literal(HIDDEN));
    let without_credentials = text::without_credentials(tokens.to_vec());
    let replace = |(at, found): (usize, &TokenWithSpan)| {
        let value = text::string(&found.token);
        let key = key_before(&tokens[..at]);
        match kind {
            Kind::Manage(_) if value.is_some() => hidden(),
            Kind::Set { key, .. }
                if at + 1 == tokens.len() && Settings::default().get(key).is_err() =>
            {
                hidden()
            }
            _ if without_credentials[at] != *found => {
                Some(text::render(&without_credentials[at..=at]))
            }
            Kind::Query(..) => None,
            _ if value.is_some() || matches!(found.token, Token::Number(..)) => {
                let value = value.unwrap_or(HIDDEN);
                let shown = shown_value(&key.filter(|key| suggests_secret(key))?, value);
                (shown != value || shown == HIDDEN).then(|| text::string_literal(&shown))
            }
            _ => None,
        }
    };
    tokens.iter().enumerate().map(replace).collect()
}

/// The word or text before a value, with or without a sign between them.
fn key_before(tokens: &[TokenWithSpan]) -> Option<String> {
    let mut before = tokens.iter().rev().map(|found| &found.token);
    match before.find(|token| !text::assigns(token))? {
        Token::Word(word) => Some(word.value.to_lowercase()),
        other => text::string(other).map(str::to_lowercase),
    }
}

/// In a statement that does not parse, anything after the first sign of a secret may be one.
fn suspects(tokens: &[TokenWithSpan], in_doubt: &mut bool) -> Vec<Option<String>> {
    let is_key = |text: &str| StoreOptions::claims(text) && shown_key(text) == text;
    let replace = |(at, found): (usize, &TokenWithSpan)| {
        let was_in_doubt = *in_doubt;
        let is_user = matches!(&found.token, Token::Word(word) if word.keyword == Keyword::USER);
        *in_doubt |= is_sign_of_secret(&found.token) || (at == 1 && is_user);
        let (text, quote) = match &found.token {
            Token::Word(word) if word.quote_style.is_some() => (word.value.as_str(), '"'),
            Token::Word(word) if word.keyword != Keyword::NoKeyword => return None,
            Token::Word(_) | Token::Number(..) | Token::HexStringLiteral(_) => {
                return was_in_doubt.then(|| HIDDEN.to_owned());
            }
            Token::Placeholder(_) => return was_in_doubt.then(|| HIDDEN.to_owned()),
            other => (text::string(other)?, '\''),
        };
        let shown = match *in_doubt && !is_key(text) {
            true => HIDDEN.to_owned(),
            false => redact_url(text),
        };
        let doubled = |quote: char| shown.replace(quote, &format!("{quote}{quote}"));
        (shown != text).then(|| format!("{quote}{}{quote}", doubled(quote)))
    };
    tokens.iter().enumerate().map(replace).collect()
}

/// A comment may hold a statement that was put aside.
fn comment(typed: &str, in_doubt: bool) -> Option<String> {
    let is_secret = in_doubt || suggests_secret(typed) || redact_url(typed) != typed;
    match typed.get(..2) {
        Some("--") if is_secret => Some(format!("--{HIDDEN}")),
        Some("/*") if is_secret => Some(format!("/*{HIDDEN}*/")),
        _ => None,
    }
}

fn write_over(shown: &mut String, typed: &str, replacement: Option<String>) {
    let Some(mut replacement) = replacement else {
        return shown.push_str(typed);
    };
    let width = typed.chars().take_while(|c| *c != '\n').count();
    while replacement.chars().count() > width && replacement.contains("**") {
        replacement = replacement.replacen("**", "*", 1);
    }
    let rest = typed.chars().skip(replacement.chars().count().min(width));
    shown.push_str(&replacement);
    shown.extend(rest.map(|c| if c == '\n' { c } else { ' ' }));
}
