//! What is left of closed attempts, until no token can reopen them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::time::Duration;

use crate::{AttemptKey, Error, ErrorKind, Outcome};

/// Markers are split by a byte of the query id. A shard is small enough to grow, shrink and be
/// kept in order without a pause, and to stay in the processor's cache while it is expired.
#[derive(Default)]
pub(super) struct Markers {
    shards: BTreeMap<u8, Shard>,
    next_cutoff: Option<Second>,
}

#[derive(Default)]
struct Shard {
    markers: HashMap<Key, Marker, BuildHasherDefault<KeyHasher>>,
    /// In order of cutoff. A marker that was extended is in it again.
    queue: VecDeque<(Second, Key)>,
}

/// An [`AttemptKey`] in 20 bytes rather than 32.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    query: [u8; 16],
    attempt: u32,
}

/// Query ids are random and come from trusted peers, so a multiplication does. It is short enough
/// for the cache misses of successive expiries to overlap.
#[derive(Default)]
struct KeyHasher(u64);

struct Marker {
    cutoff: Second,
    failure: Option<ErrorKind>,
}

/// A time on the gate's clock.
type Second = u32;

impl Markers {
    /// How the attempt ended, if it has a marker.
    pub(super) fn outcome(&self, key: AttemptKey) -> Option<Outcome> {
        let key = Key::from(key);
        let marker = self.shards.get(&key.shard())?.markers.get(&key)?;
        Some(match marker.failure {
            None => Outcome::Finished,
            Some(kind) => Outcome::Failed(Error::new(
                kind,
                format!("the attempt has already failed on this worker ({kind:?})"),
            )),
        })
    }

    /// Keeps a marker at least until `cutoff`. The first outcome stands.
    pub(super) fn fence(&mut self, key: AttemptKey, outcome: &Outcome, cutoff: Duration) {
        let key = Key::from(key);
        let cutoff = second(cutoff).saturating_add((cutoff.subsec_nanos() > 0).into());
        let shard = self.shards.entry(key.shard()).or_default();
        let failure = match (shard.markers.get(&key), outcome) {
            (Some(marker), _) if marker.cutoff >= cutoff => return,
            (Some(marker), _) => marker.failure,
            (None, Outcome::Finished) => None,
            (None, Outcome::Failed(error)) => Some(error.kind()),
        };
        shard.markers.insert(key, Marker { cutoff, failure });
        shard.enqueue(cutoff, key);
        self.next_cutoff = Some(self.next_cutoff.map_or(cutoff, |next| next.min(cutoff)));
    }

    /// Drops the markers whose cutoff has come, and looks at no other.
    pub(super) fn expire(&mut self, now: Duration) {
        let now = second(now);
        if self.next_cutoff.is_none_or(|next| next > now) {
            return;
        }
        self.shards.retain(|_, shard| {
            shard.expire(now);
            !shard.queue.is_empty()
        });
        let firsts = self.shards.values().filter_map(|shard| shard.queue.front());
        self.next_cutoff = firsts.map(|&(cutoff, _)| cutoff).min();
    }

    pub(super) fn next_cutoff(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.next_cutoff?.into()))
    }

    pub(super) fn len(&self) -> usize {
        self.shards.values().map(|shard| shard.markers.len()).sum()
    }
}

impl Shard {
    fn enqueue(&mut self, cutoff: Second, key: Key) {
        if self.queue.len() == self.queue.capacity() {
            // Doubling would leave up to half of it unused.
            self.queue.reserve_exact(self.queue.len() / 4 + 4);
        }
        let place = self.queue.partition_point(|&(other, _)| other <= cutoff);
        self.queue.insert(place, (cutoff, key));
    }

    fn expire(&mut self, now: Second) {
        while let Some((_, key)) = self.queue.pop_front_if(|(cutoff, _)| *cutoff <= now) {
            if let Some(marker) = self.markers.remove(&key)
                && marker.cutoff > now
            {
                self.markers.insert(key, marker);
            }
        }
        if self.queue.len() < self.queue.capacity() / 4 {
            self.queue.shrink_to_fit();
            self.markers.shrink_to_fit();
        }
    }
}

impl Key {
    fn shard(self) -> u8 {
        self.query[0]
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let query = u128::from_le_bytes(self.query);
        for word in [query as u64, (query >> 64) as u64, self.attempt.into()] {
            hasher.write_u64(word);
        }
    }
}

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

impl From<AttemptKey> for Key {
    fn from(key: AttemptKey) -> Self {
        Self {
            query: key.query.to_bytes(),
            attempt: key.attempt,
        }
    }
}

fn second(time: Duration) -> Second {
    time.as_secs().try_into().unwrap_or(Second::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::QueryId;

    #[test]
    fn a_duplicate_queues_nothing_unless_it_extends_the_cutoff() {
        let key = AttemptKey {
            query: QueryId::random(),
            attempt: 0,
        };
        let mut markers = Markers::default();
        for (cutoff, queued) in [(10, 1), (10, 1), (5, 1), (20, 2), (20, 2)] {
            markers.fence(key, &Outcome::Finished, Duration::from_secs(cutoff));
            assert_eq!(markers.shards[&Key::from(key).shard()].queue.len(), queued);
        }
        markers.expire(Duration::from_secs(20));
        assert!(markers.shards.is_empty());
    }
}
