//! A query's share of the budget, as DataFusion's operators see it.

use std::fmt;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use parking_lot::Mutex;
use trawl_options::ByteSize;
use trawl_resources::{Reservation, Share};

use super::host::Pulse;
use crate::error::external;

/// Operators that can spill do so beyond this much of the share, which leaves room for those
/// beside them that cannot.
const SPILL_AT_PERCENT: u64 = 55;

/// For merging spilled runs. That was measured to use about twice what it reserves.
const MERGES_PERCENT: u64 = 40;

/// The rest of the share is for the scan's reads, the writer of the result, and what operators
/// use without saying.
const OPERATORS_PERCENT: u64 = 75;

const SORTER: &str = "ExternalSorter";
const MERGER: &str = "ExternalSorterMerge";

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Spills when it is refused.
    Spills,
    /// A sort's merge. Of spilled runs, it opens as many as it is granted memory for, so without
    /// a fair part the first partition to finish would starve the others.
    Merges,
    /// Holds only batches whose buffers its inputs have reserved. A batch of string views counts
    /// every buffer that it points into, so charging it would count a whole sort many times.
    Borrows,
    /// Fails when it is refused.
    Holds,
}

impl Role {
    fn of(consumer: &MemoryConsumer) -> Self {
        match consumer.name() {
            _ if consumer.can_spill() => Self::Spills,
            name if name.starts_with(MERGER) => Self::Merges,
            name if name.starts_with("SortPreservingMergeExec") => Self::Borrows,
            _ => Self::Holds,
        }
    }
}

#[derive(Debug)]
pub(super) struct SharePool {
    pulse: Pulse,
    spill_at_bytes: u64,
    merges_bytes: u64,
    limit_bytes: u64,
    /// Locked before the budget's own lock, never after it.
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    held: Reservation,
    /// By role.
    bytes: [u64; 4],
    consumers: [u64; 4],
    /// The partitions, such as `[0]`, whose sorts are not yet merging spilled runs.
    sorting: Vec<String>,
    /// What merges in memory hold beyond what could be reserved.
    unreserved_bytes: u64,
}

impl SharePool {
    pub fn new(share: &Share, pulse: &Pulse) -> Self {
        let percent = |percent: u64| share.limit_bytes() / 100 * percent;
        Self {
            pulse: pulse.clone(),
            spill_at_bytes: percent(SPILL_AT_PERCENT),
            merges_bytes: percent(MERGES_PERCENT),
            limit_bytes: percent(OPERATORS_PERCENT),
            state: Mutex::new(State {
                held: share.empty(),
                bytes: [0; 4],
                consumers: [0; 4],
                sorting: Vec::new(),
                unreserved_bytes: 0,
            }),
        }
    }

    /// How much more a reservation of `own_bytes` may have.
    fn room_bytes(&self, state: &State, role: Role, own_bytes: u64) -> u64 {
        let free_bytes = self.limit_bytes.saturating_sub(state.held.bytes());
        // With nothing to spill, an operator needs its one batch whether or not that is fair.
        if role == Role::Holds || own_bytes == 0 {
            return free_bytes;
        }
        let unheld_bytes = self
            .limit_bytes
            .saturating_sub(state.bytes[Role::Holds as usize]);
        let all_bytes = if role == Role::Merges {
            self.merges_bytes
        } else {
            self.spill_at_bytes
        };
        let fair_bytes = all_bytes.min(unheld_bytes) / state.consumers[role as usize].max(1);
        free_bytes.min(fair_bytes.saturating_sub(own_bytes))
    }
}

/// The partition in a name such as `ExternalSorter[0]`.
fn partition<'a>(consumer: &'a MemoryConsumer, operator: &str) -> Option<&'a str> {
    consumer
        .name()
        .strip_prefix(operator)
        .filter(|rest| rest.starts_with('['))
}

fn charged_role(reservation: &MemoryReservation) -> Option<Role> {
    Some(Role::of(reservation.consumer())).filter(|role| *role != Role::Borrows)
}

impl MemoryPool for SharePool {
    fn name(&self) -> &str {
        "share"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        let mut state = self.state.lock();
        state.consumers[Role::of(consumer) as usize] += 1;
        state
            .sorting
            .extend(partition(consumer, SORTER).map(str::to_owned));
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        let mut state = self.state.lock();
        state.consumers[Role::of(consumer) as usize] -= 1;
        if let Some(partition) = partition(consumer, SORTER)
            && let Some(index) = state.sorting.iter().position(|p| p == partition)
        {
            state.sorting.swap_remove(index);
        }
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        if let Some(role) = charged_role(reservation) {
            let mut state = self.state.lock();
            state.held.grow(bytes as u64);
            state.bytes[role as usize] += bytes as u64;
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        if let Some(role) = charged_role(reservation) {
            let mut state = self.state.lock();
            let mut bytes = bytes as u64;
            if role == Role::Merges {
                let unreserved = bytes.min(state.unreserved_bytes);
                state.unreserved_bytes -= unreserved;
                bytes -= unreserved;
            }
            state.held.shrink(bytes);
            state.bytes[role as usize] -= bytes;
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        // A sort that is spilling never yields. Refused, it writes what it has, and that fails too.
        self.pulse.check().map_err(external)?;
        let Some(role) = charged_role(reservation) else {
            return Ok(());
        };
        let refuse = |reason: &dyn fmt::Display| {
            let operator = reservation.consumer().name();
            DataFusionError::ResourcesExhausted(format!("{reason} (in {operator})"))
        };
        let mut state = self.state.lock();
        let has_room = bytes as u64 <= self.room_bytes(&state, role, reservation.size() as u64);
        // A merge in memory is how a sort spills: refusing it would fail the query, and free nothing.
        // It is small beside what the sort held, unless the rows are mostly key.
        let merge = partition(reservation.consumer(), MERGER);
        if merge.is_some_and(|merge| state.sorting.iter().any(|sort| sort == merge)) {
            match has_room && state.held.try_grow(bytes as u64).is_ok() {
                true => state.bytes[role as usize] += bytes as u64,
                false => state.unreserved_bytes += bytes as u64,
            }
            return Ok(());
        }
        if !has_room {
            return Err(refuse(&format_args!(
                "out of memory: the query's operators need more than the {} that they may use; \
                 raise --memory-limit or query.memory-limit",
                ByteSize(self.limit_bytes.next_multiple_of(1 << 20)),
            )));
        }
        state
            .held
            .try_grow(bytes as u64)
            .map_err(|error| refuse(&error))?;
        state.bytes[role as usize] += bytes as u64;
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
