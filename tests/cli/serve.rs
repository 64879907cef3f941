use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use arrow_flight::FlightInfo;
use arrow_flight::error::{FlightError, Result};
use arrow_flight::sql::client::FlightSqlServiceClient;
use futures::{StreamExt, TryStreamExt};
use rustix::process::Signal;
use tonic::Code;
use tonic::transport::Channel;

use crate::sandbox::{ENDLESS, FAILS_LATE, Running, Sandbox};

type Client = FlightSqlServiceClient<Channel>;

const TOKEN: &str = "a-token-for-tests";

struct Server {
    process: Running,
    address: String,
}

impl Server {
    fn start(sandbox: &Sandbox, token: Option<&str>, flags: &[&str]) -> Self {
        let mut command = sandbox.command(&["serve", "--listen", "127.0.0.1:0"]);
        command
            .args(flags)
            .envs(token.map(|token| ("TRAWL_TOKEN", token)));
        let mut process = Running(command.spawn().unwrap());
        let mut lines = BufReader::new(process.0.stderr.as_mut().unwrap()).lines();
        let address = lines.find_map(|line| {
            line.unwrap()
                .strip_prefix("listening: grpc://")
                .map(|rest| format!("http://{rest}"))
        });
        Self {
            address: address.expect("the server did not start"),
            process,
        }
    }

    async fn client(&self, token: Option<&str>) -> Client {
        let channel = Channel::from_shared(self.address.clone())
            .unwrap()
            .connect()
            .await
            .unwrap();
        let mut client = Client::new(channel);
        token
            .into_iter()
            .for_each(|token| client.set_token(token.into()));
        client
    }
}

/// The first column, which must have come with the announced schema.
async fn fetch(client: &mut Client, info: &FlightInfo) -> Result<Vec<i64>> {
    let announced = info.clone().try_decode_schema()?;
    let mut batches = client
        .do_get(info.endpoint[0].ticket.clone().unwrap())
        .await?;
    let mut values = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        assert_eq!(*batch.schema(), announced);
        values.extend(batch.column(0).as_primitive::<Int64Type>().values());
    }
    Ok(values)
}

async fn query(client: &mut Client, sql: &str) -> Result<Vec<i64>> {
    let info = client.execute(sql.into(), None).await?;
    fetch(client, &info).await
}

#[track_caller]
fn code<T>(result: Result<T>) -> Code {
    match result.err().expect("the call succeeded") {
        FlightError::Tonic(status) => status.code(),
        other => panic!("no status: {other}"),
    }
}

fn write(sandbox: &Sandbox, name: &str, value: i64) {
    fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
    sandbox.stdout(&[
        "-o",
        name,
        &format!("select cast({value} as bigint) as n, 'text' as s"),
    ]);
}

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
async fn a_client_cannot_change_the_servers_settings() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, Some(TOKEN), &["--set", "timezone=Asia/Seoul"]);
    let mut client = server.client(Some(TOKEN)).await;
    let hour =
        "select cast(extract(hour from cast('2026-05-01 00:00:00Z' as timestamptz)) as bigint)";
    for sql in [
        "set timezone = 'UTC'",
        "use local",
        &format!("set timezone = 'UTC'; {hour}"),
    ] {
        assert_eq!(code(query(&mut client, sql).await), Code::InvalidArgument);
    }
    assert_eq!(query(&mut client, hour).await.unwrap(), [9]);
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
        let mut server = Server::start(&sandbox, Some(TOKEN), &[]);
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
