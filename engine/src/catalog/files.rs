//! The `files` catalog, in which each folder `<warehouse>/database/table` is a table.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use trawl_catalog::{
    CatalogConfig, Connector, DiscoveredTable, Error, ErrorKind, Location, Result,
};
use trawl_scanner::storage::{Access, Peek, Reader};

use crate::context::Context;
use crate::error::to_catalog;

/// Made for one statement, whose requests its own count among.
pub(super) struct Files {
    context: Arc<Context>,
    peeks: Mutex<Vec<Peek>>,
}

impl Files {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            peeks: Mutex::default(),
        }
    }

    pub fn take_peeks(&self) -> Vec<Peek> {
        std::mem::take(&mut self.peeks.lock())
    }

    /// A reader of the warehouse, and the path of the folder that `names` lead to in it.
    fn folder(&self, config: &CatalogConfig, names: &[&str]) -> Result<(Reader, String)> {
        let (context, warehouse) = (&self.context, config.warehouse()?);
        let warehouse = warehouse.expose();
        let reader = context.engine.0.scanner.reader(Access {
            query: context.record.id,
            grant: (context.rights.grant.including([warehouse])).map_err(to_catalog)?,
            store: config.store().clone(),
            use_caches: context.settings.shortcuts(),
            stats: context.record.stats.clone(),
        });
        let root = warehouse.strip_suffix('/').unwrap_or(warehouse);
        let parts = [root].into_iter().chain(names.iter().copied());
        Ok((reader, parts.flat_map(|part| [part, "/"]).collect()))
    }

    async fn subfolders(
        &self,
        config: &CatalogConfig,
        names: &[&str],
    ) -> Result<Option<Vec<String>>> {
        let (reader, path) = self.folder(config, names)?;
        reader.subfolders(&path).await.map_err(to_catalog)
    }
}

#[async_trait]
impl Connector for Files {
    fn catalog_type(&self) -> &'static str {
        "files"
    }

    async fn databases(&self, config: &CatalogConfig) -> Result<Vec<String>> {
        let missing = format!("the warehouse '{}' is not a folder", config.warehouse()?);
        (self.subfolders(config, &[]).await?).ok_or_else(|| Error::new(ErrorKind::Invalid, missing))
    }

    async fn tables(&self, config: &CatalogConfig, database: &str) -> Result<Vec<String>> {
        Ok(self
            .subfolders(config, &[database])
            .await?
            .unwrap_or_default())
    }

    async fn table(
        &self,
        config: &CatalogConfig,
        database: &str,
        table: &str,
    ) -> Result<Option<DiscoveredTable>> {
        let (reader, path) = self.folder(config, &[database, table])?;
        let Some(peek) = reader.peek(&path).await.map_err(to_catalog)? else {
            return Ok(None);
        };
        self.peeks.lock().push(peek);
        Ok(Some(DiscoveredTable {
            location: Location::new(path),
            format: None,
            options: Vec::new(),
        }))
    }
}
