//! One statement's way to the catalogs, and so the place to decide who sees and changes which.

use std::sync::Arc;

use trawl_catalog::{Catalog, Catalogs, Connector, LOCAL, Listed, Lookup, Resolved, TableName};
use trawl_options::redact_url;
use trawl_scanner::storage::Peek;

use super::files::{Files, LAYOUTS};
use super::rest::Rest;
use crate::context::Context;
use crate::error::from_catalog;
use crate::statement::same_name;
use crate::{Error, ErrorKind, Result};

/// A [`Catalog`] or a [`Lookup`] is had only from the first three methods, and the rest need one.
/// Whatever changes the store goes through [`Self::for_admin`].
pub(crate) struct Directory {
    context: Arc<Context>,
    catalogs: Catalogs,
    connectors: Vec<Arc<Files>>,
}

impl Directory {
    /// Opens nothing.
    pub fn new(context: &Arc<Context>) -> Self {
        let connectors = LAYOUTS.map(|layout| Arc::new(Files::new(layout, context.clone())));
        let rest: Arc<dyn Connector> = Arc::new(Rest::new(context.clone()));
        let all = connectors.iter().map(|it| it.clone() as _).chain([rest]);
        Self {
            catalogs: Catalogs::new(context.engine.home().path(), all),
            connectors: connectors.into(),
            context: context.clone(),
        }
    }

    pub async fn catalogs(&self) -> Result<Vec<Catalog>> {
        let mut all = self.catalogs.catalogs().await.map_err(from_catalog)?;
        all.retain(|catalog| self.context.caller.may_select(catalog));
        Ok(all)
    }

    pub async fn catalog(&self, name: &str) -> Result<Catalog> {
        let catalog = self.catalogs.catalog(name).await.map_err(from_catalog)?;
        match self.context.caller.may_select(&catalog) {
            true => Ok(catalog),
            false => Err(not_granted(name)),
        }
    }

    /// One for each name, all from one snapshot of the store.
    pub async fn lookup(&self, names: &[TableName]) -> Result<Vec<Lookup>> {
        let caller = &self.context.caller;
        let error = match self.catalogs.lookup(names).await {
            Ok(found) => {
                return match found
                    .iter()
                    .find(|lookup| !caller.may_select(&lookup.catalog))
                {
                    Some(hidden) => Err(not_granted(&hidden.name.catalog)),
                    None => Ok(found),
                };
            }
            Err(error) => from_catalog(error),
        };
        // To name a later catalog as missing would tell a reader that the earlier ones exist.
        if !caller.is_admin() {
            for name in names {
                self.catalog(&name.catalog).await?;
            }
        }
        Err(error)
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

    pub(super) fn for_admin(&self, action: &str) -> Result<&Catalogs> {
        self.context.caller.require_admin(action)?;
        Ok(&self.catalogs)
    }

    /// What was listed to find tables. While it is held, binding need not list it again.
    pub(super) fn take_peeks(&self) -> Vec<Peek> {
        (self.connectors.iter().flat_map(|it| it.take_peeks())).collect()
    }
}

/// The same error as for a catalog that does not exist, unless it is the one that always does.
fn not_granted(catalog: &str) -> Error {
    match same_name(catalog, LOCAL) {
        true => Error::new(
            ErrorKind::Denied,
            format!(
                "catalog {LOCAL} is not granted to you; name one from SHOW CATALOGS, or write a path in single quotes"
            ),
        ),
        false => Error::invalid(redact_url(&format!("catalog {catalog} does not exist"))),
    }
}
