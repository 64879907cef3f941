//! The progress line and the line of cost.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use futures::TryStreamExt;
use trawl_engine::{Config, Engine, Tracker, statements};
use trawl_scanner::testing::S3Server;

use crate::pty::{CTRL_C, Terminal};
use crate::sandbox::{ENDLESS, Sandbox, succeeded};

const SUM: &str = "select max(n) as most from 's3://bucket/t/' where n % 2 = 0";

/// Three files, each too large to come whole with its footer.
fn lake(sandbox: &Sandbox) -> S3Server {
    let s3 = S3Server::start();
    let sql =
        "select cast(random() * 1e15 as bigint) * 2 + 1 as n from range(300000) union all select 4";
    sandbox.stdout(&[sql, "-o", "part.parquet"]);
    for name in ["a", "b", "c"] {
        let bytes = fs::read(sandbox.path("part.parquet")).unwrap();
        s3.put(&format!("t/{name}.parquet"), bytes);
    }
    s3
}

fn on(s3: &S3Server, mut command: Command) -> Command {
    command.envs(s3.environment());
    command
}

#[test]
fn each_stage_is_shown_and_only_the_result_and_its_cost_remain() {
    let sandbox = Sandbox::new();
    let s3 = lake(&sandbox);
    let listing = s3.hold(|request| request.is_listing);
    let footer = s3.hold(|request| request.is_read() && request.key.ends_with("c.parquet"));
    let column = s3.hold(|request| request.is_read() && request.key.ends_with("c.parquet"));
    let mut terminal = Terminal::start(on(&s3, sandbox.command(&[SUM])), 100);
    terminal.until_shown("finding files");
    listing.release();
    terminal.until_shown("opened 2 files");
    footer.release();
    let line = terminal.until_shown("2/3 files");
    assert!(
        line.starts_with("reading 66%") && line.contains(" MiB"),
        "{line}"
    );
    column.release();

    let (status, screen) = terminal.finish();
    let (result, cost) = screen.rsplit_once('\n').unwrap();
    assert_eq!((status, result), (Some(0), " most\n------\n    4\n(1 row)"));
    let requests = s3.take_requests().len();
    let end = format!(" MiB in {requests} requests; pruned 0% of row groups");
    assert!(
        cost.starts_with("1 row in ") && cost.ends_with(&end),
        "{cost}"
    );
}

#[test]
fn progress_goes_on_while_a_file_is_written_and_ctrl_c_erases_it() {
    let sandbox = Sandbox::new();
    let sql = format!("{ENDLESS} where value < 10000");
    let mut terminal = Terminal::start(sandbox.command(&[&sql, "-o", "out.csv"]), 30);
    let line = terminal.until_shown("running");
    assert!(line.chars().count() < 30, "{line}");
    terminal.press(CTRL_C);
    assert_eq!(terminal.finish(), (Some(130), String::new()));
    assert!(sandbox.names().is_empty());
}

#[test]
fn none_of_it_goes_into_a_pipe_or_a_file() {
    let sandbox = Sandbox::new();
    let s3 = lake(&sandbox);
    let (first, second) = (s3.hold(|it| it.is_listing), s3.hold(|it| it.is_listing));
    let piped = on(&s3, sandbox.command(&[SUM])).spawn().unwrap();
    futures::executor::block_on(first.arrived());
    // It starts later, so once it shows progress the other has been slow too.
    let file = File::create(sandbox.path("out.csv")).unwrap();
    let mut terminal = Terminal::start_with(on(&s3, sandbox.command(&[SUM])), 80, |command| {
        command.stdout(Stdio::from(file));
    });
    terminal.until_shown("finding files");
    drop((first, second));

    let piped = piped.wait_with_output().unwrap();
    assert_eq!(String::from_utf8_lossy(&piped.stderr), "");
    assert_eq!(succeeded(piped), "most\n4\n");
    assert!(terminal.finish().1.starts_with("1 row in "));
    assert_eq!(sandbox.read("out.csv"), "most\n4\n");
}

#[test]
fn the_cost_tells_what_was_pruned() {
    let sandbox = Sandbox::new();
    for (day, n) in [(1, 1), (1, 2), (1, 3), (1, 4), (2, 5), (3, 6)] {
        crate::server::write(&sandbox, &format!("t/day={day}/{n}.parquet"), n);
    }
    let mut shell = Terminal::shell(sandbox.command(&[]), 120);
    let lines = shell.enter("select s from 't' where day = 1 and n = 2;");
    let end = "pruned 2 partitions, 75% of row groups";
    assert!(lines.last().unwrap().ends_with(end), "{lines:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_scan_is_counted_once_however_many_partitions_start_it_together() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["from range(20000) t(n)", "-o", "0.parquet"]);
    for file in 1..100 {
        let copy = sandbox.path(format!("{file}.parquet"));
        fs::hard_link(sandbox.path("0.parquet"), copy).unwrap();
    }
    let config = Config {
        home: Some(sandbox.path("home")),
        ..Config::default()
    };
    let session = Engine::new(config).unwrap().local_session();
    let sql = format!(
        "select max(n % 7) from '{}'",
        sandbox.path("*.parquet").display()
    );
    let statement = statements(&sql).next().unwrap().unwrap();
    for _ in 0..10 {
        let tracker = Tracker::default();
        let rows = tracker.follow(session.execute(&statement)).await.unwrap();
        rows.try_collect::<Vec<_>>().await.unwrap();
        let covered = tracker.progress().unwrap().covered;
        assert_eq!((covered.files, covered.files_done), (100, 100));
    }
}
