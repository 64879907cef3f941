use trawl_options::ByteSize;

#[test]
fn sizes_are_1024_based_in_any_spelling() {
    for (text, bytes) in [
        ("32 MB", 32 << 20),
        ("32mb", 32 << 20),
        ("1g", 1 << 30),
        ("4MiB", 4 << 20),
        (" 2 Kb ", 2048),
        ("1.5 GB", 3 << 29),
        ("1TB", 1 << 40),
        ("4096", 4096),
        ("0 B", 0),
    ] {
        assert_eq!(text.parse(), Ok(ByteSize(bytes)), "{text}");
    }
}

#[test]
fn what_is_not_a_size_or_overflows_is_refused() {
    let long_fraction = format!("0.{}1 MB", "0".repeat(60));
    let malformed = [
        "", ".", "MB", "-1 MB", "1 XB", "1 iB", "1 M B", "1.2.3 MB", "1.5", "1e3", "1é",
    ];
    for text in malformed.into_iter().chain(["16777216 TB", &long_fraction]) {
        assert!(text.parse::<ByteSize>().is_err(), "{text}");
    }
}

#[test]
fn a_size_prints_exactly() {
    for text in [
        "0 B",
        "1025 B",
        "1 KB",
        "10 MB",
        "1536 MB",
        "2048 TB",
        "18446744073709551615 B",
    ] {
        assert_eq!(text.parse::<ByteSize>().unwrap().to_string(), text);
    }
}
