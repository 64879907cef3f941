//! Wherever values are compared, sorted or grouped, those that Arrow would get wrong give way to keys:
//! zeros of both signs, intervals, and lists and structs.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema, Result, ScalarValue, not_impl_err};
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::expr::{
    AggregateFunctionParams, InList, InSubquery, SetComparison, WindowFunctionParams,
};
use datafusion::logical_expr::expr_rewriter::{NamePreserver, normalize_col};
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, merge_schema};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator,
    Projection, Sort, Subquery, WindowFrame, WindowFrameUnits, lit,
};
use datafusion::optimizer::eliminate_group_by_constant::EliminateGroupByConstant;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::topk_aggregation::TopKAggregation;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use trawl_functions::{Planner as Functions, has_twins, holds, is_misordered};

use super::common_type::is_constant;
use super::computed_keys;

/// Functions that only look for some of their arguments among the others.
const SEARCHES: &str =
    "#equals_any array_contains array_has array_has_all array_has_any array_position
    array_positions array_unique list_contains list_has list_has_all list_has_any list_unique";

fn has_intervals(data_type: &DataType) -> bool {
    holds(data_type, |it| matches!(it, DataType::Interval(_)))
}

/// Rewrites expressions over one schema.
#[derive(Clone, Copy)]
pub(super) struct Keys<'a> {
    pub functions: &'a Functions,
    pub schema: &'a DFSchema,
}

impl Keys<'_> {
    fn is(self, expr: &Expr, test: fn(&DataType) -> bool) -> bool {
        expr.get_type(self.schema).is_ok_and(|own| test(&own))
    }

    fn wrap(self, function: &'static str, expr: &mut Expr) -> Result<()> {
        if !matches!(expr, Expr::ScalarFunction(call) if call.name() == function) {
            *expr = self.functions.call(function, vec![take(expr)])?;
        }
        Ok(())
    }

    fn for_equality<'e>(self, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Result<()> {
        (exprs.into_iter().filter(|expr| self.is(expr, has_twins)))
            .try_for_each(|expr| self.wrap("#canonical", expr))
    }

    fn for_order<'e>(self, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Result<()> {
        (exprs.into_iter())
            .filter(|expr| self.is(expr, |it| is_misordered(it) || it.is_floating()))
            .try_for_each(|expr| self.wrap("#sort_key", expr))
    }

    /// Rewrites `expr` itself, once its operands have one type.
    pub fn compare(self, expr: &mut Expr) -> Result<()> {
        use Operator::*;
        match expr {
            // The operators themselves know that the two zeros are equal.
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom
                    if self.is(right, is_misordered) =>
                {
                    self.for_equality([&mut **left, right])
                }
                Lt | LtEq | Gt | GtEq if self.is(right, is_misordered) => {
                    self.for_order([&mut **left, right])
                }
                _ => Ok(()),
            },
            Expr::Between(test) if self.is(&test.low, is_misordered) => {
                self.for_order([&mut *test.expr, &mut test.low, &mut test.high])
            }
            Expr::InList(test) => self.in_list(test),
            Expr::InSubquery(InSubquery { expr, subquery, .. })
            | Expr::SetComparison(SetComparison { expr, subquery, .. })
                if self.is(expr, is_misordered) =>
            {
                self.with_subquery(expr, subquery)
            }
            Expr::Case(case) if case.expr.is_some() => {
                let tests = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
                self.for_equality(tests.chain(case.expr.as_deref_mut()))
            }
            Expr::ScalarFunction(call) => match call.func.name() {
                name @ ("greatest" | "least") if self.is(&call.args[0], DataType::is_nested) => {
                    let best = if name == "least" {
                        "list_min"
                    } else {
                        "list_max"
                    };
                    let args = vec![make_array(take(&mut call.args))];
                    *expr = self.functions.call(best, args)?;
                    Ok(())
                }
                name @ ("greatest" | "least") if self.is(&call.args[0], is_misordered) => {
                    let best = if name == "least" {
                        "#shortest"
                    } else {
                        "#longest"
                    };
                    *expr = self.functions.call(best, take(&mut call.args))?;
                    Ok(())
                }
                name if SEARCHES.split_ascii_whitespace().any(|it| it == name) => {
                    self.for_equality(&mut call.args)
                }
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// The optimizer writes these comparisons itself, and may fold them at once.
    fn with_subquery(self, value: &mut Expr, subquery: &mut Subquery) -> Result<()> {
        let rows = subquery.subquery.clone();
        let Ok([column]) = <[Column; 1]>::try_from(rows.schema().columns()) else {
            return Ok(());
        };
        let key = self.functions.call("#sort_key", vec![column.into()])?;
        let keys = Projection::try_new(vec![key.alias("#key")], rows)?;
        subquery.subquery = Arc::new(LogicalPlan::Projection(keys));
        self.wrap("#sort_key", value)
    }

    /// A float that is looked for among constants stays as it is, so that a scan can prune on it.
    fn in_list(self, test: &mut InList) -> Result<()> {
        let Some(Ok(own)) = test.list.first().map(|item| item.get_type(self.schema)) else {
            return Ok(());
        };
        if !own.is_floating() || is_constant(&test.expr) || !test.list.iter().all(is_constant) {
            return match has_twins(&own) {
                true => self.for_equality(test.list.iter_mut().chain([&mut *test.expr])),
                false => Ok(()),
            };
        }
        let zeros = [0.0f64, -0.0].map(|zero| ScalarValue::from(zero).cast_to(&own));
        let zeros = zeros.into_iter().collect::<Result<Vec<_>>>()?;
        let is_zero = |item: &Expr| {
            let value = match item {
                Expr::Cast(cast) => cast.expr.as_literal(),
                other => other.as_literal(),
            };
            value.is_some_and(|it| it.cast_to(&own).is_ok_and(|it| zeros.contains(&it)))
        };
        if test.list.iter().any(is_zero) {
            test.list.retain(|item| !is_zero(item));
            test.list.extend(zeros.into_iter().map(lit));
        }
        Ok(())
    }

    /// It must come before the frame is given the type of the first key.
    pub fn window(self, params: &mut WindowFunctionParams) -> Result<()> {
        if params.distinct {
            self.for_equality(&mut params.args)?;
        }
        self.for_equality(&mut params.partition_by)?;
        self.for_order(params.order_by.iter_mut().map(|key| &mut key.expr))?;
        // DataFusion has no RANGE over bytes or durations. Without offsets, GROUPS means the same.
        let frame = &mut params.window_frame;
        if frame.units == WindowFrameUnits::Range
            && frame.can_accept_multi_orderby()
            && (params.order_by.first()).is_some_and(|key| {
                self.is(&key.expr, |it| {
                    it.is_binary() || matches!(it, DataType::Duration(_))
                })
            })
        {
            let (start, end) = (frame.start_bound.clone(), frame.end_bound.clone());
            *frame = WindowFrame::new_bounds(WindowFrameUnits::Groups, start, end);
        }
        Ok(())
    }

    fn aggregate(self, name: &str, params: &mut AggregateFunctionParams) -> Result<()> {
        // DataFusion drops a repeated key from an aggregate's state, but not from the state's type.
        let mut seen = Vec::new();
        params.order_by.retain(|key| {
            let key = key.expr.clone().unalias_nested().data;
            let is_new = !seen.contains(&key);
            seen.push(key);
            is_new
        });
        let order = params.order_by.iter_mut().map(|key| &mut key.expr);
        if !params.distinct || matches!(name, "min" | "max") {
            return self.for_order(order);
        }
        if name != "count" && params.args.iter().any(|arg| self.is(arg, has_intervals)) {
            return not_impl_err!("{name} of DISTINCT intervals; select them in a subquery first");
        }
        // With DISTINCT, the order must be by the argument itself.
        self.for_equality(params.args.iter_mut().take(1).chain(order))
    }

    /// Groups by keys, and shows each group's first value.
    fn group(self, aggregate: Aggregate) -> Result<LogicalPlan> {
        let needs_key = |key: &Expr| self.is(key, |it| is_misordered(it) && has_twins(it));
        if !(grouping_set_to_exprlist(&aggregate.group_expr)?.into_iter()).any(needs_key) {
            return computed_keys::beneath(LogicalPlan::Aggregate(aggregate));
        }
        if matches!(aggregate.group_expr[0], Expr::GroupingSet(_)) {
            return not_impl_err!(
                "grouping sets of intervals, or of lists or structs that hold floats"
            );
        }
        let (mut keys, mut calls) = (aggregate.group_expr, aggregate.aggr_expr);
        let names = aggregate.schema.columns();
        let mut shown: Vec<_> = names.iter().cloned().map(Expr::Column).collect();
        for (at, key) in keys.iter_mut().enumerate().filter(|it| needs_key(it.1)) {
            let (value, name) = (take(key).unalias(), format!("#first_{at}"));
            *key = (self.functions.call("#canonical", vec![value.clone()])?)
                .alias(format!("#key_{at}"));
            calls.push(trawl_functions::first_of_group(value).alias(&name));
            shown[at] = Expr::Column(Column::new_unqualified(name))
                .alias_qualified(names[at].relation.clone(), &names[at].name);
        }
        let grouped = LogicalPlan::Aggregate(Aggregate::try_new(aggregate.input, keys, calls)?);
        Projection::try_new(shown, Arc::new(computed_keys::beneath(grouped)?))
            .map(LogicalPlan::Projection)
    }

    /// A join's computed keys become columns, whose names leave out the casts inside them.
    fn name_apart<'e>(self, keys: impl Iterator<Item = &'e mut Expr>) -> Result<()> {
        let mut names = HashSet::new();
        for (at, key) in (0i64..).zip(keys) {
            if !matches!(key, Expr::Column(_) | Expr::Cast(_))
                && !names.insert(key.schema_name().to_string())
            {
                *key = self.functions.call("#apart", vec![take(key), lit(at)])?;
            }
        }
        Ok(())
    }

    fn operator(self, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        match &mut plan {
            LogicalPlan::Sort(sort) => {
                let keys = sort.expr.iter_mut().map(|key| &mut key.expr);
                self.for_order(keys.filter(|key| self.is(key, is_misordered)))?;
            }
            LogicalPlan::Join(join) => {
                for (left, right) in &mut join.on {
                    // Pushing struct fields down leaves their columns unqualified, and then a
                    // computed key is not found by its name.
                    *left = normalize_col(take(left), &join.left)?;
                    *right = normalize_col(take(right), &join.right)?;
                    // A join skips the rows beyond its least and greatest key, and DataFusion
                    // finds those of lists in another order than it compares them in.
                    match self.is(left, DataType::is_nested) {
                        true => self.for_order([left, right])?,
                        false => self.for_equality([left, right])?,
                    }
                }
                self.name_apart(join.on.iter_mut().map(|(left, _)| left))?;
                self.name_apart(join.on.iter_mut().map(|(_, right)| right))?;
            }
            // The optimizer does not check that a filter's columns are still there.
            LogicalPlan::Filter(filter) => {
                for column in filter.predicate.column_refs() {
                    self.schema.qualified_field_from_column(column)?;
                }
            }
            _ => {}
        }
        let names = NamePreserver::new(&plan);
        let plan = plan.map_expressions(|expr| {
            if matches!(expr, Expr::Column(_) | Expr::GroupingSet(_)) {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            let rewritten = expr.transform_up(|mut part| {
                match &mut part {
                    Expr::AggregateFunction(call) => {
                        self.aggregate(call.func.name(), &mut call.params)?
                    }
                    other => self.compare(other)?,
                }
                let part = without_computed_list(part);
                Ok(Transformed::yes(part))
            });
            Ok(rewritten?.update_data(|expr| name.restore(expr)))
        })?;
        match plan.data {
            LogicalPlan::Aggregate(aggregate) => self.group(aggregate),
            // DataFusion may find the rows sorted already, and drop the sort together with its limit.
            sort @ LogicalPlan::Sort(Sort {
                fetch: fetch @ Some(_),
                ..
            }) => LogicalPlanBuilder::from(computed_keys::beneath(sort)?)
                .limit(0, fetch)?
                .build(),
            other => computed_keys::beneath(other),
        }
    }
}

/// DataFusion takes a list for constant if each item is one over no rows, as a CASE may be.
fn without_computed_list(expr: Expr) -> Expr {
    fn any_equal(value: &Expr, items: &[Expr]) -> Expr {
        match items.split_at(items.len() / 2) {
            ([], _) => value.clone().eq(items[0].clone()),
            (first, rest) => any_equal(value, first).or(any_equal(value, rest)),
        }
    }
    match &expr {
        Expr::InList(test)
            if !test.list.iter().all(is_constant)
                && !test.list.iter().any(|item| matches!(item, Expr::Column(_))) =>
        {
            let found = any_equal(&test.expr, &test.list);
            if test.negated { !found } else { found }
        }
        _ => expr,
    }
}

/// For an optimized plan, in which DISTINCT and subqueries have become groups, joins and comparisons.
pub(super) fn in_operators(plan: LogicalPlan, functions: &Functions) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let schema = &match &node {
            LogicalPlan::Join(_) => Arc::new(merge_schema(&node.inputs())),
            _ => (node.inputs().first())
                .map_or(node.schema(), |it| it.schema())
                .clone(),
        };
        Keys { functions, schema }
            .operator(node)
            .map(Transformed::yes)
    })?;
    Ok(rewritten.data)
}

/// DataFusion's rule that drops a group key which follows from another. None follows from a column
/// with twins: `1 / x` differs between the zeros.
#[derive(Debug, Default)]
pub(super) struct DropDerivedKeys(EliminateGroupByConstant);

impl OptimizerRule for DropDerivedKeys {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::Aggregate(groups) = &plan
            && (groups.group_expr.iter())
                .filter(|key| !matches!(key, Expr::Column(_)))
                .flat_map(Expr::column_refs)
                .any(|column| (groups.input.schema().data_type(column)).is_ok_and(has_twins))
        {
            return Ok(Transformed::no(plan));
        }
        self.0.rewrite(plan, config)
    }
}

/// DataFusion's rule for a limit over groups, kept from floats: to its table, no NaN equals another.
#[derive(Debug, Default)]
pub(super) struct TopGroups(TopKAggregation);

impl PhysicalOptimizerRule for TopGroups {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        options: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let groups_floats = |node: &Arc<dyn ExecutionPlan>| {
            Ok(node.is::<AggregateExec>()
                && (node.schema().fields().iter()).any(|field| field.data_type().is_floating()))
        };
        match plan.exists(groups_floats)? {
            true => Ok(plan),
            false => self.0.optimize(plan, options),
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}
