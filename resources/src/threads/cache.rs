//! A sample that is reused for a second, and read without a lock.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::ThreadStats;

const LIFETIME: Duration = Duration::from_secs(1);

/// A sequence lock whose sequence is the time of expiry: that is 0 while the sample is written and
/// larger after every write, so a reader that sees the same one twice has read one whole sample.
#[derive(Default)]
pub(super) struct Cache {
    expiry_nanos: AtomicU64,
    alive: AtomicUsize,
    busy: AtomicUsize,
    cpu_nanos: AtomicU64,
    refreshing: Mutex<()>,
}

impl Cache {
    /// The sample at `now`, on any steady clock. If it has expired, one caller runs `measure` and
    /// the others wait for the result.
    pub(super) fn get(&self, now: Duration, measure: impl FnOnce() -> ThreadStats) -> ThreadStats {
        self.hit(now).unwrap_or_else(|| {
            let _refreshing = self.refreshing.lock();
            self.hit(now).unwrap_or_else(|| self.store(now, measure()))
        })
    }

    fn hit(&self, now: Duration) -> Option<ThreadStats> {
        let expiry_nanos = self.expiry_nanos.load(SeqCst);
        let stats = ThreadStats {
            alive: self.alive.load(SeqCst),
            busy: self.busy.load(SeqCst),
            cpu_time: Duration::from_nanos(self.cpu_nanos.load(SeqCst)),
        };
        let is_whole = self.expiry_nanos.load(SeqCst) == expiry_nanos;
        (is_whole && (now.as_nanos() as u64) < expiry_nanos).then_some(stats)
    }

    fn store(&self, now: Duration, stats: ThreadStats) -> ThreadStats {
        let (cpu_nanos, expiry_nanos) = (stats.cpu_time.as_nanos(), (now + LIFETIME).as_nanos());
        self.expiry_nanos.store(0, SeqCst);
        self.alive.store(stats.alive, SeqCst);
        self.busy.store(stats.busy, SeqCst);
        self.cpu_nanos.store(cpu_nanos as u64, SeqCst);
        self.expiry_nanos.store(expiry_nanos as u64, SeqCst);
        stats
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stats(n: usize) -> ThreadStats {
        ThreadStats {
            alive: n,
            busy: n,
            cpu_time: Duration::from_nanos(n as u64),
        }
    }

    #[test]
    fn a_sample_is_reused_for_one_second() {
        let cache = Cache::default();
        let at = |millis| cache.get(Duration::from_millis(millis), || stats(millis as usize));
        let samples = [5, 6, 1004, 1005, 900, 2004, 9000].map(at);
        assert_eq!(samples, [5, 5, 5, 1005, 1005, 1005, 9000].map(stats));
    }

    #[test]
    fn a_hit_does_not_need_the_lock() {
        let cache = Cache::default();
        cache.get(Duration::ZERO, || stats(1));
        let _held = cache.refreshing.lock();
        assert_eq!(cache.get(LIFETIME / 2, || stats(2)), stats(1));
    }

    #[test]
    fn racing_callers_refresh_once_and_see_whole_fresh_samples() {
        const SECONDS: usize = 20_000;
        let (cache, refreshes) = (Cache::default(), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for second in 0..SECONDS {
                        let now = Duration::from_secs(second as u64);
                        let seen = cache.get(now, || stats(refreshes.fetch_add(1, SeqCst)));
                        assert_eq!(seen, stats(seen.alive));
                        assert!(seen.alive >= second);
                    }
                });
            }
        });
        assert_eq!(refreshes.load(SeqCst), SECONDS);
    }
}
