//! Syntax errors that show no secret.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use trawl_options::HIDDEN;

use super::{depth, text};
use crate::Error;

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

/// Whether a statement seems to set options or a password, where a lost quote leaves a secret as a bare word.
pub(super) fn has_options(tokens: &[TokenWithSpan]) -> bool {
    let is_about_a_user = matches!(tokens.get(1).map(|found| &found.token), Some(Token::Word(word)) if word.keyword == Keyword::USER);
    is_about_a_user
        || tokens.iter().any(|found| match &found.token {
            Token::Word(word) => ["properties", "options", "s3", "password"]
                .iter()
                .any(|sign| word.value.eq_ignore_ascii_case(sign)),
            other => text::string(other).is_some_and(|text| text.to_lowercase().contains("s3.")),
        })
}

pub(super) fn explain(error: ParserError, hides_words: bool) -> Error {
    let message = match error {
        ParserError::RecursionLimitExceeded => return depth::too_deep(),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => message,
    };
    let message = match message.split_once(", found: ") {
        Some((expected, rest)) if hides_words => {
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
    Error::invalid(format!("syntax error: {message}"))
}
