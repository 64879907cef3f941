//! The cluster's token, TLS, and credentials on their way to workers.

use std::io::ErrorKind::WouldBlock;
use std::net::TcpListener;

use rustix::process::Signal;
use trawl_scanner::testing::S3Server;

use super::{
    CLUSTER_TOKEN, Cluster, SHUFFLE, SHUFFLED, SPREAD_ALL, Site, Worker, reads_rows, urls,
};
use crate::sandbox::Sandbox;
use crate::server::{Server, TOKEN, code, query};

const FAULTS: &str = "select error from system.workers where not usable";

#[test]
fn neither_a_worker_nor_its_server_starts_without_the_token() {
    let (sandbox, held) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let worker = format!("--worker=grpc://{}", held.local_addr().unwrap());
    for args in [&["worker"][..], &["serve", &worker]] {
        let args = [args, &["--listen=127.0.0.1:0"]].concat();
        assert!(sandbox.stderr(2, &args).contains(CLUSTER_TOKEN.0));
    }
}

#[tokio::test]
async fn a_worker_answers_only_the_cluster_token() {
    let mut cluster = Cluster::new();
    let mut serve = cluster.site.serve(&urls(&cluster.workers), &[SPREAD_ALL]);
    serve.env(CLUSTER_TOKEN.0, "another-token");
    cluster.server = Server::of(serve);
    assert_eq!(
        cluster.rows(FAULTS).await,
        ["the worker has another TRAWL_CLUSTER_TOKEN"; 3]
    );
    assert!(!cluster.spreads(SHUFFLE).await);
    assert_eq!(cluster.rows(SHUFFLE).await, SHUFFLED);

    // A client that takes a worker for a server.
    cluster.server.url = cluster.workers[0].url.clone();
    for token in [None, Some(TOKEN)] {
        let refused = query(&mut cluster.server.client(token).await, "select 1").await;
        assert_eq!(code(refused), tonic::Code::Unauthenticated);
    }
}

#[tokio::test]
async fn tls_joins_a_server_to_its_workers_and_them_to_each_other() {
    let made =
        rcgen::generate_simple_self_signed(["127.0.0.1".into(), "localhost".into()]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let [certificate, key] = [
        ("cert", made.cert.pem()),
        ("key", made.signing_key.serialize_pem()),
    ]
    .map(|(name, pem)| {
        let path = folder.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.to_str().unwrap().to_owned()
    });
    let trust = format!("--tls-ca={certificate}");
    let flags = ["--tls-cert", &certificate, "--tls-key", &key, &trust];
    let mut cluster = Cluster::with(&[SPREAD_ALL], &flags);
    assert!(cluster.workers[0].url.starts_with("grpc+tls://"));
    assert_eq!(
        cluster.rows(FAULTS).await.len(),
        3,
        "the system's roots have not signed it"
    );

    let mut names: Vec<_> = cluster.workers.iter().map(|it| it.url.clone()).collect();
    names[0] = names[0].replace("127.0.0.1", "localhost");
    cluster.serve(&[&names[0], &names[1], &names[2]], &[SPREAD_ALL, &trust]);
    assert_eq!(cluster.rows(SHUFFLE).await, SHUFFLED);
    assert_eq!(cluster.history("attempt").await, ["0"]);
    let plan = cluster
        .rows(&format!("explain analyze {SHUFFLE}"))
        .await
        .join("\n");
    assert!(
        plan.contains("NetworkShuffleExec") && plan.contains("#localhost"),
        "{plan}"
    );
    cluster.settled(3).await;
}

#[tokio::test]
async fn nothing_is_offered_or_sent_off_loopback_without_tls() {
    // Were a check lost, the port is this test's own: nothing could listen, and only it be called.
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    held.set_nonblocking(true).unwrap();
    let everywhere = format!("0.0.0.0:{}", held.local_addr().unwrap().port());
    let site = Site::new();
    let worker = site
        .command("worker", &["worker", "--listen", &everywhere])
        .output()
        .unwrap();
    assert_eq!(worker.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&worker.stderr).contains("--tls-cert"));

    let server = Server::of(site.serve(&[&format!("grpc://{everywhere}")], &[]));
    let cluster = Cluster {
        server,
        workers: Vec::new(),
        site,
    };
    assert!(cluster.rows(FAULTS).await[0].contains("must be grpc+tls://"));
    assert_eq!(held.accept().unwrap_err().kind(), WouldBlock);
}

#[tokio::test]
async fn a_catalogs_credentials_reach_the_workers_and_are_shown_nowhere() {
    let (site, secret) = (Site::new(), S3Server::SECRET_KEY);
    let verbose = ("RUST_LOG", "debug");
    let bare = |_| {
        Worker::of(
            site.sandbox
                .command(&["worker"])
                .envs([CLUSTER_TOKEN, verbose]),
        )
    };
    let workers: Vec<_> = (0..3).map(bare).collect();
    let mut serve = site.sandbox.command(&["serve", SPREAD_ALL]);
    serve.args(urls(&workers).iter().map(|url| format!("--worker={url}")));
    serve.envs([
        CLUSTER_TOKEN,
        verbose,
        ("TRAWL_TOKEN", TOKEN),
        ("LAKE_SECRET", secret),
    ]);
    let mut cluster = Cluster {
        server: Server::of(serve),
        workers,
        site,
    };

    let mut shown = Vec::new();
    for (name, value) in [("literal", secret), ("referred", "${env:LAKE_SECRET}")] {
        let s3 = &cluster.site.s3;
        s3.put(&format!("{name}/db/t/0.parquet"), super::file(0, 1 << 20));
        let create = format!(
            "create catalog {name} properties ('type' = 'files', 'warehouse' = 's3://bucket/{name}', \
             's3.endpoint' = '{}', 's3.region' = 'us-east-1', 's3.access-key' = '{}', 's3.secret-key' = '{value}')",
            s3.endpoint(),
            S3Server::ACCESS_KEY,
        );
        cluster.rows(&create).await;
        let (sql, held) = (
            format!("select sum(id) from {name}.db.t"),
            s3.hold(reads_rows),
        );
        let look = async {
            held.arrived().await;
            let there = cluster
                .rows("select * from system.resources where node <> 'local'")
                .await;
            assert!(!there.is_empty());
            held.release();
            there
        };
        let (rows, resources) = tokio::join!(cluster.rows(&sql), look);
        assert_eq!(rows, ["2449965000"]);
        shown.extend(resources);
        shown.extend(cluster.rows(&format!("explain {sql}")).await);
        shown.extend(cluster.rows(&format!("explain analyze {sql}")).await);
    }
    assert_eq!(
        cluster
            .rows("select max(attempt) from system.queries")
            .await,
        ["0"]
    );
    shown.extend(cluster.rows("select sql, error from system.queries").await);
    cluster.rows("select 'the last line'").await;
    let log = std::iter::repeat_with(|| cluster.server.logged(""));
    shown.extend(log.take_while(|line| !line.contains("the last line")));
    for worker in &mut cluster.workers {
        worker.process.stop(Signal::TERM);
        shown.extend(worker.log.iter());
    }
    for line in shown {
        assert!(
            !line.contains(secret) && !line.contains(CLUSTER_TOKEN.1),
            "{line}"
        );
    }
}
