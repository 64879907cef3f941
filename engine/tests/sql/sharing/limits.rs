use futures::{FutureExt, TryStreamExt};
use trawl_engine::Config;
use trawl_engine::ErrorKind::{Denied, Invalid, OutOfMemory, Overloaded, TimedOut};

use super::{ENDLESS, Team};

#[tokio::test]
async fn a_full_server_refuses_queries_but_can_be_looked_into_and_freed() {
    let config = Config {
        running_queries: Some(1),
        queued_queries: Some(1),
        ..Config::default()
    };
    let Team { admin, ann, lake } = Team::with(config, &[]).await;
    let running = ann.start(ENDLESS).await.unwrap();
    admin
        .refused("set query.timeout = '1ms'; select 1", TimedOut)
        .await;
    admin.expect("reset query.timeout", &[]).await;
    let mut queued = Box::pin(admin.start("select 2"));
    assert!((&mut queued).now_or_never().is_none());
    let error = ann.refused("select 3", Overloaded).await;
    assert!(error.to_string().starts_with("overloaded"));
    ann.refused("from system.queries, range(5)", Overloaded)
        .await;

    admin
        .expect(
            "select sql from system.queries where state = 'queued'",
            &["select 2"],
        )
        .await;
    ann.expect(
        "select count(*) from system.queries where state = 'refused'",
        &["2"],
    )
    .await;
    ann.expect(
        &format!("set timezone = 'UTC'; kill query '{}'", running.id()),
        &[],
    )
    .await;
    let batches: Vec<_> = queued.await.unwrap().try_collect().await.unwrap();
    assert_eq!(batches.len(), 1);
    lake.assert_idle().await;
}

#[tokio::test]
async fn a_reader_may_lower_a_limit_but_not_raise_or_lift_it() {
    let team = Team::new().await;
    team.admin
        .session
        .set("query.max-scan-bytes", "1 GB")
        .unwrap();
    let ann = team.sign_in("ann", "CANARY").await.unwrap();
    for (key, lower, higher) in [
        ("query.timeout", "9m", "11m"),
        ("query.idle-timeout", "30s", "2m"),
        ("query.memory-limit", "1 MB", "1000 TB"),
        ("query.max-scan-bytes", "1 MB", "2 GB"),
    ] {
        let show = format!("show {key}");
        let ceiling = ann.rows(&show).await.unwrap();
        for value in [higher, "0", "none"] {
            ann.refused(&format!("set {key} = '{value}'"), Denied).await;
            team.admin.session.fork().set(key, value).unwrap();
        }
        ann.expect(
            &format!("set {key} = '{lower}'; {show}"),
            &[&format!("{key}|{lower}")],
        )
        .await;
        assert!(ann.session.fork().set(key, higher).is_err());
        ann.expect(&format!("reset {key}; {show}"), &[&ceiling[0]])
            .await;
    }
}

#[tokio::test]
async fn memory_and_scanned_bytes_are_limited_whatever_the_scan_settings() {
    let Team { ann, lake, .. } = Team::new().await;
    lake.write_sql("data/big/0.parquet", "select random() r from range(50000)")
        .await;
    ann.expect("set query.max-scan-bytes = '10 KB'; from lake.db.t", &["3"])
        .await;
    for (shortcuts, options) in [(true, ""), (false, ""), (true, ", 'read.batch-size' => 1")] {
        let sql = format!(
            "set scan.shortcuts = {shortcuts}; select sum(r) from read_files('{{dir}}/data/big'{options})"
        );
        let error = ann.refused(&sql, Invalid).await;
        assert!(
            error.to_string().contains("query.max-scan-bytes"),
            "{error}"
        );
    }
    let join = "select count(*) from range(200000) a join range(200000) b using (range)";
    ann.refused(
        &format!("set query.memory-limit = '1 MB'; {join}"),
        OutOfMemory,
    )
    .await;
    ann.expect(&format!("reset query.memory-limit; {join}"), &["200000"])
        .await;
}
