//! The catalogs in which each folder two levels under a warehouse is a table: `files` and `paimon`.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use trawl_catalog::{
    CatalogConfig, Connector, DiscoveredTable, Error, ErrorKind, Location, Result,
};
use trawl_scanner::storage::{Peek, Reader};

use crate::context::Context;
use crate::error::to_catalog;

/// How one type of catalog lays out its warehouse.
pub(super) struct Layout {
    catalog_type: &'static str,
    /// What follows a database's name in its folder's.
    database_suffix: &'static str,
    /// `None` leaves each table's to be detected.
    format: Option<&'static str>,
}

pub(super) const LAYOUTS: [Layout; 2] = [
    Layout {
        catalog_type: "files",
        database_suffix: "",
        format: None,
    },
    Layout {
        catalog_type: "paimon",
        database_suffix: ".db",
        format: Some("paimon"),
    },
];

/// Made for one statement, whose requests its own count among.
pub(super) struct Files {
    layout: Layout,
    context: Arc<Context>,
    peeks: Mutex<Vec<Peek>>,
}

impl Files {
    pub fn new(layout: Layout, context: Arc<Context>) -> Self {
        Self {
            layout,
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
        let grant = (context.rights.grant.including([warehouse])).map_err(to_catalog)?;
        let reader = context.reader(grant, config.store().clone());
        let root = warehouse.strip_suffix('/').unwrap_or(warehouse);
        let parts = names.iter().zip([self.layout.database_suffix, ""]);
        let below: String = parts
            .flat_map(|(name, suffix)| [name, suffix, "/"])
            .collect();
        Ok((reader, format!("{root}/{below}")))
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
        self.layout.catalog_type
    }

    async fn databases(&self, config: &CatalogConfig) -> Result<Vec<String>> {
        let missing = format!("the warehouse '{}' is not a folder", config.warehouse()?);
        let folders = self.subfolders(config, &[]).await?;
        let folders = folders.ok_or_else(|| Error::new(ErrorKind::Invalid, missing))?;
        let names = (folders.iter()).filter_map(|it| it.strip_suffix(self.layout.database_suffix));
        Ok(names.map(str::to_owned).collect())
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
            format: self.layout.format.map(str::to_owned),
            ..DiscoveredTable::at(Location::new(path))
        }))
    }
}
