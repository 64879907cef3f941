//! DuckDB's expressions that are others in disguise.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, ArrayElemTypeDef, BinaryOperator, CastKind, DataType, DictionaryField,
    ExactNumberInfo, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    Interval, ObjectNamePart, Subscript, UnaryOperator, Value, visit_expressions,
};

use super::build::{Template, binary, call, cast, number, string, take};
use super::dialect::GLOB;
use super::quoted;
use crate::error::unsupported;
use crate::plan::values::{Builtin, canonical_interval};
use crate::{Error, Result};

const DOUBLE: DataType = DataType::Double(ExactNumberInfo::None);

/// The arguments of `expr`, if it is a call of `function`.
pub(crate) fn called<'a>(expr: &'a Expr, function: &str) -> Option<&'a [FunctionArg]> {
    match expr {
        Expr::Function(Function {
            name,
            args: FunctionArguments::List(list),
            ..
        }) if matches!(name.0.as_slice(), [ObjectNamePart::Identifier(name)]
            if name.value.eq_ignore_ascii_case(function)) =>
        {
            Some(&list.args)
        }
        _ => None,
    }
}

pub(crate) fn constant_text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(found) => found.value.clone().into_string(),
        _ => None,
    }
}

/// `x.f(y)` is `f(x, y)`. It must come before the parts of `expr` are visited.
pub(super) fn unchain_calls(expr: &mut Expr) {
    let is_call = |access: &AccessExpr| matches!(access, AccessExpr::Dot(Expr::Function(_)));
    match expr {
        Expr::Function(function) if function.name.0.len() > 1 => {
            let mut path = take_qualifiers(function);
            let receiver = match path.len() {
                1 => Expr::Identifier(path.remove(0)),
                _ => Expr::CompoundIdentifier(path),
            };
            give_receiver(function, receiver);
        }
        Expr::CompoundFieldAccess { root, access_chain }
            if let Some(at) = access_chain.iter().rposition(is_call) =>
        {
            let after = access_chain.split_off(at + 1);
            if let Some(AccessExpr::Dot(Expr::Function(mut function))) = access_chain.pop() {
                let fields = take_qualifiers(&mut function).into_iter();
                access_chain.extend(fields.map(|field| AccessExpr::Dot(Expr::Identifier(field))));
                let receiver = accessed(take(root), std::mem::take(access_chain));
                give_receiver(&mut function, receiver);
                *expr = accessed(Expr::Function(function), after);
            }
        }
        _ => {}
    }
}

fn take_qualifiers(function: &mut Function) -> Vec<Ident> {
    let qualifiers = function.name.0.drain(..function.name.0.len() - 1);
    (qualifiers.filter_map(|part| part.as_ident().cloned())).collect()
}

fn give_receiver(function: &mut Function, receiver: Expr) {
    if let FunctionArguments::List(list) = &mut function.args {
        (list.args).insert(0, FunctionArg::Unnamed(FunctionArgExpr::Expr(receiver)));
    }
}

fn accessed(root: Expr, access_chain: Vec<AccessExpr>) -> Expr {
    match access_chain.is_empty() {
        true => root,
        false => Expr::CompoundFieldAccess {
            root: Box::new(root),
            access_chain,
        },
    }
}

/// An argument of `struct_pack`. A column needs no other name.
fn packed(arg: &FunctionArg) -> Result<DictionaryField> {
    let (key, value) = match arg {
        FunctionArg::Named {
            name,
            arg: FunctionArgExpr::Expr(value),
            ..
        }
        | FunctionArg::ExprNamed {
            name: Expr::Identifier(name),
            arg: FunctionArgExpr::Expr(value),
            ..
        }
        | FunctionArg::Unnamed(FunctionArgExpr::Expr(value @ Expr::Identifier(name))) => {
            (name, value)
        }
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value @ Expr::CompoundIdentifier(path))) => {
            (&path[path.len() - 1], value)
        }
        _ => {
            return Err(Error::invalid(
                "struct_pack takes columns, or name := value",
            ));
        }
    };
    Ok(DictionaryField {
        key: key.clone(),
        value: Box::new(value.clone()),
    })
}

/// Rewrites `expr` itself, once its parts have been.
pub(super) fn rewrite(expr: &mut Expr) -> Result<()> {
    match expr {
        // Other literals with a point are decimals.
        Expr::Value(value) => {
            if let Value::Number(number, _) = &value.value
                && number.contains(['e', 'E'])
            {
                *expr = cast(string(number.replace('_', "")), DOUBLE);
            }
        }
        Expr::AtTimeZone {
            timestamp,
            time_zone,
        } => *expr = call("timezone", [take(time_zone), take(timestamp)]),
        // In DuckDB the pattern is a regular expression that must match the whole text.
        Expr::SimilarTo {
            negated,
            expr: text,
            pattern,
            ..
        } => {
            let open = binary(string("^(?:"), BinaryOperator::StringConcat, take(pattern));
            let whole = binary(open, BinaryOperator::StringConcat, string(")$"));
            let op = match negated {
                true => BinaryOperator::PGRegexNotMatch,
                false => BinaryOperator::PGRegexMatch,
            };
            *expr = binary(take(text), op, whole);
        }
        // DataFusion would negate only the literal's first term.
        Expr::UnaryOp { expr: operand, .. } if matches!(**operand, Expr::Interval(_)) => {
            **operand = Expr::Nested(Box::new(take(operand)));
        }
        Expr::UnaryOp {
            op: UnaryOperator::BitwiseNot,
            expr: operand,
        } => *expr = call("#complement", [take(operand)]),
        Expr::BinaryOp { left, op, right } => {
            if let Some(other) = operator(left, op, right)? {
                *expr = other;
            }
        }
        Expr::Cast {
            kind,
            expr: value,
            data_type,
            ..
        } => {
            let tries = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
            if let Some(checked) = checked_text(value, data_type, tries)? {
                *expr = checked;
            }
        }
        Expr::TypedString(typed) if let Some(check) = text_check(&typed.data_type) => {
            *expr = call(check.name(false), [Expr::Value(typed.value.clone())]);
        }
        Expr::Interval(written) => *expr = interval(written)?,
        Expr::CompoundFieldAccess { root, access_chain } => complete_access(root, access_chain),
        _ if called(expr, "lag").or(called(expr, "lead")).is_some() => compute_default(expr)?,
        _ if let Some(args) = called(expr, "struct_pack") => {
            *expr = Expr::Dictionary(args.iter().map(packed).collect::<Result<_>>()?);
        }
        _ => {}
    }
    Ok(())
}

/// DataFusion's `lag` and `lead` take only a constant for where there is no such row.
fn compute_default(expr: &mut Expr) -> Result<()> {
    fn args(call: &mut Expr) -> Option<&mut Vec<FunctionArg>> {
        match call {
            Expr::Function(Function {
                args: FunctionArguments::List(list),
                null_treatment: None,
                ..
            }) if list.clauses.is_empty() => Some(&mut list.args),
            _ => None,
        }
    }
    let find_name = |part: &Expr| match part {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    let has_name = |arg: &mut FunctionArg| visit_expressions(arg, find_name).is_break();
    let default = args(expr).filter(|all| all.len() == 3);
    let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(default))) =
        default.and_then(|all| all.pop_if(has_name))
    else {
        return Ok(());
    };
    let mut has_row = expr.clone();
    if let Some(all) = args(&mut has_row) {
        all[0] = FunctionArg::Unnamed(Expr::value(Value::Boolean(true)).into());
    }
    let exprs = &[has_row, take(expr), default];
    *expr = Template { exprs, tables: &[] }.expr("CASE WHEN $1 THEN $2 ELSE $3 END")?;
    Ok(())
}

fn operator(left: &mut Expr, op: &BinaryOperator, right: &mut Expr) -> Result<Option<Expr>> {
    use BinaryOperator::*;
    let negated = matches!(op, PGNotLikeMatch | PGNotILikeMatch);
    Ok(Some(match op {
        Arrow => call("json_extract", [take(left), take(right)]),
        LongArrow => call("json_extract_string", [take(left), take(right)]),
        PGStartsWith => call("starts_with", [take(left), take(right)]),
        PGLikeMatch | PGNotLikeMatch => Expr::Like {
            negated,
            any: false,
            expr: Box::new(take(left)),
            pattern: Box::new(take(right)),
            escape_char: None,
        },
        PGILikeMatch | PGNotILikeMatch => Expr::ILike {
            negated,
            any: false,
            expr: Box::new(take(left)),
            pattern: Box::new(take(right)),
            escape_char: None,
        },
        Custom(name) if name == GLOB => {
            let glob = constant_text(right)
                .ok_or_else(|| unsupported("GLOB with a pattern that is not constant"))?;
            binary(take(left), PGRegexMatch, string(glob_as_regex(&glob)))
        }
        _ => return Ok(None),
    }))
}

fn glob_as_regex(glob: &str) -> String {
    let (mut regex, mut in_class) = (String::from("(?s)^"), false);
    let mut chars = glob.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, in_class) {
            ('*', false) => regex += ".*",
            ('?', false) => regex += ".",
            ('[', false) => {
                in_class = true;
                regex += chars.next_if_eq(&'!').map_or("[", |_| "[^");
                regex += chars.next_if_eq(&']').map_or("", |_| r"\]");
            }
            (']' | '-', true) => {
                in_class = c == '-';
                regex.push(c);
            }
            ('\\', false) => regex += &regex::escape(&chars.next().unwrap_or(c).to_string()),
            _ => regex += &regex::escape(&c.to_string()),
        }
    }
    regex + "$"
}

/// JSON and UUID are text, which a cast checks.
fn text_check(data_type: &DataType) -> Option<Builtin> {
    match data_type {
        DataType::JSON => Some(Builtin::Json),
        DataType::Uuid => Some(Builtin::Uuid),
        _ => None,
    }
}

/// What takes the place of a cast to a type that has JSON or UUID in it.
fn checked_text(value: &mut Expr, to: &DataType, tries: bool) -> Result<Option<Expr>> {
    use ArrayElemTypeDef::{AngleBracket, Parenthesis, SquareBracket};
    let mut item = Expr::Identifier(quoted("#item"));
    Ok(match to {
        DataType::Array(SquareBracket(inner, _) | AngleBracket(inner) | Parenthesis(inner)) => {
            let Some(checked) = checked_text(&mut item, inner, tries)? else {
                return Ok(None);
            };
            let exprs = &[take(value), checked];
            let each = r##"list_transform($1, "#item" -> $2)"##;
            Some(Template { exprs, tables: &[] }.expr(each)?)
        }
        DataType::Struct(fields, _) => {
            for field in fields {
                if checked_text(&mut item, &field.field_type, tries)?.is_some() {
                    return Err(unsupported(
                        "a cast to a struct of JSON or UUID; cast each field",
                    ));
                }
            }
            None
        }
        _ => text_check(to).map(|check| call(check.name(tries), [take(value)])),
    })
}

fn interval(written: &mut Interval) -> Result<Expr> {
    if written.leading_precision.is_some()
        || written.last_field.is_some()
        || written.fractional_seconds_precision.is_some()
    {
        return Err(unsupported(
            "a precision or a range of units in an interval",
        ));
    }
    let literal = |text: &str| {
        let text = canonical_interval(text).ok_or_else(|| {
            Error::invalid(
                "this is not an interval; write INTERVAL '1 day 2 hours' or INTERVAL 3 DAY",
            )
        })?;
        Ok(Expr::Interval(Interval {
            value: Box::new(string(text)),
            leading_field: None,
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision: None,
        }))
    };
    let constant = match &*written.value {
        Expr::Value(found) if let Value::Number(count, _) = &found.value => {
            Some(count.replace('_', ""))
        }
        other => constant_text(other),
    };
    let unit = (written.leading_field.as_ref()).map(|unit| unit.to_string().to_lowercase());
    match (constant, unit) {
        (Some(text), None) => literal(&text),
        (Some(count), Some(unit)) if count.parse::<i64>().is_ok() => {
            literal(&format!("{count} {unit}"))
        }
        (_, Some(unit)) => {
            let count = cast(take(&mut written.value), DOUBLE);
            let count = match unit.starts_with("second") || unit.starts_with("millisecond") {
                true => count,
                false => call("trunc", [count]),
            };
            let one = literal(&format!("1 {unit}"))?;
            Ok(binary(one, BinaryOperator::Multiply, count))
        }
        (None, None) => Err(Error::invalid(
            "write a unit after the count: INTERVAL (n) DAY",
        )),
    }
}

/// In `t.list[1].field`, makes `t.list` one name and `field` a string, so that every identifier
/// left in the tree starts a column's name. Gives a slice both its ends.
fn complete_access(root: &mut Expr, chain: &mut Vec<AccessExpr>) {
    if let Expr::Identifier(first) = root {
        let mut path = vec![first.clone()];
        path.extend(chain.iter().map_while(|access| match access {
            AccessExpr::Dot(Expr::Identifier(name)) => Some(name.clone()),
            _ => None,
        }));
        if path.len() > 1 {
            chain.drain(..path.len() - 1);
            *root = Expr::CompoundIdentifier(path);
        }
    }
    for access in chain {
        match access {
            AccessExpr::Dot(field) => {
                if let Expr::Identifier(name) = field {
                    *field = string(std::mem::take(&mut name.value));
                }
            }
            AccessExpr::Subscript(Subscript::Slice {
                lower_bound,
                upper_bound,
                stride,
            }) if stride.is_none() => {
                lower_bound.get_or_insert_with(|| number(1));
                upper_bound.get_or_insert_with(|| number(-1));
            }
            AccessExpr::Subscript(_) => {}
        }
    }
}
