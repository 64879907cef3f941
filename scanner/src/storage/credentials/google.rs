//! GCS's endpoint and credentials.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::gcp::GoogleCloudStorageBuilder;
use serde_json::Value;
use trawl_options::StoreKey::{
    GcsAccessKey, GcsEndpoint, GcsSecretKey, GcsServiceAccountKey, GcsToken,
};
use trawl_options::{CredentialSource, StoreOptions, shown_key};
use trawl_resources::Result;

use super::Credentials;
use super::found::{chosen_source, environment, first_of, option, refused, variable};
use super::site::parse_url;
use super::token::TokenService;
use crate::storage::bucket_name::Cloud::Gcs;
use crate::storage::bucket_transport::Transport;
use crate::storage::network::Network;

const ENDPOINT: &str = "https://storage.googleapis.com";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const EMULATOR: &str = "STORAGE_EMULATOR_HOST";
/// Of the token that `object_store` signs with a service account's key.
const SIGNED_TOKEN_LIFE: Duration = Duration::from_secs(3600);

pub(super) fn endpoint(options: &StoreOptions) -> String {
    match first_of(options.get(GcsEndpoint), &[EMULATOR]) {
        Some(url) if url.contains("://") => url,
        Some(host) => format!("http://{host}"),
        None => ENDPOINT.to_owned(),
    }
}

pub(super) async fn credentials(
    network: &Arc<Network>,
    options: &StoreOptions,
) -> Result<Credentials> {
    if let Some(token) = options.get(GcsToken) {
        return Credentials::bearer(token, &option(GcsToken));
    }
    if let Some(json) = options.get(GcsServiceAccountKey) {
        return of_json(network, json, &option(GcsServiceAccountKey)).await;
    }
    if let Some(given) = Credentials::hmac_of_options(options, (GcsAccessKey, GcsSecretKey), None)?
    {
        return Ok(given);
    }
    match chosen_source(Gcs, options, false)? {
        CredentialSource::Anonymous => Ok(Credentials::anonymous(Gcs)),
        CredentialSource::Instance => of_instance(network).await,
        // As in Google's own clients, an emulator is sent no real credentials.
        CredentialSource::Auto
            if options.get(GcsEndpoint).is_none() && variable(EMULATOR).is_some() =>
        {
            Ok(Credentials::unsigned(&format!("as {EMULATOR} is set")))
        }
        CredentialSource::Auto => search(network).await,
    }
}

async fn search(network: &Arc<Network>) -> Result<Credentials> {
    if let Some(token) = variable("GOOGLE_OAUTH_ACCESS_TOKEN") {
        return Credentials::bearer(&token, &environment("GOOGLE_OAUTH_ACCESS_TOKEN"));
    }
    if let Some(path) = variable("GOOGLE_APPLICATION_CREDENTIALS") {
        // Not by its path: the variable is often given the file's contents by mistake.
        let source = "the file that GOOGLE_APPLICATION_CREDENTIALS names";
        return of_file(network, path.as_ref(), source).await;
    }
    let folder = variable("CLOUDSDK_CONFIG").map(PathBuf::from);
    let folder = folder.or_else(|| Some(dirs::home_dir()?.join(".config/gcloud")));
    let path = folder.map(|folder| folder.join("application_default_credentials.json"));
    match path.filter(|path| path.exists()) {
        Some(path) => of_file(network, &path, "gcloud's application default login").await,
        None => Ok(Credentials::unsigned("as none were found")),
    }
}

async fn of_file(network: &Arc<Network>, path: &Path, source: &str) -> Result<Credentials> {
    let json = tokio::fs::read_to_string(path).await;
    let json = json.map_err(|error| refused(Gcs, source, &error.to_string()))?;
    of_json(network, &json, source).await
}

/// No parser's message is passed on, since it may quote a key.
async fn of_json(network: &Arc<Network>, json: &str, source: &str) -> Result<Credentials> {
    let service = TokenService {
        network,
        cloud: Gcs,
        source,
    };
    let file: Value = serde_json::from_str(json).map_err(|_| service.refused("it is not JSON"))?;
    let field = |name: &str| {
        let missing = || service.refused(&format!("it has no '{name}'"));
        file[name].as_str().ok_or_else(missing)
    };
    match field("type")? {
        "service_account" => {
            let token = self_signed(json, Transport::new(network, false)?).await;
            let token = token.map_err(|_| service.refused("it holds no usable private key"))?;
            let source = format!("{source}, for {}", field("client_email")?);
            let expires = SystemTime::now() + SIGNED_TOKEN_LIFE;
            Ok(Credentials::bearer(&token, &source)?.until(Some(expires)))
        }
        "authorized_user" => {
            let url = parse_url("its token_uri", field("token_uri").unwrap_or(TOKEN_URL))?;
            let form = [
                ("grant_type", "refresh_token"),
                ("client_id", field("client_id")?),
            ];
            let secrets = [
                ("client_secret", field("client_secret")?),
                ("refresh_token", field("refresh_token")?),
            ];
            service.grant(url, &form, &secrets).await
        }
        other => Err(service.refused(&format!(
            "its type '{}' is not supported; put what `gcloud auth print-access-token` prints in \
             GOOGLE_OAUTH_ACCESS_TOKEN",
            shown_key(other)
        ))),
    }
}

/// GCS takes a token signed with the account's key, so no service is asked.
async fn self_signed(json: &str, unused: Transport) -> object_store::Result<String> {
    let builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name("unused")
        .with_service_account_key(json)
        .with_http_connector(unused);
    let token = builder.build()?.credentials().get_credential().await?;
    Ok(token.bearer.clone())
}

async fn of_instance(network: &Arc<Network>) -> Result<Credentials> {
    let host = variable("GCE_METADATA_HOST");
    let host = host.as_deref().unwrap_or("metadata.google.internal");
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
    let service = TokenService {
        network,
        cloud: Gcs,
        source: "instance metadata",
    };
    let url = parse_url("GCE_METADATA_HOST", &url)?;
    service
        .instance(url, &[], ("metadata-flavor", "Google"))
        .await
}
