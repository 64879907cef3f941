//! An Iceberg REST catalog on loopback, which gives one name a page.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use parking_lot::{Mutex, MutexGuard};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use url::form_urlencoded;

pub const CLIENT: &str = "the-client:s3cr3t/of+the=client";

#[derive(Default)]
pub struct State {
    pub config: Value,
    /// What follows `/v1/` in every route but those of the configuration and of tokens.
    pub prefix: String,
    /// By namespace and name, what loading it gives.
    pub tables: BTreeMap<(Vec<String>, String), Value>,
    /// The only one that is accepted, if one is needed.
    pub token: Option<String>,
    pub token_seconds: u64,
    pub tokens_issued: usize,
    /// The next answers, whatever is asked.
    pub scripted: VecDeque<(u16, Value)>,
    /// Each path with its query, and whether it asked for credentials to storage.
    pub requests: Vec<(String, bool)>,
}

pub struct Mock {
    pub url: String,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Mock {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            config: json!({"defaults": {}, "overrides": {}}),
            token_seconds: 3600,
            ..State::default()
        }));
        let shared = state.clone();
        let answer = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let (status, body) = shared.lock().answer(&uri, &headers, &body);
            (StatusCode::from_u16(status).unwrap(), body.to_string())
        };
        let server = axum::serve(listener, Router::new().fallback(answer)).into_future();
        Self {
            _server: AbortOnDropHandle::new(tokio::spawn(server)),
            url,
            state,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn add(&self, namespace: &[&str], name: &str, loaded: Value) {
        let namespace = namespace.iter().map(|it| it.to_string()).collect();
        self.state().tables.insert((namespace, name.into()), loaded);
    }

    /// `CREATE CATALOG c`, with `more` properties.
    pub fn create(&self, more: &str) -> String {
        format!(
            "drop catalog if exists c; create catalog c properties ('type' = 'iceberg-rest', 'uri' = '{}'{more})",
            self.url
        )
    }
}

pub fn refusal(status: u16, message: &str) -> (u16, Value) {
    (
        status,
        json!({"error": {"message": message, "type": "Exception", "code": status}}),
    )
}

fn pairs(text: &str) -> HashMap<String, String> {
    form_urlencoded::parse(text.as_bytes())
        .into_owned()
        .collect()
}

fn levels(joined: &str) -> Vec<String> {
    joined.split('\u{1f}').map(str::to_owned).collect()
}

fn page(key: &str, all: Vec<Value>, query: &HashMap<String, String>) -> (u16, Value) {
    let at = query["pageToken"]
        .trim_start_matches("page &")
        .parse()
        .unwrap_or(0);
    let next = (at + 1 < all.len()).then(|| format!("page &{}", at + 1));
    (
        200,
        json!({key: Vec::from_iter(all.get(at)), "next-page-token": next}),
    )
}

impl State {
    fn answer(&mut self, uri: &Uri, headers: &HeaderMap, body: &str) -> (u16, Value) {
        let wants_keys = headers.contains_key("x-iceberg-access-delegation");
        self.requests.push((uri.to_string(), wants_keys));
        if let Some(scripted) = self.scripted.pop_front() {
            return scripted;
        }
        if uri.path().ends_with("/tokens") {
            return self.issue(&pairs(body));
        }
        let given = headers
            .get("authorization")
            .map_or("", |it| it.to_str().unwrap());
        if (self.token.as_ref()).is_some_and(|token| given != format!("Bearer {token}")) {
            return refusal(401, &format!("'{given}' is not valid"));
        }
        if uri.path() == "/v1/config" {
            return (200, self.config.clone());
        }
        let Some(route) = uri
            .path()
            .strip_prefix(&format!("/v1/{}namespaces", self.prefix))
        else {
            return refusal(400, "no such route");
        };
        let segments = route.split('/').skip(1).map(percent_decode_str);
        let segments: Vec<_> = segments.map(|it| it.decode_utf8_lossy()).collect();
        let query = pairs(uri.query().unwrap_or_default());
        match &segments[..] {
            [] => {
                let parent = query.get("parent").map_or(Vec::new(), |it| levels(it));
                let inside = self.tables.keys().filter(|(it, _)| it.starts_with(&parent));
                let children: BTreeSet<_> = inside
                    .filter_map(|(it, _)| it.get(..=parent.len()))
                    .collect();
                page(
                    "namespaces",
                    children.iter().map(|it| json!(it)).collect(),
                    &query,
                )
            }
            [namespace, _] => {
                let inside = self
                    .tables
                    .keys()
                    .filter(|(it, _)| *it == levels(namespace));
                match Vec::from_iter(
                    inside.map(|(it, name)| json!({"namespace": it, "name": name})),
                ) {
                    none if none.is_empty() => refusal(404, "no such namespace"),
                    all => page("identifiers", all, &query),
                }
            }
            [namespace, _, name] => match self.tables.get(&(levels(namespace), name.to_string())) {
                Some(loaded) => (200, loaded.clone()),
                None => refusal(404, "no such table"),
            },
            _ => refusal(400, "no such route"),
        }
    }

    fn issue(&mut self, form: &HashMap<String, String>) -> (u16, Value) {
        let given = format!("{}:{}", form["client_id"], form["client_secret"]);
        if given != CLIENT || form["grant_type"] != "client_credentials" {
            return (
                401,
                json!({"error": "invalid_client", "error_description": given}),
            );
        }
        self.tokens_issued += 1;
        self.token = Some(format!(
            "issued-{}-for-{}",
            self.tokens_issued, form["scope"]
        ));
        (
            200,
            json!({"access_token": self.token, "token_type": "bearer", "expires_in": self.token_seconds}),
        )
    }
}
