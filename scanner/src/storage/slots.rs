//! The bound on requests in flight, shared fairly between queries.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use trawl_resources::QueryId;

use super::Purpose;

pub(super) struct Slots(Arc<Mutex<Queue>>);

struct Queue {
    free: usize,
    /// Queries take turns; each has at least one waiter.
    waiting: VecDeque<(QueryId, VecDeque<oneshot::Sender<Slot>>)>,
}

/// The right to have one request in flight. Dropping it passes it on.
#[must_use]
pub(super) struct Slot(Option<Arc<Mutex<Queue>>>);

impl Slots {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Mutex::new(Queue {
            free: count,
            waiting: VecDeque::new(),
        })))
    }

    /// A query's listings go before its reads, since more reads wait on their replies.
    pub async fn acquire(&self, query: QueryId, purpose: Purpose) -> Slot {
        let turn = {
            let mut queue = self.0.lock();
            if queue.free > 0 {
                queue.free -= 1;
                return Slot(Some(self.0.clone()));
            }
            let (waiter, turn) = oneshot::channel();
            match queue.waiting.iter_mut().find(|(id, _)| *id == query) {
                Some((_, waiters)) if purpose == Purpose::Find => waiters.push_front(waiter),
                Some((_, waiters)) => waiters.push_back(waiter),
                None => queue.waiting.push_back((query, VecDeque::from([waiter]))),
            }
            turn
        };
        turn.await
            .expect("a waiter leaves the queue only to be given a slot")
    }
}

impl Queue {
    /// The next waiter; if there is none, the slot is free.
    fn release(&mut self) -> Option<oneshot::Sender<Slot>> {
        let Some((query, mut waiters)) = self.waiting.pop_front() else {
            self.free += 1;
            return None;
        };
        let next = waiters.pop_front();
        if !waiters.is_empty() {
            self.waiting.push_back((query, waiters));
        }
        next
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Some(queue) = self.0.take() else { return };
        loop {
            let Some(waiter) = queue.lock().release() else {
                return;
            };
            match waiter.send(Slot(Some(queue.clone()))) {
                Ok(()) => return,
                // Passed on by this loop, since dropping it would recurse for each waiter gone.
                Err(mut unwanted) => unwanted.0 = None,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn queries_take_turns_and_listings_go_first() {
        let (slots, greedy, modest) = (Slots::new(1), QueryId::random(), QueryId::random());
        let mut slot = slots.acquire(greedy, Purpose::Read).now_or_never().unwrap();
        let asks = [
            (greedy, Purpose::Read),
            (greedy, Purpose::Read),
            (greedy, Purpose::Find),
            (modest, Purpose::Read),
        ];
        let mut waiters = asks.map(|(query, purpose)| Box::pin(slots.acquire(query, purpose)));
        assert!(
            waiters
                .iter_mut()
                .all(|waiter| waiter.now_or_never().is_none())
        );
        for next in [2, 3, 0, 1] {
            drop(slot);
            slot = (&mut waiters[next])
                .now_or_never()
                .expect("it is this waiter's turn");
        }
    }

    #[test]
    fn waiters_that_leave_lose_no_slot() {
        let (slots, query) = (Slots::new(1), QueryId::random());
        let slot = slots.acquire(query, Purpose::Read).now_or_never().unwrap();
        for _ in 0..100_000 {
            assert!(slots.acquire(query, Purpose::Read).now_or_never().is_none());
        }
        let mut served_late = Box::pin(slots.acquire(query, Purpose::Read));
        assert!((&mut served_late).now_or_never().is_none());
        drop(slot);
        drop(served_late);
        assert_eq!(slots.0.lock().free, 1);
    }
}
