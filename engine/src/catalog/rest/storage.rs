//! From what a server says of a table to what a scan needs.
//!
//! Whoever can write to the catalog chooses its answers. So the catalog's own properties win over
//! them, this process's credentials go to no endpoint that they name, and they grant no local file
//! and no web address.

use trawl_catalog::{CatalogConfig, DiscoveredTable, Location};
use trawl_options::StoreKey::{self, *};
use trawl_options::StoreOptions;

use super::client::{LoadedTable, ServerConfig, Texts, text};
use crate::error::{invalid, unsupported};
use crate::{Error, Result};

/// The options that say where a store is, and not who asks.
const PLACES: [StoreKey; 5] = [
    S3Endpoint,
    S3Region,
    GcsEndpoint,
    AzureEndpoint,
    AzureAccountName,
];
/// The properties by which a table keeps files outside its location.
const OTHER_FOLDERS: [&str; 4] = [
    "write.data.path",
    "write.metadata.path",
    "write.object-storage.path",
    "write.folder-storage.path",
];

/// Whether the catalog's properties say where credentials come from. The server's are then not asked for.
pub(super) fn has_credentials(own: &StoreOptions) -> bool {
    (own.exposed().iter()).any(|(key, _)| PLACES.iter().all(|place| place.name() != key))
}

pub(super) fn discovered(
    table: &LoadedTable,
    server: &ServerConfig,
    catalog: &CatalogConfig,
) -> Result<DiscoveredTable> {
    let uncommitted = || Error::bad_data("the server names no metadata file for the table");
    let file = table.metadata_location.as_deref().ok_or_else(uncommitted)?;
    let vended = table.storage_credentials.iter().flatten();
    let vended = vended.filter(|it| file.starts_with(&it.prefix));
    let layers = [
        vended.max_by_key(|it| it.prefix.len()).map(|it| &it.config),
        table.config.as_ref(),
        server.overrides.as_ref(),
        server.defaults.as_ref(),
    ];
    check(table, &layers)?;

    let others = OTHER_FOLDERS.map(|key| text(table.metadata.properties.as_ref(), key));
    let named = [Some(file), table.metadata.location.as_deref()].into_iter();
    let named = named
        .chain(others)
        .flatten()
        .filter(|it| is_in_a_bucket(it));
    let warehouse = catalog.properties().expose("warehouse");
    let on_disk = warehouse.filter(|it| it.starts_with('/') || it.starts_with("file:///"));
    Ok(DiscoveredTable {
        format: Some("iceberg".into()),
        store: Some(store(file, &layers, catalog.store())?),
        granted: named.chain(on_disk).map(Location::new).collect(),
        ..DiscoveredTable::at(Location::new(file))
    })
}

/// Reading the files as they are would show what these are there to hide.
fn check(table: &LoadedTable, layers: &[Option<&Texts>]) -> Result<()> {
    let mut restrictions = table.read_restrictions.iter().flat_map(Texts::values);
    if restrictions
        .any(|it| !it.is_null() && it != true && it.as_array().is_none_or(|it| !it.is_empty()))
    {
        return Err(unsupported("a table with read-restrictions"));
    }
    match layers.iter().find_map(|it| text(*it, "scan-planning-mode")) {
        Some(mode) if mode.eq_ignore_ascii_case("server") => {
            Err(unsupported("'scan-planning-mode' = 'server'"))
        }
        _ => Ok(()),
    }
}

fn is_in_a_bucket(location: &str) -> bool {
    location.split_once("://").is_some_and(|(scheme, _)| {
        let is_other = |other: &&str| scheme.eq_ignore_ascii_case(other);
        scheme.chars().all(|c| c.is_ascii_alphanumeric())
            && !["file", "http", "https"].iter().any(is_other)
    })
}

/// The first of `layers` that has a setting wins, and credentials come whole from one. No endpoint is
/// taken but S3's: a request to the others carries a token that would serve whoever received it.
fn store(file: &str, layers: &[Option<&Texts>], own: &StoreOptions) -> Result<StoreOptions> {
    let told = |key: &str| layers.iter().find_map(|layer| text(*layer, key));
    let unless_own = |key, value: Option<_>| value.filter(|_| own.get(key).is_none());
    let endpoint = unless_own(S3Endpoint, told("s3.endpoint"));
    let region = unless_own(S3Region, told("s3.region").or(told("client.region")));
    let mut settings = vec![(S3Endpoint, endpoint), (S3Region, region)];
    if !has_credentials(own) {
        let keys = layers.iter().find_map(|layer| {
            Some([
                (S3AccessKey, Some(text(*layer, "s3.access-key-id")?)),
                (S3SecretKey, Some(text(*layer, "s3.secret-access-key")?)),
                (S3SessionToken, text(*layer, "s3.session-token")),
            ])
        });
        settings.extend(keys.into_iter().flatten());
        settings.push((GcsToken, told("gcs.oauth2.token")));
        let signature = |account: &str| told(&format!("adls.sas-token.{account}"));
        let host = file.split(['@', '/']).nth(3).unwrap_or_default();
        let by_name = || signature(host.split('.').next()?);
        settings.push((AzureSasToken, signature(host).or_else(by_name)));
    }
    let mut store = own.clone();
    for (key, value) in settings {
        let set = value.map_or(Ok(()), |value| store.set(key.name(), value));
        set.map_err(|error| invalid(error).context("the server's storage settings"))?;
    }
    let sources = [S3AccessKey, S3Profile, S3Credentials];
    if endpoint.is_some() && sources.iter().all(|key| store.get(*key).is_none()) {
        (store.set(S3Credentials.name(), "anonymous")).map_err(invalid)?;
    }
    Ok(store)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn google_and_azure_get_their_tokens_and_no_endpoint() {
        let told: Texts = from_value(json!({
            "gcs.oauth2.token": "g", "gcs.service.host": "http://127.0.0.1:1",
            "adls.sas-token.one.dfs.core.windows.net": "sig=1", "adls.sas-token.two": "sig=2",
        }))
        .unwrap();
        for (account, signature) in [
            ("one", Some("sig=1")),
            ("two", Some("sig=2")),
            ("three", None),
        ] {
            let file = format!("abfss://lake@{account}.dfs.core.windows.net/t/v1.metadata.json");
            let store = store(&file, &[Some(&told)], &StoreOptions::default()).unwrap();
            let found = [GcsToken, GcsEndpoint, AzureSasToken].map(|key| store.get(key));
            assert_eq!(found, [Some("g"), None, signature]);
        }
    }
}
