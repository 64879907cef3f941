//! Local folders: partitions, and what becomes of the files that were there.

use std::os::unix::fs::symlink;

use trawl_engine::{ByteSize, Config};

use super::{FAILS_LATE, names, put, refused, snapshot};
use crate::harness::Lake;

fn copy(rows: &str, options: &str) -> String {
    format!(
        "copy (from (values {rows}) t(k, n)) to '{{dir}}/out' (format parquet, partition_by k{options})"
    )
}

const READ: &str = "select k, n from '{dir}/out' order by n";

#[tokio::test]
async fn a_folder_that_is_not_empty_needs_overwrite_or_append() {
    let lake = Lake::new();
    lake.expect(&copy("('a', 1), ('b', 2)", ""), &["2"]).await;
    assert_eq!(
        names(&lake.path("out")),
        ["_SUCCESS", "k=a/data_0.parquet", "k=b/data_0.parquet"]
    );
    refused(
        &lake,
        &copy("('c', 3)", ""),
        &["not empty", "OVERWRITE or APPEND"],
    )
    .await;
    lake.batch(&copy("('a', 3)", ", append")).await;
    lake.expect(READ, &["a|1", "b|2", "a|3"]).await;
    lake.batch(&copy("('a', 4), ('c', 5)", ", overwrite")).await;
    assert_eq!(
        names(&lake.path("out")),
        ["_SUCCESS", "k=a/data_1.parquet", "k=c/data_0.parquet"]
    );
    lake.expect(READ, &["a|4", "c|5"]).await;
    lake.batch(
        "copy (select 1 n) to '{dir}/out/' (overwrite, filename_pattern 'part-', compression gzip)",
    )
    .await;
    assert_eq!(names(&lake.path("out")), ["_SUCCESS", "part-0.csv.gz"]);
}

#[tokio::test]
async fn only_glob_shows_hidden_files_and_it_stays_below_its_root() {
    let lake = Lake::new();
    put(&lake, "beside", "text");
    for name in ["out/_SUCCESS", "out/.hidden/a", "out/k=1/empty"] {
        put(&lake, name, "");
    }
    let glob = "select replace(file, '{dir}/out/', '') from glob('{dir}/out/**')";
    lake.expect(glob, &[".hidden/a", "_SUCCESS", "k=1/empty"])
        .await;
    let list = "select replace(path, '{dir}/out/', ''), size from list_files('{dir}/out')";
    lake.expect(list, &["k=1/empty|0"]).await;
}

#[tokio::test]
async fn partition_values_read_back_unchanged() {
    let lake = Lake::new();
    let values = [
        "",
        "a/b",
        "a=b",
        "5%",
        "%41",
        "..",
        ".",
        "é 日",
        "NULL",
        "__HIVE_DEFAULT_PARTITION__",
        "_x",
        "*",
        "a\nb",
        "a+b\\",
    ];
    let rows = (values.iter().enumerate()).map(|(n, value)| format!("('{value}', {n}), "));
    lake.batch(&copy(&(rows.collect::<String>() + "(null, 99)"), ""))
        .await;
    let expected = values
        .iter()
        .map(|value| format!("{value}|false"))
        .chain(["NULL|true".to_owned()]);
    let found = lake
        .rows("select k, k is null from '{dir}/out' order by n")
        .await;
    assert_eq!(found, expected.collect::<Vec<_>>());

    let typed = "copy (select -1 \"a/b\", timestamp '2020-01-02' d, 1 n) to '{dir}/typed' \
                 (partition_by (\"A/B\", d), write_partition_columns)";
    lake.batch(typed).await;
    assert_eq!(
        snapshot(&lake.path("typed"))["a%2Fb=-1/d=2020-01-02%2000%3A00%3A00/data_0.csv"],
        b"a/b,d,n\n-1,2020-01-02T00:00:00,1\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn many_partitions_stay_within_the_memory_limit_and_keep_their_order() {
    let lake = Lake::with_config(Config {
        memory_limit: Some(ByteSize(32 << 20)),
        ..Config::default()
    });
    let source = "select i % 300 k, i, repeat('x', 200) || i s from range(200000) t(i)";
    let copy = format!("copy ({source}) to '{{dir}}/out' (format parquet, partition_by k)");
    lake.expect(&copy, &["200000"]).await;
    let peak = "select peak_memory_bytes between 1 and 16000000 from system.queries where sql like 'copy%'";
    lake.expect(peak, &["true"]).await;
    assert!(names(&lake.path("out/k=7")).len() > 1);
    let check = "select count(*), count(distinct i), bool_and(k = i % 300 and s = repeat('x', 200) || i) from '{dir}/out'";
    lake.expect(check, &["200000|200000|true"]).await;
    lake.expect(
        "select i from '{dir}/out/k=7/data_0.parquet' limit 3",
        &["7", "307", "607"],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_removes_what_was_written_and_nothing_else() {
    let lake = Lake::with_config(Config {
        memory_limit: Some(ByteSize(32 << 20)),
        ..Config::default()
    });
    lake.batch(&copy("(1, 1)", "")).await;
    for target in ["out' (overwrite,", "out' (append,", "new/deeper' ("] {
        let sql = format!("copy ({FAILS_LATE}) to '{{dir}}/{target} partition_by k)");
        refused(&lake, &sql, &["x400000"]).await;
    }
    // This fails only when the files are being put in place.
    refused(
        &lake,
        &copy("('a', 1), (repeat('z', 300), 2)", ", overwrite"),
        &["too long"],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_statement_removes_what_was_written() {
    let lake = Lake::new();
    lake.batch(&copy("(1, 1)", "")).await;
    let before = snapshot(&lake.path(""));
    let has_begun = async {
        while std::fs::read_dir(lake.path("out")).unwrap().count() < 3 {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        _ = lake.start("copy (from range(1000000000000)) to '{dir}/out/' (overwrite)") => panic!("it ended"),
        () = has_begun => {}
    }
    lake.assert_idle().await;
    assert!(snapshot(&lake.path("")) == before);
}

#[tokio::test]
async fn a_folder_that_holds_what_the_statement_reads_is_refused() {
    let lake = Lake::new();
    lake.batch(&copy("(1, 1), (2, 2)", "")).await;
    symlink(lake.path("out"), lake.path("link")).unwrap();
    for (source, target) in [
        ("'{dir}/out'", "out/' (overwrite"),
        ("'{dir}/out'", "link/' (append"),
        ("'{dir}/link/k=1/data_0.parquet'", "out/' (overwrite"),
        ("(from '{dir}/out' where k = 9)", "out/' (overwrite"),
        ("(from '{dir}/out' where k = 1)", "out/k=2/' (overwrite"),
    ] {
        refused(
            &lake,
            &format!("copy {source} to '{{dir}}/{target})"),
            &["the statement reads it"],
        )
        .await;
    }
}

#[tokio::test]
async fn tables_and_the_home_are_never_overwritten() {
    let lake = Lake::new();
    for (format, marker) in [
        ("Paimon", "schema/schema-0"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Delta", "_delta_log/0.json"),
    ] {
        put(&lake, &format!("{format}/t/{marker}"), "{}");
        put(&lake, &format!("{format}/t/k=1/a.parquet"), "rows");
        for target in [
            "t/' (overwrite",
            "t/' (append",
            "' (overwrite",
            "t/k=1/' (overwrite",
        ] {
            let sql = format!("copy (select 1) to '{{dir}}/{format}/{target})");
            refused(&lake, &sql, &[&format!("a table in {format} format")]).await;
        }
    }
    put(&lake, "_home/token", "secret");
    for target in [
        "_home/token'",
        "_home/new/'",
        "_home/' (overwrite)",
        "' (overwrite)",
    ] {
        refused(
            &lake,
            &format!("copy (select 1) to '{{dir}}/{target}"),
            &["$TRAWL_HOME"],
        )
        .await;
    }
}

#[tokio::test]
async fn no_link_in_the_folder_is_followed() {
    let lake = Lake::new();
    put(&lake, "elsewhere/kept", "kept");
    put(&lake, "out/old", "old");
    symlink(lake.path("elsewhere"), lake.path("out/k=1")).unwrap();
    symlink(lake.path("elsewhere/kept"), lake.path("out/_SUCCESS")).unwrap();
    refused(
        &lake,
        &copy("(1, 1)", ", overwrite"),
        &["'k=1' in it is a file or a link"],
    )
    .await;
    lake.batch(&copy("(2, 2)", ", append")).await;
    lake.batch(&copy("(3, 3)", ", overwrite")).await;
    assert_eq!(names(&lake.path("out")), ["_SUCCESS", "k=3/data_0.parquet"]);
    assert_eq!(
        snapshot(&lake.path("elsewhere")),
        [("kept".into(), b"kept".into())].into()
    );
}
