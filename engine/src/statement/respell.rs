//! Turns the tokens of DuckDB's forms that the parser has no hook for into those of forms it knows.

use std::vec::IntoIter;

use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::{place, sample};
use crate::error::unsupported;
use crate::{Error, Result};

/// `->` where it does not start a lambda's body, which is all that the parser takes it for.
pub(super) const JSON_ARROW: &str = "->";

/// Parts of the names of the functions that take a lambda.
const TAKE_LAMBDAS: [&str; 6] = ["transform", "filter", "apply", "reduce", "match", "first"];

#[derive(Clone, Copy, Default, PartialEq)]
enum Clause {
    #[default]
    Other,
    SelectList,
    From,
}

/// What has been read inside one pair of brackets.
#[derive(Default)]
struct Level {
    clause: Clause,
    has_select: bool,
    /// Where its FROM clause ends in the output.
    from_end: Option<usize>,
    has_join: bool,
    /// The `name:` before the select item that is being read.
    alias: Option<TokenWithSpan>,
    takes_lambda: bool,
}

struct Respelling {
    rest: IntoIter<TokenWithSpan>,
    out: Vec<TokenWithSpan>,
    level: Level,
    outer: Vec<Level>,
}

pub(super) fn apply(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let mut respelling = Respelling {
        out: Vec::with_capacity(tokens.len()),
        rest: tokens.into_iter(),
        level: Level::default(),
        outer: Vec::new(),
    };
    while let Some(found) = respelling.rest.next() {
        let span = found.span;
        (respelling.step(found)).map_err(|error| error.with_place(place(span)))?;
    }
    respelling.end_item();
    Ok(respelling.out)
}

pub(super) fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => NoKeyword,
    }
}

/// Whether `token` is `text`, which need not be one of the parser's keywords.
pub(super) fn is_word(token: &Token, text: &str) -> bool {
    matches!(token, Token::Word(word)
        if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

impl Respelling {
    fn ahead(&self, distance: usize) -> &Token {
        (self.rest.as_slice().get(distance)).map_or(&Token::EOF, |found| &found.token)
    }

    fn behind(&self, distance: usize) -> &Token {
        (self.out.iter().nth_back(distance)).map_or(&Token::EOF, |found| &found.token)
    }

    fn write(&mut self, word: &str) {
        (self.out).push(TokenWithSpan::wrap(Token::make_keyword(word)));
    }

    fn step(&mut self, mut found: TokenWithSpan) -> Result<()> {
        let is_name = *self.behind(0) == Token::Period || keyword(self.behind(0)) == AS;
        match &found.token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                self.open(found);
                return Ok(());
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                self.end_item();
                self.level = self.outer.pop().unwrap_or_default();
            }
            Token::Comma => {
                self.end_item();
                self.level.has_join |= self.level.clause == Clause::From;
            }
            Token::Arrow if !self.starts_lambda() => {
                found.token = Token::CustomBinaryOperator(JSON_ARROW.to_owned());
            }
            Token::Mul if self.continues_as(Token::Mul, found.span) => {
                self.rest.next();
                found.token = Token::Caret;
            }
            Token::EscapedStringLiteral(text) => {
                found.token = Token::SingleQuotedString(text.clone());
            }
            Token::HexStringLiteral(digits)
                if found.span.end.column == found.span.start.column + digits.len() as u64 + 2 =>
            {
                return Err(unsupported("a number in hexadecimal"));
            }
            Token::Word(_) if self.is_prefix_alias() => {
                self.rest.next();
                self.level.alias = Some(found);
                return Ok(());
            }
            Token::Word(word) if word.keyword == AS => self.skip_materialized(),
            Token::Word(_) if is_name => {}
            word if is_word(word, "isnull") && *self.ahead(0) != Token::LParen => {
                let follows_operand = !matches!(self.behind(0), Token::Comma | Token::LParen)
                    && !matches!(
                        keyword(self.behind(0)),
                        SELECT | WHERE | AND | OR | NOT | BY
                    );
                if follows_operand {
                    self.write("IS");
                    found.token = Token::make_keyword("NULL");
                }
            }
            Token::Word(word) => return self.clause(word.keyword, found),
            _ => {}
        }
        self.out.push(found);
        Ok(())
    }

    fn continues_as(&self, token: Token, span: Span) -> bool {
        (self.rest.as_slice().first())
            .is_some_and(|next| next.token == token && next.span.start == span.end)
    }

    fn open(&mut self, bracket: TokenWithSpan) {
        let takes_lambda = matches!(self.behind(0), Token::Word(callee)
            if { let name = callee.value.to_lowercase(); TAKE_LAMBDAS.iter().any(|part| name.contains(part)) });
        let is_filter = keyword(self.behind(0)) == FILTER && *self.behind(1) == Token::RParen;
        self.out.push(bracket);
        if is_filter && keyword(self.ahead(0)) != WHERE {
            self.write("WHERE");
        }
        let inner = Level {
            takes_lambda: takes_lambda && !is_filter,
            ..Level::default()
        };
        self.outer.push(std::mem::replace(&mut self.level, inner));
    }

    /// Whether an arrow here follows `x` or `(x, y)` at the start of an argument that can be a lambda.
    fn starts_lambda(&self) -> bool {
        let mut before = self.out.iter().rev().map(|found| &found.token);
        let has_parameters = match before.next() {
            Some(Token::RParen) => {
                before.find(|token| !matches!(token, Token::Word(_) | Token::Comma))
                    == Some(&Token::LParen)
            }
            last => matches!(last, Some(Token::Word(_))),
        };
        let is_method = |token: Option<&Token>| token == Some(&Token::Period);
        self.level.takes_lambda
            && has_parameters
            && match before.next() {
                Some(Token::LParen) => is_method(before.nth(1)),
                start => start == Some(&Token::Comma),
            }
    }

    fn is_prefix_alias(&self) -> bool {
        *self.ahead(0) == Token::Colon
            && self.level.clause == Clause::SelectList
            && (matches!(self.behind(0), Token::Comma | Token::RParen)
                || matches!(keyword(self.behind(0)), SELECT | DISTINCT | ALL))
    }

    fn end_item(&mut self) {
        if let Some(alias) = self.level.alias.take() {
            self.write("AS");
            self.out.push(alias);
        }
    }

    /// The hint changes no answer.
    fn skip_materialized(&mut self) {
        let words = usize::from(keyword(self.ahead(0)) == NOT);
        if keyword(self.ahead(words)) == MATERIALIZED && *self.ahead(words + 1) == Token::LParen {
            self.rest.nth(words);
        }
    }

    fn clause(&mut self, word: Keyword, found: TokenWithSpan) -> Result<()> {
        let next = keyword(self.ahead(0));
        let is_comparison =
            keyword(self.behind(0)) == DISTINCT && matches!(keyword(self.behind(1)), IS | NOT);
        match word {
            FROM if is_comparison => {}
            FROM => self.begin(Clause::From),
            SELECT => {
                self.begin(Clause::SelectList);
                self.level.has_select = true;
            }
            JOIN => self.level.has_join = true,
            GROUP | ORDER if next != BY => {}
            WHERE | GROUP | HAVING | QUALIFY | WINDOW => {
                let lacks_select = self.level.clause == Clause::From && !self.level.has_select;
                self.begin(Clause::Other);
                if lacks_select {
                    self.write("SELECT");
                    self.out.push(TokenWithSpan::wrap(Token::Mul));
                }
            }
            ORDER | LIMIT | OFFSET | FETCH => self.begin(Clause::Other),
            UNION | EXCEPT | INTERSECT => {
                self.end_item();
                self.level = Level::default();
            }
            TABLESAMPLE => {
                let sample = sample::read(&mut self.rest)?;
                self.out.extend(sample);
                return Ok(());
            }
            USING if next == SAMPLE => return self.sample_from_clause(),
            PIVOT | UNPIVOT if matches!(self.behind(0), Token::EOF) => {
                return Err(Error::invalid(format!(
                    "the {word:?} statement is not supported; write FROM t {word:?} (… FOR column IN (…))"
                )));
            }
            _ => {}
        }
        self.out.push(found);
        Ok(())
    }

    fn begin(&mut self, clause: Clause) {
        self.end_item();
        if std::mem::replace(&mut self.level.clause, clause) == Clause::From {
            self.level.from_end = Some(self.out.len());
        }
    }

    /// Though it is written last, `USING SAMPLE` applies to FROM, before WHERE.
    fn sample_from_clause(&mut self) -> Result<()> {
        self.rest.next();
        let end = match self.level.clause {
            Clause::From => Some(self.out.len()),
            _ => self.level.from_end,
        };
        let end = end.filter(|_| !self.level.has_join).ok_or_else(|| {
            Error::invalid("USING SAMPLE needs one table in FROM; put a join in a subquery")
        })?;
        let sample = sample::read(&mut self.rest)?;
        self.out.splice(end..end, sample);
        Ok(())
    }
}
