use std::fs;

use trawl_catalog::*;

use crate::child::{self, Child};
use crate::lake::*;
use crate::store::holds;

#[tokio::test]
async fn only_safe_values_are_shown_and_no_debug_output_holds_a_secret() {
    let lake = Lake::new().await;
    let signed = format!("https://ann:{SECRET}@host/t?sig={SECRET}");
    let pairs = [
        ("s0", SECRET),
        ("s3.access-key", SECRET),
        ("s3.endpoint", &signed),
        ("s3.region", "north"),
        ("s3.secret-key", SECRET),
        ("s3.session-token", SECRET),
        ("table-option.read.batch-size", "64"),
        ("test-connection", "false"),
        ("warehouse", &signed),
    ];
    lake.set(&pairs).await.unwrap();
    let catalog = lake.current().await;
    let shown: Vec<_> = catalog.properties.shown().map(|(_, value)| value).collect();
    let url = "https://***@host/t?***";
    assert_eq!(
        shown,
        [
            "***", "***", url, "north", "***", "***", "64", "false", "files", url
        ]
    );

    lake.external("lake.db.e", &signed, &keys(SECRET))
        .await
        .unwrap();
    let sql = format!("select * from '{signed}'");
    (lake
        .catalogs
        .define(&name("lake.db.v"), view(&sql), IfExists::Fail)
        .await)
        .unwrap();
    let as_name = TableName::new(LOCAL, MAIN, &signed);
    let names = [name("lake.db.e"), name("lake.db.v"), as_name];
    let mut printed = String::new();
    for lookup in lake.catalogs.lookup(&names).await.unwrap() {
        printed += &format!("{lookup:?} {:#?}", lake.catalogs.resolve(&lookup).await);
    }
    let misplaced = Properties::new([("s3.secrte-key", SECRET), (SECRET, "x")]).unwrap();
    printed += &format!(
        "{:?} {:?}",
        Change::Set(misplaced),
        Change::Unset(vec![SECRET.into()])
    );
    assert!(printed.contains(url), "{printed}");
    assert!(
        !printed.to_lowercase().contains(&SECRET.to_lowercase()),
        "{printed}"
    );
}

#[tokio::test]
async fn a_file_reference_is_stored_as_such_and_read_at_each_use() {
    let lake = Lake::new().await;
    let reference = format!("${{file:{}}}", lake.text("key"));
    refused(
        lake.set(&keys(&reference)).await,
        "'s3.secret-key': cannot read the file",
    );
    fs::write(lake.path("key"), format!("{SECRET}\n")).unwrap();
    lake.set(&keys(&reference)).await.unwrap();
    lake.external("local.main.e", "/e", &keys(&reference))
        .await
        .unwrap();
    assert!(!holds(&lake.path("home"), SECRET));
    refused(lake.set(&[("fault", "deny")]).await, "bad key <***>");

    for key in [SECRET, "rotated", "${env:PATH}"] {
        fs::write(lake.path("key"), key).unwrap();
        assert_eq!(secret_key(&lake.table("lake.db.t").await.unwrap()), key);
        assert_eq!(secret_key(&lake.table("local.main.e").await.unwrap()), key);
    }
    for (content, words) in [
        (b"\n".to_vec(), "is empty"),
        (SECRET.repeat(3000).into_bytes(), "over 64 KB"),
        ([SECRET.as_bytes(), b"\xff"].concat(), "UTF-8"),
        (
            format!("{SECRET}\n{SECRET}").into_bytes(),
            "invalid value for 's3.secret-key'",
        ),
    ] {
        fs::write(lake.path("key"), content).unwrap();
        refused(lake.table("lake.db.t").await, words);
    }
    let folder = format!("${{file:{}}}", lake.text("warehouse"));
    refused(lake.set(&keys(&folder)).await, "not a regular file");
}

#[tokio::test]
async fn an_env_reference_is_read_by_the_process_that_uses_it() {
    if let Some((catalogs, _)) = child::role() {
        let found = catalogs.lookup(&[name("lake.db.t")]).await.unwrap();
        assert_eq!(
            secret_key(&resolve(&catalogs, &found[0]).await.unwrap()),
            SECRET
        );
        set(&catalogs, &[("test-connection", "true")])
            .await
            .unwrap();
        return child::say("done");
    }
    let lake = Lake::new().await;
    lake.set(&[("test-connection", "false")]).await.unwrap();
    lake.set(&keys("${env:CATALOG_TEST_ROLE}")).await.unwrap();
    refused(
        lake.table("lake.db.t").await,
        "CATALOG_TEST_ROLE: it is not set",
    );
    let test = "secrets::an_env_reference_is_read_by_the_process_that_uses_it";
    Child::start(test, &lake.path("home"), SECRET).finish();
    assert!(!holds(&lake.path("home"), SECRET));
}

#[tokio::test]
async fn a_location_can_be_a_reference() {
    let lake = Lake::new().await;
    let reference = format!("${{file:{}}}", lake.text("url"));
    lake.external("local.main.e", &reference, &[])
        .await
        .unwrap();
    let signed = format!("https://host/t?sig={SECRET}");
    fs::write(lake.path("url"), &signed).unwrap();
    assert_eq!(
        lake.table("local.main.e").await.unwrap().location.expose(),
        signed
    );
    fs::write(lake.path("url"), SECRET).unwrap();
    refused(
        lake.table("local.main.e").await,
        "an absolute path or a URL",
    );
}

#[tokio::test]
async fn a_replaced_or_dropped_secret_does_not_stay_in_the_home() {
    let lake = Lake::new().await;
    let long = SECRET.repeat(400);
    lake.set(&keys(&long)).await.unwrap();
    assert!(holds(&lake.path("home"), SECRET));
    lake.set(&keys("new")).await.unwrap();
    assert!(!holds(&lake.path("home"), SECRET));
    lake.external("lake.db.e", "/e", &keys(&long))
        .await
        .unwrap();
    (lake.catalogs.drop_catalog("lake", IfMissing::Fail).await).unwrap();
    assert!(!holds(&lake.path("home"), SECRET));
}
