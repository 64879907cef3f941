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

    /// `warehouse`. Fails if it is not set, which the default validation does not allow.
    pub fn warehouse(&self) -> Result<Location> {
        warehouse(&self.properties)
    }

    /// The `s3.*` properties.
    pub fn store(&self) -> &StoreOptions {
        &self.store
    }

    /// Every property, with references replaced: where a connector finds its own keys.
    pub fn properties(&self) -> &Properties {
        &self.properties
    }
}

pub(crate) fn warehouse(properties: &Properties) -> Result<Location> {
    let missing = || Error::invalid(format!("the property '{WAREHOUSE}' is required"));
    (properties.expose(WAREHOUSE).map(Location::new)).ok_or_else(missing)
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
    let mut secrets: Vec<_> = properties
        .pairs()
        .filter(|(key, value)| shown_property(key, value) == HIDDEN)
        .map(|(_, value)| value.trim())
        .filter(|secret| !secret.is_empty())
        .collect();
    // One secret may contain another.
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    Error::new(
        error.kind(),
        secrets.into_iter().fold(error.to_string(), hide),
    )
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
