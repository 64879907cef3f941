//! What is refused, where, and in what words.

use super::{File, WHOLE, read};
use crate::Fault;

fn line(text: &str, fault: &Fault) -> usize {
    1 + text[..fault.at.unwrap()].matches('\n').count()
}

/// Reads `text` with the columns of `sample`.
fn late(sample: &str, text: &str) -> Fault {
    let request = File::open(sample, &[], WHOLE).unwrap().request().unwrap();
    let file = File::open(text, &[], WHOLE).unwrap();
    file.rows(&request).unwrap_err()
}

#[test]
fn a_malformed_line_is_named_whether_or_not_its_column_is_read() {
    let good = "{\"a\":1,\"b\":1}";
    let mut request = File::open(good, &[], WHOLE).unwrap().request().unwrap();
    request.columns.truncate(1);
    for (bad, words) in [
        ("01}", "no leading zero"),
        ("1.}", "a digit"),
        ("-}", "a digit"),
        ("1e}", "a digit"),
        (".5}", "a value"),
        ("+1}", "a value"),
        ("True}", "a value"),
        ("nul}", "a value"),
        ("'x'}", "a value"),
        ("\u{feff}1}", "not the character \\u{feff}"),
        ("\"x}", "closing quote, not the end of the line"),
        ("\"x\ty\"}", "not the character \\t"),
        ("\"\\x\"}", "an escape"),
        ("\"\\u12g4\"}", "a hex digit"),
        ("[1,]}", "a value"),
        ("[1 2]}", "',' or ']'"),
        ("[1}}", "',' or ']'"),
        ("{c:1}}", "a key in double quotes"),
        ("{\"c\" 1}}", "':'"),
        ("1,}", "a key in double quotes"),
        ("1},", "the end of the line"),
        ("1}}", "the end of the line"),
        ("1", "does not end"),
        ("", "does not end"),
    ] {
        let text = format!("{good}\n{{\"a\":1,\"b\":{bad}\n{good}\n{good}\n");
        let skipped = File::open(&text, &[], WHOLE).unwrap().rows(&request);
        for fault in [read(&text, &[]).unwrap_err(), skipped.unwrap_err()] {
            assert!(fault.message.contains(words), "{bad}: {fault}");
            assert_eq!(
                (line(&text, &fault), fault.is_wrong_guess),
                (2, false),
                "{bad}"
            );
        }
    }
}

#[test]
fn a_file_that_is_cut_off_anywhere_is_refused() {
    let record = r#"{"a":[-1.5e3,true,null,"\ud83d\ude00"],"b":{"c":NaN}}"#;
    for text in [record.to_owned(), format!("[{record},\n{record}]")] {
        for end in 1..text.len() {
            let fault = read(&text[..end], &[]).unwrap_err();
            assert!(
                fault.message.contains("cut off"),
                "{}: {fault}",
                &text[..end]
            );
        }
    }
}

#[test]
fn whatever_the_sample_missed_is_a_wrong_guess() {
    let sample = r#"{"n":1,"f":0.5,"t":"x","d":"2026-01-02","l":[{"k":true}],"e":null}"#;
    for (text, words) in [
        (
            r#"{"n":1.5}"#,
            r#""n" was taken for BIGINT, which cannot hold '1.5'"#,
        ),
        (r#"{"n":"1"}"#, r#""n" was taken for BIGINT"#),
        (
            r#"{"n":9223372036854775808}"#,
            r#""n" was taken for BIGINT"#,
        ),
        (r#"{"f":9007199254740993}"#, r#""f" was taken for DOUBLE"#),
        (r#"{"t":1}"#, r#""t" was taken for VARCHAR"#),
        (r#"{"e":[]}"#, r#""e" was taken for VARCHAR"#),
        (
            r#"{"d":"2026-01-02 03:04:05"}"#,
            r#""d" was taken for DATE"#,
        ),
        (r#"{"l":{}}"#, r#""l" was taken for a LIST"#),
        (r#"{"l":[{"k":0}]}"#, r#""l"[]."k" was taken for BOOLEAN"#),
        (
            r#"{"l":[{"new":0}]}"#,
            r#""l"[]."new" is not in the sampled rows"#,
        ),
        (r#"{"N":1}"#, r#""N" is not in the sampled rows"#),
        (r#"{"n":1,"n":2}"#, r#""n_1" is not in the sampled rows"#),
    ] {
        let fault = late(sample, text);
        assert!(
            fault.message.contains(words) && fault.is_wrong_guess,
            "{fault}"
        );
    }
}

#[test]
fn a_refusal_names_the_option_that_helps() {
    let many: String = (0..10_001)
        .map(|key| format!("{{\"{key}\":1}}\n"))
        .collect();
    for (text, key, value) in [
        ("{\"a\":1}\n2", "records", "false"),
        (&many, "records", "false"),
        (r#"{"a":"\ud83d"}"#, "maximum_depth", "1"),
    ] {
        let file = File::open(text, &[], WHOLE).unwrap();
        let fault = file.request().and_then(|it| file.rows(&it)).unwrap_err();
        assert!(
            fault.message.contains(&format!("{key} => {value}")),
            "{fault}"
        );
        read(text, &[(key, value)]).unwrap();
    }
    let repeats = read(
        r#"{"m":{"a":1,"a":2}}"#,
        &[("map_inference_threshold", "0")],
    );
    assert!(
        repeats
            .unwrap_err()
            .message
            .contains(r#""m"."a": it repeats"#)
    );
    let arrays = read("[1] [2]", &[("format", "array")]).unwrap_err();
    assert!(arrays.message.contains("format => 'unstructured'"));
}

#[test]
fn input_past_a_limit_is_refused() {
    let refusal = |text: &str| read(text, &[]).unwrap_err().message;
    assert!(refusal(&"[".repeat(100_000)).contains("128 levels"));
    assert!(refusal(&"{\"a\":".repeat(100_000)).contains("128 levels"));
    let repeats = format!("{{{}\"a\":1}}", "\"a\":1,".repeat(101));
    assert!(refusal(&repeats).contains("more than 100 times"));

    let keys: Vec<_> = (0..200).map(|key| format!("\"{key}\":1")).collect();
    let sample = format!("{{\"l\":[{{{}}}]}}", keys.join(","));
    let sparse = format!("{{\"l\":[{}null]}}", "null,".repeat(25_000));
    assert!(late(&sample, &sparse).message.contains("too many NULLs"));
}
