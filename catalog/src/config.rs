//! A catalog's properties at the moment of use: references read, values typed.

use std::cmp::Reverse;

use trawl_options::{HIDDEN, Level, ReaderOverrides, StoreOptions};

use crate::properties::{TABLE_OPTION, WAREHOUSE, about};
use crate::store::blocking;
use crate::{Error, Location, Properties, Result, shown_property};

/// A shorter secret is hidden only where it stands as a word, or `k` would garble every message.
const DISTINCTIVE_BYTES: usize = 8;

/// What a [`Connector`](crate::Connector) works from. It is made anew for each use, so a rotated
/// credential is picked up by the next one.
#[derive(Clone, Debug)]
pub struct CatalogConfig {
    properties: Properties,
    store: StoreOptions,
    pub(crate) reader: ReaderOverrides,
}

impl CatalogConfig {
    pub(crate) async fn resolve(stored: &Properties) -> Result<Self> {
        let stored = stored.clone();
        let properties = blocking(move || stored.resolved()).await?;
        let mut reader = ReaderOverrides::new(Level::Catalog);
        for (key, value) in properties.pairs() {
            if let Some(option) = key.strip_prefix(TABLE_OPTION) {
                (reader.set(option, value).map_err(Error::from)).map_err(about(key))?;
            }
        }
        Ok(Self {
            store: store_options(&properties)?,
            properties,
            reader,
        })
    }

    /// `warehouse`, as a folder. Fails if it is not set, or is neither an absolute path nor a URL.
    pub fn warehouse(&self) -> Result<Location> {
        Location::absolute(warehouse(&self.properties)?.into()).map_err(about(WAREHOUSE))
    }

    /// The store options.
    pub fn store(&self) -> &StoreOptions {
        &self.store
    }

    /// Every property, with references replaced: where a connector finds its own keys.
    pub fn properties(&self) -> &Properties {
        &self.properties
    }
}

pub(crate) fn warehouse(properties: &Properties) -> Result<&str> {
    let missing = || Error::invalid(format!("the property '{WAREHOUSE}' is required"));
    properties.expose(WAREHOUSE).ok_or_else(missing)
}

pub(crate) fn store_options(resolved: &Properties) -> Result<StoreOptions> {
    let mut store = StoreOptions::default();
    for (key, value) in resolved.pairs().filter(|(key, _)| StoreOptions::knows(key)) {
        store.set(key, value)?;
    }
    Ok(store)
}

/// Takes the hidden values of `properties` out of an error: stores echo the keys they refuse.
pub(crate) fn scrub(error: &Error, properties: &Properties) -> Error {
    let pairs = properties.pairs();
    let hidden = pairs.filter(|(key, value)| shown_property(key, value) == HIDDEN);
    let secrets = hidden.map(|(_, value)| value);
    Error::new(error.kind(), without_secrets(error.to_string(), secrets))
}

/// For secrets that are not whole properties, such as a token that a connector was given.
pub fn without_secrets<'a>(text: String, secrets: impl IntoIterator<Item = &'a str>) -> String {
    let mut secrets: Vec<_> = secrets.into_iter().map(str::trim).collect();
    secrets.retain(|secret| !secret.is_empty());
    // One secret may contain another.
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    secrets.into_iter().fold(text, hide)
}

fn hide(text: String, secret: &str) -> String {
    let mut shown = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let inside_a_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= DISTINCTIVE_BYTES || !inside_a_word {
            shown.extend([&text[copied..start], HIDDEN]);
            copied = end;
        }
    }
    shown + &text[copied..]
}
