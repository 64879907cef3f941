//! Who holds how much, who waits, and the rules for giving out more. Nothing here waits or calls out.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use tokio::sync::oneshot;

/// Overdue reads may go over the limit by this fraction of it.
const OVERDRAFT_DIVISOR: u64 = 8;

/// The memory of all queries. Caches are not in it: they always give way.
pub(super) struct Ledger {
    limit_bytes: u64,
    reserved_bytes: u64,
    accounts: Vec<Account>,
    unused: Vec<AccountId>,
    queue: BTreeMap<Ticket, Waiter>,
    last_ticket: Ticket,
    /// This ticket has waited too long, and so have all before it.
    last_overdue: Ticket,
    served_in_turn: u64,
}

#[derive(Clone, Copy)]
pub(super) struct AccountId(usize);

/// A place in the queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

/// One query's memory.
#[derive(Default)]
pub(super) struct Account {
    pub(super) reserved_bytes: u64,
    pub(super) peak_bytes: u64,
    waiters: usize,
    /// One of its reads was overdue. It does not pay that wait again for each of the rest.
    may_overdraw: bool,
}

/// A read that waits.
pub(super) struct Waiter {
    pub(super) account: AccountId,
    pub(super) bytes: u64,
    pub(super) served: oneshot::Sender<()>,
}

impl Ledger {
    pub(super) fn new(limit_bytes: u64) -> Self {
        Self {
            limit_bytes,
            reserved_bytes: 0,
            accounts: Vec::new(),
            unused: Vec::new(),
            queue: BTreeMap::new(),
            last_ticket: Ticket(0),
            last_overdue: Ticket(0),
            served_in_turn: 0,
        }
    }

    pub(super) fn reserved_bytes(&self) -> u64 {
        self.reserved_bytes
    }

    pub(super) fn has_waiters(&self) -> bool {
        !self.queue.is_empty()
    }

    /// How often the queue has moved.
    pub(super) fn served_in_turn(&self) -> u64 {
        self.served_in_turn
    }

    pub(super) fn open(&mut self) -> AccountId {
        self.unused.pop().unwrap_or_else(|| {
            self.accounts.push(Account::default());
            AccountId(self.accounts.len() - 1)
        })
    }

    /// The account must be empty, and have no waiter.
    pub(super) fn close(&mut self, id: AccountId) {
        self[id] = Account::default();
        self.unused.push(id);
    }

    pub(super) fn add(&mut self, id: AccountId, bytes: u64) {
        self.reserved_bytes = self.reserved_bytes.saturating_add(bytes);
        let account = &mut self[id];
        account.reserved_bytes = account.reserved_bytes.saturating_add(bytes);
        account.peak_bytes = account.peak_bytes.max(account.reserved_bytes);
    }

    pub(super) fn subtract(&mut self, id: AccountId, bytes: u64) {
        self.reserved_bytes = self.reserved_bytes.saturating_sub(bytes);
        self[id].reserved_bytes = self[id].reserved_bytes.saturating_sub(bytes);
    }

    pub(super) fn has_room(&self, bytes: u64) -> bool {
        fits(self.reserved_bytes, bytes, self.limit_bytes)
    }

    /// Whether a read need not queue: nobody is before it and it fits, or no wait could make it fit.
    pub(super) fn may_skip_queue(&self, id: AccountId, bytes: u64) -> bool {
        (!self.has_waiters() && self.has_room(bytes))
            || !fits(self[id].reserved_bytes, bytes, self.limit_bytes)
    }

    pub(super) fn enqueue(&mut self, waiter: Waiter) -> Ticket {
        self[waiter.account].waiters += 1;
        self.last_ticket.0 += 1;
        self.queue.insert(self.last_ticket, waiter);
        self.last_ticket
    }

    /// `None` if the ticket has been served.
    pub(super) fn dequeue(&mut self, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.queue.remove(&ticket)?;
        self[waiter.account].waiters -= 1;
        Some(waiter)
    }

    /// Speaks for the earlier tickets too, whose futures may be left unpolled by an idle client.
    pub(super) fn mark_overdue(&mut self, ticket: Ticket) {
        self.last_overdue = self.last_overdue.max(ticket);
    }

    /// Books the memory of every waiter that may go on, and returns them to be woken.
    pub(super) fn serve(&mut self) -> Vec<Waiter> {
        let mut served = Vec::new();
        while self.has_waiters()
            && let Some(ticket) = self.take_turn().or_else(|| self.deadlock_breaker())
            && let Some(waiter) = self.dequeue(ticket)
        {
            self.add(waiter.account, waiter.bytes);
            served.push(waiter);
        }
        served
    }

    /// The first in the queue, if it fits, or is overdue and fits the overdraft. A read larger than
    /// the overdraft needs it all to itself.
    fn take_turn(&mut self) -> Option<Ticket> {
        let (&ticket, &Waiter { account, bytes, .. }) = self.queue.first_key_value()?;
        self.accounts[account.0].may_overdraw |= ticket <= self.last_overdue;
        let overdraft_bytes = bytes.max(self.limit_bytes / OVERDRAFT_DIVISOR);
        let limit_bytes = if self[account].may_overdraw {
            self.limit_bytes.saturating_add(overdraft_bytes)
        } else {
            self.limit_bytes
        };
        let is_served = fits(self.reserved_bytes, bytes, limit_bytes);
        self.served_in_turn += u64::from(is_served);
        is_served.then_some(ticket)
    }

    /// If every query that holds memory is waiting, the first of their reads that fits, or failing
    /// that the first.
    ///
    /// A query that holds nothing is in nobody's way, so it is never the one to break a deadlock.
    /// That keeps a crowd of new queries from all going over the limit at once.
    fn deadlock_breaker(&self) -> Option<Ticket> {
        let is_running = |account: &Account| account.reserved_bytes > 0 && account.waiters == 0;
        if self.accounts.iter().any(is_running) {
            return None;
        }
        let waiters = self.queue.iter();
        let of_holders = waiters.filter(|(_, waiter)| self[waiter.account].reserved_bytes > 0);
        let best = of_holders.min_by_key(|(_, waiter)| !self.has_room(waiter.bytes));
        best.map(|(&ticket, _)| ticket)
    }
}

pub(super) fn fits(held_bytes: u64, more_bytes: u64, limit_bytes: u64) -> bool {
    held_bytes
        .checked_add(more_bytes)
        .is_some_and(|total| total <= limit_bytes)
}

impl Index<AccountId> for Ledger {
    type Output = Account;

    fn index(&self, id: AccountId) -> &Account {
        &self.accounts[id.0]
    }
}

impl IndexMut<AccountId> for Ledger {
    fn index_mut(&mut self, id: AccountId) -> &mut Account {
        &mut self.accounts[id.0]
    }
}
