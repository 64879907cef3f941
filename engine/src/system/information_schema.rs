//! `information_schema`. Each level (catalog, database, table) is narrowed by the query's filters
//! before the next is listed, so nothing that they reject is contacted.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use trawl_catalog::{self as stored, Catalog, Kind, Listed, MAIN, TableName};

use super::{Definition, INFORMATION_SCHEMA, Request, Row, TEXT, text};
use crate::catalog::{self, Directory};
use crate::plan::types::sql_name;
use crate::run::{self, report};
use crate::statement::{Query, same_name};
use crate::temporary::{Body, Objects, TEMP};
use crate::{ErrorKind, Result};

/// How many catalogs, databases or tables are asked about at once.
const WIDTH: usize = 16;

pub(super) static SCHEMATA: Definition = Definition {
    database: INFORMATION_SCHEMA,
    name: "schemata",
    columns: &[("catalog_name", TEXT), ("schema_name", TEXT)],
    rows: |request| async { Walk::new(request).schemata().await }.boxed(),
};

pub(super) static TABLES: Definition = Definition {
    database: INFORMATION_SCHEMA,
    name: "tables",
    columns: &[
        ("table_catalog", TEXT),
        ("table_schema", TEXT),
        ("table_name", TEXT),
        ("table_type", TEXT),
    ],
    rows: |request| async { Walk::new(request).tables().await }.boxed(),
};

pub(super) static VIEWS: Definition = Definition {
    database: INFORMATION_SCHEMA,
    name: "views",
    columns: &[
        ("table_catalog", TEXT),
        ("table_schema", TEXT),
        ("table_name", TEXT),
        ("view_definition", TEXT),
    ],
    rows: |request| async { Walk::new(request).views().await }.boxed(),
};

pub(super) static COLUMNS: Definition = Definition {
    database: INFORMATION_SCHEMA,
    name: "columns",
    columns: &[
        ("table_catalog", TEXT),
        ("table_schema", TEXT),
        ("table_name", TEXT),
        ("column_name", TEXT),
        ("ordinal_position", DataType::Int64),
        ("is_nullable", TEXT),
        ("data_type", TEXT),
    ],
    rows: |request| async { Walk::new(request).columns().await }.boxed(),
};

/// A row that starts with a table's three names.
fn row<const N: usize>(name: &TableName, rest: [ScalarValue; N]) -> Row {
    let names = [&name.catalog, &name.database, &name.table].map(text);
    names.into_iter().chain(rest).collect()
}

fn database_row((catalog, database): &(Catalog, String)) -> Row {
    vec![text(&catalog.name), text(database)]
}

struct Walk<'a> {
    request: &'a Request<'a>,
    directory: Directory,
    /// The session's, unless another catalog is asked about.
    temporary: Objects,
}

impl<'a> Walk<'a> {
    fn new(request: &'a Request<'a>) -> Self {
        let directory = Directory::new(request.context);
        let temporary = match request.catalog.is_none_or(|name| same_name(name, TEMP)) {
            true => request.context.temporaries.now(),
            false => Objects::default(),
        };
        Self {
            request,
            directory,
            temporary,
        }
    }

    async fn schemata(&self) -> Result<Vec<Row>> {
        let stored = self.all_databases().await?;
        let temp = self
            .temporary
            .iter()
            .next()
            .map(|_| vec![text(TEMP), text(MAIN)]);
        Ok(stored.iter().map(database_row).chain(temp).collect())
    }

    async fn tables(&self) -> Result<Vec<Row>> {
        let table = |Listed { name, kind }| match kind {
            Kind::Table if self.temporary.find(&(&name).into()).is_some() => {
                row(&name, [text("LOCAL TEMPORARY")])
            }
            Kind::Table => row(&name, [text("BASE TABLE")]),
            Kind::View => row(&name, [text("VIEW")]),
        };
        Ok(self.all_tables().await?.into_iter().map(table).collect())
    }

    /// Asks no warehouse.
    async fn views(&self) -> Result<Vec<Row>> {
        let defined =
            self.each_catalog(|catalog| async move { self.directory.defined(&catalog).await });
        let views = defined
            .await?
            .into_iter()
            .filter(|listed| listed.kind == Kind::View);
        let mut names = views.map(|view| view.name).collect();
        self.request.narrow(&mut names, |name| row(name, []));
        let mut rows = Vec::new();
        for lookup in self.directory.lookup(&names).await? {
            if let Some(stored::Definition::View(view)) = &lookup.definition {
                rows.push(row(&lookup.name, [text(catalog::view_definition(view)?)]));
            }
        }
        for object in self.temporary.iter() {
            if let Body::View(_, sql) = &object.body {
                rows.push(row(&object.name, [text(sql)]));
            }
        }
        Ok(rows)
    }

    async fn columns(&self) -> Result<Vec<Row>> {
        let context = self.request.context;
        let describe = |Listed { name, .. }| async move {
            let schema = async {
                let query = Arc::new(Query::of_table((&name).into())?);
                run::describe(context, &catalog::expand(context, query).await?).await
            };
            let schema = schema.await.map_err(|error| error.context(&name))?;
            let columns = schema
                .fields()
                .iter()
                .zip(1_i64..)
                .map(|(field, position)| {
                    let (nullable, data_type) =
                        (report::nullability(field), sql_name(field.data_type()));
                    row(
                        &name,
                        [
                            text(field.name()),
                            position.into(),
                            text(nullable),
                            text(data_type),
                        ],
                    )
                });
            Ok(columns.collect())
        };
        let mut tables = self.all_tables().await?;
        let is_filtered = self
            .request
            .narrow(&mut tables, |table| row(&table.name, []));
        self.each(tables, is_filtered, describe).await
    }

    async fn all_databases(&self) -> Result<Vec<(Catalog, String)>> {
        let list = |catalog: Catalog| async move {
            let names = self.directory.databases(&catalog).await?;
            Ok(names
                .into_iter()
                .map(|name| (catalog.clone(), name))
                .collect())
        };
        self.each_catalog(list).await
    }

    async fn all_tables(&self) -> Result<Vec<Listed>> {
        let mut databases = self.all_databases().await?;
        let is_filtered = self.request.narrow(&mut databases, database_row);
        let list = |(catalog, name): (Catalog, String)| async move {
            self.directory.tables(&catalog, &name).await
        };
        let mut tables = self.each(databases, is_filtered, list).await?;
        tables.extend(self.temporary.iter().map(|object| object.listed()));
        Ok(tables)
    }

    async fn each_catalog<T, F>(&self, list: impl Fn(Catalog) -> F) -> Result<Vec<T>>
    where
        F: Future<Output = Result<Vec<T>>>,
    {
        let mut catalogs = match self.request.catalog {
            Some(_) if self.temporary.iter().next().is_some() => Vec::new(),
            Some(name) => vec![self.directory.catalog(name).await?],
            None => self.directory.catalogs().await?,
        };
        let is_filtered = self
            .request
            .narrow(&mut catalogs, |catalog| vec![text(&catalog.name)]);
        self.each(
            catalogs,
            is_filtered || self.request.catalog.is_some(),
            list,
        )
        .await
    }

    /// What cannot be listed is left out with a warning, unless the query asked for it alone.
    async fn each<I, T, F>(
        &self,
        items: Vec<I>,
        is_filtered: bool,
        list: impl Fn(I) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<Vec<T>>>,
    {
        use ErrorKind::{BadData, Denied, FileChanged, Invalid, Unavailable};
        let is_named = is_filtered && items.len() == 1;
        let lists: Vec<_> = items.into_iter().map(list).collect();
        let listed = stream::iter(lists)
            .buffered(WIDTH)
            .map(|listed| match listed {
                Err(error)
                    if !is_named
                        && matches!(
                            error.kind(),
                            BadData | Denied | FileChanged | Invalid | Unavailable
                        ) =>
                {
                    self.request
                        .context
                        .warn([format!("left out of information_schema: {error}")]);
                    Ok(Vec::new())
                }
                other => other,
            });
        listed.try_concat().await
    }
}
