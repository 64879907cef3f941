//! S3's endpoint, region and credentials.

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::{Profile, ProfileFileCredentialsProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use object_store::aws::AwsCredential;
use trawl_options::StoreKey::{
    S3AccessKey, S3Endpoint, S3Profile, S3Region, S3SecretKey, S3SessionToken,
};
use trawl_options::{CredentialSource, StoreOptions};
use trawl_resources::{Error, Result};

use super::found::{PROVIDER_TIMEOUT, chosen_source, environment, first_of, refused, variable};
use super::{Credentials, is_region};
use crate::storage::bucket_name::Cloud::S3;
use crate::storage::retry::causes;

/// Any region can tell where a bucket is.
const DEFAULT_REGION: &str = "us-east-1";

fn named_profile(options: &StoreOptions) -> Option<String> {
    first_of(options.get(S3Profile), &["AWS_PROFILE"])
}

async fn load_profile(options: &StoreOptions) -> Result<Option<Profile>> {
    let name = named_profile(options).unwrap_or_else(|| "default".to_owned());
    let (disk, environment, files) = Default::default();
    let profiles = aws_config::profile::load(&disk, &environment, &files, None).await;
    let unreadable = |error| Error::invalid(format!("cannot read AWS profiles: {}", tell(&error)));
    Ok(profiles.map_err(unreadable)?.get_profile(&name).cloned())
}

fn tell(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error)
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

pub(super) async fn endpoint_and_region(
    options: &StoreOptions,
) -> Result<(Option<String>, String)> {
    let mut endpoint = first_of(
        options.get(S3Endpoint),
        &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"],
    );
    let mut region = first_of(options.get(S3Region), &["AWS_REGION", "AWS_DEFAULT_REGION"]);
    if (endpoint.is_none() || region.is_none())
        && let Some(profile) = load_profile(options).await?
    {
        endpoint = endpoint.or_else(|| profile.get("endpoint_url").map(str::to_owned));
        region = region.or_else(|| profile.get("region").map(str::to_owned));
    }
    let region = region.unwrap_or_else(|| DEFAULT_REGION.to_owned());
    if !is_region(&region) {
        return Err(Error::invalid(
            "the S3 region must be a name such as eu-west-1",
        ));
    }
    Ok((endpoint, region))
}

pub(super) async fn credentials(options: &StoreOptions, region: &str) -> Result<Credentials> {
    let (pair, token) = ((S3AccessKey, S3SecretKey), options.get(S3SessionToken));
    if let Some(given) = Credentials::hmac_of_options(options, pair, token)? {
        return Ok(given);
    }
    match chosen_source(S3, options, options.get(S3Profile).is_some())? {
        CredentialSource::Auto => search(options, region).await,
        CredentialSource::Anonymous => Ok(Credentials::anonymous(S3)),
        CredentialSource::Instance => {
            let provider = ImdsCredentialsProvider::builder().configure(&sdk(region));
            demand(provider.build(), "instance metadata").await
        }
    }
}

async fn search(options: &StoreOptions, region: &str) -> Result<Credentials> {
    if options.get(S3Profile).is_none()
        && let Some(key_id) = variable("AWS_ACCESS_KEY_ID")
    {
        let lone = || Error::invalid("AWS_ACCESS_KEY_ID is set, but not AWS_SECRET_ACCESS_KEY");
        let keys = AwsCredential {
            key_id,
            secret_key: variable("AWS_SECRET_ACCESS_KEY").ok_or_else(lone)?,
            token: variable("AWS_SESSION_TOKEN"),
        };
        return Credentials::hmac(keys, &environment("AWS_ACCESS_KEY_ID"));
    }
    if let Some(profile) = load_profile(options).await? {
        let provider = ProfileFileCredentialsProvider::builder().configure(&sdk(region));
        let provider = provider.profile_name(profile.name()).build();
        let source = format!("the AWS profile '{}'", profile.name());
        if let Ok(found) = ask(provider, &source).await? {
            return Ok(found);
        }
    } else if let Some(name) = named_profile(options).filter(|name| name != "default") {
        return Err(Error::invalid(format!("there is no AWS profile '{name}'")));
    }
    if variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() {
        let provider = WebIdentityTokenCredentialsProvider::builder().configure(&sdk(region));
        return demand(provider.build(), "the web identity token").await;
    }
    let uris = [
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ];
    if first_of(None, &uris).is_some() {
        let provider = EcsCredentialsProvider::builder().configure(&sdk(region));
        return demand(provider.build(), "the container").await;
    }
    Ok(Credentials::unsigned("as none were found"))
}

async fn demand(provider: impl ProvideCredentials, source: &str) -> Result<Credentials> {
    (ask(provider, source).await?).map_err(|why| refused(S3, source, &why))
}

/// The inner error says why the provider has no credentials to give.
async fn ask(
    provider: impl ProvideCredentials,
    source: &str,
) -> Result<Result<Credentials, String>> {
    match tokio::time::timeout(PROVIDER_TIMEOUT, provider.provide_credentials()).await {
        Ok(Ok(found)) => {
            let keys = AwsCredential {
                key_id: found.access_key_id().to_owned(),
                secret_key: found.secret_access_key().to_owned(),
                token: found.session_token().map(str::to_owned),
            };
            Ok(Ok(Credentials::hmac(keys, source)?.until(found.expiry())))
        }
        Ok(Err(error @ CredentialsError::CredentialsNotLoaded(_))) => Ok(Err(tell(&error))),
        Ok(Err(error)) => Err(refused(S3, source, &tell(&error))),
        Err(_) => Err(refused(S3, source, "it did not answer")),
    }
}

/// The region is given, since the SDK would ask instance metadata for it.
fn sdk(region: &str) -> ProviderConfig {
    let client = aws_smithy_http_client::Builder::new();
    ProviderConfig::without_region()
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_region(Some(Region::new(region.to_owned())))
        .with_http_client(
            client
                .tls_provider(Provider::Rustls(CryptoMode::Ring))
                .build_https(),
        )
}
