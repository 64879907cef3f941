use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::task::unconstrained;
use tokio::time::{Instant, advance};
use trawl_resources::{Budget, ErrorKind, Evictable, Reservation, Result, Share};

struct Cache {
    used_bytes: AtomicU64,
    evictions: AtomicU64,
    budget: Budget,
}

impl Evictable for Cache {
    fn used_bytes(&self) -> u64 {
        self.used_bytes.load(SeqCst)
    }

    fn evict(&self, bytes: u64) {
        // Hangs if the budget calls with its lock held.
        self.budget.reserved_bytes();
        self.used_bytes.fetch_sub(bytes, SeqCst);
        self.evictions.fetch_add(1, SeqCst);
    }
}

fn cache(budget: &Budget, bytes: u64) -> Arc<Cache> {
    let cache = Cache {
        used_bytes: bytes.into(),
        evictions: 0.into(),
        budget: budget.clone(),
    };
    let cache = Arc::new(cache);
    budget.add_cache(Arc::downgrade(&cache) as _);
    cache
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// A call of `reserve` that, like a task, runs only when woken: a lost wake-up shows.
struct Read {
    future: BoxFuture<'static, Result<Reservation>>,
    woken: Arc<Woken>,
}

impl Read {
    fn new(share: &Share, bytes: u64) -> Self {
        let share = share.clone();
        let future = unconstrained(async move { share.reserve(bytes).await }).boxed();
        Self {
            future,
            woken: Arc::new(Woken(true.into())),
        }
    }

    fn is_woken(&self) -> bool {
        self.woken.0.load(SeqCst)
    }

    fn run(&mut self) -> Option<Reservation> {
        if !self.woken.0.swap(false, SeqCst) {
            return None;
        }
        let waker = Waker::from(self.woken.clone());
        match self.future.poll_unpin(&mut Context::from_waker(&waker)) {
            Poll::Ready(reservation) => Some(reservation.unwrap()),
            Poll::Pending => None,
        }
    }

    fn waiting(share: &Share, bytes: u64) -> Self {
        let mut read = Self::new(share, bytes);
        assert!(read.run().is_none());
        read
    }
}

#[test]
fn reservations_are_counted_and_given_back() {
    let budget = Budget::new(100);
    let share = budget.share(1000);
    assert_eq!(share.limit_bytes(), 100);
    let mut held = share.try_reserve(30).unwrap();
    let other = budget.share(50).try_reserve(20).unwrap();
    held.try_grow(40).unwrap();
    held.shrink(60);
    assert_eq!(
        (
            held.bytes(),
            share.reserved_bytes(),
            budget.reserved_bytes()
        ),
        (10, 10, 30)
    );
    held.shrink(1000);
    assert_eq!((held.bytes(), budget.reserved_bytes()), (0, 20));
    drop(other);
    assert_eq!((budget.reserved_bytes(), share.peak_bytes()), (0, 70));
    assert_eq!(budget.share(50).peak_bytes(), 0);
}

#[test]
fn a_refusal_says_which_limit_was_met_and_changes_nothing() {
    let budget = Budget::new(100 << 20);
    let share = budget.share(50 << 20);
    let mut held = share.try_reserve(10 << 20).unwrap();
    let _other = budget.share(u64::MAX).try_reserve(80 << 20).unwrap();
    let cases = [
        (
            41 << 20,
            "41.0 MB more, and it holds 10.0 MB of the 50.0 MB allowed",
        ),
        (
            11 << 20,
            "11.0 MB more, and running queries hold 90.0 MB of the 100.0 MB allowed",
        ),
        (u64::MAX, "--memory-limit"),
    ];
    for (bytes, expected) in cases {
        let error = held.try_grow(bytes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert_eq!((held.bytes(), share.peak_bytes()), (10 << 20, 10 << 20));
    assert_eq!(budget.reserved_bytes(), 90 << 20);
}

#[test]
fn caches_count_against_the_limit_and_give_way_in_order() {
    let budget = Budget::new(100);
    let (first, second) = (cache(&budget, 30), cache(&budget, 50));
    let used = || (first.used_bytes(), second.used_bytes());
    assert!(budget.room_for_cache(20) && !budget.room_for_cache(21));
    let share = budget.share(100);
    let mut held = share.try_reserve(20).unwrap();
    assert_eq!(used(), (30, 50));
    held.try_grow(10).unwrap();
    assert_eq!(used(), (20, 50));
    let _read = Read::new(&share, 40).run().unwrap();
    assert_eq!(used(), (0, 30));
    held.grow(100);
    assert_eq!((used(), budget.reserved_bytes()), ((0, 0), 170));
}

#[test]
fn a_dropped_cache_no_longer_counts() {
    let budget = Budget::new(100);
    drop(cache(&budget, 100));
    assert!(budget.room_for_cache(100));
}

#[test]
fn a_growing_query_does_not_evict_for_every_batch() {
    let budget = Budget::new(1 << 30);
    let cache = cache(&budget, 1 << 30);
    let mut held = budget.share(1 << 30).empty();
    for _ in 0..100 {
        held.try_grow(64 << 10).unwrap();
    }
    assert_eq!(cache.evictions.load(SeqCst), 1);
    assert!(cache.used_bytes() + held.bytes() <= 1 << 30);
}

#[test]
fn a_read_larger_than_the_share_fails_at_once() {
    let share = Budget::new(100).share(50);
    let error = share.reserve(51).now_or_never().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert_eq!(
        error.to_string(),
        "out of memory: one read needs 51 B, more than the query's limit of 50 B; \
         raise --memory-limit"
    );
}

#[tokio::test(start_paused = true)]
async fn a_read_waits_until_other_queries_have_released_enough() {
    let budget = Budget::new(100);
    let mut other = budget.share(100).try_reserve(90).unwrap();
    let mut read = Read::waiting(&budget.share(100), 30);
    assert!(!budget.room_for_cache(1));
    other.shrink(19);
    assert!(read.run().is_none());
    other.shrink(1);
    let held = read.run().unwrap();
    assert_eq!((held.bytes(), budget.reserved_bytes()), (30, 100));
}

#[test]
fn a_query_never_waits_for_its_own_memory() {
    for share_bytes in [50, 100] {
        let budget = Budget::new(100);
        let share = budget.share(share_bytes);
        let _held = share.try_reserve(share_bytes).unwrap();
        let _read = Read::new(&share, 30).run().unwrap();
        assert_eq!(share.reserved_bytes(), share_bytes + 30);
        assert!(share.try_reserve(1).is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn when_every_holder_waits_just_one_goes_over_the_limit() {
    let budget = Budget::new(100);
    let (a, b) = (budget.share(100), budget.share(100));
    let (held_by_a, _held_by_b) = (a.try_reserve(50).unwrap(), b.try_reserve(50).unwrap());
    let mut read_of_a = Read::waiting(&a, 20);
    let mut newcomer = Read::waiting(&budget.share(100), 20);

    let mut read_of_b = Read::waiting(&b, 20);
    drop(read_of_a.run().unwrap());
    assert!(read_of_b.run().is_none() && newcomer.run().is_none());
    drop(held_by_a);
    assert!(read_of_b.run().is_some() && newcomer.run().is_some());
}

#[tokio::test(start_paused = true)]
async fn waiters_go_on_when_the_last_running_holder_leaves() {
    let budget = Budget::new(100);
    let (a, b) = (budget.share(100), budget.share(100));
    let _held = (a.try_reserve(45).unwrap(), b.try_reserve(45).unwrap());
    let running = budget.share(100).try_reserve(10).unwrap();
    let (mut read_of_a, mut read_of_b) = (Read::waiting(&a, 20), Read::waiting(&b, 20));
    drop(running);
    let _first = read_of_a.run().unwrap();
    assert!(read_of_b.run().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_read_leaves_no_trace() {
    let budget = Budget::new(100);
    let (a, b) = (budget.share(100), budget.share(100));
    let _held = (a.try_reserve(45).unwrap(), b.try_reserve(45).unwrap());
    drop(Read::waiting(&a, 20));
    assert_eq!(budget.reserved_bytes(), 90);
    assert!(budget.room_for_cache(10));
    // `a` is running again, so `b` has something to wait for.
    Read::waiting(&b, 20);
}

#[tokio::test(start_paused = true)]
async fn small_reads_do_not_overtake_a_large_one() {
    let budget = Budget::new(100);
    let mut running = budget.share(100).try_reserve(60).unwrap();
    let mut large = Read::waiting(&budget.share(100), 80);
    let mut small = Read::waiting(&budget.share(100), 30);
    running.shrink(30);
    assert!(large.run().is_none() && small.run().is_none());
    drop(running);
    assert!(small.run().is_none());
    drop(large.run().unwrap());
    assert!(small.run().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_holder_is_not_stuck_behind_a_read_that_waits_for_it() {
    let budget = Budget::new(100);
    let holder = budget.share(100);
    let _held = holder.try_reserve(60).unwrap();
    let _large = Read::waiting(&budget.share(100), 80);
    let _read = Read::new(&holder, 10).run().unwrap();
    assert_eq!(budget.reserved_bytes(), 70);
}

#[tokio::test(start_paused = true)]
async fn a_read_cancelled_before_or_after_its_turn_passes_it_on() {
    let budget = Budget::new(100);
    let _running = budget.share(100).try_reserve(60).unwrap();
    let [first, second, mut third] =
        [80, 30, 20].map(|bytes| Read::waiting(&budget.share(100), bytes));
    drop(first);
    assert!(second.is_woken() && !third.is_woken());
    drop(second);
    let _held = third.run().unwrap();
    assert_eq!(budget.reserved_bytes(), 80);
}

#[tokio::test(start_paused = true)]
async fn an_idle_holder_costs_a_query_one_second_in_all() {
    let budget = Budget::new(100);
    let _idle = budget.share(100).try_reserve(100).unwrap();
    let (share, began) = (budget.share(100), Instant::now());
    for bytes in [5, 40, 5, 40] {
        let _read = share.reserve(bytes).await.unwrap();
        assert_eq!(budget.reserved_bytes(), 100 + bytes);
    }
    assert_eq!(began.elapsed(), Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_read_that_nobody_polls_does_not_block_the_queue() {
    let budget = Budget::new(100);
    let _idle = budget.share(100).try_reserve(95).unwrap();
    let _unpolled = Read::waiting(&budget.share(100), 10);
    assert_eq!(budget.share(100).reserve(5).await.unwrap().bytes(), 5);
}

#[tokio::test(start_paused = true)]
async fn idle_holders_cannot_run_up_the_overdraft_and_the_next_read_fails() {
    let budget = Budget::new(80 << 20);
    let mut idle = vec![budget.share(u64::MAX).try_reserve(80 << 20).unwrap()];
    for _ in 0..2 {
        idle.push(budget.share(u64::MAX).reserve(5 << 20).await.unwrap());
    }
    let began = Instant::now();
    let error = budget.share(u64::MAX).reserve(5 << 20).await.unwrap_err();
    assert_eq!(began.elapsed(), Duration::from_secs(31));
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert_eq!(
        error.to_string(),
        "out of memory: a read of 5.0 MB has waited over 30s, and queries still hold 90.0 MB of \
         the 80.0 MB allowed; raise --memory-limit"
    );
    drop(idle);
    assert!(budget.room_for_cache(80 << 20));
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_in_a_queue_that_moves_does_not_fail() {
    let budget = Budget::new(100);
    let _idle = budget.share(100).try_reserve(100).unwrap();
    let mut held = budget.share(100).reserve(50).await.unwrap();
    let mut queue = Vec::from([50; 5].map(|bytes| Read::waiting(&budget.share(100), bytes)));
    while !queue.is_empty() {
        advance(Duration::from_secs(20)).await;
        assert!(queue.iter_mut().all(|read| read.run().is_none()));
        drop(held);
        held = queue.remove(0).run().unwrap();
    }
}

/// Each fragment keeps what it has read until it has read everything: the pattern that deadlocks.
#[tokio::test(start_paused = true)]
async fn fragments_that_hold_memory_while_they_wait_all_finish() {
    struct Fragment {
        share: Share,
        reads_left: u32,
        read: Option<Read>,
        held: Vec<Reservation>,
    }
    for seed in 0..500 {
        let mut random = StdRng::seed_from_u64(seed);
        let budget = Budget::new(100);
        let shares: Vec<_> = (0..4)
            .map(|_| budget.share(random.random_range(50..=100)))
            .collect();
        let mut fragments: Vec<_> = (0..8)
            .map(|_| Fragment {
                share: shares[random.random_range(0..shares.len())].clone(),
                reads_left: random.random_range(1..6),
                read: None,
                held: Vec::new(),
            })
            .collect();
        while !fragments.is_empty() {
            let runnable: Vec<_> = (0..fragments.len())
                .filter(|&i| fragments[i].read.as_ref().is_none_or(Read::is_woken))
                .collect();
            assert!(!runnable.is_empty(), "deadlock with seed {seed}");
            let index = runnable[random.random_range(0..runnable.len())];
            let fragment = &mut fragments[index];
            if fragment.reads_left == 0 || random.random_ratio(1, 30) {
                fragments.swap_remove(index);
                continue;
            }
            let bytes = random.random_range(1..=50);
            let read = fragment
                .read
                .get_or_insert_with(|| Read::new(&fragment.share, bytes));
            if let Some(reservation) = read.run() {
                fragment.held.push(reservation);
                fragment
                    .held
                    .extend(fragment.share.try_reserve(bytes / 4).ok());
                fragment.read = None;
                fragment.reads_left -= 1;
            }
        }
        assert!(
            budget.room_for_cache(100),
            "memory or a waiter is left with seed {seed}"
        );
    }
}

#[test]
fn threads_that_hold_nothing_while_they_wait_stay_within_the_limit() {
    let budget = Budget::new(100);
    std::thread::scope(|scope| {
        for bytes in [35, 45, 55, 65] {
            let (budget, share) = (&budget, budget.share(100));
            scope.spawn(move || {
                // Its timer is never driven, so no read becomes overdue.
                let mut builder = tokio::runtime::Builder::new_current_thread();
                let runtime = builder.enable_time().start_paused(true).build().unwrap();
                let _inside = runtime.enter();
                for _ in 0..2000 {
                    let _held = futures::executor::block_on(share.reserve(bytes)).unwrap();
                    assert!(budget.reserved_bytes() <= 100);
                }
            });
        }
    });
    assert!(budget.room_for_cache(100));
}
