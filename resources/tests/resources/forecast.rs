use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use trawl_resources::{Error, ErrorKind, Forecaster, Overrun, Progress, Verdict, Workload};

const SECOND: Duration = Duration::from_secs(1);

/// Splits of 100 bytes.
fn workload(splits: u64) -> Workload {
    Workload {
        splits,
        bytes: splits * 100,
        threads: 4,
        may_end_early: false,
    }
}

fn start(workload: Workload) -> (Forecaster, Progress) {
    let forecaster = Forecaster::new(20, 4);
    let scan = forecaster.scan(workload);
    (forecaster, scan)
}

fn decode(scan: &Progress, splits: usize, bytes: u64, busy: Duration) {
    for _ in 0..splits {
        let mut split = scan.begin(bytes);
        split.add_busy(busy);
        split.finish();
    }
}

fn seconds(forecaster: &Forecaster) -> f64 {
    match forecaster.verdict(Duration::ZERO) {
        Verdict::Continue => 0.0,
        Verdict::Cancel(overrun) => overrun.forecast.as_secs_f64(),
    }
}

#[track_caller]
fn assert_just_under(forecaster: &Forecaster, true_seconds: f64) {
    let ratio = seconds(forecaster) / true_seconds;
    assert!((0.75..1.0).contains(&ratio), "{ratio}");
}

#[test]
fn nothing_is_forecast_before_the_window_is_full_or_with_none() {
    let (forecaster, scan) = start(workload(1000));
    decode(&scan, 19, 100, SECOND);
    scan.prune(100);
    drop(scan.begin(100));
    assert_eq!(seconds(&forecaster), 0.0);
    decode(&scan, 1, 100, SECOND);
    assert!(seconds(&forecaster) > 100.0);

    let off = Forecaster::new(0, 4);
    let scan = off.scan(workload(1000));
    decode(&scan, 100, 100, SECOND);
    assert_eq!((seconds(&off), off.fraction_done()), (0.0, Some(0.1)));
}

#[test]
fn a_scan_that_may_end_early_or_is_over_is_spared() {
    let (forecaster, limited) = start(Workload {
        may_end_early: true,
        ..workload(1000)
    });
    decode(&limited, 100, 100, SECOND);
    decode(&forecaster.scan(workload(1000)), 100, 100, SECOND);
    assert_eq!(seconds(&forecaster), 0.0);
    assert_eq!(forecaster.fraction_done(), Some(0.55));
}

#[test]
fn large_splits_are_not_taken_for_the_small_ones_to_come() {
    let (forecaster, scan) = start(Workload {
        bytes: 100 * 100 + 1000,
        ..workload(1100)
    });
    decode(&scan, 100, 100, SECOND);
    assert_just_under(&forecaster, 1000.0 * 0.01 / 4.0);
}

#[test]
fn the_fixed_cost_of_small_splits_is_not_scaled_up() {
    let (forecaster, scan) = start(Workload {
        bytes: 100 + 1000 * 100,
        ..workload(1100)
    });
    decode(&scan, 100, 1, SECOND);
    assert_just_under(&forecaster, 1000.0 / 4.0);
}

#[test]
fn pruned_splits_leave_the_total_and_more_are_expected() {
    let (forecaster, scan) = start(workload(11_000));
    decode(&scan, 100, 100, SECOND);
    (0..900).for_each(|_| scan.prune(100));
    assert_just_under(&forecaster, 1000.0 / 4.0);
    (0..10_000).for_each(|_| scan.prune(100));
    assert_eq!(seconds(&forecaster), 0.0);
}

#[test]
fn one_stalled_split_does_not_decide() {
    let (forecaster, scan) = start(workload(1020));
    decode(&scan, 1, 100, 1000 * SECOND);
    decode(&scan, 19, 100, SECOND);
    assert!(seconds(&forecaster) < 2.0 * 1000.0 / 4.0);
}

#[test]
fn waits_are_divided_by_the_read_ahead_and_overlap_decoding() {
    for (busy, true_seconds) in [(SECOND / 100, 1000.0), (SECOND / 10, 6400.0)] {
        let (forecaster, scan) = start(workload(256 + 256_000));
        let ahead: Vec<_> = (0..256).map(|_| scan.begin(100)).collect();
        for mut split in ahead {
            split.add_wait(SECOND);
            split.add_busy(busy);
            split.finish();
        }
        assert_just_under(&forecaster, true_seconds);
    }
}

#[test]
fn scans_add_up_only_where_they_share_threads() {
    for (threads, true_seconds) in [(1, 1000.0), (4, 2000.0 / 4.0)] {
        let workload = Workload {
            threads,
            ..workload(1100)
        };
        let (forecaster, build) = start(workload);
        let probe = forecaster.scan(workload);
        decode(&build, 100, 100, SECOND);
        decode(&probe, 100, 100, SECOND);
        assert_just_under(&forecaster, true_seconds);
    }
}

#[test]
fn absurd_inputs_do_not_panic() {
    let forecaster = Forecaster::new(1, 0);
    let scans = [0, u64::MAX].map(|size| {
        forecaster.scan(Workload {
            splits: size,
            bytes: size,
            threads: 0,
            may_end_early: false,
        })
    });
    decode(&scans[0], 30, u64::MAX, Duration::MAX);
    decode(&scans[1], 30, 0, Duration::MAX);
    assert_eq!(seconds(&forecaster), Duration::MAX.as_secs_f64());
}

#[test]
fn the_error_gives_the_forecast_and_the_time_left() {
    let error = Error::from(Overrun {
        forecast: Duration::from_millis(912_340),
        time_left: Duration::from_millis(280),
    });
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_eq!(
        error.to_string(),
        "the query was cancelled early: it is forecast to need at least 912.3s more, and 280.0ms \
         of query.timeout is left; raise query.timeout, or set query.sampling-window to 0"
    );
}

#[tokio::test(start_paused = true)]
async fn the_timer_fires_as_the_window_fills_but_not_past_the_deadline() {
    let (forecaster, scan) = start(workload(10_000));
    let deadline = Instant::now() + 300 * SECOND;
    let scanning = async {
        loop {
            sleep(SECOND).await;
            decode(&scan, 4, 100, SECOND);
        }
    };
    let overrun = tokio::select! {
        overrun = forecaster.overrun(deadline) => overrun,
        () = scanning => unreachable!(),
    };
    assert!(overrun.time_left > 294 * SECOND && overrun.time_left <= 295 * SECOND);
    let too_late = forecaster.overrun(Instant::now());
    assert!(timeout(SECOND, too_late).await.is_err());
}
