//! As it pushes a filter down, DataFusion merges the comparisons of each column with literals. That
//! is right only in one spelling: it takes `x = 2 AND 2 = x` and `x = 0 AND x = -0.0` for false, and
//! drops the second half of `x >= 2 AND 2 < x` and of `x > 2 AND x > NULL`. Pushing makes new
//! literals, so each filter is put in that spelling just before.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, binary_expr, lit};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug, Default)]
pub(super) struct PushPlainBounds(PushDownFilter);

impl OptimizerRule for PushPlainBounds {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        mut plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let is_changed = respell_filters(&mut plan);
        let mut pushed = self.0.rewrite(plan, config)?;
        pushed.transformed |= is_changed;
        Ok(pushed)
    }
}

/// For the comparisons that were hidden: the physical filter also takes two zeros for a contradiction.
pub(super) fn respell(plan: LogicalPlan) -> Result<LogicalPlan> {
    let in_node = |mut node| {
        let is_changed = respell_filters(&mut node);
        Ok(Transformed::new_transformed(node, is_changed))
    };
    Ok(plan.transform_up_with_subqueries(in_node)?.data)
}

/// Of `plan` and the filters straight below it, which are merged into it in the same step.
fn respell_filters(mut plan: &mut LogicalPlan) -> bool {
    let mut is_changed = false;
    while let LogicalPlan::Filter(filter) = plan {
        let tests = split_conjunction(&filter.predicate).into_iter();
        let tests: Vec<_> = tests.map(|test| (test, respelt(test))).collect();
        if tests.iter().any(|(_, plain)| plain.is_some()) {
            let plain =
                |(test, plain): (&Expr, Option<Expr>)| plain.unwrap_or_else(|| test.clone());
            let all = tests.into_iter().map(plain).reduce(Expr::and);
            filter.predicate = all.unwrap_or(lit(true));
            is_changed = true;
        }
        if !matches!(*filter.input, LogicalPlan::Filter(_)) {
            break;
        }
        plan = Arc::make_mut(&mut filter.input);
    }
    is_changed
}

/// `None` if `test` is no such comparison, or is in that spelling.
fn respelt(test: &Expr) -> Option<Expr> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: op @ (Eq | Lt | LtEq | Gt | GtEq),
        right,
    }) = test
    else {
        return None;
    };
    let (column, op, value) = match (&**left, op.swap(), &**right) {
        (Expr::Column(_), _, Expr::Literal(value, _)) => (left, *op, value),
        (Expr::Literal(value, _), Some(swapped), Expr::Column(_)) => (right, swapped, value),
        _ => return None,
    };
    let value = match value {
        _ if value.is_null() => return Some(lit(false)),
        // These match the negative zeros too.
        ScalarValue::Float32(Some(0.0)) => 0f32.into(),
        ScalarValue::Float64(Some(0.0)) => 0f64.into(),
        _ => value.clone(),
    };
    // Without the literal's metadata, too.
    let plain = binary_expr(Expr::clone(column), op, lit(value));
    (plain != *test).then_some(plain)
}
