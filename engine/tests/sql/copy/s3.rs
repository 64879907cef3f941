//! Objects and folders in a bucket.

use std::collections::BTreeMap;

use trawl_scanner::testing::{Fault, Request};

use super::{FAILS_LATE, snapshot};
use crate::s3::Bucket;

/// 20 MB as CSV, which is three parts.
const LARGE: &str = "(select i, repeat('x', 993) s from range(20000) t(i))";
const PAIRS: &str = "(from (values ('a/b', 1), ('é%', 2)) t(k, n))";
const PARTITIONED: &str = ", format parquet, partition_by k";

fn copy(bucket: &Bucket, source: &str, path: &str, more: &str) -> String {
    let (endpoint, (access, secret)) = (bucket.s3.endpoint(), bucket.s3.keys());
    format!(
        "copy {source} to 's3://bucket/{path}' ('s3.endpoint' = '{endpoint}', 's3.region' = 'us-east-1', \
         's3.access-key' = '{access}', 's3.secret-key' = '{secret}'{more})"
    )
}

fn objects(bucket: &Bucket) -> BTreeMap<String, Vec<u8>> {
    let mut all = snapshot(bucket.s3.root());
    all.retain(|key, _| !key.ends_with('/'));
    all
}

fn puts(key: &'static str) -> impl Fn(&Request) -> bool + Send {
    move |request| request.method == "PUT" && request.key.contains(key)
}

/// Also asserts that the bucket is as it was.
async fn refused(bucket: &Bucket, sql: &str, words: &[&str]) {
    let before = objects(bucket);
    let error = bucket.lake.refused(sql, words).await;
    assert!(!error.to_string().contains(bucket.s3.keys().1));
    assert!(
        objects(bucket) == before,
        "{sql} left {:?}",
        objects(bucket).keys()
    );
    assert_eq!(bucket.s3.unfinished_uploads(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_is_what_the_file_would_be_though_requests_fail() {
    let bucket = Bucket::new();
    for (source, name, parts) in [(PAIRS, "a.parquet", 1), (LARGE, "a.csv", 3)] {
        bucket.s3.inject(puts("a."), Fault::error(503, "SlowDown"));
        bucket.lake.batch(&copy(&bucket, source, name, "")).await;
        bucket
            .lake
            .batch(&format!("copy {source} to '{{dir}}/{name}'"))
            .await;
        assert!(objects(&bucket)[name] == std::fs::read(bucket.lake.path(name)).unwrap());
        let requests = bucket.s3.take_requests().into_iter();
        assert_eq!(requests.filter(puts("a.")).count(), parts + 1);
    }
    assert_eq!(bucket.s3.unfinished_uploads(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn old_objects_go_only_after_the_new_and_the_marker_comes_last() {
    let bucket = Bucket::new();
    bucket.s3.set_page_keys(2);
    bucket.s3.put("outer.csv", "beside the folder");
    let write = |more: &str| copy(&bucket, PAIRS, "out", &format!("{PARTITIONED}{more}"));
    let read = format!("select k, n from {} order by n", bucket.files("out", ""));
    bucket.lake.expect(&write(""), &["2"]).await;
    refused(&bucket, &write(""), &["OVERWRITE or APPEND"]).await;
    bucket.lake.batch(&write(", append")).await;
    bucket
        .lake
        .expect(&read, &["a/b|1", "a/b|1", "é%|2", "é%|2"])
        .await;

    bucket.s3.take_requests();
    bucket.lake.batch(&write(", overwrite")).await;
    let mut changes = bucket.s3.take_requests();
    changes.retain(|request| !matches!(&*request.method, "GET" | "HEAD"));
    let methods: Vec<_> = changes.iter().map(|request| &request.method).collect();
    assert_eq!(methods, ["PUT", "PUT", "POST", "PUT"]);
    assert_eq!(changes[3].key, "out/_SUCCESS");
    assert_eq!(
        objects(&bucket).keys().collect::<Vec<_>>(),
        [
            "out/_SUCCESS",
            "out/k=%C3%A9%25/data_1.parquet",
            "out/k=a%2Fb/data_1.parquet",
            "outer.csv"
        ]
    );
    bucket.lake.expect(&read, &["a/b|1", "é%|2"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_aborts_the_upload_and_removes_the_new_objects() {
    let bucket = Bucket::new();
    bucket.s3.put("a.csv", "old");
    bucket
        .lake
        .batch(&copy(&bucket, PAIRS, "out", PARTITIONED))
        .await;
    refused(
        &bucket,
        &copy(&bucket, &format!("({FAILS_LATE})"), "a.csv", ""),
        &["x400000"],
    )
    .await;
    assert!(
        bucket
            .s3
            .take_requests()
            .iter()
            .any(|it| it.method == "DELETE")
    );
    let denied = || Fault::error(403, "AccessDenied");
    bucket.s3.inject(puts("a.csv"), denied());
    refused(
        &bucket,
        &copy(&bucket, LARGE, "a.csv", ""),
        &["cannot write 's3://bucket/a.csv'", "access denied"],
    )
    .await;
    for (mode, failing) in [
        ("overwrite", "k=%C3"),
        ("append", "k=%C3"),
        ("append", "_SUCCESS"),
    ] {
        bucket.s3.inject(puts(failing), denied());
        let sql = copy(&bucket, PAIRS, "out", &format!("{PARTITIONED}, {mode}"));
        refused(&bucket, &sql, &["access denied"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stopping_the_statement_aborts_the_upload() {
    let bucket = Bucket::new();
    bucket.s3.put("a.csv", "old");
    let sql = copy(&bucket, LARGE, "a.csv", "");
    let held = bucket.s3.hold(puts("a.csv"));
    let has_begun = async {
        held.arrived().await;
        assert_eq!(bucket.s3.unfinished_uploads(), 1);
    };
    tokio::select! {
        _ = bucket.lake.start(&sql) => panic!("it ended"),
        () = has_begun => {}
    }
    assert_eq!(bucket.s3.unfinished_uploads(), 0);
    bucket.lake.assert_idle().await;

    let held = bucket.s3.hold(puts("a.csv"));
    let kill = async {
        held.arrived().await;
        bucket.lake.engine.cancel_all("enough");
    };
    tokio::join!(refused(&bucket, &sql, &["enough"]), kill);
    assert_eq!(objects(&bucket)["a.csv"], b"old");
}

#[tokio::test(flavor = "multi_thread")]
async fn sources_tables_and_names_of_the_other_kind_are_refused() {
    let bucket = Bucket::new();
    bucket
        .lake
        .batch(&copy(&bucket, PAIRS, "out", PARTITIONED))
        .await;
    bucket.s3.put("t/_delta_log/0.json", "{}");
    bucket.s3.put("t/k=1/a.parquet", "rows");
    let pruned = format!("(from {} where k = 'none')", bucket.files("out", ""));
    for (source, path, more, word) in [
        (&*pruned, "out/", ", overwrite", "the statement reads it"),
        (
            &pruned,
            "out/k=a%2Fb/data_0.parquet",
            "",
            "the statement reads it",
        ),
        (PAIRS, "t/", ", overwrite", "Delta"),
        (PAIRS, "t/k=1/", ", overwrite", "Delta"),
        (PAIRS, "t", "", "it is a folder"),
        (PAIRS, "t/k=1/a.parquet/", "", "it is a file"),
    ] {
        refused(&bucket, &copy(&bucket, source, path, more), &[word]).await;
    }
}

#[tokio::test]
async fn credentials_are_shown_nowhere() {
    let bucket = Bucket::new();
    let (sql, (access, secret)) = (copy(&bucket, PAIRS, "a.csv", ""), bucket.s3.keys());
    bucket.lake.batch(&sql).await;
    let mut shown = bucket
        .lake
        .rows("select sql from system.queries")
        .await
        .concat();
    assert!(shown.contains("s3://bucket/a.csv"));
    for form in [
        "'s3.secret-key' = '",
        "'s3.secret-key' '",
        "'s3.secret-kye' = '",
        "'s3.secret-key' = = '",
    ] {
        let sql = sql.replace("'s3.secret-key' = '", form);
        shown += &trawl_engine::redact(&sql);
        shown.extend(
            bucket
                .lake
                .try_batch(&sql)
                .await
                .err()
                .map(|error| error.to_string()),
        );
    }
    assert!(
        !shown.contains(secret) && !shown.contains(access),
        "{shown}"
    );
}

#[tokio::test]
async fn the_functions_on_files_see_a_bucket() {
    let bucket = Bucket::new();
    bucket
        .lake
        .batch(&copy(&bucket, PAIRS, "out", PARTITIONED))
        .await;
    bucket.s3.put("out/empty", "");
    let call = |function, path| bucket.files(path, "").replace("read_files", function);
    let listed = format!(
        "select size > 0, modified > now() - interval 1 day from {}",
        call("list_files", "out/")
    );
    bucket
        .lake
        .expect(&listed, &["false|true", "true|true", "true|true"])
        .await;
    bucket
        .lake
        .expect(
            &format!("from {}", call("glob", "out/*")),
            &["s3://bucket/out/_SUCCESS", "s3://bucket/out/empty"],
        )
        .await;
    bucket
        .lake
        .expect(&format!("from {}", call("glob", "none/*")), &[])
        .await;
    let bounds = format!(
        "select path_in_schema, stats_min from {}",
        call("parquet_metadata", "out/*/*.parquet")
    );
    bucket.lake.expect(&bounds, &["n|2", "n|1"]).await;
}
