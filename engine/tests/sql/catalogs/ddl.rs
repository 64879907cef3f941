use futures::TryStreamExt;
use trawl_engine::statements;

use super::{lake, shown};
use crate::harness::{Lake, lines};

#[tokio::test]
async fn a_warehouses_folders_are_tables_in_any_letter_case() {
    let lake = lake().await;
    lake.expect("show catalogs", &["lake", "local"]).await;
    lake.expect("show databases from lake", &["db", "Other"])
        .await;
    lake.expect("show tables from LAKE.DB", &["Small", "t"])
        .await;
    lake.expect("from LAKE.other.U", &["7"]).await;
    lake.expect(r#"select word from "lake"."db"."small""#, &["one"])
        .await;
    lake.expect(
        "describe lake.db.small",
        &["id|BIGINT|YES", "word|VARCHAR|YES"],
    )
    .await;
    lake.expect("show columns from lake.db.t", &["id|BIGINT|YES"])
        .await;
    lake.refused(
        "from lake.db.smal",
        &["lake.db.smal does not exist", "did you mean Small"],
    )
    .await;
    lake.refused("from sea.db.t", &["catalog sea does not exist"])
        .await;
    lake.refused("from a.b.c.d", &["catalog.database.table"])
        .await;
    lake.refused("from data.parquet", &["single quotes"]).await;
}

#[tokio::test]
async fn a_column_may_be_qualified_by_its_tables_name() {
    let lake = lake().await;
    let sql = "select t.id, db.t.id + 1, lake.db.small.word from lake.db.t join lake.db.small on lake.db.t.id = small.id";
    lake.expect(sql, &["1|2|one"]).await;
    assert_eq!(
        lake.columns("select (select max(id) from lake.db.t)").await,
        ["(SELECT max(id) FROM lake.db.t)"]
    );
    // The inner `t` must not be taken for the outer one.
    let sql = "create view t as select 1::bigint id; \
               select count(*) from lake.db.t where exists (select 1 from t where lake.db.t.id = 1)";
    lake.refused(sql, &["lake.db.t.id does not exist"]).await;
}

#[tokio::test]
async fn no_name_leads_out_of_the_warehouse() {
    let lake = lake().await;
    lake.write_sql("outside/0.parquet", "select 1 n").await;
    for name in [
        r#""..".outside"#,
        r#"db."../../outside""#,
        r#"db."*""#,
        r#"db."""#,
        r#"db."%2e%2e""#,
        r#"".".db"#,
    ] {
        lake.refused(&format!("from lake.{name}"), &["a name in a warehouse"])
            .await;
    }
    lake.refused(r#"show tables from lake."..""#, &["does not exist"])
        .await;
    lake.refused(r#"use lake."..""#, &["does not exist"]).await;
}

#[tokio::test]
async fn a_statement_without_catalog_names_does_not_open_the_store() {
    let lake = Lake::new();
    lake.expect("show catalogs; show tables; drop table if exists t", &[])
        .await;
    assert!(!lake.engine.home().path().exists());
    lake.write_sql("t.parquet", "select 1 n").await;
    std::fs::write(
        lake.engine.home().create().unwrap().join("catalog.db"),
        [7; 4096],
    )
    .unwrap();
    let sql = "with recursive a as (from '{dir}/t.parquet'), \
               b(n) as (from A union all select n + 1 from b where n < 3) \
               select sum(n), (select count(*) from b) from (with c as (from b) from c)";
    lake.expect(sql, &["6|3"]).await;
    lake.expect("select count(*) > 0 from system.options", &["true"])
        .await;
    lake.refused("from t", &["damaged"]).await;
}

#[tokio::test]
async fn a_cte_hides_a_table_only_within_its_reach() {
    let lake = lake().await;
    lake.expect("use lake.db", &[]).await;
    for (sql, count) in [
        ("with t as (select 1) select count(*) from t", "1"),
        ("with t as (select 1) select count(*) from db.t", "100"),
        (
            "with t as (select * from t where id < 5) select count(*) from t",
            "5",
        ),
        (
            "with a as (from t), t as (select 1) select count(*) from a",
            "100",
        ),
        (
            "select count(*) from (with t as (select 1) from t) a, t",
            "100",
        ),
        (
            "with a as (select (select 1)), t as (from t limit 2) select count(*) from t",
            "2",
        ),
    ] {
        lake.expect(sql, &[count]).await;
    }
}

#[tokio::test]
async fn use_completes_names_for_its_session_only() {
    let lake = lake().await;
    lake.expect("use lake; from other.u", &["7"]).await;
    lake.refused("show tables", &["lake.<database>"]).await;
    lake.expect("use other; from u", &["7"]).await;
    lake.expect("show tables", &["u"]).await;
    lake.refused("use lake.dbb", &["did you mean db"]).await;
    lake.refused("use sea", &["catalog or database sea"]).await;
    lake.expect("from u", &["7"]).await;
    let statement = statements("from u").next().unwrap().unwrap();
    assert!(
        lake.engine
            .local_session()
            .execute(&statement)
            .await
            .is_err()
    );
    lake.expect("use local; show databases", &["main"]).await;
}

#[tokio::test]
async fn catalogs_are_created_altered_renamed_and_dropped() {
    let lake = lake().await;
    let create = |clause: &str, folder: &str| {
        format!(
            "create catalog {clause} properties ('type' = 'files', 'warehouse' = '{{dir}}/{folder}')"
        )
    };
    lake.refused(&create("LAKE", "warehouse"), &["already exists"])
        .await;
    lake.expect(&create("if not exists lake", "nowhere"), &[])
        .await;
    lake.refused(
        &create("sea", "nowhere"),
        &["connection test", "not a folder"],
    )
    .await;
    let before = shown(&lake, "show create catalog lake").await;
    assert_eq!(
        before,
        "CREATE CATALOG lake PROPERTIES ('type' = 'files', 'warehouse' = '{dir}/warehouse')"
    );
    assert_eq!(lake.rows("describe catalog lake").await[0], "type|files");
    for (change, word) in [
        ("'warehouse' = '{dir}/nowhere'", "connection test"),
        ("'Table-Option.BRANCH' = 'b'", "another state"),
        (
            "'table-option.scan.manifest.parallelism' = 1",
            "catalog level",
        ),
    ] {
        let sql = format!(
            "alter catalog lake set properties ('table-option.read.batch-size' = 64, {change})"
        );
        lake.refused(&sql, &[word]).await;
        assert_eq!(shown(&lake, "show create catalog lake").await, before);
    }
    lake.expect("alter catalog lake rename to sea; from sea.other.u", &["7"])
        .await;
    lake.expect(
        "alter catalog if exists lake rename to x; drop catalog if exists lake",
        &[],
    )
    .await;
    lake.refused("drop catalog lake", &["does not exist"]).await;
    lake.refused("drop table sea.db.t", &["cannot be dropped"])
        .await;
    lake.expect("drop catalog sea; show catalogs", &["local"])
        .await;
    lake.expect("from '{dir}/warehouse/Other/u'", &["7"]).await;
}

#[tokio::test]
async fn external_tables_are_created_altered_renamed_and_dropped() {
    let lake = lake().await;
    let sql = "CREATE EXTERNAL TABLE local.main.e (ID DOUBLE, \"a b\" STRUCT(x INT)[]) STORED AS PARQUET \
               LOCATION '{dir}/warehouse/db/Small' OPTIONS ('read.batch-size' = '10')";
    lake.expect(sql, &[]).await;
    assert_eq!(shown(&lake, "show create table e").await, sql);
    lake.expect("from e", &["1.0|NULL"]).await;
    lake.refused("create external table e location '/x'", &["already exists"])
        .await;
    lake.expect(
        "create external table if not exists e location '/x'; select id from e",
        &["1.0"],
    )
    .await;
    lake.expect(
        "create or replace external table e location '{dir}/warehouse/Other/u'; from e",
        &["7"],
    )
    .await;
    lake.expect(
        "alter table e set options ('read.batch-size' = 5, 's3.region' = 'r')",
        &[],
    )
    .await;
    lake.refused(
        "alter table e set options ('s3.region' = 'q', 'read.batch-size' = 0)",
        &["1..65536"],
    )
    .await;
    lake.refused(
        "alter table e unset options ('s3.regoin')",
        &["'s3.region'"],
    )
    .await;
    lake.expect("alter table e unset options ('read.batch-size')", &[])
        .await;
    assert!(
        shown(&lake, "show create table e")
            .await
            .ends_with("OPTIONS ('s3.region' = 'r')")
    );
    lake.expect(
        "alter table e rename to lake.db.f; alter table lake.db.f rename to t; from lake.db.t",
        &["7"],
    )
    .await;
    lake.refused("drop view lake.db.t", &["not a view"]).await;
    lake.expect(
        "drop table lake.db.t; select count(*) from lake.db.t",
        &["100"],
    )
    .await;
    assert_eq!(
        shown(&lake, "show create table lake.other.u").await,
        "CREATE EXTERNAL TABLE lake.other.u LOCATION '{dir}/warehouse/Other/u/'"
    );
    for (rest, word) in [
        ("x (a doubel) location '/x'", "the type of a"),
        ("x (a int not null) location '/x'", "NOT NULL"),
        ("x stored as xlsx location '/x'", "xlsx"),
        ("x (a int)", "LOCATION"),
        ("system.x location '/x'", "built-in"),
    ] {
        lake.refused(&format!("create external table {rest}"), &[word])
            .await;
    }
}

#[tokio::test]
async fn a_tables_columns_come_from_all_its_files() {
    let lake = lake().await;
    lake.write_sql("warehouse/db/p/day=1/0.parquet", "select 1::bigint a")
        .await;
    lake.write_sql(
        "warehouse/db/p/day=2/0.parquet",
        "select 2::bigint a, 3::bigint b",
    )
    .await;
    lake.expect("create view v as from '{dir}/warehouse/db/p'", &[])
        .await;
    for table in ["lake.db.p", "v"] {
        lake.expect(
            &format!("select * from {table} where day = 1"),
            &["1|NULL|1"],
        )
        .await;
    }
    let sql = "create external table d (a int, day varchar) location '{dir}/warehouse/db/p'; select * from d where day = '2'";
    lake.expect(sql, &["2|2"]).await;
}

#[tokio::test]
async fn a_statement_sees_each_change_but_a_retry_keeps_what_it_bound() {
    let lake = Lake::new();
    let numbers = |count| format!("select random() as r from range({count})");
    lake.write_sql("a/0.parquet", &numbers(200_000)).await;
    lake.write_sql("b/0.parquet", &numbers(5)).await;
    let replacement = lake.batch(&numbers(200_001)).await;
    lake.expect("create external table t location '{dir}/a'", &[])
        .await;
    let statement = statements("select count(*) from t where r + 0 < 2")
        .next()
        .unwrap()
        .unwrap();

    let running = lake.session.execute(&statement).await.unwrap();
    lake.start("create or replace external table t location '{dir}/b'")
        .await
        .unwrap();
    lake.write("a/0.parquet", &replacement);
    let next = lake.session.execute(&statement).await.unwrap();
    for (rows, count) in [(running, "200001"), (next, "5")] {
        assert_eq!(
            lines(&rows.try_collect::<Vec<_>>().await.unwrap()[0]),
            [count]
        );
    }
    lake.assert_idle().await;
}
