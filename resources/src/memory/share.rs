use std::fmt;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::Budget;
use super::ledger::{AccountId, Ledger, fits};
use crate::{Error, ErrorKind, Result};

/// One query's part of the [`Budget`]. Clones are the same share.
#[derive(Clone)]
pub struct Share(Arc<Shared>);

struct Shared {
    budget: Budget,
    account: AccountId,
    limit_bytes: u64,
}

/// Memory that a query holds. Dropping it gives the memory back.
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    share: Share,
    bytes: u64,
}

impl Share {
    pub(super) fn new(budget: Budget, limit_bytes: u64) -> Self {
        let account = budget.ledger().open();
        Self(Arc::new(Shared {
            budget,
            account,
            limit_bytes,
        }))
    }

    /// The most that the query should hold.
    pub fn limit_bytes(&self) -> u64 {
        self.0.limit_bytes
    }

    /// What the query holds now.
    pub fn reserved_bytes(&self) -> u64 {
        self.ledger()[self.0.account].reserved_bytes
    }

    /// The most that the query has held at once.
    pub fn peak_bytes(&self) -> u64 {
        self.ledger()[self.0.account].peak_bytes
    }

    /// A reservation of nothing, to grow later.
    pub fn empty(&self) -> Reservation {
        Reservation {
            share: self.clone(),
            bytes: 0,
        }
    }

    /// Reserves `bytes` now or not at all, as [`Reservation::try_grow`] does.
    pub fn try_reserve(&self, bytes: u64) -> Result<Reservation> {
        let mut reservation = self.empty();
        reservation.try_grow(bytes)?;
        Ok(reservation)
    }

    /// Reserves `bytes` for the one read without which a fragment cannot go on.
    ///
    /// It evicts caches, and waits while other queries hold the memory. Where waiting could last
    /// for ever it goes over the limit instead: when the query's own holdings are in the way, or
    /// when every query that holds memory is itself waiting here.
    ///
    /// Fails at once, with [`ErrorKind::OutOfMemory`], if `bytes` alone exceed the share's limit.
    /// Dropping the future leaves nothing reserved.
    pub async fn reserve(&self, bytes: u64) -> Result<Reservation> {
        if bytes > self.limit_bytes() {
            return Err(out_of_memory(format_args!(
                "one read needs {}, more than the query's limit of {}",
                Size(bytes),
                Size(self.limit_bytes()),
            )));
        }
        let mut reservation = self.empty();
        if bytes == 0 {
            return Ok(reservation);
        }
        let mut waiting = Waiting {
            share: self,
            is_counted: false,
        };
        loop {
            // Made before the check, so that a release between the check and the wait is seen.
            let released = self.0.budget.released().notified();
            if waiting.try_finish(&mut reservation, bytes) {
                return Ok(reservation);
            }
            released.await;
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.budget.ledger()
    }
}

/// Marks the query as waiting, from the first refusal until it gets its memory or gives up.
struct Waiting<'a> {
    share: &'a Share,
    is_counted: bool,
}

impl Waiting<'_> {
    /// The mark and the decision change under one lock: a query that has got its memory is never
    /// taken by another for one that is stuck.
    fn try_finish(&mut self, reservation: &mut Reservation, bytes: u64) -> bool {
        let account = self.share.0.account;
        let mut ledger = self.share.ledger();
        if !self.is_counted {
            ledger.begin_waiting(account);
        }
        self.is_counted = !ledger.may_proceed(account, bytes);
        if !self.is_counted {
            ledger.end_waiting(account);
            add(&self.share.0, ledger, &mut reservation.bytes, bytes);
        }
        !self.is_counted
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.is_counted {
            self.share.ledger().end_waiting(self.share.0.account);
        }
    }
}

impl Reservation {
    /// What it holds.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Takes `bytes` more, evicting caches to make room. It never waits.
    ///
    /// Fails with [`ErrorKind::OutOfMemory`], changing nothing, if that would put the query over
    /// its limit, or all queries over the budget's.
    pub fn try_grow(&mut self, bytes: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let share = &self.share.0;
        let ledger = share.budget.ledger();
        let own_bytes = ledger[share.account].reserved_bytes;
        let (holder, held_bytes, limit_bytes) = if !fits(own_bytes, bytes, share.limit_bytes) {
            ("it holds", own_bytes, share.limit_bytes)
        } else if !ledger.has_room(bytes) {
            (
                "running queries hold",
                ledger.reserved_bytes(),
                share.budget.limit_bytes(),
            )
        } else {
            add(share, ledger, &mut self.bytes, bytes);
            return Ok(());
        };
        drop(ledger);
        Err(out_of_memory(format_args!(
            "the query needs {} more, and {holder} {} of the {} allowed",
            Size(bytes),
            Size(held_bytes),
            Size(limit_bytes),
        )))
    }

    /// Counts `bytes` that are already allocated, even over the limits. Caches are evicted.
    pub fn grow(&mut self, bytes: u64) {
        add(&self.share.0, self.share.ledger(), &mut self.bytes, bytes);
    }

    /// Gives back `bytes`, or all that it holds if that is less, and wakes the queries that wait.
    pub fn shrink(&mut self, bytes: u64) {
        let bytes = bytes.min(self.bytes);
        if bytes == 0 {
            return;
        }
        self.bytes -= bytes;
        let mut ledger = self.share.ledger();
        ledger.subtract(self.share.0.account, bytes);
        let has_waiters = ledger.has_waiters();
        drop(ledger);
        if has_waiters {
            self.share.0.budget.released().notify_waiters();
        }
    }
}

/// Books `bytes` under the lock that allowed them, then has the caches make room outside it.
fn add(share: &Shared, mut ledger: MutexGuard<'_, Ledger>, held_bytes: &mut u64, bytes: u64) {
    ledger.add(share.account, bytes);
    *held_bytes = held_bytes.saturating_add(bytes);
    let reserved_bytes = ledger.reserved_bytes();
    drop(ledger);
    share.budget.fit_caches(reserved_bytes);
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.budget.ledger().close(self.account);
    }
}

impl fmt::Debug for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Share")
            .field("limit_bytes", &self.limit_bytes())
            .field("reserved_bytes", &self.reserved_bytes())
            .finish()
    }
}

fn out_of_memory(cause: fmt::Arguments<'_>) -> Error {
    let message = format!("out of memory: {cause}; raise --memory-limit");
    Error::new(ErrorKind::OutOfMemory, message)
}

/// Bytes, rounded for a message.
struct Size(u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MB: u64 = 1 << 20;
        match self.0 {
            bytes @ ..MB => write!(f, "{bytes} B"),
            bytes => write!(f, "{:.1} MB", bytes as f64 / MB as f64),
        }
    }
}
