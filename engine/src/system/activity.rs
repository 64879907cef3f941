//! The queries that run or ran lately. A reader sees only their own.

use arrow::datatypes::DataType::{self, Float64, Int64};
use arrow::datatypes::TimeUnit;
use datafusion::common::ScalarValue;
use futures::{FutureExt, future};

use super::{Definition, Row, SYSTEM, TEXT, count, text};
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
