//! One local file: its formats, and when it is replaced.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;

use arrow::ipc::reader::FileReader;
use futures::TryStreamExt;
use trawl_engine::statements;

use super::{FAILS_LATE, names, put, refused};
use crate::harness::{Lake, lines};

const TWO_ROWS: &str = "(from (values (1, 'a,b'), (2, null)) t(n, s))";

async fn written(lake: &Lake, source: &str, name: &str, options: &str) -> Vec<u8> {
    lake.batch(&format!("copy {source} to '{{dir}}/{name}' {options}"))
        .await;
    fs::read(lake.path(name)).unwrap()
}

#[tokio::test]
async fn text_follows_the_extension_and_the_options() {
    let lake = Lake::new();
    let (csv, json) = (
        "n,s\n1,\"a,b\"\n2,\n",
        "{\"n\":1,\"s\":\"a,b\"}\n{\"n\":2,\"s\":null}\n",
    );
    for (name, options, text) in [
        ("a.csv", "", csv),
        ("a.txt", "", csv),
        ("a.tsv", "", "n\ts\n1\ta,b\n2\t\n"),
        ("a.JSON", "", json),
        ("a.ndjson", "", json),
        ("a.parquet", "(format 'CSV', header, overwrite)", csv),
        ("a.csv", "with (FORMAT json)", json),
        (
            "a.json",
            "(array)",
            "[\n{\"n\":1,\"s\":\"a,b\"},\n{\"n\":2,\"s\":null}\n]\n",
        ),
        (
            "a.csv",
            "(header false, sep '|', nullstr 'NA')",
            "1|a,b\n2|NA\n",
        ),
        ("a.csv", r"(header 0, delimiter '\t')", "1\ta,b\n2\t\n"),
        ("a.csv", "(quote '''', null '2')", "n,s\n1,'a,b'\n'2',2\n"),
    ] {
        let bytes = written(&lake, TWO_ROWS, name, options).await;
        assert_eq!(String::from_utf8(bytes).unwrap(), text, "{name} {options}");
    }
    let dated = written(&lake, "(select date '2020-01-02' d)", "a.csv", "(sep '-')").await;
    assert_eq!(dated, b"d\n\"2020-01-02\"\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn compressed_text_unpacks_to_the_plain_text() {
    let lake = Lake::new();
    for source in ["(from range(50000))", "(from range(0))"] {
        for (name, options) in [("a.csv", ""), ("a.json", ""), ("a.json", "(array)")] {
            let plain = written(&lake, source, name, options).await;
            let gzip = written(&lake, source, &format!("{name}.gz"), options).await;
            let mut unpacked = Vec::new();
            flate2::read::MultiGzDecoder::new(&gzip[..])
                .read_to_end(&mut unpacked)
                .unwrap();
            assert!(unpacked == plain && !gzip.is_empty(), "{name}");
            let zstd = written(&lake, source, &format!("{name}.zst"), options).await;
            assert!(zstd::decode_all(&zstd[..]).unwrap() == plain, "{name}");
            if !options.is_empty() {
                serde_json::from_slice::<Vec<serde_json::Value>>(&plain).unwrap();
            }
        }
    }
    let named = written(
        &lake,
        TWO_ROWS,
        "b",
        "(compression zstd, compression_level 9)",
    )
    .await;
    assert!(zstd::decode_all(&named[..]).unwrap().starts_with(b"n,s\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn parquet_has_the_codec_and_the_row_groups_asked_for_and_keeps_the_order() {
    let lake = Lake::new();
    let source = "(from range(25000) t(i) order by i desc)";
    for (option, codec) in [
        ("", "SNAPPY"),
        (", compression uncompressed", "UNCOMPRESSED"),
        (", compression 'zstd', compression_level 1", "ZSTD"),
        (", codec gzip", "GZIP"),
        (", compression brotli", "BROTLI"),
        (", compression lz4", "LZ4_RAW"),
    ] {
        let copy = format!("copy {source} to '{{dir}}/a.parquet' (row_group_size 10_000{option})");
        lake.expect(&copy, &["25000"]).await;
        let groups = [(10000, 24999), (10000, 14999), (5000, 4999)];
        assert_eq!(
            lake.rows(
                "select compression, num_values, stats_max from parquet_metadata('{dir}/a.parquet')"
            )
            .await,
            groups.map(|(rows, max)| format!("{codec}|{rows}|{max}"))
        );
        lake.expect("select sum(i) from '{dir}/a.parquet'", &["312487500"])
            .await;
    }
}

#[tokio::test]
async fn a_table_a_path_or_some_of_their_columns_can_be_copied() {
    let lake = Lake::new();
    lake.batch(&format!("create temp table t as from {TWO_ROWS}"))
        .await;
    assert_eq!(lake.columns("copy t to '{dir}/t.parquet'").await, ["Count"]);
    assert_eq!(
        written(&lake, "temp.t (n)", "a.csv", "").await,
        b"n\n1\n2\n"
    );
    lake.expect("copy (summarize t) to '{dir}/a.csv'", &["2"])
        .await;
    let source = "'{dir}/t.parquet'@options('read.batch-size' = '1')";
    let arrow = std::io::Cursor::new(written(&lake, source, "a.arrow", "").await);
    let batches = FileReader::try_new(arrow, None).unwrap();
    let rows: Vec<_> = batches.flat_map(|batch| lines(&batch.unwrap())).collect();
    assert_eq!(rows, ["1|a,b", "2|NULL"]);
}

#[tokio::test]
async fn describing_writes_nothing_and_parameters_are_bound() {
    let lake = Lake::new();
    let sql = format!("copy (select $1 n) to '{}'", lake.path("a.csv").display());
    let statement = statements(&sql).next().unwrap().unwrap();
    assert_eq!(statement.command_tag(), "COPY");
    let schema = lake.session.schema_of(&statement).await.unwrap().unwrap();
    assert!(names(&lake.path("")).is_empty());
    let rows = lake
        .session
        .execute_with(&statement, vec![7.into()])
        .await
        .unwrap();
    assert_eq!(rows.schema(), schema);
    assert_eq!(
        lines(&rows.try_collect::<Vec<_>>().await.unwrap()[0]),
        ["1"]
    );
    assert_eq!(fs::read(lake.path("a.csv")).unwrap(), b"n\n7\n");
}

#[tokio::test]
async fn an_option_that_would_be_ignored_is_named() {
    let lake = Lake::new();
    for (rest, word) in [
        ("'{dir}/a.csv' (per_thread_output)", "per_thread_output"),
        ("'{dir}/a.csv' (delimeter ';')", "did you mean delimiter?"),
        (
            "'{dir}/a.csv' (sep ';', delim ',')",
            "DELIMITER is given twice",
        ),
        (
            "'{dir}/a.csv' (sep '||')",
            "DELIMITER must be one ASCII character",
        ),
        ("'{dir}/a.csv' (sep '\"')", "must differ"),
        ("'{dir}/a.csv' (nullstr ',')", "NULLSTR cannot hold"),
        (
            "'{dir}/a.csv' (header maybe)",
            "HEADER must be true or false",
        ),
        ("'{dir}/a.csv' (format orc)", "FORMAT must be"),
        (
            "'{dir}/a.csv' (array)",
            "ARRAY does not apply to FORMAT csv",
        ),
        ("'{dir}/a.csv' (compression snappy)", "COMPRESSION must be"),
        ("'{dir}/a.csv' (append)", "APPEND needs a folder"),
        ("'{dir}/a.parquet' (header)", "HEADER does not apply"),
        (
            "'{dir}/a.parquet' (compression_level 3)",
            "COMPRESSION_LEVEL needs",
        ),
        (
            "'{dir}/a.parquet' (codec zstd, compression_level 23)",
            "1..22",
        ),
        (
            "'{dir}/a.parquet' (row_group_size 0)",
            "ROW_GROUP_SIZE must be",
        ),
        ("'{dir}/a/' (append, overwrite)", "not both"),
        ("'{dir}/a/' (append, filename_pattern 'x')", "{uuid}"),
        (
            "'{dir}/a/' (filename_pattern '../x')",
            "FILENAME_PATTERN must be",
        ),
        ("'{dir}/a/' (write_partition_columns)", "needs PARTITION_BY"),
        ("'{dir}/a' (partition_by m)", "column m does not exist"),
        ("'{dir}/a' (partition_by (n, N))", "twice"),
        ("'{dir}/a' (partition_by (n, s))", "WRITE_PARTITION_COLUMNS"),
        ("'{dir}/missing/a.csv'", "No such file"),
        ("'{dir}'", "directory"),
        ("'http://127.0.0.1:1/a.csv'", "read-only"),
        ("stdout", "a path in single quotes"),
    ] {
        refused(&lake, &format!("copy {TWO_ROWS} to {rest}"), &[word]).await;
    }
    refused(
        &lake,
        "copy t from 'a.csv'",
        &["COPY … FROM is not supported"],
    )
    .await;
    refused(&lake, "copy to 'a.csv'", &["a table, or a query"]).await;
    refused(
        &lake,
        "copy (select [1] l, 1 n) to '{dir}/a' (partition_by l)",
        &["cast it"],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_is_replaced_only_on_success() {
    let lake = Lake::new();
    for name in ["a.csv", "a.parquet"] {
        put(&lake, name, "old");
        refused(
            &lake,
            &format!("copy ({FAILS_LATE}) to '{{dir}}/{name}'"),
            &["x400000"],
        )
        .await;
        assert_ne!(written(&lake, TWO_ROWS, name, "").await, b"old");
    }
    let endless =
        "set query.timeout = '50ms'; copy (from range(1000000000000)) to '{dir}/a.parquet'";
    refused(&lake, endless, &["timeout"]).await;
}

#[tokio::test]
async fn a_file_that_the_statement_reads_is_refused_under_any_name() {
    let lake = Lake::new();
    for name in ["data/k=1/a.parquet", "data/k=2/a.parquet"] {
        lake.write_sql(name, "select 1 n").await;
    }
    symlink(lake.path("data"), lake.path("link")).unwrap();
    fs::hard_link(lake.path("data/k=1/a.parquet"), lake.path("hard.parquet")).unwrap();
    lake.batch("create temp view v as from '{dir}/data'").await;
    for (source, target) in [
        ("'{dir}/data/k=1/a.parquet'", "data/k=1/a.parquet"),
        ("'{dir}/data'", "link/k=1/../k=1/a.parquet"),
        ("'{dir}/link/*/*.parquet'", "hard.parquet"),
        ("(from '{dir}/data' where k = 1)", "data/k=2/a.parquet"),
        ("v", "data/k=2/a.parquet"),
    ] {
        refused(
            &lake,
            &format!("copy {source} to '{{dir}}/{target}'"),
            &["the statement reads it"],
        )
        .await;
    }
    lake.expect("copy '{dir}/data' to '{dir}/data/all.csv'", &["2"])
        .await;
}
