//! `--param`.

use crate::sandbox::{Sandbox, succeeded};
use crate::server::{Server, TOKEN};

const DAYS: &str = "select n, cast('2026-05-0' || n as date) as day, '0050' || n as zip \
    from range(1, 9) t(n)";

#[test]
fn a_parameter_is_a_value_here_and_on_a_server() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, Some(TOKEN), &[]);
    let hostile = "x'); drop view v; --\n=$min";
    let text = format!("text={hostile}");
    let mut args = vec!["--format", "jsonl", "--param", &text];
    for pair in [
        "min=5",
        "day=2026-05-02",
        "N=1",
        "zip=00501",
        "rate=1.50",
        "1=true",
    ] {
        args.extend(["--param", pair]);
    }
    let script = format!(
        "select n from ({DAYS}) where n > $min order by n limit $n;
        select n from ({DAYS}) where day = $day;
        select n, $zip as zip, $min * $rate as product from ({DAYS}) where zip = $ZIP;
        select $text as text; select $1 as yes, $2 as other"
    );
    let expected = format!(
        "{{\"n\":6}}\n{{\"n\":2}}\n{{\"n\":1,\"zip\":\"00501\",\"product\":7.50}}\n\
        {}\n{{\"yes\":true,\"other\":\"\"}}\n",
        serde_json::json!({ "text": hostile })
    );
    for place in [&[][..], &["--connect", &server.url]] {
        let run = |sql: &str| {
            let mut command = sandbox.command(&args);
            command.args(place).arg(sql).env("TRAWL_TOKEN", TOKEN);
            command.env("TRAWL_PARAM", "2=\nmin=0").output().unwrap()
        };
        assert_eq!(succeeded(run(&script)), expected, "{place:?}");
        let missing = run("select $min + $Most");
        assert_eq!(missing.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&missing.stderr).contains("$Most has no value"));
    }
}

#[test]
fn a_parameter_without_a_name_is_wrong_usage_and_is_not_quoted() {
    for flag in ["CANARY", "=CANARY"] {
        let stderr = Sandbox::new().stderr(2, &["--param", flag, "select 1"]);
        assert_eq!(stderr, "error: --param takes NAME=VALUE\n");
    }
}
