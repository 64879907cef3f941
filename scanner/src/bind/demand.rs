//! What a plan asks of a relation's files: which partitions, and how many rows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_expr::PhysicalExpr;
use parking_lot::Mutex;

use crate::filter::{Filter, JoinKeys};
use crate::format::Predicate;
use crate::plan::BoundTable;
use crate::schema::{partition_value, same_name};
use crate::storage::FolderFilter;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Demand {
    /// For each scan of the relation, its conditions on partition keys alone. Empty wants every file.
    scans: Vec<Vec<(Expr, SchemaRef)>>,
    /// The first files that hold this many rows are enough.
    pub rows: Option<usize>,
}

/// The parts of an optimized plan that binding goes by.
pub(super) struct Outline {
    scans: Vec<TableScan>,
    /// No filter, sort, join or aggregate.
    is_plain: bool,
    pub has_join: bool,
}

impl Outline {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut outline = Self {
            scans: Vec::new(),
            is_plain: true,
            has_join: false,
        };
        plan.apply_with_subqueries(|node| {
            use LogicalPlan::*;
            match node {
                TableScan(scan) => outline.scans.push(scan.clone()),
                Projection(_) | Limit(_) | SubqueryAlias(_) | Explain(_) | Analyze(_)
                | EmptyRelation(_) => {}
                _ => outline.is_plain = false,
            }
            outline.has_join |= matches!(node, Join(_));
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(outline)
    }

    fn scans_of(&self, table: &Arc<BoundTable>) -> Vec<&TableScan> {
        let is_ours = |scan: &&TableScan| {
            source_as_provider(&scan.source)
                .is_ok_and(|other| std::ptr::addr_eq(Arc::as_ptr(&other), Arc::as_ptr(table)))
        };
        self.scans.iter().filter(is_ours).collect()
    }

    /// What a row of `table` satisfies if some scan wants it; nothing, unless the plan `prunes`. `None` if
    /// the table is never scanned.
    pub fn predicate(
        &self,
        table: &Arc<BoundTable>,
        state: &SessionState,
        prunes: bool,
    ) -> Option<Predicate> {
        let scans = self.scans_of(table);
        let columns = scans.first()?.source.schema();
        let of_scan = |scan: &&TableScan| {
            let steady = scan.filters.iter().filter(|filter| !filter.is_volatile());
            conjunction(steady.cloned().map(unnormalize_col))
        };
        let compile = || {
            let any = disjunction(scans.iter().map(of_scan).collect::<Option<Vec<_>>>()?)?;
            let schema = DFSchema::try_from(columns.clone()).ok()?;
            let each = split_conjunction_owned(any).into_iter();
            let each: Vec<_> = each
                .filter_map(|it| state.create_physical_expr(it, &schema).ok())
                .collect();
            let conditions = Filter::new(columns.clone(), &each, Vec::new(), JoinKeys::default())
                .ok()?
                .current()
                .ok()?;
            let names = columns.fields().iter().map(|it| Some(it.name().clone()));
            Some(Predicate::new(columns.clone(), names.collect(), conditions))
        };
        let read = scans.iter().flat_map(|scan| {
            let tested = scan.filters.iter().flat_map(Expr::column_refs);
            let given = scan.projected_schema.fields().iter().map(|it| it.name());
            given.chain(tested.map(|column| &column.name)).cloned()
        });
        let compiled = prunes.then(compile).flatten().unwrap_or_default();
        Some(compiled.reading(read.collect(), self.demand(table, &[]).rows, prunes))
    }

    pub fn demand(&self, table: &Arc<BoundTable>, keys: &[Field]) -> Demand {
        let scans = self.scans_of(table);
        let conditions = |scan: &&TableScan| {
            let on_keys = |filter: &Expr| {
                Some((
                    unnormalize_col(filter.clone()),
                    named_keys(filter, &scan.source.schema(), keys)?,
                ))
            };
            Some(scan.filters.iter().filter_map(on_keys).collect::<Vec<_>>())
                .filter(|found| !found.is_empty())
        };
        Demand {
            scans: scans
                .iter()
                .map(conditions)
                .collect::<Option<_>>()
                .unwrap_or_default(),
            rows: scans
                .iter()
                .try_fold(0, |most, scan| Some(scan.fetch?.max(most)))
                .filter(|_| self.is_plain),
        }
    }
}

/// The columns that `filter` names, if all are partition keys and its answer never varies.
fn named_keys(filter: &Expr, table: &Schema, keys: &[Field]) -> Option<SchemaRef> {
    let mut named: Vec<_> = filter
        .column_refs()
        .into_iter()
        .map(|column| column.name.as_str())
        .collect();
    named.sort_unstable();
    let key = |name: &&str| {
        keys.iter().find(|key| same_name(key.name(), name))?;
        table.field_with_name(name).ok().cloned()
    };
    let fields: Vec<_> = named.iter().map(key).collect::<Option<_>>()?;
    (!fields.is_empty() && !filter.is_volatile()).then(|| Arc::new(Schema::new(fields)))
}

/// Tests folders against a [`Demand`]. Whatever it cannot decide, it keeps.
pub(super) struct PartitionFilter {
    scans: Vec<Vec<(Arc<dyn PhysicalExpr>, SchemaRef)>>,
    pruned: Mutex<HashSet<String>>,
}

impl PartitionFilter {
    pub fn new(demand: &Demand, state: &SessionState) -> Option<Self> {
        let compile = |(expr, schema): &(Expr, SchemaRef)| {
            let compiled =
                state.create_physical_expr(expr.clone(), &DFSchema::try_from(schema.clone()).ok()?);
            Some((compiled.ok()?, schema.clone()))
        };
        let scans = demand
            .scans
            .iter()
            .map(|conditions| conditions.iter().filter_map(compile).collect());
        (!demand.scans.is_empty()).then(|| Self {
            scans: scans.collect(),
            pruned: Mutex::default(),
        })
    }

    pub fn pruned(&self) -> usize {
        self.pruned.lock().len()
    }

    /// `folder` ends in `/`.
    pub fn keeps(&self, folder: &str) -> bool {
        let refuses = |(condition, schema): &(Arc<dyn PhysicalExpr>, SchemaRef)| {
            let value =
                |key: &Arc<Field>| partition_value(folder, key.name(), key.data_type()).ok()?;
            let values = schema.fields().iter().map(value).collect::<Option<_>>()?;
            let row = RecordBatch::try_new_with_options(
                schema.clone(),
                values,
                &RecordBatchOptions::new(),
            )
            .ok()?;
            let answer = condition
                .evaluate(&row)
                .and_then(|answer| answer.into_array(1))
                .ok()?;
            let answer = answer.as_boolean_opt()?;
            Some(answer.is_null(0) || !answer.value(0))
        };
        let keeps = self.scans.iter().any(|conditions| {
            !conditions
                .iter()
                .any(|condition| refuses(condition) == Some(true))
        });
        if !keeps {
            self.pruned.lock().insert(folder.to_owned());
        }
        keeps
    }
}

impl FolderFilter for PartitionFilter {
    fn keep(&self, folders: &[&str]) -> Vec<bool> {
        folders.iter().map(|folder| self.keeps(folder)).collect()
    }
}
