//! The forecast on whole scans, run on a simulated clock.

use std::f64::consts::TAU;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use trawl_resources::{Forecaster, Verdict, Workload};

const WINDOW: u64 = 20;

/// How a scan would run if nothing cancelled it.
struct Run {
    threads: usize,
    /// In order of finishing.
    splits: Vec<Split>,
}

struct Split {
    thread: usize,
    busy: f64,
    /// When it would finish if the query were alone.
    end_alone: f64,
    end: f64,
}

impl Run {
    /// Each thread takes the next split when it is free.
    fn alone(threads: usize, count: usize, mut seconds: impl FnMut() -> f64) -> Self {
        let mut splits = Vec::with_capacity(count);
        let mut open: Vec<_> = (0..threads).map(|_| seconds()).map(|s| (s, s)).collect();
        while splits.len() < count {
            let mut thread = 0;
            for other in 1..threads {
                if open[other].0 < open[thread].0 {
                    thread = other;
                }
            }
            let (end, busy) = open[thread];
            splits.push(Split {
                thread,
                busy,
                end_alone: end,
                end,
            });
            let is_left = splits.len() + threads <= count;
            let next = if is_left { seconds() } else { f64::INFINITY };
            open[thread] = (end + next, next);
        }
        Self { threads, splits }
    }

    /// Lognormal times with σ = 1. In three runs of four, neighbours come and go: half of the time
    /// one or two are there, and each gets as much of the threads as this query.
    fn seeded(random: &mut SmallRng) -> Self {
        let (threads, count) = (random.random_range(2..=8), random.random_range(1000..=3000));
        let mut spare = None;
        let mut run = Self::alone(threads, count, || {
            let normal = spare.take().unwrap_or_else(|| {
                let radius = (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt();
                let (sin, cos) = (TAU * random.random::<f64>()).sin_cos();
                spare = Some(radius * sin);
                radius * cos
            });
            f64::exp(normal)
        });
        if random.random_ratio(3, 4) {
            let (mut now, mut before, mut change_at, mut queries) = (0.0, 0.0, 0.0, 1.0);
            for split in &mut run.splits {
                if now >= change_at {
                    queries = [1.0, 1.0, 2.0, 3.0][random.random_range(0..4)];
                    change_at = now + random.random_range(1.0..20.0);
                }
                now += (split.end_alone - before) * queries;
                (split.end, before) = (now, split.end_alone);
            }
        }
        run
    }

    fn last(&self) -> &Split {
        self.splits.last().unwrap()
    }

    /// When the forecast cancels it, if it does by `until`. It looks after each of the first
    /// splits, where it knows least, and then after every twentieth.
    fn cancelled_at(&self, timeout: f64, until: f64) -> Option<f64> {
        let (threads, count) = (self.threads, self.splits.len());
        let forecaster = Forecaster::new(WINDOW, threads);
        let scan = forecaster.scan(Workload {
            splits: count as u64,
            bytes: count as u64,
            threads,
            may_end_early: false,
        });
        let mut open: Vec<_> = (0..threads).map(|_| Some(scan.begin(1))).collect();
        for (index, split) in self.splits.iter().enumerate() {
            if split.end > until {
                break;
            }
            let next = (index + threads < count).then(|| scan.begin(1));
            let mut finished = std::mem::replace(&mut open[split.thread], next).unwrap();
            finished.add_busy(Duration::from_nanos((split.busy * 1e9) as u64));
            finished.finish();
            if (index < 100 || index % 20 == 0)
                && let Verdict::Cancel(_) =
                    forecaster.verdict(Duration::from_secs_f64(timeout - split.end))
            {
                return Some(split.end);
            }
        }
        None
    }
}

#[test]
fn splits_that_would_overrun_on_one_thread_are_not_cancelled_on_four() {
    let run = Run::alone(4, 300, || 1.1);
    assert_eq!(run.cancelled_at(300.0, 300.0), None);
    assert_eq!(run.cancelled_at(30.0, 30.0), Some(5.5));
}

#[test]
fn a_query_held_up_at_first_is_not_cancelled_for_it() {
    let mut run = Run::alone(4, 300, || 1.1);
    for split in &mut run.splits {
        split.end += (split.end * 20.0).min(200.0);
    }
    assert_eq!(run.cancelled_at(300.0, 300.0), None);
}

#[test]
fn under_one_in_a_thousand_queries_that_would_finish_are_cancelled() {
    let is_cancelled = |&seed: &u64| {
        let mut random = SmallRng::seed_from_u64(seed);
        let run = Run::seeded(&mut random);
        let timeout = run.last().end / random.random_range(0.5..=0.95);
        run.cancelled_at(timeout, timeout).is_some()
    };
    let cancelled: Vec<_> = (0..5000).filter(is_cancelled).collect();
    println!("{} of 5000 were cancelled", cancelled.len());
    assert!(cancelled.len() < 5, "seeds {cancelled:?}");
}

/// The need is the query's own: time queued behind its neighbours is not held against it.
#[test]
fn nine_in_ten_queries_that_need_thrice_their_timeout_are_cancelled_in_its_first_tenth() {
    let is_missed = |&seed: &u64| {
        let run = Run::seeded(&mut SmallRng::seed_from_u64(seed));
        let timeout = run.last().end_alone / 3.0;
        run.cancelled_at(timeout, timeout / 10.0).is_none()
    };
    let missed: Vec<_> = (5000..10_000).filter(is_missed).collect();
    println!("{} of 5000 were missed", missed.len());
    assert!(missed.len() <= 500, "seeds {missed:?}");
}
