use trawl_options::{
    CredentialSource, Level, ReaderOverrides, Settings, StoreKey, StoreOptions, declarations,
    redact_url, shown_key, shown_value,
};

#[test]
fn each_store_key_sets_its_own_field_and_debug_shows_no_value() {
    let mut store = StoreOptions::default();
    assert!(store.is_empty());
    for key in StoreOptions::keys() {
        let value = match key {
            _ if key.ends_with(".credentials") => "Instance".into(),
            "gcs.service-account-key" => "{\n\"private_key\": \"hunter2\"\n}".into(),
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
    for key in [StoreKey::S3Endpoint, StoreKey::AzureSasToken] {
        let value = format!("https://user:hunter2@{}", key.name());
        assert_eq!(store.get(key), Some(&*value));
    }
    assert_eq!(store.get(StoreKey::GcsCredentials), Some("instance"));
}

#[test]
fn credential_sources_are_parsed_by_name() {
    let parse = |text| CredentialSource::parse(StoreKey::S3Credentials, text);
    assert_eq!(parse("auto"), Ok(CredentialSource::Auto));
    assert_eq!(parse("ANONYMOUS"), Ok(CredentialSource::Anonymous));
    let error = parse("instanse").unwrap_err();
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
            "abfss://c:key@a.dfs.core.windows.net",
            "abfss://***@a.dfs.core.windows.net",
        ),
        ("abfss://c@a/x?sv=1&sig=x", "abfss://c@a/x?***"),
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
        "abfss://container@account.dfs.core.windows.net/a",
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
        ("gcs.service-account-key", "{hunter2}", "***"),
        ("azure.connection-string", "AccountKey=hunter2", "***"),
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

/// Options as `key=value` words, in the order of their declarations.
fn over(own: &str, base: &str) -> String {
    let options = |words: &str| {
        let mut options = StoreOptions::default();
        for (key, value) in words.split(' ').filter_map(|word| word.split_once('=')) {
            options.set(key, value).unwrap();
        }
        options
    };
    let all = options(own).over(&options(base)).exposed().into_iter();
    let words: Vec<_> = all.map(|(key, value)| format!("{key}={value}")).collect();
    words.join(" ")
}

#[test]
fn credentials_are_inherited_whole_and_only_for_the_same_endpoint() {
    let base = "s3.endpoint=http://one s3.region=north s3.access-key=a s3.session-token=t";
    assert_eq!(
        over("s3.region=south", base),
        base.replace("north", "south")
    );
    assert_eq!(
        over("s3.access-key=b", base),
        "s3.endpoint=http://one s3.region=north s3.access-key=b"
    );
    assert_eq!(over("s3.endpoint=http://one", base), base);
    assert_eq!(
        over("s3.endpoint=http://two", base),
        "s3.endpoint=http://two"
    );
}

#[test]
fn each_store_inherits_by_itself_and_another_account_inherits_nothing() {
    let base = "gcs.token=g azure.account-name=one azure.account-key=k";
    for other in [
        "azure.account-name=two",
        "azure.endpoint=http://two",
        "azure.connection-string=AccountName=two",
    ] {
        assert_eq!(over(other, base), format!("gcs.token=g {other}"));
    }
    assert_eq!(
        over("azure.sas-token=s", base),
        "gcs.token=g azure.account-name=one azure.sas-token=s"
    );
    assert_eq!(over("s3.profile=p", base), format!("s3.profile=p {base}"));
}
