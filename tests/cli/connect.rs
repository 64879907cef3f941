//! `trawl --connect`.

use std::io::Read;
use std::process::Command;

use rustix::process::Signal;

use crate::sandbox::{ENDLESS, FAILS_LATE, Running, Sandbox, succeeded};
use crate::server::{Server, TOKEN};

fn connected(sandbox: &Sandbox, server: &Server, args: &[&str]) -> Command {
    let mut command = sandbox.command(&["--connect", &server.url]);
    command.args(args).env("TRAWL_TOKEN", TOKEN);
    command
}

#[test]
fn output_and_status_are_as_in_process() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, Some(TOKEN), &[]);
    let script = "; select ';' as \"a;\", [1.50] as l -- b;c\n, /* ; */ $$;$$ as d;; \
        select cast('2026-05-01 00:00:00Z' as timestamptz) as t; set timezone = 'UTC'; show timezone; -- end";
    for (args, status) in [
        (
            &[
                "--set",
                "timezone=Asia/Seoul",
                "--set",
                "query.sampling-window=5",
                script,
            ][..],
            0,
        ),
        (&["--format", "json", script], 0),
        (&["--format", "table", "select 1 as n where false"], 0),
        (&["select repeat('x', 5000000) as long"], 0),
        (&["select 1 as n; select nothing"], 1),
        (&["select 1 as n; select 'open;"], 1),
        (&["--set", "no.such=1", "select 1"], 2),
        (&["-o", "failed.csv", FAILS_LATE], 1),
    ] {
        let remote = connected(&sandbox, &server, args).output().unwrap();
        let local = sandbox.command(args).output().unwrap();
        assert_eq!(remote.status.code(), Some(status), "{args:?}: {remote:?}");
        assert_eq!(remote, local, "{args:?}");
    }
    assert!(!sandbox.path("failed.csv").exists());
    succeeded(
        connected(&sandbox, &server, &["-o", "out.parquet", "select 7 as n"])
            .output()
            .unwrap(),
    );
    assert_eq!(sandbox.stdout(&["from 'out.parquet'"]), "n\n7\n");
}

#[test]
fn a_user_logs_in_and_no_secret_is_shown() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, Some(TOKEN), &[]);
    succeeded(
        connected(
            &sandbox,
            &server,
            &["create user ann password 'the-right-one'"],
        )
        .output()
        .unwrap(),
    );
    let run = |password: &str, sql: &str| {
        let variables = [("TRAWL_USER", "ann"), ("TRAWL_PASSWORD", password)];
        connected(&sandbox, &server, &[sql])
            .envs(variables)
            .output()
            .unwrap()
    };
    assert_eq!(succeeded(run("the-right-one", "select 1 as n")), "n\n1\n");
    assert_eq!(run("the-right-one", "drop user ann").status.code(), Some(1));
    let refused = run("CANARY", "select 1");
    assert_eq!(refused.status.code(), Some(1));
    assert!(!String::from_utf8_lossy(&refused.stderr).contains("CANARY"));
    let with_password = server.url.replace("://", "://ann:CANARY@");
    assert!(
        !sandbox
            .stderr(2, &["--connect", &with_password, "select 1"])
            .contains("CANARY")
    );
    assert!(
        sandbox
            .stderr(2, &["--connect", &server.url, "select 1"])
            .contains("TRAWL_TOKEN")
    );
}

#[tokio::test]
async fn ctrl_c_ends_the_query_on_the_server() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, Some(TOKEN), &[]);
    let mut client = Running(connected(&sandbox, &server, &[ENDLESS]).spawn().unwrap());
    client
        .0
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0; 100])
        .unwrap();
    assert_eq!(client.stop(Signal::INT), Some(130));
    server.settled().await;
}
