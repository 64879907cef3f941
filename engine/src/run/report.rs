//! The small tables that DESCRIBE, EXPLAIN and SHOW answer with.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::metrics::MetricType;
use trawl_resources::ThreadMonitor;

use crate::activity::Record;
use crate::plan::types::sql_name;
use crate::statement::hide_relation_names;

pub(crate) fn table<const N: usize>(columns: [(&str, Vec<String>); N]) -> RecordBatch {
    let columns = columns
        .map(|(name, values)| (name, Arc::new(StringArray::from(values)) as ArrayRef, false));
    RecordBatch::try_from_iter_with_nullable(columns).expect("the columns are equally long")
}

pub(crate) fn setting(key: &str, value: String) -> RecordBatch {
    table([("name", vec![key.to_owned()]), ("value", vec![value])])
}

pub(super) fn columns(schema: &Schema) -> RecordBatch {
    let each = |describe: fn(&Field) -> String| {
        schema
            .fields()
            .iter()
            .map(|field| describe(field))
            .collect()
    };
    table([
        ("column_name", each(|field| field.name().clone())),
        ("column_type", each(|field| sql_name(field.data_type()))),
        ("null", each(|field| nullability(field).to_owned())),
    ])
}

pub(crate) fn nullability(field: &Field) -> &'static str {
    if field.is_nullable() { "YES" } else { "NO" }
}

pub(super) fn plan_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("plan", DataType::Utf8, false)]))
}

pub(super) fn plan(plan: &dyn ExecutionPlan) -> RecordBatch {
    table([("plan", lines(&DisplayableExecutionPlan::new(plan)))])
}

/// The lines of a plan that has run, with their metrics, and the bytes that it spilled.
pub fn with_metrics(plan: &dyn ExecutionPlan) -> (Vec<String>, usize) {
    let metrics =
        DisplayableExecutionPlan::with_metrics(plan).set_metric_types(vec![MetricType::Summary]);
    (lines(&metrics), spilled_bytes(plan))
}

pub(super) fn analysis(
    (lines, spilled_bytes): (Vec<String>, usize),
    rows: usize,
    elapsed: Duration,
    record: &Record,
) -> RecordBatch {
    let mut lines: Vec<_> = lines.iter().map(|line| hide_relation_names(line)).collect();
    let stats = &record.stats;
    let threads = ThreadMonitor::process().sample();
    lines.push(format!(
        "Total: rows={rows}, elapsed={elapsed:.2?}, requests={}, listings={}, bytes_fetched={}, \
         cache_hits={}, peak_reserved_bytes={}, spilled_bytes={}, threads_alive={}, \
         threads_busy={}, threads_cpu={:.2?}",
        stats.requests.load(Relaxed),
        stats.listings.load(Relaxed),
        stats.bytes_fetched.load(Relaxed),
        stats.cache_hits.load(Relaxed),
        record.memory_bytes().1,
        spilled_bytes,
        threads.alive,
        threads.busy,
        threads.cpu_time,
    ));
    table([("plan", lines)])
}

fn spilled_bytes(plan: &dyn ExecutionPlan) -> usize {
    let own = plan
        .metrics()
        .and_then(|metrics| metrics.spilled_bytes())
        .unwrap_or(0);
    own + plan
        .children()
        .into_iter()
        .map(|child| spilled_bytes(child.as_ref()))
        .sum::<usize>()
}

fn lines(plan: &DisplayableExecutionPlan) -> Vec<String> {
    plan.indent(false)
        .to_string()
        .lines()
        .map(hide_relation_names)
        .collect()
}
