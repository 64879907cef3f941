//! The built-in tables. Each is one [`Definition`] in [`TABLES`]: a name, columns, and a function
//! that gives its rows.

mod activity;
mod information_schema;
mod options;
mod processes;
mod provider;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use futures::future::BoxFuture;

pub(crate) use self::processes::process_rows;
use self::provider::{Provider, Request};
use crate::context::Context;
use crate::statement::{Name, same_name};
use crate::{Error, Result};

const SYSTEM: &str = "system";
const INFORMATION_SCHEMA: &str = "information_schema";

static TABLES: [&Definition; 11] = [
    &information_schema::COLUMNS,
    &information_schema::SCHEMATA,
    &information_schema::TABLES,
    &information_schema::VIEWS,
    &processes::ATTEMPTS,
    &processes::CACHES,
    &options::OPTIONS,
    &activity::QUERIES,
    &processes::RESOURCES,
    &processes::THREADS,
    &processes::WORKERS,
];

struct Definition {
    database: &'static str,
    name: &'static str,
    columns: &'static [(&'static str, DataType)],
    /// Called for each scan. It may give rows that the query's filters reject.
    rows: for<'a> fn(&'a Request<'a>) -> BoxFuture<'a, Result<Vec<Row>>>,
}

type Row = Vec<ScalarValue>;

const TEXT: DataType = DataType::Utf8View;

fn text(value: impl Into<String>) -> ScalarValue {
    ScalarValue::Utf8View(Some(value.into()))
}

fn count(value: impl TryInto<i64>) -> ScalarValue {
    value.try_into().unwrap_or(i64::MAX).into()
}

/// The built-in database that `qualifier` names, and the one catalog that it is to cover.
fn database(qualifier: &[String]) -> Option<(&'static str, Option<&String>)> {
    match qualifier {
        [only] if same_name(only, SYSTEM) => Some((SYSTEM, None)),
        [catalog @ .., last] if catalog.len() < 2 && same_name(last, INFORMATION_SCHEMA) => {
            Some((INFORMATION_SCHEMA, catalog.first()))
        }
        _ => None,
    }
}

fn database_of(table: &Name) -> Option<(&'static str, Option<&String>)> {
    database(table.parts().split_last()?.1)
}

fn tables_in(database: &str) -> impl Iterator<Item = &'static Definition> {
    TABLES
        .into_iter()
        .filter(move |table| table.database == database)
}

/// Whether `name` lies in a built-in database, whether or not there is such a table.
pub(crate) fn is_reserved(name: &Name) -> bool {
    database_of(name).is_some()
}

/// Whether `name` lies in `system`, whose tables are read from memory.
pub(crate) fn is_system(name: &Name) -> bool {
    database_of(name).is_some_and(|(database, _)| database == SYSTEM)
}

/// `None` unless `name` is a built-in database.
pub(crate) fn tables_of(name: &Name) -> Option<Vec<String>> {
    let (database, _) = database(name.parts())?;
    Some(
        tables_in(database)
            .map(|table| table.name.to_owned())
            .collect(),
    )
}

pub(crate) fn table(context: &Arc<Context>, name: &Name) -> Result<Arc<dyn TableProvider>> {
    let (database, catalog) = database_of(name).unwrap_or_default();
    match tables_in(database).find(|table| same_name(table.name, name.last())) {
        Some(table) => Ok(Arc::new(Provider::new(
            table,
            context.clone(),
            catalog.cloned(),
        ))),
        None => {
            let known: Vec<_> = tables_in(database).map(|table| table.name).collect();
            let known = known.join(", ");
            Err(Error::invalid(format!(
                "table {name} does not exist; {database} has: {known}"
            )))
        }
    }
}
