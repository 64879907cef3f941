use std::fmt;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard};

use super::Share;
use super::ledger::{Ledger, fits};

/// Evicting frees this fraction of the limit beyond what is needed, so that a growing query does
/// not pay for an eviction with every batch.
const EVICTION_SLACK_DIVISOR: u64 = 128;

/// A cache whose memory counts against a [`Budget`], and gives way to queries.
pub trait Evictable: Send + Sync {
    /// What it holds now. Every reservation asks, so this must be about as cheap as a load.
    fn used_bytes(&self) -> u64;

    /// Frees at least `bytes`, or all that it can. No lock of the budget is held meanwhile.
    fn evict(&self, bytes: u64);
}

/// The memory of one process, which its queries and caches share. Clones are the same budget.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    limit_bytes: u64,
    ledger: Mutex<Ledger>,
    caches: ArcSwap<Vec<Weak<dyn Evictable>>>,
}

impl Budget {
    /// A budget with nothing reserved and no caches.
    pub fn new(limit_bytes: u64) -> Self {
        Self(Arc::new(Shared {
            limit_bytes,
            ledger: Mutex::new(Ledger::new(limit_bytes)),
            caches: ArcSwap::default(),
        }))
    }

    /// The most that queries and caches together should hold.
    pub fn limit_bytes(&self) -> u64 {
        self.0.limit_bytes
    }

    /// What all queries hold. Caches are not included.
    pub fn reserved_bytes(&self) -> u64 {
        self.ledger().reserved_bytes()
    }

    /// A share for one query, limited to `limit_bytes` or the whole budget, whichever is less.
    /// Nothing is set aside for it.
    pub fn share(&self, limit_bytes: u64) -> Share {
        Share::new(self.clone(), limit_bytes.min(self.limit_bytes()))
    }

    /// Counts `cache` against the limit for as long as it lives. Caches are evicted in the order
    /// in which they were added.
    pub fn add_cache(&self, cache: Weak<dyn Evictable>) {
        self.0.caches.rcu(|caches| {
            let alive = caches.iter().filter(|cache| cache.strong_count() > 0);
            alive.chain([&cache]).cloned().collect::<Vec<_>>()
        });
    }

    /// Whether a cache may take `bytes` more: they fit, and no query is waiting for memory.
    pub fn room_for_cache(&self, bytes: u64) -> bool {
        let wanted_bytes = self.cached_bytes().saturating_add(bytes);
        let ledger = self.ledger();
        !ledger.has_waiters() && fits(ledger.reserved_bytes(), wanted_bytes, self.limit_bytes())
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.ledger.lock()
    }

    /// Evicts until the caches fit beside `reserved_bytes`, or are empty.
    pub(super) fn fit_caches(&self, reserved_bytes: u64) {
        let room_bytes = self.limit_bytes().saturating_sub(reserved_bytes);
        if self.cached_bytes() <= room_bytes {
            return;
        }
        let target_bytes = room_bytes.saturating_sub(self.limit_bytes() / EVICTION_SLACK_DIVISOR);
        for cache in self.0.caches.load_full().iter().filter_map(Weak::upgrade) {
            let excess_bytes = self.cached_bytes().saturating_sub(target_bytes);
            let bytes = excess_bytes.min(cache.used_bytes());
            if bytes > 0 {
                cache.evict(bytes);
            }
        }
    }

    fn cached_bytes(&self) -> u64 {
        let caches = self.0.caches.load();
        caches
            .iter()
            .filter_map(Weak::upgrade)
            .map(|cache| cache.used_bytes())
            .sum()
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget")
            .field("limit_bytes", &self.limit_bytes())
            .field("reserved_bytes", &self.reserved_bytes())
            .finish()
    }
}
