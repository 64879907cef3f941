//! What goes to which worker, and what stays on the server.

use std::collections::BTreeSet;

use super::{Cluster, FILES, SHUFFLE, SHUFFLED, SPREAD_ALL, file, reads_rows, sender};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

/// Each file whose rows were read since the last call, with its reader.
fn readers(cluster: &Cluster) -> BTreeSet<(String, String)> {
    let reads = cluster
        .site
        .s3
        .take_requests()
        .into_iter()
        .filter(reads_rows);
    reads
        .map(|it| (it.key.clone(), sender(&it).to_owned()))
        .collect()
}

#[tokio::test]
async fn a_small_query_stays_on_the_server() {
    let cluster = Cluster::with(&[], &[]);
    assert_eq!(cluster.rows(SHUFFLE).await, SHUFFLED);
    let readers = readers(&cluster).into_iter().map(|(_, reader)| reader);
    assert_eq!(readers.collect::<Vec<_>>(), ["server"; FILES as usize]);

    let cluster = Cluster::with(&["--set=cluster.min-scan-bytes=2MB"], &[]);
    assert!(cluster.spreads(SHUFFLE).await);
    assert!(
        !cluster
            .spreads("select sum(noise) from 's3://bucket/t/' where id < 10")
            .await
    );
}

#[tokio::test]
async fn syntax_and_functions_that_share_a_name_both_go_to_the_workers() {
    let cluster = Cluster::new();
    for (value, expected) in [
        ("[id, 7][1]", "419999"),
        ("array_element([id, 7], 1)", "419999"),
        ("len([id, 7, 8][1:2]) + len(array_slice([id], 1, 1))", "3"),
        ("position('9' in id::varchar)", "6"),
        ("len(list_append([id], 1)) + array_length([id])", "3"),
        ("length(trim(upper(id::varchar)))", "6"),
    ] {
        let sql = format!("select max({value}) from 's3://bucket/t/'");
        assert!(cluster.spreads(&sql).await, "{value}");
        assert_eq!(cluster.rows(&sql).await, [expected], "{value}");
    }
}

#[tokio::test]
async fn a_local_path_stays_on_the_server_unless_it_is_shared() {
    let mut cluster = Cluster::new();
    for folder in ["data", "data2"] {
        std::fs::create_dir(cluster.site.sandbox.path(folder)).unwrap();
        std::fs::write(
            cluster.site.sandbox.path(folder).join("0.parquet"),
            file(0, 1 << 20),
        )
        .unwrap();
    }
    let worker = cluster.workers[0].url.clone();
    let flags = [
        SPREAD_ALL,
        "--allow=data",
        "--allow=data2",
        "--shared-path=data",
    ];
    cluster.serve(&[&worker], &flags);
    for (from, is_spread) in [
        ("'data/'", true),
        ("'data2/'", false),
        ("'data/' join 'data2/' using (id)", false),
    ] {
        let sql = format!("select sum(id) from {from}");
        assert_eq!(cluster.spreads(&sql).await, is_spread, "{from}");
        assert_eq!(cluster.rows(&sql).await, ["2449965000"]);
    }
}

#[tokio::test]
async fn a_file_goes_to_the_same_worker_each_time() {
    // With no caches, every query shows who reads what.
    let cluster = Cluster::with(&[SPREAD_ALL], &["--cache-size=0"]);
    cluster.rows(SHUFFLE).await;
    let first = readers(&cluster);
    for worker in ["worker0", "worker1", "worker2"] {
        assert_eq!(
            first.iter().filter(|it| it.1 == worker).count(),
            2,
            "{first:?}"
        );
    }
    for sql in [SHUFFLE, "select max(id % 7) from 's3://bucket/t/'"] {
        cluster.rows(sql).await;
        assert_eq!(readers(&cluster), first);
    }
}

#[tokio::test]
async fn paimon_tables_and_tsfiles_are_scanned_on_workers() {
    let shared = [SPREAD_ALL, "--allow", FIXTURES, "--shared-path", FIXTURES];
    let cluster = Cluster::with(&shared, &[]);
    for from in [
        format!("read_paimon('{FIXTURES}/paimon/db.db/keyed_parquet')"),
        format!("read_tsfile('{FIXTURES}/tsfile/overlap')"),
    ] {
        let sql = format!("from {from} order by all");
        let plan = cluster
            .rows(&format!("explain analyze {sql}"))
            .await
            .join("\n");
        let (_, on_workers) = plan.split_once("Stage 1 on grpc://").expect(&plan);
        assert!(on_workers.contains("ScanExec"), "{plan}");
        let alone = cluster.site.sandbox.stdout(&["--format=csv", &sql]);
        let spread = cluster
            .site
            .command(
                "client",
                &["--format=csv", "--connect", &cluster.server.url, &sql],
            )
            .output();
        assert_eq!(crate::sandbox::succeeded(spread.unwrap()), alone);
    }
    cluster.settled(3).await;
}
