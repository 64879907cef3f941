//! However a query ends, it ends once and leaves nothing behind.

use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt};
use trawl_engine::ErrorKind;

use crate::harness::{Lake, lines};

/// Holds memory from its first batch on, and has more rows than any test reads.
const ENDLESS: &str =
    "select * from range(1000) a join range(1000000000000) b on a.range = b.range % 1000";

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_rows_ends_the_query() {
    let lake = Lake::new();
    let unpolled = lake.start(ENDLESS).await.unwrap();
    assert_eq!(
        (lake.engine.live().queries, lake.engine.reserved_bytes()),
        (1, 0)
    );
    drop(unpolled);
    lake.assert_idle().await;

    let mut rows = lake.start(ENDLESS).await.unwrap();
    rows.try_next().await.unwrap().unwrap();
    assert!(lake.engine.reserved_bytes() > 0);
    drop(rows);
    lake.assert_idle().await;
}

#[tokio::test]
async fn a_query_ends_with_its_last_row_or_first_error_though_its_rows_are_kept() {
    let lake = Lake::new();
    for (sql, fails) in [
        ("select 1", false),
        ("select 1 // range from range(2)", true),
    ] {
        let mut rows = lake.start(sql).await.unwrap();
        assert_eq!(rows.next().await.unwrap().is_err(), fails);
        assert!(rows.next().await.is_none() && rows.next().await.is_none());
        lake.assert_idle().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_query_that_nobody_polls_times_out_and_frees_its_memory() {
    let lake = Lake::new();
    let mut rows = lake
        .start(&format!("set query.timeout = '30s'; {ENDLESS}"))
        .await
        .unwrap();
    rows.try_next().await.unwrap().unwrap();
    assert!(lake.engine.reserved_bytes() > 0);
    tokio::time::advance(Duration::from_secs(31)).await;
    lake.assert_idle().await;
    assert_eq!(
        rows.try_next().await.unwrap_err().kind(),
        ErrorKind::TimedOut
    );
}

#[tokio::test(start_paused = true)]
async fn a_query_that_never_yields_a_row_times_out() {
    let lake = Lake::new();
    let sql = "set query.timeout = '30s'; select max(range % 7) from range(1000000000000)";
    let mut rows = lake.start(sql).await.unwrap();
    let (result, ()) = tokio::join!(
        rows.try_next(),
        tokio::time::advance(Duration::from_secs(31))
    );
    assert_eq!(result.unwrap_err().kind(), ErrorKind::TimedOut);
    lake.assert_idle().await;
}

#[tokio::test(start_paused = true)]
async fn a_query_times_out_or_is_dropped_while_it_binds() {
    let lake = Lake::new();
    // It accepts connections, and never answers.
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let sql = format!(
        "set query.timeout = '1s'; from 'http://{}/a.parquet'",
        server.local_addr().unwrap()
    );

    let mut binding = Box::pin(lake.start(&sql));
    assert!((&mut binding).now_or_never().is_none());
    assert_eq!(lake.engine.live().queries, 1);
    drop(binding);
    lake.assert_idle().await;

    assert_eq!(
        lake.refused(&sql, &["timed out after 1s"]).await.kind(),
        ErrorKind::TimedOut
    );
}

#[tokio::test]
async fn a_file_replaced_before_the_first_row_is_read_afresh() {
    let lake = Lake::new();
    let numbers = |count| format!("select random() as r, {count} as x from range({count})");
    lake.write_sql("t.parquet", &numbers(200_000)).await;
    let replacement = lake.batch(&numbers(200_001)).await;
    let rows = lake
        .start("select min(x + 0), count(*) from '{dir}/t.parquet' where r < 2")
        .await
        .unwrap();
    lake.write("t.parquet", &replacement);
    let batches: Vec<_> = rows.try_collect().await.unwrap();
    assert_eq!(lines(&batches[0]), ["200001|200001"]);
    lake.assert_idle().await;
}

#[tokio::test]
async fn a_replacement_that_changes_the_announced_columns_is_an_error() {
    let lake = Lake::new();
    lake.write_sql("t.parquet", "select random() as r from range(200000)")
        .await;
    let replacement = lake.batch("select 'text' as r").await;
    let mut rows = lake.start("from '{dir}/t.parquet'").await.unwrap();
    lake.write("t.parquet", &replacement);
    let error = rows.try_next().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::FileChanged);
    assert!(
        error.to_string().contains("t.parquet") && error.to_string().contains("columns"),
        "{error}"
    );
    lake.assert_idle().await;
}

#[tokio::test]
async fn a_file_replaced_after_the_first_row_is_an_error() {
    let lake = Lake::new();
    let contents = lake.batch("select random() as r from range(200000)").await;
    lake.write("t.parquet", &contents);
    // A recursive CTE scans the file only after it has delivered its first row.
    let sql = "with recursive c(r) as (select -1e0 union all select t.r from c, '{dir}/t.parquet' t where c.r < 0) from c";
    let mut rows = lake.start(sql).await.unwrap();
    rows.try_next().await.unwrap().unwrap();
    lake.write("t.parquet", &contents.slice(0, 10));
    let error = rows.try_collect::<Vec<_>>().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::FileChanged);
    assert!(error.to_string().contains("already delivered"), "{error}");
    lake.assert_idle().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_client_can_leave_a_join_that_never_gives_a_batch() {
    let lake = Lake::new();
    let never = "a.x * a.x + b.x * b.x = -1 - a.x";
    for on in [never.to_owned(), format!("a.x % 2 = b.x % 2 and {never}")] {
        let sql = format!("select * from range(1000000) a(x) join range(1000000) b(x) on {on}");
        let mut rows = lake.start(&sql).await.unwrap();
        // Every poll comes back, however long the join goes on.
        for _ in 0..1000 {
            assert!(futures::poll!(futures::StreamExt::next(&mut rows)).is_pending());
            tokio::task::yield_now().await;
        }
        drop(rows);
        lake.assert_idle().await;
    }
}
