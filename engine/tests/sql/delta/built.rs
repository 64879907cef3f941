//! What other writers than `deltalake` put in a log.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

use super::log::*;
use super::sorted;
use crate::harness::{Lake, files_under};
use crate::s3::Bucket;

const ID: &str = "80a083e8-7026-4e79-81be-64bd76c43a11";

async fn assert_ids(lake: &Lake, from: &str, ids: &[&str]) {
    for shortcuts in [false, true] {
        let sql = format!("set scan.shortcuts = {shortcuts}; select id from {from} order by id");
        lake.expect(&sql, ids).await;
        let count = format!("select count(*) from {from}");
        lake.expect(&count, &[&ids.len().to_string()]).await;
        let limited = format!("select id from {from} limit {}", ids.len());
        assert_eq!(lake.rows(&limited).await.len(), ids.len());
    }
}

#[tokio::test]
async fn a_checkpoint_in_parts_counts_only_when_all_are_there() {
    let lake = Lake::new();
    let part = |version, part: u32| {
        in_log(
            &lake,
            version,
            &format!("checkpoint.{part:010}.{:010}.parquet", 2),
        )
    };
    let first = [start(&[]), vec![add_id(&lake, 1).await]].concat();
    write_parquet(&lake, part(5, 1), &first);
    write_parquet(&lake, part(5, 2), &[add_id(&lake, 2).await, removed("9")]);
    commit(&lake, 6, &[removed("1"), add_id(&lake, 3).await]);
    write_parquet(&lake, part(6, 1), &start(&[]));
    std::fs::write(in_log(&lake, 6, "checkpoint.parquet"), "").unwrap();
    std::fs::write(
        lake.path("t/_delta_log/_last_checkpoint"),
        r#"{"version":6}"#,
    )
    .unwrap();
    assert_ids(&lake, T, &["2", "3"]).await;
    assert_ids(&lake, &at_version(5), &["1", "2"]).await;
    for (version, cause) in [(4, "the earliest is 5"), (7, "the latest is 6")] {
        let sql = format!("from {}", at_version(version));
        lake.refused(&sql, &[cause]).await;
    }
}

#[tokio::test]
async fn a_v2_checkpoint_has_its_files_in_sidecars() {
    for ending in [
        format!("{ID}.json"),
        format!("{ID}.parquet"),
        "parquet".into(),
    ] {
        let lake = Lake::new();
        let sidecar = |name: &str| lake.path(format!("t/_delta_log/_sidecars/{name}"));
        write_parquet(&lake, sidecar("a b.parquet"), &[add_id(&lake, 1).await]);
        write_parquet(&lake, sidecar("c.parquet"), &[add_id(&lake, 2).await]);
        let paths = ["a%20b.parquet", "s3://moved/_delta_log/_sidecars/c.parquet"];
        let mut actions = start(&["v2Checkpoint"]);
        actions.extend(paths.map(|path| json!({"sidecar": {"path": path}})));
        let path = in_log(&lake, 3, &format!("checkpoint.{ending}"));
        match ending.ends_with("json") {
            true => write_json(path, &actions),
            false => write_parquet(&lake, path, &actions),
        }
        commit(&lake, 4, &[removed("1"), add_id(&lake, 3).await]);
        assert_ids(&lake, T, &["2", "3"]).await;
        std::fs::remove_file(sidecar("c.parquet")).unwrap();
        lake.refused(&format!("from {T}"), &["c.parquet", "missing"])
            .await;
    }
}

#[tokio::test]
async fn a_long_log_is_listed_from_its_last_checkpoint() {
    let bucket = Bucket::new();
    let lake = &bucket.lake;
    let actions = [start(&[]), vec![add_id(lake, 1).await]].concat();
    (0..=20).for_each(|version| commit(lake, version, &start(&[])));
    write_parquet(lake, in_log(lake, 20, "checkpoint.parquet"), &actions);
    commit(lake, 21, &[add_id(lake, 2).await]);
    for (path, bytes) in files_under(lake.path("t")) {
        bucket.s3.put(&format!("t/{path}"), bytes);
    }
    bucket
        .s3
        .put("t/_delta_log/_last_checkpoint", r#"{"version":20}"#);
    let from = bucket.files("t", "").replace("read_files", "read_delta");
    // The listing of the whole log is asked for first, and is never answered.
    let _held = bucket.s3.hold(|request| request.is_listing);
    lake.expect(&format!("select sum(id) from {from}"), &["3"])
        .await;
}

#[tokio::test]
async fn deletion_vectors_are_inline_relative_or_absolute() {
    for lake in [Lake::new(), Lake::with_workers()] {
        let mut files = Vec::new();
        for name in 0..4 {
            let sql = format!("select range + {name}0 id from range(3)");
            files.push(add(&lake, &name.to_string(), &sql).await);
        }
        commit(
            &lake,
            0,
            &[start(&["deletionVectors"]), files.clone()].concat(),
        );

        // Z85 takes four bytes at a time.
        let padded = [vector(&[1]), vec![0, 0]].concat();
        let inline = json!({"deletionVector": {
            "storageType": "i", "pathOrInlineDv": z85::encode(padded), "sizeInBytes": 34, "cardinality": 1,
        }});
        let id = uuid::Uuid::parse_str(ID).unwrap();
        let relative = write_vectors(
            lake.path(format!("t/ab/deletion_vector_{ID}.bin")),
            ("u", &format!("ab{}", z85::encode(id))),
            &[&[0], &[0, 1, 2], &[0, 2]],
        );
        let uri = format!("file:{}", lake.path("else%20where.bin").display());
        let absolute = write_vectors(lake.path("else where.bin"), ("p", &uri), &[&[2]]);
        let vectors = [&inline, &relative[0], &relative[1], &absolute[0]];
        let changed = (files.iter().zip(vectors)).map(|(file, it)| with(file.clone(), it.clone()));
        let changed: Vec<_> = changed.collect();
        let removals = ["0", "1", "2", "3"].map(removed);
        commit(&lake, 1, &[&changed[..], &removals].concat());
        let first = ["0", "2", "11", "12", "30", "31"];
        assert_ids(&lake, T, &first).await;

        let replaced = with(removed("1"), relative[0].clone());
        commit(
            &lake,
            2,
            &[with(files[1].clone(), relative[2].clone()), replaced],
        );
        commit(&lake, 3, &[with(removed("0"), inline)]);
        assert_ids(&lake, T, &["11", "30", "31"]).await;
        let checkpoint = [start(&["deletionVectors"]), changed].concat();
        write_parquet(&lake, in_log(&lake, 1, "checkpoint.parquet"), &checkpoint);
        assert_ids(&lake, &at_version(1), &first).await;
        assert_ids(&lake, T, &["11", "30", "31"]).await;
    }
}

fn mapped(name: &str, physical_name: &str, kind: impl Into<Value>) -> Value {
    let mut field = field(name, kind);
    field["metadata"] = json!({"delta.columnMapping.physicalName": physical_name});
    field
}

#[tokio::test]
async fn renamed_and_replaced_columns_are_found_at_every_depth() {
    let lake = Lake::new();
    let sql = "select 1::bigint a, 2::bigint b, [{'x': 3::bigint, 'y': 4::bigint}] l";
    let stats = r#"{"numRecords":1,"minValues":{"a":1,"b":2},"maxValues":{"a":1,"b":2}}"#;
    let file = add(&lake, "f", sql).await;
    let file = with(file, json!({"stats": stats, "partitionValues": {"p": "7"}}));
    let item = row(&[mapped("x", "y", "long"), mapped("y", "new", "long")]);
    let fields = [
        mapped("a", "b", "long"),
        mapped("b", "again", "long"),
        mapped("list", "l", json!({"type": "array", "elementType": item})),
        mapped("part", "p", "long"),
    ];
    let table = metadata(
        &fields,
        &["part"],
        json!({"delta.columnMapping.mode": "name"}),
    );
    commit(&lake, 0, &[protocol(&["columnMapping"]), table, file]);
    let sql = format!("from {T} where a = 2 and b is null and part = 7");
    lake.expect(&sql, &["2|NULL|[{x: 4, y: NULL}]|7"]).await;
    // The mode means nothing unless the protocol has the feature.
    commit(&lake, 1, &[protocol(&[])]);
    lake.expect(&format!("select a, b from {T}"), &["1|2"])
        .await;
}

#[tokio::test]
async fn ids_find_columns_whatever_their_names() {
    let lake = Lake::new();
    let root = format!("{}/db/by_id", super::WAREHOUSE);
    for (path, bytes) in files_under(root) {
        let is_commit = path.ends_with(".json");
        if is_commit || !path.starts_with("_delta_log") {
            let path = lake.path("t").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            match is_commit {
                true => std::fs::write(
                    path,
                    String::from_utf8_lossy(&bytes).replace("\"col-", "\"other-"),
                ),
                false => std::fs::write(path, bytes),
            }
            .unwrap();
        }
    }
    let original = sorted(&lake, &format!("from {}", super::table("by_id"))).await;
    assert_eq!(sorted(&lake, &format!("from {T}")).await, original);
}

#[tokio::test]
async fn older_files_follow_a_widened_type() {
    let lake = Lake::new();
    let widened = |name, from: &str, to: &str| {
        let mut field = field(name, to);
        field["metadata"] = json!({"delta.typeChanges": [{"fromType": from, "toType": to}]});
        field
    };
    let fields = [
        widened("n", "integer", "decimal(12,2)"),
        widened("f", "float", "double"),
        widened("d", "date", "timestamp_ntz"),
        field("s", row(&[widened("x", "short", "long")])),
        field("nothing", "void"),
    ];
    let sql = "select 5::int n, 0.1::float f, date '2024-01-02' d, {'x': 3::smallint} s";
    let bounds = json!({"n": 5, "f": 0.1, "d": "2024-01-02"});
    let stats = json!({"numRecords": 1, "minValues": bounds, "maxValues": bounds});
    let file = with(
        add(&lake, "f", sql).await,
        json!({"stats": stats.to_string()}),
    );
    let features = protocol(&["typeWidening", "timestampNtz"]);
    commit(
        &lake,
        0,
        &[features, metadata(&fields, &[], json!({})), file],
    );
    let wanted = "n = 5 and f > 0.1 and f < 1 and d = timestamp '2024-01-02'";
    lake.expect(
        &format!("select n, f, d, s, nothing is null from {T} where {wanted}"),
        &["5.00|0.10000000149011612|2024-01-02T00:00:00|{x: 3}|true"],
    )
    .await;
    let narrowed = [widened("n", "long", "integer")];
    commit(&lake, 1, &[metadata(&narrowed, &[], json!({}))]);
    lake.refused(&format!("from {T}"), &["\"n\"", "\"long\" to \"integer\""])
        .await;
}

#[tokio::test]
async fn instants_are_the_same_in_every_zone_even_as_int96() {
    let lake = Lake::new();
    std::fs::create_dir(lake.path("t")).unwrap();
    let schema = Arc::new(parse_message_type("message m { required int96 stored; }").unwrap());
    let file = File::create(lake.path("t/f")).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let epoch = [Int96::from(vec![0, 0, 2_440_588])];
    (column.typed::<Int96Type>().write_batch(&epoch, None, None)).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();

    let fields = [field("stored", "timestamp"), field("part", "timestamp")];
    let values = json!({"partitionValues": {"part": "1970-01-01 00:00:00"}});
    let table = metadata(&fields, &["part"], json!({}));
    commit(&lake, 0, &[protocol(&[]), table, with(added("f"), values)]);
    lake.expect(
        &format!("set timezone = 'Asia/Tokyo'; from {T} where stored = part"),
        &["1970-01-01T09:00:00+09:00|1970-01-01T09:00:00+09:00"],
    )
    .await;
}

#[tokio::test]
async fn partition_values_are_read_as_spark_spells_them() {
    let lake = Lake::new();
    let file = add_id(&lake, 1).await;
    let cases = [
        ("string", json!(""), "NULL"),
        ("string", json!(" 007 "), " 007 "),
        ("integer", json!(null), "NULL"),
        ("binary", json!("\u{1}\u{2}"), "0102"),
        ("double", json!("-Infinity"), "-inf"),
        ("float", json!("NaN"), "NaN"),
        ("double", json!("1.0E10"), "10000000000.0"),
        ("decimal(10,8)", json!("1E-8"), "0.00000001"),
        ("decimal(10,8)", json!("0E-8"), "0.00000000"),
        (
            "decimal(30,20)",
            json!("-1.2345678901234E-7"),
            "-0.00000012345678901234",
        ),
        ("decimal(5,2)", json!("-0.50"), "-0.50"),
        ("date", json!("0001-01-01"), "0001-01-01"),
    ];
    for (version, (kind, text, shown)) in (0..).zip(cases) {
        let table = metadata(&[field("id", "long"), field("P", kind)], &["P"], json!({}));
        let file = with(file.clone(), json!({"partitionValues": {"P": text}}));
        commit(&lake, version, &[protocol(&[]), table, file]);
        lake.expect(&format!("select p from {T}"), &[shown]).await;
        lake.expect(&format!("from {T}"), &[&format!("1|{shown}")])
            .await;
    }
}

#[tokio::test]
async fn a_bound_that_was_cut_short_rules_out_no_value_of_its_file() {
    let lake = Lake::new();
    let table = metadata(&[field("s", "string")], &[], json!({}));
    let file = add(&lake, "f", "select 'abc😀z' s").await;
    for (version, max) in (0..).zip(["abc", "abc\u{fffd}", "abc\u{10ffff}"]) {
        let stats = json!({"numRecords": 1, "minValues": {"s": "abc"}, "maxValues": {"s": max}});
        let file = with(file.clone(), json!({"stats": stats.to_string()}));
        commit(&lake, version, &[protocol(&[]), table.clone(), file]);
        let sql = format!("from {T} where s = 'abc😀z' and s <> 'abc'");
        lake.expect(&sql, &["abc😀z"]).await;
    }
}

#[tokio::test]
async fn a_time_chooses_by_commits_own_times_once_they_have_them() {
    let lake = Lake::new();
    let timed = |millis: u64| json!({"commitInfo": {"inCommitTimestamp": millis}});
    let enabled = json!({
        "delta.enableInCommitTimestamps": "true", "delta.inCommitTimestampEnablementVersion": "3",
    });
    let features = with(
        protocol(&[]),
        json!({"writerFeatures": ["inCommitTimestamp"]}),
    );
    let table = metadata(&[field("id", "long")], &[], enabled);
    let commits = [
        (1000, start(&[])),
        (3000, vec![]),
        (2000, vec![]),
        (1, vec![timed(5000), features, table]),
        (1, vec![timed(6000)]),
    ];
    for (version, (file_millis, mut actions)) in (0..).zip(commits) {
        actions.push(add_id(&lake, version).await);
        commit(&lake, version.into(), &actions);
        let file = File::open(in_log(&lake, version.into(), "json")).unwrap();
        let modified = SystemTime::UNIX_EPOCH + Duration::from_millis(file_millis);
        file.set_modified(modified).unwrap();
    }
    let at = |millis| {
        format!("select max(id) from read_delta('{{dir}}/t', 'scan.timestamp-millis' => {millis})")
    };
    for (millis, version) in [
        (1000, "0"),
        (2500, "0"),
        (4999, "2"),
        (5000, "3"),
        (5999, "3"),
        (9000, "4"),
    ] {
        lake.expect(&at(millis), &[version]).await;
    }
    lake.refused(&at(999), &["no version at or before 999 ms"])
        .await;
}
