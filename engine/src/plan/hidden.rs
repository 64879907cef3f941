//! What DataFusion would simplify wrongly is hidden in a call while the plan is optimized.

use std::mem::take;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use trawl_functions::Planner as Functions;

use super::{in_lists, products};

/// The second argument of `#apart` in those calls.
const MARK: i64 = -1;

/// It must come before DataFusion's rule that simplifies expressions.
#[derive(Debug)]
pub(super) struct Hide(pub Arc<Functions>);

impl OptimizerRule for Hide {
    fn name(&self) -> &str {
        "hide"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let wanted = |part: &Expr| in_lists::is_junction(part) || products::is_exposed(part);
        let columns = products::columns(&plan)?;
        let in_part = |mut part: Expr| {
            in_lists::hide_clashes(&self.0, &mut part)?;
            if let Some(columns) = &columns {
                products::hide_operands(&self.0, &mut part, columns)?;
            }
            Ok(Transformed::yes(part))
        };
        rewrite(plan, wanted, |expr| expr.transform_down(in_part).data())
    }
}

pub(super) fn hide(functions: &Functions, expr: &mut Expr) -> Result<()> {
    *expr = functions.call("#apart", vec![take(expr), lit(MARK)])?;
    Ok(())
}

pub(super) fn is_hidden(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == "#apart" && call.args[1] == lit(MARK))
}

/// Rewrites those expressions of `plan` that hold a part which is `wanted`, under their old names.
fn rewrite(
    plan: LogicalPlan,
    wanted: fn(&Expr) -> bool,
    change: impl Fn(Expr) -> Result<Expr>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    let each = |expr: Expr| {
        if !expr.exists(|part| Ok(wanted(part)))? {
            return Ok(Transformed::no(expr));
        }
        let name = names.save(&expr);
        Ok(Transformed::yes(name.restore(change(expr)?)))
    };
    plan.map_expressions(|expr| match expr {
        // Its members are the columns.
        Expr::GroupingSet(_) => expr.map_children(each),
        _ => each(expr),
    })
}

/// For a plan that is optimized, so that a scan sees every filter as it is.
pub(super) fn reveal(plan: LogicalPlan) -> Result<LogicalPlan> {
    let reveal = |part: Expr| {
        Ok(match (is_hidden(&part), part) {
            (true, Expr::ScalarFunction(mut call)) => Transformed::yes(call.args.swap_remove(0)),
            (_, other) => Transformed::no(other),
        })
    };
    let in_node = |node| rewrite(node, is_hidden, |expr| expr.transform_up(reveal).data());
    plan.transform_up_with_subqueries(in_node).data()
}
