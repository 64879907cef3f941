//! The memory budget.
//!
//! All the accounting is one [`ledger`] behind one lock, which is held for a few additions.
//! Caches are evicted, and waiters woken, after it is released.

mod budget;
mod ledger;
mod share;

pub use budget::{Budget, Evictable};
pub use share::{Reservation, Share};
