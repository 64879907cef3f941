//! GCS's XML API and Azure's Blob service on loopback, with the habits that their documentation warns
//! of: empty pages, opaque markers, another order, stale caches, and `Range` ignored.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::request::Parts;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use quick_xml::escape::escape;
use s3s::{Body, HttpRequest, HttpResponse};
use trawl_options::StoreOptions;

use super::{Loopback, options};

const MODIFIED: &str = "Thu, 01 Jan 2026 00:00:00 GMT";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Gcs,
    Azure,
    /// Azure with a hierarchical namespace.
    DataLake,
}

/// Serves the bucket `bucket`, on Azure of the account `account`, until it is dropped.
pub struct CloudServer {
    server: Loopback,
    state: Arc<Mutex<State>>,
}

struct State {
    dialect: Dialect,
    /// Each with its generation.
    objects: BTreeMap<String, (Bytes, u64)>,
    generations: u64,
    parts: HashMap<(String, String), Bytes>,
    /// What anonymous requests to GCS were answered from, by their URLs.
    cached: HashMap<String, (Bytes, u64)>,
    page_keys: usize,
    accepted: String,
    requests: Vec<(String, String)>,
}

type Query = HashMap<String, String>;

impl CloudServer {
    /// The bearer token that it accepts at first.
    pub const TOKEN: &str = "test-bearer-token";

    pub fn start(dialect: Dialect) -> Self {
        let state = Arc::new(Mutex::new(State {
            dialect,
            objects: BTreeMap::new(),
            generations: 0,
            parts: HashMap::new(),
            cached: HashMap::new(),
            page_keys: 1000,
            accepted: format!("Bearer {}", Self::TOKEN),
            requests: Vec::new(),
        }));
        let shared = state.clone();
        let server = Loopback::start(move |request: HttpRequest| {
            let (state, (head, mut body)) = (shared.clone(), request.into_parts());
            async move {
                let body = body.store_all_limited(usize::MAX).await;
                let body = body.map_err(io::Error::other)?;
                state.lock().answer(&head, body).map_err(io::Error::other)
            }
        });
        Self { server, state }
    }

    fn is_gcs(&self) -> bool {
        self.state.lock().dialect == Dialect::Gcs
    }

    pub fn endpoint(&self) -> String {
        self.server.url() + if self.is_gcs() { "" } else { "/account" }
    }

    /// The bucket as a path, with a final slash.
    pub fn root(&self) -> &'static str {
        match self.state.lock().dialect {
            Dialect::Gcs => "gs://bucket/",
            Dialect::Azure => "az://bucket/",
            Dialect::DataLake => "abfss://bucket@account.dfs.core.windows.net/",
        }
    }

    /// Options that reach this server, whatever the environment holds.
    pub fn options(&self) -> StoreOptions {
        let store = if self.is_gcs() { "gcs" } else { "azure" };
        options(&[
            (&format!("{store}.endpoint"), &self.endpoint()),
            (&format!("{store}.token"), Self::TOKEN),
        ])
    }

    pub fn put(&self, key: &str, bytes: impl AsRef<[u8]>) {
        let bytes = Bytes::copy_from_slice(bytes.as_ref());
        self.state.lock().put(key, bytes);
    }

    pub fn keys(&self) -> Vec<String> {
        self.state.lock().objects.keys().cloned().collect()
    }

    /// Every second page is then empty.
    pub fn set_page_keys(&self, keys: usize) {
        self.state.lock().page_keys = keys;
    }

    /// Accepts only credentials that start so: an `Authorization` header, `sig=…`, or `none`.
    pub fn accept(&self, credentials: &str) {
        self.state.lock().accepted = credentials.to_owned();
    }

    /// The method, or `LIST`, and the credentials of each request since the last call.
    pub fn take_requests(&self) -> Vec<(String, String)> {
        std::mem::take(&mut self.state.lock().requests)
    }
}

fn reply(status: u16) -> http::response::Builder {
    http::Response::builder().status(status)
}

fn error(status: u16, code: &str, message: &str) -> http::Result<HttpResponse> {
    let body = format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>");
    reply(status).body(body.into())
}

/// The text of each element called `name`.
fn elements<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let parts: Vec<_> = text.split(&format!("<{name}>")).skip(1).collect();
    (parts.iter().filter_map(|it| it.split('<').next())).collect()
}

impl State {
    fn put(&mut self, key: &str, bytes: Bytes) {
        self.generations += 1;
        (self.objects).insert(key.to_owned(), (bytes, self.generations));
    }

    fn answer(&mut self, head: &Parts, body: Bytes) -> http::Result<HttpResponse> {
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let query: Query = url::form_urlencoded::parse(query).into_owned().collect();
        let path = percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let path = path.strip_prefix("/account").unwrap_or(&path);
        let key = path.strip_prefix("/bucket/");
        let signature = query.get("sig").map(|sig| format!("sig={sig}"));
        let credentials = (header(head, "authorization").map(str::to_owned)).or(signature);
        let credentials = credentials.unwrap_or_else(|| "none".to_owned());
        let method = key.map_or("LIST", |_| head.method.as_str());
        self.requests.push((method.to_owned(), credentials.clone()));
        if !credentials.starts_with(&self.accepted) {
            let echo = format!("{credentials} for {}", head.uri);
            return error(403, "AuthenticationFailed", &echo);
        }
        match (method, key) {
            (_, None) if path == "/bucket" => self.list(&query),
            (_, None) => error(404, "NoSuchBucket", ""),
            ("GET" | "HEAD", Some(key)) => self.get(head, key, &query),
            ("DELETE", Some(_)) if query.contains_key("uploadId") => reply(204).body(Body::empty()),
            ("DELETE", Some(key)) => match self.objects.remove(key) {
                Some(_) => reply(204).body(Body::empty()),
                None => error(404, "BlobNotFound", ""),
            },
            (_, Some(key)) => self.write(key, &query, body),
        }
    }

    fn get(&mut self, head: &Parts, key: &str, query: &Query) -> http::Result<HttpResponse> {
        let Some(mut object) = self.objects.get(key).cloned() else {
            return match self.entries().contains(&format!("{key}/")) {
                true => (reply(200).header("x-ms-resource-type", "directory"))
                    .header("content-length", 0)
                    .body(Body::empty()),
                false => error(404, "BlobNotFound", ""),
            };
        };
        if self.dialect == Dialect::Gcs && !head.headers.contains_key("authorization") {
            object = (self.cached.entry(head.uri.to_string()).or_insert(object)).clone();
        }
        let (bytes, generation) = &object;
        let etag = format!("\"0x{generation}\"");
        if query
            .get("generation")
            .is_some_and(|it| *it != generation.to_string())
        {
            return error(404, "NoSuchKey", "");
        }
        if header(head, "if-match").is_some_and(|it| it != etag) {
            return error(412, "ConditionNotMet", "");
        }
        let mut reply = reply(200).header("last-modified", MODIFIED);
        if self.dialect == Dialect::Gcs {
            if key.ends_with(".gz") && header(head, "accept-encoding") != Some("gzip") {
                return reply.body(Body::from("unpacked".to_owned()));
            }
            reply = reply.header("x-goog-generation", *generation);
        }
        let range = header(head, "range").and_then(|text| {
            let (first, last) = text.strip_prefix("bytes=")?.split_once('-')?;
            Some((first.parse::<usize>().ok()?, last.parse::<usize>().ok()?))
        });
        let (reply, size) = (reply.header("etag", etag), bytes.len());
        match range.filter(|_| !key.ends_with(".whole")) {
            Some((first, last)) => (reply.status(206))
                .header("content-range", format!("bytes {first}-{last}/{size}"))
                .body(bytes.slice(first..=last).into()),
            None => (reply.header("content-length", size)).body(bytes.clone().into()),
        }
    }

    fn write(&mut self, key: &str, query: &Query, body: Bytes) -> http::Result<HttpResponse> {
        let done = |body: &str| (reply(200).header("etag", "\"1\"")).body(body.to_owned().into());
        if query.contains_key("uploads") {
            return done("<Result><UploadId>1</UploadId></Result>");
        }
        if let Some(id) = query.get("partNumber").or(query.get("blockid")) {
            self.parts.insert((key.to_owned(), id.clone()), body);
        } else if query.contains_key("uploadId") || query.contains_key("comp") {
            let text = String::from_utf8_lossy(&body);
            let ids = [
                elements(&text, "PartNumber"),
                elements(&text, "Uncommitted"),
            ]
            .concat();
            let part = |id: &&str| self.parts[&(key.to_owned(), (*id).to_owned())].clone();
            let parts: Vec<_> = ids.iter().map(part).collect();
            self.put(key, parts.concat().into());
        } else {
            self.put(key, body);
        }
        done("<Result><ETag>1</ETag></Result>")
    }

    /// All keys. In a hierarchical namespace, directories too.
    fn entries(&self) -> BTreeSet<String> {
        let mut entries: BTreeSet<_> = self.objects.keys().cloned().collect();
        for key in self
            .objects
            .keys()
            .filter(|_| self.dialect == Dialect::DataLake)
        {
            entries.extend(key.match_indices('/').map(|(at, _)| key[..=at].to_owned()));
        }
        entries
    }

    fn list(&self, query: &Query) -> http::Result<HttpResponse> {
        let given = |name: &str| query.get(name).map_or("", String::as_str);
        let (prefix, is_lake) = (given("prefix"), self.dialect == Dialect::DataLake);
        let mut above = prefix.match_indices('/').map(|(at, _)| &prefix[..at]);
        if is_lake && above.any(|key| self.objects.contains_key(key)) {
            return error(400, "InvalidUri", "");
        }
        let after = if self.dialect == Dialect::Gcs {
            given("start-after")
        } else {
            ""
        };
        let mut entries = Vec::new();
        for key in self.entries() {
            if key.starts_with(prefix)
                && *key > *after
                && !(is_lake && key == prefix && key.ends_with('/'))
            {
                let slash = key[prefix.len()..]
                    .find('/')
                    .filter(|_| given("delimiter") == "/");
                entries.push(match slash {
                    Some(at) => (key[..=prefix.len() + at].to_owned(), true),
                    None => (key, false),
                });
            }
        }
        entries.dedup();
        if is_lake {
            entries.sort_by_key(|(key, _)| key.replace('/', "\0"));
        }
        let token = BASE64_STANDARD.decode([given("marker"), given("continuation-token")].concat());
        let turn = token.map_or(0, |it| it.iter().fold(0, |n, &b| n << 8 | usize::from(b)));
        let (start, is_empty) = (turn.div_ceil(2) * self.page_keys, turn % 2 == 1);
        let end = entries
            .len()
            .min(start + if is_empty { 0 } else { self.page_keys });
        let next = match end < entries.len() {
            true => BASE64_STANDARD.encode((turn + 1).to_be_bytes()),
            false => String::new(),
        };
        let page = entries[start.min(end)..end].iter();
        let page: String = (page.map(|(key, is_folder)| self.entry(key, *is_folder))).collect();
        let text = match self.dialect {
            Dialect::Gcs => format!(
                "<ListBucketResult xmlns='http://doc.s3.amazonaws.com/2006-03-01'>{page}\
                 <NextContinuationToken>{next}</NextContinuationToken></ListBucketResult>"
            ),
            _ => format!(
                "\u{feff}<?xml version=\"1.0\"?><EnumerationResults><Blobs>{page}</Blobs>\
                 <NextMarker>{next}</NextMarker></EnumerationResults>"
            ),
        };
        reply(200).body(text.into())
    }

    fn entry(&self, key: &str, is_folder: bool) -> String {
        let (bytes, generation) = self.objects.get(key).cloned().unwrap_or_default();
        let (size, name) = (bytes.len(), escape(key));
        let (blob, kind) = match name.strip_suffix('/') {
            Some(name) if self.dialect == Dialect::DataLake => (name, "directory"),
            _ => (&*name, "file"),
        };
        match (self.dialect, is_folder) {
            (Dialect::Gcs, true) => {
                format!("<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>")
            }
            (Dialect::Gcs, false) => format!(
                "<Contents><Key>{name}</Key><Generation>{generation}</Generation>\
                 <LastModified>2026-01-01T00:00:00.000Z</LastModified>\
                 <ETag>\"0x{generation}\"</ETag><Size>{size}</Size></Contents>"
            ),
            (_, true) => format!("<BlobPrefix><Name>{name}</Name></BlobPrefix>"),
            (_, false) => format!(
                "<Blob><Name>{blob}</Name><Properties><Last-Modified>{MODIFIED}</Last-Modified>\
                 <Etag>0x{generation}</Etag><ResourceType>{kind}</ResourceType>\
                 <Content-Length>{size}</Content-Length><Content-MD5 /></Properties></Blob>"
            ),
        }
    }
}

fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}
