use std::os::unix::fs::symlink;

use trawl_engine::{ErrorKind, Grant};

use super::lake;
use crate::harness::Lake;

/// Makes the session a server's, which may read the bare paths under `allowed`.
fn serve(lake: &mut Lake) {
    let allow = [lake.path("allowed").to_str().unwrap().to_owned()];
    let grant = Grant::prefixes(&allow, &[lake.engine.home().path().to_owned()]);
    lake.session = lake.engine.server_session(grant.unwrap());
}

#[tokio::test]
async fn a_server_reads_a_catalogs_tables_but_no_more_bare_paths_for_that() {
    let mut lake = lake().await;
    lake.write_sql("allowed/0.parquet", "select 1::bigint m")
        .await;
    lake.write_sql("_home/0.parquet", "select 1 n").await;
    let sql = "create view bare as from '{dir}/warehouse/Other/u'; \
               create view keyed as from read_files('{dir}/allowed', 's3.region' => 'r')";
    lake.expect(sql, &[]).await;
    serve(&mut lake);
    lake.expect("from lake.other.u, '{dir}/allowed'", &["7|1"])
        .await;
    lake.expect(
        "create external table e location '{dir}/warehouse/Other/*/*.parquet'; from e",
        &["7"],
    )
    .await;
    for sql in [
        "from lake.other.u, '{dir}/warehouse/Other/u'",
        "from bare",
        "from e, bare",
        "from keyed",
        "from lake.other.u@options('s3.endpoint' = 'http://127.0.0.1')",
        "from lake.other.u@options('s3.region' = '${env:HOME}')",
        "create external table home location '{dir}/_home'; from home",
        "create catalog home properties ('type' = 'files', 'warehouse' = '{dir}/_home')",
    ] {
        assert_eq!(
            lake.refused(sql, &[]).await.kind(),
            ErrorKind::Denied,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn a_server_follows_no_link_out_of_a_warehouse() {
    let mut lake = lake().await;
    lake.write_sql("outside/0.parquet", "select 1::bigint n")
        .await;
    symlink(lake.path("outside"), lake.path("warehouse/db/link")).unwrap();
    symlink(
        lake.path("outside/0.parquet"),
        lake.path("warehouse/Other/u/1.parquet"),
    )
    .unwrap();
    serve(&mut lake);
    lake.expect("show tables from lake.db", &["Small", "t"])
        .await;
    for sql in ["from lake.db.link", "from lake.other.u"] {
        assert_eq!(
            lake.refused(sql, &[]).await.kind(),
            ErrorKind::Denied,
            "{sql}"
        );
    }
}
