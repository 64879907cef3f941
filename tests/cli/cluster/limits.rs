//! `KILL`, limits, metrics and the system tables cover every worker.

use futures::TryStreamExt;

use super::{Cluster, SHUFFLE, SHUFFLED, SPREAD_ALL, assert_fails, file, reads_rows, start};

const ALL: &str = "'s3://bucket/t/'";

#[tokio::test]
async fn a_query_shows_on_every_worker_and_kill_ends_it_there() {
    let cluster = Cluster::new();
    let (query, held) = cluster.stalled(1).await;
    let id = cluster.history("id").await.remove(0);
    for table in ["attempts", "resources"] {
        let sql =
            format!("select count(distinct node) from system.{table} where query_id = '{id}'");
        assert_eq!(cluster.rows(&sql).await, ["4"]);
    }
    for table in ["caches", "threads"] {
        let sql = format!("select count(distinct node) from system.{table}");
        assert_eq!(cluster.rows(&sql).await, ["4"]);
    }
    let sql = format!(
        "select progress between 0.5 and 0.9, memory_bytes > 0 from system.queries where id = '{id}'"
    );
    cluster.until(&sql, &["true|true"]).await;

    cluster.rows(&format!("kill query '{id}'")).await;
    assert_fails(query.await.unwrap(), "killed");
    held.abandoned().await;
    cluster.settled(3).await;
}

#[tokio::test]
async fn explain_analyze_adds_up_the_workers() {
    let cluster = Cluster::new();
    let plan = cluster
        .rows(&format!("explain analyze {SHUFFLE}"))
        .await
        .join("\n");
    let (_, first) = plan.split_once("Stage 1 on ").expect(&plan);
    assert!(
        cluster.workers.iter().all(|it| first.contains(&it.url)),
        "{plan}"
    );
    let scan = first.lines().find(|line| line.contains("ScanExec"));
    assert!(scan.unwrap().contains("output_rows=420000"), "{plan}");
    let requests = cluster.site.s3.take_requests().len();
    assert!(
        plan.contains(&format!(" requests={requests},")),
        "{requests} in {plan}"
    );
}

#[tokio::test]
async fn a_timeout_ends_the_query_everywhere_and_is_not_retried() {
    let cluster = Cluster::with(&[SPREAD_ALL, "--set=query.timeout=10s"], &[]);
    let (query, held) = cluster.stalled(1).await;
    assert_fails(query.await.unwrap(), "timed out");
    assert_eq!(cluster.history("attempt").await, ["0"]);
    held.abandoned().await;
    cluster.settled(3).await;
}

#[tokio::test]
async fn scanned_bytes_are_limited_for_all_workers_together() {
    // Each worker's share of the ids is 1.1 MB.
    let cluster = Cluster::with(&[SPREAD_ALL, "--set=query.max-scan-bytes=2MB"], &[]);
    assert_fails(cluster.try_rows(SHUFFLE).await, "query.max-scan-bytes");
    assert!(!cluster.site.s3.take_requests().iter().any(reads_rows));
    let may_end_early = format!("select id from {ALL} where id % 1000000 = 999999 limit 1");
    assert_fails(
        cluster.try_rows(&may_end_early).await,
        "query.max-scan-bytes",
    );
    let within = format!("select sum(id) from {ALL} where id < 70000");
    assert_eq!(cluster.rows(&within).await, ["2449965000"]);
    cluster.settled(3).await;
}

#[tokio::test]
async fn a_query_has_its_memory_limit_on_each_worker() {
    let cluster = Cluster::with(&[SPREAD_ALL, "--set=query.memory-limit=8MB"], &[]);
    let wide = format!("(select id, repeat('x', 200) || noise s from {ALL})");
    let join = format!("select max(a.s), max(b.s) from {wide} a join {wide} b using (id)");
    assert_fails(cluster.try_rows(&join).await, "out of memory");
    assert_eq!(cluster.history("attempt").await, ["0"]);
    assert_eq!(cluster.rows(SHUFFLE).await, SHUFFLED);
    cluster.settled(3).await;
}

#[tokio::test]
async fn a_scan_that_a_worker_cannot_finish_in_time_is_cancelled_early() {
    let flags = [
        SPREAD_ALL,
        "--set=query.timeout=60s",
        "--set=query.sampling-window=5",
    ];
    let cluster = Cluster::with(&flags, &[]);
    cluster.site.s3.put("slow/0.parquet", file(0, 10));
    // It hashes 350 GB.
    let sql = "select count(*) from read_files('s3://bucket/slow/', 'file-reader-async-threshold' => '1 MB') \
        where md5(repeat(lpad(id::varchar, 1000), 5000)) = ''";
    assert_fails(cluster.try_rows(sql).await, "cancelled early");
    assert_eq!(cluster.history("attempt").await, ["0"]);
    cluster.settled(3).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_that_stops_reading_leaves_every_worker_within_its_memory() {
    const LIMIT_KB: u64 = 96 << 10;
    let limit = format!("--memory-limit={LIMIT_KB}KB");
    let cluster = Cluster::with(&[SPREAD_ALL, "--set=query.idle-timeout=8s"], &[&limit]);
    // Over a terabyte, through a shuffle.
    let sql = format!(
        "select * from (select a.noise * 1e0 x, a.noise / 3 y, a.noise / 5 z, b.id from {ALL} a join {ALL} b on a.id % 4 = b.id % 4) \
         join {ALL} using (id)"
    );
    let mut batches = start(&mut cluster.client().await, &sql).await.unwrap();
    batches.try_next().await.unwrap().unwrap();
    while cluster.history("state").await == ["running"] {
        for worker in &cluster.workers {
            let status = std::fs::read_to_string(format!("/proc/{}/status", worker.process.0.id()));
            let status = status.unwrap();
            let own = status
                .split_once("RssAnon:")
                .unwrap()
                .1
                .split_whitespace()
                .next();
            let own_kb: u64 = own.unwrap().parse().unwrap();
            assert!(own_kb <= LIMIT_KB, "a worker has {own_kb} KB");
        }
    }
    assert!(cluster.history("error").await[0].contains("query.idle-timeout"));
    cluster.settled(3).await;
}
