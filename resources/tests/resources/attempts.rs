use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use trawl_resources::{
    Attempt, Budget, Error, ErrorKind, Live, Outcome, Query, Registry, Reservation, Resource,
    Scheduler,
};

#[derive(Default)]
struct Counter(AtomicUsize);

impl Counter {
    fn bump(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Wake for Counter {
    fn wake(self: Arc<Self>) {
        self.bump();
    }
}

struct Files(Arc<Counter>);

impl Resource for Files {
    fn close(&self) {
        self.0.bump();
    }
}

fn files() -> (Files, Arc<Counter>) {
    let closes = Arc::<Counter>::default();
    (Files(closes.clone()), closes)
}

#[derive(Default)]
struct Dispatch {
    starts: Counter,
    stops: Counter,
    planned: parking_lot::Mutex<Option<Reservation>>,
    during_start: Option<Box<dyn Fn() + Send + Sync>>,
}

impl Dispatch {
    fn calls(&self) -> (usize, usize) {
        (self.starts.get(), self.stops.get())
    }
}

impl Scheduler for Dispatch {
    fn start(&self) {
        self.starts.bump();
        if let Some(during_start) = &self.during_start {
            during_start();
        }
    }

    fn stop(&self) {
        self.stops.bump();
        self.planned.lock().take();
    }
}

fn begin() -> (Registry, Query, Attempt) {
    let registry = Registry::default();
    let query = registry.begin(None);
    let attempt = query.next_attempt().unwrap();
    (registry, query, attempt)
}

fn failed(kind: ErrorKind) -> Outcome {
    Outcome::Failed(Error::new(kind, "failed"))
}

fn kind(outcome: Outcome) -> Option<ErrorKind> {
    outcome.into_result().err().map(|error| error.kind())
}

#[test]
fn a_fragment_that_starts_after_its_siblings_finished_finds_the_resource_open() {
    let (registry, query, attempt) = begin();
    let (files, closes) = files();
    let handle = attempt.register(files);
    drop(handle.acquire().unwrap());
    let late = handle.acquire().unwrap();
    assert_eq!(
        registry.live(),
        Live {
            queries: 1,
            attempts: 1,
            resources: 1,
            usages: 1
        }
    );

    query.end(Outcome::Finished);
    assert_eq!(closes.get(), 0);
    assert_eq!(
        registry.live(),
        Live {
            queries: 0,
            attempts: 1,
            resources: 1,
            usages: 1
        }
    );
    assert_eq!(
        registry.attempt(attempt.key()).unwrap().key(),
        attempt.key()
    );

    drop(late);
    assert_eq!(closes.get(), 1);
    assert_eq!(registry.live(), Live::default());
    assert!(registry.attempt(attempt.key()).is_none());
}

#[test]
fn the_value_is_dropped_at_close_though_a_plan_keeps_its_handle() {
    let (_, query, attempt) = begin();
    let (files, closes) = files();
    let never_started = attempt.register(files);
    query.end(Outcome::Finished);
    assert_eq!((closes.get(), Arc::strong_count(&closes)), (1, 1));
    assert_eq!(kind(never_started.acquire().unwrap_err()), None);
}

#[test]
fn registering_after_the_close_closes_at_once() {
    let (registry, query, attempt) = begin();
    query.end(failed(ErrorKind::BadData));
    let (files, closes) = files();
    let handle = attempt.register(files);
    assert_eq!((closes.get(), Arc::strong_count(&closes)), (1, 1));
    assert_eq!(
        kind(handle.acquire().unwrap_err()),
        Some(ErrorKind::BadData)
    );
    assert_eq!(registry.live(), Live::default());
}

#[test]
fn every_terminal_path_wakes_all_waiters_and_gives_everything_back() {
    type Path = (fn(Query), Option<ErrorKind>);
    let paths: [Path; 4] = [
        (|query| query.end(Outcome::Finished), None),
        (
            |query| query.end(failed(ErrorKind::BadData)),
            Some(ErrorKind::BadData),
        ),
        (
            |query| query.handle().end(failed(ErrorKind::TimedOut)),
            Some(ErrorKind::TimedOut),
        ),
        (drop, Some(ErrorKind::Cancelled)),
    ];
    for (end, expected) in paths {
        let (registry, query, attempt) = begin();
        let (files, closes) = files();
        let handle = attempt.register(files);
        let dispatch = Arc::new(Dispatch::default());
        attempt.publish(dispatch.clone());
        attempt.start();
        attempt.start();
        let watcher = query.handle();
        let mut waiters = [
            attempt.ended().boxed(),
            attempt.ended().boxed(),
            watcher.ended().boxed(),
        ];
        let wakes = Arc::<Counter>::default();
        let waker = Waker::from(wakes.clone());
        for waiter in &mut waiters {
            assert!(
                waiter
                    .poll_unpin(&mut Context::from_waker(&waker))
                    .is_pending()
            );
        }

        end(query);
        watcher.end(failed(ErrorKind::Bug));
        attempt.close(failed(ErrorKind::Bug));

        assert_eq!(wakes.get(), waiters.len());
        for waiter in waiters {
            assert_eq!(kind(waiter.now_or_never().unwrap()), expected);
        }
        assert_eq!(kind(handle.acquire().unwrap_err()), expected);
        assert_eq!((closes.get(), dispatch.calls()), (1, (1, 1)));
        assert_eq!(Arc::strong_count(&dispatch), 1);
        assert_eq!(registry.live(), Live::default());
    }
}

#[test]
fn a_query_whose_attempt_failed_never_looks_finished() {
    let (_, query, attempt) = begin();
    attempt.close(failed(ErrorKind::BadData));
    query.end(Outcome::Finished);
    assert_eq!(
        kind(query.handle().outcome().unwrap()),
        Some(ErrorKind::BadData)
    );
}

#[test]
fn a_stop_that_arrives_before_the_start_is_kept_and_frees_what_planning_reserved() {
    for is_published_first in [true, false] {
        let (_, query, attempt) = begin();
        let budget = Budget::new(100);
        let dispatch = Arc::new(Dispatch::default());
        *dispatch.planned.lock() = Some(budget.share(100).try_reserve(60).unwrap());
        if is_published_first {
            attempt.publish(dispatch.clone());
        }
        query.end(failed(ErrorKind::Cancelled));
        if !is_published_first {
            attempt.publish(dispatch.clone());
        }
        attempt.start();
        assert_eq!((dispatch.calls(), budget.reserved_bytes()), ((0, 1), 0));
    }
}

#[test]
fn a_query_ends_while_its_dispatch_is_blocked() {
    let (registry, query, attempt) = begin();
    let gate = Arc::new(Barrier::new(2));
    let in_start = gate.clone();
    let dispatch = Arc::new(Dispatch {
        during_start: Some(Box::new(move || {
            in_start.wait();
            in_start.wait();
        })),
        ..Dispatch::default()
    });
    attempt.publish(dispatch.clone());
    let starter = attempt.clone();
    let starter = std::thread::spawn(move || starter.start());

    gate.wait();
    query.end(failed(ErrorKind::TimedOut));
    assert!(query.handle().ended().now_or_never().is_some());
    assert!(attempt.ended().now_or_never().is_some());
    assert_eq!(registry.live(), Live::default());
    gate.wait();

    starter.join().unwrap();
    assert_eq!(dispatch.calls(), (1, 1));
}

#[test]
fn a_scheduler_whose_start_panics_is_still_stopped() {
    let (_, query, attempt) = begin();
    let during_start: Option<Box<dyn Fn() + Send + Sync>> =
        Some(Box::new(|| panic!("dispatch failed")));
    let dispatch = Arc::new(Dispatch {
        during_start,
        ..Dispatch::default()
    });
    attempt.publish(dispatch.clone());
    assert!(std::thread::spawn(move || attempt.start()).join().is_err());
    drop(query);
    assert_eq!(dispatch.calls(), (1, 1));
}

#[test]
fn a_late_release_or_cancel_of_an_old_attempt_cannot_touch_the_retry() {
    let registry = Registry::default();
    let deadline = Some(Instant::now() + Duration::from_secs(600));
    let query = registry.begin(deadline);
    let (old_files, old_closes) = files();
    let (new_files, new_closes) = files();
    let old = query.next_attempt().unwrap();
    let straggler = old.register(old_files).acquire().unwrap();
    old.close(failed(ErrorKind::FileChanged));
    assert!(query.handle().outcome().is_none());

    let new = query.next_attempt().unwrap();
    let handle = new.register(new_files);
    assert_eq!(
        (new.key().query, old.key().attempt, new.key().attempt),
        (query.id(), 0, 1)
    );
    assert_eq!(query.deadline(), deadline);
    registry
        .attempt(old.key())
        .unwrap()
        .close(failed(ErrorKind::Cancelled));
    drop(straggler);

    assert_eq!((old_closes.get(), new_closes.get()), (1, 0));
    assert_eq!(kind(old.outcome().unwrap()), Some(ErrorKind::FileChanged));
    assert!(new.outcome().is_none() && handle.acquire().is_ok());
    assert_eq!(
        registry.live(),
        Live {
            queries: 1,
            attempts: 1,
            resources: 1,
            usages: 0
        }
    );

    query.end(Outcome::Finished);
    assert_eq!(kind(query.handle().outcome().unwrap()), None);
    assert_eq!(registry.live(), Live::default());
}

#[test]
fn a_retry_cancels_the_attempt_that_it_replaces() {
    let (registry, query, first) = begin();
    query.next_attempt().unwrap();
    assert_eq!(kind(first.outcome().unwrap()), Some(ErrorKind::Cancelled));
    assert_eq!(registry.live().attempts, 1);
}

#[test]
fn an_ended_query_gets_no_new_attempt() {
    let cases = [
        (failed(ErrorKind::TimedOut), ErrorKind::TimedOut),
        (Outcome::Finished, ErrorKind::Bug),
    ];
    for (outcome, expected) in cases {
        let (registry, query, _) = begin();
        query.end(outcome);
        assert_eq!(query.next_attempt().unwrap_err().kind(), expected);
        assert_eq!(registry.live(), Live::default());
    }
}

/// Calls back into everything that has a lock, and so hangs if it is called under one.
struct Reentrant {
    registry: Registry,
    attempt: Attempt,
    query: trawl_resources::QueryHandle,
    calls: Arc<Counter>,
}

impl Reentrant {
    fn call_back(&self) {
        self.registry.live();
        self.query.end(Outcome::Finished);
        self.attempt.close(Outcome::Finished);
        self.attempt.register(files().0);
        self.calls.bump();
    }
}

impl Resource for Reentrant {
    fn close(&self) {
        self.call_back();
    }
}

impl Scheduler for Reentrant {
    fn start(&self) {
        self.call_back();
    }

    fn stop(&self) {
        self.call_back();
    }
}

impl Wake for Reentrant {
    fn wake(self: Arc<Self>) {
        self.call_back();
    }
}

impl Drop for Reentrant {
    fn drop(&mut self) {
        self.call_back();
    }
}

#[test]
fn nothing_is_called_woken_or_dropped_under_a_lock() {
    let (registry, query, attempt) = begin();
    let calls = Arc::<Counter>::default();
    let reentrant = || Reentrant {
        registry: registry.clone(),
        attempt: attempt.clone(),
        query: query.handle(),
        calls: calls.clone(),
    };
    let usage = attempt.register(reentrant()).acquire().unwrap();
    attempt.register(reentrant());
    attempt.publish(Arc::new(reentrant()));
    let mut waiter = attempt.ended().boxed();
    let waker = Waker::from(Arc::new(reentrant()));
    assert!(
        waiter
            .poll_unpin(&mut Context::from_waker(&waker))
            .is_pending()
    );

    attempt.start();
    drop((usage, waiter, waker));

    // Two closes, a start, a stop, a wake and four drops.
    assert_eq!(calls.get(), 9);
    assert_eq!(registry.live(), Live::default());
}
