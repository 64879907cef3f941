//! The clauses of a SELECT, and which of a column and an alias of one name each of them means.
//!
//! The column wins, but for a name that is a whole key of ORDER BY or DISTINCT ON, and for one in
//! HAVING that is neither grouped by nor aggregated.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, Function, GroupByExpr, OrderBy, OrderByExpr, OrderByKind,
    Query, Select, Value, VisitMut, VisitorMut, WindowSpec, WindowType,
};

use super::Resolver;
use super::expressions::Aliases;
use super::scope::{Output, find_output};
use super::select_list::Selected;
use crate::Result;
use crate::statement::{binary, call, number, quoted};

impl Resolver<'_> {
    pub(super) fn select(
        &mut self,
        select: &mut Select,
        order_by: Option<&mut OrderBy>,
    ) -> Result<Vec<Output>> {
        let mut scope = self.tables_of(&mut select.from)?;
        self.within(&mut scope, |resolver| resolver.clauses(select, order_by))
    }

    fn clauses(
        &mut self,
        select: &mut Select,
        mut order_by: Option<&mut OrderBy>,
    ) -> Result<Vec<Output>> {
        let mut selected = self.select_list(std::mem::take(&mut select.projection))?;
        if let Some(condition) = &mut select.selection {
            self.spread_over_columns(condition)?;
            self.condition(condition, selected.aliases())?;
        }
        let is_whole_key =
            |key: &OrderByExpr| matches!(key.expr, Expr::Identifier(_) | Expr::Value(_));
        if select.having.is_some()
            || select.qualify.is_some()
            || matches!(select.distinct, Some(Distinct::On(_)))
            || !keys(&mut order_by).iter().all(is_whole_key)
        {
            self.disguise_aliases(&mut selected);
        }
        let aliases = Aliases::Known(&selected.outputs);
        let groups = self.group_by(&mut select.group_by, &selected)?;
        for condition in select.having.iter_mut().chain(&mut select.qualify) {
            self.condition(condition, aliases)?;
        }
        if let Some(order_by) = &mut order_by {
            self.order_by(order_by, &selected.exprs, &selected.outputs)?;
        }
        if let Some(having) = &mut select.having {
            let is_name =
                |key: &&Expr| matches!(key, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
            let columns: Vec<_> = groups.iter().filter(is_name).cloned().collect();
            self.prefer_aliases(having, &columns, &selected.outputs);
        }
        for key in keys(&mut order_by)
            .iter_mut()
            .filter(|_| !groups.is_empty())
        {
            self.prefer_aliases(&mut key.expr, &groups, &selected.outputs);
        }
        self.distinct_on(select, keys(&mut order_by), &selected)?;
        let (items, outputs) = selected.into_items();
        select.projection = items;
        Ok(outputs)
    }

    /// A condition on `COLUMNS(…)` must hold for each of them.
    fn spread_over_columns(&mut self, condition: &mut Expr) -> Result<()> {
        if let Expr::BinaryOp {
            left,
            op: BinaryOperator::And,
            right,
        } = condition
        {
            self.spread_over_columns(left)?;
            return self.spread_over_columns(right);
        }
        let copies = self.for_each_column(condition)?.into_iter().flatten();
        let mut level: Vec<_> = copies.map(|copy| copy.expr).collect();
        // In pairs, so that a wide table does not make a deep tree.
        while level.len() > 1 {
            let mut rest = level.into_iter();
            let pairs = std::iter::from_fn(|| {
                let first = rest.next()?;
                let second = rest.next().into_iter();
                Some(second.fold(first, |a, b| binary(a, BinaryOperator::And, b)))
            });
            level = pairs.collect();
        }
        if let Some(all) = level.pop() {
            *condition = all;
        }
        Ok(())
    }

    /// DataFusion would take a column's name for the alias that hides it, or call it ambiguous.
    fn disguise_aliases(&self, selected: &mut Selected) {
        let Some(scope) = self.scopes.last() else {
            return;
        };
        for (output, expr) in selected.outputs.iter_mut().zip(&selected.exprs) {
            if !self.is_column(expr, &output.planned) && scope.has(&output.planned) {
                output.planned.push('#');
            }
        }
    }

    fn is_column(&self, expr: &Expr, name: &str) -> bool {
        match expr {
            Expr::Identifier(column) => column.value == name,
            Expr::CompoundIdentifier(path) if let [table, column] = &path[..] => {
                let scope = self.scopes.last();
                column.value == name && scope.is_some_and(|s| s.table(&table.value).is_some())
            }
            _ => false,
        }
    }

    /// Returns the keys, with results written out.
    fn group_by(&mut self, group_by: &mut GroupByExpr, selected: &Selected) -> Result<Vec<Expr>> {
        if let GroupByExpr::All(_) = group_by {
            let is_key = |(_, expr): &(usize, &Expr)| {
                let shape = self.shape(*expr);
                (shape.has_name || shape.is_volatile) && !shape.has_aggregate && !shape.has_window
            };
            let keys = (1..).zip(&selected.exprs).filter(is_key);
            let keys = keys.map(|(position, _)| number(position)).collect();
            *group_by = GroupByExpr::Expressions(keys, Vec::new());
        }
        let GroupByExpr::Expressions(keys, _) = group_by else {
            return Ok(Vec::new());
        };
        self.expressions(keys, Aliases::Known(&selected.outputs))?;
        let members = keys.iter().flat_map(|key| match key {
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => sets.concat(),
            _ => vec![written_out(key, selected).clone()],
        });
        Ok(members.collect())
    }

    /// `selected` is empty if the results are those of a set operation.
    pub(super) fn order_by(
        &mut self,
        order_by: &mut OrderBy,
        selected: &[Expr],
        outputs: &[Output],
    ) -> Result<()> {
        match &mut order_by.kind {
            OrderByKind::All(options) => {
                let key = |position: usize| OrderByExpr {
                    expr: number(position),
                    options: *options,
                    with_fill: None,
                };
                order_by.kind = OrderByKind::Expressions((1..=outputs.len()).map(key).collect());
                Ok(())
            }
            OrderByKind::Expressions(keys) => (keys.iter_mut())
                .try_for_each(|key| self.whole_key(&mut key.expr, selected, outputs)),
        }
    }

    fn whole_key(&mut self, key: &mut Expr, selected: &[Expr], outputs: &[Output]) -> Result<()> {
        while let Expr::Nested(inner) = key {
            *key = (**inner).clone();
        }
        if let Expr::Identifier(name) = key
            && let Some(at) = find_output(outputs, &name.value)
        {
            *key = match outputs[at].is_alias {
                true => Expr::Identifier(quoted(&outputs[at].planned)),
                false => number(at + 1),
            };
            return Ok(());
        }
        self.expressions(key, Aliases::Known(outputs))?;
        // Under DISTINCT, DataFusion does not look behind an alias for the same expression.
        if !matches!(key, Expr::Value(_))
            && let Some(at) = selected.iter().position(|expr| expr == key)
        {
            *key = number(at + 1);
        }
        Ok(())
    }

    fn prefer_aliases(&self, expr: &mut Expr, groups: &[Expr], outputs: &[Output]) {
        if outputs
            .iter()
            .any(|output| output.planned != output.column.name)
        {
            let mut visitor = Ungrouped {
                resolver: self,
                groups,
                outputs,
                covered: Vec::new(),
            };
            let ControlFlow::Continue(()) = expr.visit(&mut visitor);
        }
    }

    /// DataFusion wants ORDER BY to start with the keys of DISTINCT ON; a window does not.
    fn distinct_on(
        &mut self,
        select: &mut Select,
        order: &mut [OrderByExpr],
        selected: &Selected,
    ) -> Result<()> {
        let Some(Distinct::On(keys)) = &mut select.distinct else {
            return Ok(());
        };
        for key in &mut *keys {
            self.whole_key(key, &selected.exprs, &selected.outputs)?;
            *key = written_out(key, selected).clone();
        }
        let mut by = order.to_vec();
        for key in &mut by {
            key.expr = written_out(&key.expr, selected).clone();
        }
        let has_window = self.shape(&by).has_window || self.shape(&*keys).has_window;
        if by.is_empty() || has_window || select.qualify.is_some() {
            order.clone_from_slice(&by);
            return Ok(());
        }
        let mut rank = call("row_number", []);
        if let Expr::Function(Function { over, .. }) = &mut rank {
            *over = Some(WindowType::WindowSpec(WindowSpec {
                window_name: None,
                partition_by: std::mem::take(keys),
                order_by: by,
                window_frame: None,
            }));
        }
        select.qualify = Some(binary(rank, BinaryOperator::Eq, number(1)));
        select.distinct = None;
        Ok(())
    }
}

fn keys<'a>(order_by: &'a mut Option<&mut OrderBy>) -> &'a mut [OrderByExpr] {
    match order_by.as_mut().map(|order_by| &mut order_by.kind) {
        Some(OrderByKind::Expressions(keys)) => keys,
        _ => &mut [],
    }
}

/// The expression of the result that a resolved `key` stands for, or else the key.
fn written_out<'a>(key: &'a Expr, selected: &'a Selected) -> &'a Expr {
    let at = match key {
        Expr::Value(found) if let Value::Number(position, _) = &found.value => position
            .parse::<usize>()
            .ok()
            .and_then(|n| n.checked_sub(1)),
        Expr::Identifier(name) => (selected.outputs.iter())
            .position(|output| output.is_alias && output.planned == name.value),
        _ => None,
    };
    at.and_then(|at| selected.exprs.get(at)).unwrap_or(key)
}

/// Turns the columns that have no one value in a group into the aliases of their names.
struct Ungrouped<'a, 'b> {
    resolver: &'a Resolver<'b>,
    groups: &'a [Expr],
    outputs: &'a [Output],
    /// For each node that the visit is inside, whether it has one value in a group.
    covered: Vec<bool>,
}

impl VisitorMut for Ungrouped<'_, '_> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.covered.push(true);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.covered.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        let is_grouped = |key: &Expr| match &*expr {
            Expr::Identifier(name) => self.resolver.is_column(key, &name.value),
            other => other == key,
        };
        let is_covered = self.covered.last() == Some(&true)
            || self.resolver.is_aggregate(expr)
            || self.groups.iter().any(is_grouped);
        self.covered.push(is_covered);
        if let Expr::Identifier(name) = expr
            && !is_covered
            && let Some(at) = find_output(self.outputs, &name.value)
            && self.outputs[at].is_alias
        {
            *name = quoted(&self.outputs[at].planned);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Infallible> {
        self.covered.pop();
        ControlFlow::Continue(())
    }
}
