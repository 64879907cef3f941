//! Subqueries that use the columns of a query around them, and lateral tables.
//!
//! DataFusion moves such a subquery's conditions up into a join, through any operator. That is right
//! only for the forms that `plain` knows. Any other is computed once for each distinct set of outer
//! values (`domain`), and joined to the outer rows by those. `outer` finds the outer columns.

mod domain;
mod outer;
mod plain;
mod twins;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, not_impl_err};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Expr, Join, JoinType, LogicalPlan, Subquery, WindowFrame, lit, when,
};
use trawl_functions::Planner as Functions;

use self::domain::{Domain, Keyed, Tally};
use super::build::{columns, exprs, filtered, joined, project, same, windowed};
use super::shared;
use crate::statement::depth;

const SEVERAL_ROWS: &str = "a subquery that is used as a value gave more than one row";

pub(super) fn untangle(plan: LogicalPlan, functions: &Functions) -> Result<LogicalPlan> {
    let tally = &Tally::default();
    Untangler { functions, tally }.plan(plan)
}

#[derive(Clone, Copy)]
struct Untangler<'a> {
    functions: &'a Functions,
    tally: &'a Tally,
}

impl Untangler<'_> {
    /// From the top, so that a subquery is left only with the columns of the query next around it.
    fn plan(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        depth::with_stack(depth::HEAVY, || {
            let table = |input| match self.plan(input)? {
                LogicalPlan::Subquery(lateral) if lateral.outer_ref_columns.is_empty() => {
                    Ok(Transformed::yes(Arc::unwrap_or_clone(lateral.subquery)))
                }
                other => Ok(Transformed::yes(other)),
            };
            let plan = self.node(plan)?.map_children(table)?.data;
            let plan = plan.map_subqueries(|subquery| self.plan(subquery).map(Transformed::yes));
            let mut plan = plan?.data;
            if let LogicalPlan::Subquery(subquery) = &mut plan {
                subquery.outer_ref_columns = subquery.subquery.all_out_ref_exprs();
            }
            Ok(plan)
        })
    }

    fn node(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let needs_us = plain::lacks_in(&plan)?;
        match plan {
            LogicalPlan::Join(join) if outer::is_lateral(&join)? => self.lateral(join),
            // Its condition may then use both sides.
            LogicalPlan::Join(mut join) if needs_us && join.join_type == JoinType::Inner => {
                let condition = join.filter.take().unwrap_or(lit(true));
                self.with_subqueries(filtered(LogicalPlan::Join(join), condition)?)
            }
            _ if needs_us => self.with_subqueries(plan),
            _ => Ok(plan),
        }
    }

    fn lateral(self, join: Join) -> Result<LogicalPlan> {
        use JoinType::*;
        if plain::is_step_of_recursion(&join)? {
            return Ok(LogicalPlan::Join(join));
        }
        if !matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti) {
            return not_impl_err!(
                "a right or full join to a table that uses the columns before it"
            );
        }
        if !(outer::columns(&join.right)?.iter()).all(|it| join.left.schema().has_column(it)) {
            return not_impl_err!("here, a table that uses these outer columns");
        }
        let left = shared::repeatable(Arc::unwrap_or_clone(join.left))?;
        let domain = Domain::new(&left, &join.right, self)?;
        let right = domain.beneath(&join.right)?;
        let condition = same(&domain.keys()?, &right.keys).into_iter();
        let condition = condition.chain(join.filter).reduce(Expr::and);
        let both = joined(left, right.rows, join.join_type, condition)?;
        project(both, columns(&join.schema))
    }

    fn with_subqueries(self, mut plan: LogicalPlan) -> Result<LogicalPlan> {
        let (schema, takes_values) = (plan.schema().clone(), plain::takes_values(&plan));
        keep_outer_columns(&mut plan)?;
        let names = NamePreserver::new(&plan);
        // Each input, and the same with the values of the subqueries that use it.
        let inputs = (plan.inputs().into_iter()).map(|input| (input.clone(), None));
        let mut inputs: Vec<(_, Option<LogicalPlan>)> = inputs.collect();
        let mut replace = |mut part: Expr| {
            let is_value = matches!(part, Expr::ScalarSubquery(_));
            let is_lacking = plain::is_lacking(&part, takes_values)?;
            let Some(subquery) = outer::subquery_mut(&mut part).filter(|_| is_lacking) else {
                return Ok(Transformed::no(part));
            };
            let used = outer::columns(&subquery.subquery)?;
            let has_all = |rows: &LogicalPlan| used.iter().all(|it| rows.schema().has_column(it));
            let Some((rows, with_values)) = inputs.iter_mut().find(|it| has_all(&it.0)) else {
                return not_impl_err!("here, a subquery that uses these outer columns");
            };
            if with_values.is_none() {
                *rows = shared::repeatable(rows.clone())?;
            }
            let with_values = with_values.get_or_insert_with(|| rows.clone());
            if !is_value {
                self.make_plain(rows, subquery)?;
                return Ok(Transformed::yes(part));
            }
            let (values, condition, name) = self.values(rows, &subquery.subquery)?;
            *with_values = joined(with_values.clone(), values, JoinType::Left, condition)?;
            Ok(Transformed::yes(Expr::Column(name)))
        };
        let plan = outer::map_named(plan, &names, |expr| expr.transform_up(&mut replace).data())?;
        let mut inputs = inputs.into_iter().map(|(_, with_values)| with_values);
        let plan =
            plan.map_children(|own| Ok(Transformed::yes(inputs.next().flatten().unwrap_or(own))));
        let plan = plan?.data.recompute_schema()?;
        match plan.schema().fields().len() == schema.fields().len() {
            true => Ok(plan),
            false => project(plan, columns(&schema)),
        }
    }

    /// A table of the values of `query`, how it is joined to `rows`, and the column of the value.
    fn values(
        self,
        rows: &LogicalPlan,
        query: &LogicalPlan,
    ) -> Result<(LogicalPlan, Option<Expr>, Column)> {
        let Ok([value]) = <[Column; 1]>::try_from(query.schema().columns()) else {
            return not_impl_err!("a subquery of several columns as a value");
        };
        let domain = Domain::new(rows, query, self)?;
        let Keyed { mut rows, keys } = domain.beneath(query)?;
        if query.max_rows().is_none_or(|most| most > 1) {
            let count = self.tally.column();
            let window = (
                count_udaf().into(),
                vec![lit(1_i64)],
                WindowFrame::new(None),
            );
            let counted = windowed(rows, window, &keys, Vec::new(), &count)?;
            let failure = self.functions.call("error", vec![lit(SEVERAL_ROWS)])?;
            let check = when(Expr::Column(count).gt(lit(1_i64)), failure).otherwise(lit(true))?;
            rows = filtered(counted, check)?;
        }
        let mut shown = keys;
        shown.push(value);
        let Keyed { rows, mut keys } = self.tally.renamed(rows, exprs(&shown))?;
        let name = keys.remove(keys.len() - 1);
        Ok((rows, same(&domain.keys()?, &keys), name))
    }

    /// For IN, EXISTS, ANY and ALL. All that is left of the correlation is one filter at the top.
    fn make_plain(self, rows: &LogicalPlan, subquery: &mut Subquery) -> Result<()> {
        let domain = Domain::new(rows, &subquery.subquery, self)?;
        let all = domain.beneath(&subquery.subquery)?;
        let keys = domain.keys_from(|column| outer::reference(column, rows.schema()))?;
        let condition = same(&keys, &all.keys).unwrap_or(lit(true));
        let matching = filtered(all.rows, condition)?;
        // Under an OR, DataFusion would select a column twice if it were named after a call.
        let shown = self
            .tally
            .renamed(matching, columns(subquery.subquery.schema()))?;
        subquery.subquery = shown.rows.into();
        subquery.outer_ref_columns = subquery.subquery.all_out_ref_exprs();
        Ok(())
    }
}

/// A sort stands above the select list, which may have left out what its subqueries use.
fn keep_outer_columns(plan: &mut LogicalPlan) -> Result<()> {
    let lacking = outer::of_subqueries(plan)?.into_iter();
    if let LogicalPlan::Sort(sort) = plan
        && let LogicalPlan::Projection(selected) = &*sort.input
    {
        let lacking = lacking.filter(|it| selected.input.schema().has_column(it));
        let all = selected
            .expr
            .iter()
            .cloned()
            .chain(lacking.map(Expr::Column));
        sort.input = project((*selected.input).clone(), all)?.into();
    }
    Ok(())
}
