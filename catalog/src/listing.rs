//! A catalog's databases and tables: what is stored, together with what its connector finds.

use std::collections::HashSet;

use rusqlite::params;

use crate::catalog::in_catalog;
use crate::guard::{Guarded, check_segment};
use crate::name::{fold, not_found, suggest};
use crate::{Catalog, Catalogs, Error, Kind, MAIN, Result, TableName};

/// A table or view in a listing, spelt as it was created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: TableName,
    pub kind: Kind,
}

impl Catalogs {
    /// The stored tables and views of one database or of all, in order. Asks no connector.
    pub async fn defined(&self, catalog: &Catalog, database: Option<&str>) -> Result<Vec<Listed>> {
        let (id, catalog, database) = (catalog.id, catalog.name.clone(), database.map(fold));
        let list = self.store.read(move |db| {
            let mut list = db.prepare(
                "SELECT database_name, name, sql IS NULL FROM definitions
                 WHERE catalog_id = ?1 AND (?2 IS NULL OR database_key = ?2)
                 ORDER BY database_key, key",
            )?;
            let rows = list.query_map(params![id, database], |row| {
                let name = TableName {
                    catalog: catalog.clone(),
                    database: row.get(0)?,
                    table: row.get(1)?,
                };
                let kind = if row.get(2)? { Kind::Table } else { Kind::View };
                Ok(Listed { name, kind })
            })?;
            Ok(rows.collect::<rusqlite::Result<_>>()?)
        });
        list.await
    }

    /// The warehouse's databases and those that hold a definition, in order.
    pub async fn databases(&self, catalog: &Catalog) -> Result<Vec<String>> {
        let discover = async {
            match self.connect(catalog).await? {
                Some(warehouse) => warehouse.databases().await,
                None => Ok(vec![MAIN.into()]),
            }
        };
        let mut databases = discover.await.map_err(in_catalog(&catalog.name))?;
        let mut seen: HashSet<_> = databases.iter().map(|name| fold(name)).collect();
        let defined = self.defined(catalog, None).await?.into_iter();
        let defined = defined.map(|listed| listed.name.database);
        databases.extend(defined.filter(|name| seen.insert(fold(name))));
        databases.sort_by_cached_key(|name| (fold(name), name.clone()));
        Ok(databases)
    }

    /// A database's tables and views, in order. Fails if there is no such database.
    pub async fn tables(&self, catalog: &Catalog, database: &str) -> Result<Vec<Listed>> {
        let mut tables = self.defined(catalog, Some(database)).await?;
        let hidden: HashSet<_> = tables.iter().map(|table| fold(&table.name.table)).collect();
        let discover = async {
            match self.connect(catalog).await? {
                Some(warehouse) => Contents::of(&warehouse, database).await,
                None => Ok(Contents::none_among(vec![MAIN.into()])),
            }
        };
        let contents = discover.await.map_err(in_catalog(&catalog.name))?;
        let found = contents
            .tables
            .iter()
            .filter(|table| !hidden.contains(&fold(table)));
        tables.extend(found.map(|table| Listed {
            name: TableName::new(&catalog.name, &contents.database, table),
            kind: Kind::Table,
        }));
        let databases = contents.databases;
        if tables.is_empty() && spelling(database, &databases)?.is_none() {
            let missing = not_found("database", format_args!("{}.{database}", catalog.name));
            if database == MAIN {
                let hint = format!("{missing}; name one, as in {}.<database>", catalog.name);
                return Err(Error::new(missing.kind(), hint));
            }
            return Err(suggest(
                missing,
                database,
                databases.iter().map(|name| &**name),
            ));
        }
        tables.sort_by_cached_key(|table| (fold(&table.name.table), table.name.table.clone()));
        Ok(tables)
    }
}

/// What a warehouse has in one database.
#[derive(Default)]
pub(crate) struct Contents {
    /// As the warehouse spells it.
    pub(crate) database: String,
    pub(crate) tables: Vec<String>,
    /// All of them, unless `tables` were found under the name as typed.
    databases: Vec<String>,
}

impl Contents {
    /// Lists the databases only if the name as typed finds nothing.
    pub(crate) async fn of(warehouse: &Guarded<'_>, typed: &str) -> Result<Self> {
        let mut contents = Self {
            database: typed.into(),
            ..Self::default()
        };
        if check_segment(typed).is_ok() {
            contents.tables = warehouse.tables(typed).await?;
        }
        if contents.tables.is_empty() {
            contents.databases = warehouse.databases().await?;
            if let Some(spelt) =
                spelling(typed, &contents.databases)?.filter(|spelt| *spelt != typed)
            {
                contents.tables = warehouse.tables(spelt).await?;
                contents.database = spelt.into();
            }
        }
        Ok(contents)
    }

    fn none_among(databases: Vec<String>) -> Self {
        Self {
            databases,
            ..Self::default()
        }
    }
}

/// The one of `names` that `typed` means: itself, or else the only one that differs just in case.
pub(crate) fn spelling<'a>(typed: &str, names: &'a [String]) -> Result<Option<&'a str>> {
    let folded = fold(typed);
    let names = names.iter().map(String::as_str);
    let mut alike: Vec<_> = names.filter(|name| fold(name) == folded).collect();
    if alike.contains(&typed) {
        alike.retain(|name| *name == typed);
    } else if alike.len() > 1 {
        alike.sort_unstable();
        let alike = alike.join(" or ");
        return Err(Error::invalid(format!(
            "{typed} is ambiguous; spell it as {alike}"
        )));
    }
    Ok(alike.pop())
}
