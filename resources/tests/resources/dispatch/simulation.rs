//! Whole queries, with retries, under seeded faults.

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::time::{Instant, sleep, timeout_at};
use trawl_resources::{
    Attempt, Error, ErrorKind, LinkError, Live, Outcome, Query, QueryHandle, Registry, Result,
};

use super::network::{Fate, Network};
use super::{DAY, failed, fragment, kind, millis, secs};

const MAX_ATTEMPTS: u32 = 3;

/// The cases that the default schedules must reach.
const CASES: [&str; 14] = [
    "a close that overtook its dispatch",
    "a dispatch after a worker gave up",
    "a finish",
    "a finish after a retry",
    "a finish that a worker denied",
    "a query that ran out of attempts",
    "a renewed token",
    "a silent coordinator",
    "a timeout",
    "a token from before a restart",
    "a transport retry",
    "an expired token",
    "an expired token after the end",
    "no fault at all",
];

/// Everything about a schedule but the fate of each call.
#[derive(Debug)]
struct Schedule {
    uptimes: Vec<Duration>,
    timeout: Option<Duration>,
    call_timeout: Option<Duration>,
    fragments: Vec<Fragment>,
    /// How likely each kind of mishap is for a message.
    mishap: f64,
    /// When each strikes, and which worker.
    faults: Vec<(Duration, usize, Fault)>,
    /// From when and until when nothing leaves the coordinator. For a day, it is dead.
    cut_off: Option<(Duration, Duration)>,
}

#[derive(Debug)]
struct Fragment {
    worker: usize,
    after: Duration,
    work: Duration,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Restart { uptime: Duration },
    Freeze(Duration),
    Forecast,
    Kill,
}

/// Up to one of `scales`, in milliseconds.
fn time(random: &mut SmallRng, scales: &[u64]) -> Duration {
    let scale = *scales.choose(random).unwrap();
    millis(random.random_range(0..=scale))
}

fn uptime(random: &mut SmallRng) -> Duration {
    time(random, &[0, 10_000, 1 << 36]) + Duration::from_nanos(random.random_range(0..1_000_000))
}

impl Schedule {
    fn new(random: &mut SmallRng) -> Self {
        let workers = random.random_range(1..=3);
        // Most are short, since each simulated second costs four beats a worker.
        let span = [match random.random_range(0..200) {
            0 => 150_000,
            1..40 => 12_000,
            _ => 600,
        }];
        let fragments = (0..random.random_range(1..=5)).map(|_| Fragment {
            worker: random.random_range(0..workers),
            after: time(random, &[0, span[0]]),
            work: time(random, &[0, 600]),
        });
        let fragments = fragments.collect();
        let faults = (0..random.random_range(0..=2)).map(|_| {
            let fault = match random.random_range(0..8) {
                0..3 => Fault::Restart {
                    uptime: uptime(random),
                },
                3..6 => Fault::Freeze(time(random, &[1000, 7000, 200_000])),
                6 => Fault::Forecast,
                _ => Fault::Kill,
            };
            (time(random, &span), random.random_range(0..workers), fault)
        });
        Self {
            faults: faults.collect(),
            fragments,
            uptimes: (0..workers).map(|_| uptime(random)).collect(),
            timeout: (random.random_bool(0.5)).then(|| time(random, &[2000, 20_000, 300_000])),
            call_timeout: (random.random_bool(0.6))
                .then(|| millis(50) + time(random, &[300, 3000, 20_000])),
            mishap: *[0.0, 0.02, 0.1, 0.25].choose(random).unwrap(),
            cut_off: random.random_bool(0.15).then(|| {
                let (from, time) = (time(random, &span), time(random, &[8000]));
                (from, if random.random() { DAY } else { from + time })
            }),
        }
    }

    fn is_calm(&self) -> bool {
        self.mishap == 0.0 && self.faults.is_empty() && self.cut_off.is_none()
    }

    fn network(&self, mut random: SmallRng) -> Arc<Network> {
        let (mishap, cut_off, began) = (self.mishap, self.cut_off, Instant::now());
        Network::new(&self.uptimes, move |_, _| {
            let random = &mut random;
            if cut_off.is_some_and(|(from, until)| (from..until).contains(&began.elapsed())) {
                return Fate {
                    breaks_after: Some(secs(10)),
                    ..Fate::lost()
                };
            }
            let mut leg = || {
                let scales: &[u64] = match random.random_bool(mishap) {
                    true => &[500, 6000, 20_000, 200_000],
                    false => &[0, 10],
                };
                (!random.random_bool(mishap / 2.0)).then(|| time(random, scales))
            };
            let mut copies = Vec::from_iter(leg().map(|there| (there, leg())));
            while random.random_bool(mishap) {
                let there = time(random, &[10, 6000, 20_000, 200_000]);
                copies.push((there, random.random_bool(0.5).then_some(Duration::ZERO)));
            }
            let breaks_after = match random.random_bool(mishap * 2.0) {
                true => time(random, &[0, 1000]),
                false => secs(8),
            };
            Fate {
                copies,
                breaks_after: Some(breaks_after),
            }
        })
    }

    /// The engine's loop: a new attempt after a retryable failure, a bounded number of times.
    async fn run(&self, network: &Arc<Network>, query: &Query) -> Result<u32> {
        let deadline = self.timeout.map(|timeout| Instant::now() + timeout);
        loop {
            let attempt = query.next_attempt()?;
            let number = attempt.key().attempt;
            let Err(error) = self.try_once(network, &attempt, deadline).await else {
                return Ok(number);
            };
            let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
            let is_fair = is_late || error.kind() != ErrorKind::TimedOut;
            (network.rules.lock()).require(is_fair, "no timeout comes early");
            if error.kind() != ErrorKind::Dispatch || number + 1 == MAX_ATTEMPTS {
                return Err(error);
            }
            attempt.close(Outcome::Failed(error));
        }
    }

    async fn try_once(
        &self,
        network: &Arc<Network>,
        attempt: &Attempt,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let dispatcher = &network.dispatcher(attempt, deadline, self.call_timeout);
        let fragments = self
            .fragments
            .iter()
            .enumerate()
            .map(|(task, it)| async move {
                let (wire, id) = (network.wire(it.worker), fragment(task));
                sleep(it.after).await;
                let sent = dispatcher.dispatch(it.worker, id, |it| wire.send(it)).await;
                let is_closed = sent.is_ok() || attempt.outcome().is_some();
                (network.rules.lock()).require(is_closed, "a failed dispatch closes at once");
                sent?;
                match wire.fetch(attempt.key(), id, it.work).await {
                    Ok(()) => sleep(it.work).await,
                    Err(LinkError::Refused(error)) => return Err(error),
                    Err(LinkError::Transport(_)) => {
                        return Err(Error::new(ErrorKind::Dispatch, "lost"));
                    }
                }
                Ok(())
            });
        // The owner's timer is late, so that the protocol's own get their turn.
        let limit = deadline.map_or(Instant::now() + DAY, |deadline| deadline + secs(1));
        tokio::select! {
            biased;
            rows = timeout_at(limit, try_join_all(fragments)) => {
                rows.map_err(|_| Error::new(ErrorKind::TimedOut, "too slow"))??;
            }
            outcome = attempt.ended() => outcome.into_result()?,
        }
        let is_open = attempt.outcome().is_none();
        let finished = dispatcher.finish().await;
        let mut rules = network.rules.lock();
        rules.require(is_open || finished.is_err(), "a failure never finishes");
        rules.note(
            is_open && finished.is_err(),
            "a finish that a worker denied",
        );
        finished
    }
}

impl Fault {
    fn strike(self, network: &Network, worker: usize, query: &QueryHandle) {
        match self {
            Self::Restart { uptime } => network.restart(worker, uptime),
            Self::Freeze(time) => network.freeze(worker, time),
            Self::Kill => query.end(failed(ErrorKind::Cancelled)),
            Self::Forecast => {
                let registry = network.registry(worker);
                let keys = registry.snapshot().into_iter().map(|it| it.key);
                for attempt in keys.filter_map(|key| registry.attempt(key)) {
                    attempt.close(failed(ErrorKind::Overloaded));
                }
            }
        }
    }
}

/// Plays a schedule to its end, and gives the network with its record of what happened.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn play(seed: u64) -> Arc<Network> {
    let mut random = SmallRng::seed_from_u64(seed);
    let schedule = Schedule::new(&mut random);
    let (network, registry) = (schedule.network(random), Registry::default());
    let query = registry.begin(None);
    for &(at, worker, fault) in &schedule.faults {
        let (network, query) = (network.clone(), query.handle());
        tokio::spawn(async move {
            sleep(at).await;
            fault.strike(&network, worker, &query);
        });
    }
    let result = schedule.run(&network, &query).await;
    query.end(
        result
            .clone()
            .map_or_else(Outcome::Failed, |_| Outcome::Finished),
    );
    {
        let (mut rules, failure) = (network.rules.lock(), kind(result.clone()));
        let is_plain = matches!(result, Ok(0)) || failure == Some(ErrorKind::TimedOut);
        rules.require(
            is_plain || !schedule.is_calm(),
            "only a fault fails an attempt",
        );
        rules.note(schedule.is_calm(), "no fault at all");
        rules.note(matches!(result, Ok(0)), "a finish");
        rules.note(matches!(result, Ok(1..)), "a finish after a retry");
        rules.note(failure == Some(ErrorKind::TimedOut), "a timeout");
        let is_spent = failure == Some(ErrorKind::Dispatch);
        rules.note(is_spent, "a query that ran out of attempts");
    }
    network.settle().await;
    assert_eq!(registry.live(), Live::default());
    network
}

/// More schedules: `TRAWL_SEEDS=100000`. One by itself: `TRAWL_SEED=17`.
#[test]
fn every_schedule_keeps_the_rules_and_leaves_nothing() {
    let number = |name| std::env::var(name).ok().map(|it| it.parse().unwrap());
    let seeds = match number("TRAWL_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("TRAWL_SEEDS").unwrap_or(3000),
    };
    let mut counts = BTreeMap::<_, u64>::new();
    for seed in seeds.clone() {
        let network = catch_unwind(|| play(seed)).unwrap_or_else(|_| {
            let schedule = Schedule::new(&mut SmallRng::seed_from_u64(seed));
            panic!("TRAWL_SEED={seed} replays {schedule:?}")
        });
        for &case in &network.rules.lock().seen {
            *counts.entry(case).or_default() += 1;
        }
    }
    println!("of the seeds {seeds:?}, so many had {counts:#?}");
    if seeds.count() >= 3000 {
        assert_eq!(Vec::from_iter(counts.into_keys()), CASES);
    }
}

#[test]
fn a_seed_replays_call_for_call() {
    for seed in 0..100 {
        let [first, second] = [play(seed), play(seed)];
        assert_eq!(*first.calls.lock(), *second.calls.lock(), "seed {seed}");
    }
}
