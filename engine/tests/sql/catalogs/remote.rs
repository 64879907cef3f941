//! A warehouse on S3: what finding a table costs, and where credentials go.

use futures::TryStreamExt;
use parquet::file::properties::WriterProperties;
use trawl_engine::ErrorKind;
use trawl_scanner::testing::S3Server;

use crate::harness::lines;
use crate::s3::Bucket;

/// The catalog `lake`, whose secret is in the file `key`, with `db.t` and `db.u`.
async fn warehouse() -> Bucket {
    let bucket = Bucket::new();
    let batch = bucket.lake.batch("select id from range(3) r(id)").await;
    for key in ["w/db/t/0.parquet", "w/db/u/0.parquet"] {
        bucket.put(key, &batch, WriterProperties::default());
    }
    let (endpoint, (access, secret)) = (bucket.s3.endpoint(), bucket.s3.keys());
    std::fs::write(bucket.lake.path("key"), secret).unwrap();
    let sql = format!(
        "create catalog lake properties ('type' = 'files', 'warehouse' = 's3://bucket/w', 's3.endpoint' = '{endpoint}', \
         's3.region' = 'us-east-1', 's3.access-key' = '{access}', 's3.secret-key' = '${{file:{{dir}}/key}}')"
    );
    bucket.lake.expect(&sql, &[]).await;
    bucket.s3.take_requests();
    bucket
}

fn listed(s3: &S3Server) -> Vec<String> {
    let listings = s3
        .take_requests()
        .into_iter()
        .filter(|request| request.is_listing);
    listings.map(|request| request.key).collect()
}

#[tokio::test]
async fn finding_a_table_costs_no_listing_but_the_one_that_reading_it_needs() {
    let Bucket { lake, s3 } = warehouse().await;
    for (sql, prefixes) in [
        ("select sum(id) from lake.db.t", &["w/db/t/"][..]),
        (
            "select sum(id) from lake.db.t a join lake.db.t b using (id)",
            &["w/db/t/"],
        ),
        (
            "select sum(id) from lake.db.T",
            &["w/db/T/", "w/db/", "w/db/t/"],
        ),
    ] {
        lake.expect(sql, &["3"]).await;
        assert_eq!(listed(&s3), prefixes, "{sql}");
    }
    lake.expect("show tables from lake.db", &["t", "u"]).await;
    assert_eq!(listed(&s3), ["w/db/"]);
    s3.set_page_keys(1);
    lake.expect("show tables from lake.DB", &["t", "u"]).await;
}

#[tokio::test]
async fn a_statements_tables_are_found_at_once_those_of_its_views_too() {
    let Bucket { lake, s3 } = warehouse().await;
    lake.expect("create view v as from lake.db.u", &[]).await;
    let holds = ["w/db/t/", "w/db/u/"].map(|prefix| s3.hold(move |request| request.key == prefix));
    let both_arrive = async move {
        for hold in &holds {
            hold.arrived().await;
        }
    };
    tokio::join!(
        lake.expect("select count(*) from lake.db.t, v", &["9"]),
        both_arrive
    );
}

#[tokio::test]
async fn a_retry_lists_its_table_again() {
    let bucket = warehouse().await;
    let five = bucket.lake.batch("select id from range(5) r(id)").await;
    let read = bucket.s3.hold(|request| request.is_read());
    let replace = async {
        read.arrived().await;
        bucket.put("w/db/t/0.parquet", &five, WriterProperties::default());
        read.release();
    };
    tokio::join!(
        bucket.lake.expect("select sum(id) from lake.db.t", &["10"]),
        replace
    );
}

#[tokio::test]
async fn a_silent_catalog_delays_only_the_statements_that_name_it() {
    let Bucket { lake, s3 } = warehouse().await;
    let silence = s3.hold(|_| true);
    let mut waiting = Box::pin(
        lake.start("alter catalog lake set properties ('table-option.read.batch-size' = '1')"),
    );
    tokio::select! {
        _ = &mut waiting => panic!("the ALTER did not list the warehouse"),
        () = silence.arrived() => s3.take_requests(),
    };
    for (sql, row) in [
        ("create view v as select 1 n; from v", "1"),
        (
            "select table_name from information_schema.tables where table_catalog = 'local'",
            "v",
        ),
        (
            "select column_name from information_schema.columns where table_catalog <> 'lake'",
            "n",
        ),
        (
            "select schema_name from information_schema.schemata where catalog_name like 'lo%'",
            "main",
        ),
        (
            "select table_name from local.information_schema.tables",
            "v",
        ),
        ("select table_name from information_schema.views", "v"),
        ("use lake; use local; show tables", "v"),
    ] {
        let batches: Vec<_> = lake.start(sql).await.unwrap().try_collect().await.unwrap();
        assert_eq!(lines(&batches[0]), [row], "{sql}");
    }
    assert_eq!(s3.take_requests(), []);
    drop(waiting);
    silence.abandoned().await;
    assert!(!lake.rows("show create catalog lake").await[0].contains("batch-size"));
}

#[tokio::test]
async fn a_wrong_key_is_not_published_and_a_rotated_one_is_used_next() {
    let Bucket { lake, s3 } = warehouse().await;
    let wrong = "alter catalog lake set properties ('s3.secret-key' = 'wrong')";
    assert_eq!(
        lake.refused(wrong, &["connection test"]).await.kind(),
        ErrorKind::Denied
    );
    let sum = "select sum(id) from lake.db.t";
    let running = lake.start(sum).await.unwrap();
    std::fs::write(lake.path("key"), "revoked").unwrap();
    assert_eq!(
        lines(&running.try_collect::<Vec<_>>().await.unwrap()[0]),
        ["3"]
    );
    assert_eq!(
        lake.refused(sum, &["access denied"]).await.kind(),
        ErrorKind::Denied
    );
    std::fs::write(lake.path("key"), s3.keys().1).unwrap();
    lake.expect(sum, &["3"]).await;
}
