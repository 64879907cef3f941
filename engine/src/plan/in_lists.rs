//! DataFusion merges two IN lists of one operand as if they were sets. That is wrong if an item is NULL
//! or not constant, and an empty result is false even for a NULL operand. It also takes
//! `x = a AND x != b` for `x = a` if the literals differ only in metadata or in the sign of zero. So of
//! two tests that it might merge so, the second is hidden in a call while the plan is optimized.

use datafusion::common::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use trawl_functions::Planner as Functions;

use super::common_type::is_constant;
use super::hidden::hide;

/// An operand, and whether it is to be in a list or not in it.
type Test = (Expr, bool);

pub(super) fn hide_clashes(functions: &Functions, expr: &mut Expr) -> Result<()> {
    if is_junction(expr) || matches!(expr, Expr::Not(_)) {
        walk(functions, expr, true, &[])?;
    }
    Ok(())
}

/// Hides the tests of `expr` that are among `clashing`, and returns the others. It `is_positive`
/// under an even number of NOTs.
fn walk(
    functions: &Functions,
    expr: &mut Expr,
    is_positive: bool,
    clashing: &[Test],
) -> Result<Vec<Test>> {
    let (operand, is_in) = match expr {
        Expr::Not(inner) => return walk(functions, inner, !is_positive, clashing),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match *op {
            Operator::And | Operator::Or => {
                let is_or = (*op == Operator::Or) == is_positive;
                let mut tests = walk(functions, left, is_positive, clashing)?;
                // Only `IN … OR IN …` and `NOT IN … AND NOT IN …` are merged rightly.
                let mut clashing = clashing.to_vec();
                for (operand, is_in) in &tests {
                    clashing.push((operand.clone(), !is_or));
                    clashing.extend((*is_in != is_or).then(|| (operand.clone(), is_or)));
                }
                let mut more = walk(functions, right, is_positive, &clashing)?;
                more.retain(|test| !tests.contains(test));
                tests.extend(more);
                return Ok(tests);
            }
            Operator::Eq | Operator::NotEq => {
                let is_in = (*op == Operator::Eq) == is_positive;
                match (is_constant(left), is_constant(right)) {
                    (false, true) => (uncast(left), is_in),
                    (true, false) => (uncast(right), is_in),
                    _ => return Ok(Vec::new()),
                }
            }
            _ => return Ok(Vec::new()),
        },
        Expr::InList(list) => (uncast(&list.expr), list.negated != is_positive),
        _ => return Ok(Vec::new()),
    };
    let test = (operand.clone(), is_in);
    if !clashing.contains(&test) {
        return Ok(vec![test]);
    }
    hide(functions, expr)?;
    Ok(Vec::new())
}

fn uncast(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast(cast) => uncast(&cast.expr),
        other => other,
    }
}

pub(super) fn is_junction(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(it) if it.op.is_logic_operator())
}
