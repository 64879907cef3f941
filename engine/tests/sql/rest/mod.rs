//! `iceberg-rest` catalogs: their names, signing in, and failures.

mod mock;
mod storage;

use serde_json::{Value, json};
use trawl_engine::ErrorKind;

use self::mock::{CLIENT, Mock, refusal};
use crate::harness::Lake;

/// The metadata of a table at `location`, with no rows and the one column `column`.
fn metadata(location: &str, column: &str) -> Value {
    json!({
        "format-version": 2, "table-uuid": "80a083e8-7026-4e79-81be-64bd76c43a11", "location": location,
        "last-sequence-number": 0, "last-updated-ms": 0, "last-column-id": 1, "last-partition-id": 999,
        "current-schema-id": 0, "default-spec-id": 0, "partition-specs": [{"spec-id": 0, "fields": []}],
        "schemas": [{"type": "struct", "schema-id": 0, "fields": [
            {"id": 1, "name": column, "required": false, "type": "long"},
        ]}],
    })
}

/// What loading a table gives, whose metadata is `<location>/metadata/v1.metadata.json`.
fn loaded(metadata: &Value) -> Value {
    let file = format!(
        "{}/metadata/v1.metadata.json",
        metadata["location"].as_str().unwrap()
    );
    json!({"metadata-location": file, "metadata": metadata})
}

fn on_disk(lake: &Lake, folder: &str, column: &str) -> Value {
    let (folder, file) = (lake.path(folder), "metadata/v1.metadata.json");
    let metadata = metadata(folder.to_str().unwrap(), column);
    std::fs::create_dir_all(folder.join("metadata")).unwrap();
    std::fs::write(folder.join(file), metadata.to_string()).unwrap();
    loaded(&metadata)
}

/// With the table `db.t`.
async fn start() -> (Lake, Mock) {
    let (lake, mock) = (Lake::new(), Mock::start().await);
    mock.add(&["db"], "t", on_disk(&lake, "warehouse/t", "id"));
    (lake, mock)
}

const COUNT: &str = "select count(*) from c.db.t";

#[tokio::test]
async fn every_page_and_every_level_is_listed() {
    let (lake, mock) = start().await;
    for (namespace, name, column) in [
        (&["db"][..], "Orders", "a"),
        (&["db"], "a b+地区", "b"),
        (&["db", "eu", "fr"], "t", "c"),
        (&["v1.2", "old"], "t", "d"),
    ] {
        mock.add(namespace, name, on_disk(&lake, column, column));
    }
    lake.expect(&mock.create(""), &[]).await;
    let databases = ["db", "db.eu", "db.eu.fr", "v1.2", "v1.2.old"];
    lake.expect("show databases from c", &databases).await;
    lake.expect("show tables from c.DB", &["a b+地区", "Orders", "t"])
        .await;
    lake.expect("show tables from c.\"db.eu\"", &[]).await;
    assert_eq!(lake.columns("from c.db.orders").await, ["a"]);
    assert!(lake.rows("describe c.\"db.eu.fr\".t").await[0].starts_with("c|BIGINT"));
    lake.expect(
        "select table_schema, table_name, column_name from c.information_schema.columns order by 3",
        &[
            "db|Orders|a",
            "db|a b+地区|b",
            "db.eu.fr|t|c",
            "v1.2.old|t|d",
            "db|t|id",
        ],
    )
    .await;
    lake.refused("from c.db.ordres", &["does not exist", "Orders"])
        .await;
    lake.refused("show tables from c.nowhere", &["does not exist"])
        .await;
}

#[tokio::test]
async fn the_prefix_is_an_override_then_the_catalogs_then_a_default() {
    let (lake, mock) = start().await;
    let elsewhere = Mock::start().await;
    let (default, moved) = (
        json!({"prefix": "default"}),
        json!({"prefix": "a%7Cb/c", "uri": elsewhere.url}),
    );
    for (overrides, own, prefix) in [
        (json!({}), "", "default/"),
        (json!({}), ", 'prefix' = 'own'", "own/"),
        (moved, ", 'prefix' = 'own'", "a%7Cb/c/"),
    ] {
        mock.state().config = json!({"defaults": default, "overrides": overrides});
        mock.state().prefix = prefix.into();
        lake.expect(
            &mock.create(&format!(", 'warehouse' = 'my lake'{own}")),
            &[],
        )
        .await;
        mock.state().requests.clear();
        lake.expect("select count(*) from c.db.t a, c.db.t b", &["0"])
            .await;
        let asked: Vec<_> = mock.state().requests.drain(..).map(|it| it.0).collect();
        let load = format!("/v1/{prefix}namespaces/db/tables/t?snapshots=refs");
        assert_eq!(asked, ["/v1/config?warehouse=my+lake", &load]);
    }
    assert!(elsewhere.state().requests.is_empty());
}

#[tokio::test]
async fn a_token_is_kept_until_it_expires_or_is_refused() {
    let (lake, mock) = start().await;
    let more = format!(
        ", 'credential' = '{CLIENT}', 'scope' = 'all', 'oauth2-server-uri' = '{}/idp/tokens'",
        mock.url
    );
    lake.expect(&mock.create(&more), &[]).await;
    lake.expect(COUNT, &["0"]).await;
    assert_eq!(mock.state().requests[0].0, "/idp/tokens");
    assert_eq!(mock.state().token.as_deref(), Some("issued-1-for-all"));

    mock.state().token = Some("another".into());
    lake.expect(COUNT, &["0"]).await;
    assert_eq!(mock.state().tokens_issued, 2);

    // Then each of a query's two requests needs its own.
    mock.state().token_seconds = 0;
    mock.state().scripted.push_back(refusal(419, "expired"));
    lake.expect(COUNT, &["0"]).await;
    assert_eq!(mock.state().tokens_issued, 4);
}

#[tokio::test]
async fn a_token_in_a_file_is_read_for_each_query() {
    let (lake, mock) = start().await;
    mock.state().token = Some("first-token".into());
    lake.refused(&mock.create(""), &["401", "set 'token' or 'credential'"])
        .await;
    std::fs::write(lake.path("token"), "first-token\n").unwrap();
    lake.expect(&mock.create(", 'token' = '${file:{dir}/token}'"), &[])
        .await;
    mock.state().token = Some("second-token".into());
    let error = lake
        .refused(COUNT, &["catalog c", "'Bearer ***' is not valid"])
        .await;
    assert_eq!(error.kind(), ErrorKind::Denied);
    std::fs::write(lake.path("token"), "second-token").unwrap();
    lake.expect(COUNT, &["0"]).await;
}

#[tokio::test]
async fn no_secret_is_shown_even_if_the_server_echoes_it() {
    let (lake, mock) = start().await;
    let wrong = mock.create(", 'credential' = 'the-client:wrong-s3cr3t'");
    let mut shown = vec![lake.refused(&wrong, &["invalid_client"]).await.to_string()];
    let create = mock.create(&format!(", 'credential' = '{CLIENT}'"));
    lake.expect(&create, &[]).await;
    let secret = CLIENT.split_once(':').unwrap().1;
    let echo = refusal(403, &format!("issued-1-for-catalog of {secret}\u{1b}[2J"));
    mock.state().scripted.push_back(echo);
    shown.push(
        lake.refused(COUNT, &["403: *** of *** [2J"])
            .await
            .to_string(),
    );
    mock.state()
        .scripted
        .push_back((200, json!({"defaults": "s3cr3t"})));
    shown.push(
        lake.refused(COUNT, &["not an Iceberg REST"])
            .await
            .to_string(),
    );
    for sql in [
        "show create catalog c",
        "describe catalog c",
        "explain analyze from c.db.t",
        "from system.queries",
    ] {
        shown.extend(lake.rows(sql).await);
    }
    shown.push(trawl_engine::redact(&create));
    let shown = shown.join("\n");
    assert!(
        !shown.contains("s3cr3t") && !shown.contains("issued-"),
        "{shown}"
    );
    assert!(shown.contains(&format!(
        "'credential' = '***', 'type' = 'iceberg-rest', 'uri' = '{}'",
        mock.url
    )));
}

#[tokio::test]
async fn a_passing_failure_is_tried_again_and_any_other_is_named() {
    let (lake, mock) = start().await;
    lake.expect(&mock.create(""), &[]).await;
    (mock.state().scripted).extend([refusal(503, "busy"), refusal(429, "slow down")]);
    lake.expect(COUNT, &["0"]).await;

    let config = (200, json!({}));
    let again = (200, json!({"namespaces": [], "next-page-token": "same"}));
    let table = |more: Value| {
        let mut table = on_disk(&lake, "t", "id");
        (table.as_object_mut().unwrap()).extend(more.as_object().unwrap().clone());
        vec![config.clone(), (200, table)]
    };
    let filter = json!({"required-row-filter": {"type": "is-null", "term": "id"}});
    for (sql, script, cause) in [
        (
            COUNT,
            vec![refusal(404, "no such warehouse")],
            "/v1/config: the server answered 404: no such warehouse",
        ),
        (COUNT, vec![(302, json!(null))], "redirect"),
        (
            COUNT,
            table(json!({"metadata-location": null})),
            "no metadata file",
        ),
        (
            COUNT,
            table(json!({"read-restrictions": filter})),
            "read-restrictions",
        ),
        (
            COUNT,
            table(json!({"config": {"scan-planning-mode": "server"}})),
            "scan-planning-mode",
        ),
        (
            "show databases from c",
            vec![config.clone(), again.clone(), again.clone()],
            "does not end",
        ),
        (
            "show tables from c.db",
            vec![config.clone(), again.clone(), refusal(404, "stale page")],
            "stale page",
        ),
    ] {
        mock.state().scripted = script.into();
        lake.refused(sql, &[cause]).await;
    }
}

#[tokio::test]
async fn properties_are_checked_before_anything_is_contacted() {
    let (lake, mock) = start().await;
    for (more, cause) in [
        (", 'token' = 'a', 'credential' = 'b'", "not both"),
        (", 'scope' = 'all'", "needs 'credential'"),
        (", 'tokn' = 'a'", "did you mean 'token'"),
        (
            ", 'credential' = 'b', 'oauth2-server-uri' = 'ftp://host'",
            "http:// or https://",
        ),
    ] {
        lake.refused(&mock.create(more), &[cause]).await;
    }
    let with_password = mock.create("").replace("http://", "http://me:pw@");
    lake.refused(&with_password, &["no user name or password"])
        .await;
    lake.refused(
        "create catalog c properties ('type' = 'iceberg-rest')",
        &["'uri' is required"],
    )
    .await;
    assert!(mock.state().requests.is_empty());
}
