//! `ANY` and `ALL` of a list. To DuckDB a NULL list is an empty one, and `= ANY` is `IN`.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, UnaryOperator, visit_expressions_mut,
};

use crate::statement::{call, take};

fn opposite(comparison: &BinaryOperator) -> Option<BinaryOperator> {
    Some(match comparison {
        BinaryOperator::NotEq => BinaryOperator::Eq,
        BinaryOperator::Lt => BinaryOperator::GtEq,
        BinaryOperator::LtEq => BinaryOperator::Gt,
        BinaryOperator::Gt => BinaryOperator::LtEq,
        BinaryOperator::GtEq => BinaryOperator::Lt,
        _ => return None,
    })
}

pub(super) fn rewrite(query: &mut Query) {
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions_mut(query, |expr| {
        match expr {
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. }
                if matches!(**right, Expr::Subquery(_)) => {}
            Expr::AnyOp {
                left,
                compare_op: BinaryOperator::Eq,
                right,
                ..
            } => *expr = call("#equals_any", [take(right), take(left)]),
            // DataFusion's ANY overlooks NULL elements, but its ALL does not.
            Expr::AnyOp {
                left,
                compare_op,
                right,
                ..
            } => {
                if let Some(compare_op) = opposite(compare_op) {
                    let none = Expr::AllOp {
                        left: Box::new(take(left)),
                        compare_op,
                        right: Box::new(call("list_concat", [take(right)])),
                    };
                    *expr = Expr::UnaryOp {
                        op: UnaryOperator::Not,
                        expr: Box::new(none),
                    };
                }
            }
            Expr::AllOp { right, .. } => {
                **right = call("list_concat", [take(right)]);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
}
