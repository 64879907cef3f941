//! What closed markers cost a worker: `cargo bench -p trawl-resources --bench markers`.

mod allocator;

use std::hint::black_box;
use std::time::{Duration, Instant};

use allocator::{ALLOCATED_BYTES, FREED_BYTES};
use tokio::time::advance;
use trawl_resources::{
    AttemptKey, Close, FragmentId, Gate, Outcome, QueryId, Registry, Resource, Result, Ticket,
};

const MARKERS: usize = 1_200_000;
const ROUNDS: usize = 5;
const IDLE_SWEEPS: u32 = 100_000;

/// The markers come in this many batches, a second apart, and so fall due a hundredth at a time.
const BATCHES: usize = 100;
const VALIDITY: Duration = Duration::from_secs(120);
const SECOND: Duration = Duration::from_secs(1);

/// Each figure of a round, and its limit.
const FIGURES: [(&str, f64); 5] = [
    ("MiB held", 100.0),
    ("ns for a sweep with none due", 1000.0),
    ("ms to expire the first 1%", 5.0),
    ("ms to expire the rest", 200.0),
    ("KiB still held", 16.0),
];

struct Nothing;

impl Resource for Nothing {}

fn held_bytes() -> f64 {
    ALLOCATED_BYTES.get() as f64 - FREED_BYTES.get() as f64
}

fn admit_and_close(gate: &Gate<Nothing>) -> Result<()> {
    let (query, token) = (QueryId::random(), gate.issue(VALIDITY));
    let key = AttemptKey { query, attempt: 0 };
    let ticket = Ticket {
        key,
        fragment: FragmentId { stage: 0, task: 0 },
        token,
        timeout: None,
    };
    drop(gate.admit(&ticket, |_| Nothing)?);
    gate.close(&Close {
        key,
        token,
        outcome: Outcome::Finished,
    })
}

/// The seconds that one sweep takes, after which `left` markers must remain.
fn sweep(gate: &Gate<Nothing>, times: u32, left: usize) -> f64 {
    let began = Instant::now();
    for _ in 0..times {
        black_box(gate).sweep();
    }
    let seconds = began.elapsed().as_secs_f64() / f64::from(times);
    assert_eq!(gate.markers(), left);
    seconds
}

async fn round() -> Result<[f64; FIGURES.len()]> {
    let (before, first_due) = (held_bytes(), tokio::time::Instant::now() + VALIDITY);
    let gate = Gate::new(Registry::default());
    for _ in 0..BATCHES {
        (0..MARKERS / BATCHES).try_for_each(|_| admit_and_close(&gate))?;
        advance(SECOND).await;
    }
    let held = held_bytes() - before;
    let idle = sweep(&gate, IDLE_SWEEPS, MARKERS);
    advance(first_due - tokio::time::Instant::now()).await;
    let first = sweep(&gate, 1, MARKERS - MARKERS / BATCHES);
    advance(VALIDITY).await;
    let rest = sweep(&gate, 1, 0);
    let (held_mib, left_kib) = (held / 1_048_576.0, (held_bytes() - before) / 1024.0);
    Ok([held_mib, idle * 1e9, first * 1e3, rest * 1e3, left_kib])
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(round().await?);
    }
    println!("  median    worst    limit  for {MARKERS} markers");
    let mut is_met = true;
    for (index, (name, limit)) in FIGURES.into_iter().enumerate() {
        rounds.sort_by(|one, other| one[index].total_cmp(&other[index]));
        let (median, worst) = (rounds[ROUNDS / 2][index], rounds[ROUNDS - 1][index]);
        println!("{median:8.1} {worst:8.1} {limit:8.0}  {name}");
        is_met &= median < limit;
    }
    assert!(is_met, "every median must be under its limit");
    Ok(())
}
