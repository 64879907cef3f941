//! Remote bytes that were fetched before.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use trawl_resources::{Budget, Evictable};

use super::CacheKey;
use crate::CacheFigures;

/// What an extent costs beside its bytes.
const OVERHEAD_BYTES: u64 = 512;

type ExtentKey = (CacheKey, Range<u64>);

pub(super) struct ByteCache {
    budget: Budget,
    capacity_bytes: u64,
    /// Chooses what to evict. The bytes are kept beside it, where they can be searched by
    /// position, and where evicting frees them at once and not at moka's next collection.
    recency: Cache<ExtentKey, ()>,
    extents: Arc<Mutex<Extents>>,
}

#[derive(Default)]
struct Extents {
    /// By start. No extent of a file holds another, so their ends ascend too.
    files: HashMap<CacheKey, BTreeMap<u64, Bytes>>,
    used_bytes: u64,
}

fn weight(range: &Range<u64>) -> u64 {
    range.end - range.start + OVERHEAD_BYTES
}

fn extent(start: u64, bytes: &Bytes) -> Range<u64> {
    start..start + bytes.len() as u64
}

/// The part of `range` that lies in `bytes`, which start at `start`.
pub(super) fn cut(bytes: &Bytes, start: u64, range: &Range<u64>) -> Bytes {
    let offset = |at: u64| at.saturating_sub(start).min(bytes.len() as u64) as usize;
    bytes.slice(offset(range.start)..offset(range.end))
}

impl Extents {
    /// Extents that together hold all of `range`, in order.
    fn covering(&self, key: &CacheKey, range: &Range<u64>) -> Option<Vec<(u64, Bytes)>> {
        let (file, mut found, mut at) = (self.files.get(key)?, Vec::new(), range.start);
        while at < range.end {
            let (&start, bytes) = file.range(..=at).next_back()?;
            at = Some(extent(start, bytes).end).filter(|&end| end > at)?;
            found.push((start, bytes.clone()));
        }
        Some(found)
    }

    /// Returns the extents that the new one replaces, or `None` if it adds nothing.
    fn insert(&mut self, key: &CacheKey, start: u64, bytes: &Bytes) -> Option<Vec<(u64, Bytes)>> {
        let (file, new) = (
            self.files.entry(key.clone()).or_default(),
            extent(start, bytes),
        );
        let before = file.range(..=start).next_back();
        if before.is_some_and(|(&start, bytes)| extent(start, bytes).end >= new.end) {
            return None;
        }
        let is_inside = |&start: &u64, bytes: &mut Bytes| extent(start, bytes).end <= new.end;
        let replaced: Vec<_> = file.extract_if(new.clone(), is_inside).collect();
        file.insert(start, bytes.clone());
        self.used_bytes += weight(&new);
        for (start, bytes) in &replaced {
            self.used_bytes -= weight(&extent(*start, bytes));
        }
        Some(replaced)
    }

    fn remove(&mut self, (key, range): &ExtentKey) -> Option<Bytes> {
        let file = self.files.get_mut(key)?;
        file.get(&range.start)
            .filter(|bytes| extent(range.start, bytes) == *range)?;
        let removed = file.remove(&range.start);
        if file.is_empty() {
            self.files.remove(key);
        }
        self.used_bytes -= weight(range);
        removed
    }
}

impl ByteCache {
    pub fn new(budget: &Budget, capacity_bytes: u64) -> Arc<Self> {
        let extents = Arc::new(Mutex::new(Extents::default()));
        let evicted_from = extents.clone();
        let recency = Cache::builder()
            .max_capacity(capacity_bytes)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|(_, range): &ExtentKey, _: &()| weight(range).try_into().unwrap_or(u32::MAX))
            .eviction_listener(move |key, (), cause| {
                if cause != RemovalCause::Replaced {
                    let _freed_after_the_lock = evicted_from.lock().remove(&key);
                }
            })
            .build();
        let cache = Arc::new(Self {
            budget: budget.clone(),
            capacity_bytes,
            recency,
            extents,
        });
        budget.add_cache(Arc::<Self>::downgrade(&cache));
        cache
    }

    pub fn figures(&self) -> CacheFigures {
        self.recency.run_pending_tasks();
        CacheFigures {
            name: "bytes",
            entries: self.recency.entry_count(),
            used_bytes: self.used_bytes(),
            capacity_bytes: self.capacity_bytes,
        }
    }

    pub fn contains(&self, key: &CacheKey, range: &Range<u64>) -> bool {
        self.extents.lock().covering(key, range).is_some()
    }

    /// Copies only a range that spans several extents.
    pub fn get(&self, key: &CacheKey, range: &Range<u64>) -> Option<Bytes> {
        let found = self.extents.lock().covering(key, range)?;
        for (start, bytes) in &found {
            self.recency.get(&(key.clone(), extent(*start, bytes)));
        }
        if let [(start, bytes)] = &found[..] {
            return Some(cut(bytes, *start, range));
        }
        let mut joined = Vec::with_capacity((range.end - range.start) as usize);
        for (start, bytes) in &found {
            let rest = range.start + joined.len() as u64..range.end;
            joined.extend_from_slice(&cut(bytes, *start, &rest));
        }
        Some(joined.into())
    }

    /// Does nothing when queries need the memory.
    pub fn insert(&self, key: &CacheKey, start: u64, bytes: &Bytes) {
        let new = extent(start, bytes);
        let fits = weight(&new) <= self.capacity_bytes.min(u32::MAX.into());
        if !fits || !self.budget.room_for_cache(weight(&new)) {
            return;
        }
        let Some(replaced) = self.extents.lock().insert(key, start, bytes) else {
            return;
        };
        for (start, bytes) in replaced {
            self.recency
                .invalidate(&(key.clone(), extent(start, &bytes)));
        }
        self.recency.insert((key.clone(), new), ());
        if self.used_bytes() > self.capacity_bytes {
            self.recency.run_pending_tasks();
        }
    }
}

impl Evictable for ByteCache {
    fn used_bytes(&self) -> u64 {
        self.extents.lock().used_bytes
    }

    fn evict(&self, bytes: u64) {
        let mut freed = 0;
        for (key, ()) in &self.recency {
            if freed >= bytes {
                break;
            }
            self.recency.invalidate(&*key);
            freed += weight(&key.1);
        }
    }
}
