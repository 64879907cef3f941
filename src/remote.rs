//! `--connect`: a Flight SQL client.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::{Action, HandshakeRequest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, TryStreamExt, stream};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use trawl_engine::statements;
use trawl_resources::{Budget, Share};
use url::Url;

use crate::args::EngineArgs;
use crate::failure::{Failure, Result, tell};
use crate::rows::Rows;

const DEFAULT_PORT: u16 = 32010;
/// For connecting, and for an answer to a ping.
const PATIENCE: Duration = Duration::from_secs(20);
/// Only for writing results, unless `--memory-limit` is given.
const MEMORY_BYTES: u64 = 1 << 30;

/// One session on a server.
pub struct Remote {
    client: FlightSqlServiceClient<Channel>,
    memory: Share,
}

impl Remote {
    pub async fn connect(url: &str, authority: Option<&Path>, args: &EngineArgs) -> Result<Self> {
        let (endpoint, credentials) = (endpoint(url, authority)?, credentials()?);
        let channel = endpoint.connect().await.map_err(|error| {
            Failure::failed(format!("cannot connect to {url}: {}", root_cause(&error)))
        })?;
        let mut flight = FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX);
        let token = log_in(&mut flight, &credentials).await?;
        let mut client = FlightSqlServiceClient::new_from_inner(flight);
        client.set_token(token);
        let limit_bytes = args
            .config()
            .memory_limit
            .map_or(MEMORY_BYTES, |size| size.0);
        let remote = Self {
            client,
            memory: Budget::new(limit_bytes).share(limit_bytes),
        };
        for (key, value) in args.settings()? {
            let key: Vec<_> = key
                .split('.')
                .map(|part| format!("\"{}\"", part.replace('"', "\"\"")))
                .collect();
            let sql = format!("set {} = '{}'", key.join("."), value.replace('\'', "''"));
            if let Err(Failure::Failed(message)) = remote.execute(&sql).await {
                return Err(Failure::usage(format!("--set: {message}")));
            }
        }
        Ok(remote)
    }

    pub async fn execute(&self, sql: &str) -> Result<Rows> {
        let mut client = self.client.clone();
        let mut info = client
            .execute(sql.to_owned(), None)
            .await
            .map_err(failure)?;
        for warning in String::from_utf8_lossy(&info.app_metadata).lines() {
            tell("warning", warning);
        }
        let ticket = match std::mem::take(&mut info.endpoint).as_mut_slice() {
            [only] => only.ticket.take().unwrap_or_default(),
            _ => {
                return Err(Failure::failed(
                    "the server did not give one ticket, as Trawl does",
                ));
            }
        };
        let schema = info.try_decode_schema().map_err(Failure::failed)?.into();
        let batches = client.do_get(ticket).await.map_err(failure)?;
        Ok(Rows::Remote(trawl_output::Rows {
            schema,
            batches: batches.map_err(failure).fuse().boxed(),
            memory: self.memory.clone(),
        }))
    }

    pub async fn close(mut self) {
        // A session that stays open expires by itself.
        let _ = self.client.do_action(Action::new("CloseSession", "")).await;
    }
}

fn endpoint(url: &str, authority: Option<&Path>) -> Result<Endpoint> {
    let wrong = || {
        Failure::usage("--connect takes grpc://HOST:PORT or grpc+tls://HOST:PORT, and nothing more")
    };
    let url = Url::parse(url).map_err(|_| wrong())?;
    let is_bare =
        !url.authority().contains('@') && matches!(&url[url::Position::BeforePath..], "" | "/");
    let host = url.host_str().filter(|_| is_bare).ok_or_else(wrong)?;
    let at = |scheme: &str| {
        let address = format!("{scheme}://{host}:{}", url.port().unwrap_or(DEFAULT_PORT));
        let endpoint = Endpoint::from_shared(address).map_err(|_| wrong())?;
        Ok(endpoint
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PATIENCE)
            .keep_alive_timeout(PATIENCE))
    };
    let tls = ClientTlsConfig::new()
        .timeout(PATIENCE)
        .domain_name(host.trim_matches(['[', ']']));
    let tls = match (url.scheme(), authority) {
        ("grpc", None) => return at("http"),
        ("grpc", Some(_)) => return Err(Failure::usage("--tls-ca needs a grpc+tls:// URL")),
        ("grpc+tls", None) => tls.with_native_roots(),
        ("grpc+tls", Some(path)) => {
            let pem = std::fs::read(path)
                .map_err(|error| Failure::usage(format!("cannot read --tls-ca: {error}")))?;
            tls.ca_certificate(Certificate::from_pem(pem))
        }
        _ => return Err(wrong()),
    };
    (at("https")?.tls_config(tls))
        .map_err(|error| Failure::usage(format!("cannot use TLS: {}", root_cause(&error))))
}

/// The `authorization` header. Secrets come from variables, as any user can see a process's flags.
fn credentials() -> Result<String> {
    match ["TRAWL_USER", "TRAWL_PASSWORD", "TRAWL_TOKEN"].map(|name| std::env::var(name).ok()) {
        [Some(user), Some(password), _] => Ok(format!(
            "Basic {}",
            STANDARD.encode(format!("{user}:{password}"))
        )),
        [None, _, Some(token)] => Ok(format!("Bearer {token}")),
        _ => Err(Failure::usage(
            "--connect needs TRAWL_USER and TRAWL_PASSWORD, or TRAWL_TOKEN",
        )),
    }
}

async fn log_in(flight: &mut FlightServiceClient<Channel>, credentials: &str) -> Result<String> {
    let header =
        (credentials.parse()).map_err(|_| Failure::usage("TRAWL_TOKEN must be visible ASCII"))?;
    let mut request = Request::new(stream::iter([HandshakeRequest::default()]));
    request.metadata_mut().insert("authorization", header);
    let response = flight.handshake(request).await.map_err(refusal)?;
    let header = response.metadata().get("authorization");
    let token = header.and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "));
    token
        .map(str::to_owned)
        .ok_or_else(|| Failure::failed("the server gave no token"))
}

fn failure(error: FlightError) -> trawl_engine::Error {
    match error {
        FlightError::Tonic(status) => refusal(*status),
        other => trawl_engine::Error::invalid(format!("cannot read the server's reply: {other}")),
    }
}

/// Only a status that was made on this side has a source.
fn refusal(status: Status) -> trawl_engine::Error {
    match status.source() {
        Some(cause) => trawl_engine::Error::invalid(format!(
            "the connection to the server failed: {}",
            root_cause(cause)
        )),
        None => trawl_engine::Error::invalid(status.message()),
    }
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The text of each item that [`statements`] gives. The engine's parser decides whether a `;` is
/// in a string or a comment: if it is not, what follows it makes one more item.
pub fn texts(sql: &str) -> Vec<&str> {
    let (mut texts, mut start) = (Vec::new(), 0);
    for (end, _) in sql.match_indices(';') {
        let text = &sql[start..end];
        let count = statements(text).count();
        if statements(&format!("{text};)")).count() > count {
            texts.extend((count > 0).then_some(text));
            start = end + 1;
        }
    }
    texts.push(&sql[start..]);
    texts
}
