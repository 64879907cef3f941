//! Whatever is lost, a query ends in its answer or a clear error, and nothing is left.

use std::collections::HashSet;

use futures::TryStreamExt;
use rustix::process::Signal;
use tonic::Status;

use super::proxy::Proxy;
use super::{Cluster, SHUFFLE, SHUFFLED, SPREAD_ALL, assert_fails, lines, start, urls};
use crate::server::Server;

#[tokio::test]
async fn a_query_outlives_a_killed_worker() {
    let mut cluster = Cluster::new();
    let (query, _held) = cluster.stalled(1).await;
    cluster.workers[1].process.stop(Signal::KILL);
    assert_eq!(query.await.unwrap().unwrap(), SHUFFLED);
    assert_eq!(cluster.history("attempt").await, ["1"]);
    assert!(cluster.spreads(SHUFFLE).await);
    cluster.settled(2).await;
}

#[tokio::test]
async fn a_query_outlives_every_worker() {
    let mut cluster = Cluster::new();
    let (query, _held) = cluster.stalled(1).await;
    cluster.workers.clear();
    assert_eq!(query.await.unwrap().unwrap(), SHUFFLED);
    cluster.settled(0).await;
}

#[tokio::test]
async fn a_restarted_worker_is_given_work_again() {
    let mut cluster = Cluster::new();
    let (query, _held) = cluster.stalled(1).await;
    // The server sleeps through the restart, so the same address has a new process when it wakes.
    let server = rustix::process::Pid::from_child(&cluster.server.process.0);
    rustix::process::kill_process(server, Signal::STOP).unwrap();
    cluster.workers[1].process.stop(Signal::KILL);
    let address = cluster.workers[1].url.replace("grpc://", "");
    cluster.workers[1] = cluster.site.worker(1, &["--listen", &address]);
    rustix::process::kill_process(server, Signal::CONT).unwrap();
    assert_eq!(query.await.unwrap().unwrap(), SHUFFLED);
    cluster.settled(3).await;

    let plan = cluster.rows(&format!("explain analyze {SHUFFLE}")).await;
    assert!(plan.iter().any(|line| line.contains(&address)), "{plan:?}");
}

#[tokio::test]
async fn a_frozen_worker_is_left_out_and_frees_its_part_when_it_wakes() {
    let cluster = Cluster::new();
    let (query, held) = cluster.stalled(1).await;
    cluster.workers[1].signal(Signal::STOP);
    assert_eq!(query.await.unwrap().unwrap(), SHUFFLED);
    assert_eq!(cluster.history("attempt").await, ["1"]);
    cluster.settled(2).await;
    cluster.workers[1].signal(Signal::CONT);
    held.abandoned().await;
    cluster.settled(3).await;
}

#[tokio::test]
async fn workers_free_everything_when_their_server_is_killed() {
    let mut cluster = Cluster::new();
    let (query, held) = cluster.stalled(1).await;
    cluster.server.process.stop(Signal::KILL);
    assert!(query.await.unwrap().is_err());
    held.abandoned().await;
    let serve = cluster.site.serve(&urls(&cluster.workers), &[SPREAD_ALL]);
    cluster.server = Server::of(serve);
    cluster.settled(3).await;
    assert_eq!(cluster.rows(SHUFFLE).await, SHUFFLED);
}

#[tokio::test]
async fn a_client_gets_no_row_twice_and_no_part_as_the_whole() {
    // A worker that leaves by itself closes its calls in good order.
    for signal in [Signal::KILL, Signal::TERM] {
        let mut cluster = Cluster::with(&[SPREAD_ALL], &["--drain-timeout=0s"]);
        let held = cluster.hold(1);
        let sql = "select id from 's3://bucket/t/' where id % 2 = 0 union all select id from 's3://bucket/t/' where id % 2 = 1";
        let mut batches = start(&mut cluster.client().await, sql).await.unwrap();
        let mut rows = lines(&batches.try_next().await.unwrap().unwrap());
        held.arrived().await;
        cluster.workers[1].process.stop(signal);
        let rest = batches.try_for_each(|batch| {
            rows.extend(lines(&batch));
            std::future::ready(Ok(()))
        });
        assert_fails(rest.await, "rows were already delivered");
        assert_eq!(rows.iter().collect::<HashSet<_>>().len(), rows.len());
        cluster.settled(2).await;
    }
}

/// The workers behind proxies that do `tamper` to each dispatch.
async fn tampered(tamper: fn(String) -> Result<String, Status>) -> (Cluster, Vec<Proxy>) {
    let mut cluster = Cluster::new();
    let change = move |call: &str, body| {
        if call == "dispatch" {
            tamper(body)
        } else {
            Ok(body)
        }
    };
    let proxies = cluster
        .workers
        .iter()
        .map(|it| Proxy::before(&it.url, change));
    let proxies: Vec<_> = proxies.collect();
    let urls: Vec<_> = proxies.iter().map(|proxy| &*proxy.url).collect();
    cluster.serve(&urls, &[SPREAD_ALL]);
    (cluster, proxies)
}

const SECOND: &str = r#""stage":1,"task":1"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_dispatch_that_fails_on_its_second_fragment_is_tried_again() {
    let (cluster, _proxies) = tampered(|body| {
        let is_lost = body.contains(SECOND) && body.contains(r#""attempt":0"#);
        (!is_lost).then_some(body).ok_or(Status::unavailable("cut"))
    })
    .await;
    assert_eq!(cluster.rows(SHUFFLE).await, SHUFFLED);
    assert_eq!(cluster.history("attempt").await, ["1"]);
    cluster.settled(3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dispatch_that_always_fails_is_given_up() {
    let cut = |body: String| {
        (!body.contains(SECOND))
            .then_some(body)
            .ok_or(Status::unavailable("cut"))
    };
    let (cluster, _proxies) = tampered(cut).await;
    assert_fails(
        cluster.try_rows(SHUFFLE).await,
        "gave up after 4 attempts: worker grpc://",
    );
    cluster.settled(3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fragment_that_a_worker_cannot_read_is_run_by_the_server() {
    let (cluster, _proxies) =
        tampered(|body| Ok(body.replace(r#""plan":""#, r#""plan":"////"#))).await;
    assert_eq!(cluster.rows(SHUFFLE).await, SHUFFLED);
    assert_eq!(cluster.history("attempt").await, ["1"]);
    cluster.server.logged("cannot be sent to the workers");
    cluster.settled(3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_of_another_protocol_is_planned_around() {
    let mut cluster = Cluster::new();
    let other = Proxy::of_protocol(999);
    let first = cluster.workers[0].url.clone();
    cluster.serve(&[&first, &other.url], &[SPREAD_ALL]);
    assert_eq!(cluster.rows(SHUFFLE).await, SHUFFLED);
    assert_eq!(cluster.history("attempt").await, ["0"]);
    assert!(cluster.spreads(SHUFFLE).await);
    let faults = cluster
        .rows("select error from system.workers where not usable")
        .await;
    assert!(
        matches!(&faults[..], [fault] if fault.contains("protocol 999")),
        "{faults:?}"
    );
}

#[tokio::test]
async fn sigterm_lets_a_worker_finish_its_queries_and_take_no_others() {
    let mut cluster = Cluster::with(&[SPREAD_ALL], &["--drain-timeout=1h"]);
    let (query, held) = cluster.stalled(1).await;
    cluster.workers[1].signal(Signal::TERM);
    cluster.workers[1].logged("draining");
    let plan = cluster
        .rows(&format!("explain analyze {SHUFFLE}"))
        .await
        .join("\n");
    assert!(plan.contains(&cluster.workers[0].url) && !plan.contains(&cluster.workers[1].url));

    held.release();
    assert_eq!(query.await.unwrap().unwrap(), SHUFFLED);
    assert_eq!(cluster.history("attempt").await[0], "0");
    assert_eq!(cluster.workers[1].process.0.wait().unwrap().code(), Some(0));
    cluster.settled(2).await;
}
