//! DataFusion may lose a struct's field that it has pushed down, and not notice where no type depends on
//! it, as in the condition of a CASE. Finding that here lets the query be planned again without the push.

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

const PREFIX: &str = "__datafusion_extracted";

/// For a plan that is optimized.
pub(super) fn check(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.apply_with_subqueries(|node| {
        let mut schema = None;
        let mut find = |part: &Expr| {
            if let Expr::Column(column) = part
                && column.name.starts_with(PREFIX)
                && !node.inputs().is_empty()
            {
                (schema.get_or_insert_with(|| merge_schema(&node.inputs())))
                    .index_of_column(column)?;
            }
            Ok(TreeNodeRecursion::Continue)
        };
        node.apply_expressions(|expr| expr.apply(&mut find))
    })?;
    Ok(plan)
}
