//! The ways to write a sample's size, all read as `TABLESAMPLE (n ROWS)` or `(n PERCENT)`.

use std::vec::IntoIter;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::respell::is_word;
use crate::error::unsupported;
use crate::{Error, Result};

type Tokens = IntoIter<TokenWithSpan>;

/// Takes what follows `TABLESAMPLE` or `USING SAMPLE`.
pub(super) fn read(tokens: &mut Tokens) -> Result<Vec<TokenWithSpan>> {
    let mut method = read_method(tokens);
    let mut is_open = skip(tokens, Token::LParen);
    let Some(Token::Number(size, _)) = tokens.next().map(|found| found.token) else {
        return Err(usage());
    };
    let is_percent = skip(tokens, Token::Mod) || skip_word(tokens, "percent");
    let _optional = !is_percent && skip_word(tokens, "rows");
    if !is_open && skip(tokens, Token::LParen) {
        (is_open, method) = (true, read_method(tokens));
    }
    let has_seed = is_open && skip(tokens, Token::Comma);
    if is_open && !has_seed && !skip(tokens, Token::RParen) {
        return Err(usage());
    }
    if has_seed || skip_word(tokens, "repeatable") {
        return Err(unsupported("a seed for a sample"));
    }
    let size = size.replace('_', "");
    let fits = match (is_percent, method) {
        (true, Some("reservoir")) => return Err(unsupported("a reservoir sample of a percentage")),
        (true, _) => size.parse().is_ok_and(|share: f64| share <= 100.0),
        (false, Some("bernoulli")) => false,
        (false, _) => size.parse::<i64>().is_ok(),
    };
    let sample = [
        Token::make_keyword("TABLESAMPLE"),
        Token::LParen,
        Token::Number(size, false),
        Token::make_keyword(if is_percent { "PERCENT" } else { "ROWS" }),
        Token::RParen,
    ];
    (fits.then(|| sample.map(TokenWithSpan::wrap).into())).ok_or_else(usage)
}

fn usage() -> Error {
    Error::invalid(
        "write a sample as USING SAMPLE 100 ROWS, or as a percentage up to 100: TABLESAMPLE bernoulli(10%)",
    )
}

fn read_method(tokens: &mut Tokens) -> Option<&'static str> {
    (["system", "bernoulli", "reservoir"].into_iter()).find(|method| skip_word(tokens, method))
}

fn skip(tokens: &mut Tokens, wanted: Token) -> bool {
    skip_if(tokens, |token| *token == wanted)
}

fn skip_word(tokens: &mut Tokens, wanted: &str) -> bool {
    skip_if(tokens, |token| is_word(token, wanted))
}

fn skip_if(tokens: &mut Tokens, is_wanted: impl Fn(&Token) -> bool) -> bool {
    (tokens.as_slice().first()).is_some_and(|next| is_wanted(&next.token))
        && tokens.next().is_some()
}
