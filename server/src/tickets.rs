//! Holds planned queries between a client's `GetFlightInfo` and its `DoGet`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use trawl_engine::{Error, ErrorKind, Result};

const CAPACITY: usize = 1024;
const LIFETIME: Duration = Duration::from_secs(60);

/// Random, so that holding one proves that it was handed out.
type Ticket = [u8; 16];

struct Parked<T> {
    value: T,
    _expiry: AbortOnDropHandle<()>,
}

/// Values that can each be claimed once, and are dropped if nobody comes in time.
pub(crate) struct Tickets<T>(Arc<Mutex<HashMap<Ticket, Parked<T>>>>);

impl<T: Send + 'static> Tickets<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn park(&self, value: T) -> Result<Ticket> {
        let ticket: Ticket = rand::random();
        let (tickets, lifetime) = (Arc::downgrade(&self.0), tokio::time::sleep(LIFETIME));
        let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            lifetime.await;
            drop(
                tickets
                    .upgrade()
                    .and_then(|tickets| tickets.lock().remove(&ticket)),
            );
        }));
        let mut parked = self.0.lock();
        if parked.len() >= CAPACITY {
            let message = format!("overloaded: {CAPACITY} results are waiting to be fetched");
            return Err(Error::new(ErrorKind::Overloaded, message));
        }
        parked.insert(
            ticket,
            Parked {
                value,
                _expiry: expiry,
            },
        );
        Ok(ticket)
    }

    pub(crate) fn claim(&self, ticket: &[u8]) -> Option<T> {
        let parked = self.0.lock().remove(ticket);
        parked.map(|parked| parked.value)
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test]
    async fn a_ticket_is_good_once() {
        let tickets = Tickets::new();
        let ticket = tickets.park(7).unwrap();
        assert_eq!(tickets.claim(b"another"), None);
        assert_eq!(tickets.claim(&ticket), Some(7));
        assert_eq!(tickets.claim(&ticket), None);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unclaimed_value_is_dropped_when_its_time_is_up() {
        let tickets = Tickets::new();
        let (value, dropped) = oneshot::channel::<()>();
        let began = Instant::now();
        let ticket = tickets.park(value).unwrap();
        assert!(dropped.await.is_err());
        assert_eq!(began.elapsed(), LIFETIME);
        assert!(tickets.claim(&ticket).is_none());
    }

    #[tokio::test]
    async fn a_full_table_refuses_until_one_is_claimed() {
        let tickets = Tickets::new();
        let parked: Vec<_> = (0..CAPACITY).map(|n| tickets.park(n).unwrap()).collect();
        assert_eq!(tickets.park(0).unwrap_err().kind(), ErrorKind::Overloaded);
        assert_eq!(tickets.claim(&parked[3]), Some(3));
        assert!(tickets.park(0).is_ok());
    }
}
