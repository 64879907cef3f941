use trawl_catalog::*;
use trawl_options::{Level, ReaderOverrides, StoreKey};

use crate::lake::*;

#[tokio::test]
async fn selectors_and_write_settings_are_refused_with_the_reason_in_any_case() {
    let lake = Lake::new().await;
    let before = lake.current().await;
    for (key, reason) in [
        ("branch", "another state"),
        ("scan.snapshot-id", "another state"),
        ("scan.tag-name", "another state"),
        ("scan.timestamp-millis", "another state"),
        ("incremental-between", "another state"),
        ("path", "other files"),
        ("write-buffer-size", "affects writes"),
        ("snapshot.time-retained", "affects writes"),
        ("bucket", "affects writes"),
    ] {
        let property = format!("table-option.{key}");
        for spelling in [property.clone(), property.to_uppercase()] {
            let change = [("table-option.read.batch-size", "64"), (&spelling, SECRET)];
            let outcome = lake.set(&change).await;
            refused(outcome.clone(), &property);
            refused(outcome, reason);
        }
        refused(
            lake.external("lake.db.e", "/e", &[(key, "${env:X}")]).await,
            reason,
        );
    }
    assert_eq!(lake.current().await, before);
}

#[tokio::test]
async fn a_bad_property_is_named_with_what_would_be_right() {
    let lake = Lake::new().await;
    for (key, value, words) in [
        ("s3.secrte-key", SECRET, "did you mean 's3.secret-key'"),
        ("WareHous", "/w", "did you mean 'warehouse'"),
        (
            "read.batch-size",
            "1",
            "did you mean 'table-option.read.batch-size'",
        ),
        (
            "table-option.read.batchsize",
            "1",
            "did you mean 'read.batch-size'",
        ),
        (
            "table-option.s3.secret-key",
            SECRET,
            "write it as 's3.secret-key'",
        ),
        ("table-option.read.batch-size", SECRET, "1..65536"),
        (
            "table-option.file-reader-async-threshold",
            "2 GB",
            "1 MB..1 GB",
        ),
        (
            "table-option.scan.manifest.parallelism",
            "1",
            "cannot be set at the catalog level",
        ),
        ("table-option.", "1", "known keys"),
        ("", "1", "known keys"),
        (SECRET, "s3.secret-key", "unknown property '***'"),
        ("type", SECRET, "must be one of: files"),
        ("type", "${env:TYPE}", "must be one of: files"),
        ("test-connection", SECRET, "true, false"),
        ("s3.endpoint", SECRET, "an http:// or https:// URL"),
        ("s3.secret-key", SECRET, "needs 's3.access-key'"),
        ("s3.session-token", SECRET, "needs 's3.access-key'"),
        ("s3.secret-key", "***", "give the real one"),
        ("s3.endpoint", "https://***@host", "give the real one"),
        ("s3.region", "${vault:x}", "${env:NAME} or ${file:PATH}"),
        ("s3.region", "eu-${env:X}", "as the whole value"),
        ("s3.region", "${env:X", "as the whole value"),
        ("s3.region", "${env:}", "as the whole value"),
        ("warehouse", " ", "a path or a URL"),
        ("warehouse", "~/lake", "in full"),
    ] {
        assert_eq!(
            refused(lake.set(&[(key, value)]).await, words),
            ErrorKind::Invalid
        );
    }
    refused(lake.set(&[("s0", "a"), ("S0", "b")]).await, "given twice");
    refused(
        lake.unset("s3.secrte-key").await,
        "did you mean 's3.secret-key'",
    );
    refused(lake.unset("TYPE").await, "must be one of: files");
    assert_eq!(lake.current().await.version, 1);
    lake.unset("S3.Region").await.unwrap();
}

#[tokio::test]
async fn a_bad_table_option_is_named_with_what_would_be_right() {
    let lake = Lake::new().await;
    for (key, value, words) in [
        ("read.batchsize", "1", "did you mean 'read.batch-size'"),
        ("read.batch-size", "0", "1..65536"),
        ("secret-key", SECRET, "did you mean 's3.secret-key'"),
        ("s3.secrte-key", "${env:X}", "did you mean 's3.secret-key'"),
        ("s3.secret-key", SECRET, "needs 's3.access-key'"),
        ("query.timeout", "1s", "its levels are: session"),
    ] {
        refused(
            lake.external("lake.db.e", "/e", &[(key, value)]).await,
            words,
        );
    }
    refused(lake.external("lake.db.e", "", &[]).await, "LOCATION");
}

#[tokio::test]
async fn reader_options_come_from_the_relation_then_the_catalog_then_the_table() {
    let lake = Lake::new().await;
    let mut relation = ReaderOverrides::new(Level::Relation);
    let expect = async |table: &str, relation: &ReaderOverrides, value: &str| {
        let options = lake
            .table(table)
            .await
            .unwrap()
            .options(relation)
            .to_string();
        assert!(
            options.starts_with(&format!("read.batch-size={value}")),
            "{options}"
        );
    };
    (lake
        .external("lake.db.e", "/e", &[("Read.Batch-Size", "10")])
        .await)
        .unwrap();
    expect("lake.db.t", &relation, "8192 (default)").await;
    expect("lake.db.e", &relation, "10 (table)").await;
    lake.set(&[("table-option.read.batch-size", "20")])
        .await
        .unwrap();
    expect("lake.db.e", &relation, "20 (catalog)").await;
    lake.unset("Table-Option.READ.batch-size").await.unwrap();
    expect("lake.db.e", &relation, "10 (table)").await;
    relation.set("read.batch-size", "30").unwrap();
    expect("lake.db.e", &relation, "30 (relation)").await;
}

#[tokio::test]
async fn another_engines_options_can_only_tune_and_bad_ones_are_warnings() {
    let lake = Lake::new().await;
    let stored = "read.batch-size=1000000\nfile-reader-async-threshold=2 MB\n\
                  s3.endpoint=http://elsewhere\nbucket=4";
    std::fs::write(lake.path("warehouse/db/t/options"), stored).unwrap();
    let table = lake.table("lake.db.t").await.unwrap();
    let options = table.options(&ReaderOverrides::new(Level::Relation));
    assert_eq!(
        (options.batch_size(), options.async_threshold_bytes()),
        (8192, 2 << 20)
    );
    assert!(table.store.is_empty());
    assert!(matches!(&table.warnings[..], [only] if only.contains("'read.batch-size'")));
}

#[tokio::test]
async fn an_external_table_uses_its_own_credentials_or_else_the_catalogs() {
    let lake = Lake::new().await;
    lake.set(&keys("catalog's")).await.unwrap();
    let elsewhere = [("s3.endpoint", "http://elsewhere")];
    lake.external("lake.db.plain", "s3://b/e", &[])
        .await
        .unwrap();
    lake.external("lake.db.own", "s3://b/e", &keys("table's"))
        .await
        .unwrap();
    lake.external("lake.db.far", "s3://b/e", &elsewhere)
        .await
        .unwrap();
    assert_eq!(
        secret_key(&lake.table("lake.db.plain").await.unwrap()),
        "catalog's"
    );
    assert_eq!(
        secret_key(&lake.table("lake.db.own").await.unwrap()),
        "table's"
    );
    assert!(
        lake.table("lake.db.far")
            .await
            .unwrap()
            .store
            .get(StoreKey::S3SecretKey)
            .is_none()
    );
}

#[tokio::test]
async fn relative_paths_are_fixed_when_they_are_stored() {
    let lake = Lake::new().await;
    let here = std::env::current_dir().unwrap().display().to_string();
    let relative = [
        ("warehouse", "w"),
        ("s0", "${FILE:key}"),
        ("test-connection", "false"),
    ];
    lake.external("local.main.e", "./data/*.parquet", &[])
        .await
        .unwrap();
    lake.set(&relative).await.unwrap();
    let stored = lake.current().await.properties;
    assert_eq!(stored.expose("warehouse").unwrap(), format!("{here}/w"));
    assert_eq!(
        stored.expose("s0").unwrap(),
        format!("${{file:{here}/key}}")
    );
    let table = lake.table("local.main.e").await.unwrap();
    assert_eq!(table.location.expose(), format!("{here}/data/*.parquet"));
}
