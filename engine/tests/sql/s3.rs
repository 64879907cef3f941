//! Queries over an S3 server, with the requests that they cost.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use trawl_scanner::testing::{Fault, Request, S3Server};

use crate::harness::Lake;

pub struct Bucket {
    pub lake: Lake,
    pub s3: S3Server,
}

impl Bucket {
    pub fn new() -> Self {
        Self {
            lake: Lake::new(),
            s3: S3Server::start(),
        }
    }

    pub fn put(&self, key: &str, batch: &RecordBatch, properties: WriterProperties) {
        let mut writer =
            ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(batch).unwrap();
        self.s3.put(key, writer.into_inner().unwrap());
    }

    async fn put_sql(&self, key: &str, sql: &str) {
        let groups = WriterProperties::builder().set_max_row_group_row_count(Some(20_000));
        let pages = groups
            .set_data_page_row_count_limit(1000)
            .set_write_batch_size(1000)
            .set_dictionary_enabled(false);
        self.put(key, &self.lake.batch(sql).await, pages.build());
    }

    /// The relation of the objects under `path`, with `more` arguments.
    pub fn files(&self, path: &str, more: &str) -> String {
        let (endpoint, (access, secret)) = (self.s3.endpoint(), self.s3.keys());
        format!(
            "read_files('s3://bucket/{path}', 's3.endpoint' => '{endpoint}', 's3.region' => 'us-east-1', \
             's3.access-key' => '{access}', 's3.secret-key' => '{secret}'{more})"
        )
    }

    /// The number of listings since the last call, and the other requests, sorted.
    fn requests(&self) -> (usize, Vec<Request>) {
        let (listings, mut reads): (Vec<_>, Vec<_>) = self
            .s3
            .take_requests()
            .into_iter()
            .partition(|request| request.is_listing);
        reads.sort_by(|a, b| a.key.cmp(&b.key));
        (listings.len(), reads)
    }

    fn keys_read(&self) -> Vec<String> {
        self.requests()
            .1
            .into_iter()
            .map(|request| request.key)
            .collect()
    }
}

/// About 5 MB in three row groups.
const LARGE: &str =
    "select id, id * 7919 % 60000 scattered, sha512(id::varchar) h from range(60000) r(id)";

#[tokio::test]
async fn a_file_under_a_megabyte_costs_one_get_even_with_no_cache() {
    let bucket = Bucket::new();
    let _alone = bucket.lake.alone();
    bucket
        .put_sql("t/a.parquet", "select id, id % 7 m from range(50000) r(id)")
        .await;
    bucket
        .put_sql("t/b.parquet", "select 1::bigint id, 3::bigint m")
        .await;
    let sql = format!(
        "select count(*), max(id) from {} where m = 3",
        bucket.files("t/", "")
    );
    for shortcuts in ["false", "true"] {
        bucket
            .lake
            .session
            .set("scan.shortcuts", shortcuts)
            .unwrap();
        bucket.lake.expect(&sql, &["7144|49997"]).await;
        assert_eq!(bucket.keys_read(), ["t/a.parquet", "t/b.parquet"]);
    }
}

#[tokio::test]
async fn pruned_partitions_cost_no_request() {
    let bucket = Bucket::new();
    let _alone = bucket.lake.alone();
    for hour in ["05", "06", "12"] {
        bucket
            .put_sql(
                &format!("t/hour={hour}/0.parquet"),
                &format!("select {hour} + 100 x"),
            )
            .await;
    }
    let sql = format!(
        "select x from {} where hour = 6 and x > 0",
        bucket.files("t/", "")
    );
    bucket.lake.expect(&sql, &["106"]).await;
    assert_eq!(bucket.keys_read(), ["t/hour=06/0.parquet"]);
    assert_eq!(bucket.lake.figure(&sql, "partitions_pruned").await, 2.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_query_again_costs_one_listing_and_nothing_else() {
    let bucket = Bucket::new();
    bucket.put_sql("t/p=1/large.parquet", LARGE).await;
    bucket
        .put_sql(
            "t/p=2/small.parquet",
            "select 60000::bigint id, 7919::bigint scattered",
        )
        .await;
    let files = bucket.files("t/", ", 'file-reader-async-threshold' => '1 MB'");
    for (sql, rows) in [
        (
            format!("select id, h is not null from {files} where scattered = 7919 and id < 5"),
            "1|true",
        ),
        (
            format!("select count(h), sum(id) from {files} where id between 15000 and 44999"),
            "30000|899985000",
        ),
    ] {
        bucket.lake.expect(&sql, &[rows]).await;
        assert!(!bucket.keys_read().is_empty());
        for _ in 0..6 {
            bucket.lake.expect(&sql, &[rows]).await;
            assert_eq!(bucket.requests(), (1, Vec::new()), "{sql}");
        }
    }
}

#[tokio::test]
async fn an_overwritten_file_is_seen_at_once() {
    let bucket = Bucket::new();
    let sql = format!("select sum(x) from {}", bucket.files("t/", ""));
    for value in ["1", "2", "3"] {
        bucket
            .put_sql("t/a.parquet", &format!("select {value} x"))
            .await;
        for _ in 0..3 {
            bucket.lake.expect(&sql, &[value]).await;
        }
    }
}

#[tokio::test]
async fn a_file_overwritten_between_its_footer_and_its_data_is_read_afresh() {
    let bucket = Bucket::new();
    bucket.put_sql("t/a.parquet", LARGE).await;
    let held = bucket.s3.hold(|request| {
        request
            .range
            .as_ref()
            .is_some_and(|range| range.start < 100)
    });
    let overwrite = async {
        held.arrived().await;
        let seven: ArrayRef = Arc::new(Int64Array::from(vec![7]));
        let one = RecordBatch::try_from_iter([("id", seven)]).unwrap();
        bucket.put("t/a.parquet", &one, WriterProperties::default());
        held.release();
    };
    let sql = format!("select sum(id) from {}", bucket.files("t/", ""));
    tokio::join!(bucket.lake.expect(&sql, &["7"]), overwrite);
}

#[tokio::test]
async fn other_columns_are_fetched_only_for_the_pages_that_pass() {
    let bucket = Bucket::new();
    bucket
        .put_sql(
            "t/a.parquet",
            &LARGE.replace(" h from", " h, sha512((-id)::varchar) g from"),
        )
        .await;
    let files = bucket.files("t/", ", 'file-reader-async-threshold' => '1 MB'");
    bucket
        .lake
        .expect(
            &format!("select id, h = g from {files} where scattered = 7919"),
            &["1|false"],
        )
        .await;
    let fetched: u64 = bucket
        .requests()
        .1
        .iter()
        .flat_map(|request| &request.range)
        .map(|range| range.end - range.start)
        .sum();
    let size = std::fs::metadata(bucket.s3.root().join("t/a.parquet"))
        .unwrap()
        .len();
    assert!(fetched < size / 5, "{fetched} of {size}");
}

#[tokio::test]
async fn pages_fetched_with_the_filters_are_not_followed_by_their_whole_chunk() {
    let bucket = Bucket::new();
    let _alone = bucket.lake.alone();
    bucket
        .put_sql(
            "t/a.parquet",
            "select id, (id % 7)::int m, sha512(id::varchar) h from range(60000) r(id)",
        )
        .await;
    let files = bucket.files("t/", ", 'file-reader-async-threshold' => '1 MB'");
    bucket
        .lake
        .expect(
            &format!("select sum(m) from {files} where id between 7000 and 7006"),
            &["21"],
        )
        .await;
    assert_eq!(
        bucket.keys_read().len(),
        2,
        "a footer, and one page of each column"
    );
}

#[tokio::test]
async fn a_limit_fetches_one_row_group_of_one_file() {
    let bucket = Bucket::new();
    let _alone = bucket.lake.alone();
    for name in ["a", "b", "c"] {
        bucket.put_sql(&format!("t/{name}.parquet"), LARGE).await;
    }
    for threshold in ["1 MB", "1 GB"] {
        let files = bucket.files(
            "t/",
            &format!(", 'file-reader-async-threshold' => '{threshold}'"),
        );
        bucket.lake.session.set("scan.shortcuts", "false").unwrap();
        bucket
            .lake
            .expect(&format!("select id from {files} limit 2"), &["0", "1"])
            .await;
        assert_eq!(
            bucket.keys_read(),
            ["t/a.parquet"; 2],
            "a footer and a column"
        );
    }
}

#[tokio::test]
async fn a_failing_store_still_gives_the_answer() {
    let bucket = Bucket::new();
    bucket.put_sql("t/a.parquet", LARGE).await;
    for fault in [
        Fault::error(503, "SlowDown"),
        Fault::Reset,
        Fault::CutBody(1000),
    ] {
        bucket.s3.inject(Request::is_read, fault);
    }
    bucket
        .lake
        .expect(
            &format!("select sum(scattered) from {}", bucket.files("t/", "")),
            &["1799970000"],
        )
        .await;
}
