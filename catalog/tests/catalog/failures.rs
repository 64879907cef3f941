//! Whatever happens to the process that makes an ALTER, the catalog is the old one or the new one.

use std::time::Instant;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use trawl_catalog::*;

use crate::child::{self, Child};
use crate::lake::*;

/// Several pages of text that differ in every version, so that a torn write would show.
fn padding(version: u64) -> String {
    format!("{version:08}").repeat(1000 + 500 * (version as usize % 5))
}

async fn advance(catalogs: &Catalogs, version: u64) -> Result<()> {
    let (number, padding) = (version.to_string(), padding(version));
    set(catalogs, &[("s0", &number), ("s1", &padding)]).await
}

#[track_caller]
fn assert_whole(catalog: &Catalog) {
    let Catalog { version, .. } = *catalog;
    let value = |key| catalog.properties.expose(key).unwrap();
    assert_eq!(value("s0"), version.to_string());
    assert!(value("s1") == padding(version), "version {version} is torn");
    assert_eq!(value("type"), "files");
}

#[track_caller]
fn assert_intact(lake: &Lake) {
    let db = rusqlite::Connection::open(lake.path("home/catalog.db")).unwrap();
    let verdict = db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0));
    assert_eq!(verdict.unwrap(), "ok");
}

#[tokio::test]
async fn a_failed_validation_or_a_panic_changes_nothing_and_prints_no_secret() {
    if let Some((catalogs, _)) = child::role() {
        let before = catalogs.catalog("lake").await.unwrap();
        for (change, words, kind) in [
            (("table-option.branch", "b"), "branch", ErrorKind::Invalid),
            (
                ("warehouse", "/no/such"),
                "cannot list",
                ErrorKind::Unavailable,
            ),
            (
                ("fault", "deny"),
                "bad key <***> in bucket",
                ErrorKind::Denied,
            ),
            (
                ("fault", "crash"),
                "panicked at catalog/tests",
                ErrorKind::Bug,
            ),
        ] {
            let change = [&keys(SECRET)[..], &[change]].concat();
            assert_eq!(refused(set(&catalogs, &change).await, words), kind);
            assert_eq!(catalogs.catalog("lake").await.unwrap(), before);
        }
        assert!(std::panic::catch_unwind(|| panic!("some other panic")).is_err());
        return child::say("done");
    }
    let lake = Lake::new().await;
    let stored = || std::fs::read(lake.path("home/catalog.db")).unwrap();
    let before = stored();
    let test = "failures::a_failed_validation_or_a_panic_changes_nothing_and_prints_no_secret";
    let stderr = Child::start(test, &lake.path("home"), "").finish();
    assert!(stderr.contains("some other panic"), "{stderr}");
    assert!(!stderr.contains(SECRET), "{stderr}");
    assert!(stored() == before);
}

#[tokio::test]
async fn a_full_disk_leaves_the_old_catalog() {
    if let Some((catalogs, store)) = child::role() {
        // With the signal handled, a write past the limit fails instead of ending the process.
        let _handled = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap();
        let unlimited = getrlimit(Resource::Fsize);
        let size = std::fs::metadata(store).unwrap().len();
        let before = catalogs.catalog("lake").await.unwrap();
        let large = "x".repeat(50_000);
        // Full at every point: writing the journal, overwriting the store, then growing it.
        for limit in (0..size + 30_000).step_by(2000) {
            let current = Some(limit);
            setrlimit(
                Resource::Fsize,
                Rlimit {
                    current,
                    ..unlimited
                },
            )
            .unwrap();
            let outcome = set(&catalogs, &[("s0", "new"), ("s2", &large)]).await;
            assert_eq!(refused(outcome, "full"), ErrorKind::Unavailable);
            // Unlike a full disk, a lower limit also forbids the overwriting that undoes a change.
            if limit < size {
                setrlimit(Resource::Fsize, unlimited).unwrap();
            }
            assert_eq!(catalogs.catalog("lake").await.unwrap(), before, "{limit}");
        }
        setrlimit(Resource::Fsize, unlimited).unwrap();
        advance(&catalogs, 3).await.unwrap();
        return child::say("done");
    }
    let lake = Lake::new().await;
    advance(&lake.catalogs, 2).await.unwrap();
    let test = "failures::a_full_disk_leaves_the_old_catalog";
    Child::start(test, &lake.path("home"), lake.text("home/catalog.db")).finish();
    assert_eq!(lake.current().await.version, 3);
    assert_whole(&lake.current().await);
    assert_intact(&lake);
}

#[tokio::test]
async fn kill_9_at_any_point_leaves_one_whole_version_and_loses_none_that_was_confirmed() {
    if let Some((catalogs, _)) = child::role() {
        let mut version = catalogs.catalog("lake").await.unwrap().version;
        loop {
            child::say(version);
            version += 1;
            advance(&catalogs, version).await.unwrap();
        }
    }
    let test =
        "failures::kill_9_at_any_point_leaves_one_whole_version_and_loses_none_that_was_confirmed";
    let lake = Lake::new().await;
    advance(&lake.catalogs, 2).await.unwrap();
    let mut kills_inside_a_commit = 0;
    for seed in 0..200 {
        println!("seed {seed}");
        let mut random = StdRng::seed_from_u64(seed);
        let mut writer = Child::start(test, &lake.path("home"), "");
        // The point is a seeded number of ALTERs, then a seeded fraction of the last one's length.
        let mut confirmed = writer.hear().unwrap();
        let mut began = Instant::now();
        for _ in 0..random.random_range(1..=2) {
            began = Instant::now();
            confirmed = writer.hear().unwrap();
        }
        let point = began.elapsed().mul_f64(1.0 + random.random::<f64>());
        while began.elapsed() < point {
            std::thread::yield_now();
        }
        assert!(writer.is_running());
        writer.kill();
        let confirmed = std::iter::from_fn(|| writer.hear())
            .last()
            .unwrap_or(confirmed);
        let confirmed: u64 = confirmed.parse().unwrap();
        kills_inside_a_commit += u32::from(lake.path("home/catalog.db-journal").exists());
        crate::store::assert_private(&lake.path("home"));

        let found = lake.current().await;
        assert!([confirmed, confirmed + 1].contains(&found.version));
        assert_whole(&found);
        assert_intact(&lake);
    }
    println!("{kills_inside_a_commit} kills left a journal");
    assert!(kills_inside_a_commit > 0);
}

/// Starts one child for each slot, and lets them all go at once.
fn race(test: &str, home: &std::path::Path) -> [Child; 8] {
    let mut children = SLOTS.map(|slot| Child::start(test, home, slot));
    for child in &mut children {
        assert_eq!(child.hear().as_deref(), Some("ready"));
    }
    children.iter_mut().for_each(Child::release);
    children
}

#[tokio::test]
async fn eight_processes_lose_no_update_and_a_reader_sees_only_published_versions() {
    const ROUNDS: u64 = 15;
    let count = |catalog: &Catalog, slot: &str| -> u64 {
        (catalog.properties.expose(slot)).map_or(0, |count| count.parse().unwrap())
    };
    if let Some((catalogs, slot)) = child::role() {
        child::say("ready");
        child::wait_for_release();
        for round in 1..=ROUNDS {
            let doomed = [(&*slot, "999"), ("fault", "deny")];
            refused(set(&catalogs, &doomed).await, "bad key");
            set(&catalogs, &[(&slot, &round.to_string())])
                .await
                .unwrap();
        }
        return child::say("done");
    }
    let test = "failures::eight_processes_lose_no_update_and_a_reader_sees_only_published_versions";
    let lake = Lake::new().await;
    let mut writers = race(test, &lake.path("home"));
    let mut latest = 1;
    while writers.iter_mut().any(Child::is_running) {
        // Each version adds one to one slot: a lost update or a tentative value breaks the sum.
        let seen = lake.current().await;
        let total: u64 = SLOTS.iter().map(|slot| count(&seen, slot)).sum();
        assert_eq!(seen.version, 1 + total);
        assert!(seen.version >= latest && seen.properties.expose("fault").is_none());
        latest = seen.version;
    }
    for writer in writers {
        writer.finish();
    }
    let last = lake.current().await;
    assert_eq!(SLOTS.map(|slot| count(&last, slot)), [ROUNDS; 8]);
    assert_eq!(last.version, 1 + 8 * ROUNDS);
}

#[tokio::test]
async fn eight_processes_can_create_the_store_at_once() {
    if let Some((catalogs, slot)) = child::role() {
        child::say("ready");
        child::wait_for_release();
        let own = TableName::new(LOCAL, MAIN, &slot);
        (catalogs
            .define(&own, view("select 1"), IfExists::Fail)
            .await)
            .unwrap();
        return child::say("done");
    }
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().join("home");
    for child in race(
        "failures::eight_processes_can_create_the_store_at_once",
        &home,
    ) {
        child.finish();
    }
    let catalogs = open(&home);
    let local = catalogs.catalog(LOCAL).await.unwrap();
    assert_eq!(catalogs.tables(&local, MAIN).await.unwrap().len(), 8);
    assert_eq!(list(&home).unwrap(), ["catalog.db"]);
}
