//! The scan node of a physical plan.

mod travel;
mod variants;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::LambdaExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{
    DynamicFilterTracking, EquivalenceProperties, Partitioning, PhysicalExpr, conjunction,
};
use datafusion::physical_expr_common::physical_expr::{fmt_sql, is_volatile};
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, SchedulingType, apply_expression_roots,
};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};

pub use self::travel::{Parcel, Received, SplitLoad};
use super::{BoundFiles, estimates};
use crate::descriptor::{Projection, ScanDescriptor};
use crate::error::{ended, external};
use crate::filter::JoinKeys;
use crate::format::OwnScan;
use crate::parquet::ParquetScan;
use crate::run::{
    NodeToken, Program, RelationResource, Request, Scan, ScanMetrics, SplitQueue, fragment,
};
use crate::schema::have_twins;

type Expr = Arc<dyn PhysicalExpr>;

/// Reads a relation's splits, applying the filters and projections that the plan hands down.
#[derive(Clone)]
pub struct ScanExec {
    files: Arc<BoundFiles>,
    /// The columns that the request's expressions index.
    columns: SchemaRef,
    twins: Arc<[bool]>,
    column_statistics: Arc<Statistics>,
    request: Request,
    /// How many splits are decoded at once.
    parallelism: usize,
    /// Whether they come out as one partition, in order.
    ordered: bool,
    properties: Arc<PlanProperties>,
    node: NodeToken,
    metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub(super) fn new(
        files: Arc<BoundFiles>,
        table: &Schema,
        columns: &[usize],
        partitions: usize,
    ) -> Result<Self> {
        let twins = have_twins(table.fields(), columns).into();
        let all: Vec<_> = (0..columns.len()).collect();
        let columns = Arc::new(table.project(columns)?);
        let outputs = ProjectionExprs::from_indices(&all, &columns);
        let parallelism = partitions.min(files.splits.len() + files.own_splits).max(1);
        let mut scan = Self {
            request: Request::new(outputs),
            column_statistics: Arc::new(Statistics::new_unknown(&columns)),
            properties: properties(columns.clone(), parallelism),
            node: NodeToken::default(),
            metrics: ExecutionPlanMetricsSet::new(),
            ordered: false,
            parallelism,
            columns,
            twins,
            files,
        };
        scan.column_statistics = Arc::new(scan.estimate()?);
        Ok(scan)
    }

    /// What this scan's fragments are built from.
    ///
    /// # Errors
    /// If an expression that was pushed into the scan cannot be rewritten over its fields.
    pub fn descriptor(&self) -> Result<ScanDescriptor> {
        Ok(self.describe(
            self.request
                .compile(self.columns.fields(), &self.twins)?
                .projection,
        ))
    }

    /// The id of each dynamic filter, and where the join that makes it may leave its keys.
    pub fn join_keys(&self) -> impl Iterator<Item = (u64, JoinKeys)> {
        let filters = self.request.dynamic_filters.iter();
        filters.filter_map(|filter| Some((filter.expression_id()?, self.request.join_keys.clone())))
    }

    fn describe(&self, projection: Projection) -> ScanDescriptor {
        ScanDescriptor {
            splits: self.files.splits.clone(),
            options: self.files.options.clone(),
            filename: self.files.filename,
            shortcuts: self.files.context.shortcuts,
            projection,
        }
    }

    fn scan(&self, resource: &RelationResource, metrics: &ExecutionPlanMetricsSet) -> Result<Scan> {
        let mut compiled = self.request.compile(self.columns.fields(), &self.twins)?;
        let descriptor = self.describe(std::mem::take(&mut compiled.projection));
        let context = &self.files.context;
        let accounts = (context.memory.clone(), context.stats.clone());
        let program = Program::new(
            &descriptor,
            (&self.request, compiled),
            self.schema(),
            accounts,
            ScanMetrics::new(metrics),
        )?;
        let (program, io) = (Arc::new(program), &resource.io);
        let own = |splits| OwnScan::new(splits, (&descriptor, &self.columns), program.clone(), io);
        Ok(Scan {
            own: resource.own.clone().map(own).transpose()?.map(Arc::new),
            parquet: Arc::new(ParquetScan::new(&descriptor, program.clone(), io)?),
            program,
        })
    }

    /// Statistics of the columns, before any filter.
    fn estimate(&self) -> Result<Statistics> {
        let mut statistics = Statistics::new_unknown(&self.columns);
        let rows = Precision::Exact(self.files.rows);
        statistics.num_rows = if self.files.context.shortcuts && self.files.rows_are_exact {
            rows
        } else {
            rows.to_inexact()
        };
        let row_bytes = self
            .columns
            .fields()
            .iter()
            .map(|field| field.data_type().primitive_width().unwrap_or(32));
        statistics.total_byte_size =
            Precision::Inexact(self.files.rows.saturating_mul(row_bytes.sum()));
        if self.files.wants_estimates && self.files.own_splits == 0 {
            let usage = self
                .files
                .resource
                .acquire()
                .map_err(|outcome| external(ended(outcome)))?;
            let scan = self.scan(&usage, &ExecutionPlanMetricsSet::new())?;
            statistics.column_statistics = (0..self.columns.fields().len())
                .map(|input| estimates::of_input(&scan.parquet, input))
                .collect();
        }
        Ok(statistics)
    }

    /// A changed copy, which is a node of its own.
    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut scan = Self {
            node: NodeToken::default(),
            metrics: ExecutionPlanMetricsSet::new(),
            ..self.clone()
        };
        change(&mut scan);
        scan
    }

    fn set_schema(&mut self, schema: SchemaRef) {
        self.set_shape(schema, self.properties.partitioning.partition_count());
    }

    /// Says which outputs are constant or equal, as the projection that it took over did: a sort by
    /// them may have been left out.
    fn set_shape(&mut self, schema: SchemaRef, partitions: usize) {
        self.properties = properties(schema.clone(), partitions);
        let outputs = &self.request.outputs;
        if !self.is_specialized()
            && let Ok(mapping) = outputs.projection_mapping(&self.columns)
        {
            let known = EquivalenceProperties::new(self.columns.clone()).project(&mapping, schema);
            Arc::make_mut(&mut self.properties).set_eq_properties(known);
        }
    }

    /// Whether the outputs are other than the request's expressions say.
    fn is_specialized(&self) -> bool {
        self.request.row_ids || !self.request.dictionaries.is_empty()
    }

    /// Whether the scan may evaluate `expr` on any thread, more than once, over columns of its choosing.
    pub(super) fn can_evaluate(&self, expr: &Expr) -> bool {
        let has_lambda = expr
            .exists(|inner| Ok(inner.is::<LambdaExpr>()))
            .unwrap_or(true);
        self.files.context.shortcuts && !is_volatile(expr) && !has_lambda
    }
}

pub(super) fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let properties = PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        EmissionType::Incremental,
        Boundedness::Bounded,
    );
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let Request {
            outputs,
            filters,
            dynamic_filters,
            ..
        } = &self.request;
        apply_expression_roots(
            outputs
                .iter()
                .map(|output| &output.expr)
                .chain(filters)
                .chain(dynamic_filters),
            f,
        )
    }

    /// The operators above forget their dynamic filters between rounds of a recursive query, so what
    /// those filters last said no longer holds.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(
            self.with(|scan| scan.request.dynamic_filters.clear()),
        ))
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let usage = self
            .files
            .resource
            .acquire()
            .map_err(|outcome| external(ended(outcome)))?;
        let queue = usage.join(&self.node, partition, || {
            let scan = self.scan(&usage, &self.metrics)?;
            tracing::debug!(
                batch_size = scan.program.batch_rows,
                fields = scan.program.inputs.fields().len(),
                "scan"
            );
            SplitQueue::new(
                scan,
                &self.files.context.meter,
                self.parallelism,
                self.ordered,
            )
        })?;
        if !self.request.dynamic_filters.is_empty() {
            queue.start_early(&usage, &self.files.context.attempt);
        }
        let output_rows = MetricBuilder::new(&self.metrics)
            .with_type(MetricType::Summary)
            .output_rows(partition);
        let batches = fragment(
            usage,
            queue,
            self.files.context.attempt.clone(),
            output_rows,
        );
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let Request {
            outputs,
            filters,
            fetch,
            ..
        } = &self.request;
        if self.is_specialized() {
            return Ok(Arc::new(Statistics::new_unknown(&self.schema())));
        }
        let mut statistics = Statistics::clone(&self.column_statistics);
        if self.files.wants_estimates && !filters.is_empty() {
            let share = estimates::selectivity(filters, &statistics.column_statistics);
            statistics.num_rows = statistics.num_rows.with_estimated_selectivity(share);
            statistics.total_byte_size =
                statistics.total_byte_size.with_estimated_selectivity(share);
        }
        let statistics = outputs.project_statistics(statistics, &self.schema())?;
        let is_whole = filters.is_empty() && fetch.is_none() && args.partition().is_none();
        Ok(Arc::new(if is_whole {
            statistics
        } else {
            statistics.to_inexact()
        }))
    }

    fn with_fetch(&self, fetch: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        Some(Arc::new(self.with(|scan| scan.request.fetch = fetch)))
    }

    fn fetch(&self) -> Option<usize> {
        self.request.fetch
    }

    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        // Merging into computed outputs could compute them twice.
        let is_plain = self
            .request
            .outputs
            .iter()
            .all(|output| output.expr.placement().should_push_to_leaves());
        if !is_plain
            || self.is_specialized()
            || !projection
                .expr()
                .iter()
                .all(|output| self.can_evaluate(&output.expr))
        {
            return Ok(None);
        }
        let outputs = self
            .request
            .outputs
            .try_merge(projection.projection_expr())?;
        Ok(Some(Arc::new(self.with(|scan| {
            scan.request.outputs = outputs;
            scan.set_schema(projection.schema());
        }))))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let mut scan = self.with(|_| {});
        let mut verdicts = Vec::new();
        for offer in &offered.parent_filters {
            // A filter above a limit must not move below it.
            let mut verdict = PushedDown::No;
            if self.request.fetch.is_none() && self.can_evaluate(&offer.filter) {
                let filter = self.request.outputs.unproject_expr(&offer.filter)?;
                if DynamicFilterTracking::classify(&filter).contains_dynamic_filter() {
                    scan.request.dynamic_filters.push(filter);
                } else {
                    scan.request.filters.push(filter);
                    verdict = PushedDown::Yes;
                }
            }
            verdicts.push(verdict);
        }
        Ok(
            FilterPushdownPropagation::with_parent_pushdown_result(verdicts)
                .with_updated_node(Arc::new(scan) as _),
        )
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let BoundFiles {
            name,
            format,
            files,
            row_groups,
            options,
            ..
        } = &*self.files;
        write!(f, "ScanExec: {name}")?;
        if let Some(format) = format {
            write!(f, ", format={format}")?;
        }
        let splits = self.files.splits.len() + self.files.own_splits;
        write!(
            f,
            ", files={files}, row_groups={row_groups}, splits={splits}"
        )?;
        for (label, count) in [
            ("partitions_pruned", self.files.partitions_pruned),
            ("files_skipped", self.files.files_pruned),
        ] {
            if count > 0 {
                write!(f, ", {label}={count}")?;
            }
        }
        let fields = self.descriptor().map_err(|_| fmt::Error)?.projection.0;
        write!(
            f,
            ", fields=[{}]",
            fields
                .iter()
                .map(|field| field.path.join("."))
                .collect::<Vec<_>>()
                .join(", ")
        )?;
        for (label, filters) in [
            ("filter", &self.request.filters),
            ("dynamic_filter", &self.request.dynamic_filters),
        ] {
            if !filters.is_empty() {
                write!(
                    f,
                    ", {label}={}",
                    fmt_sql(conjunction(filters.iter().cloned()).as_ref())
                )?;
            }
        }
        if let Some(fetch) = self.request.fetch {
            write!(f, ", limit={fetch}")?;
        }
        write!(
            f,
            "{}, {options}",
            if self.ordered { ", ordered" } else { "" }
        )
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
