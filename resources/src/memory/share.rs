use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Budget;
use super::ledger::{AccountId, Ledger, Ticket, Waiter, fits};
use crate::{Error, ErrorKind, Result};

/// After this wait a read is overdue: whoever holds the memory may be in no hurry to give it back.
const PATIENCE: Duration = Duration::from_secs(1);

/// An overdue read fails when the queue has not moved for this long.
const STANDSTILL: Duration = Duration::from_secs(30);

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
    /// It evicts caches, and waits its turn while other queries hold the memory. It goes over the
    /// limit where waiting could last for ever:
    ///
    /// - when the query's own holdings are in the way;
    /// - when every query that holds memory is itself waiting here;
    /// - once the query has waited a second, as it would for a client that never fetches. All such
    ///   reads together go over by at most an eighth of the budget, or by one read if that is more.
    ///
    /// Fails with [`ErrorKind::OutOfMemory`]: at once if `bytes` alone exceed the share's limit, and
    /// otherwise if the queue stands still for 30 seconds. Dropping the future leaves nothing
    /// reserved. Waiting needs Tokio's timer.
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
        let account = self.0.account;
        let (mut waiting, served) = {
            let mut ledger = self.ledger();
            if ledger.may_skip_queue(account, bytes) {
                add(&self.0, ledger, &mut reservation.bytes, bytes);
                return Ok(reservation);
            }
            let (sender, served) = oneshot::channel();
            let ticket = ledger.enqueue(Waiter {
                account,
                bytes,
                served: sender,
            });
            serve(ledger);
            let waiting = Waiting {
                share: self,
                ticket,
                bytes,
            };
            (waiting, served)
        };
        waiting.until(served).await?;
        reservation.bytes = std::mem::take(&mut waiting.bytes);
        self.0.budget.fit_caches(self.0.budget.reserved_bytes());
        Ok(reservation)
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.budget.ledger()
    }
}

/// A read's place in the queue, and then the memory booked for it until it takes that.
struct Waiting<'a> {
    share: &'a Share,
    ticket: Ticket,
    bytes: u64,
}

impl Waiting<'_> {
    async fn until(&self, mut served: oneshot::Receiver<()>) -> Result<()> {
        let (mut wait, mut turns_before) = (PATIENCE, None);
        while timeout(wait, &mut served).await.is_err() {
            let mut ledger = self.share.ledger();
            let (turns, held_bytes) = (Some(ledger.served_in_turn()), ledger.reserved_bytes());
            ledger.mark_overdue(self.ticket);
            serve(ledger);
            if turns == turns_before {
                return Err(out_of_memory(format_args!(
                    "a read of {} has waited over {STANDSTILL:?}, and queries still hold {} of the \
                     {} allowed",
                    Size(self.bytes),
                    Size(held_bytes),
                    Size(self.share.0.budget.limit_bytes()),
                )));
            }
            (wait, turns_before) = (STANDSTILL, turns);
        }
        Ok(())
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut ledger = self.share.ledger();
        // Bound to a name, so that it is dropped after the lock is released.
        let unserved = ledger.dequeue(self.ticket);
        if unserved.is_none() {
            ledger.subtract(self.share.0.account, self.bytes);
        }
        serve(ledger);
    }
}

/// Serves the queue under the lock that changed it, then wakes those served outside it.
fn serve(mut ledger: MutexGuard<'_, Ledger>) {
    let served = ledger.serve();
    drop(ledger);
    for waiter in served {
        // A read that has just been dropped gives the memory back itself.
        _ = waiter.served.send(());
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
        serve(ledger);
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
