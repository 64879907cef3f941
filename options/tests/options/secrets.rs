use secrecy::ExposeSecret;
use trawl_options::{
    CredentialSource, Level, ReaderOverrides, Settings, StoreOptions, declarations, redact_url,
    shown_key, shown_value,
};

#[test]
fn each_store_key_sets_its_own_field_and_debug_shows_no_value() {
    let mut store = StoreOptions::default();
    assert!(store.is_empty());
    for key in StoreOptions::keys() {
        let value = match key {
            "s3.credentials" => "Instance".into(),
            _ => format!("https://user:hunter2@{key}"),
        };
        let mut alone = StoreOptions::default();
        alone.set(key, &value).unwrap();
        assert!(!alone.is_empty() && StoreOptions::knows(&key.to_uppercase()));
        assert_eq!(
            format!("{alone:?}"),
            format!("StoreOptions {{ {key}: *** }}")
        );
        store.set(&key.to_uppercase(), &value).unwrap();
    }
    assert_eq!(store.endpoint.unwrap(), "https://user:hunter2@s3.endpoint");
    assert_eq!(
        store.secret_key.unwrap().expose_secret(),
        "https://user:hunter2@s3.secret-key"
    );
    assert_eq!(store.credentials, Some(CredentialSource::Instance));
}

#[test]
fn credential_sources_are_parsed_by_name() {
    assert_eq!("auto".parse(), Ok(CredentialSource::Auto));
    assert_eq!("ANONYMOUS".parse(), Ok(CredentialSource::Anonymous));
    let error = "instanse".parse::<CredentialSource>().unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("allowed: auto, instance, anonymous"),
        "{error}"
    );
}

#[test]
fn an_endpoint_must_be_an_http_url() {
    for value in [
        "",
        "minio:9000",
        "http:minio",
        "ftp://host",
        "http://",
        "http://host:port",
    ] {
        let error = StoreOptions::default()
            .set("s3.endpoint", value)
            .unwrap_err();
        assert!(
            error.to_string().contains("an http:// or https:// URL"),
            "{error}"
        );
    }
}

#[test]
fn no_error_quotes_a_value_whichever_key_it_was_typed_under() {
    let value = "hunter2\nhunter2";
    for key in declarations()
        .map(|option| option.key)
        .chain(["s3.secret_key", "zzz"])
    {
        let errors = [
            StoreOptions::default().set(key, value),
            ReaderOverrides::new(Level::Relation).set(key, value),
            Settings::default().set(key, value),
        ];
        for error in errors.map(Result::unwrap_err) {
            let shown = format!("{error} {error:?}");
            assert!(shown.contains(key) && !shown.contains("hunter2"), "{shown}");
        }
    }
}

#[test]
fn user_info_and_queries_are_hidden() {
    for (url, expected) in [
        (
            "https://ann:pw@host:8443/a.parquet?sig=x#y",
            "https://***@host:8443/a.parquet?***",
        ),
        ("HTTP://token@host", "HTTP://***@host"),
        ("https://host/a?token", "https://host/a?***"),
        ("https://host?to=a@b&sig=x", "https://host?***"),
        (
            "https://host/a b.parquet?name=a b&sig=x",
            "https://host/a b.parquet?***",
        ),
        (
            "https://host/a?next=https://other/&sig=x",
            "https://host/a?***",
        ),
        ("https://ann:p@ss@[::1]:9000/a", "https://***@[::1]:9000/a"),
        ("https://ann:p?s#s@host/a", "https://***@host/a"),
        ("s3://KEY:ab/cd+ef@bucket/a@b", "s3://***@bucket/a@b"),
        ("s3://KEY:/abcd@bucket/a", "s3://***@bucket/a"),
        (
            "az://container/day-?/a.parquet?sv=1&sig=x",
            "az://container/day-?/a.parquet?***",
        ),
        (
            "GET (https://a:b@one/é?sig=x) moved to 'http://two/?sig=y': denied",
            "GET (https://***@one/é?***) moved to 'http://two/?***': denied",
        ),
    ] {
        assert_eq!(redact_url(url), expected);
    }
}

#[test]
fn paths_and_globs_are_unchanged() {
    for text in [
        "",
        "://",
        "data/ann@example.com/what?a=b",
        "file:///data/a:b@c/what?a=b",
        "s3://bucket/user=ann@example.com/part-?.parquet",
        "s3://bucket/202?/month=01/*.parquet",
        "http://[::1]:9000/a@b",
        "http://host:9000/a@b",
        "is https://host/a there? no",
    ] {
        assert_eq!(redact_url(text), text);
    }
}

#[test]
fn only_values_of_keys_known_to_be_safe_are_shown() {
    for (key, value, expected) in [
        ("READ.batch-size", "64", "64"),
        ("s3.region", "eu-west-1", "eu-west-1"),
        ("s3.endpoint", "http://a:b@host?c", "http://***@host?***"),
        ("s3.access-key", "hunter2", "***"),
        ("S3.Secret-Key", "hunter2", "***"),
        ("s3.session-token", "hunter2", "***"),
        ("s3.secrte-key", "hunter2", "***"),
    ] {
        assert_eq!(shown_value(key, value), expected, "{key}");
    }
}

#[test]
fn a_secret_in_a_keys_place_is_not_quoted() {
    for secret in ["hunter2", "wJalrXUtnFEMI/K7MDENG", "AKIAIOSFODNNEXAMPLEX"] {
        let error = StoreOptions::default().set(secret, "x").unwrap_err();
        assert!(error.to_string().starts_with("unknown option '***'"));
    }
    assert_eq!(shown_key("fs.s3a.Secret_Key"), "fs.s3a.Secret_Key");
}

#[test]
fn credentials_are_inherited_whole_and_only_for_the_same_endpoint() {
    let options = |pairs: &[(&str, &str)]| {
        let mut options = StoreOptions::default();
        for (key, value) in pairs {
            options.set(key, value).unwrap();
        }
        options
    };
    let base = options(&[
        ("s3.endpoint", "http://one"),
        ("s3.region", "north"),
        ("s3.access-key", "a"),
        ("s3.session-token", "t"),
    ]);

    let moved = options(&[("s3.region", "south")]).over(&base);
    assert_eq!(moved.region.as_deref(), Some("south"));
    assert_eq!(moved.endpoint, base.endpoint);
    assert_eq!(moved.session_token.unwrap().expose_secret(), "t");

    let own_keys = options(&[("s3.access-key", "b")]).over(&base);
    assert_eq!(own_keys.access_key.unwrap().expose_secret(), "b");
    assert!(own_keys.session_token.is_none());
    assert_eq!(own_keys.region, base.region);

    let elsewhere = options(&[("s3.endpoint", "http://two")]).over(&base);
    assert_eq!(
        format!("{elsewhere:?}"),
        "StoreOptions { s3.endpoint: *** }"
    );
}
