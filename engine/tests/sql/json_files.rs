//! JSON files as tables. The grammar and the choice of types are tested in `trawl-text`.

use crate::harness::Lake;

/// Enough of [`padded`] to make several parts, and to be only sampled.
const MANY: usize = 4500;

fn lake(files: &[(&str, &str)]) -> Lake {
    filled(Lake::new(), files)
}

fn filled(lake: Lake, files: &[(&str, &str)]) -> Lake {
    for (name, text) in files {
        std::fs::create_dir_all(lake.path(name).parent().unwrap()).unwrap();
        std::fs::write(lake.path(name), text).unwrap();
    }
    lake
}

/// Records whose text looks like the boundary between two.
fn padded(last: &str) -> Vec<String> {
    let padding = r#"},{\"id\":0}\n]"#.repeat(3) + &"x".repeat(4000);
    let record = |id| format!(r#"{{"id":{id},"in":[{{"id":0}},{{"id":0}}],"pad":"{padding}"}}"#);
    (1..=MANY).map(record).chain([last.to_owned()]).collect()
}

#[tokio::test]
async fn nested_values_are_structs_lists_and_maps() {
    let text = r#"{"id":1,"user":{"name":"a"},"tags":["x","y"],"at":"2026-04-03T10:00:00Z","any":1,"m":{"k":5}}
        {"user":{"name":"b","age":3},"id":2,"tags":[],"any":{"k":"v"},"m":{"x":6,"y":7}}"#;
    let lake = lake(&[("t.ndjson", text)]);
    let all = "from '{dir}/t.ndjson'";
    assert_eq!(
        lake.columns(all).await,
        ["id", "user", "tags", "at", "any", "m"]
    );
    let sql = format!(r#"select id, t.user.age, tags[2], hour("at"), "any" ->> 'k' {all} t"#);
    lake.expect(&sql, &["1|NULL|y|10|NULL", "2|3|NULL|NULL|v"])
        .await;
    let as_map = "select m['k'], cardinality(m) \
                  from read_json('{dir}/t.ndjson', map_inference_threshold => 1)";
    lake.expect(as_map, &["5|1", "NULL|2"]).await;
}

#[tokio::test]
async fn values_of_several_kinds_are_not_quoted_again() {
    let text = "{\"a\":1,\"l\":[1,\"x\"]}\n{\"a\":\"7\"}\n{\"a\":{\"b\":1}}";
    let lake = lake(&[("t.jsonl", text)]);
    let sql = "select json_array(a), to_json(l), try_cast(a as int) from '{dir}/t.jsonl'";
    let expected = [
        r#"[1]|[1,"x"]|1"#,
        r#"["7"]|NULL|7"#,
        r#"[{"b":1}]|NULL|NULL"#,
    ];
    lake.expect(sql, &expected).await;
    let as_text =
        "select json_array(a) from read_json('{dir}/t.jsonl', types => {'a': 'VARCHAR'}) limit 2";
    lake.expect(as_text, &[r#"["1"]"#, r#"["7"]"#]).await;
}

#[tokio::test]
async fn files_of_any_layout_are_united_and_widened() {
    let lake = lake(&[
        ("t/day=1/a.json", r#"[{"UserId":1,"s":{"x":1},"v":"a"}]"#),
        ("t/day=2/b.jsonl", r#"{"userid":2.5,"s":{"y":2},"v":3}"#),
        ("t/day=3/c.json", "[]"),
    ]);
    let rows = ["1.0|{x: 1, y: NULL}|\"a\"|1", "2.5|{x: NULL, y: 2}|3|2"];
    lake.expect("from '{dir}/t' order by day", &rows).await;
}

#[tokio::test]
async fn a_file_with_no_key_is_still_a_table() {
    let lake = lake(&[("none.json", "[]\n"), ("bare.jsonl", "{}\n{}\n")]);
    lake.expect("from read_json_auto('{dir}/none.json')", &[])
        .await;
    lake.expect("from read_ndjson('{dir}/bare.jsonl')", &["NULL"; 2])
        .await;
}

#[tokio::test]
async fn declared_columns_do_not_hide_a_repeated_key() {
    let lake = lake(&[("t.json", r#"{"a":1,"b":2,"b":3,"a":4}"#)]);
    let read = |columns| format!("select a from read_json('{{dir}}/t.json', columns => {columns})");
    lake.refused(&read("{'a': 'INT'}"), &["repeats", "a_1"])
        .await;
    lake.expect(&read("{'a': 'INT', 'a_1': 'INT'}"), &["1"])
        .await;
}

#[tokio::test]
async fn a_byte_order_mark_and_utf16_are_read() {
    let text = "\u{feff}[{\"é\":\"😀\"}]\r\n";
    let lake = lake(&[("8.json", text)]);
    let units: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(lake.path("16.json"), units).unwrap();
    lake.expect("select é from '{dir}/*.json'", &["😀", "😀"])
        .await;
}

#[tokio::test]
async fn what_copy_writes_reads_back_unchanged() {
    let lake = Lake::new();
    let rows = "select * from (values \
        (1, 18446744073709551615::ubigint, 1.2345678901234567890123::decimal(30,22), 0.1::double, \
         '007', date '2026-04-03', timestamp '2026-04-03 01:02:03.456', \
         timestamptz '2026-04-03 01:02:03+02', time '01:02:03', [{'k': [true]}]), \
        (null, 0, 0, 'nan'::double, 'a\"\n\\é', null, null, null, null, [])) \
        t(n, big, exact, double, text, day, local, instant, clock, nested)";
    let expected = lake.rows(rows).await;
    for (name, options) in [
        ("t.jsonl", "format json"),
        ("t.json", "array true"),
        ("t.jsonl.gz", "format json"),
        ("t.json.zst", "array true"),
    ] {
        let path = format!("'{{dir}}/{name}'");
        lake.batch(&format!("copy ({rows}) to {path} ({options})"))
            .await;
        assert_eq!(lake.rows(&format!("from {path}")).await, expected, "{name}");
    }
}

#[tokio::test]
async fn a_large_file_of_any_layout_gives_each_record_once_and_in_order() {
    let records = padded(&format!("{{\"id\":{}}}", MANY + 1));
    let lake = lake(&[
        ("lines.json", &records.join("\r\n")),
        ("joined.json", &records.concat()),
        ("pretty.json", &records.join("\n").replace(":[{", ":[\n{")),
        ("array.json", &format!("[{}]", records.join(","))),
    ]);
    let ids: Vec<_> = (1..=MANY + 1).map(|id| id.to_string()).collect();
    for name in ["lines", "joined", "pretty", "array"] {
        let sql = format!("select id from '{{dir}}/{name}.json'");
        assert_eq!(lake.rows(&sql).await, ids, "{name}");
    }
}

#[tokio::test]
async fn a_late_value_or_key_widens_the_table() {
    let records = padded(r#"{"id":0.5,"in":[{"new":7}],"late":true}"#);
    let lake = lake(&[("t.jsonl", &records.join("\n"))]);
    let from = "from '{dir}/t.jsonl'";
    for (columns, expected) in [
        ("min(id)", "0.5"),
        ("count(late)", "1"),
        (r#"max("in"[1].new)"#, "7"),
    ] {
        lake.expect(&format!("select {columns} {from}"), &[expected])
            .await;
    }
    let last = format!("select * exclude (pad) {from} order by id limit 1");
    lake.expect(&last, &["0.5|[{id: NULL, new: 7}]|true"]).await;
    let words = ["t.jsonl", "line 4501", "\"id\"", "sample_size => -1"];
    lake.refused(&format!("select id {from}"), &words).await;
    let all = "select id from read_json('{dir}/t.jsonl', sample_size => -1)";
    assert_eq!(lake.rows(all).await.len(), MANY + 1);
}

#[tokio::test]
async fn workers_read_each_layout_and_report_a_late_value_or_a_damaged_record() {
    let records = padded(r#"{"id":0.5,"in":[{"new":7}],"late":true}"#);
    let files = [
        ("lines.json", &*records.join("\n")),
        ("array.json", &format!("[{}]", records.join(","))),
        ("cut.json", &(padded("{\"id\":").join("\n"))),
    ];
    let lake = filled(Lake::with_workers(), &files);
    for name in ["lines", "array"] {
        let from = format!("from '{{dir}}/{name}.json'");
        let sql = format!("select count(*), sum(id), count(late) {from}");
        let plan = lake.rows(&format!("explain {sql}")).await.join("\n");
        assert!(plan.contains("DistributedExec"), "{plan}");
        lake.expect(&sql, &["4501|10127250.5|1"]).await;
        let nested = format!(r#"select "in" {from} order by id limit 1"#);
        lake.expect(&nested, &["[{id: NULL, new: 7}]"]).await;
    }
    let words = ["cut.json", "line 4501"];
    lake.refused("select sum(id) from '{dir}/cut.json'", &words)
        .await;
}

#[tokio::test]
async fn a_table_keeps_its_arguments() {
    let lake = lake(&[("t.txt", r#"{"day":"03/04/2026"}"#)]);
    let create = |options| {
        format!(
            "create external table t stored as json location '{{dir}}/t.txt' options ({options})"
        )
    };
    lake.refused(&create("'delim' = ';'"), &["does not apply"])
        .await;
    lake.refused(&create("'format' = 'xml'"), &["'format' must be"])
        .await;
    lake.batch(&create(
        "'dateformat' = '%d/%m/%Y', 'format' = 'array', 'records' = 'true'",
    ))
    .await;
    lake.batch("alter table t unset options ('format')").await;
    lake.expect("from t", &["2026-04-03"]).await;
    lake.expect("from t@options('dateformat' = '%m/%d/%Y')", &["2026-03-04"])
        .await;
}

#[tokio::test]
async fn a_damaged_record_is_named_even_if_no_column_is_read() {
    let mut records = padded("{\"id\":1}");
    records[4000].truncate(20);
    let cut = format!("[{}", padded("{\"id\":1}").join(",\n"));
    let lake = lake(&[("t.jsonl", &records.join("\n")), ("cut.json", &cut)]);
    let words = ["t.jsonl", "line 4001", "malformed JSON"];
    lake.refused("select count(*) from '{dir}/t.jsonl'", &words)
        .await;
    let words = ["cut.json", "line 4501", "cut off"];
    lake.refused("select count(*) from '{dir}/cut.json'", &words)
        .await;
    let limited = "from read_json('{dir}/t.jsonl', maximum_object_size => 1000)";
    lake.refused(limited, &["line 1", "maximum_object_size"])
        .await;
}

#[tokio::test]
async fn every_guess_can_be_overridden() {
    let text = r#"{"Day":"03/04/2026","iso":"2026-04-03","n":"12","s":{"a":1,"b":2.5}}"#;
    let lake = lake(&[("t.txt", text)]);
    for (columns, arguments, expected) in [
        ("day", "dateformat => '%d/%m/%Y'", "2026-04-03"),
        ("n + 1", "types => {'n': 'INTEGER'}", "13"),
        ("iso[1:4]", "types => {'iso': 'VARCHAR'}", "2026"),
        (
            "*",
            "columns => {'s': 'STRUCT(b DOUBLE)', 'x': 'DATE'}",
            "{b: 2.5}|NULL",
        ),
        ("s", "maximum_depth => 1", r#"{"a":1,"b":2.5}"#),
        ("json.n", "records => false", "12"),
    ] {
        let sql = format!("select {columns} from read_json('{{dir}}/t.txt', {arguments})");
        lake.expect(&sql, &[expected]).await;
    }
    let lossy = "from read_json('{dir}/t.txt', types => {'s': 'STRUCT(b INTEGER)'})";
    let words = ["line 1", r#""s"."b" is declared INTEGER"#, "2.5"];
    lake.refused(lossy, &words).await;
}
