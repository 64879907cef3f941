//! `FROM t, unnest(t.list)` and `FROM t, (SELECT t.a + 1)`. DataFusion cannot run a join whose right
//! side is made from the left's row, so that side's steps are done on top of the left instead.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Unnest};

pub(super) fn flatten(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut steps = 0;
    let flattened = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Join(join) = &node else {
            return Ok(Transformed::no(node));
        };
        if join.join_type != JoinType::Inner || !join.on.is_empty() || !is_lateral(&join.right) {
            return Ok(Transformed::no(node));
        }
        let (plan, made) = replant(&join.right, &join.left, &mut steps)?;
        let right =
            (made.into_iter().zip(join.right.schema().iter())).map(|(column, (table, field))| {
                Expr::Column(column).alias_qualified(table.cloned(), field.name())
            });
        let mut plan = plan.project(columns(&join.left).chain(right))?;
        if let Some(condition) = &join.filter {
            plan = plan.filter(condition.clone())?;
        }
        plan.build().map(Transformed::yes)
    })?;
    Ok(flattened.data)
}

/// Whether `plan` uses outer columns, and reads no table.
fn is_lateral(mut plan: &LogicalPlan) -> bool {
    let mut is_correlated = false;
    loop {
        is_correlated |= plan.contains_outer_reference();
        plan = match plan {
            LogicalPlan::EmptyRelation(empty) => return is_correlated && empty.produce_one_row,
            LogicalPlan::Subquery(subquery) => &subquery.subquery,
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::Filter(filter) => &filter.input,
            LogicalPlan::Unnest(unnest) if is_of_lists(unnest) => &unnest.input,
            _ => return false,
        };
    }
}

fn columns(plan: &LogicalPlan) -> impl Iterator<Item = Expr> + use<> {
    plan.schema().columns().into_iter().map(Expr::Column)
}

/// `right` with `left` in place of its one empty row, and what the columns of `right` are now called.
fn replant(
    right: &LogicalPlan,
    left: &LogicalPlan,
    steps: &mut usize,
) -> Result<(LogicalPlanBuilder, Vec<Column>)> {
    let input = match right {
        LogicalPlan::Subquery(subquery) => Some(&*subquery.subquery),
        _ => right.inputs().pop(),
    };
    let Some(input) = input else {
        return Ok((left.clone().into(), Vec::new()));
    };
    let (plan, made) = replant(input, left, steps)?;
    let rebase = |expr: &Expr| rebase(expr.clone(), input.schema(), &made, left.schema());
    match right {
        LogicalPlan::Projection(projection) => {
            *steps += 1;
            let names = (0..projection.expr.len()).map(|at| format!("#lateral_{steps}_{at}"));
            let exprs = (projection.expr.iter().zip(names.clone()))
                .map(|(expr, name)| Ok(rebase(expr)?.unalias().alias(name)));
            let exprs = exprs.collect::<Result<Vec<_>>>()?;
            let plan = plan.project(columns(left).chain(exprs))?;
            Ok((plan, names.map(Column::new_unqualified).collect()))
        }
        LogicalPlan::Filter(filter) => Ok((plan.filter(rebase(&filter.predicate)?)?, made)),
        LogicalPlan::Unnest(unnest) => {
            let renamed =
                |column: &Column| Ok(made[input.schema().index_of_column(column)?].clone());
            let lists = unnest
                .exec_columns
                .iter()
                .map(renamed)
                .collect::<Result<_>>()?;
            let mut options = unnest.options.clone();
            options.recursions.clear();
            Ok((plan.unnest_columns_with_options(lists, options)?, made))
        }
        _ => Ok((plan, made)),
    }
}

fn rebase(expr: Expr, input: &DFSchema, made: &[Column], left: &DFSchema) -> Result<Expr> {
    let rebased = expr.transform(|expr| {
        Ok(match expr {
            Expr::Column(column) => {
                Transformed::yes(Expr::Column(made[input.index_of_column(&column)?].clone()))
            }
            Expr::OuterReferenceColumn(_, column) if left.has_column(&column) => {
                Transformed::yes(Expr::Column(column))
            }
            other => Transformed::no(other),
        })
    })?;
    Ok(rebased.data)
}

/// Whether it takes one level off each of some lists, and so keeps its input's columns in place.
fn is_of_lists(unnest: &Unnest) -> bool {
    unnest.struct_type_columns.is_empty()
        && unnest.list_type_columns.len() == unnest.exec_columns.len()
        && (unnest.list_type_columns.iter()).all(|(_, list)| list.depth == 1)
}
