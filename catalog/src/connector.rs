use std::fmt;

use async_trait::async_trait;
use trawl_options::StoreOptions;

use crate::{CatalogConfig, Location, Properties, Result, config};

/// One type of catalog: how to check its properties and find its tables.
///
/// A connector is never called inside a transaction or under a lock, so a slow one delays only
/// its own statement. A panic in an async method fails that statement alone, and its message is
/// withheld. Errors are cleared of the catalog's secrets before anyone sees them.
///
/// Names are matched exactly here; [`Catalogs`](crate::Catalogs) deals with letter case. A name
/// passed in is always one plain path segment: never `..`, and with no separator or wildcard.
#[async_trait]
pub trait Connector: Send + Sync {
    /// The value of the `type` property that selects this connector, in lower case.
    fn catalog_type(&self) -> &'static str;

    /// Property keys of this type's own, in lower case. Their values are hidden, unless
    /// [`shown_property`](crate::shown_property) knows them.
    fn own_keys(&self) -> &[&'static str] {
        &[]
    }

    /// If not, `warehouse` is a name, and is stored as it was typed.
    fn warehouse_is_a_folder(&self) -> bool {
        true
    }

    /// Checks a whole proposed set, whose common keys are already valid, without contacting
    /// anything. References are still unread. By default, requires `warehouse`.
    async fn validate(&self, properties: &Properties) -> Result<()> {
        config::warehouse(properties).map(drop)
    }

    /// Proves that a proposed set works, unless it has `'test-connection' = 'false'`. By default,
    /// lists the databases.
    async fn test_connection(&self, config: &CatalogConfig) -> Result<()> {
        self.databases(config).await.map(drop)
    }

    /// The databases, in any order. An empty warehouse has none, and is not an error.
    async fn databases(&self, config: &CatalogConfig) -> Result<Vec<String>>;

    /// The tables of a database, in any order: none if there is no such database.
    async fn tables(&self, config: &CatalogConfig, database: &str) -> Result<Vec<String>>;

    /// Where a table is and how to read it, or `None` if there is no such database or table.
    async fn table(
        &self,
        config: &CatalogConfig,
        database: &str,
        table: &str,
    ) -> Result<Option<DiscoveredTable>>;
}

/// A table that a [`Connector`] found.
#[derive(Clone)]
pub struct DiscoveredTable {
    pub location: Location,
    /// `None` leaves it to be detected from the files.
    pub format: Option<String>,
    /// What the table's own metadata stores. Only reader options are taken, one that is out of
    /// range is ignored with a warning, and references are never followed.
    pub options: Vec<(String, String)>,
    /// `None` takes the catalog's.
    pub store: Option<StoreOptions>,
    /// The places that whoever may read the table may read through it.
    pub granted: Vec<Location>,
}

impl DiscoveredTable {
    /// A table that lies under `location`, and nowhere else.
    pub fn at(location: Location) -> Self {
        Self {
            granted: vec![location.clone()],
            location,
            format: None,
            options: Vec::new(),
            store: None,
        }
    }
}

impl fmt::Debug for DiscoveredTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DiscoveredTable")
            .field("location", &self.location)
            .field("format", &self.format)
            .finish_non_exhaustive()
    }
}
