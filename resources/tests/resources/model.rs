//! Every interleaving of small scenarios, run on `src/lifecycle` with loom's mutex.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::FutureExt;
use loom::thread;

use crate::lifecycle::{
    Attempt, Handle, Live, Outcome, Query, Registry, Resource, Scheduler, Usage,
};
use crate::sync::Mutex;
use crate::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    OwnerSignals,
    Used,
    Refused(Option<&'static str>),
    Closed,
    Dropped,
    StartBegan,
    StartReturned,
    Stopped,
}
use Event::*;

/// What happened, in order. Its lock is loom's, so threads can also be switched at every event.
#[derive(Clone, Default)]
struct History(Arc<Mutex<Vec<Event>>>);

impl History {
    fn record(&self, event: Event) {
        self.0.lock().push(event);
    }
}

struct Recorded(History);

impl Resource for Recorded {
    fn close(&self) {
        self.0.record(Closed);
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        self.0.record(Dropped);
    }
}

impl Scheduler for History {
    fn start(&self) {
        self.record(StartBegan);
        self.record(StartReturned);
    }

    fn stop(&self) {
        self.record(Stopped);
    }
}

#[derive(Clone)]
struct World {
    registry: Registry,
    attempt: Attempt,
    history: History,
}

impl World {
    fn spawn(&self, work: impl FnOnce(&World) + 'static) -> thread::JoinHandle<()> {
        let world = self.clone();
        thread::spawn(move || work(&world))
    }

    fn register(&self) -> Handle<Recorded> {
        self.attempt.register(Recorded(self.history.clone()))
    }

    fn run_fragment(&self, handle: &Handle<Recorded>, release: Release) {
        match handle.acquire() {
            Ok(usage) => {
                usage.0.record(Used);
                release(self, usage);
            }
            Err(outcome) => self.history.record(Refused(cause(&outcome))),
        }
    }
}

/// No limit on how often a running thread is interrupted: every interleaving is tried.
const EXHAUSTIVE: Option<usize> = None;

/// Runs `scenario` under loom, and returns the distinct histories. The scenario must end its query,
/// after which nothing may be alive.
fn histories(
    preemptions: Option<usize>,
    scenario: impl Fn(&World, &Query) + Send + Sync + 'static,
) -> BTreeSet<Vec<Event>> {
    let all = Arc::new(parking_lot::Mutex::new(BTreeSet::new()));
    let found = all.clone();
    let mut model = loom::model::Builder::new();
    model.preemption_bound = preemptions;
    model.check(move || {
        let registry = Registry::default();
        let query = registry.begin(None);
        let attempt = query.next_attempt().unwrap();
        let world = World {
            registry,
            attempt,
            history: History::default(),
        };
        scenario(&world, &query);
        assert_eq!(world.registry.live(), Live::default());
        assert!(world.attempt.ended().now_or_never().is_some());
        let history = world.history.0.lock().clone();
        found.lock().insert(history);
    });
    std::mem::take(&mut all.lock())
}

fn failed(kind: ErrorKind) -> Outcome {
    Outcome::Failed(Error::new(kind, "failed"))
}

fn cause(outcome: &Outcome) -> Option<&'static str> {
    outcome
        .clone()
        .into_result()
        .err()
        .map(|error| match error.kind() {
            ErrorKind::TimedOut => "timed out",
            ErrorKind::Cancelled => "cancelled",
            _ => "other",
        })
}

fn count(history: &[Event], event: Event) -> usize {
    history.iter().filter(|&&seen| seen == event).count()
}

/// How a fragment gives up its usage.
type Release = fn(&World, Usage<Recorded>);

fn only_decrement(_: &World, usage: Usage<Recorded>) {
    drop(usage);
}

/// The mistake that the protocol exists to rule out: the last fragment out closes.
fn close_at_zero(world: &World, usage: Usage<Recorded>) {
    drop(usage);
    if world.registry.live().usages == 0 {
        world.attempt.close(Outcome::Finished);
    }
}

/// Two fragments and the owner, all at once.
fn close_protocol(release: Release, preemptions: Option<usize>) -> BTreeSet<Vec<Event>> {
    histories(preemptions, move |world, query| {
        let handle = world.register();
        let fragments = [handle.clone(), handle.clone()]
            .map(|handle| world.spawn(move |world| world.run_fragment(&handle, release)));
        world.history.record(OwnerSignals);
        query.end(failed(ErrorKind::TimedOut));
        for fragment in fragments {
            fragment.join().unwrap();
        }
    })
}

const CLOSED_EARLY: &str = "closed before the owner signalled";
const REFUSED_EARLY: &str = "a fragment was refused before the owner signalled";

fn broken_promises(histories: &BTreeSet<Vec<Event>>) -> BTreeSet<&'static str> {
    let mut broken = BTreeSet::new();
    for history in histories {
        let before = |end| history.iter().take_while(move |&&event| event != end);
        let after = |start| history.iter().skip_while(move |&&event| event != start);
        let is_foreign = |event: &Event| matches!(event, Refused(why) if *why != Some("timed out"));
        let faults = [
            (
                CLOSED_EARLY,
                before(OwnerSignals).any(|&event| event == Closed),
            ),
            (
                REFUSED_EARLY,
                before(OwnerSignals).any(|event| matches!(event, Refused(_))),
            ),
            ("not closed exactly once", count(history, Closed) != 1),
            (
                "not dropped after the close",
                !after(Closed).any(|&event| event == Dropped),
            ),
            (
                "used after the close",
                after(Closed).any(|&event| event == Used),
            ),
            (
                "a late fragment did not get the owner's outcome",
                history.iter().any(is_foreign),
            ),
        ];
        broken.extend(
            faults
                .iter()
                .filter(|(_, happened)| *happened)
                .map(|(fault, _)| fault),
        );
    }
    broken
}

#[test]
fn a_resource_closes_once_after_the_signal_and_the_last_usage() {
    let histories = close_protocol(only_decrement, EXHAUSTIVE);
    assert_eq!(broken_promises(&histories), BTreeSet::new());
    let fragments_served: BTreeSet<_> = histories.iter().map(|h| count(h, Used)).collect();
    assert_eq!(fragments_served, BTreeSet::from([0, 1, 2]));
}

#[test]
fn the_check_fails_if_a_fragment_closes_at_zero() {
    // One counterexample is enough, and the mutant's extra locking makes the full search slow.
    let broken = broken_promises(&close_protocol(close_at_zero, Some(2)));
    assert!(broken.contains(CLOSED_EARLY), "{broken:?}");
    assert!(broken.contains(REFUSED_EARLY), "{broken:?}");
}

#[test]
fn a_cloned_usage_holds_the_resource_open_across_the_signal() {
    let histories = histories(EXHAUSTIVE, |world, query| {
        let handle = world.register();
        let usage = handle.acquire().unwrap();
        let fragment = thread::spawn(move || {
            let for_a_read = usage.clone();
            drop(usage);
            for_a_read.0.record(Used);
        });
        query.end(Outcome::Finished);
        fragment.join().unwrap();
    });
    assert_eq!(histories, BTreeSet::from([vec![Used, Closed, Dropped]]));
}

#[test]
fn a_resource_registered_during_the_close_is_closed_once() {
    let histories = histories(EXHAUSTIVE, |world, query| {
        let planner = world.spawn(|world| world.run_fragment(&world.register(), only_decrement));
        world.history.record(OwnerSignals);
        query.end(failed(ErrorKind::TimedOut));
        planner.join().unwrap();
    });
    assert_eq!(broken_promises(&histories), BTreeSet::new());
    assert!(histories.contains(&vec![
        OwnerSignals,
        Closed,
        Dropped,
        Refused(Some("timed out"))
    ]));
}

#[test]
fn a_scheduler_is_stopped_once_and_last_whenever_the_stop_arrives() {
    let histories = histories(EXHAUSTIVE, |world, query| {
        let second_start = world.spawn(|world| world.attempt.start());
        let owner = world.spawn(|world| {
            world.attempt.publish(Arc::new(world.history.clone()));
            world.attempt.start();
        });
        query.end(failed(ErrorKind::Cancelled));
        world.attempt.close(Outcome::Finished);
        owner.join().unwrap();
        second_start.join().unwrap();
    });
    let allowed = [vec![Stopped], vec![StartBegan, StartReturned, Stopped]];
    assert_eq!(histories, BTreeSet::from(allowed));
}

#[test]
fn racing_terminal_paths_agree_on_one_cause() {
    let histories = histories(EXHAUSTIVE, |world, query| {
        let handle = world.register();
        let timer = query.handle();
        let timer = thread::spawn(move || timer.end(failed(ErrorKind::TimedOut)));
        query.end(failed(ErrorKind::Cancelled));
        timer.join().unwrap();

        let first = cause(&query.handle().ended().now_or_never().unwrap());
        assert_eq!(cause(&world.attempt.outcome().unwrap()), first);
        world.run_fragment(&handle, only_decrement);
        assert_eq!(world.history.0.lock().last(), Some(&Refused(first)));
    });
    let allowed = ["timed out", "cancelled"].map(|why| vec![Closed, Dropped, Refused(Some(why))]);
    assert_eq!(histories, BTreeSet::from(allowed));
}

#[test]
fn a_retry_that_races_the_end_of_its_query_is_refused_or_closed() {
    let histories = histories(EXHAUSTIVE, |world, query| {
        let timer = query.handle();
        let timer = thread::spawn(move || timer.end(failed(ErrorKind::TimedOut)));
        match query.next_attempt() {
            Ok(retry) => drop(retry.register(Recorded(world.history.clone()))),
            Err(error) => world
                .history
                .record(Refused(cause(&Outcome::Failed(error)))),
        }
        timer.join().unwrap();
    });
    let allowed = [vec![Closed, Dropped], vec![Refused(Some("timed out"))]];
    assert_eq!(histories, BTreeSet::from(allowed));
}

#[test]
fn a_kill_by_id_and_a_snapshot_may_race_the_owner() {
    let histories = histories(EXHAUSTIVE, |world, query| {
        let (id, handle) = (query.id(), world.register());
        let killer = world.spawn(move |world| {
            for attempt in world.registry.snapshot() {
                assert_eq!(attempt.key.query, id);
            }
            if let Some(query) = world.registry.query(id) {
                query.end(failed(ErrorKind::Cancelled));
            }
        });
        query.end(failed(ErrorKind::TimedOut));
        killer.join().unwrap();
        assert!(world.registry.query(id).is_none());
        world.run_fragment(&handle, only_decrement);
    });
    let allowed = ["timed out", "cancelled"].map(|why| vec![Closed, Dropped, Refused(Some(why))]);
    assert_eq!(histories, BTreeSet::from(allowed));
}
