//! One statement's way to the catalogs, and so the place to decide who sees and changes which.

use std::sync::Arc;

use trawl_catalog::{Catalog, Catalogs, Listed, Lookup, Resolved, TableName};
use trawl_scanner::storage::Peek;

use super::files::Files;
use crate::Result;
use crate::context::Context;
use crate::error::from_catalog;

/// A [`Catalog`] or a [`Lookup`] is had only from the first three methods, and the rest need one.
/// Whatever changes the store goes through [`Self::for_changes`].
pub(crate) struct Directory {
    catalogs: Catalogs,
    files: Arc<Files>,
}

impl Directory {
    /// Opens nothing.
    pub fn new(context: &Arc<Context>) -> Self {
        let files = Arc::new(Files::new(context.clone()));
        Self {
            catalogs: Catalogs::new(context.engine.home().path(), [files.clone() as _]),
            files,
        }
    }

    pub async fn catalogs(&self) -> Result<Vec<Catalog>> {
        self.catalogs.catalogs().await.map_err(from_catalog)
    }

    pub async fn catalog(&self, name: &str) -> Result<Catalog> {
        self.catalogs.catalog(name).await.map_err(from_catalog)
    }

    /// One for each name, all from one snapshot of the store.
    pub async fn lookup(&self, names: &[TableName]) -> Result<Vec<Lookup>> {
        self.catalogs.lookup(names).await.map_err(from_catalog)
    }

    pub async fn lookup_one(&self, name: &TableName) -> Result<Lookup> {
        Ok(self.lookup(std::slice::from_ref(name)).await?.remove(0))
    }

    pub async fn resolve(&self, lookup: &Lookup) -> Result<Resolved> {
        self.catalogs.resolve(lookup).await.map_err(from_catalog)
    }

    pub async fn databases(&self, catalog: &Catalog) -> Result<Vec<String>> {
        self.catalogs.databases(catalog).await.map_err(from_catalog)
    }

    pub async fn tables(&self, catalog: &Catalog, database: &str) -> Result<Vec<Listed>> {
        (self.catalogs.tables(catalog, database).await).map_err(from_catalog)
    }

    /// The stored tables and views, for which no warehouse is asked.
    pub async fn defined(&self, catalog: &Catalog) -> Result<Vec<Listed>> {
        self.catalogs
            .defined(catalog, None)
            .await
            .map_err(from_catalog)
    }

    pub(super) fn for_changes(&self) -> &Catalogs {
        &self.catalogs
    }

    /// What was listed to find tables. While it is held, binding need not list it again.
    pub(super) fn take_peeks(&self) -> Vec<Peek> {
        self.files.take_peeks()
    }
}
