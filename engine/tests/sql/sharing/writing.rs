//! Who may write files, and what temporary objects a reader may have.

use trawl_engine::ErrorKind::{Denied, OutOfMemory};

use super::Team;

#[tokio::test]
async fn only_an_admin_may_copy_and_only_under_an_allowed_prefix() {
    let Team { lake, admin, ann } = Team::new().await;
    ann.refused("copy (select 1) to '{dir}/data/a.csv'", Denied)
        .await;
    std::os::unix::fs::symlink(lake.path("data2"), lake.path("data/link")).unwrap();
    for target in [
        "'{dir}/data2/a.csv'",
        "'{dir}/data/../data2/a.csv'",
        "'{dir}/data/link/a.csv'",
        "'{dir}/lake/db/t/' (append)",
        "'{dir}/data/a.csv' ('s3.region' = 'us-east-1')",
    ] {
        admin
            .refused(&format!("copy lake.db.t to {target}"), Denied)
            .await;
    }
    assert!(!lake.path("data/a.csv").exists() && !lake.path("data2/a.csv").exists());
    admin
        .expect("copy vault.db.pay to '{dir}/data/pay.parquet'", &["1"])
        .await;
    admin
        .expect(
            "copy vault.db.pay to '{dir}/data/pay/' (format parquet)",
            &["1"],
        )
        .await;
    ann.expect("from '{dir}/data/pay'", &["4"]).await;
}

#[tokio::test]
async fn a_readers_temporary_objects_are_their_own_and_lend_no_rights() {
    let Team { admin, ann, .. } = &Team::new().await;
    let script = "drop table if exists t; create temp table t as from lake.db.t; insert into t values (5); \
                  create temp view v as from t union all from lake.db.t; select sum(n) from v";
    ann.expect(script, &["11"]).await;
    ann.expect("show tables", &["t", "v"]).await;
    admin.expect("show tables", &[]).await;
    for source in [
        "vault.db.pay",
        "'{dir}/data2'",
        "list_files('{dir}/data2')",
        "glob('{dir}/*')",
        "parquet_schema('{dir}/data2')",
    ] {
        ann.rows(&format!("create temp view w as from {source}"))
            .await
            .unwrap_err();
    }
    admin
        .expect("revoke select on catalog lake from ann", &[])
        .await;
    ann.rows("from v").await.unwrap_err();
    ann.expect("drop view v; select count(*) from t", &["2"])
        .await;
}

#[tokio::test]
async fn a_readers_tables_in_all_their_sessions_share_their_memory_limit() {
    let team = Team::new().await;
    team.admin
        .expect("set query.memory-limit = '16 MB'", &[])
        .await;
    let create = "create temp table t as from range(1300000)";
    let first = team.sign_in("ann", "CANARY").await.unwrap();
    let second = team.sign_in("ann", "CANARY").await.unwrap();
    first.expect(create, &[]).await;
    let error = second.refused(create, OutOfMemory).await;
    assert!(error.to_string().contains("query.memory-limit"), "{error}");
    drop(first);
    second.expect(create, &[]).await;
}
