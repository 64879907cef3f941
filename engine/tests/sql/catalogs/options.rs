use std::collections::BTreeMap;

use futures::TryStreamExt;

use super::{batch_sizes, lake};
use crate::harness::lines;

#[tokio::test]
async fn two_aliases_of_one_table_give_batches_of_their_own_sizes() {
    let lake = lake().await;
    let sql = "select 'a', id from lake.db.t@options('read.batch-size' = '7') a \
               union all select 'b', id from lake.db.t@options('read.batch-size' = '40') b";
    let batches: Vec<_> = lake.start(sql).await.unwrap().try_collect().await.unwrap();
    let mut sizes = BTreeMap::<_, Vec<_>>::new();
    for batch in &batches {
        let alias = lines(batch)[0][..1].to_owned();
        sizes.entry(alias).or_default().push(batch.num_rows());
    }
    assert_eq!(sizes["a"], [vec![7; 14], vec![2]].concat());
    assert_eq!(sizes["b"], [40, 40, 20]);
}

#[tokio::test]
async fn a_relation_wins_over_its_catalog_which_wins_over_the_table() {
    let lake = lake().await;
    assert_eq!(
        batch_sizes(&lake, "from lake.db.t").await,
        ["8192 (default)"]
    );
    for (change, size) in [
        (
            "create external table lake.db.e location '{dir}/warehouse/db/t' options ('read.batch-size' = '10')",
            "10 (table)",
        ),
        (
            "alter catalog lake set properties ('table-option.read.batch-size' = '20')",
            "20 (catalog)",
        ),
        (
            "alter catalog lake unset properties ('table-option.read.batch-size')",
            "10 (table)",
        ),
    ] {
        lake.expect(change, &[]).await;
        assert_eq!(
            batch_sizes(&lake, "from lake.db.e@options('read.batch-size' = '30')").await,
            ["30 (relation)"]
        );
        assert_eq!(batch_sizes(&lake, "from lake.db.e").await, [size]);
    }
}

#[tokio::test]
async fn options_may_stand_wherever_a_table_does() {
    let lake = lake().await;
    let three = "@options('read.batch-size' = '3')";
    let views = format!(
        "use lake.db; create view plain as from t; create view tuned as from t{three}; \
         create view overruled as from t@options('read.batch-size' = '9')"
    );
    lake.expect(&views, &[]).await;
    for sql in [
        "select t.id from t@@",
        r#"from "lake"."db"."T"@@ as x(n)"#,
        "from range(1) r(id) join t @ OPTIONS ('READ.BATCH-SIZE' => 3) using (id)",
        "select * from range(3) r(n) where n in (select id from db.t@@)",
        "select (select sum(id) from t@@)",
        "with c as (from t@@) from c",
        "from '{dir}/warehouse/db/t'@@",
        "from plain@@",
        "from tuned",
        "from overruled@@ v",
    ] {
        assert_eq!(
            batch_sizes(&lake, &sql.replace("@@", three)).await,
            ["3 (relation)"],
            "{sql}"
        );
    }
    let both = format!("from plain{three} a join plain b using (id)");
    assert_eq!(
        batch_sizes(&lake, &both).await,
        ["3 (relation)", "8192 (default)"]
    );
}

#[tokio::test]
async fn an_option_that_cannot_apply_is_refused() {
    let lake = lake().await;
    lake.expect("use lake.db; create view v as from t", &[])
        .await;
    for (sql, words) in [
        (
            "from t@options('read.batch-size' = '0')",
            &["read.batch-size", "1..65536"][..],
        ),
        (
            "from t@options('read.batchsize' = '1')",
            &["'read.batch-size' (1..65536)"],
        ),
        ("from t@options('read.batch-size')", &["'key' = 'value'"]),
        (
            "from t@options('s3.region' = 'a', 'S3.Region' = 'b')",
            &["twice"],
        ),
        (
            "with c as (from t) from c@options('read.batch-size' = '1')",
            &["CTE"],
        ),
        (
            "select id@options('read.batch-size' = '1') from t",
            &["in FROM"],
        ),
        ("from t x@options('s3.region' = 'a')", &["its alias"]),
        ("from v@options('s3.region' = 'a')", &["is a view"]),
        (
            "from system.options@options('read.batch-size' = '1')",
            &["no options"],
        ),
    ] {
        lake.refused(sql, words).await;
    }
}

#[tokio::test]
async fn system_options_lists_ranges_defaults_and_levels() {
    let lake = lake().await;
    lake.expect(
        "select key, range, default, levels from system.options where key like '%a%-size' or key like 'scan.m%'",
        &["read.batch-size|1..65536|8192|table, catalog, relation", "scan.manifest.parallelism|1..cores|cores|table, relation"],
    )
    .await;
    assert_eq!(
        lake.rows("from SYSTEM.Options").await.len(),
        trawl_options::declarations().count()
    );
    lake.expect(
        "show tables from system",
        &[
            "attempts",
            "caches",
            "options",
            "queries",
            "resources",
            "threads",
            "workers",
        ],
    )
    .await;
    lake.refused(
        "from system.option",
        &["system has: attempts, caches, options"],
    )
    .await;
}
