//! What happens between a validation and its publication, step by step.

use trawl_catalog::*;
use trawl_options::{Level, ReaderOverrides};

use crate::lake::*;

#[tokio::test]
async fn a_validation_in_progress_shows_nothing_blocks_no_one_and_can_be_abandoned() {
    let lake = Lake::new().await;
    let before = lake.current().await;
    let (gated, mut paused) = lake.gated();
    let alter = tokio::spawn(async move { set(&gated, &[("s0", "tentative")]).await });
    let (proposed, _resume) = paused.recv().await.unwrap();
    assert_eq!(proposed.expose("s0"), Some("tentative"));

    assert_eq!(lake.current().await, before);
    lake.table("lake.db.t").await.unwrap();
    lake.create("other", &[]).await.unwrap();

    alter.abort();
    assert!(alter.await.unwrap_err().is_cancelled());
    assert_eq!(lake.current().await, before);
}

#[tokio::test]
async fn an_overtaken_alter_validates_the_combined_set() {
    let lake = Lake::new().await;
    let (gated, mut paused) = lake.gated();
    let alter = tokio::spawn(async move { set(&gated, &[("s0", "slow")]).await });
    let (_, resume) = paused.recv().await.unwrap();
    lake.set(&[("s1", "quick")]).await.unwrap();
    resume.send(()).unwrap();

    let (combined, resume) = paused.recv().await.unwrap();
    assert_eq!(combined.expose("s0"), Some("slow"));
    assert_eq!(combined.expose("s1"), Some("quick"));
    resume.send(()).unwrap();
    alter.await.unwrap().unwrap();
    let after = lake.current().await;
    assert_eq!((after.version, after.properties), (3, combined));
}

#[tokio::test]
async fn two_alters_that_are_valid_only_apart_are_not_both_published() {
    let lake = Lake::new().await;
    lake.set(&keys("one")).await.unwrap();
    let (gated, mut paused) = lake.gated();
    let alter = tokio::spawn(async move { set(&gated, &[("s3.secret-key", "two")]).await });
    let (_, resume) = paused.recv().await.unwrap();
    let both = Change::Unset(vec!["s3.access-key".into(), "s3.secret-key".into()]);
    (lake
        .catalogs
        .alter_catalog("lake", &both, IfMissing::Fail)
        .await)
        .unwrap();
    resume.send(()).unwrap();
    refused(
        alter.await.unwrap(),
        "'s3.secret-key' needs 's3.access-key'",
    );
    assert_eq!(lake.current().await.properties.keys().count(), 2);
}

#[tokio::test]
async fn a_recreated_catalog_is_not_mistaken_for_the_one_validated() {
    let lake = Lake::new().await;
    let (gated, mut paused) = lake.gated();
    let alter = tokio::spawn(async move { set(&gated, &[("s0", "slow")]).await });
    let (_, resume) = paused.recv().await.unwrap();
    (lake.catalogs.drop_catalog("lake", IfMissing::Fail).await).unwrap();
    lake.create("lake", &[("s1", "reborn")]).await.unwrap();
    resume.send(()).unwrap();

    let (again, resume) = paused.recv().await.unwrap();
    assert_eq!(again.expose("s1"), Some("reborn"));
    (lake
        .catalogs
        .rename_catalog("lake", "sea", IfMissing::Fail)
        .await)
        .unwrap();
    resume.send(()).unwrap();
    refused(alter.await.unwrap(), "catalog lake does not exist");
    let sea = lake.catalogs.catalog("sea").await.unwrap();
    assert_eq!(sea.properties.expose("s0"), None);
}

#[tokio::test]
async fn of_two_creates_the_first_to_publish_wins() {
    let lake = Lake::new().await;
    let (gated, mut paused) = lake.gated();
    let properties = lake.current().await.properties;
    let create = async move {
        gated
            .create_catalog("NEW", properties, IfExists::Fail)
            .await
    };
    let create = tokio::spawn(create);
    let (_, resume) = paused.recv().await.unwrap();
    refused(lake.catalogs.catalog("new").await, "does not exist");
    lake.create("new", &[("s0", "first")]).await.unwrap();
    resume.send(()).unwrap();
    refused(create.await.unwrap(), "catalog NEW already exists");
    let kept = lake.catalogs.catalog("new").await.unwrap();
    assert_eq!(kept.properties.expose("s0"), Some("first"));
}

#[tokio::test]
async fn a_query_keeps_the_version_it_looked_up_and_the_next_sees_the_change() {
    let lake = Lake::new().await;
    lake.set(&keys("old")).await.unwrap();
    let running = lake.catalogs.lookup(&[name("lake.db.t")]).await.unwrap();
    let change = [
        ("s3.secret-key", "new"),
        ("table-option.read.batch-size", "7"),
    ];
    set(&open(&lake.path("home")), &change).await.unwrap();

    let relation = ReaderOverrides::new(Level::Relation);
    let old = resolve(&lake.catalogs, &running[0]).await.unwrap();
    assert_eq!(
        (secret_key(&old), old.options(&relation).batch_size()),
        ("old", 8192)
    );
    let new = lake.table("lake.db.t").await.unwrap();
    assert_eq!(
        (secret_key(&new), new.options(&relation).batch_size()),
        ("new", 7)
    );
}

#[tokio::test]
async fn the_connection_is_tested_unless_that_is_turned_off() {
    let lake = Lake::new().await;
    refused(
        lake.create("c", &[("fault", "deny")]).await,
        "connection test failed",
    );
    refused(lake.create("c", &[("fault", "crash")]).await, "panicked");
    assert_eq!(lake.catalogs.catalogs().await.unwrap().len(), 2);

    let untested = [("fault", "crash"), ("TEST-CONNECTION", "False")];
    lake.set(&untested).await.unwrap();
    let broken = lake.current().await;
    refused(
        lake.catalogs.databases(&broken).await,
        "catalog lake: internal error",
    );
    refused(lake.unset("test-connection").await, "panicked");
    refused(lake.unset("warehouse").await, "'warehouse' is required");
    assert_eq!(lake.current().await, broken);
}
