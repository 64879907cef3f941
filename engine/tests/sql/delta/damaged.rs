//! Logs that cannot be read, or may not be.

use serde_json::{Value, json};
use trawl_engine::ErrorKind;
use trawl_scanner::Grant;

use super::log::*;
use crate::harness::{Lake, files_under};

#[tokio::test]
async fn what_cannot_be_honoured_is_named() {
    let lake = Lake::new();
    commit(
        &lake,
        0,
        &[start(&["columnMapping"]), vec![add_id(&lake, 1).await]].concat(),
    );
    let id = [field("id", "long")];
    let plain = metadata(&id, &[], json!({}));
    let mode = |mode: &str| metadata(&id, &[], json!({"delta.columnMapping.mode": mode}));
    let cases: [(Value, &str); 11] = [
        (
            protocol(&["catalogManaged", "v2Checkpoint"]),
            ": catalogManaged",
        ),
        (
            with(protocol(&[]), json!({"minReaderVersion": 4})),
            "reader version 4",
        ),
        (
            with(plain.clone(), json!({"format": {"provider": "orc"}})),
            "'orc'",
        ),
        (
            with(plain.clone(), json!({"schemaString": "{"})),
            "schema is malformed",
        ),
        (
            metadata(&[field("x", "interval")], &[], json!({})),
            "'interval'",
        ),
        (
            metadata(&[field("x", "decimal(39,0)")], &[], json!({})),
            "decimal(39,0)",
        ),
        (metadata(&id, &["day"], json!({})), "partitioned by \"day\""),
        (mode("order"), "'order'"),
        (mode("name"), "physicalName"),
        (added("gone"), "gone' is missing"),
        (added("%ff"), "UTF-8"),
    ];
    for (action, cause) in cases {
        commit(&lake, 1, &[action]);
        lake.refused(&format!("from {T}"), &["Delta table", cause])
            .await;
    }
    let parted = metadata(
        &[field("id", "long"), field("n", "integer")],
        &["n"],
        json!({}),
    );
    let file = with(added("1"), json!({"partitionValues": {"n": "x"}}));
    commit(&lake, 1, &[parted, file]);
    lake.refused(&format!("from {T}"), &["partition value of \"n\""])
        .await;
    for (arguments, cause) in [
        ("'scan.version' => -1", "0 or more"),
        (
            "'scan.version' => 0, 'scan.timestamp-millis' => 1",
            "only one",
        ),
        ("'scan.tag-name' => 'a'", "does not apply"),
    ] {
        let sql = format!("from read_delta('{{dir}}/t', {arguments})");
        lake.refused(&sql, &[cause]).await;
    }
    lake.refused("from read_delta('{dir}')", &["no commit"])
        .await;
}

#[tokio::test]
async fn a_gap_or_a_broken_commit_is_an_error() {
    let lake = Lake::new();
    commit(&lake, 0, &start(&[]));
    commit(&lake, 2, &[add_id(&lake, 2).await]);
    let (count, name) = (
        format!("select count(*) from {T}"),
        "00000000000000000001.json",
    );
    let error = lake.refused(&count, &["gap", name]).await;
    assert_eq!(error.kind(), ErrorKind::BadData);
    lake.expect(&format!("from {}", at_version(0)), &[]).await;
    for text in ["", r#"{"add":{"path":"1""#, r#"{"add":{}}"#, "7", "\0\0\0"] {
        std::fs::write(in_log(&lake, 1, "json"), text).unwrap();
        lake.refused(&count, &[name]).await;
    }
    commit(&lake, 1, &[json!({"someNewAction": {}})]);
    lake.expect(&count, &["1"]).await;
    commit(&lake, 0, &start(&[])[1..]);
    lake.refused(&count, &["\"protocol\""]).await;
}

#[tokio::test]
async fn statistics_that_make_no_sense_are_not_used() {
    let lake = Lake::new();
    let file = add_id(&lake, 1).await;
    for stats in [
        "{",
        r#"{"numRecords":-1}"#,
        r#"{"minValues":7,"maxValues":{"id":"x"}}"#,
    ] {
        let file = with(file.clone(), json!({"stats": stats}));
        commit(&lake, 0, &[start(&[]), vec![file]].concat());
        lake.expect(&format!("from {T} where id = 1"), &["1"]).await;
        lake.expect(&format!("select count(*) from {T}"), &["1"])
            .await;
    }
}

#[tokio::test]
async fn a_vector_that_does_not_fit_is_an_error() {
    let lake = Lake::new();
    let (file, path) = (
        add(&lake, "f", "select range id from range(3)").await,
        lake.path("t/v"),
    );
    let named = write_vectors(path.clone(), ("p", path.to_str().unwrap()), &[&[1], &[3]]);
    let changed = |more: Value| with(named[0].clone(), more);
    let counted = |stats: Value| with(file.clone(), json!({"stats": stats}));
    for (file, vector, cause) in [
        (file.clone(), named[1].clone(), "row 3 is deleted"),
        (
            file.clone(),
            changed(json!({"cardinality": 2})),
            "the log says 2",
        ),
        (file.clone(), changed(json!({"offset": 2})), "damaged"),
        (
            file.clone(),
            changed(json!({"offset": 4000})),
            "past its own end",
        ),
        (file.clone(), changed(json!({"storageType": "x"})), "'x'"),
        (
            file.clone(),
            changed(json!({"storageType": "u", "pathOrInlineDv": "é"})),
            "Z85",
        ),
        (counted(json!(null)), named[0].clone(), "numRecords"),
        (
            counted(json!(r#"{"numRecords":2}"#)),
            named[0].clone(),
            "has 3 rows",
        ),
        (
            counted(json!(r#"{"numRecords":9000000000000000000}"#)),
            named[0].clone(),
            "memory",
        ),
    ] {
        commit(
            &lake,
            0,
            &[start(&["deletionVectors"]), vec![with(file, vector)]].concat(),
        );
        lake.refused(&format!("from {T}"), &[cause]).await;
    }
}

#[tokio::test]
async fn a_damaged_checkpoint_is_never_a_fault_of_ours() {
    let lake = Lake::new();
    let files = files_under(format!("{}/db/by_name", super::WAREHOUSE));
    let is_checkpoint = |(path, _): &&(String, _)| path.ends_with(".checkpoint.parquet");
    let (_, whole) = files.iter().find(is_checkpoint).unwrap();
    let (path, sql) = (
        in_log(&lake, 2, "checkpoint.parquet"),
        format!("select count(*) from {T}"),
    );
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    for at in (0..whole.len()).step_by(whole.len() / 100) {
        std::fs::write(&path, &whole[..at.max(1)]).unwrap();
        lake.refused(&sql, &["checkpoint.parquet"]).await;
        let mut changed = whole.clone();
        changed[at] ^= 0x55;
        std::fs::write(&path, changed).unwrap();
        if let Err(error) = lake.try_batch(&sql).await {
            assert_ne!(error.kind(), ErrorKind::Bug, "byte {at}: {error}");
        }
    }
}

#[tokio::test]
async fn a_log_cannot_lead_out_of_the_grant() {
    let mut lake = Lake::new();
    let inside = add(&lake, "f", "select range id from range(3)").await;
    lake.write_sql("secret", "select 7::bigint id").await;
    let outside = lake.path("secret").display().to_string();
    let vector = write_vectors(lake.path("v"), ("p", "../v"), &[&[1]]).remove(0);
    let grant = Grant::prefixes(&[lake.path("t").display().to_string()], &[]);
    lake.session = lake.engine.server_session(grant.unwrap());
    for file in [
        added("../secret"),
        added("%2E%2E/secret"),
        added(&outside),
        added(&format!("file://{outside}")),
        with(inside, vector),
    ] {
        commit(
            &lake,
            0,
            &[start(&["deletionVectors"]), vec![file]].concat(),
        );
        let error = lake.refused(&format!("from {T}"), &[]).await;
        assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
    }
}
