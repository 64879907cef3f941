//! DataFusion's type coercion, with DuckDB's meaning put in before and after each step.
//!
//! It takes the place of the stock rule, rather than running beside it, because an expression's
//! type is only known once everything under it has been coerced.

use std::mem::take;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion, TreeNodeRewriter};
use datafusion::common::{DFSchema, NullEquality, Result, not_impl_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Subquery, Union,
    WindowFunctionDefinition, binary_expr, cast, lit,
};
use datafusion::optimizer::analyzer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use trawl_functions::{HUGEINT, needs_hugeint};

use super::common_type::{self, Operand};
use super::keys::Keys;
use super::{arguments, casts, coalesce, frames, lambdas, literals, nan, unsigned, uuids};
use crate::functions::{Arithmetic, retime};

/// Functions whose arguments must have one type.
const COMBINING: [&str; 5] = ["coalesce", "greatest", "least", "make_array", "nvl"];

/// Functions that read the calendar or the clock off an instant.
const CALENDAR: [&str; 4] = ["date_part", "date_trunc", "to_date", "to_local_time"];

#[derive(Debug)]
pub(super) struct Coercion {
    pub zone: Arc<str>,
    pub functions: Arc<trawl_functions::Planner>,
}

impl AnalyzerRule for Coercion {
    fn name(&self) -> &str {
        "coercion"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let coerce = |node| self.node(node).map(Transformed::yes);
        Ok(plan.transform_up_with_subqueries(coerce)?.data)
    }
}

impl Coercion {
    fn node(&self, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        // Nothing has been pushed into a scan yet.
        if matches!(plan, LogicalPlan::TableScan(_)) {
            return Ok(plan);
        }
        let schema = merge_schema(&plan.inputs());
        match &mut plan {
            LogicalPlan::Filter(filter) => {
                filter.predicate =
                    take(&mut filter.predicate).cast_to(&DataType::Boolean, &schema)?;
            }
            // Only INTERSECT and EXCEPT have keys this early.
            LogicalPlan::Join(join) => {
                for (left, right) in &mut join.on {
                    common_type::unify([left, right], &schema, &self.zone)?;
                }
            }
            LogicalPlan::Values(rows) => rows.values.iter_mut().flatten().for_each(literals::fold),
            LogicalPlan::Union(union) => {
                uuids::meet_in_union(&mut union.inputs)?;
                self.unify_columns(union.inputs.iter_mut().collect(), None)?;
                // The stock rule starts from the union's own types, which may be out of date.
                *union = Union::try_new_with_loose_types(take(&mut union.inputs))?;
            }
            _ => {}
        }
        let (names, width) = (NamePreserver::new(&plan), plan.schema().fields().len());
        let makes_columns = matches!(
            plan,
            LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)
        );
        let coerce = |expr| {
            let name = names.save(&expr);
            let expr = name.restore(self.expr(expr, &schema)?);
            Ok(Transformed::yes(match makes_columns {
                true => uuids::noted(expr, &schema),
                false => expr,
            }))
        };
        let plan = plan.map_expressions(|expr| match expr {
            // Its members are the columns.
            Expr::GroupingSet(_) => expr.map_children(coerce),
            _ => coerce(expr),
        })?;
        TypeCoercionRewriter::new(&schema)
            .coerce_plan(plan.data)?
            .recompute_schema()
            .and_then(|plan| with_all_fields(plan, width))
            .and_then(in_compared_types)
            .and_then(nan::in_results)
    }

    pub fn expr(&self, expr: Expr, schema: &DFSchema) -> Result<Expr> {
        let exact = self.coerced(expr, schema)?.transform_up(|expr| {
            let mut expr = make_exact(expr, schema)?.data;
            self.keys(schema).compare(&mut expr)?;
            nan::in_expr(expr, schema).map(Transformed::yes)
        })?;
        Ok(exact.data)
    }

    fn coerced(&self, expr: Expr, schema: &DFSchema) -> Result<Expr> {
        let mut stock = TypeCoercionRewriter::new(schema);
        let down = |expr| match expr {
            Expr::HigherOrderFunction(mut call) => {
                lambdas::coerce_arguments(&mut call, schema, |arg| self.coerced(arg, schema))?;
                let call = Expr::HigherOrderFunction(call);
                Ok(Transformed::new(call, true, TreeNodeRecursion::Jump))
            }
            other => Ok(Transformed::no(other)),
        };
        let coerced = expr.transform_down_up(down, |mut expr| {
            unsigned::keep(&mut expr, schema)?;
            common_type::widen_mixed_signs(&mut expr, schema)?;
            self.before(&mut expr, schema)?;
            if let Expr::WindowFunction(call) = &mut expr {
                if let Some(key) = call.params.order_by.first_mut() {
                    let own = key.expr.get_type(schema)?;
                    frames::fit(&mut call.params.window_frame, &own, &self.zone)?;
                    key.expr = casts::in_zone(take(&mut key.expr), &own, &self.zone);
                }
                self.keys(schema).window(&mut call.params)?;
            }
            let mut expr = stock.f_up(expr)?.data;
            // DataFusion takes it for never NULL if its column is, though it may have no row.
            if matches!(&expr, Expr::ScalarSubquery(it) if !has_one_row(&it.subquery)) {
                expr = self.functions.call("#apart", vec![expr, lit(0_i64)])?;
            }
            coalesce::flatten(&mut expr);
            name_cast_column(&mut expr)?;
            uuids::end_at_cast(&mut expr, schema);
            Ok(Transformed::yes(expr))
        })?;
        Ok(coerced.data)
    }

    /// `left + right` or `left - right`. DataFusion turns the days that are added to a date into
    /// nanoseconds, which end at 292 years, and does not know that a zone's clocks change.
    fn sum(&self, left: Expr, op: Operator, right: Expr, schema: &DFSchema) -> Result<Expr> {
        use DataType::{Date32, Duration, Int64, Interval, Timestamp};
        let types = [left.get_type(schema)?, right.get_type(schema)?];
        let on_clocks = (types.iter()).any(|it| casts::has_changing_clocks(it, &self.zone));
        let is_plus = op == Operator::Plus;
        let (moment, step) = match &types {
            [Date32, days] if days.is_integer() => (left, cast(right, Int64)),
            [days, Date32] if days.is_integer() && is_plus => (right, cast(left, Int64)),
            [_, Duration(_) | Interval(_)] if on_clocks => (left, right),
            [Duration(_) | Interval(_), _] if on_clocks && is_plus => (right, left),
            [Date32 | Timestamp(..), Date32 | Timestamp(..)] if on_clocks && !is_plus => {
                return self.functions.call("#elapsed", vec![left, right]);
            }
            _ if needs_hugeint(&types) => {
                return Ok(binary_expr(cast(left, HUGEINT), op, cast(right, HUGEINT)));
            }
            [of_left, of_right] => {
                let term = |term, from| arguments::term(term, from, &self.zone);
                return Ok(binary_expr(term(left, of_left), op, term(right, of_right)));
            }
        };
        let step = if is_plus { step } else { -step };
        self.functions.call("date_add", vec![moment, step])
    }

    fn keys<'a>(&'a self, schema: &'a DFSchema) -> Keys<'a> {
        Keys {
            functions: &self.functions,
            schema,
        }
    }

    fn before(&self, expr: &mut Expr, schema: &DFSchema) -> Result<()> {
        let zone = &self.zone;
        let unify = |exprs: Vec<&mut Expr>| common_type::unify(exprs, schema, zone);
        let retype = |expr: &mut Expr, change: &dyn Fn(Expr, &DataType) -> Expr| {
            let data_type = expr.get_type(schema)?;
            *expr = change(take(expr), &data_type);
            Ok(())
        };
        let in_zone =
            |expr: &mut Expr| retype(expr, &|expr, from| casts::in_zone(expr, from, zone));
        let median = |function: &str, args: &mut [Expr]| match (function, args) {
            ("median", [arg]) => retype(arg, &arguments::median_input),
            _ => Ok(()),
        };
        let combine = |mut exprs: Vec<&mut Expr>| {
            common_type::read_literals(&mut exprs, schema, |t| {
                t.is_numeric() || is_day_or_time(t)
            })?;
            uuids::meet(&mut exprs, schema)?;
            unify(exprs)
        };
        let compare = |mut exprs: Vec<&mut Expr>| {
            for expr in &mut exprs {
                if matches!(
                    expr.get_type(schema)?,
                    DataType::Interval(_) | DataType::Duration(_)
                ) {
                    **expr = arguments::length_of_time(take(expr));
                }
            }
            common_type::read_literals(&mut exprs, schema, is_day_or_time)?;
            uuids::meet(&mut exprs, schema)?;
            common_type::clamp_times(&mut exprs, schema)?;
            unify(exprs)
        };
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Eq
                | Operator::NotEq
                | Operator::Lt
                | Operator::LtEq
                | Operator::Gt
                | Operator::GtEq
                | Operator::IsDistinctFrom
                | Operator::IsNotDistinctFrom => compare(vec![left, right]),
                Operator::Plus | Operator::Minus => {
                    *expr = self.sum(take(left), *op, take(right), schema)?;
                    Ok(())
                }
                Operator::Modulo
                    if needs_hugeint([&left.get_type(schema)?, &right.get_type(schema)?]) =>
                {
                    unify(vec![left, right])
                }
                _ => Ok(()),
            },
            Expr::Between(between) => {
                compare(vec![&mut between.expr, &mut between.low, &mut between.high])
            }
            Expr::InList(list) => compare(list.list.iter_mut().chain([&mut *list.expr]).collect()),
            Expr::InSubquery(test) => {
                self.unify_with_subquery(&mut test.expr, &mut test.subquery, schema)
            }
            Expr::SetComparison(test) => {
                // DataFusion would take the outer column for the inner, if they had one name.
                let rows = test.subquery.subquery.clone();
                let value = rows.schema().columns().into_iter().take(1);
                let value = value.map(|column| Expr::Column(column).alias("#compared"));
                test.subquery.subquery = Arc::new(LogicalPlan::Projection(Projection::try_new(
                    value.collect(),
                    rows,
                )?));
                self.unify_with_subquery(&mut test.expr, &mut test.subquery, schema)
            }
            Expr::Case(case) => {
                let (mut tests, mut results): (Vec<_>, Vec<_>) = case
                    .when_then_expr
                    .iter_mut()
                    .map(|(when, then)| (&mut **when, &mut **then))
                    .unzip();
                // As in DuckDB, a struct has the fields of ELSE first.
                results.splice(..0, case.else_expr.as_deref_mut());
                if let Some(operand) = &mut case.expr {
                    tests.push(operand);
                    uuids::meet(&mut tests, schema)?;
                    unify(tests)?;
                }
                combine(results)
            }
            Expr::Cast(cast) => retype(&mut cast.expr, &|expr, from| {
                casts::prepare(expr, from, cast.field.data_type(), zone)
            }),
            Expr::TryCast(cast) => retype(&mut cast.expr, &|expr, from| {
                casts::prepare_try(expr, from, cast.field.data_type(), zone)
            }),
            Expr::Like(like) => {
                if let Some(pattern) = arguments::like_pattern(like) {
                    *like.pattern = self.expr(pattern, schema)?;
                    like.escape_char = Some('\\');
                }
                Ok(())
            }
            Expr::ScalarFunction(ScalarFunction { func, args }) => match func.name() {
                name if COMBINING.contains(&name) => combine(args.iter_mut().collect()),
                "nullif" => {
                    if let Some(case) = uuids::null_if(args, schema)? {
                        *expr = self.coerced(case, schema)?;
                    }
                    Ok(())
                }
                "to_char" => arguments::check_to_char(args).and_then(|()| in_zone(&mut args[0])),
                name if CALENDAR.contains(&name) => args.iter_mut().try_for_each(in_zone),
                _ => Ok(()),
            },
            Expr::AggregateFunction(call) => median(call.func.name(), &mut call.params.args),
            Expr::WindowFunction(call) => match (call.fun.name(), &mut call.params.args[..]) {
                // DataFusion would truncate the default.
                ("lag" | "lead", [value, _, default]) => {
                    let wanted = value.get_type(schema)?;
                    if !wanted.is_null() {
                        *default = self.expr(take(default).cast_to(&wanted, schema)?, schema)?;
                    }
                    Ok(())
                }
                (name, args) => median(name, args),
            },
            _ => Ok(()),
        }
    }

    fn unify_with_subquery(
        &self,
        expr: &mut Expr,
        subquery: &mut Subquery,
        schema: &DFSchema,
    ) -> Result<()> {
        uuids::compare_with_rows(expr, &mut subquery.subquery, schema)?;
        let outer = (expr.get_type(schema)?, common_type::is_constant(expr));
        self.unify_columns(vec![&mut subquery.subquery], Some((expr, outer)))
    }

    /// Unifies the columns of `plans` by position, the first of them also with `outer`.
    fn unify_columns(
        &self,
        mut plans: Vec<&mut Arc<LogicalPlan>>,
        mut outer: Option<(&mut Expr, Operand)>,
    ) -> Result<()> {
        let width = plans
            .iter()
            .map(|plan| plan.schema().fields().len())
            .min()
            .unwrap_or(0);
        for position in 0..width {
            let outer = outer.take();
            let types = plans
                .iter()
                .map(|plan| (plan.schema().field(position).data_type().clone(), false));
            let operands: Vec<_> = types
                .chain(outer.iter().map(|(_, operand)| operand.clone()))
                .collect();
            let mut types = operands.iter().map(|(data_type, _)| data_type);
            // Text in a union stays text.
            let target = match types.clone().find(|data_type| data_type.is_string()) {
                Some(text) if outer.is_none() => {
                    (types.any(|t| t.is_floating() || t.is_temporal())).then(|| text.clone())
                }
                _ => common_type::choose(&operands, &self.zone),
            };
            let Some(target) = target else {
                continue;
            };
            let convert = |expr, from| common_type::convert(expr, from, &target, &self.zone);
            for (plan, (from, _)) in plans.iter_mut().zip(&operands) {
                let mut columns: Vec<_> = plan
                    .schema()
                    .columns()
                    .into_iter()
                    .map(Expr::Column)
                    .collect();
                let (qualifier, field) = plan.schema().qualified_field(position);
                let converted = convert(take(&mut columns[position]), from);
                columns[position] = match outer {
                    // Under the column's own name, DataFusion would select it twice for the join.
                    Some(_) => converted.alias("#converted"),
                    None => converted.alias_qualified(qualifier.cloned(), field.name()),
                };
                **plan = Arc::new(LogicalPlan::Projection(Projection::try_new(
                    columns,
                    Arc::clone(plan),
                )?));
            }
            if let Some(((expr, _), (from, _))) = outer.zip(operands.last()) {
                *expr = convert(take(expr), from);
            }
        }
        Ok(())
    }
}

fn has_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(it) => has_one_row(&it.input),
        LogicalPlan::Aggregate(it) => it.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(it) => it.produce_one_row,
        _ => false,
    }
}

/// The columns of `unnest` were chosen before a struct was given the fields of those that it meets.
fn with_all_fields(plan: LogicalPlan, width: usize) -> Result<LogicalPlan> {
    match matches!(plan, LogicalPlan::Unnest(_)) && plan.schema().fields().len() != width {
        true => not_impl_err!("unnest of structs whose fields differ; cast them to one type"),
        false => Ok(plan),
    }
}

/// The rows of INTERSECT and EXCEPT have the types in which they were compared, not the left side's.
fn in_compared_types(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Join(join) = &plan else {
        return Ok(plan);
    };
    let is_column = |(key, _): &(Expr, Expr)| matches!(key, Expr::Column(_));
    if join.null_equality != NullEquality::NullEqualsNull
        || join.on.len() != join.schema.fields().len()
        || join.on.iter().all(is_column)
    {
        return Ok(plan);
    }
    let columns = (join.schema.iter().zip(&join.on)).map(|((table, field), (key, _))| match field
        .data_type()
        .is_string()
    {
        true => Expr::from((table, field)),
        false => key
            .clone()
            .unalias()
            .alias_qualified(table.cloned(), field.name()),
    });
    Projection::try_new(columns.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

/// The column of an IN's subquery, once it has been cast, would clash with that column itself when a
/// correlation needs it too.
fn name_cast_column(expr: &mut Expr) -> Result<()> {
    if let Expr::InSubquery(test) = expr
        && let LogicalPlan::Projection(rows) = &*test.subquery.subquery
        && let [value @ Expr::Cast(_)] = &rows.expr[..]
    {
        let named =
            Projection::try_new(vec![value.clone().alias("#compared")], rows.input.clone())?;
        test.subquery.subquery = Arc::new(LogicalPlan::Projection(named));
    }
    Ok(())
}

fn is_day_or_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Time64(_))
}

/// Replaces integer operators, casts of times and inexact windows before the optimizer can fold or
/// move them.
fn make_exact(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_integer = |expr: &Expr| -> Result<_> {
        Ok(Arithmetic::is_checked(expr) || expr.get_type(schema)?.is_integer())
    };
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if let Some(checked) = Arithmetic::checked(op)
                && is_integer(&right)?
                && is_integer(&left)? =>
        {
            Transformed::yes(checked.call(vec![*left, *right]))
        }
        // To DataFusion's estimate of a filter this is a duration, and then it fails the query.
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Minus,
            right,
        }) if right.get_type(schema)? == DataType::Date32
            && left.get_type(schema)? == DataType::Date32 =>
        {
            let days = [*left, *right].map(|date| cast(date, DataType::Int64));
            Transformed::yes(Arithmetic::Subtract.call(days.into()))
        }
        Expr::WindowFunction(mut call) => {
            if let (WindowFunctionDefinition::AggregateUDF(function), [first, ..]) =
                (&mut call.fun, &call.params.args[..])
                && let Some(moving) = trawl_functions::in_window(function, &first.get_type(schema)?)
            {
                *function = moving;
            }
            Transformed::yes(Expr::WindowFunction(call))
        }
        Expr::Negative(operand) if is_integer(&operand)? => {
            Transformed::yes(Arithmetic::Negate.call(vec![*operand]))
        }
        Expr::Cast(cast)
            if let Some(exact) = retime(&cast.expr.get_type(schema)?, cast.field.data_type()) =>
        {
            Transformed::yes(exact.call(vec![*cast.expr]))
        }
        other => Transformed::no(other),
    })
}
