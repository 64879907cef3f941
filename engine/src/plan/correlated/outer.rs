//! Finds and replaces the columns that a plan takes from the queries around it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, NullEquality, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Subquery};

use crate::statement::depth;

/// What takes the place of each outer column.
pub(super) type Replacements = HashMap<Column, Expr>;

pub(super) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}

pub(super) fn subquery_mut(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&mut test.subquery),
        Expr::InSubquery(test) => Some(&mut test.subquery),
        Expr::SetComparison(test) => Some(&mut test.subquery),
        _ => None,
    }
}

/// `column` of `schema`, as a subquery names it.
pub(super) fn reference(column: &Column, schema: &DFSchema) -> Result<Expr> {
    let (_, field) = schema.qualified_field_from_column(column)?;
    Ok(Expr::OuterReferenceColumn(field.clone(), column.clone()))
}

/// Whether the right side of `join` sees `column` of the left. That of INTERSECT or EXCEPT does not.
fn shows(join: &Join, column: &Column) -> bool {
    join.null_equality == NullEquality::NullEqualsNothing && join.left.schema().has_column(column)
}

pub(super) fn is_lateral(join: &Join) -> Result<bool> {
    Ok(columns(&join.right)?.iter().any(|it| shows(join, it)))
}

/// Whether the subqueries in the expressions of `plan` find `column` in its inputs.
fn offers(plan: &LogicalPlan, column: &Column) -> bool {
    (plan.inputs().iter()).any(|input| input.schema().has_column(column))
}

/// All that `plan` takes from outside itself.
pub(super) fn columns(plan: &LogicalPlan) -> Result<BTreeSet<Column>> {
    depth::with_stack(1, || {
        let mut found = of_subqueries(plan)?;
        plan.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part {
                    found.insert(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        for (at, input) in plan.inputs().into_iter().enumerate() {
            let is_outer = |column: &Column| match plan {
                LogicalPlan::Join(join) if at == 1 => !shows(join, column),
                _ => true,
            };
            found.extend(columns(input)?.into_iter().filter(is_outer));
        }
        Ok(found)
    })
}

/// What the subqueries in the expressions of `plan` take from outside it.
pub(super) fn of_subqueries(plan: &LogicalPlan) -> Result<BTreeSet<Column>> {
    let mut found = BTreeSet::new();
    plan.apply_subqueries(|subquery| {
        found.extend((columns(subquery)?.into_iter()).filter(|it| !offers(plan, it)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// Changes each expression of `plan`, which keeps the name that the operators above know it by.
pub(super) fn map_named(
    plan: LogicalPlan,
    names: &NamePreserver,
    mut change: impl FnMut(Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let mut named = |expr| Ok(Transformed::yes(names.save(&expr).restore(change(expr)?)));
    let changed = plan.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut named),
        _ => named(expr),
    });
    changed.data()
}

/// Replaces outer columns in the expressions of `plan` itself by `own`, and in their subqueries by `inner`.
pub(super) fn replace_in_node(
    plan: LogicalPlan,
    own: &Replacements,
    inner: &Replacements,
) -> Result<LogicalPlan> {
    let mut inner = inner.clone();
    inner.retain(|column, _| !offers(&plan, column));
    let replace_part = |mut part: Expr| {
        if let Expr::OuterReferenceColumn(_, column) = &part {
            part = own.get(column).cloned().unwrap_or(part);
        } else if let Some(subquery) = subquery_mut(&mut part) {
            subquery.subquery = Arc::new(replace((*subquery.subquery).clone(), &inner)?);
        }
        Ok(Transformed::yes(part))
    };
    let names = NamePreserver::new(&plan);
    map_named(plan, &names, |expr| expr.transform_up(replace_part).data())
}

/// In the right side of `join`.
pub(super) fn replace_in_right(join: &Join, by: &Replacements) -> Result<LogicalPlan> {
    let mut by = by.clone();
    by.retain(|column, _| !shows(join, column));
    replace((*join.right).clone(), &by)
}

fn replace(plan: LogicalPlan, by: &Replacements) -> Result<LogicalPlan> {
    depth::with_stack(depth::HEAVY, || match replace_in_node(plan, by, by)? {
        LogicalPlan::Join(mut join) => {
            join.right = Arc::new(replace_in_right(&join, by)?);
            join.left = Arc::new(replace((*join.left).clone(), by)?);
            Ok(LogicalPlan::Join(join))
        }
        other => (other.map_children(|input| replace(input, by).map(Transformed::yes))).data(),
    })
}
