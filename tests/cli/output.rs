use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::ipc::reader::FileReader;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rustix::process::Signal;

use crate::sandbox::{ENDLESS, FAILS_LATE, Running, Sandbox};

const PACKED: &str = "select arrow_cast('a string that is not inlined', 'Utf8View') as text,
    [arrow_cast('item', 'Utf8View')] as list, arrow_cast('word', 'Dictionary(Int32, Utf8)') as word,
    arrow_cast(1, 'Timestamp(Second, None)') as moment";

fn parquet(sandbox: &Sandbox, name: &str) -> ParquetRecordBatchReaderBuilder<File> {
    ParquetRecordBatchReaderBuilder::try_new(File::open(sandbox.path(name)).unwrap()).unwrap()
}

#[test]
fn a_known_extension_wins_over_the_format() {
    let sandbox = Sandbox::new();
    for (name, expected) in [
        ("a.CSV", "a,b\n1,2\n"),
        ("a.tsv", "a\tb\n1\t2\n"),
        ("a.json", "[\n{\"a\":1,\"b\":2}\n]\n"),
        ("a.md", "| a | b |\n| --: | --: |\n| 1 | 2 |\n"),
        ("a.txt", "{\"a\":1,\"b\":2}\n"),
    ] {
        assert_eq!(
            sandbox.stdout(&["--format", "jsonl", "-o", name, "select 1 as a, 2 as b"]),
            ""
        );
        assert_eq!(sandbox.read(name), expected);
    }
}

#[test]
fn only_the_last_result_goes_to_the_file() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.stdout(&["-o", "out.csv", "select 1 as a; select 2 as b"]),
        "a\n1\n"
    );
    sandbox.stderr(2, &["-o", "out.csv", "set timezone = 'UTC'"]);
    assert_eq!(sandbox.read("out.csv"), "b\n2\n");
}

#[test]
fn parquet_and_arrow_hold_types_that_any_reader_knows() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["-o", "a.parquet", PACKED]);
    sandbox.stdout(&["-o", "a.arrow", PACKED]);
    let from_parquet = parquet(&sandbox, "a.parquet")
        .build()
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    let mut arrow =
        FileReader::try_new(File::open(sandbox.path("a.arrow")).unwrap(), None).unwrap();
    for batch in [&from_parquet, &arrow.next().unwrap().unwrap()] {
        assert_eq!(
            batch["text"].as_string::<i32>().value(0),
            "a string that is not inlined"
        );
        assert_eq!(
            batch["list"]
                .as_list::<i32>()
                .values()
                .as_string::<i32>()
                .value(0),
            "item"
        );
        assert_eq!(batch["word"].as_string::<i32>().value(0), "word");
    }
    assert_eq!(
        from_parquet["moment"].data_type(),
        &DataType::Timestamp(TimeUnit::Millisecond, None)
    );
}

#[test]
fn parquet_row_groups_are_bounded_by_the_memory_limit() {
    let sandbox = Sandbox::new();
    let sql = "select value, named_struct('a', value % 7, 'b', md5(cast(value as text))) as s
        from range(200000) t(value) order by value";
    sandbox.stdout(&["--memory-limit", "32MB", "-o", "a.parquet", sql]);
    let metadata = parquet(&sandbox, "a.parquet").metadata().clone();
    assert!(metadata.num_row_groups() > 1);
    assert!(
        metadata
            .row_groups()
            .iter()
            .all(|group| group.compressed_size() < 5 << 20)
    );
    assert!(sandbox.stdout(&["select * from 'a.parquet'"]) == sandbox.stdout(&[sql]));
}

#[test]
fn an_empty_result_is_a_parquet_file_with_its_columns() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["-o", "a.parquet", "select 1 as a where false"]);
    assert_eq!(sandbox.stdout(&["select * from 'a.parquet'"]), "a\n");
}

#[test]
fn a_type_that_parquet_lacks_is_an_error() {
    let sandbox = Sandbox::new();
    let stderr = sandbox.stderr(1, &["-o", "a.parquet", "select [interval '1 day'] as wait"]);
    assert!(stderr.contains("\"wait\""), "{stderr}");
}

#[test]
fn a_failure_leaves_the_old_file_and_nothing_else() {
    for name in ["out.csv", "out.parquet", "out.arrow"] {
        let sandbox = Sandbox::new();
        fs::write(sandbox.path(name), "old").unwrap();
        assert!(
            sandbox
                .stderr(1, &["-o", name, FAILS_LATE])
                .contains("late")
        );
        assert_eq!(
            (sandbox.read(name), sandbox.names()),
            ("old".into(), vec![name.into()])
        );
    }
}

#[test]
fn a_signal_leaves_the_old_file_and_nothing_else() {
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let sandbox = Sandbox::new();
        fs::write(sandbox.path("out.parquet"), "old").unwrap();
        let sql = format!("select 1 as started; {ENDLESS}");
        let mut trawl = Running(
            sandbox
                .command(&["-o", "out.parquet", &sql])
                .spawn()
                .unwrap(),
        );
        let mut lines = BufReader::new(trawl.0.stdout.take().unwrap()).lines();
        assert_eq!(lines.nth(1).unwrap().unwrap(), "1");
        assert!(sandbox.names()[0].starts_with(".trawl-"));
        assert_eq!(trawl.stop(signal), Some(status));
        assert_eq!(sandbox.names(), ["out.parquet"]);
        assert_eq!(sandbox.read("out.parquet"), "old");
    }
}

#[test]
fn a_target_that_the_statement_reads_is_refused_under_any_name() {
    let sandbox = Sandbox::new();
    sandbox.stdout(&["-o", "a.parquet", "select 1 as a"]);
    symlink("a.parquet", sandbox.path("link")).unwrap();
    for name in ["a.parquet", "./a.parquet", "link"] {
        let stderr = sandbox.stderr(1, &["-o", name, "select a + 1 as a from '*.parquet'"]);
        assert!(stderr.contains("the statement reads it"), "{stderr}");
    }
    assert_eq!(sandbox.stdout(&["select * from 'a.parquet'"]), "a\n1\n");
}

#[test]
fn a_replaced_file_keeps_its_link_and_permissions() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("real"), "old").unwrap();
    fs::set_permissions(sandbox.path("real"), Permissions::from_mode(0o660)).unwrap();
    symlink("real", sandbox.path("link.csv")).unwrap();
    sandbox.stdout(&["-o", "link.csv", "select 1 as a"]);
    assert_eq!(sandbox.read("real"), "a\n1\n");
    assert_eq!(
        fs::metadata(sandbox.path("real"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o660
    );
}

#[test]
fn standard_output_is_written_in_place_even_when_it_is_a_file() {
    let (sandbox, args) = (Sandbox::new(), ["-o", "/dev/stdout", "select 1 as a"]);
    assert_eq!(sandbox.stdout(&args), "a\n1\n");
    fs::write(sandbox.path("log"), "before\n").unwrap();
    let log = File::options()
        .append(true)
        .open(sandbox.path("log"))
        .unwrap();
    assert!(
        sandbox
            .command(&args)
            .stdout(log)
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(sandbox.read("log"), "before\na\n1\n");
}

#[test]
fn an_unwritable_target_fails_before_the_query_runs() {
    let sandbox = Sandbox::new();
    for name in ["absent/out.csv", ".", "absent/"] {
        assert!(
            sandbox
                .stderr(1, &["-o", name, ENDLESS])
                .contains(&format!("cannot write {name}:"))
        );
    }
}
