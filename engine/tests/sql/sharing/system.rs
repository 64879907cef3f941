use trawl_engine::ErrorKind::Invalid;

use super::{ENDLESS, Team};

#[tokio::test]
async fn a_reader_sees_and_kills_only_their_own_queries() {
    let Team { admin, ann, lake } = Team::new().await;
    let theirs = admin.start("from vault.db.pay").await.unwrap();
    let (id, own) = (theirs.id(), ann.start(ENDLESS).await.unwrap());
    for (table, column) in [
        ("queries", "id"),
        ("attempts", "query_id"),
        ("resources", "query_id"),
    ] {
        let sql = format!("select count(*) from system.{table} where {column} = '{id}'");
        admin.expect(&sql, &["1"]).await;
        ann.expect(&sql, &["0"]).await;
    }
    ann.refused(&format!("kill query '{id}'"), Invalid).await;
    admin
        .expect(&format!("kill query '{}'", own.id()), &[])
        .await;
    let sql = format!(
        "select user, state, sql, error from system.queries where id = '{}'",
        own.id()
    );
    ann.expect(
        &sql,
        &[&format!(
            "ann|cancelled|{ENDLESS}|the query was cancelled: admin killed it"
        )],
    )
    .await;
    drop(theirs);
    lake.assert_idle().await;
}

#[tokio::test]
async fn the_history_is_bounded_and_the_metrics_count_on() {
    let Team { admin, lake, .. } = Team::new().await;
    admin.expect("from '{dir}/data'", &["1"]).await;
    let sql = "select state, attempt, progress, rows, memory_bytes from system.queries where sql like 'from %/data_'";
    admin.expect(sql, &["finished|0|1.0|1|0"]).await;
    admin
        .expect(
            "select count(*) from system.threads where node = 'local'",
            &["1"],
        )
        .await;
    let finished = || {
        let mut metrics = lake.engine.metrics().into_iter();
        let total = metrics
            .find(|metric| metric.name == "trawl_queries_total")
            .unwrap();
        assert_eq!(total.samples[0].0, Some(("state", "finished".into())));
        total.samples[0].1
    };
    let before = finished();
    admin.expect(&"reset timezone;".repeat(1100), &[]).await;
    assert_eq!(finished() - before, 1100.0);
    admin
        .expect(
            "select count(*) from system.queries where state = 'finished'",
            &["1000"],
        )
        .await;
}

#[tokio::test]
async fn a_statement_is_logged_once_as_json_without_its_secrets() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let lines = tracing_subscriber::fmt()
        .with_env_filter("trawl::query=info")
        .with_writer(log.reopen().unwrap());
    lines
        .with_ansi(false)
        .without_time()
        .with_level(false)
        .with_target(false)
        .init();
    let Team {
        ann, lake: _lake, ..
    } = Team::new().await;
    let rows = ann.start("select\n'http://u:CANARY@host/'").await.unwrap();
    let id = rows.id();
    ann.session.kill(id).unwrap();
    drop(rows);
    let log = std::fs::read_to_string(log.path()).unwrap();
    assert!(log.contains("create user ann") && !log.contains("password 'CANARY"));
    let own: Vec<_> = log
        .lines()
        .filter(|line| line.contains(&id.to_string()))
        .collect();
    assert_eq!(own.len(), 1);
    assert!(!own[0].contains("CANARY"));
    let line: serde_json::Value = serde_json::from_str(own[0]).unwrap();
    assert_eq!(
        (&line["user"], &line["state"]),
        (&"ann".into(), &"cancelled".into())
    );
}
