//! Syntax that DataFusion would plan as a call of its own function, whatever is registered.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawWindowExpr,
};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::FAMILIES;
use crate::aggregate::macros;
use crate::scalar::{Function, Session};

/// It must be the first expression planner, and an analyzer rule that runs before type coercion.
#[derive(Debug)]
pub struct Planner {
    pub(crate) session: Arc<Session>,
}

impl Planner {
    /// A call of one of this crate's scalar functions.
    pub fn call(&self, name: &'static str, args: Vec<Expr>) -> Result<Expr> {
        let mut definitions = FAMILIES.iter().copied().flatten();
        let definition = (definitions.find(|it| it.names().any(|own| own == name)))
            .ok_or_else(|| internal_datafusion_err!("{name} is not defined"))?;
        Ok(Function::udf(name, definition, &self.session).call(args))
    }
}

impl ExprPlanner for Planner {
    fn plan_extract(&self, args: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        self.call("date_part", args).map(PlannerResult::Planned)
    }

    fn plan_substring(&self, args: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        self.call("substring", args).map(PlannerResult::Planned)
    }

    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let (name, is_reversed) = match expr.op {
            BinaryOperator::StringConcat => ("list_concat_strict", false),
            BinaryOperator::AtArrow => ("list_has_all", false),
            BinaryOperator::ArrowAt => ("list_has_all", true),
            _ => return Ok(PlannerResult::Original(expr)),
        };
        let is_list = |operand: &Expr| {
            operand
                .get_type(schema)
                .as_ref()
                .is_ok_and(DataType::is_list)
        };
        if !(is_list(&expr.right) && is_list(&expr.left)) {
            return Ok(PlannerResult::Original(expr));
        }
        let args = match is_reversed {
            true => vec![expr.right, expr.left],
            false => vec![expr.left, expr.right],
        };
        self.call(name, args).map(PlannerResult::Planned)
    }

    fn plan_aggregate(&self, call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        macros::expand(self, call)
    }

    fn plan_window(&self, call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        macros::expand_window(self, call)
    }
}
