//! Remote reads: from the cache, from a download already under way, or from a new one.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::{Bytes, BytesMut};
use futures::future::{BoxFuture, Shared, WeakShared, try_join_all};
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use trawl_resources::{Budget, Error, ErrorKind, Result};

use super::bucket::Bucket;
use super::byte_cache::{ByteCache, cut};
use super::file::{Version, changed};
use super::network::{Caller, Network};
use super::prefault::prefault;
use super::ranges::{LIMITS, download_limits, merge_ranges, split_span};
use super::retry::Failure;
use super::web::Link;
use super::{CacheKey, Purpose};

type Download = BoxFuture<'static, Result<Bytes>>;
type Flights = Vec<(Range<u64>, WeakShared<Download>)>;

/// One version of a remote file, and the way to it.
pub(super) struct Remote {
    pub network: Arc<Network>,
    pub caller: Caller,
    pub route: Route,
    pub size: u64,
    pub version: Version,
}

pub(super) enum Route {
    Bucket(Arc<Bucket>, String),
    Web(Link),
}

pub(super) struct Fetcher {
    pub cache: Arc<ByteCache>,
    /// Weak, so that a download stops when its last reader leaves.
    flights: Mutex<HashMap<CacheKey, Flights>>,
}

/// Takes a download off the list of flights, however it ends.
struct Flight {
    fetcher: Arc<Fetcher>,
    key: CacheKey,
    span: Range<u64>,
}

fn holds(span: &Range<u64>, range: &Range<u64>) -> bool {
    span.start <= range.start && range.end <= span.end
}

impl Fetcher {
    pub fn new(budget: &Budget, cache_bytes: u64) -> Self {
        Self {
            cache: ByteCache::new(budget, cache_bytes),
            flights: Mutex::default(),
        }
    }

    /// Without a `key`, nothing is cached or shared.
    pub async fn read(
        self: &Arc<Self>,
        remote: Remote,
        key: Option<CacheKey>,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>> {
        let mut found = vec![Bytes::new(); ranges.len()];
        let mut missing = Vec::new();
        for (at, range) in ranges
            .iter()
            .enumerate()
            .filter(|(_, range)| !range.is_empty())
        {
            match key.as_ref().and_then(|key| self.cache.get(key, range)) {
                Some(bytes) => {
                    remote.caller.stats.cache_hits.fetch_add(1, Relaxed);
                    found[at] = bytes;
                }
                None => missing.push(at),
            }
        }
        if missing.is_empty() {
            return Ok(found);
        }

        let mut downloads = key
            .as_ref()
            .map(|key| self.under_way(key))
            .unwrap_or_default();
        let mut new: Vec<_> = missing.iter().map(|&at| ranges[at].clone()).collect();
        downloads.retain(|(span, _)| {
            let before = new.len();
            new.retain(|range| !holds(span, range));
            new.len() < before
        });
        let remote = Arc::new(remote);
        for span in merge_ranges(&new, LIMITS) {
            let download = match &key {
                Some(key) => self.join_or_start(&remote, key, &span),
                None => remote
                    .network
                    .spawn(remote.clone().download(span.clone()))
                    .shared(),
            };
            downloads.push((span, download));
        }

        let spans = downloads
            .into_iter()
            .map(|(span, download)| download.map_ok(|b| (span, b)));
        let spans = try_join_all(spans).await?;
        for at in missing {
            let source = spans.iter().find(|(span, _)| holds(span, &ranges[at]));
            let (span, bytes) = source.ok_or_else(|| Error::bug("a range was not fetched"))?;
            found[at] = cut(bytes, span.start, &ranges[at]);
        }
        Ok(found)
    }

    #[cfg(test)]
    pub fn is_idle(&self) -> bool {
        self.flights.lock().is_empty()
    }

    fn under_way(&self, key: &CacheKey) -> Vec<(Range<u64>, Shared<Download>)> {
        let flights = self.flights.lock();
        let flights = flights.get(key).into_iter().flatten();
        flights
            .filter_map(|(span, flight)| Some((span.clone(), flight.upgrade()?)))
            .collect()
    }

    fn join_or_start(
        self: &Arc<Self>,
        remote: &Arc<Remote>,
        key: &CacheKey,
        span: &Range<u64>,
    ) -> Shared<Download> {
        let mut flights = self.flights.lock();
        let flights = flights.entry(key.clone()).or_default();
        let mut same = flights.iter().filter(|(other, _)| other == span);
        if let Some(download) = same.find_map(|(_, flight)| flight.upgrade()) {
            return download;
        }
        // Spawned by the first poll, which is outside the lock.
        let flight = Flight {
            fetcher: self.clone(),
            key: key.clone(),
            span: span.clone(),
        };
        let remote = remote.clone();
        let download = async move { remote.network.spawn(flight.fly(remote.clone())).await };
        let download = download.boxed().shared();
        flights.extend(download.downgrade().map(|weak| (span.clone(), weak)));
        download
    }
}

impl Flight {
    async fn fly(self, remote: Arc<Remote>) -> Result<Bytes> {
        // Another flight may have landed since the reader looked in the cache.
        if let Some(bytes) = self.fetcher.cache.get(&self.key, &self.span) {
            return Ok(bytes);
        }
        let bytes = remote.download(self.span.clone()).await?;
        self.fetcher
            .cache
            .insert(&self.key, self.span.start, &bytes);
        Ok(bytes)
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let mut all = self.fetcher.flights.lock();
        let Some(flights) = all.get_mut(&self.key) else {
            return;
        };
        // The oldest entry for a span is the first to end: a second starts only once it is dead.
        if let Some(at) = flights.iter().position(|(span, _)| *span == self.span) {
            flights.remove(at);
        }
        if flights.is_empty() {
            all.remove(&self.key);
        }
    }
}

impl Remote {
    /// The parts of a large span arrive side by side in one buffer, so joining them copies nothing.
    async fn download(self: Arc<Self>, span: Range<u64>) -> Result<Bytes> {
        let mut rest = BytesMut::from(Bytes::from(allocate(span.end - span.start)?));
        let limits = download_limits(self.size, Arc::strong_count(&self.network.parts) - 1);
        let parts = split_span(span, limits).map(|part| {
            let after = rest.split_off((part.end - part.start) as usize);
            self.download_part(part, std::mem::replace(&mut rest, after))
        });
        let mut whole = BytesMut::new();
        for part in try_join_all(parts.collect::<Vec<_>>()).await? {
            whole.unsplit(part);
        }
        Ok(whole.freeze())
    }

    async fn download_part(&self, part: Range<u64>, mut buffer: BytesMut) -> Result<BytesMut> {
        let _counted = self.network.parts.clone();
        let mut backoff = self.network.backoff();
        loop {
            let had = buffer.len();
            let slot = self.network.slot(&self.caller, Purpose::Read).await;
            let outcome = self
                .receive(part.start + had as u64..part.end, &mut buffer)
                .await;
            drop(slot);
            let Err(failure) = outcome else {
                return Ok(buffer);
            };
            if buffer.len() > had {
                backoff = self.network.backoff();
            }
            backoff.after(failure).await?;
        }
    }

    /// One request. What it appended to `buffer` before a failure is good.
    async fn receive(&self, range: Range<u64>, buffer: &mut BytesMut) -> Result<(), Failure> {
        let (stats, etag) = (&self.caller.stats, self.version.strong_etag());
        let request = async {
            match &self.route {
                Route::Bucket(bucket, key) => bucket.get(stats, key, &self.version, &range).await,
                Route::Web(link) => link.get(&self.network, stats, etag, &range).await,
            }
        };
        let mut reply = tokio::select! {
            biased;
            reply = request => reply?,
            never = prefault(buffer) => match never {},
        };
        // Not every server honours If-Match, and not every file has an ETag.
        let resized = reply.file_size.is_some_and(|size| size != self.size);
        if resized || self.version.contradicts(&reply.version) {
            return Err(changed().into());
        }
        if reply.start > range.start {
            return Err(Error::bad_data("the server sent a range that was not asked for").into());
        }
        let mut at = reply.start;
        while at < range.end {
            let ended = || Failure::Transient("the reply ended early".to_owned());
            let chunk = reply.body.try_next().await?.ok_or_else(ended)?;
            stats.bytes_fetched.fetch_add(chunk.len() as u64, Relaxed);
            buffer.extend_from_slice(&cut(&chunk, at, &range));
            at += chunk.len() as u64;
        }
        Ok(())
    }
}

/// An empty buffer. Its size comes from a file's own metadata, so it may be absurd.
pub(super) fn allocate(bytes: u64) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    match buffer.try_reserve_exact(bytes.try_into().unwrap_or(usize::MAX)) {
        Ok(()) => Ok(buffer),
        Err(_) => Err(Error::new(
            ErrorKind::OutOfMemory,
            format!("cannot hold {bytes} bytes"),
        )),
    }
}
