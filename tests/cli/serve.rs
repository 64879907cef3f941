use std::fs;
use std::os::unix::fs::PermissionsExt;

use futures::{StreamExt, TryStreamExt};
use rustix::process::{Pid, Signal, kill_process};
use tonic::Code;

use crate::sandbox::{ENDLESS, FAILS_LATE, Sandbox};
use crate::server::{Server, TOKEN, code, fetch, query, write};

#[tokio::test]
async fn every_call_needs_the_token() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, Some(TOKEN), &[]);
    let mut client = server.client(Some(TOKEN)).await;
    let info = client
        .execute("select count(*) from range(3)".into(), None)
        .await
        .unwrap();
    for token in [None, Some("wrong")] {
        let mut stranger = server.client(token).await;
        assert_eq!(
            code(query(&mut stranger, "select 1").await),
            Code::Unauthenticated
        );
        assert_eq!(
            code(stranger.prepare("select 1".into(), None).await),
            Code::Unauthenticated
        );
        assert_eq!(
            code(fetch(&mut stranger, &info).await),
            Code::Unauthenticated
        );
    }
    assert_eq!(fetch(&mut client, &info).await.unwrap(), [3]);
    assert_eq!(code(fetch(&mut client, &info).await), Code::NotFound);
}

#[tokio::test]
async fn a_token_is_made_once_and_kept_private() {
    let sandbox = Sandbox::new();
    drop(Server::start(&sandbox, None, &[]));
    let token = sandbox.read("home/token");
    assert_eq!(
        fs::metadata(sandbox.path("home/token"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    let server = Server::start(&sandbox, None, &[]);
    let mut client = server.client(Some(token.trim())).await;
    assert_eq!(
        query(&mut client, "select count(*) from range(3)")
            .await
            .unwrap(),
        [3]
    );
}

#[tokio::test]
async fn only_allowed_paths_are_read_and_never_the_home() {
    let sandbox = Sandbox::new();
    for name in ["data/a.parquet", "data2/a.parquet", "home/a.parquet"] {
        write(&sandbox, name, 7);
    }
    let server = Server::start(&sandbox, Some(TOKEN), &["--allow", "."]);
    let mut client = server.client(Some(TOKEN)).await;
    assert_eq!(
        code(query(&mut client, "select * from 'home/a.parquet'").await),
        Code::PermissionDenied
    );

    let server = Server::start(&sandbox, Some(TOKEN), &["--allow", "data"]);
    let mut client = server.client(Some(TOKEN)).await;
    assert_eq!(
        query(&mut client, "select * from 'data/a.parquet'")
            .await
            .unwrap(),
        [7]
    );
    for path in [
        "data2/a.parquet",
        "data/../data2/a.parquet",
        "data*/a.parquet",
    ] {
        let refused = query(&mut client, &format!("select * from '{path}'")).await;
        assert_eq!(code(refused), Code::PermissionDenied, "{path}");
    }
}

#[tokio::test]
async fn a_prepared_statement_finds_its_files_anew() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("data")).unwrap();
    let server = Server::start(&sandbox, Some(TOKEN), &["--allow", "data"]);
    let mut client = server.client(Some(TOKEN)).await;
    let sql = "select * from 'data/*.parquet' order by n";
    let mut prepared = client.prepare(sql.into(), None).await.unwrap();
    for (value, expected) in [(1, &[1][..]), (2, &[1, 2])] {
        write(&sandbox, &format!("data/{value}.parquet"), value);
        let info = prepared.execute().await.unwrap();
        assert_eq!(fetch(&mut client, &info).await.unwrap(), expected);
    }
    prepared.close().await.unwrap();
}

#[tokio::test]
async fn the_server_and_the_command_line_share_their_catalogs() {
    let sandbox = Sandbox::new();
    write(&sandbox, "old/db/t/0.parquet", 1);
    write(&sandbox, "new/db/t/0.parquet", 2);
    let server = Server::start(&sandbox, Some(TOKEN), &[]);
    let mut client = server.client(Some(TOKEN)).await;
    let create = "create catalog lake properties ('type' = 'files', 'warehouse' = 'old')";
    assert!(query(&mut client, create).await.unwrap().is_empty());
    let view = "create view v as select n from lake.db.t";
    assert_eq!(client.execute_update(view.into(), None).await.unwrap(), 0);
    assert_eq!(sandbox.stdout(&["from v"]), "n\n1\n");

    let mut prepared = client.prepare("from v".into(), None).await.unwrap();
    let before = prepared.execute().await.unwrap();
    sandbox.stdout(&["alter catalog lake set properties ('warehouse' = 'new')"]);
    let after = prepared.execute().await.unwrap();
    assert_eq!(fetch(&mut client, &before).await.unwrap(), [1]);
    assert_eq!(fetch(&mut client, &after).await.unwrap(), [2]);

    let mut drop = client.prepare("drop view v".into(), None).await.unwrap();
    assert_eq!(sandbox.stdout(&["show tables"]), "name\nv\n");
    assert_eq!(drop.execute_update().await.unwrap(), 0);
    assert_eq!(code(prepared.execute().await), Code::InvalidArgument);
}

#[tokio::test]
async fn failures_arrive_with_their_codes() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, Some(TOKEN), &[]);
    let mut client = server.client(Some(TOKEN)).await;
    let long_message = format!("select \"{}\"", "é".repeat(50_000));
    for sql in [
        "",
        "selec 1",
        &long_message,
        &FAILS_LATE.replace("as int", "as bigint"),
    ] {
        assert_eq!(code(query(&mut client, sql).await), Code::InvalidArgument);
    }
    let server = Server::start(&sandbox, Some(TOKEN), &["--set", "query.timeout=1ms"]);
    let mut client = server.client(Some(TOKEN)).await;
    assert_eq!(
        code(query(&mut client, ENDLESS).await),
        Code::DeadlineExceeded
    );
}

#[tokio::test]
async fn a_signal_stops_a_busy_server() {
    for (signal, status) in [(Signal::TERM, 0), (Signal::INT, 130)] {
        let sandbox = Sandbox::new();
        let mut server = Server::start(&sandbox, Some(TOKEN), &["--drain-timeout", "0s"]);
        let mut client = server.client(Some(TOKEN)).await;
        let info = client.execute(ENDLESS.into(), None).await.unwrap();
        let mut batches = client
            .do_get(info.endpoint[0].ticket.clone().unwrap())
            .await
            .unwrap();
        batches.next().await.unwrap().unwrap();
        assert_eq!(server.process.stop(signal), Some(status));
        assert!(batches.try_collect::<Vec<_>>().await.is_err());
    }
}

#[test]
fn an_unsafe_start_is_refused() {
    let sandbox = Sandbox::new();
    // The test holds the port, so that a server that lost the check could not listen either.
    let held = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let everywhere = format!("0.0.0.0:{}", held.local_addr().unwrap().port());
    assert!(
        sandbox
            .stderr(2, &["serve", "--listen", &everywhere])
            .contains("--insecure")
    );
    let monitored = [
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--http-listen",
        &everywhere,
    ];
    assert!(sandbox.stderr(2, &monitored).contains("--insecure"));
    fs::write(sandbox.path("junk"), "junk").unwrap();
    let broken = [
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--tls-cert",
        "junk",
        "--tls-key",
        "junk",
    ];
    assert!(sandbox.stderr(2, &broken).contains("PEM"));
    let mut command = sandbox.command(&["serve", "--listen", "127.0.0.1:0"]);
    assert_eq!(
        command
            .env("TRAWL_TOKEN", "")
            .output()
            .unwrap()
            .status
            .code(),
        Some(2)
    );
}

#[tokio::test]
async fn sigterm_lets_admitted_queries_finish_and_refuses_others() {
    let sandbox = Sandbox::new();
    let mut server = Server::start(&sandbox, Some(TOKEN), &["--drain-timeout", "1h"]);
    let mut client = server.client(Some(TOKEN)).await;
    let sql = "select count(*) from range(5)";
    let info = client.execute(sql.into(), None).await.unwrap();
    assert!(server.get("/healthz").contains(" 200 "));
    kill_process(Pid::from_child(&server.process.0), Signal::TERM).unwrap();
    server.logged("draining");
    assert!(server.get("/healthz").contains(" 503 "));
    assert!(query(&mut client, sql).await.is_err());
    assert_eq!(fetch(&mut client, &info).await.unwrap(), [5]);
    assert_eq!(server.process.0.wait().unwrap().code(), Some(0));
}

#[tokio::test]
async fn a_full_server_says_that_it_is_overloaded() {
    let sandbox = Sandbox::new();
    let server = Server::start(
        &sandbox,
        Some(TOKEN),
        &["--running-queries=1", "--queued-queries=0"],
    );
    let mut client = server.client(Some(TOKEN)).await;
    let info = client.execute(ENDLESS.into(), None).await.unwrap();
    let mut batches = client
        .do_get(info.endpoint[0].ticket.clone().unwrap())
        .await
        .unwrap();
    batches.next().await.unwrap().unwrap();
    let mut other = server.client(Some(TOKEN)).await;
    assert_eq!(
        code(query(&mut other, "select count(*) from range(5)").await),
        Code::ResourceExhausted
    );
}

#[tokio::test]
async fn each_query_logs_a_line_of_json() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, Some(TOKEN), &[]);
    let mut client = server.client(Some(TOKEN)).await;
    query(&mut client, "create user ann password 'CANARY'")
        .await
        .unwrap();
    query(&mut client, "select count(*) as marked from range(5)")
        .await
        .unwrap();
    loop {
        let line = server.logged("");
        assert!(
            serde_json::from_str::<serde_json::Value>(&line)
                .unwrap()
                .is_object()
        );
        assert!(!line.contains("CANARY"), "{line}");
        if line.contains("marked") {
            break;
        }
    }
}
