//! The shell, on a pseudo-terminal.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use trawl_scanner::testing::S3Server;
use unicode_width::UnicodeWidthStr;

use crate::pty::{CTRL_C, CTRL_D, Terminal, UP};
use crate::sandbox::{ENDLESS, Sandbox};
use crate::server::{Server, TOKEN, write};

fn shell(sandbox: &Sandbox, width: u16) -> Terminal {
    Terminal::shell(sandbox.command(&[]), width)
}

/// The row of a one-row result, which the line of cost follows.
#[track_caller]
fn row(lines: Vec<String>) -> String {
    match lines.as_slice() {
        [.., row, cost] if cost.starts_with("1 row in ") => row.trim().to_owned(),
        _ => panic!("{lines:#?}"),
    }
}

#[test]
fn a_statement_ends_at_a_semicolon_and_an_error_does_not_end_the_shell() {
    let sandbox = Sandbox::new();
    let mut shell = shell(&sandbox, 80);
    assert_eq!(row(shell.enter("select 'a;' -- b;\r|| 'c' as t;")), "a;c");
    let lines = shell.enter("select 1,\r  nothing;");
    assert!(lines[2].starts_with("error: "), "{lines:?}");
    assert_eq!(lines[3..], [" 2 |   nothing;", "   |   ^^^^^^^"]);
    shell.press("select 'unfinished\r");
    shell.until_shown("end with ;");
    shell.press(CTRL_C);
    shell.until_prompt();
    assert_eq!(shell.enter("").len(), 1);
    assert_eq!(shell.enter("set timezone = 'Asia/Seoul';").len(), 1);
    assert!(row(shell.enter("show timezone;")).ends_with("Asia/Seoul"));
    shell.press(CTRL_D);
    assert_eq!(shell.finish().0, Some(0));
    assert!(shell.echoes());
}

#[test]
fn history_outlives_the_shell_without_its_secrets() {
    let sandbox = Sandbox::new();
    let mut first = shell(&sandbox, 200);
    assert!(!sandbox.path("home").exists());
    first.enter("create user ann password 'CANARY-canary';");
    first.press(UP);
    first.until_shown("CANARY");
    first.press(CTRL_C);
    first.until_prompt();
    first.enter("from read_fils('x' 's3.secret-key' => 'CANARY');");
    first.enter("select 40\r+ 2 as n;");
    first.press(".quit\r");
    assert_eq!(first.finish().0, Some(0));

    let history = sandbox.read("home/history");
    assert!(history.contains("create user ann") && !history.contains("CANARY"));
    let metadata = fs::metadata(sandbox.path("home/history")).unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
    assert_eq!(row(shell(&sandbox, 80).enter(UP)), "42");
}

#[test]
fn tab_completes_keywords_functions_paths_tables_and_columns() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("data")).unwrap();
    let sql = "select 7 as amount, 8 as \"Trip Id\"";
    sandbox.stdout(&[sql, "-o", "data/it's.parquet"]);
    sandbox.stdout(&["create view visits as select 9 as visitor"]);
    let mut shell = shell(&sandbox, 120);
    for steps in [
        &[("SEL", "SELECT"), (" coales", "SELECT coalesce(")][..],
        &[("from 'da", "'data/"), ("i", "'data/it''s.parquet'")],
        &[("from sys", "system."), ("quer", "system.queries")],
        &[("from visi", "visits"), (" order by visi", "by visitor")],
        &[
            ("from 'data/' t where t.a", "t.amount"),
            (" < trip", "\"Trip Id\""),
        ],
        // Ctrl-A goes to the start of the line.
        &[(" from 'data/'\x01select amo", "select amount from")],
        &[(".mo", ".mode"), (" ma", ".mode markdown")],
    ] {
        for (keys, completed) in steps {
            shell.press(keys);
            shell.tab_until(completed);
        }
        shell.press(CTRL_C);
        shell.until_prompt();
    }
    shell.press("from 'data/'\rwhere amo");
    shell.tab_until("amount");
    shell.press(" = \t");
    shell.until_shown("\"Trip Id\"  amount");
}

#[tokio::test]
async fn a_store_that_does_not_answer_does_not_hold_the_prompt() {
    let (sandbox, s3) = (Sandbox::new(), S3Server::start());
    let hold = s3.hold(|_| true);
    let mut command = sandbox.command(&[]);
    command.envs(s3.environment());
    let mut shell = Terminal::shell(command, 80);
    shell.press("from 's3://bucket/t/' wher\t");
    shell.until_shown("'s3://bucket/t/' where");
    hold.arrived().await;
    shell.press(CTRL_C);
    shell.until_prompt();
    hold.abandoned().await;

    s3.put("logs/2026/a.parquet", "rows");
    shell.press("from 's3://bucket/lo");
    shell.tab_until("'s3://bucket/logs/");
}

#[tokio::test]
async fn ctrl_c_cancels_only_the_query() {
    let (sandbox, s3) = (Sandbox::new(), S3Server::start());
    let hold = s3.hold(|_| true);
    let mut command = sandbox.command(&[]);
    command.envs(s3.environment());
    let mut shell = Terminal::shell(command, 200);
    for (sql, progress) in [
        ("from 's3://bucket/t/'".to_owned(), "finding files"),
        (ENDLESS.to_owned(), " rows"),
        (format!("select max(value) from ({ENDLESS})"), "running"),
    ] {
        shell.press(&format!("{sql}; select 'no' || 'more';\r"));
        shell.until_shown(progress);
        shell.press(CTRL_C);
        let screen = shell.until_prompt();
        assert!(screen.ends_with("'more';\ncancelled"), "{screen}");
    }
    hold.abandoned().await;
    let states = "select count(*) from system.queries where state = 'cancelled';";
    assert_eq!(row(shell.enter(states)), "3");

    shell.enter(".mode csv");
    shell.press(&format!("{ENDLESS};\r"));
    shell.until_shown("1000");
    shell.press(CTRL_C);
    assert!(shell.until_prompt().ends_with("cancelled"));
    assert_eq!(shell.enter("select 1 as n;")[1..3], ["n", "1"]);
}

#[test]
fn sigterm_at_the_prompt_leaves_the_terminal_usable() {
    let sandbox = Sandbox::new();
    let mut shell = shell(&sandbox, 80);
    assert!(!shell.echoes());
    assert_eq!(shell.process.stop(Signal::TERM), Some(143));
    assert!(shell.echoes());
}

#[test]
fn a_long_result_is_shortened_and_commands_change_how_results_look() {
    let sandbox = Sandbox::new();
    let mut shell = shell(&sandbox, 80);
    let sql = "from range(20000) t(n) order by n;";
    assert_eq!(shell.enter(sql)[44], "(20000 rows, 40 shown)");
    shell.enter(".maxrows 3");
    shell.enter(".timer off");
    assert_eq!(
        shell.enter(sql)[1..].join("\n"),
        "     n\n-------\n     0\n     1\n     …\n 19999\n(20000 rows, 3 shown)"
    );
    let whole = shell.enter("from range(3) t(n);");
    assert_eq!(whole[3..], [" 0", " 1", " 2", "(3 rows)"]);
    let described = shell.enter("describe select 1 a, 2 b, 3 c, 4 d;");
    assert_eq!(described[7], "(4 rows)");

    shell.enter(".mode csv");
    let script = "create view v as select 1; from range(5) t(n) order by n";
    fs::write(sandbox.path("q.sql"), script).unwrap();
    assert_eq!(shell.enter(".read q.sql")[1..].concat(), "n01234");
    assert_eq!(shell.enter(".tables")[1..], ["name", "v"]);
    assert!(shell.enter(".help").concat().contains(".maxrows N"));
    assert!(shell.enter(".tabels")[1].ends_with("did you mean .tables?"));
    assert!(shell.enter(".mode xml")[1].contains("jsonl"));
    assert!(shell.enter(".read absent.sql")[1].contains("cannot read absent.sql"));
}

#[test]
fn a_table_fits_a_terminal_but_is_whole_in_a_pipe() {
    let sandbox = Sandbox::new();
    let sql = "select 1234567890123456 as id, repeat('東京👩‍🚀', 9) as city, \
        repeat('x', 50) as a, repeat('y', 50) as b, chr(27) || '[2J' as t";
    let shown = |sql, width| Terminal::start(sandbox.command(&[sql]), width).finish().1;
    let expected = [
        "               id | city          | … | t",
        "------------------+---------------+---+-----------",
        " 1234567890123456 | 東京👩‍🚀東京👩‍🚀… | … | \\u{1b}[2J",
        "(1 row)",
        "(2 of 5 columns left out: a, b)",
    ];
    // A busy machine may add the line of cost.
    assert!(
        shown(sql, 50).starts_with(&expected.join("\n")),
        "{}",
        shown(sql, 50)
    );
    for width in [20, 33, 79, 120] {
        let screen = shown(sql, width);
        let mut table = screen.lines().filter(|line| !line.starts_with("1 row in"));
        assert!(table.all(|line| line.width() <= width.into()), "{screen}");
    }
    let lone = shown("select repeat('x', 30) as t", 20);
    assert_eq!(lone.matches('x').count(), 30, "{lone}");
    let piped = sandbox.stdout(&["--format", "table", sql]);
    assert!(piped.contains(&"y".repeat(50)) && !piped.contains('…'));
}

#[tokio::test]
async fn the_shell_works_on_a_server() {
    let sandbox = Sandbox::new();
    write(&sandbox, "data/a.parquet", 7);
    let data = sandbox.path("data").display().to_string();
    let server = Server::start(&sandbox, Some(TOKEN), &["--allow", &data]);
    let mut command = sandbox.command(&["--connect", &server.url, "--param", "n=7"]);
    command.env("TRAWL_TOKEN", TOKEN);
    let mut shell = Terminal::shell(command, 200);
    let lines = shell.enter(&format!("select n * $n from '{data}';"));
    assert!(lines[4].contains("; fetched "), "{lines:?}");
    assert_eq!(row(lines), "49");

    shell.press(&format!("{ENDLESS};\r"));
    shell.until_shown(" rows");
    shell.press(CTRL_C);
    assert!(shell.until_prompt().ends_with("cancelled"));
    server.settled().await;

    shell.press(&format!("from '{data}/"));
    shell.tab_until("data/a.parquet'");
    shell.press(CTRL_C);
    shell.until_prompt();
    shell.press("from system.queries order by elapsed_s");
    shell.tab_until("elapsed_seconds");
}
