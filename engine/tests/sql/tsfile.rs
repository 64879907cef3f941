//! TsFiles, against the answers of the libraries that wrote them.

use std::path::{Path, PathBuf};

use trawl_engine::ErrorKind;

use crate::harness::{Lake, lines};
use crate::s3::Bucket;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/tsfile");
const SHORTCUTS: [&str; 2] = ["set scan.shortcuts = true", "set scan.shortcuts = false"];
const OLDEST: &str = "overlap/900-9-0-0.tsfile";

fn read(path: &str) -> String {
    format!("read_tsfile('{FIXTURES}/{path}')")
}

fn fixture(path: &str) -> Vec<u8> {
    std::fs::read(Path::new(FIXTURES).join(path)).unwrap()
}

fn answers() -> Vec<PathBuf> {
    let folders = ["", "encodings", "java"].map(|it| Path::new(FIXTURES).join(it).read_dir());
    let entries = folders.into_iter().flat_map(Result::unwrap);
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "rows"));
    assert_eq!(paths.len(), 14);
    paths
}

#[tokio::test]
async fn every_fixture_reads_as_in_its_writers_own_reader() {
    let lake = Lake::new();
    for answer in answers() {
        let text = std::fs::read_to_string(&answer).unwrap();
        let names: Vec<_> = text.lines().next().unwrap().split('|').collect();
        // Each language spells floats in its own way.
        let respelt = |(value, name): (&str, &&str)| match value {
            "NULL" => value.to_owned(),
            _ if name.contains("float") => format!("{:?}", value.parse::<f32>().unwrap()),
            _ if name.contains("double") => format!("{:?}", value.parse::<f64>().unwrap()),
            _ => value.to_owned(),
        };
        let sorted = |lines: Vec<&str>| {
            let row = |line: &&str| line.split('|').zip(&names).map(respelt).collect();
            let mut rows: Vec<Vec<_>> = lines.iter().map(row).collect();
            rows.sort();
            rows
        };
        let expected = sorted(text.lines().skip(1).collect());
        let from = format!("from '{}'", answer.with_extension("tsfile").display());
        assert_eq!(lake.columns(&format!("select * {from}")).await, names);
        for set in SHORTCUTS {
            let rows = lake.rows(&format!("{set}; select * {from}")).await;
            let rows = sorted(rows.iter().map(String::as_str).collect());
            for (row, expected) in rows.iter().zip(&expected) {
                assert_eq!(row, expected, "{answer:?}");
            }
            assert_eq!(rows.len(), expected.len(), "{answer:?}");
            let count = format!("select count(*) {from}");
            lake.expect(&count, &[&expected.len().to_string()]).await;
        }
    }
}

#[tokio::test]
async fn the_newest_file_wins_for_each_field() {
    let (lake, t) = (Lake::new(), read("overlap"));
    assert_eq!(
        lake.columns(&format!("from {t}")).await,
        ["time", "site", "unit", "n", "s", "more"]
    );
    for set in SHORTCUTS {
        let rows = [
            "1|a|NULL|1|old1|NULL",
            "2|a|NULL|20|old2|NULL",
            "3|a|NULL|3|new3|NULL",
            "4|a|NULL|400|old4|1",
            "5|a|NULL|5|old5|NULL",
            "6|a|NULL|6|old6|NULL",
            "7|a|NULL|70|NULL|NULL",
            "4|a|x|1099511627776|NULL|2",
            "1|b|NULL|1|b1|NULL",
        ];
        lake.expect(
            &format!("{set}; from {t} order by site, unit nulls first, time"),
            &rows,
        )
        .await;
        lake.expect(&format!("select count(*) from {t}"), &["9"])
            .await;
        lake.expect(
            &format!("select time from {t} where n in (2, 4, 40) or s = 'old3'"),
            &[],
        )
        .await;
        lake.expect(
            &format!("select time from {t} where s is null and unit is null"),
            &["7"],
        )
        .await;
    }
}

#[tokio::test]
async fn the_later_chunk_of_one_file_wins() {
    let sql = format!("from {} order by time", read("rewritten.tsfile"));
    Lake::new().expect(&sql, &["1|2", "2|2", "3|1"]).await;
}

#[tokio::test]
async fn files_are_named_by_a_glob_a_list_or_in_iotdbs_way() {
    let (lake, newer) = (Lake::new(), "overlap/200-10-0-0.tsfile");
    for relation in [
        read("overlap/[29]*"),
        format!("read_tsfile(['{FIXTURES}/{newer}', '{FIXTURES}/{OLDEST}'])"),
        format!(
            "read_tsfile(PATHS => '{FIXTURES}/{newer},{FIXTURES}/{OLDEST}', TABLE_NAME => 'T')"
        ),
    ] {
        lake.expect(&format!("select n from {relation} where time = 4"), &["40"])
            .await;
    }
    std::fs::create_dir(lake.path("d")).unwrap();
    std::fs::write(lake.path("d/0.tsfile.resource"), "not data").unwrap();
    std::fs::write(lake.path("d/export.bin"), fixture(newer)).unwrap();
    lake.refused("from read_tsfile('{dir}/d')", &["no TsFile"])
        .await;
    std::fs::write(lake.path("d/1.tsfile"), fixture(OLDEST)).unwrap();
    lake.expect("select count(*) from read_files('{dir}/d')", &["7"])
        .await;
    lake.expect(
        "select count(*) from read_tsfile('{dir}/d/export.bin')",
        &["4"],
    )
    .await;
}

#[tokio::test]
async fn a_table_is_named_when_there_are_several() {
    let lake = Lake::new();
    let from =
        |name| format!("from read_tsfile('{FIXTURES}/two_tables.tsfile', table_name => '{name}')");
    lake.expect(&from("Pumps"), &["1|a|1"]).await;
    lake.expect(&from("valves"), &["2|open"]).await;
    lake.expect(&from("idle"), &[]).await;
    lake.refused(&from("pipes"), &["'pipes'", "pumps, valves"])
        .await;
    lake.refused(
        &format!("from {}", read("two_tables.tsfile")),
        &["table_name", "pumps, valves"],
    )
    .await;
}

#[tokio::test]
async fn pruning_changes_no_answer() {
    let lake = Lake::new();
    for (file, condition, count) in [
        ("nulls", "site is null and time between 3 and 9", "14"),
        ("nulls", "unit = 'null' or time = 15", "22"),
        ("nulls", "site <> 'a' and time > 13", "4"),
        (
            "nulls",
            "site like 'a%' and unit is not null and time in (0, 12)",
            "6",
        ),
        ("nulls", "n is null and s is null", "35"),
        ("nulls", "time > 15", "0"),
        (
            "java/tree-v3",
            "device like '%loose' and time between 44000 and 45500",
            "2",
        ),
    ] {
        for set in SHORTCUTS {
            let t = read(&format!("{file}.tsfile"));
            lake.expect(
                &format!("{set}; select count(*) from {t} where {condition}"),
                &[count],
            )
            .await;
        }
    }
}

#[tokio::test]
async fn only_the_devices_times_and_fields_asked_for_are_fetched() {
    let (lake, t) = (Lake::new(), read("java/tree-v3.tsfile"));
    let fetched = async |columns: &str, condition: &str| {
        let sql = format!("select {columns} from {t} where {condition}");
        lake.figure(&sql, "bytes_fetched").await
    };
    // The first read of a file puts its index in the cache.
    fetched("*", "true").await;
    let all = fetched("*", "true").await;
    let aligned = fetched("*", "device = 'root.plant.aligned'").await;
    assert!(aligned < all && fetched("*", "time > 75000").await < all);
    assert!(fetched("int32_rle", "device = 'root.plant.aligned'").await < aligned);
}

#[tokio::test]
async fn times_are_numbers_until_their_precision_is_given() {
    let lake = Lake::new();
    let select = |precision: &str, condition: &str| {
        format!(
            "set timezone = 'UTC'; select time, v_timestamp from \
             read_tsfile('{FIXTURES}/encodings/gorilla-snappy.tsfile', time_precision => '{precision}') \
             where {condition} order by time limit 1"
        )
    };
    let row = lake
        .rows(&select(
            "ms",
            "time >= timestamptz '1970-01-01 00:00:04.5Z'",
        ))
        .await;
    assert!(
        row[0].starts_with("1970-01-01T00:00:05") && row[0].contains("|2023-11-14T22:13:20.700"),
        "{row:?}"
    );
    assert_eq!(
        lines(
            &lake
                .batch(&select("ns", "time > timestamptz '1970-01-01 00:00:01Z'"))
                .await
        ),
        [""; 0]
    );
    lake.refused(&select("s", "true"), &["time_precision", "'ms'"])
        .await;
}

#[tokio::test]
async fn files_that_disagree_are_refused_by_name() {
    let lake = Lake::new();
    for (other, words) in [
        ("other_tags.tsfile", ["(site)", "(unit)"]),
        ("other_type.tsfile", ["INT32", "STRING"]),
    ] {
        let sql = format!("from read_tsfile(['{FIXTURES}/{OLDEST}', '{FIXTURES}/{other}'])");
        lake.refused(&sql, &[other, OLDEST, words[0], words[1]])
            .await;
    }
}

#[tokio::test]
async fn a_deletion_file_is_refused_however_the_tsfile_was_named() {
    let bucket = Bucket::new();
    let lake = &bucket.lake;
    for (folder, deletions) in [("one", "a.tsfile.mods"), ("two", "a.tsfile.mods2")] {
        for (name, bytes) in [
            ("a.tsfile", fixture(OLDEST)),
            (deletions, b"root.a,1,0,9".into()),
        ] {
            bucket.s3.put(&format!("{folder}/{name}"), &bytes);
            std::fs::create_dir_all(lake.path(folder)).unwrap();
            std::fs::write(lake.path(folder).join(name), bytes).unwrap();
        }
        for path in ["", "/a.tsfile", "/*.tsfile"].map(|end| format!("{folder}{end}")) {
            lake.refused(&format!("from read_tsfile('{{dir}}/{path}')"), &[deletions])
                .await;
            lake.refused(&format!("from {}", bucket.files(&path, "")), &[deletions])
                .await;
        }
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_honoured_is_refused_with_its_name_and_the_cause() {
    let (lake, sound) = (Lake::new(), fixture("java/tree-v4.tsfile"));
    let level = sound
        .windows(12)
        .position(|it| it == b"encryptLevel")
        .unwrap()
        + 13;
    let edited = |at: usize, byte: u8| [&sound[..at], &[byte], &sound[at + 1..]].concat();
    for (bytes, cause) in [
        (sound[..sound.len() - 100].to_vec(), "truncated"),
        (edited(level, b'1'), "encryption"),
        (edited(6, 5), "version 5"),
        (edited(0, b'X'), "not a TsFile"),
        (
            [&sound[..7], &[0xaa; 500], &sound[507..]].concat(),
            "corrupt",
        ),
        (fixture("camel.tsfile"), "CAMEL"),
    ] {
        std::fs::write(lake.path("bad.tsfile"), bytes).unwrap();
        let error = lake
            .refused("from '{dir}/bad.tsfile'", &["bad.tsfile", cause])
            .await;
        assert_eq!(error.kind(), ErrorKind::BadData);
    }
    lake.expect("select n from '{dir}/bad.tsfile'", &["1"])
        .await;
}

#[tokio::test]
async fn a_folder_of_small_files_on_s3_costs_a_listing_and_a_read_of_each() {
    let bucket = Bucket::new();
    for name in [
        "900-9-0-0.tsfile",
        "200-10-0-0.tsfile",
        "1000-10-0-0.tsfile",
    ] {
        bucket
            .s3
            .put(&format!("t/{name}"), fixture(&format!("overlap/{name}")));
    }
    let sql = format!(
        "select sum(n) from {} where unit is null",
        bucket.files("t/", "").replace("read_files", "read_tsfile")
    );
    let _alone = bucket.lake.alone();
    bucket.lake.expect(&sql, &["506"]).await;
    let requests = bucket.s3.take_requests();
    let listings = requests.iter().filter(|it| it.is_listing).count();
    assert_eq!((listings, requests.len() - listings), (1, 3));
}
