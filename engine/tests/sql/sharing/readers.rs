//! The ways out of what a reader is granted.

use std::os::unix::fs::symlink;

use parquet::file::properties::WriterProperties;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use trawl_engine::Config;
use trawl_engine::ErrorKind::{Denied, Invalid};

use super::Team;
use crate::s3::Bucket;

#[tokio::test]
async fn no_path_or_option_leads_out() {
    let Team { lake, admin, ann } = Team::new().await;
    ann.expect("from '{dir}/data', lake.db.t", &["1|3"]).await;
    admin.expect("from vault.db.pay", &["4"]).await;
    symlink(lake.path("data2"), lake.path("data/link")).unwrap();
    for relation in [
        "'{dir}/data2'",
        "'{dir}/data/../data2/0.parquet'",
        "'{dir}/data/link/0.parquet'",
        "'{dir}/data/l*/0.parquet'",
        "'{dir}/data*/0.parquet'",
        "'{dir}/vault/db/pay/0.parquet'",
        "'{dir}/lake/db/t/0.parquet'",
        "'{dir}/_home/catalog.db'",
        "read_files(['{dir}/data/0.parquet', '{dir}/data2/0.parquet'])",
        "read_files('{dir}/data/0.parquet', 's3.endpoint' => 'http://127.0.0.1')",
        "lake.db.t@options('s3.region' = '${env:HOME}')",
        "lake.db.t@options('s3.region' = '${file:{dir}/data2/0.parquet}')",
    ] {
        for verb in ["from", "describe", "explain from"] {
            ann.refused(&format!("{verb} {relation}"), Denied).await;
        }
    }
    ann.refused("set s3.endpoint = 'http://127.0.0.1'", Invalid)
        .await;
}

#[tokio::test]
async fn a_redirect_does_not_lead_out() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", server.local_addr().unwrap());
    let team = Team::with(Config::default(), &[format!("{origin}/open")]).await;
    let redirect = async {
        loop {
            let (mut socket, _) = server.accept().await.unwrap();
            let mut request = [0; 4096];
            let length = socket.read(&mut request).await.unwrap();
            assert!(!String::from_utf8_lossy(&request[..length]).contains("/closed"));
            let reply = "HTTP/1.1 302 Found\r\nlocation: /closed/a.parquet\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
            socket.write_all(reply.as_bytes()).await.unwrap();
        }
    };
    let sql = format!("from '{origin}/open/a.parquet'");
    tokio::select! {
        () = redirect => {}
        _ = team.ann.refused(&sql, Denied) => {}
    }
}

#[tokio::test]
async fn a_catalog_that_is_not_granted_is_one_that_does_not_exist() {
    let Team {
        ann, lake: _lake, ..
    } = Team::new().await;
    ann.expect("show catalogs", &["lake"]).await;
    ann.expect(
        "select * from information_schema.schemata where schema_name = 'db'",
        &["lake|db"],
    )
    .await;
    ann.expect(
        "select table_catalog, table_name from information_schema.columns",
        &["lake|t"],
    )
    .await;
    for sql in [
        "from vault.db.pay",
        "from vault.db.pey",
        "from vault.db.pay, missing.db.t",
        "describe vault.db.pay",
        "show databases from vault",
        "show tables from vault.db",
        "show create table vault.db.pay",
        "use vault.db",
        "use lake; use vault",
        "from vault.information_schema.tables",
    ] {
        let hidden = ann.refused(sql, Invalid).await.to_string();
        let absent = ann.refused(&sql.replace("vault", "absent"), Invalid).await;
        assert_eq!(hidden.replace("vault", "absent"), absent.to_string());
    }
}

#[tokio::test]
async fn a_view_lends_no_rights() {
    let Team { admin, ann, lake } = Team::new().await;
    let views = "create view lake.db.fine as from lake.db.t, '{dir}/data' d(m); \
        create view lake.db.pay as from vault.db.pay; \
        create view lake.db.bare as from '{dir}/data2'; \
        create view lake.db.who as select distinct \"user\" from system.queries";
    lake.expect(views, &[]).await;
    admin.expect("from lake.db.pay", &["4"]).await;
    ann.expect("from lake.db.fine", &["3|1"]).await;
    ann.expect("from lake.db.who", &["ann"]).await;
    ann.refused("from lake.db.pay", Invalid).await;
    ann.refused("from lake.db.bare", Denied).await;
}

#[tokio::test]
async fn a_reader_changes_nothing() {
    let Team {
        ann, lake: _lake, ..
    } = Team::new().await;
    for sql in [
        "create catalog c properties ('type' = 'files', 'warehouse' = '${env:HOME}')",
        "alter catalog lake rename to pond",
        "drop catalog if exists absent",
        "create external table lake.db.e location '{dir}/data2'",
        "create view lake.db.v as select 1",
        "create user bob password 'x'",
        "alter user ann admin",
        "drop user ann",
        "grant select on catalog vault to ann",
        "revoke select on catalog lake from ann",
        "show users",
        "show grants for bob",
        "show create catalog lake",
        "describe catalog lake",
        "from system.caches",
        "from system.threads",
    ] {
        ann.refused(sql, Denied).await;
    }
}

#[tokio::test]
async fn cached_bytes_are_no_way_out() {
    let (
        Team {
            admin,
            ann,
            lake: _lake,
        },
        bucket,
    ) = (Team::new().await, Bucket::new());
    let batch = bucket.lake.batch("select random() r from range(9)").await;
    bucket.put("w/db/t/0.parquet", &batch, WriterProperties::default());
    let (endpoint, (access, secret)) = (bucket.s3.endpoint(), bucket.s3.keys());
    let setup = format!(
        "create catalog far properties ('type' = 'files', 'warehouse' = 's3://bucket/w', 's3.endpoint' = '{endpoint}', \
         's3.region' = 'us-east-1', 's3.access-key' = '{access}', 's3.secret-key' = '{secret}'); \
         grant select on catalog far to ann"
    );
    admin.expect(&setup, &[]).await;
    assert_eq!(ann.rows("from far.db.t").await.unwrap().len(), 9);
    admin
        .expect("select sum(entries) > 0 from system.caches", &["true"])
        .await;
    admin
        .expect("revoke select on catalog far from ann", &[])
        .await;
    bucket.s3.take_requests();
    ann.refused("from far.db.t", Invalid).await;
    ann.refused(
        &format!("from '{endpoint}/bucket/w/db/t/0.parquet'"),
        Denied,
    )
    .await;
    ann.refused(&format!("from {}", bucket.files("w/db/t/", "")), Denied)
        .await;
    assert!(bucket.s3.take_requests().is_empty());
}
