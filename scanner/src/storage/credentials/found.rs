//! Credentials of any store, and what the searches for them share.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::aws::AwsCredential;
use object_store::azure::AzureCredential;
use trawl_options::{CredentialSource, HIDDEN, StoreKey, StoreOptions};
use trawl_resources::{Error, ErrorKind, Result};

use super::{Site, aws, azure, google};
use crate::storage::bucket_name::{BucketName, Cloud};
use crate::storage::network::Network;

pub(super) const PROVIDER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(PartialEq)]
pub(in crate::storage) enum Keys {
    /// Requests are unsigned.
    None,
    Hmac(Arc<AwsCredential>),
    Bearer(String),
    /// An account key or a shared access signature.
    Azure(Arc<AzureCredential>),
}

pub(in crate::storage) struct Credentials {
    pub keys: Keys,
    /// For errors: completes "the request used ...".
    pub source: String,
    pub expires: Option<SystemTime>,
    secrets: Vec<String>,
}

impl Cloud {
    /// The option and the variable that choose a [`CredentialSource`].
    pub fn source_setting(self) -> (StoreKey, &'static str) {
        match self {
            Self::S3 => (StoreKey::S3Credentials, "TRAWL_S3_CREDENTIALS"),
            Self::Gcs => (StoreKey::GcsCredentials, "TRAWL_GCS_CREDENTIALS"),
            Self::Azure => (StoreKey::AzureCredentials, "TRAWL_AZURE_CREDENTIALS"),
        }
    }
}

impl Credentials {
    pub async fn find(
        network: &Arc<Network>,
        bucket: &BucketName,
        options: &StoreOptions,
        site: &Site,
    ) -> Result<Self> {
        match bucket.cloud {
            Cloud::S3 => aws::credentials(options, &site.region).await,
            Cloud::Gcs => google::credentials(network, options).await,
            Cloud::Azure => azure::credentials(network, bucket, options).await,
        }
    }

    /// `secrets` are what a server might echo of `keys`.
    pub(super) fn new(keys: Keys, secrets: Vec<String>, source: &str) -> Self {
        Self {
            keys,
            source: format!("credentials from {source}"),
            expires: None,
            secrets,
        }
    }

    pub(super) fn hmac(keys: AwsCredential, source: &str) -> Result<Self> {
        let sent = [Some(&keys.key_id), keys.token.as_ref()];
        for text in sent.into_iter().flatten() {
            check_header("the access key or session token", text, source)?;
        }
        let secrets = [
            keys.token.as_ref(),
            Some(&keys.secret_key),
            Some(&keys.key_id),
        ];
        let secrets = secrets.into_iter().flatten().cloned().collect();
        Ok(Self::new(Keys::Hmac(Arc::new(keys)), secrets, source))
    }

    /// From a pair of options, if they are set.
    pub(super) fn hmac_of_options(
        options: &StoreOptions,
        (id, secret): (StoreKey, StoreKey),
        token: Option<&str>,
    ) -> Result<Option<Self>> {
        let keys = match (options.get(id), options.get(secret)) {
            (Some(key_id), Some(secret_key)) => AwsCredential {
                key_id: key_id.to_owned(),
                secret_key: secret_key.to_owned(),
                token: token.map(str::to_owned),
            },
            (None, None) if token.is_none() => return Ok(None),
            _ => {
                let (id, secret) = (id.name(), secret.name());
                return Err(Error::invalid(format!("{id} and {secret} are both needed")));
            }
        };
        Self::hmac(keys, &option(id)).map(Some)
    }

    pub(super) fn bearer(token: &str, source: &str) -> Result<Self> {
        check_header("the token", token, source)?;
        let token = token.to_owned();
        Ok(Self::new(Keys::Bearer(token.clone()), vec![token], source))
    }

    pub(super) fn unsigned(why: &str) -> Self {
        Self {
            source: format!("no credentials, {why}"),
            ..Self::new(Keys::None, Vec::new(), "")
        }
    }

    pub(super) fn anonymous(cloud: Cloud) -> Self {
        Self::unsigned(&format!("as {} asks", cloud.source_setting().0.name()))
    }

    pub(super) fn until(self, expires: Option<SystemTime>) -> Self {
        Self { expires, ..self }
    }

    /// Hides these credentials in a server's message.
    pub fn scrub(&self, message: &str) -> String {
        scrub(message, self.secrets.iter().map(String::as_str))
    }
}

pub(super) fn scrub<'a>(message: &str, secrets: impl Iterator<Item = &'a str>) -> String {
    // A very short key is no secret, and would be found in every word.
    let secrets = secrets.filter(|secret| secret.len() >= 4);
    secrets.fold(message.to_owned(), |text, secret| {
        text.replace(secret, HIDDEN)
    })
}

fn check_header(what: &str, text: &str, source: &str) -> Result<()> {
    match text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "{what} from {source} has a space or a control or non-ASCII character"
        ))),
    }
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The option's value, or else that of the first of `variables` that is set.
pub(super) fn first_of(option: Option<&str>, variables: &[&str]) -> Option<String> {
    (option.map(str::to_owned)).or_else(|| variables.iter().find_map(|name| variable(name)))
}

/// An option as a source of credentials.
pub(super) fn option(key: StoreKey) -> String {
    format!("the {} option", key.name())
}

/// A variable as a source of credentials.
pub(super) fn environment(variable: &str) -> String {
    format!("the environment ({variable})")
}

/// The variable yields to options that say where credentials are, as `is_told` means that they do.
pub(super) fn chosen_source(
    cloud: Cloud,
    options: &StoreOptions,
    is_told: bool,
) -> Result<CredentialSource> {
    let (key, name) = cloud.source_setting();
    let variables: &[&str] = if is_told { &[] } else { &[name] };
    match first_of(options.get(key), variables) {
        Some(text) => CredentialSource::parse(key, &text)
            .map_err(|error| Error::invalid(format!("{name}: {error}"))),
        None => Ok(CredentialSource::Auto),
    }
}

pub(super) fn refused(cloud: Cloud, source: &str, why: &str) -> Error {
    let cloud = cloud.title();
    let message = format!("cannot get {cloud} credentials from {source}: {why}");
    Error::new(ErrorKind::Denied, message)
}
