//! Catalogs on GCS and Azure, whose credentials only the server holds.

use trawl_scanner::testing::{CloudServer, Dialect};

use super::{Cluster, assert_fails, file};

#[tokio::test]
async fn workers_read_gcs_and_azure_with_a_catalogs_credentials_and_never_show_them() {
    let cluster = Cluster::new();
    let path = cluster.site.sandbox.path("secret");
    for (name, dialect, key, [secret, sent]) in [
        ("gcs", Dialect::Gcs, "token", ["hunter2", "Bearer hunter2"]),
        (
            "azure",
            Dialect::Azure,
            "token",
            ["hunter2", "Bearer hunter2"],
        ),
        (
            "azure",
            Dialect::DataLake,
            "sas-token",
            ["sv=1&sig=hunter2", "sig=hunter2"],
        ),
    ] {
        let store = CloudServer::start(dialect);
        store.accept(sent);
        (0..2).for_each(|n| store.put(&format!("w/db/t/{n}.parquet"), file(n, 1 << 20)));
        std::fs::write(&path, secret).unwrap();
        let warehouse = format!("{}w", store.root());
        let create = format!(
            "create catalog lake properties ('type' = 'files', 'warehouse' = '{warehouse}', \
             '{name}.endpoint' = '{}', '{name}.{key}' = '${{file:{}}}')",
            store.endpoint(),
            path.display(),
        );
        cluster.rows(&create).await;
        let sql = "select sum(id) from lake.db.t";
        assert!(cluster.spreads(sql).await);
        assert_eq!(cluster.rows(sql).await, ["9799930000"]);
        // The server lends a bare path neither the catalog's account nor its location.
        let refusal = match dialect {
            Dialect::Azure => "no Azure account",
            _ => "not allowed",
        };
        assert_fails(
            cluster.try_rows(&format!("from '{warehouse}/db/t'")).await,
            refusal,
        );
        store.accept("other");
        assert_fails(cluster.try_rows(sql).await, &format!("{name}.{key}"));

        let mut shown = cluster.rows("show create catalog lake").await;
        assert!(shown[0].contains(&warehouse), "{shown:?}");
        shown.extend(cluster.rows("select sql, error from system.queries").await);
        assert!(!shown.concat().contains("hunter2"), "{shown:?}");
        cluster.rows("drop catalog lake").await;
    }
    let attempts = cluster
        .rows("select max(attempt) from system.queries")
        .await;
    assert_eq!(attempts, ["0"]);
}
