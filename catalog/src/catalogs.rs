//! The way in, and the statements that change a catalog.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rusqlite::params;

use crate::catalog::in_catalog;
use crate::guard::{Guarded, guard};
use crate::name::{self, fold, not_found};
use crate::properties::TYPE;
use crate::store::Store;
use crate::{
    Catalog, CatalogConfig, Connector, Error, IfExists, IfMissing, Properties, Result, rules,
};

/// Names that the engine answers for itself.
const RESERVED: &[&str] = &["information_schema", "system", "temp"];

/// Everything that is kept under one home. Cheap to build and to clone.
#[derive(Clone)]
pub struct Catalogs {
    pub(crate) store: Store,
    connectors: Arc<[Arc<dyn Connector>]>,
}

/// What an `ALTER CATALOG` does to the properties.
#[derive(Clone)]
pub enum Change {
    Set(Properties),
    /// A key that is allowed but not set is passed over.
    Unset(Vec<String>),
}

impl Catalogs {
    /// Touches nothing. The home and the store are created by the first change.
    pub fn new(home: &Path, connectors: impl IntoIterator<Item = Arc<dyn Connector>>) -> Self {
        Self {
            store: Store::new(home),
            connectors: connectors.into_iter().collect(),
        }
    }

    /// Every catalog, the built-in one too, in order of name. Asks no connector.
    pub async fn catalogs(&self) -> Result<Vec<Catalog>> {
        let all = self.store.read(|db| {
            let mut all = db.prepare("SELECT * FROM catalogs ORDER BY key")?;
            let all: rusqlite::Result<_> = all.query_map([], Catalog::from_row)?.collect();
            Ok(all?)
        });
        all.await
    }

    /// The current version of a catalog. Asks no connector.
    pub async fn catalog(&self, name: &str) -> Result<Catalog> {
        (self.find(name).await?).ok_or_else(|| not_found("catalog", name))
    }

    /// Validates `properties`, and only then stores the catalog, as version 1.
    pub async fn create_catalog(
        &self,
        name: &str,
        mut properties: Properties,
        if_exists: IfExists,
    ) -> Result<()> {
        name::check("catalog", name, RESERVED)?;
        if self.find(name).await?.is_some() {
            return if_exists.taken("catalog", name);
        }
        (self.validate(&mut properties).await).map_err(in_catalog(name))?;
        let name = name.to_owned();
        let insert = self.store.write(move |db| {
            if Catalog::find(db, &name)?.is_some() {
                return Ok(if_exists.taken("catalog", &name)?);
            }
            db.execute(
                "INSERT INTO catalogs VALUES (random(), ?, ?, 1, ?)",
                params![fold(&name), name, properties.to_json()],
            )?;
            Ok(())
        });
        insert.await
    }

    /// Applies `change` to the current version, validates the whole result outside any
    /// transaction, and publishes it if that version is still current. If it is not, starts again
    /// from the new one, so every round lost is a round that someone else won.
    pub async fn alter_catalog(
        &self,
        name: &str,
        change: &Change,
        if_missing: IfMissing,
    ) -> Result<()> {
        loop {
            let Some(base) = self.find(name).await? else {
                return if_missing.missing(not_found("catalog", name));
            };
            let proposed = (self.propose(&base, change).await).map_err(in_catalog(&base.name))?;
            let publish = self.store.write(move |db| {
                Ok(db.execute(
                    "UPDATE catalogs SET properties = ?, version = version + 1
                     WHERE id = ? AND version = ?",
                    params![proposed.to_json(), base.id, base.version],
                )?)
            });
            if publish.await? == 1 {
                return Ok(());
            }
        }
    }

    /// Tables, views and grants follow, and so does the scope of a view defined while the catalog
    /// was in use. A view's SQL is not rewritten.
    pub async fn rename_catalog(&self, name: &str, to: &str, if_missing: IfMissing) -> Result<()> {
        name::check("catalog", to, RESERVED)?;
        let (name, to) = (name.to_owned(), to.to_owned());
        let rename = self.store.write(move |db| {
            let Some(catalog) = Catalog::find(db, &name)? else {
                return Ok(if_missing.missing(not_found("catalog", &name))?);
            };
            refuse_local(&catalog, "renamed")?;
            if Catalog::find(db, &to)?.is_some_and(|other| other.id != catalog.id) {
                return Ok(IfExists::Fail.taken("catalog", &to)?);
            }
            db.execute(
                "UPDATE catalogs SET key = ?, name = ?, version = version + 1 WHERE id = ?",
                params![fold(&to), to, catalog.id],
            )?;
            db.execute(
                "UPDATE definitions SET scope_catalog_key = ?, scope_catalog = ?
                 WHERE scope_catalog_key = ?",
                params![fold(&to), to, fold(&name)],
            )?;
            Ok(())
        });
        rename.await
    }

    /// Forgets the catalog with its external tables, views and grants. Deletes no data.
    pub async fn drop_catalog(&self, name: &str, if_missing: IfMissing) -> Result<()> {
        let name = name.to_owned();
        let delete = self.store.write(move |db| {
            let Some(catalog) = Catalog::find(db, &name)? else {
                return Ok(if_missing.missing(not_found("catalog", &name))?);
            };
            refuse_local(&catalog, "dropped")?;
            db.execute("DELETE FROM catalogs WHERE id = ?", [catalog.id])?;
            Ok(())
        });
        delete.await
    }

    /// The catalog's connector, with its references read now. The built-in catalog has none.
    pub(crate) async fn connect(&self, catalog: &Catalog) -> Result<Option<Guarded<'_>>> {
        let Some(connector) = self.connector_of(catalog)? else {
            return Ok(None);
        };
        let config = CatalogConfig::resolve(&catalog.properties).await?;
        Ok(Some(Guarded { connector, config }))
    }

    async fn find(&self, name: &str) -> Result<Option<Catalog>> {
        let name = name.to_owned();
        let find = self.store.read(move |db| Ok(Catalog::find(db, &name)?));
        find.await
    }

    async fn propose(&self, base: &Catalog, change: &Change) -> Result<Properties> {
        let mut properties = base.properties.clone();
        match change {
            Change::Set(changed) => properties.set_all(changed),
            Change::Unset(keys) => {
                for key in keys {
                    // A misspelling would leave in force what the user meant to remove.
                    if !properties.remove(key) {
                        let key = key.to_ascii_lowercase();
                        rules::check_catalog_key(&key, self.connector_of(base)?)?;
                    }
                }
            }
        }
        if base.is_local() {
            rules::check_catalog(&properties, None)?;
        } else {
            self.validate(&mut properties).await?;
        }
        Ok(properties)
    }

    /// Leaves `properties` as they are to be stored.
    async fn validate(&self, properties: &mut Properties) -> Result<()> {
        let connector = self.connector(properties)?;
        if connector.warehouse_is_a_folder() {
            properties.anchor_warehouse()?;
        }
        let properties = &*properties;
        rules::check_catalog(properties, Some(connector))?;
        guard(properties, async { connector.validate(properties).await }).await?;
        if !rules::tests_connection(properties)? {
            return Ok(());
        }
        let test = async {
            let config = CatalogConfig::resolve(properties).await?;
            Guarded { connector, config }.test_connection().await
        };
        test.await.map_err(|error| {
            error.context("the connection test failed ('test-connection' = 'false' skips it)")
        })
    }

    fn connector_of(&self, catalog: &Catalog) -> Result<Option<&dyn Connector>> {
        (!catalog.is_local())
            .then(|| self.connector(&catalog.properties))
            .transpose()
    }

    fn connector(&self, properties: &Properties) -> Result<&dyn Connector> {
        let wanted = properties.expose(TYPE).unwrap_or_default().trim();
        let connectors = || self.connectors.iter().map(Arc::as_ref);
        connectors()
            .find(|connector| connector.catalog_type().eq_ignore_ascii_case(wanted))
            .ok_or_else(|| {
                let types: Vec<_> = connectors().map(Connector::catalog_type).collect();
                let types = types.join(", ");
                Error::invalid(format!("the property '{TYPE}' must be one of: {types}"))
            })
    }
}

impl fmt::Debug for Catalogs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catalogs")
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(properties) => write!(f, "Set({properties:?})"),
            Self::Unset(keys) => {
                let keys: Vec<_> = keys
                    .iter()
                    .map(|key| trawl_options::shown_key(key))
                    .collect();
                write!(f, "Unset({keys:?})")
            }
        }
    }
}

fn refuse_local(catalog: &Catalog, done: &str) -> Result<()> {
    if catalog.is_local() {
        let name = &catalog.name;
        return Err(Error::invalid(format!(
            "catalog {name} is built in, and cannot be {done}"
        )));
    }
    Ok(())
}
