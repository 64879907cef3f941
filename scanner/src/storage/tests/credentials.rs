use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use s3s::{Body, HttpRequest, HttpResponse};

use super::*;
use crate::testing::{Fault, Loopback, S3Server};

const KEY: &str = S3Server::ACCESS_KEY;
const SECRET: &str = S3Server::SECRET_KEY;

fn serve() -> S3Server {
    let server = S3Server::start();
    server.put("t/a", "x");
    server
}

async fn list(options: StoreOptions) -> Result<Vec<String>> {
    names(&storage().reader(access(options)), "s3://bucket/", "t/").await
}

/// Each request's access key and region, or "unsigned".
fn signers(server: &S3Server) -> Vec<String> {
    let signer = |(key, region)| format!("{key} {region}");
    let requests = server.take_requests().into_iter();
    requests
        .map(|request| request.signed.map_or("unsigned".to_owned(), signer))
        .collect()
}

/// Stands in for a credential service: the reply to its nth request is `reply(n)`.
fn service(
    reply: impl Fn(usize) -> String + Clone + Send + 'static,
) -> (Loopback, Arc<AtomicUsize>) {
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let server = Loopback::start(move |_: HttpRequest| {
        std::future::ready(Ok(HttpResponse::new(Body::from(reply(
            count.fetch_add(1, Relaxed),
        )))))
    });
    (server, asked)
}

fn container_reply(key: &str, year: u32) -> String {
    format!(
        r#"{{"AccessKeyId": "{key}", "SecretAccessKey": "{SECRET}", "Token": "token",
            "Expiration": "{year}-01-01T00:00:00Z"}}"#
    )
}

#[tokio::test]
async fn a_denial_names_the_source_and_no_secret() {
    let server = serve();
    let wrong = changed(server.options(), &[("s3.secret-key", "hunter2")]);
    let words = [
        "SignatureDoesNotMatch",
        "s3.access-key",
        "TRAWL_S3_CREDENTIALS=instance",
    ];
    assert_fails(list(wrong).await, ErrorKind::Denied, &words);
    assert_eq!(
        server.take_requests().len(),
        1,
        "the same keys are not tried twice"
    );

    let echo = format!("<Message>no {KEY}, {SECRET}</Message><StringToSign>hunter2</StringToSign>");
    server.inject(
        |_| true,
        Fault::Status(403, format!("<Code>Nope</Code>{echo}")),
    );
    let error = assert_fails(
        list(server.options()).await,
        ErrorKind::Denied,
        &["Nope: no ***, ***"],
    );
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[tokio::test]
async fn unusable_options_are_refused_before_any_request() {
    let server = serve();
    let with_user = server.endpoint().replace("://", "://me:hunter2@");
    for (key, value, word) in [
        ("s3.secret-key", "", "s3.secret-key"),
        ("s3.session-token", "hunter2 é", "session token"),
        ("s3.region", "a/b", "region"),
        ("s3.endpoint", &with_user, "endpoint"),
    ] {
        let options = changed(server.options(), &[(key, value)]);
        let error = assert_fails(list(options).await, ErrorKind::Invalid, &[word]);
        assert!(!format!("{error:?}").contains("hunter2"));
    }
    assert_eq!(server.take_requests(), []);
}

#[tokio::test]
async fn anonymous_requests_are_unsigned() {
    let server = serve();
    let options = options(&[("s3.credentials", "anonymous")]).over(&server.options());
    assert_fails(list(options).await, ErrorKind::Denied, &["no credentials"]);
    assert_eq!(signers(&server), ["unsigned"]);
}

#[tokio::test]
async fn the_region_of_a_bucket_is_learnt_once() {
    let server = serve();
    server.inject(
        |_| true,
        Fault::Status(301, "<Region>eu-west-3</Region>".to_owned()),
    );
    let reader = storage().reader(access(server.options()));
    let file = only_file(&reader, "s3://bucket/t/").await;
    assert_eq!(read(&reader, &file, 0..1).await.unwrap(), "x");
    let regions = ["us-east-1", "eu-west-3", "eu-west-3"];
    assert_eq!(
        signers(&server),
        regions.map(|region| format!("{KEY} {region}"))
    );
}

#[tokio::test]
async fn a_profile_gives_keys_region_and_endpoint_and_when_named_beats_the_environment() {
    if is_alone() {
        let named = |name: &str| options(&[("s3.profile", name)]);
        assert_eq!(list(named("work")).await.unwrap(), ["t/a"]);
        assert_fails(
            list(named("typo")).await,
            ErrorKind::Invalid,
            &["no AWS profile 'typo'"],
        );
        assert_fails(
            list(StoreOptions::default()).await,
            ErrorKind::Denied,
            &["the environment"],
        );
        return;
    }
    let (server, config) = (serve(), tempfile::NamedTempFile::new().unwrap());
    let endpoint = format!("endpoint_url = {}", server.endpoint());
    let keys = format!("aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}");
    let text =
        format!("[default]\n{endpoint}\n[profile work]\n{endpoint}\nregion = eu-north-1\n{keys}");
    std::fs::write(&config, text).unwrap();
    let variables = [
        ("AWS_CONFIG_FILE", config.path().display().to_string()),
        ("AWS_ACCESS_KEY_ID", "other".to_owned()),
        ("AWS_SECRET_ACCESS_KEY", "other".to_owned()),
    ];
    run_alone("", &variables);
    assert_eq!(
        signers(&server),
        [format!("{KEY} eu-north-1"), "other us-east-1".to_owned()]
    );
}

#[tokio::test]
async fn instance_metadata_is_asked_only_on_request() {
    if is_alone() {
        let unsigned = list(StoreOptions::default()).await;
        assert_fails(
            unsigned,
            ErrorKind::Denied,
            &["none were found", "'instance'"],
        );
        let asked = list(options(&[("s3.credentials", "instance")])).await;
        // The SDK refuses before it connects, since tests run with instance metadata disabled.
        assert_fails(asked, ErrorKind::Denied, &["from instance metadata"]);
        return;
    }
    let (server, (metadata, asked)) = (serve(), service(|_| String::new()));
    let variables = [
        ("AWS_ENDPOINT_URL_S3", server.endpoint()),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url()),
    ];
    run_alone("", &variables);
    assert_eq!(
        (signers(&server), asked.load(Relaxed)),
        (vec!["unsigned".to_owned()], 0)
    );
}

#[tokio::test]
async fn credentials_are_renewed_when_expired_and_once_when_rejected() {
    if is_alone() {
        let reader = storage().reader(access(StoreOptions::default()));
        let list = || names(&reader, "s3://bucket/", "t/");
        assert_fails(list().await, ErrorKind::Denied, &["the container"]);
        for _ in 0..3 {
            assert_eq!(list().await.unwrap(), ["t/a"]);
        }
        return;
    }
    let server = serve();
    let (container, asked) = service(|nth| match nth {
        0..=1 => container_reply(&format!("revoked{nth}"), 2999),
        2 => container_reply(KEY, 2001),
        _ => container_reply(KEY, 2999),
    });
    let variables = [
        ("AWS_ENDPOINT_URL", server.endpoint()),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", container.url()),
    ];
    run_alone("", &variables);
    let keys = ["revoked0", "revoked1", "revoked1", KEY, KEY, KEY];
    assert_eq!(signers(&server), keys.map(|key| format!("{key} us-east-1")));
    assert_eq!(asked.load(Relaxed), 4);
}
