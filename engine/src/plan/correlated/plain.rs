//! The correlated subqueries that DataFusion joins rightly, and without reading the outer rows twice:
//! a filter on a table under IN or EXISTS, and one aggregate of the rows that equal outer values.

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, Filter, Join, LogicalPlan, Operator};

use super::outer;

/// Whether DataFusion joins a subquery that is used as a value in this operator.
pub(super) fn takes_values(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Filter(_))
}

/// Whether an expression of `plan` holds a subquery that [`is_lacking`].
pub(super) fn lacks_in(plan: &LogicalPlan) -> Result<bool> {
    has(plan, |part| is_lacking(part, takes_values(plan)))
}

fn has(plan: &LogicalPlan, test: impl Fn(&Expr) -> Result<bool>) -> Result<bool> {
    let search = plan.apply_expressions(|expr| match expr.exists(&test)? {
        true => Ok(TreeNodeRecursion::Stop),
        false => Ok(TreeNodeRecursion::Continue),
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

/// Whether `expr` is a correlated subquery of another form.
pub(super) fn is_lacking(expr: &Expr, takes_values: bool) -> Result<bool> {
    let query = match outer::subquery_of(expr) {
        Some(subquery) if !outer::columns(&subquery.subquery)?.is_empty() => &*subquery.subquery,
        _ => return Ok(false),
    };
    Ok(!match (expr, query) {
        (Expr::ScalarSubquery(_), _) => takes_values && is_aggregate_of_equals(query)?,
        (Expr::Exists(_), LogicalPlan::Limit(limit))
            if limit.skip.is_none()
                && matches!(limit.get_fetch_type()?, FetchType::Literal(Some(1..))) =>
        {
            only_filter(&limit.input)?.is_some()
        }
        _ => only_filter(query)?.is_some(),
    })
}

/// Whether a lateral table only filters, and is joined to a recursive CTE's rows, which can be read once.
pub(super) fn is_step_of_recursion(join: &Join) -> Result<bool> {
    let is_recursive = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source).is_ok_and(|table| table.is::<CteWorkTable>())))
    };
    Ok(match (&*join.right, &join.right.inputs()[..]) {
        (LogicalPlan::SubqueryAlias(_), [LogicalPlan::Subquery(lateral)]) => {
            join.left.exists(is_recursive)? && only_filter(&lateral.subquery)?.is_some()
        }
        _ => false,
    })
}

fn has_own_columns_only(plan: &LogicalPlan) -> Result<bool> {
    let is_foreign = |part: &Expr| {
        Ok(matches!(part, Expr::OuterReferenceColumn(..)) || outer::subquery_of(part).is_some())
    };
    Ok(!has(plan, is_foreign)?)
}

fn under_projections(mut plan: &LogicalPlan) -> Result<&LogicalPlan> {
    while let LogicalPlan::Projection(projection) = plan
        && has_own_columns_only(plan)?
    {
        plan = &projection.input;
    }
    Ok(plan)
}

/// The filter that `plan` projects, if nothing else uses an outer column.
fn only_filter(plan: &LogicalPlan) -> Result<Option<&Filter>> {
    Ok(match under_projections(plan)? {
        node @ LogicalPlan::Filter(filter)
            if outer::of_subqueries(node)?.is_empty()
                && outer::columns(&filter.input)?.is_empty() =>
        {
            Some(filter)
        }
        _ => None,
    })
}

fn is_aggregate_of_equals(plan: &LogicalPlan) -> Result<bool> {
    let filter = match under_projections(plan)? {
        node @ LogicalPlan::Aggregate(aggregate)
            if aggregate.group_expr.is_empty() && has_own_columns_only(node)? =>
        {
            only_filter(&aggregate.input)?
        }
        _ => None,
    };
    let is_key = |own: &Expr, other: &Expr| {
        own.any_column_refs() && !own.contains_outer() && !other.any_column_refs()
    };
    let is_joinable = |test: &Expr| match test {
        _ if !test.contains_outer() => true,
        _ if (test.exists(|it| Ok(outer::subquery_of(it).is_some()))).unwrap_or(true) => false,
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            *op == Operator::Eq && (is_key(left, right) || is_key(right, left))
        }
        _ => false,
    };
    Ok(filter.is_some_and(|it| (split_conjunction(&it.predicate).into_iter()).all(is_joinable)))
}
