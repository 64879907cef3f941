use std::time::Duration;

use trawl_options::{Level, Settings, declarations};

#[test]
fn settings_are_set_read_and_reset_in_any_letter_case() {
    let mut settings = Settings::default();
    assert_eq!(
        (
            settings.shortcuts(),
            settings.timeout(),
            settings.timezone()
        ),
        (true, None, "UTC")
    );
    settings.set("Scan.Shortcuts", "FALSE").unwrap();
    settings.set("QUERY.TIMEOUT", "90s").unwrap();
    settings.set("TimeZone", "Europe/Paris").unwrap();
    assert_eq!(
        (
            settings.shortcuts(),
            settings.timeout(),
            settings.timezone()
        ),
        (false, Some(Duration::from_secs(90)), "Europe/Paris")
    );

    let (changed, mut copy) = (settings.clone(), Settings::default());
    for option in declarations().filter(|option| option.levels.contains(&Level::Session)) {
        copy.set(option.key, &settings.get(option.key).unwrap())
            .unwrap();
        settings.reset(&option.key.to_uppercase()).unwrap();
        assert_eq!(settings.get(option.key).unwrap(), option.default);
    }
    assert_eq!((settings, copy), (Settings::default(), changed));
}

#[test]
fn a_timeout_of_zero_is_none() {
    for value in ["0", "0s", "none"] {
        let mut settings = Settings::default();
        settings.set("query.timeout", "365d").unwrap();
        settings.set("query.timeout", value).unwrap();
        assert_eq!(settings.timeout(), None);
    }
}

#[test]
fn a_refused_setting_says_why_and_changes_nothing() {
    let mut settings = Settings::default();
    for (key, value, expected) in [
        ("query.timeout", "30", "a duration such as 30s"),
        ("query.timeout", "-1s", "a duration such as 30s"),
        ("query.timeout", "366d", "up to 365d"),
        (
            "query.timeout",
            "18446744073709551615s 1000ms",
            "up to 365d",
        ),
        ("scan.shortcuts", "maybe", "true, false"),
        ("timezone", " ", "non-empty text"),
        ("timeout", "1s", "did you mean 'query.timeout'"),
        (
            "read.batch-size",
            "1",
            "its levels are: table, catalog, relation",
        ),
    ] {
        let message = settings.set(key, value).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    assert!(settings.get("zzz").is_err() && settings.reset("zzz").is_err());
    assert_eq!(settings, Settings::default());
}
