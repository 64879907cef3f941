//! Refuses a short statement that would take for ever to plan.
//!
//! DataFusion copies a CTE for each use and a column's expression for each mention, and it copies or
//! revisits the operands of some expressions. Nested, each of those doubles the work at every level.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result as PlanResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self as planned, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName, Query, Visit, Visitor,
};

use crate::error::external;
use crate::statement::called;
use crate::{Error, Result};

/// How many terms a statement may gain by being written out.
pub(super) const MAX_TERMS: usize = 200_000;
/// So that a long list may stand inside a few such levels.
const COPIES_OF_EACH_TERM: usize = 64;
/// Planning a query costs about as much as planning this many terms.
pub(super) const TERMS_OF_A_QUERY: usize = 20;

pub(super) fn too_large() -> Error {
    Error::invalid(format!(
        "the statement is too large, over the limit of {MAX_TERMS} terms once its aliases, CTEs \
         and nested expressions are written out; a temporary table can hold a step of it"
    ))
}

fn check(written_out: usize, terms: usize) -> Result<()> {
    match written_out <= MAX_TERMS + COPIES_OF_EACH_TERM * terms {
        true => Ok(()),
        false => Err(too_large()),
    }
}

/// For CTEs and nested expressions. The names of `query` are resolved.
pub(super) fn check_text(query: &Query, state: &SessionState) -> Result<()> {
    let mut scale = Scale {
        state,
        open: Vec::new(),
        cte_names: HashMap::new(),
        cte_weights: HashMap::new(),
        terms: 0,
        heaviest: 0,
    };
    let ControlFlow::Continue(()) = query.visit(&mut scale);
    check(scale.heaviest, scale.terms)
}

struct Scale<'a> {
    state: &'a SessionState,
    /// For each node that the visit is inside, the weights of its parts so far.
    open: Vec<Vec<usize>>,
    cte_names: HashMap<*const Query, String>,
    cte_weights: HashMap<String, usize>,
    terms: usize,
    heaviest: usize,
}

impl Scale<'_> {
    /// A function that is called by another name than its own is labelled with the text of the call.
    fn is_labelled(&self, expr: &Expr) -> bool {
        let Expr::Function(call) = expr else {
            return false;
        };
        let name = call.name.to_string().to_lowercase();
        (self.state.scalar_functions().get(&name)).is_some_and(|function| function.name() != name)
    }

    fn close(&mut self, own: usize, copies: impl Fn(usize) -> usize) -> usize {
        let parts = self.open.pop().unwrap_or_default().into_iter().enumerate();
        let weight = parts.fold(own, |sum, (at, part)| {
            sum.saturating_add(part.saturating_mul(copies(at)))
        });
        self.terms += own;
        self.heaviest = self.heaviest.max(weight);
        weight
    }

    fn add(&mut self, weight: usize) {
        if let Some(parts) = self.open.last_mut() {
            parts.push(weight);
        }
    }
}

impl Visitor for Scale<'_> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let name = cte.alias.name.value.clone();
            self.cte_names.insert(std::ptr::from_ref(&*cte.query), name);
        }
        self.open.push(Vec::new());
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        let weight = self.close(TERMS_OF_A_QUERY, |_| 1);
        if let Some(name) = self.cte_names.remove(&std::ptr::from_ref(query)) {
            self.cte_weights.insert(name, weight);
        } else {
            self.add(weight);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, relation: &ObjectName) -> ControlFlow<Infallible> {
        let name = relation.0.last().and_then(|part| part.as_ident());
        let weight = name.and_then(|name| self.cte_weights.get(&name.value).copied());
        self.add(weight.unwrap_or(0));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<Infallible> {
        self.open.push(Vec::new());
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        let least = 1 + usize::from(self.is_labelled(expr));
        let weight = self.close(1, |part| copies(expr, part).max(least));
        self.add(weight);
        ControlFlow::Continue(())
    }
}

/// How often planning goes through one part of `expr`, as measured. Parts count in written order.
fn copies(expr: &Expr, part: usize) -> usize {
    let twice_if = |is_repeated: bool| 1 + usize::from(is_repeated);
    match expr {
        Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } | Expr::Lambda(_) => 2,
        Expr::AnyOp { .. } | Expr::AllOp { .. } => 5,
        Expr::Cube(sets) => 1 << sets.len().min(32),
        Expr::Between { .. } => twice_if(part == 0),
        Expr::Cast { expr, .. } => twice_if(is_operation(expr)),
        Expr::Case {
            operand: None,
            else_result: None,
            ..
        } => twice_if(part.is_multiple_of(2)),
        Expr::Function(call) => {
            let FunctionArguments::List(list) = &call.args else {
                return 1;
            };
            let argument = |at: usize| match list.args.get(at) {
                Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))) => Some(argument),
                _ => None,
            };
            let is = |name| called(expr, name).is_some();
            twice_if(match is_coalesce(expr) {
                true => part + 1 < list.args.len() && !argument(part).is_some_and(is_coalesce),
                false => {
                    is("map")
                        || (is("nvl") && part == 0)
                        || matches!(argument(1), Some(Expr::Lambda(_)))
                }
            })
        }
        _ => 1,
    }
}

fn is_coalesce(expr: &Expr) -> bool {
    called(expr, "coalesce").is_some()
}

fn is_operation(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_operation(inner),
        Expr::Cast { .. } | Expr::Function(_) | Expr::Case { .. } => false,
        _ => true,
    }
}

/// For conditions and sort keys, which move down through columns computed from computed columns.
pub(super) fn check_plan(plan: &LogicalPlan) -> PlanResult<()> {
    computed_columns(plan, &mut 0).map(drop)
}

/// The terms of each computed column of `plan`, were the projections beneath it merged.
fn computed_columns<'a>(
    plan: &'a LogicalPlan,
    terms: &mut usize,
) -> PlanResult<HashMap<&'a str, usize>> {
    let mut below = HashMap::new();
    for input in plan.inputs() {
        for (name, weight) in computed_columns(input, terms)? {
            let known = below.entry(name).or_insert(weight);
            *known = weight.max(*known);
        }
    }
    plan.apply_subqueries(|subquery| {
        computed_columns(subquery, terms).map(|_| TreeNodeRecursion::Continue)
    })?;
    match plan {
        LogicalPlan::Projection(projection) => {
            let mut computed = HashMap::new();
            for (expr, field) in projection.expr.iter().zip(projection.schema.fields()) {
                let weight = weigh(expr, &below, terms)?;
                computed.extend((weight > 1).then_some((field.name().as_str(), weight)));
            }
            return Ok(computed);
        }
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::Sort(_) => {
            plan.apply_expressions(|expr| {
                check(weigh(expr, &below, terms)?, *terms).map_err(external)?;
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        _ => {}
    }
    Ok(below)
}

fn weigh(
    expr: &planned::Expr,
    columns: &HashMap<&str, usize>,
    terms: &mut usize,
) -> PlanResult<usize> {
    let mut weight: usize = 0;
    expr.apply(|term| {
        *terms += 1;
        weight = weight.saturating_add(match term {
            planned::Expr::Alias(_) => 0,
            planned::Expr::Column(column) => columns.get(column.name()).copied().unwrap_or(1),
            _ => 1,
        });
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(weight)
}
