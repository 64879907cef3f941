//! Temporary tables and views, where Trawl has more to promise than DuckDB: see also `slt/statements`.

use futures::TryStreamExt;
use trawl_engine::{ByteSize, Config, ErrorKind};

use crate::harness::Lake;

#[tokio::test]
async fn they_belong_to_one_session_and_go_with_it() {
    let mut lake = Lake::new();
    lake.batch("create temp table t as from range(100000); create temp view v as from t")
        .await;
    assert!(lake.engine.temporary_bytes() > 800_000);
    let clone = lake.session.clone();
    lake.session = clone.fork();
    lake.refused("from t", &["does not exist"]).await;
    lake.refused("from temp.main.v", &["does not exist"]).await;
    lake.session = clone;
    lake.expect("select count(*) from v", &["100000"]).await;
    lake.session = lake.engine.local_session();
    assert_eq!(lake.engine.temporary_bytes(), 0);
}

#[tokio::test]
async fn they_hide_stored_tables_but_not_from_stored_views() {
    let lake = Lake::new();
    lake.write_sql("a.parquet", "select 'stored' s").await;
    let setup = "create external table t location '{dir}/a.parquet'; create view kept as from t; \
                 create temp table T as select 'temporary' s; create temp view both_ as from t union all from kept";
    lake.batch(setup).await;
    lake.expect("from both_ order by s", &["stored", "temporary"])
        .await;
    lake.expect("from local.main.t", &["stored"]).await;
    lake.expect("show tables", &["both_", "kept", "T"]).await;
    lake.expect("show tables from temp", &["both_", "T"]).await;
    lake.expect("show create table t", &["CREATE TEMP TABLE T (s VARCHAR)"])
        .await;
    lake.expect(
        "select table_name from temp.information_schema.views",
        &["both_"],
    )
    .await;
    for name in ["t", "temp.t", "both_"] {
        lake.refused(
            &format!("create view w as from {name}"),
            &["stored view cannot read"],
        )
        .await;
    }
    lake.refused("alter table t rename to u", &["is temporary"])
        .await;
    lake.refused(
        "from t@options('read.batch-size' = '1')",
        &["takes no options"],
    )
    .await;
    lake.expect("drop table t; from t", &["stored"]).await;
    lake.refused(
        "insert into t values ('x')",
        &["not a temporary table", "COPY"],
    )
    .await;
    lake.refused("create table u as select 1", &["CREATE TEMP TABLE", "COPY"])
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_statement_leaves_the_table_as_it_was() {
    let lake = Lake::with_config(Config {
        memory_limit: Some(ByteSize(16 << 20)),
        ..Config::default()
    });
    lake.batch("create temp table t (n smallint); insert into t values (1)")
        .await;
    let held = lake.engine.temporary_bytes();
    lake.refused("insert into t from range(100000)", &["column n"])
        .await;
    for sql in [
        "insert into t select 1 from range(100000000)",
        "create or replace temp table t as from range(100000000)",
    ] {
        let error = lake
            .refused(sql, &["temporary tables", "--memory-limit"])
            .await;
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    }
    lake.expect("from t", &["1"]).await;
    assert_eq!(lake.engine.temporary_bytes(), held);
    lake.batch("drop table t").await;
    assert_eq!(lake.engine.temporary_bytes(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_table_keeps_its_order_and_a_query_its_rows() {
    let lake = Lake::new();
    lake.batch("create temp table t as select i, 'row number ' || i s from range(300000) t(i) order by i desc").await;
    let expected: Vec<_> = (0..300).rev().map(|n| (n * 1000).to_string()).collect();
    assert_eq!(
        lake.rows("select i from t where i % 1000 = 0").await,
        expected
    );
    lake.expect("select count(distinct s) from t", &["300000"])
        .await;

    let rows = lake.start("from t").await.unwrap();
    lake.start("insert into t from t; drop table t")
        .await
        .unwrap();
    let batches: Vec<_> = rows.try_collect().await.unwrap();
    assert_eq!(
        batches.iter().map(|it| it.num_rows()).sum::<usize>(),
        300_000
    );
}

#[tokio::test]
async fn a_few_rows_do_not_hold_on_to_the_file_they_came_from() {
    let lake = Lake::new();
    lake.write_sql(
        "a.parquet",
        "select i, md5(i::text) s from range(8000) t(i)",
    )
    .await;
    lake.batch("create temp table t as from '{dir}/a.parquet' limit 3")
        .await;
    assert!(lake.engine.temporary_bytes() < 4096);
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_change_nothing_that_is_kept_written_or_listed() {
    let lake = Lake::with_workers();
    let write = "copy (select i % 4 k, i from range(1000) t(i)) to '{dir}/in' (format parquet, partition_by k)";
    lake.batch(write).await;
    lake.batch("create temp table t as select i from '{dir}/in' where k = 1")
        .await;
    let joined = "copy (from '{dir}/in' join t using (i)) to '{dir}/out.parquet'";
    lake.expect(joined, &["250"]).await;
    lake.expect("select sum(i) from '{dir}/out.parquet'", &["124750"])
        .await;
    lake.expect(
        "select sum(num_values) from parquet_metadata('{dir}/in')",
        &["1000"],
    )
    .await;
}
