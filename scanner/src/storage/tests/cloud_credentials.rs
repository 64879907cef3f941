//! Where the credentials of GCS and Azure come from. Every service named here is on loopback.

use std::os::unix::fs::PermissionsExt;

use parking_lot::Mutex;
use s3s::{Body, HttpRequest};

use super::*;
use crate::testing::{CloudServer, Dialect, Loopback};

fn serve(dialect: Dialect, accepted: &str) -> CloudServer {
    let server = CloudServer::start(dialect);
    server.put("t/a", "x");
    server.accept(accepted);
    server
}

async fn list(root: &str, options: StoreOptions) -> Result<Vec<String>> {
    names(&storage().reader(access(options)), root, "t/").await
}

fn used(server: &CloudServer) -> Vec<String> {
    let requests = server.take_requests().into_iter();
    requests.map(|(_, credentials)| credentials).collect()
}

/// Gives `token0`, `token1` and so on, and keeps each request. It echoes one that holds `wrong`.
fn token_service() -> (Loopback, Arc<Mutex<Vec<String>>>) {
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let kept = asked.clone();
    let server = Loopback::start(move |request: HttpRequest| {
        let (kept, (head, mut body)) = (kept.clone(), request.into_parts());
        async move {
            let form = body.store_all_limited(usize::MAX).await.unwrap();
            let (form, mut kept) = (String::from_utf8_lossy(&form), kept.lock());
            let (status, reply) = match form.contains("wrong") {
                true => (
                    400,
                    format!(r#"{{"error": "invalid_client", "error_description": "{form}"}}"#),
                ),
                false => (
                    200,
                    format!(
                        r#"{{"access_token": "token{}", "expires_in": "3599"}}"#,
                        kept.len()
                    ),
                ),
            };
            kept.push(format!("{} {:?} {form}", head.uri, head.headers));
            Ok(http::Response::builder()
                .status(status)
                .body(Body::from(reply))
                .unwrap())
        }
    });
    (server, asked)
}

#[track_caller]
fn assert_asked(asked: &Mutex<Vec<String>>, times: usize, words: &[&str]) {
    let asked = std::mem::take(&mut *asked.lock());
    assert_eq!(asked.len(), times, "{asked:?}");
    for word in words {
        assert!(
            asked.iter().all(|it| it.contains(word)),
            "{word}: {asked:?}"
        );
    }
}

#[tokio::test]
async fn each_option_signs_its_own_way_and_a_denial_names_it_and_no_secret() {
    let (gcs, azure) = (Dialect::Gcs, Dialect::Azure);
    let connection = "AccountName=account;SharedAccessSignature=sv=1&sig=hunter2%2Bx%3D";
    let hmac = [("gcs.access-key", "hunter2"), ("gcs.secret-key", "hunter3")];
    let cases: [(_, &[_], _); 8] = [
        (gcs, &[("gcs.token", "hunter2")], "Bearer hunter2"),
        (gcs, &hmac, "AWS4-HMAC-SHA256 Credential=hunter2/"),
        (gcs, &[("gcs.credentials", "anonymous")], "none"),
        (azure, &[("azure.token", "hunter2")], "Bearer hunter2"),
        (
            azure,
            &[("azure.account-key", "hunter22")],
            "SharedKey account:",
        ),
        (
            azure,
            &[("azure.sas-token", "?sv=1&sig=hunter2+x=")],
            "sig=hunter2+x=",
        ),
        (
            azure,
            &[("azure.connection-string", connection)],
            "sig=hunter2+x=",
        ),
        (azure, &[("azure.credentials", "anonymous")], "none"),
    ];
    for (dialect, pairs, expected) in cases {
        let server = serve(dialect, expected);
        let own = changed(server.options(), &[("gcs.token", ""), ("azure.token", "")]);
        let options = changed(own, pairs);
        assert_eq!(list(server.root(), options.clone()).await.unwrap(), ["t/a"]);
        server.accept("other");
        let words = ["AuthenticationFailed", pairs[0].0, "_CREDENTIALS=instance"];
        let error = assert_fails(
            list(server.root(), options).await,
            ErrorKind::Denied,
            &words,
        );
        assert!(!format!("{error:?}").contains("hunter"), "{error}");
        assert_eq!(used(&server).len(), 2, "the same keys are not tried twice");
    }
}

#[tokio::test]
async fn unusable_credentials_are_refused_before_any_request_and_not_quoted() {
    let unusable_key =
        r#"{"type": "service_account", "client_email": "e", "private_key": "hunter2"}"#;
    for (key, value, word) in [
        ("gcs.service-account-key", "{hunter2}", "not JSON"),
        ("gcs.service-account-key", unusable_key, "private key"),
        (
            "gcs.service-account-key",
            r#"{"type": "external_account"}"#,
            "external_account",
        ),
        ("gcs.secret-key", "hunter2", "both needed"),
        ("azure.account-key", "hunter2!", "base64"),
        ("azure.sas-token", "hunter2", "sig="),
        ("azure.connection-string", "hunter2", "AccountName"),
    ] {
        let dialect = if key.starts_with("gcs") {
            Dialect::Gcs
        } else {
            Dialect::Azure
        };
        let server = serve(dialect, "");
        let changes = [("gcs.token", ""), ("azure.token", ""), (key, value)];
        let error = list(server.root(), changed(server.options(), &changes)).await;
        let error = format!("{:?}", error.map_err(|error| (error.to_string(), error)));
        assert!(
            error.contains(word) && !error.contains("hunter2"),
            "{error}"
        );
        assert_eq!(used(&server), [""; 0]);
    }
}

fn gcs_at_variable() -> StoreOptions {
    options(&[("gcs.endpoint", &std::env::var("ENDPOINT").unwrap())])
}

#[tokio::test]
async fn a_gcloud_login_is_renewed_once_when_its_token_is_rejected() {
    if is_alone() {
        let reader = storage().reader(access(gcs_at_variable()));
        let list = || names(&reader, "gs://bucket/", "t/");
        assert_fails(list().await, ErrorKind::Denied, &["application default"]);
        for _ in 0..2 {
            assert_eq!(list().await.unwrap(), ["t/a"]);
        }
        return;
    }
    let (server, (service, asked)) = (serve(Dialect::Gcs, "Bearer token2"), token_service());
    let folder = tempfile::tempdir().unwrap();
    let login = serde_json::json!({
        "type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r",
        "token_uri": service.url(),
    });
    let path = folder.path().join("application_default_credentials.json");
    std::fs::write(path, login.to_string()).unwrap();
    let folder = folder.path().display().to_string();
    run_alone(
        "",
        &[("ENDPOINT", server.endpoint()), ("CLOUDSDK_CONFIG", folder)],
    );
    assert_eq!(
        used(&server),
        [0, 1, 1, 2, 2].map(|n| format!("Bearer token{n}"))
    );
    assert_asked(&asked, 3, &["grant_type=refresh_token", "refresh_token=r"]);
}

#[tokio::test]
async fn an_instance_is_asked_only_on_request() {
    if is_alone() {
        for (root, key) in [
            ("gs://bucket/", "gcs.credentials"),
            ("az://bucket/", "azure.credentials"),
        ] {
            let unsigned = list(root, gcs_at_variable()).await;
            assert_fails(unsigned, ErrorKind::Denied, &["none were found", key]);
            let options = changed(gcs_at_variable(), &[(key, "instance")]);
            assert_eq!(list(root, options).await.unwrap(), ["t/a"]);
        }
        return;
    }
    let [gcs, azure] = [Dialect::Gcs, Dialect::Azure].map(|it| serve(it, "Bearer token0"));
    let [(google, of_google), (microsoft, of_microsoft)] = [token_service(), token_service()];
    let empty = tempfile::tempdir().unwrap();
    let variables = [
        ("ENDPOINT", gcs.endpoint()),
        ("AZURE_STORAGE_ENDPOINT", azure.endpoint()),
        ("GCE_METADATA_HOST", google.url().replace("http://", "")),
        ("AZURE_POD_IDENTITY_AUTHORITY_HOST", microsoft.url()),
        ("HOME", empty.path().display().to_string()),
        ("PATH", empty.path().display().to_string()),
    ];
    run_alone("", &variables);
    assert_eq!([used(&gcs), used(&azure)], [["none", "Bearer token0"]; 2]);
    assert_asked(
        &of_google,
        1,
        &["/default/token", r#""metadata-flavor": "Google""#],
    );
    assert_asked(
        &of_microsoft,
        1,
        &["/identity/oauth2/token?", r#""metadata": "true""#],
    );
}

#[tokio::test]
async fn azure_takes_a_principal_a_workload_identity_or_the_command_lines_login() {
    if is_alone() {
        assert_eq!(
            list("az://bucket/", StoreOptions::default()).await.unwrap(),
            ["t/a"]
        );
        let wrong = options(&[("azure.client-secret", "wrong-hunter2")]);
        let words = ["azure.client-secret", "invalid_client"];
        let error = assert_fails(list("az://bucket/", wrong).await, ErrorKind::Denied, &words);
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
        return;
    }
    let (server, (service, asked)) = (serve(Dialect::Azure, "Bearer token0"), token_service());
    let folder = tempfile::tempdir().unwrap();
    let (program, token) = (folder.path().join("az"), folder.path().join("token"));
    std::fs::write(&program, "#!/bin/sh\necho '{\"accessToken\": \"token0\"}'").unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o700)).unwrap();
    std::fs::write(&token, "federated\n").unwrap();
    for (name, value, sent) in [
        (
            "AZURE_CLIENT_SECRET",
            "right".into(),
            Some("client_secret=right"),
        ),
        (
            "AZURE_FEDERATED_TOKEN_FILE",
            token,
            Some("client_assertion=federated"),
        ),
        ("PATH", folder.path().into(), None),
    ] {
        let variables = [
            ("AZURE_STORAGE_ENDPOINT", server.endpoint()),
            ("AZURE_AUTHORITY_HOST", service.url()),
            ("AZURE_TENANT_ID", "tenant".to_owned()),
            ("AZURE_CLIENT_ID", "client".to_owned()),
            (name, value.display().to_string()),
        ];
        run_alone("", &variables);
        assert_eq!(used(&server), ["Bearer token0"]);
        assert!(sent.is_none_or(|sent| asked.lock()[0].ends_with(sent)));
        let words = ["/tenant/oauth2/v2.0/token", "client_id=client"];
        assert_asked(&asked, 1 + usize::from(sent.is_some()), &words);
    }
}

#[tokio::test]
async fn the_key_of_one_azure_account_is_not_used_for_another() {
    if is_alone() {
        let own = options(&[("azure.endpoint", &std::env::var("ENDPOINT").unwrap())]);
        assert_fails(
            list("az://bucket/", own).await,
            ErrorKind::Denied,
            &["none were found"],
        );
        return;
    }
    let (server, empty) = (
        serve(Dialect::Azure, "SharedKey"),
        tempfile::tempdir().unwrap(),
    );
    let variables = [
        ("ENDPOINT", server.endpoint()),
        ("AZURE_STORAGE_ACCOUNT_NAME", "other".to_owned()),
        ("AZURE_STORAGE_ACCOUNT_KEY", "a2V5".to_owned()),
        ("PATH", empty.path().display().to_string()),
    ];
    run_alone("", &variables);
    assert_eq!(used(&server), ["none"]);
}
