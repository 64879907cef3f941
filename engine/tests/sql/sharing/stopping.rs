use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use parquet::file::properties::WriterProperties;
use tokio::task::yield_now;
use trawl_engine::ErrorKind::{Cancelled, TimedOut, Unavailable};
use trawl_scanner::testing::Fault;

use crate::harness::Lake;
use crate::s3::Bucket;

/// Each would compute for hours, giving no row, if it did not stop.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_long_computation_is_killed_though_it_has_the_only_thread() {
    let lake = Lake::new();
    let pairs = "select max(a.range + b.range) from range(1000000) a, range(100000000) b";
    for sql in [
        pairs.to_owned(),
        format!("{pairs} where a.range + b.range < 0"),
        format!("{pairs} where a.range // 1000000000 = b.range // 1000000000"),
        format!(
            "{pairs} where a.range // 1000000000 = b.range // 1000000000 and a.range + b.range < 0"
        ),
        "select max(r) from (select random() r from range(1000000000000) order by 1 offset 1)"
            .to_owned(),
        "with recursive c(n) as (select 1 union all select n + 1 from c) select max(n) from c"
            .to_owned(),
    ] {
        let mut rows = lake
            .start(&format!("set query.timeout = '1h'; {sql}"))
            .await
            .unwrap();
        let id = rows.id();
        let client = tokio::spawn(async move { rows.try_next().await });
        let (mut held, mut steady) = (0, 0);
        // A join's memory stops growing once it has turned from building to comparing.
        while steady < 200_000 && !client.is_finished() {
            let now = lake.engine.reserved_bytes();
            steady = if now == held || sql.contains("order") {
                steady + 1
            } else {
                0
            };
            held = now;
            yield_now().await;
        }
        lake.session.kill(id).unwrap();
        assert_eq!(
            client.await.unwrap().unwrap_err().kind(),
            Cancelled,
            "{sql}"
        );
        lake.assert_idle().await;
    }
}

#[tokio::test]
async fn a_query_is_killed_between_retries() {
    let bucket = Bucket::new();
    let batch = bucket.lake.batch("select 1 n").await;
    bucket.put("a.parquet", &batch, WriterProperties::default());
    (0..100).for_each(|_| bucket.s3.inject(|_| true, Fault::error(503, "SlowDown")));
    let sql = format!("from {}", bucket.files("a.parquet", ""));
    let (result, ()) = tokio::join!(bucket.lake.try_batch(&sql), async {
        while bucket.s3.take_requests().is_empty() {
            yield_now().await;
        }
        bucket.lake.engine.cancel_all("enough");
    });
    assert_eq!(result.unwrap_err().kind(), Cancelled);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stops_fetching_is_gone() {
    let lake = Lake::new();
    let sql = format!("set query.idle-timeout = '10s'; {}", super::ENDLESS);
    let mut rows = lake.start(&sql).await.unwrap();
    for _ in 0..3 {
        tokio::time::advance(Duration::from_secs(9)).await;
        rows.try_next().await.unwrap().unwrap();
    }
    lake.engine.idle().await;
    lake.assert_idle().await;
    let error = rows.try_next().await.unwrap_err();
    assert!(error.to_string().contains("query.idle-timeout"), "{error}");
}

#[tokio::test]
async fn a_drain_lets_queries_go_on_until_they_are_cancelled() {
    let lake = Lake::new();
    let mut rows = lake.start(super::ENDLESS).await.unwrap();
    lake.engine.stop_admitting();
    assert_eq!(
        lake.start("select 1").await.unwrap_err().kind(),
        Unavailable
    );
    rows.try_next().await.unwrap().unwrap();
    let mut idle = Box::pin(lake.engine.idle());
    assert!((&mut idle).now_or_never().is_none());
    lake.engine.cancel_all("the server is stopping");
    idle.await;
    lake.assert_idle().await;
    let error = rows.try_next().await.unwrap_err();
    assert!(error.to_string().ends_with("the server is stopping"));
}

/// The filter hashes 36 GB for each core, several times what one does within the timeout, and the window is a small
/// part of that.
#[tokio::test(flavor = "multi_thread")]
async fn a_scan_that_cannot_meet_its_timeout_is_cancelled_early() {
    let lake = Lake::new();
    // Its work is sized for one process with the machine's cores.
    let _alone = lake.alone();
    let batch = lake
        .batch("select (100 + range)::varchar s from range(200)")
        .await;
    let small_groups = WriterProperties::builder().set_max_row_group_row_count(Some(20));
    lake.write_with("one.parquet", &batch, small_groups.build());
    std::fs::create_dir(lake.path("t")).unwrap();
    for copy in 0..4000 {
        std::fs::hard_link(
            lake.path("one.parquet"),
            lake.path(format!("t/{copy}.parquet")),
        )
        .unwrap();
    }
    let repeats = 15_000 * std::thread::available_parallelism().unwrap().get();
    let sql = format!(
        "set query.timeout = '20s'; set query.sampling-window = 20; \
        select count(*) from '{{dir}}/t' where md5(repeat(s, {repeats})) = ''"
    );
    let error = lake
        .refused(&sql, &["cancelled early", "forecast", "is left"])
        .await;
    assert_eq!(error.kind(), TimedOut);
}
