use std::error::Error as _;

use trawl_resources::{AttemptKey, Error, ErrorKind, Outcome, QueryId};

#[test]
fn an_error_keeps_its_kind_and_cause_but_never_prints_the_cause() {
    let cause = std::io::Error::other("https://host/a?signature=hunter2");
    let error = Error::bad_data("no footer")
        .with_source(cause)
        .context("a.parquet");
    assert_eq!(error.kind(), ErrorKind::BadData);
    assert_eq!(error.to_string(), "a.parquet: no footer");
    assert_eq!(format!("{error:?}"), "BadData: a.parquet: no footer");
    assert!(error.source().unwrap().is::<std::io::Error>());
}

#[test]
fn ids_survive_text_and_json_and_a_malformed_one_is_refused() {
    let key = AttemptKey {
        query: QueryId::random(),
        attempt: 3,
    };
    assert_ne!(key.query, QueryId::random());
    assert_eq!(key.query.to_string().parse::<QueryId>().unwrap(), key.query);
    let json = serde_json::to_value(key).unwrap();
    assert_eq!(serde_json::from_value::<AttemptKey>(json).unwrap(), key);
    assert_eq!(
        "42".parse::<QueryId>().unwrap_err().kind(),
        ErrorKind::Invalid
    );
}

#[test]
fn an_error_travels_as_its_kind_and_message_without_its_cause() {
    let cause = std::io::Error::other("https://host/a?signature=hunter2");
    let error = Error::new(ErrorKind::TimedOut, "too slow").with_source(cause);
    let json = serde_json::to_string(&Outcome::Failed(error)).unwrap();
    assert_eq!(
        json,
        r#"{"failed":{"kind":"timed_out","message":"too slow"}}"#
    );
    let outcome: Outcome = serde_json::from_str(&json).unwrap();
    assert_eq!(format!("{outcome:?}"), "Failed(TimedOut: too slow)");
}

#[test]
fn a_kind_from_a_newer_peer_keeps_its_message() {
    let json = r#"{"kind":"over_quota","message":"no more","quota":3}"#;
    let error: Error = serde_json::from_str(json).unwrap();
    assert_eq!(format!("{error:?}"), "Bug: no more");
}
