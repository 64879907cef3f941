//! What does not fit in memory spills, or fails clearly.

use futures::TryStreamExt;
use trawl_engine::{ByteSize, Config, ErrorKind};

use crate::harness::Lake;

const LIMIT_BYTES: u64 = 64 << 20;

/// Half as much again as the limit, in no order.
const WIDE: &str = "(select range * 7919 % 400000 as k, (repeat('x', 200) || range)::varchar as s from range(400000))";

fn lake() -> Lake {
    Lake::with_config(Config {
        memory_limit: Some(ByteSize(LIMIT_BYTES)),
        ..Config::default()
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sort_larger_than_memory_spills() {
    let lake = lake();
    let mut rows = lake
        .start(&format!("from {WIDE} order by k"))
        .await
        .unwrap();
    let mut expected = 0..400_000;
    while let Some(batch) = rows.try_next().await.unwrap() {
        let keys: &arrow::array::Int64Array = batch.column(0).as_any().downcast_ref().unwrap();
        assert!(
            keys.values()
                .iter()
                .all(|&key| Some(key) == expected.next())
        );
    }
    assert!(expected.is_empty());
    assert!(rows.memory().peak_bytes() <= LIMIT_BYTES);
    lake.assert_idle().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sort_of_rows_that_are_all_key_spills() {
    let sql = "select (range % 251)::smallint as a, (range % 241)::smallint as b from range(2500000) order by a, b";
    let lake = Lake::with_config(Config {
        memory_limit: Some(ByteSize(16 << 20)),
        ..Config::default()
    });
    let plan = lake.rows(&format!("explain analyze {sql}")).await;
    let total = plan.last().unwrap();
    assert!(
        total.starts_with("Total: rows=2500000,") && !total.contains("spilled_bytes=0,"),
        "{total}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aggregation_larger_than_memory_spills() {
    let sql = format!(
        "select count(*), sum(total) from (select s, sum(k) as total from {WIDE} group by s)"
    );
    lake().expect(&sql, &["400000|79999800000"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cte_that_is_computed_once_spills() {
    let sql = format!(
        "with c as (select *, (random() * 1e9)::bigint r from {WIDE}) select sum(r), sum(k), sum(length(s)) > 0 \
         from (select k, s, r from c union all select k, s, -r from c)"
    );
    let lake = lake();
    lake.expect(&sql, &["0|159999600000|true"]).await;
    lake.assert_idle().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_spill_fails_as_out_of_memory() {
    let sql = format!("select max(a.s), max(b.s) from {WIDE} a join {WIDE} b using (k)");
    assert_eq!(
        lake()
            .refused(&sql, &["out of memory", "--memory-limit"])
            .await
            .kind(),
        ErrorKind::OutOfMemory
    );
}
