//! `--connect`: a Flight SQL client.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type};
use arrow::error::ArrowError;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{Any, TicketStatementQuery};
use arrow_flight::{Action, FlightInfo, HandshakeRequest, Ticket};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use trawl_engine::{Place, Progress, QueryId, ScalarValue};
use trawl_resources::{Budget, Share};
use url::Url;

use crate::args::EngineArgs;
use crate::failure::{Failure, Result};

const DEFAULT_PORT: u16 = 32010;
/// For connecting, and for an answer to a ping.
const PATIENCE: Duration = Duration::from_secs(20);
/// Only for writing results, unless `--memory-limit` is given.
const MEMORY_BYTES: u64 = 1 << 30;
/// Of an error: `line,column,length`.
const PLACE_HEADER: &str = "trawl-place";
/// In a ticket, before the query's id.
const KEY_BYTES: usize = 16;

/// One session on a server.
#[derive(Clone)]
pub struct Remote {
    client: FlightSqlServiceClient<Channel>,
    memory: Share,
}

pub struct Answer {
    pub rows: trawl_output::Rows,
    pub id: Option<QueryId>,
    pub warnings: Vec<String>,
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
            if let Err(error) = remote.execute(&sql, Vec::new()).await {
                return Err(Failure::usage(error.context("--set")));
            }
        }
        Ok(remote)
    }

    pub async fn execute(
        &self,
        sql: &str,
        values: Vec<ScalarValue>,
    ) -> trawl_engine::Result<Answer> {
        let mut client = self.client.clone();
        let info = match values.is_empty() {
            true => client.execute(sql.to_owned(), None).await,
            false => self.execute_prepared(sql, values).await,
        };
        let mut info = info.map_err(failure)?;
        let warnings = String::from_utf8_lossy(&info.app_metadata);
        let warnings = warnings.lines().map(str::to_owned).collect();
        let ticket = match std::mem::take(&mut info.endpoint).as_mut_slice() {
            [only] => only.ticket.take().unwrap_or_default(),
            _ => {
                return Err(trawl_engine::Error::invalid(
                    "the server did not give one ticket, as Trawl does",
                ));
            }
        };
        let schema = (info.try_decode_schema()).map_err(|error| failure(error.into()))?;
        let id = query_of(&ticket);
        let batches = client.do_get(ticket).await.map_err(failure)?;
        let rows = trawl_output::Rows {
            schema: schema.into(),
            batches: batches.map_err(failure).fuse().boxed(),
            memory: self.memory.clone(),
        };
        Ok(Answer { rows, id, warnings })
    }

    async fn execute_prepared(
        &self,
        sql: &str,
        values: Vec<ScalarValue>,
    ) -> Result<FlightInfo, FlightError> {
        let column = |(at, value): (usize, &ScalarValue)| {
            Ok::<_, ArrowError>((format!("${}", at + 1), value.to_array()?))
        };
        let columns: Result<Vec<_>, _> = values.iter().enumerate().map(column).collect();
        let row = RecordBatch::try_from_iter(columns?)?;
        let mut prepared = self.client.clone().prepare(sql.to_owned(), None).await?;
        prepared.set_parameters(row)?;
        let (info, closed) = (prepared.execute().await, prepared.close().await);
        info.and_then(|info| closed.map(|()| info))
    }

    /// What `system.queries` tells of a query, which is nothing of its files.
    pub async fn progress(&self, id: QueryId) -> Option<Progress> {
        let sql = format!(
            "SELECT progress, \"rows\", bytes_fetched, requests FROM system.queries WHERE id = '{id}'"
        );
        let answer = self.execute(&sql, Vec::new()).await.ok()?;
        let batches: Vec<_> = answer.rows.batches.try_collect().await.ok()?;
        let columns = batches.first()?.columns();
        let count = |at: usize| {
            let count = columns
                .get(at)?
                .as_primitive_opt::<Int64Type>()?
                .iter()
                .next()??;
            u64::try_from(count).ok()
        };
        Some(Progress {
            is_planned: true,
            fraction: (columns.first()?.as_primitive_opt::<Float64Type>()?.iter()).next()?,
            rows: count(1)?,
            bytes_fetched: count(2)?,
            requests: count(3)?,
            ..Progress::default()
        })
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

fn query_of(ticket: &Ticket) -> Option<QueryId> {
    let ticket: TicketStatementQuery = Any::decode(&*ticket.ticket).ok()?.unpack().ok()??;
    let id = ticket.statement_handle.get(KEY_BYTES..)?;
    str::from_utf8(id).ok()?.parse().ok()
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
        None => trawl_engine::Error::invalid(status.message()).with_place(place(&status)),
    }
}

fn place(status: &Status) -> Option<Place> {
    let header = status.metadata().get(PLACE_HEADER)?.to_str().ok()?;
    let mut numbers = header.split(',').map(|number| number.parse().ok());
    Some(Place {
        line: numbers.next()??,
        column: numbers.next()??,
        length: numbers.next()??,
    })
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_servers_error_keeps_its_place() {
        let place = |header: &str| {
            let mut status = Status::invalid_argument("no");
            (status.metadata_mut()).insert(PLACE_HEADER, header.parse().unwrap());
            (refusal(status).place()).map(|place| (place.line, place.column, place.length))
        };
        assert_eq!(place("2,8,3"), Some((2, 8, 3)));
        assert_eq!(place("2,8"), None);
        assert_eq!(place("2,-8,3"), None);
    }
}
