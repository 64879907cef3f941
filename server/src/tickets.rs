//! Holds planned queries between a client's `GetFlightInfo` and its `DoGet`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use trawl_engine::{Error, ErrorKind, Result};

use crate::clients::Owner;

/// For each user, so that none can crowd out the others.
const CAPACITY: usize = 1024;
const LIFETIME: Duration = Duration::from_secs(60);

/// Random, so that holding one proves that it was handed out.
type Ticket = [u8; 16];

struct Parked<T> {
    value: T,
    owner: Owner,
    _expiry: AbortOnDropHandle<()>,
}

/// Values that can each be claimed once by their owner, and are dropped if nobody comes in time.
pub(crate) struct Tickets<T>(Arc<Mutex<HashMap<Ticket, Parked<T>>>>);

impl<T: Send + 'static> Tickets<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// The value is also dropped when its client is `gone`.
    pub(crate) fn park(&self, value: T, owner: Owner, gone: CancellationToken) -> Result<Ticket> {
        let ticket: Ticket = rand::random();
        let (tickets, lifetime) = (Arc::downgrade(&self.0), tokio::time::sleep(LIFETIME));
        // Locked first, so that the expiry cannot come before the value is there.
        let mut parked = self.0.lock();
        let expiry = AbortOnDropHandle::new(tokio::spawn(async move {
            gone.run_until_cancelled(lifetime).await;
            drop(
                tickets
                    .upgrade()
                    .and_then(|tickets| tickets.lock().remove(&ticket)),
            );
        }));
        if parked.len() >= CAPACITY
            && parked.values().filter(|other| other.owner == owner).count() >= CAPACITY
        {
            let message = format!("overloaded: {CAPACITY} results are waiting to be fetched");
            return Err(Error::new(ErrorKind::Overloaded, message));
        }
        parked.insert(
            ticket,
            Parked {
                value,
                owner,
                _expiry: expiry,
            },
        );
        Ok(ticket)
    }

    pub(crate) fn claim(&self, ticket: &[u8], owner: &Owner) -> Option<T> {
        let mut parked = self.0.lock();
        parked.get(ticket).filter(|found| found.owner == *owner)?;
        parked.remove(ticket).map(|found| found.value)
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
        let ticket = tickets.park(7, None, CancellationToken::new()).unwrap();
        assert_eq!(tickets.claim(&ticket, &Some("ann".into())), None);
        assert_eq!(tickets.claim(b"another", &None), None);
        assert_eq!(tickets.claim(&ticket, &None), Some(7));
        assert_eq!(tickets.claim(&ticket, &None), None);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unclaimed_value_is_dropped_when_its_time_is_up() {
        let tickets = Tickets::new();
        let (value, dropped) = oneshot::channel::<()>();
        let began = Instant::now();
        let ticket = tickets.park(value, None, CancellationToken::new()).unwrap();
        assert!(dropped.await.is_err());
        assert_eq!(began.elapsed(), LIFETIME);
        assert!(tickets.claim(&ticket, &None).is_none());
    }

    #[tokio::test]
    async fn a_full_table_refuses_until_one_is_claimed() {
        let tickets = Tickets::new();
        let parked: Vec<_> = (0..CAPACITY)
            .map(|n| tickets.park(n, None, CancellationToken::new()).unwrap())
            .collect();
        assert_eq!(
            tickets
                .park(0, None, CancellationToken::new())
                .unwrap_err()
                .kind(),
            ErrorKind::Overloaded
        );
        assert_eq!(tickets.claim(&parked[3], &None), Some(3));
        assert!(tickets.park(0, None, CancellationToken::new()).is_ok());
    }
}
