use serde_json::{Value, json};

use crate::sandbox::{FAILS_LATE, Sandbox};

const TEXTS: &str = r#"select * from (values (1, null), (2, ''), (3, 'a,b'), (4, 'say "hi"'),
    (5, 'x' || chr(9) || 'y'), (6, 'two' || chr(10) || 'lines')) t(n, "the, text")"#;

fn formatted(format: &str, sql: &str) -> String {
    Sandbox::new().stdout(&["--format", format, sql])
}

#[test]
fn csv_is_the_default_in_a_pipe_and_tells_null_from_empty() {
    assert_eq!(
        Sandbox::new().stdout(&[TEXTS]),
        "n,\"the, text\"\n1,\n2,\"\"\n3,\"a,b\"\n4,\"say \"\"hi\"\"\"\n5,x\ty\n6,\"two\nlines\"\n"
    );
}

#[test]
fn tsv_quotes_tabs_and_not_commas() {
    assert_eq!(
        formatted("tsv", TEXTS),
        "n\tthe, text\n1\t\n2\t\"\"\n3\ta,b\n4\t\"say \"\"hi\"\"\"\n5\t\"x\ty\"\n6\t\"two\nlines\"\n"
    );
}

#[test]
fn json_holds_any_text() {
    let rows: Vec<Value> = serde_json::from_str(&formatted("json", TEXTS)).unwrap();
    let texts: Value = rows.iter().map(|row| row["the, text"].clone()).collect();
    assert_eq!(
        texts,
        json!([null, "", "a,b", "say \"hi\"", "x\ty", "two\nlines"])
    );
}

#[test]
fn jsonl_keeps_column_order_and_every_digit() {
    let sql = "select cast('12345678901234567890.10' as decimal(22, 2)) as z, true as y, null as x,
        cast('NaN' as double) as nan, cast('-inf' as float) as low, cast(0.1 as double) as tenth,
        date '2026-05-01' as day, time '15:30:00' as clock, timestamp '2026-05-01 15:30:00.25' as moment,
        arrow_cast(9223372036854775807, 'Timestamp(Microsecond, None)') as far,
        decode('00ff', 'hex') as bytes";
    let expected = concat!(
        r#"{"z":12345678901234567890.10,"y":true,"x":null,"nan":"NaN","low":"-Infinity","tenth":0.1,"#,
        r#""day":"2026-05-01","clock":"15:30:00","moment":"2026-05-01T15:30:00.250","#,
        r#""far":"+294247-01-10T04:00:54.775807","bytes":"00ff"}"#,
        "\n"
    );
    assert_eq!(formatted("jsonl", sql), expected);
}

#[test]
fn nested_values_are_json_in_every_format() {
    let sql = "select [1, null] as l, named_struct('a', 'x', 'b', null) as s, map([7], ['v']) as m";
    assert_eq!(
        formatted("jsonl", sql).trim_end(),
        r#"{"l":[1,null],"s":{"a":"x","b":null},"m":{"7":"v"}}"#
    );
    assert_eq!(
        formatted("csv", sql).lines().nth(1).unwrap(),
        r#""[1,null]","{""a"":""x"",""b"":null}","{""7"":""v""}""#
    );
}

#[test]
fn a_repeated_name_loses_no_value() {
    let sql = "select a.x, b.x, 3 as x_1 from (select 1 as x) a, (select 2 as x) b";
    assert_eq!(formatted("jsonl", sql), "{\"x\":1,\"x_2\":2,\"x_1\":3}\n");
    assert_eq!(formatted("csv", sql), "x,x,x_1\n1,2,3\n");
}

#[test]
fn markdown_shows_markup_as_text() {
    let sql =
        r"select 1 as user_id, '<b>|*a* _b_ [c] \ &' || chr(10) || chr(27) as text, null as n";
    assert_eq!(
        formatted("markdown", sql),
        "| user_id | text | n |\n| --: | --- | --- |\n\
         | 1 | &lt;b>\\|\\*a\\* \\_b\\_ \\[c\\] \\\\ &amp;<br>&#27; | *NULL* |\n"
    );
}

#[test]
fn a_table_aligns_wide_characters_and_disarms_control_ones() {
    let sql = "select * from (values ('東京', 5), (chr(27) || '[2J', 1000),
        ('a' || chr(10) || 'b', null)) t(city, n)";
    let expected = [
        r" city      |    n",
        r"-----------+------",
        r" 東京      |    5",
        r" \u{1b}[2J | 1000",
        r" a        +| NULL",
        r" b         |",
        r"(3 rows)",
    ];
    assert_eq!(
        formatted("table", sql).lines().collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn an_empty_result_has_its_header() {
    for (format, expected) in [
        ("csv", "a\n"),
        ("tsv", "a\n"),
        ("json", "[\n]\n"),
        ("jsonl", ""),
        ("markdown", "| a |\n| --: |\n"),
        ("table", " a\n---\n(0 rows)\n"),
    ] {
        assert_eq!(
            formatted(format, "select 1 as a where false"),
            expected,
            "{format}"
        );
    }
}

#[test]
fn many_batches_keep_their_order() {
    let sql = "select value from range(50000) t(value) order by value desc";
    let expected: Vec<Value> = (0..50000).rev().map(|n| json!({ "value": n })).collect();
    assert!(serde_json::from_str::<Vec<Value>>(&formatted("json", sql)).unwrap() == expected);
    assert!(formatted("table", sql).ends_with("     1\n     0\n(50000 rows)\n"));
}

#[test]
fn a_result_that_fails_midway_does_not_look_complete() {
    let output = Sandbox::new()
        .command(&["--format", "json", FAILS_LATE])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("'late'"));
    assert!(serde_json::from_slice::<Value>(&output.stdout).is_err());
}
