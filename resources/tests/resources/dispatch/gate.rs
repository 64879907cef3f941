//! The worker's side.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::time::{Instant, advance, sleep};
use trawl_resources::ErrorKind::{BadData, Cancelled, Dispatch, TimedOut};
use trawl_resources::{
    Attempt, AttemptKey, Close, Gate, Live, Outcome, QueryId, Registry, Resource, Result, Ticket,
    Usage,
};

use super::{DAY, SILENCE, failed, fragment, kind, millis, secs};

/// How many states were made before this one.
struct Nth(usize);

impl Resource for Nth {}

struct Worker {
    gate: Gate<Nth>,
    registry: Registry,
    made: AtomicUsize,
    key: AttemptKey,
}

impl Worker {
    /// Nothing sweeps it, as if it were frozen.
    fn idle() -> Self {
        let registry = Registry::default();
        Self {
            gate: Gate::with_origin(registry.clone(), Instant::now() - secs(1000)),
            registry,
            made: AtomicUsize::new(0),
            key: AttemptKey {
                query: QueryId::random(),
                attempt: 0,
            },
        }
    }

    fn running() -> Self {
        let worker = Self::idle();
        let gate = worker.gate.clone();
        tokio::spawn(async move { gate.run().await });
        worker
    }

    fn ticket(&self, validity: Duration) -> Ticket {
        Ticket {
            key: self.key,
            fragment: fragment(0),
            token: self.gate.issue(validity),
            timeout: None,
        }
    }

    fn admit(&self, ticket: &Ticket) -> Result<(Attempt, Usage<Nth>)> {
        let make = |_: &Attempt| Nth(self.made.fetch_add(1, Ordering::Relaxed));
        self.gate.admit(ticket, make)
    }

    fn close(&self, ticket: &Ticket, outcome: Outcome) -> Result<()> {
        self.gate.close(&Close {
            key: ticket.key,
            token: ticket.token,
            outcome,
        })
    }

    async fn beat_for(&self, seconds: u64) {
        for _ in 0..seconds {
            sleep(secs(1)).await;
            self.gate.beat(self.key).unwrap();
        }
    }

    #[track_caller]
    fn assert_holds_only(&self, markers: usize) {
        assert_eq!(self.registry.live(), Live::default());
        assert_eq!(self.gate.markers(), markers);
    }
}

#[tokio::test(start_paused = true)]
async fn tokens_beats_and_fetches_open_nothing() {
    let worker = Worker::running();
    let token = worker.gate.issue(secs(30));
    assert_eq!(token.process(), worker.gate.process());
    assert_eq!((token.deadline(), token.validity()), (secs(1030), secs(30)));
    worker.gate.beat(worker.key).unwrap();
    assert_eq!(kind(worker.gate.join(worker.key)), Some(Dispatch));
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn no_token_lasts_over_a_day_and_no_timeout_is_too_long() {
    let worker = Worker::running();
    let mut ticket = worker.ticket(Duration::MAX);
    ticket.timeout = Some(Duration::MAX);
    assert_eq!(ticket.token.validity(), DAY);
    drop(worker.admit(&ticket).unwrap());
    sleep(DAY + secs(1)).await;
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn a_ticket_survives_json_and_a_deadline_never_issued_is_refused() {
    let worker = Worker::running();
    let mut json = serde_json::to_value(worker.ticket(secs(30))).unwrap();
    let ticket: Ticket = serde_json::from_value(json.clone()).unwrap();
    assert_eq!(ticket, worker.ticket(secs(30)));
    json["token"]["deadline"]["secs"] = u64::MAX.into();
    let ticket = serde_json::from_value(json).unwrap();
    assert_eq!(kind(worker.admit(&ticket)), Some(Dispatch));
    worker.close(&ticket, Outcome::Finished).unwrap();
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn fragments_that_come_one_after_another_share_one_state() {
    let worker = Worker::running();
    let ticket = worker.ticket(secs(30));
    for _ in 0..3 {
        assert_eq!(worker.admit(&ticket).unwrap().1.0, 0);
        worker.beat_for(7).await;
        assert_eq!(worker.gate.join(worker.key).unwrap().1.0, 0);
    }
    assert_eq!(worker.registry.snapshot()[0].state.name(), "running");
    worker.close(&ticket, Outcome::Finished).unwrap();
    worker.assert_holds_only(1);
}

#[test]
fn admissions_that_race_a_close_make_at_most_one_state_and_leave_none() {
    for _ in 0..200 {
        let (worker, start) = (Worker::idle(), Barrier::new(4));
        let ticket = worker.ticket(DAY);
        std::thread::scope(|threads| {
            for _ in 0..3 {
                threads.spawn(|| {
                    start.wait();
                    assert!(matches!(
                        kind(worker.admit(&ticket)),
                        None | Some(Cancelled)
                    ));
                });
            }
            start.wait();
            worker.close(&ticket, failed(Cancelled)).unwrap();
        });
        assert!(worker.made.load(Ordering::Relaxed) <= 1);
        worker.assert_holds_only(1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_token_is_retryable_and_shows_its_deadline_and_the_clock() {
    let worker = Worker::running();
    let ticket = worker.ticket(secs(30));
    sleep(secs(30)).await;
    assert_eq!(kind(worker.admit(&ticket)), Some(Dispatch));
    sleep(secs(2)).await;
    let message = worker.admit(&ticket).unwrap_err().to_string();
    for part in ["expired", "deadline is 1030.000s", "clock shows 1032.000s"] {
        assert!(message.contains(part), "{message}");
    }
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn a_token_from_before_a_restart_is_retryable_and_leaves_no_marker() {
    let (ticket, worker) = (Worker::idle().ticket(secs(30)), Worker::running());
    let error = worker.admit(&ticket).unwrap_err();
    assert_eq!(error.kind(), Dispatch);
    for part in ["restart", "deadline is 1030.000s", "clock shows 1000.000s"] {
        assert!(error.to_string().contains(part), "{error}");
    }
    worker.close(&ticket, Outcome::Finished).unwrap();
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn a_late_duplicate_does_not_harm_an_attempt_that_outlives_its_token() {
    let worker = Worker::running();
    let ticket = worker.ticket(secs(2));
    let (attempt, _) = worker.admit(&ticket).unwrap();
    worker.beat_for(20).await;
    assert_eq!(kind(worker.admit(&ticket)), Some(Dispatch));
    assert!(attempt.outcome().is_none());
    worker.close(&ticket, Outcome::Finished).unwrap();
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn running_out_of_time_is_a_timeout_and_expiry_does_not_rewrite_it() {
    let (worker, began) = (Worker::running(), Instant::now());
    let mut ticket = worker.ticket(secs(2));
    ticket.timeout = Some(Duration::ZERO);
    assert_eq!(kind(worker.admit(&ticket)), Some(TimedOut));
    ticket.timeout = Some(secs(2));
    let (attempt, _) = worker.admit(&ticket).unwrap();
    sleep(secs(1)).await;
    drop(worker.admit(&ticket).unwrap());
    assert_eq!(kind(attempt.ended().await.into_result()), Some(TimedOut));
    assert_eq!(began.elapsed(), secs(2), "a duplicate gives no more time");

    sleep(secs(9)).await;
    assert_eq!(kind(worker.admit(&ticket)), Some(TimedOut));
    assert_eq!(kind(worker.gate.beat(worker.key)), Some(TimedOut));
    assert_eq!(
        kind(worker.close(&ticket, Outcome::Finished)),
        Some(TimedOut)
    );
    sleep(secs(2)).await;
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn a_close_cancels_at_once_and_the_state_goes_with_its_last_fragment() {
    let worker = Worker::running();
    let ticket = worker.ticket(secs(30));
    let (attempt, usage) = worker.admit(&ticket).unwrap();
    worker.close(&ticket, failed(Cancelled)).unwrap();
    assert_eq!(
        attempt.outcome().map(|it| kind(it.into_result())),
        Some(Some(Cancelled))
    );
    assert_eq!(kind(worker.gate.join(worker.key)), Some(Cancelled));
    assert_eq!(worker.registry.live().resources, 1);
    drop(usage);
    worker.assert_holds_only(1);
}

#[tokio::test(start_paused = true)]
async fn a_close_that_overtakes_its_dispatch_fences_it_but_not_the_retry() {
    let worker = Worker::running();
    let mut ticket = worker.ticket(secs(30));
    worker.close(&ticket, failed(Cancelled)).unwrap();
    assert_eq!(kind(worker.admit(&ticket)), Some(Cancelled));
    worker.assert_holds_only(1);
    ticket.key.attempt += 1;
    assert_eq!(kind(worker.admit(&ticket)), None);
}

#[tokio::test(start_paused = true)]
async fn a_marker_lasts_until_its_cutoff_and_the_token_stays_refused() {
    let worker = Worker::running();
    let ticket = worker.ticket(millis(30_500));
    worker.close(&ticket, Outcome::Finished).unwrap();
    sleep(millis(30_499)).await;
    assert_eq!(kind(worker.admit(&ticket)), Some(Cancelled));
    sleep(secs(1)).await;
    assert_eq!(kind(worker.admit(&ticket)), Some(Dispatch));
    worker.close(&ticket, Outcome::Finished).unwrap();
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn a_cutoff_only_grows_and_an_old_expiry_spares_the_newer_fence() {
    let worker = Worker::running();
    let [short, long] = [secs(10), secs(60)].map(|validity| worker.ticket(validity));
    worker.close(&short, failed(TimedOut)).unwrap();
    for ticket in [&short, &long, &short] {
        assert_eq!(
            kind(worker.close(ticket, Outcome::Finished)),
            Some(TimedOut)
        );
        worker.assert_holds_only(1);
    }
    sleep(secs(59)).await;
    assert_eq!(kind(worker.admit(&long)), Some(TimedOut));
    sleep(secs(2)).await;
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn markers_go_in_order_of_cutoff_whatever_order_they_came_in() {
    let worker = Worker::running();
    for (attempt, validity) in [50, 10, 40, 20, 30].into_iter().enumerate() {
        let mut ticket = worker.ticket(secs(validity));
        ticket.key.attempt = attempt as u32;
        worker.close(&ticket, Outcome::Finished).unwrap();
        sleep(millis(1)).await;
    }
    sleep(secs(5)).await;
    for left in (0..=5).rev() {
        worker.assert_holds_only(left);
        sleep(secs(10)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_coordinator_loses_its_attempt_though_other_workers_still_fetch() {
    let worker = Worker::running();
    let ticket = worker.ticket(secs(60));
    let (attempt, _) = worker.admit(&ticket).unwrap();
    worker.beat_for(8).await;
    let heard_at = Instant::now();
    sleep(secs(4)).await;
    drop(worker.gate.join(worker.key).unwrap());
    assert_eq!(kind(attempt.ended().await.into_result()), Some(Dispatch));
    assert_eq!(heard_at.elapsed(), SILENCE);
    sleep(secs(40)).await;
    assert_eq!(kind(worker.admit(&ticket)), Some(Dispatch));
    worker.assert_holds_only(1);
    sleep(secs(8)).await;
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_closed_directly_is_fenced_and_its_error_told_whole() {
    let worker = Worker::running();
    let ticket = worker.ticket(secs(60));
    worker.admit(&ticket).unwrap().0.close(failed(BadData));
    worker.assert_holds_only(1);
    let told = worker.gate.beat(worker.key).unwrap_err();
    assert_eq!(format!("{told:?}"), "BadData: it failed");
    for _ in 0..3 {
        assert_eq!(kind(worker.admit(&ticket)), Some(BadData));
        sleep(secs(21)).await;
    }
    worker.assert_holds_only(0);
}

#[tokio::test(start_paused = true)]
async fn a_beat_that_queued_up_during_a_freeze_revives_nothing() {
    let worker = Worker::idle();
    drop(worker.admit(&worker.ticket(secs(3))).unwrap());
    advance(secs(60)).await;
    assert_eq!(kind(worker.gate.beat(worker.key)), Some(Dispatch));
    worker.assert_holds_only(1);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_this_process_coordinates_is_not_taken_over() {
    let mut worker = Worker::running();
    let query = worker.registry.begin(None);
    worker.key = query.next_attempt().unwrap().key();
    assert_eq!(kind(worker.admit(&worker.ticket(secs(30)))), Some(Dispatch));
    assert_eq!(worker.registry.live().attempts, 1);
}
