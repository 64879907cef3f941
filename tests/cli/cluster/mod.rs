//! A server and its workers, each a process, over one S3 server.

mod clouds;
mod failures;
mod limits;
mod placement;
mod proxy;
mod security;

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::util::display::array_value_to_string;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::Result;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use rand::prelude::*;
use rustix::process::{Pid, Signal, kill_process};
use tokio::task::JoinHandle;
use trawl_scanner::testing::{Hold, Request, S3Server};

use crate::sandbox::{Running, Sandbox};
use crate::server::{Client, Server, TOKEN};

const CLUSTER_TOKEN: (&str, &str) = ("TRAWL_CLUSTER_TOKEN", "a-token-for-workers");
/// Only so that a failing test ends.
const PATIENCE: Duration = Duration::from_secs(90);
const SPREAD_ALL: &str = "--set=cluster.min-scan-bytes=0";

const FILES: i64 = 6;
const FILE_ROWS: i64 = 70_000;
/// Its workers shuffle to each other, and it gives no row until all have read everything.
const SHUFFLE: &str = "select sum(n), sum(total) from (select count(*) n, sum(id) total from 's3://bucket/t/' group by id % 100)";
const SHUFFLED: [&str; 1] = ["420000|88199790000"];

/// Rising ids and noise: over a megabyte, so that its footer and its rows are fetched apart.
fn file(number: i64, group_rows: usize) -> Vec<u8> {
    let mut random = StdRng::seed_from_u64(number as u64);
    let ids = number * FILE_ROWS..(number + 1) * FILE_ROWS;
    let noise = ids.clone().map(|_| random.random());
    let noise: ArrayRef = Arc::new(Int64Array::from_iter_values(noise));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
    let batch = RecordBatch::try_from_iter([("id", ids), ("noise", noise)]).unwrap();
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_max_row_group_row_count(Some(group_rows));
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    for first in (0..batch.num_rows()).step_by(1000) {
        writer.write(&batch.slice(first, 1000)).unwrap();
    }
    writer.into_inner().unwrap()
}

/// Each process has a region of its own, which shows in its requests.
fn sender(request: &Request) -> &str {
    request.signed.as_ref().map_or("", |(_, region)| region)
}

fn reads_rows(request: &Request) -> bool {
    request
        .range
        .as_ref()
        .is_some_and(|range| range.start < 100)
}

struct Site {
    sandbox: Sandbox,
    s3: S3Server,
}

impl Site {
    fn new() -> Self {
        let (sandbox, s3) = (Sandbox::new(), S3Server::start());
        for number in 0..FILES {
            s3.put(&format!("t/{number}.parquet"), file(number, 1 << 20));
        }
        Self { sandbox, s3 }
    }

    fn command(&self, region: &str, args: &[&str]) -> Command {
        let mut command = self.sandbox.command(args);
        command
            .envs(self.s3.environment())
            .env("AWS_REGION", region);
        command.envs([CLUSTER_TOKEN, ("TRAWL_TOKEN", TOKEN)]);
        command
    }

    fn worker(&self, number: usize, flags: &[&str]) -> Worker {
        let mut command = self.command(&format!("worker{number}"), &["worker"]);
        Worker::of(command.args(flags))
    }

    fn serve(&self, workers: &[&str], flags: &[&str]) -> Command {
        let mut command = self.command("server", &["serve", "--allow", "s3://bucket/"]);
        command.args(workers.iter().map(|url| format!("--worker={url}")));
        command.args(flags);
        command
    }
}

struct Worker {
    process: Running,
    url: String,
    log: Receiver<String>,
}

impl Worker {
    /// It takes a free port, unless `command` names one.
    fn of(command: &mut Command) -> Self {
        let mut process = Running(command.env("TRAWL_LISTEN", "127.0.0.1:0").spawn().unwrap());
        let lines = BufReader::new(process.0.stderr.take().unwrap()).lines();
        let (sender, log) = mpsc::channel();
        std::thread::spawn(move || {
            lines
                .map_while(|it| it.ok())
                .try_for_each(|it| sender.send(it))
        });
        let url = String::new();
        let mut worker = Self { process, url, log };
        worker.url = worker.logged("listening: ").replace("listening: ", "");
        worker
    }

    fn logged(&self, text: &str) -> String {
        let mut lines = std::iter::from_fn(|| self.log.recv_timeout(PATIENCE).ok());
        let line = lines.find(|line| line.contains(text));
        line.unwrap_or_else(|| panic!("never logged: {text}"))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }
}

fn urls(workers: &[Worker]) -> Vec<&str> {
    workers.iter().map(|worker| &*worker.url).collect()
}

struct Cluster {
    server: Server,
    workers: Vec<Worker>,
    site: Site,
}

impl Cluster {
    /// Three workers, which are given every scan.
    fn new() -> Self {
        Self::with(&[SPREAD_ALL], &[])
    }

    fn with(server_flags: &[&str], worker_flags: &[&str]) -> Self {
        let site = Site::new();
        let workers: Vec<_> = (0..3).map(|it| site.worker(it, worker_flags)).collect();
        let server = Server::of(site.serve(&urls(&workers), server_flags));
        Self {
            server,
            workers,
            site,
        }
    }

    /// Replaces the server by one of these workers.
    fn serve(&mut self, workers: &[&str], flags: &[&str]) {
        self.server = Server::of(self.site.serve(workers, flags));
    }

    async fn client(&self) -> Client {
        self.server.client(Some(TOKEN)).await
    }

    async fn try_rows(&self, sql: &str) -> Result<Vec<String>> {
        answer(self.client().await, sql.to_owned()).await
    }

    async fn rows(&self, sql: &str) -> Vec<String> {
        let rows = self.try_rows(sql).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// Waits until `sql` gives `rows`.
    async fn until(&self, sql: &str, rows: &[&str]) {
        let began = Instant::now();
        loop {
            let found = self.rows(sql).await;
            if found == rows {
                return;
            }
            assert!(began.elapsed() < PATIENCE, "{sql} still gives {found:?}");
        }
    }

    /// Keeps a worker's next read of rows waiting.
    fn hold(&self, worker: usize) -> Hold {
        let region = format!("worker{worker}");
        (self.site.s3).hold(move |request| sender(request) == region && reads_rows(request))
    }

    /// Starts [`SHUFFLE`], and returns once `worker` is held in the middle of it.
    async fn stalled(&self, worker: usize) -> (JoinHandle<Result<Vec<String>>>, Hold) {
        let held = self.hold(worker);
        let mut query = tokio::spawn(answer(self.client().await, SHUFFLE.to_owned()));
        tokio::select! {
            () = held.arrived() => (query, held),
            ended = &mut query => panic!("worker {worker} read nothing: {ended:?}"),
        }
    }

    /// These columns of `system.queries`, for the queries that read the bucket.
    async fn history(&self, columns: &str) -> Vec<String> {
        let of_bucket = "sql like '%s3:/' || '/bucket%'";
        let sql =
            format!("select {columns} from system.queries where {of_bucket} order by started");
        self.rows(&sql).await
    }

    /// Whether `sql` is planned for the workers.
    async fn spreads(&self, sql: &str) -> bool {
        let plan = self.rows(&format!("explain {sql}")).await;
        plan.iter().any(|line| line.contains("DistributedExec"))
    }

    /// Waits until this many workers answer, and no process holds an attempt, a resource or a byte.
    async fn settled(&self, workers: usize) {
        let sql = "select count(memory_bytes), coalesce(sum(memory_bytes), 0), \
            (select count(*) from system.attempts where node <> 'local'), \
            (select count(*) from system.resources) from system.workers";
        self.until(sql, &[&format!("{workers}|0|0|0")]).await;
        self.server.settled().await;
    }
}

async fn start(client: &mut Client, sql: &str) -> Result<FlightRecordBatchStream> {
    let info = client.execute(sql.into(), None).await?;
    client
        .do_get(info.endpoint[0].ticket.clone().unwrap())
        .await
}

/// Each row as its values joined by `|`.
fn lines(batch: &RecordBatch) -> Vec<String> {
    let line = |row| {
        let values = batch.columns().iter();
        let values = values.map(|column| array_value_to_string(column, row).unwrap());
        values.collect::<Vec<_>>().join("|")
    };
    (0..batch.num_rows()).map(line).collect()
}

async fn answer(mut client: Client, sql: String) -> Result<Vec<String>> {
    let batches: Vec<_> = start(&mut client, &sql).await?.try_collect().await?;
    Ok(batches.iter().flat_map(lines).collect())
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &str) {
    let error = result.err().expect("the query succeeded").to_string();
    assert!(error.contains(words), "{error}");
}
