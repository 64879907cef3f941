use serde_json::json;
use trawl_options::{Level, ReaderOptions, ReaderOverrides, nearest};

fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

fn overrides(level: Level, pairs: &[(&str, &str)]) -> ReaderOverrides {
    let mut overrides = ReaderOverrides::new(level);
    for (key, value) in pairs {
        overrides.set(key, value).unwrap();
    }
    overrides
}

fn refusal(level: Level, key: &str, value: &str) -> String {
    let mut overrides = ReaderOverrides::new(level);
    let error = overrides.set(key, value).unwrap_err();
    assert_eq!(overrides, ReaderOverrides::new(level));
    error.to_string()
}

#[test]
fn defaults_are_printed_with_their_level() {
    let expected = format!(
        "read.batch-size=8192 (default), file-reader-async-threshold=10 MB (default), \
         scan.manifest.parallelism={} (default)",
        cores()
    );
    assert_eq!(ReaderOptions::default().to_string(), expected);
}

#[test]
fn each_option_comes_from_the_greatest_level_that_sets_it() {
    let (batch, threshold) = ("read.batch-size", "file-reader-async-threshold");
    let table = overrides(
        Level::Table,
        &[
            (batch, "10"),
            (threshold, "2 MB"),
            ("scan.manifest.parallelism", "1"),
        ],
    );
    let catalog = overrides(Level::Catalog, &[(batch, "20"), (threshold, "32mb")]);
    let relation = overrides(Level::Relation, &[("READ.Batch-Size", "30")]);
    for levels in [[&table, &catalog, &relation], [&relation, &catalog, &table]] {
        let options = ReaderOptions::resolve(levels);
        assert_eq!(
            options.to_string(),
            "read.batch-size=30 (relation), file-reader-async-threshold=32 MB (catalog), \
             scan.manifest.parallelism=1 (table)"
        );
        assert_eq!(options.batch_size(), 30);
        assert_eq!(options.async_threshold_bytes(), 32 << 20);
        assert_eq!(options.manifest_parallelism(), 1);
    }
}

#[test]
fn bounds_are_inclusive_and_a_refusal_names_the_key_and_range() {
    let (most, too_many) = (cores().to_string(), (cores() + 1).to_string());
    let cases = [
        (
            "read.batch-size",
            "1..65536".into(),
            ["1", "65536"],
            ["0", "65537", "1k"],
        ),
        (
            "file-reader-async-threshold",
            "1 MB..1 GB".into(),
            ["1 MB", "1g"],
            ["1048575", "1073741825", "-1 MB"],
        ),
        (
            "scan.manifest.parallelism",
            format!("1..{most}"),
            ["1", &most],
            ["0", &too_many, "1.0"],
        ),
    ];
    for (key, range, accepted, refused) in cases {
        overrides(Level::Relation, &accepted.map(|value| (key, value)));
        for value in refused
            .into_iter()
            .chain(["", "-1", "many", "99999999999999999999999"])
        {
            let message = refusal(Level::Relation, key, value);
            assert!(
                message.contains(key) && message.contains(&range),
                "{message}"
            );
        }
    }
}

#[test]
fn a_catalog_cannot_set_the_manifest_parallelism() {
    assert_eq!(
        refusal(Level::Catalog, "Scan.Manifest.Parallelism", "1"),
        "'scan.manifest.parallelism' cannot be set at the catalog level; \
         its levels are: table, relation"
    );
}

#[test]
fn an_unknown_key_gets_the_nearest_one_or_else_the_list() {
    for key in ["read.batchsize", "batch_size", "READ.BACTH-SIZE"] {
        let expected =
            format!("unknown option '{key}'; did you mean 'read.batch-size' (1..65536)?");
        assert_eq!(refusal(Level::Relation, key, "1"), expected);
        assert!(!ReaderOverrides::knows(key));
    }
    let message = refusal(Level::Relation, "zzz", "1");
    assert!(
        ReaderOverrides::keys().all(|key| message.contains(key)),
        "{message}"
    );
    assert!(ReaderOverrides::knows("Read.Batch-Size"));
    assert_eq!(
        nearest("parallelism", ReaderOverrides::keys()),
        Some("scan.manifest.parallelism")
    );
    assert_eq!(nearest("", ReaderOverrides::keys()), None);
}

#[test]
fn options_from_another_process_are_checked_again() {
    let options = ReaderOptions::resolve([&overrides(Level::Catalog, &[("read.batch-size", "7")])]);
    let sent = serde_json::to_value(&options).unwrap();
    let receive = |key: &str, value: u64, level: &str| {
        let mut sent = sent.clone();
        sent[key] = json!({ "value": value, "level": level });
        serde_json::from_value::<ReaderOptions>(sent)
    };
    assert_eq!(
        serde_json::from_value::<ReaderOptions>(sent.clone()).unwrap(),
        options
    );
    let from_a_larger_machine = receive("scan.manifest.parallelism", 1 << 20, "relation").unwrap();
    assert_eq!(from_a_larger_machine.manifest_parallelism(), cores());
    let from_a_later_release = receive("from.a.later.version", 1, "relation").unwrap();
    assert_eq!(from_a_later_release, options);
    for (key, value, level) in [
        ("read.batch-size", 0, "default"),
        ("file-reader-async-threshold", 1 << 31, "relation"),
        ("scan.manifest.parallelism", 0, "relation"),
        ("scan.manifest.parallelism", 1, "catalog"),
    ] {
        let message = receive(key, value, level).unwrap_err().to_string();
        assert!(message.contains(key), "{message}");
    }
}
