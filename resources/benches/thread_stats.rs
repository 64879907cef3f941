//! What thread statistics cost, cached and not: `cargo bench -p trawl-resources`.

mod allocator;

use std::hint::black_box;
use std::time::Instant;

use allocator::ALLOCATED_BYTES;
use trawl_resources::{ThreadMonitor, ThreadStats};

const ROUNDS: usize = 21;
const HIT_LIMIT_NANOS: f64 = 50.0;

/// The nanoseconds and bytes of one call, each in its median round. The rounds are short, so the
/// refresh that comes once a second falls in few of them.
fn cost(calls: usize, call: impl Fn() -> ThreadStats) -> (f64, usize) {
    let (mut nanos, mut bytes) = ([0.0; ROUNDS], [0; ROUNDS]);
    for round in 0..ROUNDS {
        let (bytes_before, began) = (ALLOCATED_BYTES.get(), Instant::now());
        for _ in 0..calls {
            black_box(call());
        }
        nanos[round] = began.elapsed().as_nanos() as f64 / calls as f64;
        bytes[round] = (ALLOCATED_BYTES.get() - bytes_before).div_ceil(calls);
    }
    nanos.sort_by(f64::total_cmp);
    bytes.sort_unstable();
    (nanos[ROUNDS / 2], bytes[ROUNDS / 2])
}

fn main() -> std::io::Result<()> {
    println!("threads   hit ns  hit bytes  uncached ns  uncached bytes");
    let mut is_met = true;
    for threads in [16, 128, 512] {
        let monitor = ThreadMonitor::default();
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let _runtime = monitor.watch(builder.worker_threads(threads)).build()?;
        while !matches!(monitor.measure(), ThreadStats { alive, busy: 0, .. } if alive == threads) {
            std::thread::yield_now();
        }
        let (hit_nanos, hit_bytes) = cost(100_000, || black_box(&monitor).sample());
        let (nanos, bytes) = cost(5, || monitor.measure());
        println!("{threads:7} {hit_nanos:8.1} {hit_bytes:10} {nanos:12.0} {bytes:15}");
        is_met &= hit_nanos < HIT_LIMIT_NANOS && hit_bytes == 0;
    }
    assert!(is_met, "a hit must take under 50 ns and allocate nothing");
    Ok(())
}
