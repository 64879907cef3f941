//! Delta tables that `deltalake` wrote, against what it reads from them, and logs built here for what it
//! cannot write.

mod built;
mod damaged;
mod log;

use serde_json::{Value, json};

use crate::harness::{Lake, files_under};
use crate::s3::Bucket;

const WAREHOUSE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/delta");

fn table(name: &str) -> String {
    format!("read_delta('{WAREHOUSE}/db/{name}')")
}

async fn sorted(lake: &Lake, sql: &str) -> Vec<String> {
    let mut rows = lake.rows(sql).await;
    rows.sort();
    rows
}

async fn assert_as_in_deltalake(lake: &Lake, shortcuts: bool) {
    let answers = std::fs::read(format!("{WAREHOUSE}/answers.json")).unwrap();
    lake.session
        .set("scan.shortcuts", &shortcuts.to_string())
        .unwrap();
    for answer in serde_json::from_slice::<Vec<Value>>(&answers).unwrap() {
        let version = answer["version"].as_u64();
        let from = format!(
            "from read_delta('{WAREHOUSE}/db/{}'{})",
            answer["table"].as_str().unwrap(),
            version.map_or(String::new(), |it| format!(", 'scan.version' => {it}"))
        );
        assert_eq!(json!(lake.columns(&from).await), answer["columns"]);
        assert_eq!(json!(sorted(lake, &from).await), answer["rows"], "{from}");
        let rows = answer["rows"].as_array().unwrap().len().to_string();
        lake.expect(&format!("select count(*) {from}"), &[&rows])
            .await;
    }
}

#[tokio::test]
async fn every_fixture_reads_as_in_deltalake() {
    let lake = Lake::new();
    // The second round finds what the first has cached.
    for shortcuts in [true, true, false] {
        assert_as_in_deltalake(&lake, shortcuts).await;
    }
}

#[tokio::test]
async fn workers_read_the_same() {
    let lake = Lake::with_workers();
    assert_as_in_deltalake(&lake, true).await;
    let sql = format!("select part, count(*) from {} group by 1", table("by_id"));
    assert_eq!(sorted(&lake, &sql).await, ["-16|1", "16|1", "NULL|1"]);
}

#[tokio::test]
async fn every_value_is_found_and_the_other_files_are_pruned() {
    let lake = Lake::new();
    let _alone = lake.alone();
    let flat = [
        "i8 = -8",
        "i16 < 0",
        "i32 in (-32, 5)",
        "i64 = -4611686018427387905",
        "f32 = 1.5",
        "f64 < 0",
        "small = 12.30",
    ];
    let odd = [
        "text = 'a b/c=1%25+#?'",
        "day = date '1969-12-31'",
        "instant = timestamptz '2024-02-29 01:02:03.456789+00'",
        "clock > timestamp '2024-02-29 01:02:03.456788'",
    ];
    let long = format!("long = '{}z'", "x".repeat(100));
    let rounded = [
        "large = '-12345678901234567890.1234'::decimal(38, 4)",
        "whole > '1000000000000000000000000000000'::decimal(38, 0)",
        &long,
    ];
    let all = [&flat[..], &odd, &rounded].concat();
    for (name, conditions) in [
        ("types", &all[..]),
        ("parsed_stats", &all),
        ("parts", &flat),
        ("parts", &["bool"]),
        ("odd_parts", &odd),
        ("by_name", &["\"part\" < 0", "id = 0", "id = 0 or part = 5"]),
        ("by_id", &["\"part\" < 0", "id = 0"]),
    ] {
        for condition in conditions {
            let sql = format!("select id from {} where {condition}", table(name));
            lake.expect(&sql, &["0"]).await;
            assert_eq!(lake.figure(&sql, "files_skipped").await, 2.0, "{sql}");
        }
    }
}

#[tokio::test]
async fn pruning_changes_no_answer() {
    let lake = Lake::new();
    let emoji = format!("long = '{}'", "😀".repeat(40));
    let typed = [
        "i32 is null",
        "i32 is not null",
        "i32 <> 32",
        "not bool",
        "text like '地%'",
        "text > 'a b/c=1%25+#'",
        "large = '9007199254740993.0001'::decimal(38, 4)",
        "whole = 9007199254740993",
        "clock = timestamp '1968-02-29 01:02:03.456789'",
        "list is not null",
        "row.inner.x = 3",
        "bytes = ''",
        &emoji,
    ];
    let floats = [
        "f > 1e300",
        "f = 'nan'::double",
        "f <> 1",
        "f <= 0",
        "f >= 0",
    ];
    for (name, conditions) in [
        ("types", &typed[..]),
        ("parsed_stats", &typed),
        ("floats", &floats),
        ("parts", &["i32 is null or id = 1", "i8 + id > 0"]),
    ] {
        for condition in conditions {
            let sql = format!("from {} where {condition}", table(name));
            let plain = sorted(&lake, &format!("set scan.shortcuts = false; {sql}")).await;
            let pruned = sorted(&lake, &format!("set scan.shortcuts = true; {sql}")).await;
            assert!(!plain.is_empty(), "{sql}");
            assert_eq!(pruned, plain, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_table_is_recognised_by_path_and_in_a_catalog() {
    let lake = Lake::new();
    lake.expect(&format!("from '{WAREHOUSE}/db/history'"), &["1|text"])
        .await;
    lake.expect(
        &format!("from 'file://{WAREHOUSE}/db/history/'"),
        &["1|text"],
    )
    .await;
    let raw = format!("from read_parquet('{WAREHOUSE}/db/history')");
    lake.refused(&raw, &["read_delta"]).await;
    let both = format!(
        "create catalog c properties ('type' = 'files', 'warehouse' = '{WAREHOUSE}');
         select count(*), max(now.id) from c.db.history now, c.db.history@options('scan.snapshot-id' = '1')"
    );
    lake.expect(&both, &["8|text"]).await;
}

#[tokio::test]
async fn a_bucket_is_asked_only_for_the_files_that_are_needed() {
    for (query, rows, files) in [
        ("select count(*) from T", "3", 0),
        ("select max(text) from T", "地区", 0),
        ("select id from T where text like 'a%'", "0", 1),
        ("select id < 2 from T limit 1", "true", 1),
    ] {
        let bucket = Bucket::new();
        let _alone = bucket.lake.alone();
        for (path, bytes) in files_under(format!("{WAREHOUSE}/db/odd_parts")) {
            bucket.s3.put(&format!("t/{path}"), bytes);
        }
        let sql = query.replace('T', &bucket.files("t", ""));
        bucket.lake.expect(&sql, &[rows]).await;
        let requests = bucket.s3.take_requests().into_iter();
        let of_data = requests.filter(|it| !it.is_listing && !it.key.contains("_delta_log"));
        assert_eq!(of_data.count(), files, "{query}");
    }
}
