//! The tables of what each process holds. On a coordinator they cover its workers too.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType::{Boolean, Float64, Int64};
use arrow::datatypes::{Field, Fields, Schema};
use datafusion::common::ScalarValue;
use futures::FutureExt;
use trawl_resources::{AttemptSnapshot, ThreadMonitor};

use super::provider::batch;
use super::{Definition, Row, SYSTEM, TEXT, count, text};
use crate::context::Context;
use crate::distributed::Node;
use crate::error::from_datafusion;
use crate::{Engine, Error, Result};

/// In the last column, for the process that answers the statement.
const HERE: &str = "local";

pub(super) static ATTEMPTS: Definition = Definition {
    database: SYSTEM,
    name: "attempts",
    columns: &[
        ("query_id", TEXT),
        ("attempt", Int64),
        ("state", TEXT),
        ("resources", Int64),
        ("node", TEXT),
    ],
    rows: |request| of_own_queries(request.context, &ATTEMPTS).boxed(),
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
        ("node", TEXT),
    ],
    rows: |request| of_own_queries(request.context, &RESOURCES).boxed(),
};

pub(super) static CACHES: Definition = Definition {
    database: SYSTEM,
    name: "caches",
    columns: &[
        ("name", TEXT),
        ("entries", Int64),
        ("used_bytes", Int64),
        ("capacity_bytes", Int64),
        ("node", TEXT),
    ],
    rows: |request| for_admin(request.context, &CACHES).boxed(),
};

pub(super) static THREADS: Definition = Definition {
    database: SYSTEM,
    name: "threads",
    columns: &[
        ("alive", Int64),
        ("busy", Int64),
        ("cpu_seconds", Float64),
        ("node", TEXT),
    ],
    rows: |request| for_admin(request.context, &THREADS).boxed(),
};

pub(super) static WORKERS: Definition = Definition {
    database: SYSTEM,
    name: "workers",
    columns: &[
        ("node", TEXT),
        ("usable", Boolean),
        ("cores", Int64),
        ("memory_limit_bytes", Int64),
        ("memory_bytes", Int64),
        ("error", TEXT),
    ],
    rows: |request| workers(request.context).boxed(),
};

/// Without the last column.
fn own_rows(engine: &Engine, table: &Definition) -> Vec<Row> {
    let attempts = || engine.0.registry.snapshot().into_iter();
    let key = |attempt: &AttemptSnapshot| {
        [
            text(attempt.key.query.to_string()),
            count(attempt.key.attempt),
        ]
    };
    if table.name == ATTEMPTS.name {
        let row = |it: AttemptSnapshot| {
            [key(&it), [text(it.state.name()), count(it.resources.len())]].concat()
        };
        attempts().map(row).collect()
    } else if table.name == RESOURCES.name {
        let rows = |attempt: AttemptSnapshot| {
            let key = key(&attempt);
            attempt.resources.into_iter().map(move |it| {
                let own = [text(&*it.name), count(it.usages), it.close_requested.into()];
                [&key[..], &own].concat()
            })
        };
        attempts().flat_map(rows).collect()
    } else if table.name == CACHES.name {
        let caches = engine.0.scanner.caches().into_iter();
        (caches.map(|it| {
            vec![
                text(it.name),
                count(it.entries),
                count(it.used_bytes),
                count(it.capacity_bytes),
            ]
        }))
        .collect()
    } else {
        let stats = ThreadMonitor::process().sample();
        vec![vec![
            count(stats.alive),
            count(stats.busy),
            stats.cpu_time.as_secs_f64().into(),
        ]]
    }
}

pub(crate) fn process_rows(engine: &Engine, table: &str) -> Result<RecordBatch> {
    let tables = [&ATTEMPTS, &RESOURCES, &CACHES, &THREADS];
    let table = (tables.into_iter().find(|known| known.name == table))
        .ok_or_else(|| Error::invalid("a worker has no such system table"))?;
    let columns = table.columns[..table.columns.len() - 1].iter();
    let fields = columns.map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Fields>()));
    batch(&schema, &own_rows(engine, table)).map_err(from_datafusion)
}

async fn nodes(context: &Context, table: Option<&str>) -> Vec<Node> {
    match &context.engine.0.executor {
        Some(executor) => executor.nodes(table).await,
        None => Vec::new(),
    }
}

/// A worker that does not answer has no rows; `system.workers` says why.
async fn everywhere(context: &Context, table: &Definition) -> Result<Vec<Row>> {
    let mut rows = own_rows(&context.engine, table);
    rows.iter_mut().for_each(|row| row.push(text(HERE)));
    for node in nodes(context, Some(table.name)).await {
        let Some(theirs) = node.rows else { continue };
        for row in 0..theirs.num_rows() {
            // By name, since a worker of another release may have other columns.
            let value = |(name, data_type): &(&str, _)| match theirs.column_by_name(name) {
                _ if *name == "node" => Ok(text(&node.url)),
                Some(column) => ScalarValue::try_from_array(column, row)?.cast_to(data_type),
                None => ScalarValue::try_from(data_type),
            };
            let values = table.columns.iter().map(value);
            rows.push(values.collect::<Result<_, _>>().map_err(from_datafusion)?);
        }
    }
    Ok(rows)
}

/// A reader sees only the rows of their own queries.
async fn of_own_queries(context: &Context, table: &Definition) -> Result<Vec<Row>> {
    let mut rows = everywhere(context, table).await?;
    if let Some(owner) = context.caller.only_own() {
        let own = context.engine.0.activity.summaries(Some(owner));
        let own: HashSet<_> = own.iter().map(|query| text(query.id.to_string())).collect();
        rows.retain(|row| own.contains(&row[0]));
    }
    Ok(rows)
}

async fn for_admin(context: &Context, table: &Definition) -> Result<Vec<Row>> {
    (context.caller).require_admin(&format!("read system.{}", table.name))?;
    everywhere(context, table).await
}

async fn workers(context: &Context) -> Result<Vec<Row>> {
    context.caller.require_admin("read system.workers")?;
    let row = |Node {
                   url,
                   fault,
                   capacity,
                   ..
               }| {
        let figures =
            capacity.map(|it| [it.cores as u64, it.memory_limit_bytes, it.reserved_bytes]);
        let figures = figures.map_or([const { ScalarValue::Int64(None) }; 3], |it| it.map(count));
        let (known, why) = (
            [text(url), fault.is_none().into()],
            [ScalarValue::Utf8View(fault)],
        );
        [&known[..], &figures, &why].concat()
    };
    Ok(nodes(context, None).await.into_iter().map(row).collect())
}
