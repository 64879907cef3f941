//! A query's share of the budget, as DataFusion's operators see it.

use std::fmt;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;
use trawl_options::ByteSize;
use trawl_resources::{Reservation, Share};

/// Operators that can spill do so beyond this much of the share, which leaves room for the merges
/// that follow them and cannot.
const SPILL_AT_PERCENT: u64 = 55;

/// The rest of the share is for the scan's reads, the writer of the result, and what operators
/// use without saying.
const OPERATORS_PERCENT: u64 = 75;

#[derive(Debug)]
pub(super) struct SharePool {
    spill_at_bytes: u64,
    limit_bytes: u64,
    /// Locked before the budget's own lock, never after it.
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    held: Reservation,
    spillable_bytes: u64,
    spillers: u64,
}

impl SharePool {
    pub fn new(share: &Share) -> Self {
        let percent = |percent: u64| share.limit_bytes() / 100 * percent;
        Self {
            spill_at_bytes: percent(SPILL_AT_PERCENT),
            limit_bytes: percent(OPERATORS_PERCENT),
            state: Mutex::new(State {
                held: share.empty(),
                spillable_bytes: 0,
                spillers: 0,
            }),
        }
    }
}

fn spillable(reservation: &MemoryReservation, bytes: usize) -> u64 {
    if reservation.consumer().can_spill() {
        bytes as u64
    } else {
        0
    }
}

impl MemoryPool for SharePool {
    fn name(&self) -> &str {
        "share"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.state.lock().spillers += u64::from(consumer.can_spill());
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.state.lock().spillers -= u64::from(consumer.can_spill());
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        let mut state = self.state.lock();
        state.held.grow(bytes as u64);
        state.spillable_bytes += spillable(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        let mut state = self.state.lock();
        state.held.shrink(bytes as u64);
        state.spillable_bytes -= spillable(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let consumer = reservation.consumer();
        let refuse = |reason: &dyn fmt::Display| {
            DataFusionError::ResourcesExhausted(format!("{reason} (in {})", consumer.name()))
        };
        let mut state = self.state.lock();
        let mut room_bytes = self.limit_bytes.saturating_sub(state.held.bytes());
        if consumer.can_spill() {
            let pinned_bytes = state.held.bytes() - state.spillable_bytes;
            let for_spillers = self
                .spill_at_bytes
                .min(self.limit_bytes.saturating_sub(pinned_bytes));
            let fair_bytes = for_spillers / state.spillers.max(1);
            room_bytes = room_bytes.min(fair_bytes.saturating_sub(reservation.size() as u64));
        }
        if bytes as u64 > room_bytes {
            return Err(refuse(&format_args!(
                "out of memory: the query's operators need more than the {} that they may use; \
                 raise --memory-limit",
                ByteSize(self.limit_bytes >> 10 << 10),
            )));
        }
        state
            .held
            .try_grow(bytes as u64)
            .map_err(|error| refuse(&error))?;
        state.spillable_bytes += spillable(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.state.lock().held.bytes() as usize
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit_bytes as usize)
    }
}

impl fmt::Display for SharePool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "share({})", ByteSize(self.limit_bytes))
    }
}
