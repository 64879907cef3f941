//! A recursive CTE fails if its step may give NULL in a column that was planned without. A `count`
//! in a subquery becomes such a column when the optimizer joins it.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::LogicalPlan;

pub(super) fn admit_nulls(plan: LogicalPlan) -> Result<LogicalPlan> {
    let admitted = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::RecursiveQuery(mut query) = node else {
            return Ok(Transformed::no(node));
        };
        let fields = (query.schema.iter())
            .map(|(table, field)| (table.cloned(), (**field).clone().with_nullable(true).into()));
        let schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
        query.schema = Arc::new(schema);
        Ok(Transformed::yes(LogicalPlan::RecursiveQuery(query)))
    });
    admitted.data()
}
