//! Which credentials a REST catalog's tables are read with, and which places they may lead to.

use serde_json::{Value, json};
use trawl_engine::{ErrorKind, Grant};
use trawl_scanner::testing::S3Server;

use super::mock::Mock;
use super::{COUNT, loaded, metadata, on_disk, start};
use crate::harness::{Lake, files_under};

fn in_bucket(s3: &S3Server, metadata: &Value) -> Value {
    s3.put("t/metadata/v1.metadata.json", metadata.to_string());
    loaded(metadata)
}

fn keys(access: &str, secret: &str) -> Value {
    json!({"s3.access-key-id": access, "s3.secret-access-key": secret})
}

fn place(s3: &S3Server) -> Value {
    json!({"s3.endpoint": s3.endpoint(), "client.region": "us-east-1"})
}

fn serve(lake: &mut Lake) {
    let (allow, home) = (
        [lake.path("allowed").display().to_string()],
        [lake.path("_home")],
    );
    lake.session = lake
        .engine
        .server_session(Grant::prefixes(&allow, &home).unwrap());
}

#[tokio::test]
async fn the_nearest_vended_keys_are_used_unless_the_catalog_has_its_own() {
    let ((lake, mock), s3) = (start().await, S3Server::start());
    let ((access, secret), wrong) = (s3.keys(), keys("wrong", "wrong"));
    let mut table = in_bucket(&s3, &metadata("s3://bucket/t", "id"));
    mock.state().config = json!({"defaults": place(&s3), "overrides": wrong});
    lake.expect(&mock.create(""), &[]).await;
    table["config"] = keys(access, secret);
    mock.add(&["db"], "t", table.clone());
    lake.expect(COUNT, &["0"]).await;
    assert!(mock.state().requests.pop().unwrap().1);

    table["config"] = wrong.clone();
    table["storage-credentials"] = json!([
        {"prefix": "s3", "config": wrong},
        {"prefix": "s3://bucket/t", "config": keys(access, secret)},
        {"prefix": "s3://bucket/t/elsewhere", "config": wrong},
    ]);
    mock.add(&["db"], "t", table.clone());
    lake.expect(COUNT, &["0"]).await;
    for sql in ["explain analyze from c.db.t", "show create table c.db.t"] {
        assert!(!lake.rows(sql).await.concat().contains(secret), "{sql}");
    }

    table["storage-credentials"] = json!([]);
    mock.add(&["db"], "t", table);
    assert_eq!(lake.refused(COUNT, &[]).await.kind(), ErrorKind::Denied);
    let own = format!(", 's3.access-key' = '{access}', 's3.secret-key' = '{secret}'");
    lake.expect(&format!("{}; {COUNT}", mock.create(&own)), &["0"])
        .await;
    assert!(!mock.state().requests.pop().unwrap().1);
}

#[tokio::test]
async fn workers_read_any_state_of_a_table_with_the_vended_keys() {
    let (lake, mock, s3) = (Lake::with_workers(), Mock::start().await, S3Server::start());
    let (access, secret) = s3.keys();
    let fixture = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../fixtures/iceberg/db/evolved"
    );
    for (path, bytes) in files_under(fixture) {
        s3.put(&format!("db/evolved/{path}"), &bytes);
        if path.ends_with(".metadata.json") {
            let table = json!({
                "metadata-location": format!("s3://bucket/db/evolved/{path}"), "config": place(&s3),
                "metadata": serde_json::from_slice::<Value>(&bytes).unwrap(),
                "storage-credentials": [{"prefix": "s3://bucket/db", "config": keys(access, secret)}],
            });
            mock.add(&["db"], "t", table);
        }
    }
    let both = "select id, now.a, old.a from c.db.t@options('allow-moved-paths' = true) now \
                left join c.db.t@options('allow-moved-paths' = true, 'scan.tag-name' = 'first') old \
                using (id) order by id";
    let rows = ["1|21|11", "2|NULL|NULL", "3|1099511627776|NULL"];
    lake.expect(&format!("{}; {both}", mock.create("")), &rows)
        .await;
}

#[tokio::test]
async fn an_endpoint_that_the_server_names_gets_no_credentials_of_the_process() {
    let ((lake, mock), s3, named) = (start().await, S3Server::start(), S3Server::start());
    let mut table = in_bucket(&s3, &metadata("s3://bucket/t", "id"));
    table["config"] = place(&named);
    table["config"]["s3.access-key-id"] = json!("half of a pair");
    mock.add(&["db"], "t", table.clone());
    lake.expect(&mock.create(""), &[]).await;
    lake.refused(COUNT, &["as s3.credentials asks"]).await;
    let requests = named.take_requests();
    assert!(!requests.is_empty() && requests.iter().all(|it| it.signed.is_none()));

    let (access, secret) = s3.keys();
    table["storage-credentials"] = json!([{"prefix": "s3", "config": keys(access, secret)}]);
    mock.add(&["db"], "t", table);
    let own = mock.create(&format!(", 's3.endpoint' = '{}'", s3.endpoint()));
    lake.expect(&format!("{own}; {COUNT}"), &["0"]).await;
    assert_eq!(named.take_requests(), []);
}

#[tokio::test]
async fn on_a_server_only_the_admin_opens_local_folders_to_a_catalog() {
    let ((mut lake, mock), web) = (start().await, Mock::start().await);
    let dir = lake.path("").display().to_string();
    mock.add(&["db"], "allowed", on_disk(&lake, "allowed/t", "id"));
    mock.add(&["db"], "outside", on_disk(&lake, "outside", "id"));
    mock.add(&["db"], "home", on_disk(&lake, "_home/t", "id"));
    for (name, location) in [
        ("url", format!("file://{dir}outside")),
        ("hadoop", format!("file:{dir}outside")),
        ("climbing", format!("{dir}warehouse/../outside")),
        ("disguised", format!("{dir}x://../outside")),
        ("web", web.url.clone()),
    ] {
        mock.add(&["db"], name, loaded(&metadata(&location, "id")));
    }
    serve(&mut lake);
    let refused = async |lake: &Lake, names: &[&str]| {
        for name in names {
            let error = lake.refused(&format!("from c.db.{name}"), &[]).await;
            assert_eq!(error.kind(), ErrorKind::Denied, "{name}: {error}");
        }
    };
    let never = [
        "outside",
        "home",
        "url",
        "hadoop",
        "climbing",
        "disguised",
        "web",
    ];
    lake.expect(&format!("{}; from c.db.allowed", mock.create("")), &[])
        .await;
    refused(&lake, &[&never[..], &["t"]].concat()).await;
    let create = mock.create(", 'warehouse' = '{dir}/warehouse'");
    lake.expect(&format!("{create}; {COUNT}"), &["0"]).await;
    refused(&lake, &never).await;
    lake.expect(&mock.create(", 'warehouse' = '{dir}'"), &[])
        .await;
    refused(&lake, &["home"]).await;
    assert!(web.state().requests.is_empty());
}

#[tokio::test]
async fn on_a_server_a_table_in_a_bucket_leads_nowhere_but_to_its_own_folders() {
    let ((mut lake, mock), s3) = (start().await, S3Server::start());
    let (access, secret) = s3.keys();
    mock.state().config = json!({"defaults": place(&s3), "overrides": keys(access, secret)});
    serve(&mut lake);
    lake.expect(&mock.create(""), &[]).await;
    let local = lake.path("warehouse/list.avro").display().to_string();
    for (list, folder, is_granted) in [
        ("s3://bucket/t/list.avro", "", true),
        ("s3://bucket/t2/list.avro", "", false),
        ("s3://bucket/t2/list.avro", "s3://bucket/t2", true),
        (&local, "/", false),
    ] {
        let mut table = metadata("s3://bucket/t", "id");
        table["properties"] = json!({"write.metadata.path": folder});
        table["current-snapshot-id"] = json!(1);
        table["snapshots"] = json!([{
            "snapshot-id": 1, "sequence-number": 1, "timestamp-ms": 0, "manifest-list": list,
            "summary": {"operation": "append"},
        }]);
        mock.add(&["db"], "t", in_bucket(&s3, &table));
        let cause = if is_granted { "missing" } else { "not allowed" };
        lake.refused("from c.db.t", &["list.avro", cause]).await;
    }
    lake.refused("from 's3://bucket/t/'", &["not allowed"])
        .await;
    let redirected = format!("from c.db.t@options('s3.endpoint' = '{}')", mock.url);
    lake.refused(&redirected, &["not allowed on a server"])
        .await;
}
