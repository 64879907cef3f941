//! Computes a correlated query for all outer rows at once. The distinct outer values are joined to its
//! tables, and each operator above keeps the rows of different values apart.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::combine_limit;
use datafusion::common::{Column, NullEquality, Result, not_impl_err};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, FetchType, Join, JoinType, Limit, LogicalPlan, LogicalPlanBuilder,
    SkipType, SortExpr, SubqueryAlias, Union, Window, WindowFrame, lit, when,
};
use trawl_functions::Planner as Functions;

use super::Untangler;
use super::outer::{self, Replacements};
use super::twins::Outer;
use crate::error::external;
use crate::plan::build::{
    as_named, change_calls, columns, exprs, filtered, joined, project, same, windowed,
};
use crate::plan::growth::{MAX_TERMS, TERMS_OF_A_QUERY, too_large};
use crate::statement::depth;

/// Of the columns that were named and the operators that were copied, for one statement.
#[derive(Default)]
pub(super) struct Tally {
    columns: Cell<usize>,
    copied: Cell<usize>,
}

impl Tally {
    pub fn column(&self) -> Column {
        let number = self.columns.replace(self.columns.get() + 1);
        Column::new_unqualified(format!("#outer_{number}"))
    }

    /// Only `values` of `rows`, under new names.
    pub fn renamed(
        &self,
        rows: LogicalPlan,
        values: impl IntoIterator<Item = Expr>,
    ) -> Result<Keyed> {
        let values: Vec<_> = values.into_iter().collect();
        let keys: Vec<_> = values.iter().map(|_| self.column()).collect();
        let rows = project(rows, as_named(values, keys.clone()))?;
        Ok(Keyed { rows, keys })
    }

    fn copy(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        plan.apply_with_subqueries(|_| {
            match self.copied.replace(self.copied.get() + 1) < MAX_TERMS / TERMS_OF_A_QUERY {
                true => Ok(TreeNodeRecursion::Continue),
                false => Err(external(too_large())),
            }
        })?;
        Ok(plan.clone())
    }
}

/// The rows of a query for all outer values, and the columns that say which values a row is for.
pub(super) struct Keyed {
    pub rows: LogicalPlan,
    pub keys: Vec<Column>,
}

pub(super) struct Domain<'a> {
    outer: Vec<Outer>,
    /// The distinct values of their keys.
    values: LogicalPlan,
    tally: &'a Tally,
    functions: &'a Functions,
}

impl<'a> Domain<'a> {
    /// Of the outer columns of `query`, which `rows` has.
    pub fn new(rows: &LogicalPlan, query: &LogicalPlan, by: Untangler<'a>) -> Result<Self> {
        let outer = (outer::columns(query)?.into_iter()).map(|it| Outer::new(it, rows.schema()));
        let mut domain = Self {
            outer: outer.collect::<Result<_>>()?,
            values: LogicalPlan::default(),
            tally: by.tally,
            functions: by.functions,
        };
        let keys = by.tally.renamed(rows.clone(), domain.keys()?)?.rows;
        domain.values = LogicalPlan::Distinct(Distinct::All(Arc::new(keys)));
        Ok(domain)
    }

    /// Of an outer row.
    pub fn keys(&self) -> Result<Vec<Expr>> {
        self.keys_from(|column| Ok(column.clone().into()))
    }

    /// The same, with each column as `named` names it.
    pub fn keys_from(&self, named: impl Fn(&Column) -> Result<Expr>) -> Result<Vec<Expr>> {
        let keys = (self.outer.iter()).map(|it| it.keys(named(&it.column)?, self.functions));
        Ok(keys.collect::<Result<Vec<_>>>()?.concat())
    }

    fn values(&self) -> Result<Keyed> {
        (self.tally).renamed(
            self.tally.copy(&self.values)?,
            columns(self.values.schema()),
        )
    }

    fn is_used_by(&self, plan: &LogicalPlan) -> Result<bool> {
        let used = outer::columns(plan)?;
        Ok(self.outer.iter().any(|it| used.contains(&it.column)))
    }

    /// It has the columns of `plan`, and then the keys.
    pub fn beneath(&self, plan: &LogicalPlan) -> Result<Keyed> {
        let Keyed { rows, keys } = depth::with_stack(2 * depth::HEAVY, || self.operator(plan))?;
        let wanted = [plan.schema().columns(), keys.clone()].concat();
        let rows = match rows.schema().columns() == wanted {
            true => rows,
            false => project(rows, exprs(&wanted))?,
        };
        Ok(Keyed { rows, keys })
    }

    fn operator(&self, plan: &LogicalPlan) -> Result<Keyed> {
        let input = match (plan, &plan.inputs()[..]) {
            (LogicalPlan::EmptyRelation(empty), _) if empty.produce_one_row => {
                return self.values();
            }
            _ if !self.is_used_by(plan)? => {
                let Keyed { rows, keys } = self.values()?;
                let rows = joined(plan.clone(), rows, JoinType::Inner, None)?;
                return Ok(Keyed { rows, keys });
            }
            (LogicalPlan::Join(join), _) => return self.join(join),
            (LogicalPlan::Union(union), _) => return self.union(union),
            (LogicalPlan::Limit(limit), _) => return self.limit(limit),
            (LogicalPlan::Aggregate(aggregate), _) => return self.aggregate(aggregate),
            (_, [input]) => *input,
            _ => return not_impl_err!("an outer column in VALUES or in a recursive CTE"),
        };
        let all = self.beneath(input)?;
        let plan = self.rebased(plan, &all)?;
        let Keyed { rows, mut keys } = all;
        let rows = match plan {
            LogicalPlan::Subquery(_) | LogicalPlan::Sort(_) => rows,
            LogicalPlan::Projection(it) => project(rows, it.expr.into_iter().chain(exprs(&keys)))?,
            LogicalPlan::Filter(it) => filtered(rows, it.predicate)?,
            LogicalPlan::SubqueryAlias(it) => {
                (keys.iter_mut()).for_each(|key| key.relation = Some(it.alias.clone()));
                LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(rows.into(), it.alias)?)
            }
            LogicalPlan::Distinct(Distinct::All(_)) => {
                LogicalPlan::Distinct(Distinct::All(rows.into()))
            }
            LogicalPlan::Distinct(Distinct::On(it)) => {
                let order = it.sort_expr.unwrap_or_default();
                let groups = exprs(&keys).chain(it.on_expr).collect();
                let first = self.ranked(rows, groups, order, (0, Some(1)))?;
                let shown = as_named(it.select_expr, it.schema.columns());
                project(first, shown.chain(exprs(&keys)))?
            }
            LogicalPlan::Window(it) => {
                let apart = |call: Expr| {
                    change_calls(call, |call| {
                        if let Expr::WindowFunction(call) = call {
                            call.params.partition_by.splice(..0, exprs(&keys));
                        }
                    })
                };
                let calls = it.window_expr.into_iter().map(apart);
                LogicalPlan::Window(Window::try_new(calls.collect::<Result<_>>()?, rows.into())?)
            }
            LogicalPlan::Unnest(it) => LogicalPlanBuilder::from(rows)
                .unnest_columns_with_options(it.exec_columns, it.options)?
                .build()?,
            _ => return not_impl_err!("an outer column in a CTE that is used twice"),
        };
        Ok(Keyed { rows, keys })
    }

    /// The keys of `all` for the outer columns: as they are, and as a subquery names them.
    fn replacements(&self, all: &Keyed) -> Result<[Replacements; 2]> {
        let of = |keys: Vec<Expr>| -> Result<Replacements> {
            let keys = &mut keys.into_iter();
            let pair = |it: &Outer| Ok((it.column.clone(), it.value(keys)?));
            self.outer.iter().map(pair).collect()
        };
        let references = (all.keys.iter()).map(|key| outer::reference(key, all.rows.schema()));
        let references = references.collect::<Result<_>>()?;
        Ok([of(exprs(&all.keys).collect())?, of(references)?])
    }

    /// `plan` with the keys of `all` in its expressions. Its inputs stay as they are.
    fn rebased(&self, plan: &LogicalPlan, all: &Keyed) -> Result<LogicalPlan> {
        let [own, inner] = self.replacements(all)?;
        outer::replace_in_node(plan.clone(), &own, &inner)
    }

    fn aggregate(&self, aggregate: &Aggregate) -> Result<Keyed> {
        if let [Expr::GroupingSet(_)] = aggregate.group_expr[..] {
            return not_impl_err!("an outer column beneath grouping sets");
        }
        let (mut all, mut is_row) = (self.beneath(&aggregate.input)?, None);
        // Values that have no row still have a result, so each is given one that no call sees.
        if aggregate.group_expr.is_empty() {
            let (Keyed { rows, keys }, mark) = (self.values()?, self.tally.column());
            let marked = columns(all.rows.schema()).chain([lit(true).alias(&mark.name)]);
            let marked = project(all.rows, marked)?;
            let rows = joined(rows, marked, JoinType::Left, same(&keys, &all.keys))?;
            (all, is_row) = (Keyed { rows, keys }, Some(Expr::Column(mark).is_not_null()));
        }
        let plan = self.rebased(&LogicalPlan::Aggregate(aggregate.clone()), &all)?;
        let mut groups = plan.expressions();
        let calls = groups.split_off(aggregate.group_expr.len());
        let of_rows = |call: Expr| {
            change_calls(call, |call| {
                if let Expr::AggregateFunction(call) = call {
                    let own = call.params.filter.take().map(|it| *it);
                    let filters = is_row.iter().cloned().chain(own);
                    call.params.filter = filters.reduce(Expr::and).map(Box::new);
                }
            })
        };
        let calls = calls.into_iter().map(of_rows).collect::<Result<_>>()?;
        groups.extend(exprs(&all.keys));
        let rows = LogicalPlan::Aggregate(Aggregate::try_new(all.rows.into(), groups, calls)?);
        Ok(Keyed { rows, ..all })
    }

    fn limit(&self, limit: &Limit) -> Result<Keyed> {
        let (skip, fetch) = bounds(limit)?;
        let (all, order) = match &*limit.input {
            // It moves down to the sort, whose keys need not be selected.
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
                let lowered = (*limit.input).clone().map_children(|input| {
                    let (input, limit) = (Arc::new(input), limit.clone());
                    Ok(Transformed::yes(LogicalPlan::Limit(Limit {
                        input,
                        ..limit
                    })))
                });
                return self.beneath(&lowered?.data);
            }
            LogicalPlan::Limit(inner) => {
                let (inner_skip, inner_fetch) = bounds(inner)?;
                let (skip, fetch) = combine_limit(skip, fetch, inner_skip, inner_fetch);
                let both = LogicalPlanBuilder::from(inner.input.clone()).limit(skip, fetch)?;
                return self.beneath(&both.build()?);
            }
            input => {
                let all = self.beneath(input)?;
                match self.rebased(input, &all)? {
                    LogicalPlan::Sort(sort) => (all, sort.expr),
                    _ => (all, Vec::new()),
                }
            }
        };
        let rows = self.ranked(all.rows, exprs(&all.keys).collect(), order, (skip, fetch))?;
        Ok(Keyed { rows, ..all })
    }

    /// In each of `groups`, the rows after those to skip, and no more than to fetch.
    fn ranked(
        &self,
        rows: LogicalPlan,
        groups: Vec<Expr>,
        order: Vec<SortExpr>,
        (skip, fetch): (usize, Option<usize>),
    ) -> Result<LogicalPlan> {
        let (number, frame) = (self.tally.column(), WindowFrame::new(Some(true)));
        let window = (row_number_udwf().into(), Vec::new(), frame);
        let numbered = windowed(rows, window, &groups, order, &number)?;
        let (number, skip) = (Expr::Column(number), skip as u64);
        let last = fetch.map(|fetch| number.clone().lt_eq(lit(skip + fetch as u64)));
        let tests = (skip > 0).then(|| number.gt(lit(skip))).into_iter();
        let test = tests.chain(last).reduce(Expr::and);
        filtered(numbered, test.unwrap_or(lit(true)))
    }

    fn union(&self, union: &Union) -> Result<Keyed> {
        let keys: Vec<_> = (self.values.schema().iter())
            .map(|_| self.tally.column())
            .collect();
        let names = [union.schema.columns(), keys.clone()].concat();
        let side = |input: &Arc<LogicalPlan>| {
            let rows = self.beneath(input)?.rows;
            let named = as_named(columns(rows.schema()), names.clone());
            project(rows, named).map(Arc::new)
        };
        let sides = union.inputs.iter().map(side).collect::<Result<_>>()?;
        let rows = LogicalPlan::Union(Union::try_new_with_loose_types(sides)?);
        let named = as_named(columns(rows.schema()), names);
        let rows = project(rows, named)?;
        Ok(Keyed { rows, keys })
    }

    fn join(&self, original: &Join) -> Result<Keyed> {
        let left = self.beneath(&original.left)?;
        let LogicalPlan::Join(mut join) =
            self.rebased(&LogicalPlan::Join(original.clone()), &left)?
        else {
            return not_impl_err!("this join in a correlated subquery");
        };
        let is_of_sets = join.null_equality == NullEquality::NullEqualsNull;
        let pads_left = matches!(join.join_type, JoinType::Right | JoinType::Full);
        let mut keys: Vec<_> = exprs(&left.keys).collect();
        let right = if outer::is_lateral(original)? && !pads_left {
            outer::replace_in_right(original, &self.replacements(&left)?[1])?
        } else if is_of_sets || pads_left || self.is_used_by(&join.right)? {
            let right = self.beneath(&join.right)?;
            if is_of_sets {
                join.on.extend(exprs(&left.keys).zip(exprs(&right.keys)));
            } else {
                let condition = same(&left.keys, &right.keys).into_iter();
                join.filter = condition.chain(join.filter).reduce(Expr::and);
            }
            for (key, other) in (keys.iter_mut().zip(exprs(&right.keys))).filter(|_| pads_left) {
                *key = when(key.clone().is_null(), other).otherwise(key.clone())?;
            }
            right.rows
        } else {
            (*join.right).clone()
        };
        (join.left, join.right) = (left.rows.into(), right.into());
        let both = LogicalPlan::Join(join).recompute_schema()?;
        let names: Vec<_> = keys.iter().map(|_| self.tally.column()).collect();
        let shown = columns(&original.schema).chain(as_named(keys, names.clone()));
        let rows = project(both, shown)?;
        Ok(Keyed { rows, keys: names })
    }
}

/// How many rows it skips, and how many it gives.
fn bounds(limit: &Limit) -> Result<(usize, Option<usize>)> {
    match (limit.get_skip_type()?, limit.get_fetch_type()?) {
        (SkipType::Literal(skip), FetchType::Literal(fetch)) => Ok((skip, fetch)),
        _ => not_impl_err!("a computed LIMIT or OFFSET in a correlated subquery"),
    }
}
