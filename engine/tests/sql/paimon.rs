//! Paimon tables that `pypaimon` wrote, against what it reads from them.

use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use trawl_engine::ErrorKind;

use crate::harness::{Lake, files_under};
use crate::s3::Bucket;

const WAREHOUSE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/paimon");

fn table(name: &str) -> String {
    with(name, "")
}

fn with(name: &str, more: &str) -> String {
    format!("read_paimon('{WAREHOUSE}/db.db/{name}'{more})")
}

fn json_of(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Every file of a fixture, by its path within the table.
fn files_of(name: &str) -> Vec<(String, Vec<u8>)> {
    files_under(Path::new(WAREHOUSE).join("db.db").join(name))
}

/// A copy of a fixture at `{dir}/t`, in place of any other.
fn copy(lake: &Lake, name: &str) -> PathBuf {
    let root = lake.path("t");
    std::fs::remove_dir_all(&root).ok();
    for (path, bytes) in files_of(name) {
        std::fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
        std::fs::write(root.join(path), bytes).unwrap();
    }
    root
}

const COPY: &str = "read_paimon('{dir}/t')";

fn copy_with_options(lake: &Lake, name: &str, options: Value) {
    let path = copy(lake, name).join("schema/schema-0");
    let mut schema = json_of(&path);
    let stored = schema["options"].as_object_mut().unwrap();
    stored.extend(options.as_object().unwrap().clone());
    std::fs::write(path, schema.to_string()).unwrap();
}

async fn sorted(lake: &Lake, sql: &str) -> Vec<String> {
    let mut rows = lake.rows(sql).await;
    rows.sort();
    rows
}

#[tokio::test]
async fn every_fixture_reads_as_in_pypaimon() {
    let (lake, answers) = (Lake::new(), json_of(format!("{WAREHOUSE}/answers.json")));
    // The second round finds what the first has cached.
    for shortcuts in [true, true, false] {
        let settings = format!("set scan.shortcuts = {shortcuts}; set timezone = 'UTC'");
        for answer in answers.as_array().unwrap() {
            let selectors = answer["selectors"].as_object().unwrap().iter();
            let selectors = selectors.map(|(k, v)| format!(", '{k}' => '{}'", v.as_str().unwrap()));
            let from = with(
                answer["table"].as_str().unwrap(),
                &selectors.collect::<String>(),
            );
            let sql = format!("{settings}; from {from}");
            assert_eq!(json!(lake.columns(&sql).await), answer["columns"], "{sql}");
            assert_eq!(json!(sorted(&lake, &sql).await), answer["rows"], "{sql}");
            let rows = answer["rows"].as_array().unwrap().len().to_string();
            lake.expect(&format!("select count(*) from {from}"), &[&rows])
                .await;
        }
    }
}

#[tokio::test]
async fn a_timestamp_is_the_same_in_every_format_and_zone() {
    let lake = Lake::new();
    for name in ["types_parquet", "types_orc", "types_avro"] {
        let sql = format!(
            "set timezone = 'Asia/Tokyo'; select millis, instant from {} where bool",
            table(name)
        );
        lake.expect(
            &sql,
            &["2024-02-29T01:02:03.456|2024-02-29T10:02:03.456+09:00"],
        )
        .await;
    }
}

#[tokio::test]
async fn pruning_changes_no_answer() {
    let lake = Lake::new();
    let typed = [
        "bool",
        "i8 = -8",
        "i16 < 0",
        "i32 = -32",
        "i64 < -5",
        "f32 = 1.5",
        "f64 < 0",
        "small = -12.30",
        "large < -1",
        "text = 'longer than a word'",
        "day = date '1969-12-31'",
        "i32 is null",
        "millis > timestamp '2024-02-29 01:02:03.455'",
        "micros = timestamp '2024-02-29 01:02:03.456789'",
        "instant > timestamp '2024-02-27'",
        "list is not null",
        "row.x = 1",
    ];
    let keyed = [
        "id = 10",
        "id in (3, 4, 15)",
        "id > 17",
        "v = 0",
        "v = 1 and id < 9",
        "id = 1 or v = 2",
    ];
    let hashed = [
        "name = '' and n = -1",
        "name in ('short', '8 bytes!') and n = 2",
        "name = 'a good deal longer' and n in (-1, 2)",
    ];
    let parts = [
        "place is null",
        "place = 'x=1%'",
        "day > date '2024-01-01' and open",
        "n = 11",
        "(place = 'a b' and n = 0) or (place = '地区' and n = 11)",
    ];
    let evolved = ["a = 21", "b is null", "n = '9'", "s.x = -1", "late is null"];
    let cases: [(&[&str], &[&str]); 8] = [
        (&["types_parquet", "types_orc", "types_avro"], &typed),
        (&["keyed_parquet", "keyed_orc", "keyed_avro"], &keyed),
        (&["hashed", "dynamic", "sequenced"], &hashed),
        (&["parts"], &parts),
        (&["evolved", "evolved_keyed"], &evolved),
        // The file's bounds are the numbers 9 and 10, which as text lie the other way round.
        (&["evolved"], &["n < '9'"]),
        (
            &["partial_update"],
            &["a = 1 and b = 'new'", "id = 4", "b is null"],
        ),
        (
            &["aggregated"],
            &["product_of = 10", "listagg_of = 'b,a'", "sum_of = -1.75"],
        ),
    ];
    for (names, conditions) in cases {
        for (name, condition) in names
            .iter()
            .flat_map(|name| conditions.iter().map(move |it| (name, it)))
        {
            let sql = |on| {
                format!(
                    "set scan.shortcuts = {on}; select * from {} where {condition}",
                    table(name)
                )
            };
            let expected = sorted(&lake, &sql(false)).await;
            assert!(!expected.is_empty(), "{}", sql(false));
            assert_eq!(sorted(&lake, &sql(true)).await, expected, "{}", sql(true));
        }
    }
}

#[tokio::test]
async fn files_are_skipped_by_partition_statistics_and_bucket() {
    let lake = Lake::new();
    let _alone = lake.alone();
    for (name, condition, skipped) in [
        ("parts", "place = 'a b'", 3),
        ("parts", "n = 11", 4),
        ("keyed_parquet", "id = 10", 3),
        ("keyed_parquet", "v = 7", 6),
    ] {
        let sql = format!("select * from {} where {condition}", table(name));
        assert_eq!(
            lake.figure(&sql, "files_skipped").await,
            f64::from(skipped),
            "{sql}"
        );
    }
}

#[tokio::test]
async fn a_filter_never_brings_back_an_old_version() {
    let lake = Lake::new();
    for name in ["keyed_parquet", "keyed_orc", "keyed_avro"] {
        let sql = format!("select id from {} where v = 0 order by id", table(name));
        lake.expect(&sql, &["1", "3", "7", "9", "11", "13", "17", "19"])
            .await;
        lake.expect(
            &format!("select * from {} where note = '10.1'", table(name)),
            &[],
        )
        .await;
        // What a merge of some keys found is not taken for the whole.
        lake.expect(
            &format!("select v from {} where id = 10", table(name)),
            &["2"],
        )
        .await;
        lake.expect(&format!("select count(v) from {}", table(name)), &["20"])
            .await;
    }
    lake.expect(
        &format!("select * from {} where b = 'old'", table("partial_update")),
        &[],
    )
    .await;
}

#[tokio::test]
async fn odd_names_work_in_projections_and_predicates() {
    let sql = format!(
        r#"select "a b", "region,code" from {} where "a#b" > 1 and "地区" = 1 and "region,code" = 1 and "a b" > 0"#,
        table("odd")
    );
    Lake::new().expect(&sql, &["13|1"]).await;
}

#[tokio::test]
async fn uncompacted_rows_are_seen_only_where_paimon_shows_them() {
    let lake = Lake::new();
    let mut options = json!({"deletion-vectors.enabled": "true"});
    copy_with_options(&lake, "keyed_parquet", options.clone());
    lake.expect(&format!("select count(*) from {COPY}"), &["0"])
        .await;
    options["deletion-vectors.merge-on-read"] = "true".into();
    copy_with_options(&lake, "first_row", options);
    let firsts = ["1|1|NULL", "2|1|old", "3|NULL|NULL", "4|2|NULL"];
    lake.expect(&format!("select * from {COPY} order by id"), &firsts)
        .await;
}

#[tokio::test]
async fn a_catalog_has_time_travel_and_system_tables() {
    let lake = Lake::new();
    let catalog =
        format!("create catalog lake properties ('type' = 'paimon', 'warehouse' = '{WAREHOUSE}')");
    lake.rows(&catalog).await;
    let both = "select (select count(*) from lake.db.keyed_orc where v > 0), \
                (select count(*) from lake.db.keyed_orc@options('scan.snapshot-id' = '1') where v > 0)";
    lake.expect(both, &["12|0"]).await;
    let snapshots =
        "select snapshot_id, schema_id, commit_kind from lake.db.evolved$snapshots order by 1";
    lake.expect(snapshots, &["1|0|APPEND", "2|1|APPEND"]).await;
    let files = "select partition, bucket, file_format, record_count, min_key, max_key \
                 from lake.db.odd$files order by 1, min_sequence_number";
    let rows = [
        "{0}|0|parquet|2|[0]|[2]",
        "{0}|0|parquet|1|[2]|[2]",
        "{1}|0|parquet|2|[1]|[3]",
        "{1}|0|parquet|2|[1]|[3]",
    ];
    lake.expect(files, &rows).await;
    lake.expect(
        "select value from lake.db.hashed$options where key = 'bucket'",
        &["4"],
    )
    .await;
    lake.expect("select count(*) from lake.db.empty$files", &["0"])
        .await;
    let detected = format!("select count(*) from read_files('{WAREHOUSE}/db.db/keyed_parquet')");
    lake.expect(&detected, &["20"]).await;
}

#[tokio::test]
async fn a_time_chooses_the_last_snapshot_by_then() {
    let lake = Lake::new();
    let folder = copy(&lake, "keyed_parquet").join("snapshot");
    let snapshots = [1, 2, 3].map(|id| json_of(folder.join(format!("snapshot-{id}"))));
    for id in 1..=100 {
        let mut snapshot = snapshots[id % 3].clone();
        (snapshot["id"], snapshot["timeMillis"]) = (id.into(), (10 * id).into());
        std::fs::write(folder.join(format!("snapshot-{id}")), snapshot.to_string()).unwrap();
    }
    let at = |millis| {
        format!(
            "select max(v) from read_paimon('{{dir}}/t', 'scan.timestamp-millis' => '{millis}')"
        )
    };
    for millis in [10, 19, 20, 59, 440, 459, 999, 1000, 5000] {
        lake.expect(&at(millis), &[&((millis / 10).min(100) % 3).to_string()])
            .await;
    }
    lake.refused(&at(9), &["no snapshot at or before 9"]).await;
}

#[tokio::test]
async fn a_selector_that_chooses_nothing_is_refused() {
    let lake = Lake::new();
    for (selectors, words) in [
        ("'scan.snapshot-id' => '9'", "no snapshot 9; it has 1 to 2"),
        ("'scan.snapshot-id' => 'last'", "must be a whole number"),
        ("'scan.tag-name' => 'none'", "no tag 'none'"),
        ("'scan.tag-name' => '../snapshot'", "must be a name"),
        ("'branch' => 'none'", "no branch 'none'"),
        (
            "'scan.tag-name' => 'first', 'scan.snapshot-id' => '1'",
            "give only one",
        ),
        (
            "'system-table' => 'audit_log'",
            "'audit_log' is not supported",
        ),
    ] {
        let sql = format!("from {}", with("evolved", &format!(", {selectors}")));
        assert_eq!(
            lake.refused(&sql, &[words]).await.kind(),
            ErrorKind::Invalid
        );
    }
    lake.refused(
        &format!("from {}", table("none")),
        &["none", "not a Paimon table"],
    )
    .await;
}

#[tokio::test]
async fn an_option_that_is_not_honoured_is_refused_by_name() {
    let lake = Lake::new();
    for (key, value) in [
        ("data-evolution.enabled", "true"),
        ("scan.fallback-branch", "other"),
        ("scan.snapshot-id", "1"),
        ("query-auth.enabled", "true"),
        ("type", "object-table"),
        ("fields.v.default-value", "5"),
        ("merge-engine", "newest"),
        ("sequence.snapshot-ordering", "true"),
    ] {
        copy_with_options(&lake, "keyed_parquet", json!({key: value}));
        lake.refused(&format!("from {COPY}"), &[key, value]).await;
    }
    copy_with_options(
        &lake,
        "aggregated",
        json!({"fields.max_of.aggregate-function": "rbm32"}),
    );
    lake.refused(&format!("from {COPY}"), &["max_of", "'rbm32'"])
        .await;
    copy_with_options(&lake, "empty", json!({"fs.oss.accessKeySecret": "hunter2"}));
    lake.expect(
        "from read_paimon('{dir}/t', 'system-table' => 'options')",
        &["fs.oss.accessKeySecret|***"],
    )
    .await;
}

/// The files that a read of the latest snapshot of a table with one commit needs.
fn needed(name: &str) -> Vec<(String, Vec<u8>)> {
    let mut files = files_of(name);
    files.retain(|(path, _)| !path.ends_with("LATEST") && !path.ends_with("EARLIEST"));
    files
}

#[tokio::test]
async fn a_missing_or_cut_off_file_is_named() {
    let lake = Lake::new();
    for name in ["types_parquet", "types_orc", "types_avro"] {
        let root = copy(&lake, name);
        for (path, bytes) in needed(name) {
            for kept in [0, bytes.len() / 2, bytes.len() - 1] {
                std::fs::write(root.join(&path), &bytes[..kept]).unwrap();
                let error = lake.refused(&format!("from {COPY}"), &[&path]).await;
                assert_eq!(error.kind(), ErrorKind::BadData, "{error}");
            }
            if !path.starts_with('s') {
                std::fs::remove_file(root.join(&path)).unwrap();
                lake.refused(&format!("from {COPY}"), &[&path, "missing"])
                    .await;
            }
            std::fs::write(root.join(&path), &bytes).unwrap();
        }
    }
}

#[tokio::test]
async fn a_changed_byte_is_never_a_fault_of_the_reader() {
    let seed = std::env::var("TRAWL_SEED").map_or(6, |seed| seed.parse().unwrap());
    println!("TRAWL_SEED={seed}");
    let (lake, mut rng, mut refusals) = (Lake::new(), StdRng::seed_from_u64(seed), 0);
    for name in ["types_orc", "types_avro", "keyed_avro"] {
        let (root, files) = (copy(&lake, name), needed(name));
        for _ in 0..150 {
            let (path, bytes) = &files[rng.random_range(0..files.len())];
            let mut changed = bytes.clone();
            changed[rng.random_range(0..bytes.len())] = rng.random();
            std::fs::write(root.join(path), changed).unwrap();
            if let Err(error) = lake.try_batch(&format!("from {COPY}")).await {
                assert_ne!(error.kind(), ErrorKind::Bug, "{path}: {error}");
                refusals += 1;
            }
            std::fs::write(root.join(path), bytes).unwrap();
        }
    }
    assert!(refusals > 100, "{refusals}");
}

#[tokio::test]
async fn tables_on_s3_read_the_same_and_fetch_no_file_twice() {
    for name in ["parts", "keyed_orc", "keyed_avro", "aggregated"] {
        let bucket = Bucket::new();
        for (path, bytes) in files_of(name) {
            bucket.s3.put(&format!("t/{path}"), bytes);
        }
        let expected = sorted(&bucket.lake, &format!("from {}", table(name))).await;
        let remote = bucket.files("t", ", 'scan.manifest.parallelism' => '1'");
        let remote = format!("from {}", remote.replace("read_files", "read_paimon"));
        assert_eq!(sorted(&bucket.lake, &remote).await, expected);
        let requests = bucket.s3.take_requests().into_iter();
        let mut keys: Vec<_> = requests
            .filter(|it| it.is_read())
            .map(|it| it.key)
            .collect();
        keys.retain(|key| !key.contains("/data-"));
        keys.sort();
        assert!(
            keys.len() > 4 && keys.windows(2).all(|it| it[0] != it[1]),
            "{keys:?}"
        );
    }
}
