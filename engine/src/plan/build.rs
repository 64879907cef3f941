//! Makes pieces of logical plan. DataFusion's builder would rename and requalify their columns.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinConstraint, NullEquality, Result};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, Filter, Join, JoinType, LogicalPlan, Operator, Projection, SortExpr, Window, WindowFrame,
    WindowFunctionDefinition, binary_expr,
};

/// The result keeps the name of `expr`.
pub(super) fn change_calls(expr: Expr, change: impl Fn(&mut Expr)) -> Result<Expr> {
    let (table, name) = expr.qualified_name();
    let changed = expr.unalias().transform_up(|mut part| {
        change(&mut part);
        Ok(Transformed::yes(part))
    });
    Ok(changed.data()?.alias_qualified(table, name))
}

pub(super) fn exprs(columns: &[Column]) -> impl Iterator<Item = Expr> {
    columns.iter().cloned().map(Expr::Column)
}

pub(super) fn columns(schema: &DFSchema) -> impl Iterator<Item = Expr> + use<> {
    schema.columns().into_iter().map(Expr::Column)
}

pub(super) fn as_named(
    exprs: impl IntoIterator<Item = Expr>,
    names: Vec<Column>,
) -> impl Iterator<Item = Expr> {
    (exprs.into_iter().zip(names)).map(|(expr, name)| match expr.unalias() {
        Expr::Column(own) if own == name => Expr::Column(own),
        other => other.alias_qualified(name.relation, name.name),
    })
}

/// NULL is a value like any other.
pub(super) fn same(left: &[impl Into<Expr> + Clone], right: &[Column]) -> Option<Expr> {
    let equal = |(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right);
    let left = left.iter().cloned().map(Into::into);
    left.zip(exprs(right)).map(equal).reduce(Expr::and)
}

pub(super) fn project(
    rows: LogicalPlan,
    exprs: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    Projection::try_new(exprs.into_iter().collect(), rows.into()).map(LogicalPlan::Projection)
}

pub(super) fn filtered(rows: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    Filter::try_new(condition, rows.into()).map(LogicalPlan::Filter)
}

pub(super) fn joined(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    condition: Option<Expr>,
) -> Result<LogicalPlan> {
    let (left, right) = (left.into(), right.into());
    let (on, nulls) = (JoinConstraint::On, NullEquality::NullEqualsNothing);
    Join::try_new(left, right, Vec::new(), condition, kind, on, nulls, false).map(LogicalPlan::Join)
}

/// `rows` with a column `name`, which is a function of these arguments over a frame.
pub(super) fn windowed(
    rows: LogicalPlan,
    (function, args, frame): (WindowFunctionDefinition, Vec<Expr>, WindowFrame),
    groups: &[impl Into<Expr> + Clone],
    order: Vec<SortExpr>,
    name: &Column,
) -> Result<LogicalPlan> {
    let mut call = WindowFunction::new(function, args);
    call.params.partition_by = groups.iter().cloned().map(Into::into).collect();
    (call.params.order_by, call.params.window_frame) = (order, frame);
    let call = Expr::from(call).alias(&name.name);
    Window::try_new(vec![call], rows.into()).map(LogicalPlan::Window)
}
