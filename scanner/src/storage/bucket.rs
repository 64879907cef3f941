//! One S3 bucket, seen with one set of options: its requests, its region and its credentials.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use trawl_options::StoreOptions;
use trawl_resources::{Error, ErrorKind, Result};

use super::address::MOST_KEY_BYTES;
use super::bucket_transport::{MARKER_SUFFIX, Refusal, Transport};
use super::credentials::{Credentials, Site, is_region};
use super::fetch::Reply;
use super::file::{Version, changed};
use super::folders::Peeked;
use super::network::{Caller, Network};
use super::retry::{Failure, causes};
use super::{IoStats, Purpose};

/// Credentials are renewed this long before they expire, or at half their life if that is later.
const RENEW_AHEAD: Duration = Duration::from_secs(300);
const MOST_TOKEN_BYTES: usize = 8192;

pub(super) struct Bucket {
    pub network: Arc<Network>,
    pub name: Arc<str>,
    /// For each prefix listed whole before, the keys at which its pages ended.
    pub page_ends: Mutex<HashMap<String, Vec<String>>>,
    pub peeked: Peeked,
    options: StoreOptions,
    /// Held while credentials are looked for, so that many requests cause one search.
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
}

/// A client for one region and one set of credentials.
struct Session {
    client: AmazonS3,
    endpoint: String,
    site: Site,
    credentials: Arc<Credentials>,
    renew_at: Option<SystemTime>,
}

#[derive(Clone)]
pub(super) struct Listed {
    pub size: u64,
    pub version: Version,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PageRequest {
    pub prefix: String,
    pub after: Option<String>,
    /// Whether subfolders are named instead of listed.
    pub one_level: bool,
}

/// Both lists are in order, and hold something if the page is truncated.
#[derive(Default)]
pub(super) struct Page {
    pub objects: Vec<(String, Listed)>,
    pub folders: Vec<String>,
    pub truncated: bool,
}

impl From<&ObjectMeta> for Listed {
    fn from(meta: &ObjectMeta) -> Self {
        let modified = Some(meta.last_modified.timestamp()).filter(|&seconds| seconds != 0);
        Self {
            size: meta.size,
            version: Version::new(meta.e_tag.clone(), modified),
        }
    }
}

impl Bucket {
    pub fn new(network: Arc<Network>, name: Arc<str>, options: StoreOptions) -> Self {
        Self {
            network,
            name,
            options,
            page_ends: Mutex::default(),
            peeked: Peeked::default(),
            session: Default::default(),
        }
    }

    /// One try.
    pub async fn get(
        &self,
        stats: &IoStats,
        key: &str,
        etag: Option<&str>,
        range: &Range<u64>,
    ) -> Result<Reply, Failure> {
        let path = &object_path(key)?;
        let get = |client: AmazonS3| async move {
            let options = GetOptions::new()
                .with_range(Some(range.clone()))
                .with_if_match(etag);
            client.get_opts(path, options).await
        };
        let reply = self
            .send(stats, Purpose::Read, &[404, 412, 416], get)
            .await?;
        let reply = reply.ok_or_else(changed)?;
        Ok(Reply {
            start: reply.range.start,
            file_size: Some(reply.meta.size),
            version: Listed::from(&reply.meta).version,
            body: reply.into_stream().map_err(|error| failure(&error)).boxed(),
        })
    }

    /// `None` if there is no such object.
    pub async fn head(self: &Arc<Self>, caller: &Caller, key: &str) -> Result<Option<Listed>> {
        let (bucket, caller, path) = (self.clone(), caller.clone(), object_path(key)?);
        let lookup = async move {
            let path = &path;
            let head = |client: AmazonS3| async move { client.head(path).await };
            let send = || bucket.send(&caller.stats, Purpose::Find, &[404], head);
            bucket.network.find(&caller, send).await
        };
        Ok(self.network.spawn(lookup).await?.as_ref().map(Listed::from))
    }

    /// Must run on the I/O runtime.
    pub async fn page(&self, caller: &Caller, request: &PageRequest) -> Result<Page> {
        let mut options = PaginatedListOptions {
            offset: request.after.clone(),
            delimiter: request.one_level.then_some("/".into()),
            ..Default::default()
        };
        loop {
            let (prefix, asked) = (Some(&*request.prefix).filter(|p| !p.is_empty()), &options);
            let list = |client: AmazonS3| async move {
                client.list_paginated(prefix, asked.clone()).await
            };
            let send = || self.send(&caller.stats, Purpose::Find, &[], list);
            let Some(reply) = self.network.find(caller, send).await? else {
                return Ok(Page::default());
            };
            let token = reply.page_token.filter(|token| !token.is_empty());
            let page = Page::new(request, reply.result, token.is_some())?;
            if !page.truncated || !page.objects.is_empty() || !page.folders.is_empty() {
                return Ok(page);
            }
            // A page can be empty where many objects were deleted.
            if token == options.page_token
                || token.as_ref().is_some_and(|t| t.len() > MOST_TOKEN_BYTES)
            {
                return Err(Error::bad_data("the store's listing does not advance"));
            }
            options.page_token = token;
        }
    }

    /// One try, repeated at once if it shows the region or the credentials to be out of date.
    /// `None` is a reply with one of the statuses in `absent`.
    pub(super) async fn send<T, F>(
        &self,
        stats: &IoStats,
        purpose: Purpose,
        absent: &[u16],
        request: impl Fn(AmazonS3) -> F,
    ) -> Result<Option<T>, Failure>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let mut session = self.session().await?;
        let (mut moved, mut renewed) = (false, false);
        loop {
            stats.count_request(purpose);
            let error = match request(session.client.clone()).await {
                Ok(reply) => return Ok(Some(reply)),
                Err(error) => error,
            };
            let Some(refusal) = causes(&error)
                .find_map(|e| e.downcast_ref::<Refusal>())
                .cloned()
            else {
                return Err(match failure(&error) {
                    Failure::Unanswered(why) => {
                        Failure::Unanswered(format!("{}: {why}", session.endpoint))
                    }
                    other => other,
                });
            };
            if absent.contains(&refusal.status.as_u16()) {
                return Ok(None);
            }
            let elsewhere = |region: &String| is_region(region) && *region != session.site.region;
            if let Some(region) = refusal.region.clone().filter(elsewhere).filter(|_| !moved) {
                (session, moved) = (self.move_to(&session, region).await?, true);
                continue;
            }
            if refusal.rejects_credentials() && !renewed {
                let fresh = self.renew(&session).await?;
                if fresh.credentials.keys != session.credentials.keys {
                    (session, renewed) = (fresh, true);
                    continue;
                }
            }
            return Err(explain(&refusal, &session.credentials));
        }
    }

    async fn session(&self) -> Result<Arc<Session>> {
        let mut current = self.session.lock().await;
        let now = SystemTime::now();
        let (site, credentials) = match current.as_ref() {
            Some(session) if session.renew_at.is_none_or(|at| now < at) => {
                return Ok(session.clone());
            }
            Some(old) => {
                let is_valid = old.credentials.expires.is_some_and(|at| now < at);
                match Credentials::find(&self.options, &old.site.region).await {
                    Ok(fresh) => (old.site.clone(), Arc::new(fresh)),
                    Err(_) if is_valid => (old.site.clone(), old.credentials.clone()),
                    Err(error) => return Err(error),
                }
            }
            None => {
                let site = Site::find(&self.options).await?;
                let credentials = Credentials::find(&self.options, &site.region).await?;
                (site, Arc::new(credentials))
            }
        };
        Ok(current.insert(self.connect(site, credentials)?).clone())
    }

    /// Looks for credentials again, unless another request has since `rejected` was made.
    async fn renew(&self, rejected: &Session) -> Result<Arc<Session>> {
        let mut current = self.session.lock().await;
        let is_newer =
            |other: &&Arc<Session>| !Arc::ptr_eq(&other.credentials, &rejected.credentials);
        if let Some(newer) = current.as_ref().filter(is_newer) {
            return Ok(newer.clone());
        }
        let credentials = Credentials::find(&self.options, &rejected.site.region).await?;
        Ok(current
            .insert(self.connect(rejected.site.clone(), Arc::new(credentials))?)
            .clone())
    }

    async fn move_to(&self, old: &Session, region: String) -> Result<Arc<Session>> {
        let site = Site {
            region,
            ..old.site.clone()
        };
        let session = self.connect(site, old.credentials.clone())?;
        Ok(self.session.lock().await.insert(session).clone())
    }

    fn connect(&self, site: Site, credentials: Arc<Credentials>) -> Result<Arc<Session>> {
        let tls = site
            .endpoint
            .as_ref()
            .is_none_or(|url| url.scheme() == "https");
        let builder = AmazonS3Builder::new()
            .with_bucket_name(&*self.name)
            .with_region(&site.region)
            .with_http_connector(Transport::new(&self.network, tls)?)
            .with_retry(RetryConfig {
                max_retries: 0,
                ..Default::default()
            });
        // Keys are set even when unsigned: without any, the builder would ask instance metadata.
        let keys = credentials.keys.as_ref();
        let mut builder = builder
            .with_skip_signature(keys.is_none())
            .with_access_key_id(keys.map_or("", |keys| &keys.key_id))
            .with_secret_access_key(keys.map_or("", |keys| &keys.secret_key));
        if let Some(token) = keys.and_then(|keys| keys.token.as_ref()) {
            builder = builder.with_token(token);
        }
        let (endpoint, names_bucket) = match &site.endpoint {
            Some(url) => (url.to_string(), false),
            None => aws_endpoint(&self.name, &site.region),
        };
        let builder = builder
            .with_endpoint(&endpoint)
            .with_virtual_hosted_style_request(names_bucket);
        let unusable = |error| Error::invalid(format!("cannot set up S3: {error}"));
        let renew_at = credentials.expires.map(|expires| {
            let left = expires
                .duration_since(SystemTime::now())
                .unwrap_or_default();
            expires - RENEW_AHEAD.min(left / 2)
        });
        let client = builder.build().map_err(unusable)?;
        Ok(Arc::new(Session {
            client,
            endpoint,
            site,
            credentials,
            renew_at,
        }))
    }
}

/// The endpoint, and whether it names the bucket, as it can if the name fits AWS's certificate.
fn aws_endpoint(bucket: &str, region: &str) -> (String, bool) {
    let domain = if region.starts_with("cn-") {
        "amazonaws.com.cn"
    } else {
        "amazonaws.com"
    };
    let in_label = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let host_style = format!("https://{bucket}.s3.{region}.{domain}");
    match bucket.len() <= 63 && bucket.chars().all(in_label) && url::Url::parse(&host_style).is_ok()
    {
        true => (host_style, true),
        false => (format!("https://s3.{region}.{domain}"), false),
    }
}

impl Page {
    /// The next page is asked for by key, so a store that lists out of order would lose files.
    fn new(
        request: &PageRequest,
        reply: object_store::ListResult,
        truncated: bool,
    ) -> Result<Self> {
        let objects = reply.objects.iter().map(|meta| {
            let key = meta.location.as_ref();
            (
                key.strip_suffix(MARKER_SUFFIX).unwrap_or(key).to_owned(),
                Listed::from(meta),
            )
        });
        let mut objects: Vec<_> = objects.collect();
        let mut folders: Vec<_> = reply
            .common_prefixes
            .iter()
            .map(|p| format!("{p}/"))
            .collect();
        let after = request.after.as_deref().unwrap_or_default();
        // Stores differ on whether they repeat the folder that `after` lies in.
        folders.retain(|folder| !after.starts_with(folder));
        let fits = |key: &String| {
            key.starts_with(&request.prefix) && key.as_str() > after && key.len() <= MOST_KEY_BYTES
        };
        let in_order = objects.is_sorted_by_key(|(key, _)| key) && folders.is_sorted();
        if !objects.iter().map(|(key, _)| key).chain(&folders).all(fits) || truncated && !in_order {
            return Err(Error::bad_data(
                "the store did not list the keys asked for, in order",
            ));
        }
        objects.sort_by(|(a, _), (b, _)| a.cmp(b));
        folders.sort();
        Ok(Self {
            objects,
            folders,
            truncated,
        })
    }
}

pub(super) fn object_path(key: &str) -> Result<Path> {
    Path::parse(key).map_err(|error| Error::invalid(format!("not a usable S3 key: {error}")))
}

fn explain(refusal: &Refusal, credentials: &Credentials) -> Failure {
    let answer = refusal.describe(|text| credentials.scrub(text));
    if refusal.rejects_credentials() {
        let message = format!(
            "access denied: {answer}. The request used {}. An instance's role is used only with \
             's3.credentials' = 'instance' or TRAWL_S3_CREDENTIALS=instance",
            credentials.source
        );
        return Error::new(ErrorKind::Denied, message).into();
    }
    match refusal.code.as_str() {
        "RequestTimeout" | "SlowDown" => Failure::Transient(answer),
        _ => Failure::of_status(refusal.status, answer),
    }
}

/// A failure that is not a [`Refusal`].
fn failure(error: &object_store::Error) -> Failure {
    if let Some(transport) = causes(error).find_map(|cause| cause.downcast_ref()) {
        return Failure::of_transport(transport);
    }
    let cause = match error {
        object_store::Error::InvalidPath { source } => source.to_string(),
        _ => causes(error)
            .last()
            .map(ToString::to_string)
            .unwrap_or_default(),
    };
    Error::bad_data(format!("cannot use the store's reply: {cause}")).into()
}
