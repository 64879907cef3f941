//! The routes of the Iceberg REST specification that a reader needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use super::settings::{Settings, below};
use super::transport::{Refusal, Transport};
use crate::{Error, Result};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const LISTINGS_IN_FLIGHT: usize = 16;
const MOST_NAMES: usize = 1_000_000;
const MOST_PAGES: usize = 100_000;
const MOST_LEVELS: usize = 32;
/// How servers say that a namespace has nothing inside for us: they cannot nest, it is gone, or it is closed.
const NO_CHILDREN: [u16; 5] = [400, 403, 404, 406, 501];

/// A server may give any value as `null`.
pub(super) type Texts = BTreeMap<String, Value>;
/// Its levels, outermost first. A database's name is these, joined by dots.
type Namespace = Vec<String>;

#[derive(Deserialize)]
pub(super) struct ServerConfig {
    pub defaults: Option<Texts>,
    pub overrides: Option<Texts>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LoadedTable {
    pub metadata_location: Option<String>,
    pub metadata: Metadata,
    pub config: Option<Texts>,
    pub storage_credentials: Option<Vec<StorageCredential>>,
    pub read_restrictions: Option<Texts>,
}

#[derive(Deserialize)]
pub(super) struct Metadata {
    pub location: Option<String>,
    pub properties: Option<Texts>,
}

#[derive(Deserialize)]
pub(super) struct StorageCredential {
    pub prefix: String,
    pub config: Texts,
}

/// Of either listing.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page {
    namespaces: Option<Vec<Namespace>>,
    identifiers: Option<Vec<Identifier>>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Identifier {
    name: String,
}

pub(super) fn text<'a>(texts: Option<&'a Texts>, key: &str) -> Option<&'a str> {
    texts?.get(key)?.as_str().filter(|it| !it.is_empty())
}

pub(super) struct Client {
    transport: Transport,
    pub config: ServerConfig,
    /// The route of namespaces, under which all others lie.
    base: Url,
    separator: String,
    namespaces: OnceCell<BTreeSet<Namespace>>,
}

impl Client {
    pub async fn connect(transport: Transport, settings: &Settings) -> Result<Self> {
        let mut url = below(&settings.uri, "v1/config");
        if let Some(warehouse) = &settings.warehouse {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let config = transport.get::<ServerConfig>(&url, false).await?;
        let config = config.map_err(|refusal| refusal.error)?;
        let setting = |key, own| {
            let default = text(config.defaults.as_ref(), key);
            text(config.overrides.as_ref(), key).or(own).or(default)
        };
        // The token goes to no other server than the one that the catalog names.
        let moved = setting("uri", Some(settings.uri.as_str())).and_then(|it| Url::parse(it).ok());
        let uri = moved.filter(|it| it.origin() == settings.uri.origin());
        let prefix = setting("prefix", settings.prefix.as_deref()).map(|it| it.trim_matches('/'));
        let route = match prefix.unwrap_or_default() {
            "" => "v1/namespaces".to_owned(),
            prefix => format!("v1/{prefix}/namespaces"),
        };
        let separator = percent_decode_str(setting("namespace-separator", None).unwrap_or("%1F"));
        Ok(Self {
            base: below(uri.as_ref().unwrap_or(&settings.uri), &route),
            separator: separator.decode_utf8_lossy().into_owned(),
            namespaces: OnceCell::new(),
            transport,
            config,
        })
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        let all = self.all_namespaces().await?.iter();
        Ok(all.map(|levels| levels.join(".")).collect())
    }

    pub async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let list = |url| async move {
            match self.list(url).await? {
                Ok(page) => Ok(Some(page.identifiers.unwrap_or_default())),
                Err(Refusal { status: 404, .. }) => Ok(None),
                Err(refusal) => Err(refusal.error),
            }
        };
        let found = self.in_database(database, list).await?.into_iter();
        Ok(found.flatten().map(|table| table.name).collect())
    }

    pub async fn table(
        &self,
        database: &str,
        name: &str,
        wants_keys: bool,
    ) -> Result<Option<LoadedTable>> {
        let load = |tables: Url| async move {
            let mut url = below(&tables, &escaped(name));
            // Snapshots are read from the metadata file.
            url.query_pairs_mut().append_pair("snapshots", "refs");
            self.transport.find(&url, wants_keys).await
        };
        self.in_database(database, load).await
    }

    /// Gives `ask` the route of the database's tables. Each dot is first taken to part two levels; if
    /// that finds nothing, the listing shows whether a level has one in its name.
    async fn in_database<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        database: &str,
        ask: impl Fn(Url) -> F,
    ) -> Result<Option<T>> {
        let route = |levels: &Namespace| {
            let namespace = escaped(&levels.join(&self.separator));
            below(&self.base, &format!("{namespace}/tables"))
        };
        let split: Namespace = database.split('.').map(str::to_owned).collect();
        let found = ask(route(&split)).await?;
        if found.is_some() || split.len() == 1 {
            return Ok(found);
        }
        let all = self.all_namespaces().await?;
        match (all.iter()).find(|it| **it != split && it.join(".") == database) {
            Some(levels) => ask(route(levels)).await,
            None => Ok(None),
        }
    }

    pub async fn top_namespaces(&self) -> Result<Vec<Namespace>> {
        let page = self.list(self.base.clone()).await?.map_err(|it| it.error)?;
        Ok(page.namespaces.unwrap_or_default())
    }

    async fn all_namespaces(&self) -> Result<&BTreeSet<Namespace>> {
        let walk = || async {
            let (mut all, mut level) = (BTreeSet::new(), self.top_namespaces().await?);
            while !level.is_empty() {
                // Some servers list every depth at once.
                level.retain(|namespace| all.insert(namespace.clone()));
                if all.len() > MOST_NAMES || level.iter().any(|it| it.len() > MOST_LEVELS) {
                    return Err(endless());
                }
                let listings: Vec<_> = level.iter().map(|it| self.children(it)).collect();
                let listings = stream::iter(listings).buffered(LISTINGS_IN_FLIGHT);
                level = listings.try_concat().await?;
            }
            Ok(all)
        };
        self.namespaces.get_or_try_init(walk).await
    }

    async fn children(&self, parent: &Namespace) -> Result<Vec<Namespace>> {
        let mut url = self.base.clone();
        (url.query_pairs_mut()).append_pair("parent", &parent.join(&self.separator));
        let mut found = match self.list(url).await? {
            Ok(page) => page.namespaces.unwrap_or_default(),
            Err(refusal) if NO_CHILDREN.contains(&refusal.status) => Vec::new(),
            Err(refusal) => return Err(refusal.error),
        };
        // A server that cannot nest may ignore `parent`.
        found.retain(|child| child.len() > parent.len() && child.starts_with(parent));
        Ok(found)
    }

    /// All pages as one. Only the first may be refused.
    async fn list(&self, route: Url) -> Result<Result<Page, Refusal>> {
        let (mut namespaces, mut identifiers) = (Vec::new(), Vec::new());
        // An empty token asks for pages.
        let (mut next, mut seen) = (Some(String::new()), HashSet::new());
        while let Some(token) = next {
            let mut url = route.clone();
            url.query_pairs_mut().append_pair("pageToken", &token);
            let page: Page = match self.transport.get(&url, false).await? {
                Ok(page) => page,
                Err(refusal) if token.is_empty() => return Ok(Err(refusal)),
                Err(refusal) => return Err(refusal.error),
            };
            namespaces.extend(page.namespaces.unwrap_or_default());
            identifiers.extend(page.identifiers.unwrap_or_default());
            let names = namespaces.len() + identifiers.len();
            if !seen.insert(token) || seen.len() > MOST_PAGES || names > MOST_NAMES {
                return Err(endless());
            }
            next = page.next_page_token.filter(|token| !token.is_empty());
        }
        Ok(Ok(Page {
            namespaces: Some(namespaces),
            identifiers: Some(identifiers),
            next_page_token: None,
        }))
    }
}

fn escaped(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

fn endless() -> Error {
    Error::bad_data(format!(
        "the server's listing does not end: it repeats a page, or has over {MOST_NAMES} names, \
         {MOST_PAGES} pages or {MOST_LEVELS} levels"
    ))
}
