//! A home, a warehouse of empty folders, and a connector over them that can be made to misbehave.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot};
use trawl_catalog::*;
use trawl_options::StoreKey::S3SecretKey;

pub const SECRET: &str = "wJq7canaryXv93kPzT1secretLm0";
pub const SLOTS: [&str; 8] = ["s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7"];

/// What a gated connector is about to list with, and the way to let it go on.
pub type Paused = (Properties, oneshot::Sender<()>);

#[derive(Default)]
struct Folders {
    gate: Option<mpsc::UnboundedSender<Paused>>,
}

#[async_trait]
impl Connector for Folders {
    fn catalog_type(&self) -> &'static str {
        "files"
    }

    fn own_keys(&self) -> &[&'static str] {
        &["fault", "s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7"]
    }

    async fn databases(&self, config: &CatalogConfig) -> Result<Vec<String>> {
        if let Some(gate) = &self.gate {
            let (resume, resumed) = oneshot::channel();
            gate.send((config.properties().clone(), resume)).unwrap();
            resumed.await.unwrap();
        }
        let key = config.store().get(S3SecretKey).unwrap_or_default();
        match config.properties().expose("fault") {
            Some("crash") => panic!("cannot sign with {key}"),
            Some("deny") => {
                let url = format!("https://host/?X-Amz-Signature={SECRET}");
                let message = format!("bad key <{key}> in bucket for {url}");
                Err(Error::new(ErrorKind::Denied, message))
            }
            _ => list(config.warehouse()?.expose().as_ref()),
        }
    }

    async fn tables(&self, config: &CatalogConfig, database: &str) -> Result<Vec<String>> {
        let folder = Path::new(config.warehouse()?.expose()).join(database);
        if folder.is_dir() {
            list(&folder)
        } else {
            Ok(Vec::new())
        }
    }

    async fn table(
        &self,
        config: &CatalogConfig,
        database: &str,
        table: &str,
    ) -> Result<Option<DiscoveredTable>> {
        let folder = format!("{}/{database}/{table}", config.warehouse()?.expose());
        let options = fs::read_to_string(format!("{folder}/options")).unwrap_or_default();
        let options = options.lines().filter_map(|line| line.split_once('='));
        Ok(Path::new(&folder).is_dir().then(|| DiscoveredTable {
            format: Some("parquet".into()),
            options: options.map(|(k, v)| (k.into(), v.into())).collect(),
            ..DiscoveredTable::at(Location::new(&folder))
        }))
    }
}

pub fn list(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder)
        .map_err(|error| Error::new(ErrorKind::Unavailable, format!("cannot list: {error}")))?;
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    Ok(names.collect())
}

pub fn open(home: &Path) -> Catalogs {
    Catalogs::new(home, [Arc::new(Folders::default()) as _])
}

/// The catalog `lake`, whose warehouse holds `db.t`.
pub struct Lake {
    folder: TempDir,
    pub catalogs: Catalogs,
}

impl Lake {
    pub async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let catalogs = open(&folder.path().join("home"));
        let lake = Self { folder, catalogs };
        fs::create_dir_all(lake.path("warehouse/db/t")).unwrap();
        lake.create("lake", &[]).await.unwrap();
        lake
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn text(&self, relative: &str) -> String {
        self.path(relative).to_str().unwrap().into()
    }

    pub async fn create(&self, name: &str, more: &[(&str, &str)]) -> Result<()> {
        let warehouse = self.text("warehouse");
        let base = [("type", "files"), ("warehouse", &warehouse)];
        let properties = Properties::new([&base, more].concat())?;
        (self
            .catalogs
            .create_catalog(name, properties, IfExists::Fail))
        .await
    }

    pub async fn set(&self, pairs: &[(&str, &str)]) -> Result<()> {
        set(&self.catalogs, pairs).await
    }

    pub async fn unset(&self, key: &str) -> Result<()> {
        let change = Change::Unset(vec![key.into()]);
        (self
            .catalogs
            .alter_catalog("lake", &change, IfMissing::Fail))
        .await
    }

    pub async fn current(&self) -> Catalog {
        self.catalogs.catalog("lake").await.unwrap()
    }

    pub async fn external(&self, table: &str, at: &str, options: &[(&str, &str)]) -> Result<()> {
        let definition = Definition::Table(ExternalTable {
            options: Properties::new(options.to_vec())?,
            ..ExternalTable::at(at)
        });
        (self
            .catalogs
            .define(&name(table), definition, IfExists::Fail))
        .await
    }

    pub async fn table(&self, table: &str) -> Result<Table> {
        let found = self.catalogs.lookup(&[name(table)]).await?;
        resolve(&self.catalogs, &found[0]).await
    }

    /// A second way into the same home, whose every listing of databases waits to be resumed.
    pub fn gated(&self) -> (Catalogs, mpsc::UnboundedReceiver<Paused>) {
        let (gate, paused) = mpsc::unbounded_channel();
        let connector = Arc::new(Folders { gate: Some(gate) });
        (Catalogs::new(&self.path("home"), [connector as _]), paused)
    }
}

pub async fn set(catalogs: &Catalogs, pairs: &[(&str, &str)]) -> Result<()> {
    let change = Change::Set(Properties::new(pairs.to_vec())?);
    (catalogs.alter_catalog("lake", &change, IfMissing::Fail)).await
}

pub async fn resolve(catalogs: &Catalogs, lookup: &Lookup) -> Result<Table> {
    match catalogs.resolve(lookup).await? {
        Resolved::Table(table) => Ok(*table),
        Resolved::View(view) => panic!("expected a table, found {view:?}"),
    }
}

pub fn name(dotted: &str) -> TableName {
    let parts: Vec<_> = dotted.splitn(3, '.').collect();
    TableName::new(parts[0], parts[1], parts[2])
}

pub fn view(sql: &str) -> Definition {
    Definition::View(View {
        sql: sql.into(),
        columns: Vec::new(),
        catalog: "lake".into(),
        database: "db".into(),
    })
}

pub fn keys(secret: &str) -> [(&str, &str); 2] {
    [("s3.access-key", "k"), ("s3.secret-key", secret)]
}

pub fn secret_key(table: &Table) -> &str {
    table.store.get(S3SecretKey).unwrap()
}

/// Asserts a failure that says `words` and does not hold the canary.
#[track_caller]
pub fn refused<T: Debug>(outcome: Result<T>, words: &str) -> ErrorKind {
    let error = outcome.unwrap_err();
    assert!(
        error.to_string().contains(words),
        "no {words:?} in: {error}"
    );
    let shown = format!("{error} {error:?}").to_lowercase();
    assert!(!shown.contains(&SECRET.to_lowercase()), "{error}");
    error.kind()
}
