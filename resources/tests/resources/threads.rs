use std::sync::mpsc;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use trawl_resources::{ThreadMonitor, ThreadStats};

fn watched(threads: usize) -> (ThreadMonitor, Runtime) {
    let (monitor, mut builder) = (ThreadMonitor::default(), Builder::new_multi_thread());
    let runtime = monitor.watch(builder.worker_threads(threads)).build();
    until(&monitor, |stats| (stats.alive, stats.busy) == (threads, 0));
    (monitor, runtime.unwrap())
}

/// Threads start and park in their own time. The deadline only turns a hang into a failure.
fn until(monitor: &ThreadMonitor, is_reached: impl Fn(ThreadStats) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_reached(monitor.measure()) {
        assert!(Instant::now() < deadline, "{:?}", monitor.measure());
        std::thread::yield_now();
    }
}

#[test]
fn threads_are_counted_as_they_start_work_and_stop() {
    let (monitor, runtime) = watched(3);
    assert_eq!(monitor.sample().alive, 3);
    let (release, released) = mpsc::channel::<()>();
    runtime.spawn(async move { released.recv() });
    until(&monitor, |stats| stats.busy == 1);
    drop(release);
    until(&monitor, |stats| stats.busy == 0);
    drop(runtime);
    assert_eq!(monitor.measure().alive, 0);
}

#[test]
fn an_idle_thread_of_the_blocking_pool_is_not_busy() {
    let (monitor, runtime) = watched(1);
    runtime.block_on(runtime.spawn_blocking(|| ())).unwrap();
    until(&monitor, |stats| (stats.alive, stats.busy) == (2, 0));
}

#[test]
#[cfg(target_os = "linux")]
fn cpu_time_grows_while_a_thread_works_and_outlives_it() {
    let (monitor, runtime) = watched(1);
    let (stop, stopped) = mpsc::channel::<()>();
    runtime.spawn(async move { while stopped.try_recv() == Err(mpsc::TryRecvError::Empty) {} });
    until(&monitor, |stats| stats.cpu_time > Duration::from_millis(20));
    let before = monitor.measure().cpu_time;
    drop((stop, runtime));
    assert!(monitor.measure().cpu_time >= before);
}
