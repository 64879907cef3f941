//! The way to one bucket, at one endpoint and with one set of credentials: how a request is signed.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{ACCEPT_ENCODING, AUTHORIZATION};
use http::{HeaderValue, Method};
use object_store::aws::{AmazonS3Builder, AwsAuthorizer};
use object_store::azure::{AzureAuthorizer, MicrosoftAzureBuilder};
use object_store::client::{HttpRequestBody, HttpResponse, HttpService};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::multipart::MultipartStore;
use object_store::{ObjectStore, RetryConfig, StaticCredentialProvider};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use trawl_resources::{Error, Result};

use super::bucket_name::{BucketName, Cloud};
use super::bucket_transport::Transport;
use super::credentials::{Credentials, Keys, Site};
use super::network::Network;
use super::refusal::Setback;

/// Credentials are renewed this long before they expire, or at half their life if that is later.
const RENEW_AHEAD: Duration = Duration::from_secs(300);
/// For unsigned requests; the signer names the same. Old versions list directories as files.
const AZURE_VERSION: &str = "2023-11-03";

const IN_QUERY: &AsciiSet = &(NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_')).remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

pub(super) struct Session {
    bucket: Arc<BucketName>,
    transport: Transport,
    pub endpoint: String,
    /// Whether the endpoint's host names the bucket.
    names_bucket: bool,
    pub site: Site,
    pub credentials: Arc<Credentials>,
    pub renew_at: Option<SystemTime>,
}

pub(super) trait Store: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Store for T {}

/// The `object_store` client of a session.
pub(super) struct Writer(Box<dyn Store>);

impl Deref for Writer {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Session {
    pub fn new(
        network: &Arc<Network>,
        bucket: &Arc<BucketName>,
        site: Site,
        credentials: Arc<Credentials>,
    ) -> Result<Arc<Self>> {
        let (endpoint, names_bucket) = site.address(&bucket.name);
        let renew_at = credentials.expires.map(|expires| {
            let left = expires.duration_since(SystemTime::now());
            expires - RENEW_AHEAD.min(left.unwrap_or_default() / 2)
        });
        Ok(Arc::new(Self {
            bucket: bucket.clone(),
            transport: Transport::new(network, endpoint.starts_with("https"))?,
            endpoint,
            names_bucket,
            site,
            credentials,
            renew_at,
        }))
    }

    fn account(&self) -> &str {
        (self.bucket.account.as_ref()).map_or("", |account| &account.name)
    }

    fn url(&self, key: &str, query: &[(&str, &str)]) -> String {
        let mut url = self.endpoint.clone();
        let bucket = if self.names_bucket {
            ""
        } else {
            &self.bucket.name
        };
        for part in [bucket, key].into_iter().filter(|part| !part.is_empty()) {
            url.push('/');
            url.extend(utf8_percent_encode(part, IN_PATH));
        }
        for (at, (name, value)) in query.iter().enumerate() {
            url.extend([if at == 0 { "?" } else { "&" }, name, "="]);
            url.extend(utf8_percent_encode(value, IN_QUERY));
        }
        url
    }

    /// A request without a body. An empty `key` means the bucket itself.
    pub async fn call(
        &self,
        (method, key): (Method, &str),
        query: &[(&str, &str)],
        headers: &[(&str, &str)],
    ) -> Result<HttpResponse, Setback> {
        let mut request = (http::Request::builder().method(method)).uri(self.url(key, query));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        if self.bucket.cloud == Cloud::Azure {
            request = request.header("x-ms-version", AZURE_VERSION);
        }
        if let Keys::Bearer(token) = &self.credentials.keys {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.body(HttpRequestBody::empty());
        let mut request = request.map_err(|_| Error::invalid("it cannot be requested"))?;
        match &self.credentials.keys {
            Keys::Hmac(keys) => {
                AwsAuthorizer::new(keys, "s3", &self.site.region).authorize(&mut request, None);
            }
            Keys::Azure(keys) => AzureAuthorizer::new(keys, self.account()).authorize(&mut request),
            Keys::Bearer(_) | Keys::None => {}
        }
        if self.bucket.cloud == Cloud::Gcs && !key.is_empty() {
            // Or GCS would unpack an object stored with that encoding, and ignore `Range`. Its proxies
            // rewrite this header, so it is not signed.
            (request.headers_mut()).insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(self.transport.call(request).await?)
    }

    /// Each builder gets credentials even when unsigned: without any, it would ask instance metadata.
    pub fn writer(&self) -> Result<Writer> {
        let (name, keys) = (&self.bucket.name, &self.credentials.keys);
        let retry = RetryConfig {
            max_retries: 0,
            ..Default::default()
        };
        let store = match (self.bucket.cloud, keys) {
            (Cloud::S3, _) | (_, Keys::Hmac(_)) => {
                let builder = AmazonS3Builder::new()
                    .with_bucket_name(name)
                    .with_region(&self.site.region)
                    .with_endpoint(&self.endpoint)
                    .with_virtual_hosted_style_request(self.names_bucket)
                    .with_http_connector(self.transport.clone())
                    .with_retry(retry);
                let builder = match keys {
                    Keys::Hmac(keys) => builder.with_credentials(Arc::new(Fixed(keys.clone()))),
                    _ => (builder.with_skip_signature(true))
                        .with_access_key_id("")
                        .with_secret_access_key(""),
                };
                builder.build().map(|it| Writer(Box::new(it)))
            }
            (Cloud::Gcs, _) => {
                let bearer = match keys {
                    Keys::Bearer(token) => token.clone(),
                    _ => String::new(),
                };
                let provider = StaticCredentialProvider::new(GcpCredential { bearer });
                let builder = GoogleCloudStorageBuilder::new()
                    .with_bucket_name(name)
                    .with_base_url(&self.endpoint)
                    .with_credentials(Arc::new(provider))
                    .with_skip_signature(*keys == Keys::None)
                    .with_http_connector(self.transport.clone())
                    .with_retry(retry);
                builder.build().map(|it| Writer(Box::new(it)))
            }
            (Cloud::Azure, _) => {
                let builder = MicrosoftAzureBuilder::new()
                    .with_account(self.account())
                    .with_container_name(name)
                    .with_endpoint(self.endpoint.clone())
                    .with_http_connector(self.transport.clone())
                    .with_retry(retry);
                let builder = match keys {
                    Keys::Azure(keys) => builder.with_credentials(Arc::new(Fixed(keys.clone()))),
                    Keys::Bearer(token) => builder.with_bearer_token_authorization(token),
                    _ => (builder.with_skip_signature(true)).with_bearer_token_authorization(""),
                };
                builder.build().map(|it| Writer(Box::new(it)))
            }
        };
        store.map_err(|error| Error::invalid(format!("cannot set up the store: {error}")))
    }
}

/// Lends credentials that cannot be cloned.
struct Fixed<T>(Arc<T>);

impl<T> std::fmt::Debug for Fixed<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Fixed")
    }
}

#[async_trait::async_trait]
impl<T: Send + Sync> object_store::CredentialProvider for Fixed<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        Ok(self.0.clone())
    }
}
