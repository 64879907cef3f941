//! Who holds how much, and the rules for giving out more. Nothing here waits or calls out.

use std::ops::{Index, IndexMut};

/// The memory of all queries. Caches are not in it: they always give way.
pub(super) struct Ledger {
    limit_bytes: u64,
    reserved_bytes: u64,
    waiters: usize,
    accounts: Vec<Account>,
    unused: Vec<AccountId>,
}

#[derive(Clone, Copy)]
pub(super) struct AccountId(usize);

/// One query's memory.
#[derive(Default)]
pub(super) struct Account {
    pub(super) reserved_bytes: u64,
    pub(super) peak_bytes: u64,
    waiters: usize,
}

impl Ledger {
    pub(super) fn new(limit_bytes: u64) -> Self {
        Self {
            limit_bytes,
            reserved_bytes: 0,
            waiters: 0,
            accounts: Vec::new(),
            unused: Vec::new(),
        }
    }

    pub(super) fn reserved_bytes(&self) -> u64 {
        self.reserved_bytes
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiters > 0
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

    pub(super) fn begin_waiting(&mut self, id: AccountId) {
        self.waiters += 1;
        self[id].waiters += 1;
    }

    pub(super) fn end_waiting(&mut self, id: AccountId) {
        self.waiters -= 1;
        self[id].waiters -= 1;
    }

    pub(super) fn has_room(&self, bytes: u64) -> bool {
        fits(self.reserved_bytes, bytes, self.limit_bytes)
    }

    /// Whether a waiting query takes `bytes` now: they fit, or waiting could last for ever.
    ///
    /// A query that holds nothing is in nobody's way, so it is never the one to break a deadlock.
    /// That keeps a crowd of new queries from all going over the limit at once.
    pub(super) fn may_proceed(&self, id: AccountId, bytes: u64) -> bool {
        let own_bytes = self[id].reserved_bytes;
        let is_stuck = |account: &Account| account.reserved_bytes == 0 || account.waiters > 0;
        self.has_room(bytes)
            || !fits(own_bytes, bytes, self.limit_bytes)
            || (own_bytes > 0 && self.accounts.iter().all(is_stuck))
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
