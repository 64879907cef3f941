//! One bucket on S3, GCS or Azure, seen with one set of options: its requests, and the upkeep of
//! its region and its credentials.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt};
use http::Method;
use parking_lot::Mutex;
use trawl_options::StoreOptions;
use trawl_resources::{Error, Result};

use super::bucket_name::{BucketName, Cloud};
use super::bucket_transport::read_document;
use super::credentials::{Credentials, Keys, Site, is_region};
use super::file::{Version, changed};
use super::folders::Peeked;
use super::network::{Caller, Network};
use super::page::{Listed, Page, PageRequest};
use super::refusal::{Setback, failure};
use super::reply::{Reply, header, number, version};
use super::retry::Failure;
use super::session::Session;
use super::{IoStats, Purpose};

pub(super) struct Bucket {
    pub network: Arc<Network>,
    pub name: Arc<BucketName>,
    /// For each prefix listed whole before, the keys at which its pages ended.
    pub page_ends: Mutex<HashMap<String, Vec<String>>>,
    pub peeked: Peeked,
    options: StoreOptions,
    /// Held while credentials are looked for, so that many requests cause one search.
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
}

impl Bucket {
    pub fn new(network: Arc<Network>, name: Arc<BucketName>, options: StoreOptions) -> Self {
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
        listed: &Version,
        range: &Range<u64>,
    ) -> Result<Reply, Failure> {
        let range = format!("bytes={}-{}", range.start, range.end - 1);
        // Unlike a precondition, a generation gets past Google's caches of public objects.
        let generation = listed.generation.filter(|_| self.name.cloud == Cloud::Gcs);
        let generation = generation.map(|number| number.to_string());
        let (mut query, mut headers) = (Vec::new(), vec![("range", range.as_str())]);
        match &generation {
            Some(generation) => query.push(("generation", generation.as_str())),
            None => headers.extend(listed.strong_etag().map(|etag| ("if-match", etag))),
        }
        let (query, headers) = (&query, &headers);
        let get = |session: Arc<Session>| async move {
            session.call((Method::GET, key), query, headers).await
        };
        let reply = self.send(stats, Purpose::Read, &[404, 412, 416], get);
        let (head, body) = reply.await?.ok_or_else(changed)?.into_parts();
        let body = body.bytes_stream().map_err(|error| failure(&error));
        Ok(Reply::new(head.status, &head.headers, body.boxed())?)
    }

    /// `None` if there is no such object.
    pub async fn head(self: &Arc<Self>, caller: &Caller, key: &str) -> Result<Option<Listed>> {
        // Neither names an object, and the first would ask about the bucket.
        if key.is_empty() || key.ends_with('/') {
            return Ok(None);
        }
        let (bucket, caller, key) = (self.clone(), caller.clone(), key.to_owned());
        let lookup = async move {
            let (key, is_gcs) = (key.as_str(), bucket.name.cloud == Cloud::Gcs);
            let head = |session: Arc<Session>| async move {
                // Google caches a public object for an hour, by its URL.
                let is_cached = is_gcs && session.credentials.keys == Keys::None;
                let fresh = is_cached.then(|| rand::random::<u64>().to_string());
                let query = fresh.as_deref().map(|number| ("fresh", number));
                (session.call((Method::HEAD, key), query.as_slice(), &[])).await
            };
            let send = || bucket.send(&caller.stats, Purpose::Find, &[404], head);
            bucket.network.find(&caller, send).await
        };
        let Some(reply) = self.network.spawn(lookup).await? else {
            return Ok(None);
        };
        let headers = reply.headers();
        let size = number(headers, "content-length");
        let size = size.ok_or_else(|| Error::bad_data("the store does not tell its size"))?;
        let is_folder = header(headers, "x-ms-resource-type") == Some("directory");
        let version = version(headers);
        Ok((!is_folder).then_some(Listed { size, version }))
    }

    /// Must run on the I/O runtime.
    pub async fn page(&self, caller: &Caller, request: &PageRequest) -> Result<Page> {
        let cloud = self.name.cloud;
        let whole =
            request.whole || !cloud.seeks() && (request.one_level || request.after.is_some());
        let (mut page, mut token, mut used) = (Page::default(), None::<String>, HashSet::new());
        loop {
            let query = &request.query(cloud, token.as_deref());
            let list = |session: Arc<Session>| async move {
                let reply = session.call((Method::GET, ""), query, &[]).await?;
                let (head, body) = reply.into_parts();
                Ok(Page::parse(cloud, &read_document(&head, body).await?)?)
            };
            let send = || self.send(&caller.stats, Purpose::Find, &[], list);
            let (part, next) = self.network.find(caller, send).await?.unwrap_or_default();
            page.append(part);
            // A page can be empty where many objects were deleted, or at a partition's end.
            if !whole || !page.truncated {
                page = page.checked(cloud, request)?;
                if !page.truncated || !page.is_empty() {
                    return Ok(page);
                }
            }
            token = next.filter(|next| used.insert(next.clone()));
            if token.is_none() {
                return Err(Error::bad_data("the store's listing does not advance"));
            }
        }
    }

    /// One try, repeated at once if it shows the region or the credentials to be out of date.
    /// `None` is a reply with one of the statuses in `absent`.
    pub(super) async fn send<T, F>(
        &self,
        stats: &IoStats,
        purpose: Purpose,
        absent: &[u16],
        request: impl Fn(Arc<Session>) -> F,
    ) -> Result<Option<T>, Failure>
    where
        F: Future<Output = Result<T, Setback>>,
    {
        let mut session = self.session().await?;
        let (mut may_move, mut renewed) = (self.name.cloud == Cloud::S3, false);
        loop {
            stats.count_request(purpose);
            let refusal = match request(session.clone()).await {
                Ok(reply) => return Ok(Some(reply)),
                Err(Setback::Refused(refusal)) => refusal,
                Err(Setback::Failed(Failure::Unanswered(why))) => {
                    return Err(Failure::Unanswered(format!("{}: {why}", session.endpoint)));
                }
                Err(Setback::Failed(failure)) => return Err(failure),
            };
            let is_rejected = refusal.rejects(&session.credentials);
            if absent.contains(&refusal.status.as_u16()) && !is_rejected {
                return Ok(None);
            }
            let elsewhere = |region: &String| is_region(region) && *region != session.site.region;
            if let Some(region) = refusal
                .region
                .clone()
                .filter(|it| may_move && elsewhere(it))
            {
                (session, may_move) = (self.move_to(&session, region).await?, false);
                continue;
            }
            if is_rejected && !renewed {
                let fresh = self.renew(&session).await?;
                if fresh.credentials.keys != session.credentials.keys {
                    (session, renewed) = (fresh, true);
                    continue;
                }
            }
            return Err(refusal.explain(self.name.cloud, &session.credentials));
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
                match self.credentials(&old.site).await {
                    Ok(fresh) => (old.site.clone(), fresh),
                    Err(_) if is_valid => (old.site.clone(), old.credentials.clone()),
                    Err(error) => return Err(error),
                }
            }
            None => {
                let site = Site::find(&self.name, &self.options).await?;
                let credentials = self.credentials(&site).await?;
                (site, credentials)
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
        let credentials = self.credentials(&rejected.site).await?;
        let fresh = self.connect(rejected.site.clone(), credentials)?;
        Ok(current.insert(fresh).clone())
    }

    async fn move_to(&self, old: &Session, region: String) -> Result<Arc<Session>> {
        let site = Site {
            region,
            ..old.site.clone()
        };
        let session = self.connect(site, old.credentials.clone())?;
        Ok(self.session.lock().await.insert(session).clone())
    }

    async fn credentials(&self, site: &Site) -> Result<Arc<Credentials>> {
        let found = Credentials::find(&self.network, &self.name, &self.options, site);
        found.await.map(Arc::new)
    }

    fn connect(&self, site: Site, credentials: Arc<Credentials>) -> Result<Arc<Session>> {
        Session::new(&self.network, &self.name, site, credentials)
    }
}
