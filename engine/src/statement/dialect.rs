//! DuckDB's syntax, with the operator precedence that `sqlparser`'s own DuckDB dialect lacks.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, LambdaFunction, LambdaFunctionParameter, LambdaSyntax,
    OneOrManyWithParens, UnaryOperator,
};
use datafusion::sql::sqlparser::dialect::{Dialect, DuckDbDialect};
use datafusion::sql::sqlparser::keywords::Keyword::{DISTINCT, FOR, FROM, IF, IN, IS, NOT};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::build::{binary, call};
use super::respell::{JSON_ARROW, is_word, keyword};

pub(super) const GLOB: &str = "GLOB";

// On sqlparser's scale, comparisons are 20, `+` is 30, `*` is 40 and `::` is 50.
const LIKE: u8 = 19;
const OTHER_OPERATOR: u8 = 25;
const POWER: u8 = 45;

thread_local!(static OPERANDS_LEFT: Cell<usize> = const { Cell::new(0) });

#[derive(Debug)]
pub(super) struct TrawlDialect;

impl TrawlDialect {
    /// For a parser of so many tokens on this thread. It reads a faulty `cast(…)` again as a plain
    /// call, so a mistake inside nested ones would double its work at every level.
    pub(super) fn with_patience_for(tokens: usize) -> &'static Self {
        OPERANDS_LEFT.set(20_000 + 16 * tokens);
        &Self
    }
}

macro_rules! supports {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool { true })*
    };
}

impl Dialect for TrawlDialect {
    fn dialect(&self) -> TypeId {
        TypeId::of::<DuckDbDialect>()
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        DuckDbDialect.is_identifier_start(ch)
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        DuckDbDialect.is_identifier_part(ch)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match &parser.peek_token_ref().token {
            Token::Caret => Some(Ok(POWER)),
            Token::StringConcat
            | Token::LongArrow
            | Token::CustomBinaryOperator(_)
            | Token::CaretAt
            | Token::Ampersand
            | Token::Pipe
            | Token::ShiftLeft
            | Token::ShiftRight => Some(Ok(OTHER_OPERATOR)),
            word if is_word(word, GLOB) => Some(Ok(LIKE)),
            _ => None,
        }
    }

    /// A minus sign binds tighter than `^`: `-2 ^ 2` is 4.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Some(left) = OPERANDS_LEFT.get().checked_sub(1) else {
            return Some(Err(ParserError::RecursionLimitExceeded));
        };
        OPERANDS_LEFT.set(left);
        if starts_comprehension(parser) {
            return Some(comprehension(parser));
        }
        if keyword(&parser.peek_nth_token_ref(1).token) == FROM
            && parser.consume_token(&Token::LParen)
        {
            return Some(parser.parse_query().and_then(|query| {
                parser.expect_token(&Token::RParen)?;
                Ok(Expr::Subquery(query))
            }));
        }
        parser.consume_token(&Token::Minus).then(|| {
            Ok(Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr: Box::new(parser.parse_subexpr(POWER)?),
            })
        })
    }

    /// The stock parser takes all that follows IS DISTINCT FROM, even an AND, for its operand.
    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        let operator = match &parser.peek_token_ref().token {
            Token::CustomBinaryOperator(sign) if sign == JSON_ARROW => Some(BinaryOperator::Arrow),
            Token::CaretAt => Some(BinaryOperator::PGStartsWith),
            word if is_word(word, GLOB) => Some(BinaryOperator::Custom(GLOB.to_owned())),
            _ => None,
        };
        if let Some(operator) = operator {
            parser.advance_token();
            let right = parser.parse_subexpr(precedence);
            return Some(right.map(|right| binary(left.clone(), operator, right)));
        }
        if let Some(test) = in_list_value(parser, left, precedence) {
            return Some(test);
        }
        let test = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        let right = parser.parse_subexpr(precedence);
        Some(right.map(|right| test(Box::new(left.clone()), Box::new(right))))
    }

    supports!(
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_lambda_functions,
        supports_named_fn_args_with_assignment_operator,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_order_by_all,
        supports_select_wildcard_exclude,
        supports_select_wildcard_rename,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_trailing_commas,
        supports_window_function_null_treatment_arg,
    );
}

/// `x IN [1, 2]` or `x NOT IN column`, with no parentheses.
fn in_list_value(
    parser: &mut Parser,
    left: &Expr,
    precedence: u8,
) -> Option<Result<Expr, ParserError>> {
    let words = usize::from(parser.peek_keyword(NOT));
    let ahead = |distance| &parser.peek_nth_token_ref(distance).token;
    if keyword(ahead(words)) != IN || !matches!(ahead(words + 1), Token::LBracket | Token::Word(_))
    {
        return None;
    }
    (0..=words).for_each(|_| parser.advance_token());
    Some(parser.parse_subexpr(precedence).map(|list| {
        let test = call("list_contains", [list, left.clone()]);
        match words {
            0 => test,
            _ => Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr: Box::new(test),
            },
        }
    }))
}

fn starts_comprehension(parser: &Parser) -> bool {
    if parser.peek_token_ref().token != Token::LBracket {
        return false;
    }
    let mut open = 0;
    for distance in 1.. {
        match &parser.peek_nth_token_ref(distance).token {
            Token::LParen | Token::LBracket | Token::LBrace => open += 1,
            Token::RParen | Token::RBracket | Token::RBrace if open > 0 => open -= 1,
            Token::RBracket | Token::Comma if open == 0 => break,
            word if open == 0 && keyword(word) == FOR => return true,
            Token::EOF => break,
            _ => {}
        }
    }
    false
}

/// `[value FOR name IN list IF condition]`
fn comprehension(parser: &mut Parser) -> Result<Expr, ParserError> {
    let lambda = |name: &Ident, body| {
        Expr::Lambda(LambdaFunction {
            params: OneOrManyWithParens::One(LambdaFunctionParameter {
                name: name.clone(),
                data_type: None,
            }),
            body: Box::new(body),
            syntax: LambdaSyntax::LambdaKeyword,
        })
    };
    parser.expect_token(&Token::LBracket)?;
    let value = parser.parse_expr()?;
    parser.expect_keyword_is(FOR)?;
    let name = parser.parse_identifier()?;
    parser.expect_keyword_is(IN)?;
    let mut list = parser.parse_expr()?;
    if parser.parse_keyword(IF) {
        list = call("list_filter", [list, lambda(&name, parser.parse_expr()?)]);
    }
    parser.expect_token(&Token::RBracket)?;
    Ok(call("list_transform", [list, lambda(&name, value)]))
}
