//! Catalogs of the type `iceberg-rest`, whose tables an Iceberg REST server names.
//!
//! | Module | Job |
//! |---|---|
//! | `settings` | The catalog's properties |
//! | `transport`, `tokens` | Requests and their failures; signing in |
//! | `client` | The server's configuration, namespaces and tables |
//! | `storage` | How a table's files are reached, and how far the server is trusted on that |

mod client;
mod settings;
mod storage;
mod tokens;
mod transport;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use trawl_catalog::{CatalogConfig, Connector, DiscoveredTable, Properties};

use self::client::Client;
use self::settings::Settings;
pub(crate) use self::tokens::Tokens;
use self::transport::Transport;
use crate::Result;
use crate::context::Context;
use crate::error::to_catalog;

/// Made for one statement, which asks each server for its configuration once.
pub(super) struct Rest {
    context: Arc<Context>,
    clients: Mutex<HashMap<Settings, Arc<OnceCell<Arc<Client>>>>>,
}

impl Rest {
    pub fn new(context: Arc<Context>) -> Self {
        let clients = Mutex::default();
        Self { context, clients }
    }

    async fn client(&self, config: &CatalogConfig) -> Result<Arc<Client>> {
        let settings = Settings::of(config.properties())?;
        let client = (self.clients.lock().entry(settings.clone()).or_default()).clone();
        let connect = || async {
            let transport = Transport::new(&self.context, &settings);
            Client::connect(transport, &settings).await.map(Arc::new)
        };
        client.get_or_try_init(connect).await.cloned()
    }
}

#[async_trait]
impl Connector for Rest {
    fn catalog_type(&self) -> &'static str {
        "iceberg-rest"
    }

    fn own_keys(&self) -> &[&'static str] {
        settings::KEYS
    }

    fn warehouse_is_a_folder(&self) -> bool {
        false
    }

    async fn validate(&self, properties: &Properties) -> trawl_catalog::Result<()> {
        settings::check(properties).map_err(to_catalog)
    }

    async fn test_connection(&self, config: &CatalogConfig) -> trawl_catalog::Result<()> {
        let test = async { self.client(config).await?.top_namespaces().await };
        test.await.map(drop).map_err(to_catalog)
    }

    async fn databases(&self, config: &CatalogConfig) -> trawl_catalog::Result<Vec<String>> {
        let list = async { self.client(config).await?.databases().await };
        list.await.map_err(to_catalog)
    }

    async fn tables(
        &self,
        config: &CatalogConfig,
        database: &str,
    ) -> trawl_catalog::Result<Vec<String>> {
        let list = async { self.client(config).await?.tables(database).await };
        list.await.map_err(to_catalog)
    }

    async fn table(
        &self,
        config: &CatalogConfig,
        database: &str,
        table: &str,
    ) -> trawl_catalog::Result<Option<DiscoveredTable>> {
        let load = async {
            let client = self.client(config).await?;
            let wants_keys = !storage::has_credentials(config.store());
            let loaded = client.table(database, table, wants_keys).await?;
            let found = loaded.map(|it| storage::discovered(&it, &client.config, config));
            found.transpose()
        };
        load.await.map_err(to_catalog)
    }
}
