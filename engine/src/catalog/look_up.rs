//! Finds what every name in a query stands for, and every name in the views among them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::try_join_all;
use secrecy::ExposeSecret;
use trawl_catalog::{Catalog, Definition, LOCAL, Lookup, Resolved, Table, TableName, View};

use super::Directory;
use crate::statement::{MAX_TABLES, Namespace, Query, same_name, too_many_tables};
use crate::temporary::{self, Body, Objects};
use crate::{Error, ErrorKind, Result, system};

pub(super) enum Found {
    Table(Box<Table>),
    View(ParsedView),
}

pub(crate) struct ParsedView {
    pub query: Arc<Query>,
    pub columns: Vec<String>,
    pub namespace: Namespace,
}

impl ParsedView {
    pub fn new(name: &TableName, view: &View) -> Result<Self> {
        let query = Query::parse(view.sql.expose_secret());
        Ok(Self {
            query: Arc::new(query.map_err(|error| error.context(format_args!("view {name}")))?),
            columns: view.columns.clone(),
            namespace: Namespace {
                catalog: view.catalog.clone(),
                database: view.database.clone(),
            },
        })
    }
}

/// By name as it was written and completed.
pub(super) type Names = HashMap<TableName, Found>;

/// The names that `query` needs from the store.
pub(super) fn stored_names(query: &Query, namespace: &Namespace) -> Vec<TableName> {
    let stored = query.names().filter(|name| !system::is_reserved(name));
    stored.map(|name| name.complete(namespace)).collect()
}

/// As [`stored_names`], for a query that sees `temporary` objects, and for those of them that are views.
pub(super) fn names_past(
    temporary: &Objects,
    query: &Query,
    namespace: &Namespace,
) -> Result<Vec<TableName>> {
    let (mut wanted, mut opened, mut waiting) =
        (Vec::new(), HashSet::new(), vec![(query, namespace)]);
    while let Some((query, namespace)) = waiting.pop() {
        for name in query.names().filter(|name| !system::is_reserved(name)) {
            match temporary.find(name) {
                None if temporary::must_name(name) => {
                    return Err(Error::invalid(format!("table {name} does not exist")));
                }
                None => wanted.push(name.complete(namespace)),
                Some(object) => {
                    if let Body::View(view, _) = &object.body
                        && opened.insert(&object.name)
                    {
                        waiting.push((&view.query, &view.namespace));
                    }
                }
            }
        }
    }
    Ok(wanted)
}

/// Reads the store until no view is left to open, and only then asks the warehouses, all at once.
/// What `known` holds is not looked up.
pub(super) async fn look_up(
    directory: &Directory,
    wanted: &[TableName],
    mut known: Names,
) -> Result<Names> {
    let (views, tables) = loop {
        if let Some(stored) = read_store(directory, wanted, &known).await? {
            break stored;
        }
    };
    known.extend(views);
    let resolving = tables.into_iter().map(async |lookup| {
        let found = match directory.resolve(&lookup).await {
            Ok(Resolved::Table(table)) => Found::Table(table),
            Ok(Resolved::View(view)) => Found::View(ParsedView::new(&lookup.name, &view)?),
            Err(error) => return Err(with_hint(&lookup, error)),
        };
        Ok((lookup.name, found))
    });
    known.extend(try_join_all(resolving).await?);
    Ok(known)
}

/// The views, and the other names. `None` if a catalog changed between two reads.
async fn read_store(
    directory: &Directory,
    wanted: &[TableName],
    known: &Names,
) -> Result<Option<(Names, Vec<Lookup>)>> {
    let (mut views, mut tables, mut catalogs) = (Names::new(), Vec::new(), Vec::<Catalog>::new());
    let (mut wanted, mut seen) = (wanted.to_vec(), HashSet::new());
    loop {
        wanted.retain(|name| !known.contains_key(name) && seen.insert(name.clone()));
        if wanted.is_empty() {
            return Ok(Some((views, tables)));
        }
        if seen.len() > MAX_TABLES {
            return Err(too_many_tables());
        }
        for lookup in directory.lookup(&std::mem::take(&mut wanted)).await? {
            match catalogs
                .iter()
                .find(|read| same_name(&read.name, &lookup.catalog.name))
            {
                Some(read) if *read != lookup.catalog => return Ok(None),
                Some(_) => {}
                None => catalogs.push(lookup.catalog.clone()),
            }
            if let Some(Definition::View(view)) = &lookup.definition {
                let view = ParsedView::new(&lookup.name, view)?;
                wanted.extend(stored_names(&view.query, &view.namespace));
                views.insert(lookup.name, Found::View(view));
            } else {
                tables.push(lookup);
            }
        }
    }
}

/// `FROM data.parquet` is a name, and was most likely meant as a path.
fn with_hint(lookup: &Lookup, error: Error) -> Error {
    let is_unknown = lookup.catalog.name == LOCAL && lookup.definition.is_none();
    match error.to_string() {
        text if is_unknown && error.kind() == ErrorKind::Invalid && !text.ends_with('?') => {
            Error::invalid(format!(
                "{text}; to read files, write their path in single quotes"
            ))
        }
        _ => error,
    }
}
