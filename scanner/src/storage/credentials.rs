//! Finds S3 credentials, the endpoint and the region where cloud tools look for them.

use std::time::{Duration, SystemTime};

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
use secrecy::{ExposeSecret, SecretString};
use trawl_options::{CredentialSource, StoreOptions};
use trawl_resources::{Error, ErrorKind, Result};
use url::Url;

use super::retry::causes;

const PROVIDER_TIMEOUT: Duration = Duration::from_secs(60);
/// Any region can tell where a bucket is.
const DEFAULT_REGION: &str = "us-east-1";

/// Where a store is.
#[derive(Clone)]
pub(super) struct Site {
    /// `None` is AWS itself.
    pub endpoint: Option<Url>,
    pub region: String,
}

pub(super) struct Credentials {
    /// `None` is to read unsigned.
    pub keys: Option<AwsCredential>,
    /// For errors: completes "the request used ...".
    pub source: String,
    pub expires: Option<SystemTime>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn first_of(option: &Option<String>, variables: &[&str]) -> Option<String> {
    option
        .clone()
        .or_else(|| variables.iter().find_map(|name| variable(name)))
}

fn named_profile(options: &StoreOptions) -> Option<String> {
    first_of(&options.profile, &["AWS_PROFILE"])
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

pub(super) fn is_region(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    (1..=63).contains(&name.len()) && name.chars().all(allowed)
}

impl Site {
    pub async fn find(options: &StoreOptions) -> Result<Self> {
        let mut endpoint = first_of(
            &options.endpoint,
            &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"],
        );
        let mut region = first_of(&options.region, &["AWS_REGION", "AWS_DEFAULT_REGION"]);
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
        Ok(Self {
            endpoint: endpoint.as_deref().map(parse_endpoint).transpose()?,
            region,
        })
    }
}

fn parse_endpoint(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        let has_user = !url.username().is_empty() || url.password().is_some();
        let has_tail = url.query().is_some() || url.fragment().is_some();
        let is_uri = url.as_str().len() <= 2048 && url.as_str().parse::<http::Uri>().is_ok();
        matches!(url.scheme(), "http" | "https") && is_uri && !has_user && !has_tail
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::invalid("the S3 endpoint must be an http:// or https:// URL with no user or query")
    })
}

impl Credentials {
    /// Takes the first source that is set up. One that is set up but fails is an error, and
    /// instance metadata is asked only on request.
    pub async fn find(options: &StoreOptions, region: &str) -> Result<Self> {
        let expose = |key: &Option<SecretString>| Some(key.as_ref()?.expose_secret().to_owned());
        match (expose(&options.access_key), expose(&options.secret_key)) {
            (Some(key_id), Some(secret_key)) => {
                let token = expose(&options.session_token);
                let keys = AwsCredential {
                    key_id,
                    secret_key,
                    token,
                };
                return Self::signed(keys, "the s3.access-key option", None);
            }
            (None, None) if options.session_token.is_none() => {}
            _ => {
                return Err(Error::invalid(
                    "s3.access-key and s3.secret-key are both needed",
                ));
            }
        }
        match chosen_source(options)? {
            CredentialSource::Auto => Self::search(options, region).await,
            CredentialSource::Anonymous => Ok(Self::unsigned("as s3.credentials asks")),
            CredentialSource::Instance => {
                let provider = ImdsCredentialsProvider::builder()
                    .configure(&sdk(region))
                    .build();
                let found = Self::ask(provider, "instance metadata").await?;
                found.map_err(|why| refused("instance metadata", &why))
            }
        }
    }

    async fn search(options: &StoreOptions, region: &str) -> Result<Self> {
        if options.profile.is_none()
            && let Some(key_id) = variable("AWS_ACCESS_KEY_ID")
        {
            let lone = || Error::invalid("AWS_ACCESS_KEY_ID is set, but not AWS_SECRET_ACCESS_KEY");
            let secret_key = variable("AWS_SECRET_ACCESS_KEY").ok_or_else(lone)?;
            let keys = AwsCredential {
                key_id,
                secret_key,
                token: variable("AWS_SESSION_TOKEN"),
            };
            return Self::signed(keys, "the environment (AWS_ACCESS_KEY_ID)", None);
        }
        if let Some(profile) = load_profile(options).await? {
            let provider = ProfileFileCredentialsProvider::builder().configure(&sdk(region));
            let provider = provider.profile_name(profile.name()).build();
            let source = format!("the AWS profile '{}'", profile.name());
            if let Ok(found) = Self::ask(provider, &source).await? {
                return Ok(found);
            }
        } else if let Some(name) = named_profile(options).filter(|name| name != "default") {
            return Err(Error::invalid(format!("there is no AWS profile '{name}'")));
        }
        if variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() {
            let provider = WebIdentityTokenCredentialsProvider::builder().configure(&sdk(region));
            let found = Self::ask(provider.build(), "the web identity token").await?;
            return found.map_err(|why| refused("the web identity token", &why));
        }
        let uris = [
            "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        ];
        if first_of(&None, &uris).is_some() {
            let provider = EcsCredentialsProvider::builder()
                .configure(&sdk(region))
                .build();
            let found = Self::ask(provider, "the container").await?;
            return found.map_err(|why| refused("the container", &why));
        }
        Ok(Self::unsigned("as none were found"))
    }

    /// The inner error says why the provider has no credentials to give.
    async fn ask(provider: impl ProvideCredentials, source: &str) -> Result<Result<Self, String>> {
        match tokio::time::timeout(PROVIDER_TIMEOUT, provider.provide_credentials()).await {
            Ok(Ok(found)) => {
                let keys = AwsCredential {
                    key_id: found.access_key_id().to_owned(),
                    secret_key: found.secret_access_key().to_owned(),
                    token: found.session_token().map(str::to_owned),
                };
                Self::signed(keys, source, found.expiry()).map(Ok)
            }
            Ok(Err(error @ CredentialsError::CredentialsNotLoaded(_))) => Ok(Err(tell(&error))),
            Ok(Err(error)) => Err(refused(source, &tell(&error))),
            Err(_) => Err(refused(source, "it did not answer")),
        }
    }

    fn signed(keys: AwsCredential, source: &str, expires: Option<SystemTime>) -> Result<Self> {
        // These two travel in headers.
        let sent = [Some(&keys.key_id), keys.token.as_ref()];
        if !sent
            .iter()
            .flatten()
            .all(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(Error::invalid(format!(
                "the access key or session token from {source} has a space or a control or non-ASCII character"
            )));
        }
        Ok(Self {
            keys: Some(keys),
            source: format!("credentials from {source}"),
            expires,
        })
    }

    fn unsigned(why: &str) -> Self {
        Self {
            keys: None,
            source: format!("no credentials, {why}"),
            expires: None,
        }
    }

    /// Hides these credentials in a server's message.
    pub fn scrub(&self, message: &str) -> String {
        let secrets = self.keys.iter().flat_map(|keys| {
            [
                keys.token.as_ref(),
                Some(&keys.secret_key),
                Some(&keys.key_id),
            ]
            .into_iter()
            .flatten()
        });
        // A very short key is no secret, and would be found in every word.
        let secrets = secrets.filter(|secret| secret.len() >= 4);
        secrets.fold(message.to_owned(), |message, secret| {
            message.replace(secret, "***")
        })
    }
}

fn chosen_source(options: &StoreOptions) -> Result<CredentialSource> {
    match (options.credentials, variable("TRAWL_S3_CREDENTIALS")) {
        (Some(source), _) => Ok(source),
        (None, Some(text)) if options.profile.is_none() => text
            .parse()
            .map_err(|error| Error::invalid(format!("TRAWL_S3_CREDENTIALS: {error}"))),
        (None, _) => Ok(CredentialSource::Auto),
    }
}

fn refused(source: &str, why: &str) -> Error {
    Error::new(
        ErrorKind::Denied,
        format!("cannot get S3 credentials from {source}: {why}"),
    )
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
