//! Azure's credentials: an account's own, or a token from Microsoft Entra.

use std::process::Stdio;

use trawl_options::StoreKey::{AzureClientId, AzureClientSecret, AzureTenantId, AzureToken};
use trawl_options::{CredentialSource, StoreOptions};
use trawl_resources::Result;

use super::Credentials;
use super::azure_account::Setups;
use super::found::{PROVIDER_TIMEOUT, chosen_source, environment, first_of, option, variable};
use super::site::parse_url;
use super::token::{TokenService, first_line};
use crate::storage::bucket_name::BucketName;
use crate::storage::bucket_name::Cloud::Azure;
use crate::storage::network::Network;

const RESOURCE: &str = "https://storage.azure.com";
const SCOPE: &str = "https://storage.azure.com/.default";
const AUTHORITY: &str = "https://login.microsoftonline.com";
const ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

struct Entra<'a> {
    network: &'a Network,
    tenant: Option<String>,
    client: Option<String>,
}

pub(super) async fn credentials(
    network: &Network,
    bucket: &BucketName,
    options: &StoreOptions,
) -> Result<Credentials> {
    let setups = Setups::of(bucket, options)?;
    let entra = Entra {
        network,
        tenant: first_of(options.get(AzureTenantId), &["AZURE_TENANT_ID"]),
        client: first_of(options.get(AzureClientId), &["AZURE_CLIENT_ID"]),
    };
    if let Some(given) = setups.options.credentials()? {
        return Ok(given);
    }
    if let Some(token) = options.get(AzureToken) {
        return Credentials::bearer(token, &option(AzureToken));
    }
    if let Some(secret) = options.get(AzureClientSecret) {
        return entra.principal(secret, &option(AzureClientSecret)).await;
    }
    let connected = setups.connection_string.credentials()?;
    match chosen_source(Azure, options, connected.is_some())? {
        CredentialSource::Anonymous => return Ok(Credentials::anonymous(Azure)),
        CredentialSource::Instance => return entra.managed_identity().await,
        CredentialSource::Auto => {}
    }
    if let Some(given) = connected {
        return Ok(given);
    }
    for setup in &setups.environment {
        if let Some(given) = setup.credentials()? {
            return Ok(given);
        }
    }
    if let Some(token) = variable("AZURE_STORAGE_TOKEN") {
        return Credentials::bearer(&token, &environment("AZURE_STORAGE_TOKEN"));
    }
    if let Some(secret) = variable("AZURE_CLIENT_SECRET") {
        return (entra.principal(&secret, &environment("AZURE_CLIENT_SECRET"))).await;
    }
    match variable("AZURE_FEDERATED_TOKEN_FILE") {
        Some(path) => entra.workload_identity(&path).await,
        None => entra.command_line().await,
    }
}

impl Entra<'_> {
    fn service<'a>(&'a self, source: &'a str) -> TokenService<'a> {
        TokenService {
            network: self.network,
            cloud: Azure,
            source,
        }
    }

    async fn principal(&self, secret: &str, source: &str) -> Result<Credentials> {
        self.grant(source, &[], ("client_secret", secret)).await
    }

    async fn workload_identity(&self, path: &str) -> Result<Credentials> {
        let source = "the workload identity (AZURE_FEDERATED_TOKEN_FILE)";
        let token = tokio::fs::read_to_string(path).await;
        let token = token.map_err(|error| self.service(source).refused(&error.to_string()))?;
        let form = [("client_assertion_type", ASSERTION)];
        (self.grant(source, &form, ("client_assertion", token.trim()))).await
    }

    async fn grant(
        &self,
        source: &str,
        form: &[(&str, &str)],
        secret: (&str, &str),
    ) -> Result<Credentials> {
        let service = self.service(source);
        let (Some(tenant), Some(client)) = (&self.tenant, &self.client) else {
            return Err(service.refused(
                "it needs azure.tenant-id and azure.client-id, or AZURE_TENANT_ID and AZURE_CLIENT_ID",
            ));
        };
        let authority = variable("AZURE_AUTHORITY_HOST");
        let url = match authority.as_deref().unwrap_or(AUTHORITY) {
            url if url.contains("://") => url.to_owned(),
            host => format!("https://{host}"),
        };
        let mut url = parse_url("AZURE_AUTHORITY_HOST", &url)?;
        if let Ok(mut path) = url.path_segments_mut() {
            (path.pop_if_empty()).extend([tenant.as_str(), "oauth2", "v2.0", "token"]);
        }
        let common = [
            ("grant_type", "client_credentials"),
            ("client_id", client.as_str()),
            ("scope", SCOPE),
        ];
        service
            .grant(url, &[&common, form].concat(), &[secret])
            .await
    }

    /// App Service and Container Apps name an endpoint; virtual machines have one at a fixed address.
    async fn managed_identity(&self) -> Result<Credentials> {
        let service = self.service("the managed identity");
        let hosted = variable("IDENTITY_ENDPOINT").zip(variable("IDENTITY_HEADER"));
        let (url, version, header) = match &hosted {
            Some((url, secret)) => (url.clone(), "2019-08-01", ("x-identity-header", &**secret)),
            None => {
                let host = variable("AZURE_POD_IDENTITY_AUTHORITY_HOST");
                let host = host.as_deref().unwrap_or("http://169.254.169.254");
                let url = format!(
                    "{}/metadata/identity/oauth2/token",
                    host.trim_end_matches('/')
                );
                (url, "2018-02-01", ("metadata", "true"))
            }
        };
        let mut query = vec![("api-version", version), ("resource", RESOURCE)];
        query.extend(self.client.as_deref().map(|client| ("client_id", client)));
        let url = parse_url("the managed identity's endpoint", &url)?;
        service.instance(url, &query, header).await
    }

    /// That `az` is installed does not say that it is meant, so without its token requests are unsigned.
    async fn command_line(&self) -> Result<Credentials> {
        let mut command = tokio::process::Command::new("az");
        command.args(["account", "get-access-token", "--output", "json"]);
        (command.args(["--resource", RESOURCE]).stdin(Stdio::null())).kill_on_drop(true);
        let why = match tokio::time::timeout(PROVIDER_TIMEOUT, command.output()).await {
            Ok(Ok(output)) if output.status.success() => {
                let reply = serde_json::from_slice(&output.stdout).unwrap_or_default();
                return self.service("the Azure CLI").token_in(&reply);
            }
            Ok(Ok(output)) => first_line(&String::from_utf8_lossy(&output.stderr)),
            Ok(Err(_)) => return Ok(Credentials::unsigned("as none were found")),
            Err(_) => "it did not answer".to_owned(),
        };
        Ok(Credentials::unsigned(&format!(
            "as the Azure CLI gave none ({why})"
        )))
    }
}
