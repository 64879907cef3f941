//! Standard input as the path `-`.

use std::io::Write;
use std::process::{Output, Stdio};

use crate::pty::Terminal;
use crate::sandbox::{Sandbox, succeeded};
use crate::server::{Server, TOKEN};

fn piped(sandbox: &Sandbox, args: &[&str], input: &[u8]) -> Output {
    let mut command = sandbox.command(args);
    let mut process = command.stdin(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(input).unwrap();
    process.wait_with_output().unwrap()
}

#[test]
fn a_pipe_is_read_by_every_relation_and_statement_and_leaves_no_file() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&[
        "select value as n from range(100000) t(value)",
        "-o",
        "a.parquet",
    ]);
    let parquet = std::fs::read(sandbox.path("a.parquet")).unwrap();
    let sql = "create temp view v as from read_parquet('-'); \
        select count(*) as pairs from v join read_parquet('-') using (n); \
        select max(n) as most, min(filename) as name from read_parquet('-', filename => true)";
    let answers = succeeded(piped(&sandbox, &[sql], &parquet));
    assert_eq!(answers, "pairs\n100000\nmost,name\n99999,-\n");
    assert_eq!(sandbox.names(), ["a.parquet"]);
}

#[test]
fn it_is_refused_where_it_holds_the_sql_is_a_terminal_or_is_a_servers() {
    let (sandbox, sql) = (Sandbox::new(), "from read_parquet('-')");
    for args in [&[][..], &["-f", "-"]] {
        let error = piped(&sandbox, args, sql.as_bytes()).stderr;
        assert!(String::from_utf8(error).unwrap().contains("holds the SQL"));
    }
    Terminal::start(sandbox.command(&[sql]), 200).until_shown("is a terminal");
    let error = sandbox.stderr(1, &["copy (select 1) to '-' (format csv)"]);
    assert!(error.contains("is standard input"), "{error}");

    let server = Server::start(&sandbox, Some(TOKEN), &["--allow", "/"]);
    let mut client = sandbox.command(&["--connect", &server.url, sql]);
    let error = client.env("TRAWL_TOKEN", TOKEN).output().unwrap().stderr;
    let error = String::from_utf8(error).unwrap();
    assert!(error.contains("never reads standard input"), "{error}");
}
