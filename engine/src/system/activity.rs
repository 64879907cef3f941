//! What the process is doing. A reader sees only their own queries.

use std::collections::HashSet;

use arrow::datatypes::DataType::{self, Boolean, Float64, Int64};
use arrow::datatypes::TimeUnit;
use datafusion::common::ScalarValue;
use futures::{FutureExt, future};
use trawl_resources::{AttemptSnapshot, ThreadMonitor};

use super::{Definition, Row, SYSTEM, TEXT, text};
use crate::Result;
use crate::activity::Summary;
use crate::context::Context;

pub(super) static QUERIES: Definition = Definition {
    database: SYSTEM,
    name: "queries",
    columns: &[
        ("id", TEXT),
        ("user", TEXT),
        ("state", TEXT),
        ("sql", TEXT),
        ("started", DataType::Timestamp(TimeUnit::Microsecond, None)),
        ("elapsed_seconds", Float64),
        ("queued_seconds", Float64),
        ("attempt", Int64),
        ("progress", Float64),
        ("rows", Int64),
        ("bytes_fetched", Int64),
        ("requests", Int64),
        ("memory_bytes", Int64),
        ("peak_memory_bytes", Int64),
        ("error", TEXT),
    ],
    rows: |request| future::ok(queries(request.context)).boxed(),
};

pub(super) static ATTEMPTS: Definition = Definition {
    database: SYSTEM,
    name: "attempts",
    columns: &[
        ("query_id", TEXT),
        ("attempt", Int64),
        ("state", TEXT),
        ("resources", Int64),
    ],
    rows: |request| future::ok(attempts(request.context)).boxed(),
};

pub(super) static RESOURCES: Definition = Definition {
    database: SYSTEM,
    name: "resources",
    columns: &[
        ("query_id", TEXT),
        ("attempt", Int64),
        ("name", TEXT),
        ("usages", Int64),
        ("close_requested", Boolean),
    ],
    rows: |request| future::ok(resources(request.context)).boxed(),
};

pub(super) static CACHES: Definition = Definition {
    database: SYSTEM,
    name: "caches",
    columns: &[
        ("name", TEXT),
        ("entries", Int64),
        ("used_bytes", Int64),
        ("capacity_bytes", Int64),
    ],
    rows: |request| future::ready(caches(request.context)).boxed(),
};

pub(super) static THREADS: Definition = Definition {
    database: SYSTEM,
    name: "threads",
    columns: &[("alive", Int64), ("busy", Int64), ("cpu_seconds", Float64)],
    rows: |request| future::ready(threads(request.context)).boxed(),
};

fn count(value: impl TryInto<i64>) -> ScalarValue {
    value.try_into().unwrap_or(i64::MAX).into()
}

fn queries(context: &Context) -> Vec<Row> {
    let row = |query: &Summary| {
        vec![
            text(query.id.to_string()),
            text(query.user.name()),
            text(query.state),
            text(&*query.sql),
            ScalarValue::TimestampMicrosecond(Some(query.started.timestamp_micros()), None),
            query.elapsed.as_secs_f64().into(),
            query.queued.as_secs_f64().into(),
            count(query.attempt),
            query.progress.into(),
            count(query.rows),
            count(query.bytes_fetched),
            count(query.requests),
            count(query.memory_bytes),
            count(query.peak_memory_bytes),
            ScalarValue::Utf8View(query.error.clone()),
        ]
    };
    let visible = context
        .engine
        .0
        .activity
        .summaries(context.caller.only_own());
    visible.iter().map(|query| row(query)).collect()
}

fn visible_attempts(context: &Context) -> Vec<AttemptSnapshot> {
    let mut attempts = context.engine.0.registry.snapshot();
    if let Some(owner) = context.caller.only_own() {
        let own = context.engine.0.activity.summaries(Some(owner));
        let own: HashSet<_> = own.iter().map(|query| query.id).collect();
        attempts.retain(|attempt| own.contains(&attempt.key.query));
    }
    attempts
}

fn attempts(context: &Context) -> Vec<Row> {
    let row = |AttemptSnapshot {
                   key,
                   state,
                   resources,
               }| {
        vec![
            text(key.query.to_string()),
            count(key.attempt),
            text(state.name()),
            count(resources.len()),
        ]
    };
    visible_attempts(context).into_iter().map(row).collect()
}

fn resources(context: &Context) -> Vec<Row> {
    let rows = |AttemptSnapshot { key, resources, .. }| {
        resources.into_iter().map(move |resource| {
            vec![
                text(key.query.to_string()),
                count(key.attempt),
                text(&*resource.name),
                count(resource.usages),
                resource.close_requested.into(),
            ]
        })
    };
    visible_attempts(context)
        .into_iter()
        .flat_map(rows)
        .collect()
}

fn caches(context: &Context) -> Result<Vec<Row>> {
    context.caller.require_admin("read system.caches")?;
    let caches = context.engine.0.scanner.caches().into_iter();
    Ok(caches
        .map(|cache| {
            vec![
                text(cache.name),
                count(cache.entries),
                count(cache.used_bytes),
                count(cache.capacity_bytes),
            ]
        })
        .collect())
}

fn threads(context: &Context) -> Result<Vec<Row>> {
    context.caller.require_admin("read system.threads")?;
    let stats = ThreadMonitor::process().sample();
    Ok(vec![vec![
        count(stats.alive),
        count(stats.busy),
        stats.cpu_time.as_secs_f64().into(),
    ]])
}
