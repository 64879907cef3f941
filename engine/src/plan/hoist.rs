//! DataFusion turns a correlated subquery into a join only in a projection or a filter, so one in an
//! aggregate's argument or a group's key is computed in a projection beneath.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder};

pub(super) fn out_of_aggregates(plan: LogicalPlan) -> Result<LogicalPlan> {
    let hoisted = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Aggregate(aggregate) = &node else {
            return Ok(Transformed::no(node));
        };
        let (names, mut subqueries) = (NamePreserver::new(&node), Vec::new());
        let mut hoist = |exprs: &[Expr]| -> Result<Vec<Expr>> {
            let one = |expr: &Expr| {
                let replaced = expr.clone().transform(|part| match &part {
                    Expr::ScalarSubquery(subquery) if !subquery.outer_ref_columns.is_empty() => {
                        let name = format!("#subquery_{}", subqueries.len());
                        subqueries.push(part.alias(&name));
                        Ok(Transformed::yes(Expr::Column(Column::new_unqualified(
                            name,
                        ))))
                    }
                    _ => Ok(Transformed::no(part)),
                })?;
                Ok(names.save(expr).restore(replaced.data))
            };
            exprs.iter().map(one).collect()
        };
        let (keys, aggregates) = (hoist(&aggregate.group_expr)?, hoist(&aggregate.aggr_expr)?);
        if subqueries.is_empty() {
            return Ok(Transformed::no(node));
        }
        let columns = aggregate
            .input
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column);
        let input = LogicalPlanBuilder::from(aggregate.input.clone());
        let input = input.project(columns.chain(subqueries))?.build()?;
        let aggregate = Aggregate::try_new(input.into(), keys, aggregates)?;
        Ok(Transformed::yes(LogicalPlan::Aggregate(aggregate)))
    })?;
    Ok(hoisted.data)
}
