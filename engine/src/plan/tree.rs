//! A query with what each of its relations turned out to be.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::catalog::view::ViewTable;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection};
use trawl_catalog::TableName;

use crate::statement::{Query, relation_name};

pub(crate) struct Tree {
    pub query: Arc<Query>,
    /// One for each of the query's relations.
    pub sources: Vec<Source>,
}

pub(crate) enum Source {
    /// Its position among all the files that the statement binds, those of its views included.
    Files(usize),
    System(Arc<dyn TableProvider>),
    View {
        name: TableName,
        /// Declared names for its first columns.
        columns: Vec<String>,
        tree: Tree,
    },
}

impl Tree {
    fn views(&self) -> impl Iterator<Item = &Self> {
        self.sources.iter().filter_map(|source| match source {
            Source::View { tree, .. } => Some(tree),
            _ => None,
        })
    }

    /// Of the text, were the views written out.
    pub(super) fn depth(&self) -> usize {
        self.query.depth + self.views().map(Self::depth).max().unwrap_or(0)
    }

    pub(super) fn tables(&self) -> usize {
        self.query.tables + self.views().map(Self::tables).sum::<usize>()
    }
}

/// What the user calls the columns of `plan`, which are `wanted` if that is given.
pub(super) fn headings(plan: &LogicalPlan, wanted: Option<Vec<String>>) -> Vec<String> {
    let fields = plan.schema().fields();
    // Unnesting a computed struct makes more columns than were selected.
    (wanted.filter(|wanted| wanted.len() == fields.len()))
        .unwrap_or_else(|| fields.iter().map(|field| field.name().clone()).collect())
}

/// `plan` with its columns renamed. Each is given a table of its own, so a name may be repeated.
pub(super) fn headed(plan: LogicalPlan, wanted: Vec<String>) -> Result<LogicalPlan> {
    let columns = (plan.schema().columns().into_iter()).zip(headings(&plan, Some(wanted)));
    let renamed = columns.enumerate().map(|(at, (column, heading))| {
        Expr::Column(column).alias_qualified(Some(TableReference::bare(relation_name(at))), heading)
    });
    Projection::try_new(renamed.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

/// A table that DataFusion replaces with `plan`. A name that repeats becomes `name_1`.
pub(super) fn view(
    plan: LogicalPlan,
    declared: &[String],
    headings: &[String],
) -> Result<Arc<dyn TableProvider>> {
    let columns = plan.schema().columns();
    if declared.len() > columns.len() {
        let (named, given) = (declared.len(), columns.len());
        return plan_err!("it names {named} columns, but its query gives {given}");
    }
    let mut taken = HashSet::new();
    let renamed = columns.into_iter().enumerate().map(|(at, column)| {
        let wanted = declared.get(at).unwrap_or(&headings[at]);
        let mut name = wanted.clone();
        for repeat in 1.. {
            if taken.insert(name.clone()) {
                break;
            }
            name = format!("{wanted}_{repeat}");
        }
        // An alias that changes nothing breaks DataFusion's pushing down of struct fields.
        match name == column.name {
            true => Expr::Column(column),
            false => Expr::Column(column).alias(name),
        }
    });
    let plan = LogicalPlanBuilder::from(plan).project(renamed)?.build()?;
    Ok(Arc::new(ViewTable::new(plan, None)))
}
