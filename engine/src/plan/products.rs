//! Of a decimal that cannot be NULL, DataFusion turns `x % 1` into zero, and `x * 0` into a zero of
//! another scale. So an operand is hidden if the other one is, or may become, a literal.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};
use trawl_functions::Planner as Functions;

use super::hidden::{hide, is_hidden};

/// Whether it has an operand to hide, should it be a decimal.
pub(super) fn is_exposed(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply | Operator::Modulo, right })
        if needs_hiding(left, right) || needs_hiding(right, left))
}

/// What the expressions of `plan` can name, if one of them [`is_exposed`].
pub(super) fn columns(plan: &LogicalPlan) -> Result<Option<DFSchema>> {
    let found = plan.apply_expressions(|expr| {
        Ok(match expr.exists(|part| Ok(is_exposed(part)))? {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    })?;
    let columns = || match plan {
        LogicalPlan::TableScan(scan) => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())
        }
        _ => Ok(merge_schema(&plan.inputs())),
    };
    (found == TreeNodeRecursion::Stop).then(columns).transpose()
}

pub(super) fn hide_operands(
    functions: &Functions,
    expr: &mut Expr,
    columns: &DFSchema,
) -> Result<()> {
    if is_exposed(expr)
        && let Expr::BinaryExpr(BinaryExpr { left, right, .. }) = expr
        && right.get_type(columns)?.is_decimal()
    {
        for (is_needed, operand) in [needs_hiding(left, right), needs_hiding(right, left)]
            .into_iter()
            .zip([left, right])
        {
            if is_needed {
                hide(functions, operand)?;
            }
        }
    }
    Ok(())
}

fn needs_hiding(operand: &Expr, other: &Expr) -> bool {
    !matches!(operand, Expr::Literal(..)) && !is_hidden(operand) && !varies(other)
}

/// Whether no simplification can make a literal of it.
fn varies(expr: &Expr) -> bool {
    match expr {
        Expr::Column(_) => true,
        Expr::Cast(cast) => varies(&cast.expr),
        Expr::ScalarFunction(call) if is_hidden(expr) => varies(&call.args[0]),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Plus | Operator::Minus | Operator::Multiply,
            right,
        }) => varies(right) || varies(left),
        _ => false,
    }
}
