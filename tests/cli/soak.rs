//! Many clients, a failing store, and queries stopped at random points: no answer may be wrong and
//! nothing may stay held. `benchmarks/soak` runs the long version.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow_flight::FlightInfo;
use arrow_flight::error::{FlightError, Result};
use arrow_flight::sql::{Any, TicketStatementQuery};
use futures::future::join_all;
use prost::Message;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tonic::Code;
use trawl_scanner::testing::{Fault, S3Server};

use crate::sandbox::Sandbox;
use crate::server::{Client, Server, TOKEN, fetch, query};
use crate::sessions::cancel;

const FILES: i64 = 4;
const ROWS: i64 = 4000;

#[tokio::test]
async fn a_short_soak_leaves_nothing_behind() {
    soak(env!("CARGO_BIN_EXE_trawl"), 8, 200).await;
}

#[tokio::test]
#[ignore = "a benchmark of the binary in $TRAWL"]
async fn the_long_soak() {
    soak(&std::env::var("TRAWL").unwrap(), 64, 10_000).await;
}

async fn soak(binary: &str, clients: u64, queries: usize) {
    let (sandbox, store) = (Sandbox::new(), S3Server::start());
    fs::create_dir(sandbox.path("data")).unwrap();
    for file in 0..FILES {
        let name = format!("data/{file}.parquet");
        let sql = format!(
            "select n, n % 7 as k from range({ROWS}) t(n) where n * {FILES} // {ROWS} = {file}"
        );
        sandbox.stdout(&["-o", &name, &sql]);
        store.put(&name, fs::read(sandbox.path(&name)).unwrap());
    }
    let mut command = Command::new(binary);
    let isolated = sandbox.command(&[]);
    command
        .env_clear()
        .current_dir(sandbox.path(""))
        .stderr(std::process::Stdio::piped());
    command.envs(
        isolated
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    command.envs(store.environment()).env("TRAWL_TOKEN", TOKEN);
    command.args(["serve", "--allow", "data", "--allow", "s3://bucket/data/"]);
    let run = Run {
        server: Server::of(command),
        store,
        queries,
        begun: AtomicUsize::new(0),
        began: Instant::now(),
    };

    let mut outcomes = BTreeMap::new();
    for outcome in join_all((0..clients).map(|seed| run.client(seed)))
        .await
        .concat()
    {
        *outcomes.entry(outcome).or_insert(0) += 1;
    }
    run.server.settled().await;
    run.sample(queries);
    println!("{outcomes:?}; no live attempts, resources or reserved bytes");
    assert!(outcomes["right"] > queries * 3 / 4, "{outcomes:?}");
}

struct Run {
    server: Server,
    store: S3Server,
    queries: usize,
    begun: AtomicUsize,
    began: Instant,
}

impl Run {
    async fn connect(&self, random: &mut StdRng) -> Client {
        let mut client = self.server.client(Some(TOKEN)).await;
        // Without shortcuts nothing is cached, so the store goes on being read.
        let set = format!("set scan.shortcuts = {}", random.random_bool(0.7));
        query(&mut client, &set).await.unwrap();
        client
    }

    async fn client(&self, seed: u64) -> Vec<&'static str> {
        let mut random = StdRng::seed_from_u64(seed);
        let (mut client, mut outcomes) = (self.connect(&mut random).await, Vec::new());
        let mut usual = Duration::from_millis(10);
        loop {
            let number = self.begun.fetch_add(1, Relaxed);
            if number >= self.queries {
                return outcomes;
            }
            if number.is_multiple_of(self.queries / 10) {
                self.sample(number);
            }
            let (sql, expected) = self.draw(&mut random);
            let (fate, began) = (random.random_range(0..20), Instant::now());
            let answer = match fate {
                0 | 1 => {
                    Some(killed(&mut client, &sql, fate == 0, random.random_range(0..50)).await)
                }
                2 => client.execute(sql.clone(), None).await.err().map(Err),
                3 => tokio::time::timeout(usual.mul_f64(random.random()), query(&mut client, &sql))
                    .await
                    .ok(),
                _ => Some(query(&mut client, &sql).await),
            };
            outcomes.push(match answer {
                None => {
                    client = self.connect(&mut random).await;
                    "abandoned"
                }
                Some(Ok(values)) => {
                    assert_eq!(values, expected, "{sql}");
                    usual = began.elapsed();
                    if fate < 4 {
                        "right, before it could be stopped"
                    } else {
                        "right"
                    }
                }
                Some(Err(FlightError::Tonic(status))) => match status.code() {
                    Code::Cancelled | Code::NotFound if fate < 2 => "killed",
                    Code::Unavailable | Code::PermissionDenied if sql.contains("s3:") => {
                        "failed with the store"
                    }
                    Code::ResourceExhausted if status.message().contains("overloaded") => {
                        "overloaded"
                    }
                    _ => panic!("{sql}: {status}"),
                },
                Some(Err(error)) => panic!("{sql}: {error}"),
            });
        }
    }

    /// A query and its answer. One in five of those on the store also brings a fault.
    fn draw(&self, random: &mut StdRng) -> (String, Vec<i64>) {
        let is_remote = random.random_bool(0.4);
        if is_remote && random.random_bool(0.2) {
            let fault = match random.random_range(0..10) {
                0 => Fault::error(403, "AccessDenied"),
                1..4 => Fault::Reset,
                4..7 => Fault::CutBody(10),
                _ => Fault::error(503, "SlowDown"),
            };
            self.store.inject(|request| request.is_read(), fault);
        }
        let t = if is_remote {
            "'s3://bucket/data/'"
        } else {
            "'data/'"
        };
        let x = random.random_range(10..ROWS);
        match random.random_range(0..5) {
            0 => (format!("select k from {t} where n = {x}"), vec![x % 7]),
            1 => (
                format!("select n from {t} where n < {x} order by n"),
                (0..x).collect(),
            ),
            2 => (
                format!("select n from {t} where n < {x} order by n desc limit 2"),
                vec![x - 1, x - 2],
            ),
            3 => (
                format!("select count(*) from {t} where n < {x} group by k order by k"),
                (0..7).map(|k| (x + 6 - k) / 7).collect(),
            ),
            _ => (
                format!("select count(*) from {t} a join 'data/' b on a.n = b.n + {x}"),
                vec![ROWS - x],
            ),
        }
    }

    fn sample(&self, number: usize) {
        self.store.take_requests();
        let process = format!("/proc/{}", self.server.process.0.id());
        if let Ok(descriptors) = fs::read_dir(format!("{process}/fd")) {
            let status = fs::read_to_string(format!("{process}/status")).unwrap();
            let resident = status
                .lines()
                .find(|line| line.starts_with("VmRSS"))
                .unwrap();
            println!(
                "{number} queries, {:.0?}: {} descriptors, {resident}",
                self.began.elapsed(),
                descriptors.count()
            );
        }
    }
}

/// Races the fetch with `KILL QUERY` or the cancel action, which first gives way for some `turns`.
async fn killed(
    client: &mut Client,
    sql: &str,
    by_statement: bool,
    turns: usize,
) -> Result<Vec<i64>> {
    let info = client.execute(sql.into(), None).await?;
    let mut killer = client.clone();
    let kill = async {
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
        if by_statement {
            // It fails if the query has ended.
            let _ = query(&mut killer, &format!("kill query '{}'", query_id(&info))).await;
        } else {
            cancel(&mut killer, &info).await;
        }
    };
    tokio::join!(kill, fetch(client, &info)).1
}

fn query_id(info: &FlightInfo) -> String {
    let ticket = Any::decode(info.endpoint[0].ticket.clone().unwrap().ticket).unwrap();
    let ticket: TicketStatementQuery = ticket.unpack().unwrap().unwrap();
    String::from_utf8(ticket.statement_handle[16..].to_vec()).unwrap()
}
