//! Operators that would go wrong on a worker, or over an exchange.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, not_impl_err};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::{Plan, broadcast};

/// Fails, with the reason, if no part of `plan` may be put behind an exchange.
pub(super) fn check(plan: &Plan, broadcast_bytes: u64) -> Result<()> {
    let check = |node: &Plan| {
        let shuffle = node.downcast_ref::<RepartitionExec>();
        if node.is::<RecursiveQueryExec>() {
            not_impl_err!("a recursive query would read an exchange more than once")
        } else if node.is::<ScalarSubqueryExec>() {
            not_impl_err!("a scalar subquery below the top has no value to send")
        } else if shuffle.is_some_and(RepartitionExec::preserve_order) {
            not_impl_err!("a shuffle between workers keeps no order")
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
            && !broadcast::fits(collected_side(join), broadcast_bytes)
        {
            // Short of memory, it reads that side a second time.
            not_impl_err!("a nested loop collects a side that may not fit")
        } else {
            Ok(TreeNodeRecursion::Continue)
        }
    };
    plan.apply(check).map(drop)
}

/// The library turns round a join that would give rows of its left side.
fn collected_side(join: &NestedLoopJoinExec) -> &Plan {
    use JoinType::{Left, LeftAnti, LeftMark, LeftSemi};
    let is_turned = matches!(join.join_type(), Left | LeftSemi | LeftAnti | LeftMark)
        && join.right().output_partitioning().partition_count() > 1;
    if is_turned { join.right() } else { join.left() }
}

/// Whether DataFusion's encoding of `node` would silently drop a window function's `FILTER`, its
/// `IGNORE NULLS`, or that it runs backwards. Only `Debug` shows them.
pub(crate) fn is_lost_in_encoding(node: &Plan) -> bool {
    let bounded = node.downcast_ref::<BoundedWindowAggExec>();
    let functions = (bounded.map(BoundedWindowAggExec::window_expr))
        .or_else(|| node.downcast_ref().map(WindowAggExec::window_expr));
    functions.into_iter().flatten().any(|function| {
        let shown = format!("{function:?}");
        let lost = ["filter: Some(", "ignore_nulls: true", "is_reversed: true"];
        lost.iter().any(|field| shown.contains(field))
    })
}
