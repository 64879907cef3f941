//! The types of numbers that are written out. DataFusion makes every integer a BIGINT; in DuckDB it
//! takes the type of the integer that it meets, and is otherwise an INTEGER if it fits one.

use std::convert::Infallible;
use std::ops::ControlFlow;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{self as logical, ExprSchemable, lit};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{
    self, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Query, Select,
    SelectItem, SetExpr, UnaryOperator, Value, Values, VisitMut, VisitorMut,
};

use super::provider::Provider;
use super::types::sql_name;
use super::values::Builtin;
use super::{common_type, unsigned};
use crate::statement::{call, called, cast, parse_type, take};

/// Functions whose result has the type of their first argument, or depends on it.
const OF_FIRST: &str =
    "abs any_value arg_max arg_min array_agg bit_and bit_count bit_or bit_xor first first_value lag
    last last_value lead list max min mode nullif round trunc typeof #complement";

/// Functions whose arguments come to have one type.
const OF_ALL: &str = "coalesce greatest ifnull least list_pack list_value mod xor";

/// DataFusion's are unsigned or narrower, and would overflow sooner.
const GIVE_BIGINT: &str =
    "bit_length char_length character_length dense_rank editdist3 instr levenshtein ntile rank
    row_number strpos";
const GIVE_INTEGER: &str = "array_indexof array_position list_indexof list_position";

fn is_among(names: &str, name: &str) -> bool {
    (names.split_ascii_whitespace()).any(|it| it.eq_ignore_ascii_case(name))
}

/// Gives an operator's literal `operand` its type.
pub(super) fn adapt(operand: &mut logical::Expr, other: &logical::Expr, schema: &DFSchema) {
    let (value, number) = match operand.as_literal() {
        Some(value @ ScalarValue::Int64(Some(number))) => (value, number),
        // An integer of more than 64 bits.
        Some(&ScalarValue::Decimal128(number, 19.., 0)) => {
            *operand = lit(ScalarValue::Decimal128(number, DECIMAL128_MAX_PRECISION, 0));
            return;
        }
        _ => return,
    };
    let met = match other.as_literal() {
        Some(ScalarValue::Int64(_)) => DataType::Null,
        // To DuckDB this is a HUGEINT.
        Some(ScalarValue::UInt64(_)) => return,
        _ => unsigned::type_of(other, schema).unwrap_or(DataType::Int64),
    };
    let is_plain = (met.is_integer() || met.is_decimal() || met.is_null())
        && number.unsigned_abs() <= i32::MAX as u64;
    let wanted = [
        met.is_integer().then_some(met),
        is_plain.then_some(DataType::Int32),
    ];
    if let Some(typed) = (wanted.iter().flatten()).find_map(|to| value.cast_to(to).ok()) {
        *operand = lit(typed);
    }
}

/// Carries out the cast that made a literal an INTEGER. DataFusion would compile each one to run it.
pub(super) fn fold(cell: &mut logical::Expr) {
    if let logical::Expr::Cast(cast) = cell
        && *cast.field.data_type() == DataType::Int32
        && let Some(&ScalarValue::Int64(Some(number))) = cast.expr.as_literal()
        && let Ok(number) = i32::try_from(number)
    {
        *cell = lit(number);
    }
}

/// Casts the literals whose type shows in a result. Those that an operator or a function only
/// consumes are left as constants that it can read while it is planned.
pub(super) fn give_types(query: &mut Query, provider: &Provider) {
    let ControlFlow::Continue(()) = query.visit(&mut Typist { provider });
}

struct Typist<'a> {
    provider: &'a Provider<'a>,
}

/// How far from zero an integer literal is.
fn magnitude(expr: &Expr) -> Option<u64> {
    match expr {
        Expr::Value(found) if let Value::Number(digits, _) = &found.value => {
            digits.replace('_', "").parse().ok()
        }
        Expr::Nested(expr)
        | Expr::UnaryOp {
            op: UnaryOperator::Minus | UnaryOperator::Plus,
            expr,
        } => magnitude(expr),
        _ => None,
    }
}

fn alone(expr: &mut Expr) {
    if magnitude(expr).is_some_and(|it| it <= i32::MAX as u64) {
        *expr = cast(take(expr), ast::DataType::Int(None));
    }
}

/// The type that a literal is cast to, if `expr` is such a cast.
fn literal_cast(expr: &Expr) -> Option<&ast::DataType> {
    match expr {
        Expr::Nested(expr) => literal_cast(expr),
        Expr::Cast {
            expr, data_type, ..
        } => magnitude(expr).map(|_| data_type),
        _ => None,
    }
}

/// One small literal among columns must not widen them. Each literal is left cast once, and each
/// that was cast already twice, so that [`unsigned`] can tell them apart.
fn together<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>) {
    let (mut literals, mut others): (Vec<_>, Vec<_>) =
        exprs.into_iter().partition(|it| magnitude(it).is_some());
    for other in &mut others {
        if let Some(data_type) = literal_cast(other).cloned() {
            **other = cast(take(other), data_type);
        }
    }
    match &mut literals[..] {
        [only]
            if magnitude(only) <= Some(i8::MAX as u64)
                && others
                    .iter()
                    .any(|it| matches!(it, Expr::Identifier(_) | Expr::CompoundIdentifier(_))) =>
        {
            **only = cast(take(only), ast::DataType::TinyInt(None));
        }
        all => {
            for literal in all {
                alone(literal);
                if !others.is_empty() && magnitude(literal).is_some_and(|it| it <= i64::MAX as u64)
                {
                    **literal = cast(take(literal), ast::DataType::BigInt(None));
                }
            }
        }
    }
}

/// If one cell of a column is JSON or a UUID, all are.
fn check_all_text(values: &mut Values, column: usize) {
    for check in [Builtin::Json, Builtin::Uuid].map(|it| it.name(false)) {
        let is_checked = |cell: &Expr| called(cell, check).is_some();
        if (values.rows.iter().filter_map(|row| row.get(column))).any(is_checked) {
            let cells = values.rows.iter_mut().filter_map(|row| row.get_mut(column));
            for cell in cells.filter(|cell| !is_checked(cell)) {
                *cell = call(check, [take(cell)]);
            }
        }
    }
}

impl Typist<'_> {
    /// DataFusion would make a column of doubles and decimals a decimal, and cut the doubles.
    fn unify_columns(&self, values: &mut Values) {
        let (planner, schema) = (SqlToRel::new(self.provider), DFSchema::empty());
        let type_of = |cell: &Expr| {
            let planned = planner.sql_to_expr(cell.clone(), &schema, &mut PlannerContext::new());
            Some((planned.ok()?.get_type(&schema).ok()?, true))
        };
        for column in 0..values.rows.first().map_or(0, |row| row.len()) {
            check_all_text(values, column);
            let cells = values.rows.iter().filter_map(|row| row.get(column));
            let mut types: Vec<_> = cells.filter_map(type_of).collect();
            types.retain(|(data_type, _)| !data_type.is_null());
            types.dedup();
            let common = common_type::choose(&types, &self.provider.planner.coercion.zone);
            if let Some(Ok(common)) = common.map(|it| parse_type(&sql_name(&it))) {
                for cell in values.rows.iter_mut().filter_map(|row| row.get_mut(column)) {
                    *cell = cast(take(cell), common.clone());
                }
            }
        }
    }

    fn body(&self, body: &mut SetExpr) {
        match body {
            SetExpr::Values(values) => {
                (values.rows.iter_mut()).for_each(|row| row.iter_mut().for_each(alone));
                self.unify_columns(values);
            }
            SetExpr::SetOperation { left, right, .. } => {
                self.body(left);
                self.body(right);
            }
            _ => {}
        }
    }
}

impl VisitorMut for Typist<'_> {
    type Break = Infallible;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        self.body(&mut query.body);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { expr, .. } = item {
                alone(expr);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        let mut result = None;
        match expr {
            Expr::Array(list) => together(&mut list.elem),
            // DataFusion takes a tuple only if it starts with a name or a bare literal.
            Expr::Tuple(members) => {
                members.iter_mut().for_each(alone);
                if !matches!(
                    members.first(),
                    Some(Expr::Identifier(_) | Expr::CompoundIdentifier(_))
                ) {
                    *expr = call("struct", std::mem::take(members));
                }
            }
            Expr::Dictionary(fields) => fields.iter_mut().for_each(|it| alone(&mut it.value)),
            Expr::Map(map) => {
                together(map.entries.iter_mut().map(|entry| &mut *entry.key));
                together(map.entries.iter_mut().map(|entry| &mut *entry.value));
            }
            Expr::Case {
                conditions,
                else_result,
                ..
            } => {
                let results = conditions.iter_mut().map(|when| &mut when.result);
                together(results.chain(else_result.as_deref_mut()));
            }
            Expr::Position { .. } => result = Some(ast::DataType::BigInt(None)),
            Expr::Function(Function {
                name,
                args: FunctionArguments::List(list),
                ..
            }) => {
                let args = list.args.iter_mut().filter_map(|arg| match arg {
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) => Some(arg),
                    _ => None,
                });
                let name = name.0.last().and_then(|part| part.as_ident());
                match name.map_or("", |name| name.value.as_str()) {
                    name if is_among(OF_FIRST, name) => args.take(1).for_each(alone),
                    name if is_among(OF_ALL, name) => together(args),
                    name if is_among("if", name) => together(args.skip(1)),
                    name if is_among("row", name) => args.for_each(alone),
                    name if is_among(GIVE_BIGINT, name) => {
                        result = Some(ast::DataType::BigInt(None))
                    }
                    name if is_among(GIVE_INTEGER, name) => result = Some(ast::DataType::Int(None)),
                    _ => {}
                }
            }
            _ => {}
        }
        if let Some(data_type) = result {
            *expr = cast(take(expr), data_type);
        }
        ControlFlow::Continue(())
    }
}
