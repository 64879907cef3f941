//! DataFusion computes a CTE again for each use. Where that could give other rows, as with `random()`,
//! ties in an order or the rounding of a sum, all uses are given one result.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, Extension, LogicalPlan, LogicalPlanBuilder,
    UserDefinedLogicalNodeCore,
};

/// Unless they are of floats, these give the same in any order of the rows.
const EXACT: [&str; 7] = [
    "avg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "sum",
];

/// Of those with one `id`, only one is run.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct Shared {
    pub id: u64,
    input: LogicalPlan,
}

/// For a plan as it is translated, in which the uses of a CTE still point to one plan.
pub(super) fn ctes(plan: LogicalPlan) -> Result<LogicalPlan> {
    // Each is held, so that no other comes to have its address.
    let mut uses = HashMap::new();
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::SubqueryAlias(alias) = node else {
            return Ok(TreeNodeRecursion::Continue);
        };
        let (_, count) =
            (uses.entry(Arc::as_ptr(&alias.input))).or_insert((alias.input.clone(), 0));
        *count += 1;
        Ok(match count {
            1 => TreeNodeRecursion::Continue,
            _ => TreeNodeRecursion::Jump,
        })
    })?;
    let mut ids = HashMap::new();
    for (address, (query, count)) in &uses {
        if *count > 1 && may_differ(query)? {
            ids.insert(*address, next_id());
        }
    }
    if ids.is_empty() {
        return Ok(plan);
    }
    let shared = plan.transform_down_with_subqueries(|mut node| {
        if let LogicalPlan::SubqueryAlias(alias) = &mut node
            && let Some(id) = ids.get(&Arc::as_ptr(&alias.input))
        {
            alias.input = Arc::new(share((*alias.input).clone(), *id)?);
        }
        Ok(Transformed::yes(node))
    });
    shared.data()
}

/// `plan`, in a form whose copies all give the same rows.
pub(super) fn repeatable(plan: LogicalPlan) -> Result<LogicalPlan> {
    match may_differ(&plan)? {
        true => share(plan, next_id()),
        false => Ok(plan),
    }
}

pub(crate) fn is_in(plan: &LogicalPlan) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| match node {
        LogicalPlan::Extension(_) => Ok(TreeNodeRecursion::Stop),
        _ => Ok(TreeNodeRecursion::Continue),
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// One use's condition that names no column would be moved into it, but none passes a limit.
fn share(input: LogicalPlan, id: u64) -> Result<LogicalPlan> {
    let node = Arc::new(Shared { id, input });
    let shared = LogicalPlanBuilder::from(LogicalPlan::Extension(Extension { node }));
    shared.limit(0, Some(usize::MAX / 4))?.build()
}

fn may_differ(plan: &LogicalPlan) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| {
        let differs = match node {
            LogicalPlan::Limit(limit) if matches!(*limit.input, LogicalPlan::Extension(_)) => {
                return Ok(TreeNodeRecursion::Jump);
            }
            LogicalPlan::Limit(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Distinct(Distinct::On(_)) => true,
            LogicalPlan::Aggregate(it) => {
                !(it.aggr_expr.iter()).all(|call| is_exact(call, it.input.schema()))
            }
            _ => false,
        };
        let stop_if = |is_found| match is_found {
            true => Ok(TreeNodeRecursion::Stop),
            false => Ok(TreeNodeRecursion::Continue),
        };
        match differs {
            true => stop_if(true),
            false => node.apply_expressions(|expr| stop_if(expr.is_volatile())),
        }
    });
    Ok(search? == TreeNodeRecursion::Stop)
}

fn is_exact(call: &Expr, schema: &DFSchema) -> bool {
    let is_whole = |arg: &Expr| arg.get_type(schema).is_ok_and(|it| !it.is_floating());
    match call {
        Expr::Alias(alias) => is_exact(&alias.expr, schema),
        Expr::AggregateFunction(call) => match call.func.name() {
            "count" | "max" | "min" => true,
            name => EXACT.contains(&name) && call.params.args.iter().all(is_whole),
        },
        _ => false,
    }
}

impl UserDefinedLogicalNodeCore for Shared {
    fn name(&self) -> &str {
        "Shared"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Shared")
    }

    /// It takes no further column. The optimizer offers those for one use's struct fields, and then
    /// computes them above.
    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let width = self.schema().fields().len();
        let input = inputs.pop_if(|input| input.schema().fields().len() == width);
        let input = input.unwrap_or_else(|| self.input.clone());
        Ok(Self { input, id: self.id })
    }

    /// With `None`, the tables beneath would be read with all their columns.
    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }
}
