//! Connections to workers, from a coordinator or from another worker.

use std::net::SocketAddr;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, FlightData, Ticket};
use serde::Serialize;
use tokio::runtime::Handle;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Streaming};
use trawl_resources::{Error, ErrorKind, LinkError, Result};
use trawl_server::Token;
use url::Url;

use crate::protocol::{Call, Fetch, decode, encode, from_status};

pub(crate) const PLAIN: &str = "grpc";
pub(crate) const TLS: &str = "grpc+tls";
/// The most that one partition of an exchange has on its way, unread.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// As large as HTTP/2 allows, so that stalled partitions never hold up the others.
const CONNECTION_WINDOW_BYTES: u32 = u32::MAX / 2;
const FRAME_BYTES: u32 = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(5);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

/// The cluster's token, whom to trust, and the open connections. Clones share them.
#[derive(Clone)]
pub struct Peers(Arc<Shared>);

struct Shared {
    token: Token,
    authority: Option<Certificate>,
    /// Where connections are served, so that computing never delays a heartbeat.
    runtime: Handle,
    channels: moka::sync::Cache<Url, Channel>,
}

/// A worker's URL: one address, and with TLS the name that its certificate must have.
pub(crate) fn url_of(scheme: &str, address: SocketAddr, name: &str) -> Url {
    let mut url = Url::parse(&format!("{scheme}://{address}")).expect("an address makes a URL");
    if scheme == TLS && url.host_str() != Some(name) {
        url.set_fragment(Some(name));
    }
    url
}

impl Peers {
    /// `authority` is a PEM file of the certificates to trust, instead of the system's. Connections and
    /// heartbeats will run on the current runtime.
    pub fn new(token: Token, authority: Option<&Path>) -> Result<Self> {
        let pem = authority.map(std::fs::read).transpose();
        let pem = pem.map_err(|error| Error::invalid(format!("cannot read --tls-ca: {error}")))?;
        Ok(Self(Arc::new(Shared {
            token,
            authority: pem.map(Certificate::from_pem),
            runtime: Handle::current(),
            channels: (moka::sync::Cache::builder().time_to_idle(FORGOTTEN_AFTER)).build(),
        })))
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.0.runtime
    }

    pub(crate) fn token(&self) -> &Token {
        &self.0.token
    }

    pub(crate) async fn call<C: Call>(
        &self,
        worker: &Url,
        call: &C,
    ) -> Result<C::Reply, LinkError> {
        self.call_as::<C>(worker, call).await
    }

    /// `call` is encoded as a `C` is.
    pub(crate) async fn call_as<C: Call>(
        &self,
        worker: &Url,
        call: &(impl Serialize + Sync),
    ) -> Result<C::Reply, LinkError> {
        let action = Action::new(C::NAME, encode(call).map_err(LinkError::Refused)?);
        let mut client = self.client(worker).map_err(LinkError::Refused)?;
        let reply = async {
            client
                .do_action(self.signed(action))
                .await?
                .into_inner()
                .message()
                .await
        };
        let reply = reply.await.map_err(|status| from_status(&status))?;
        decode(&reply.unwrap_or_default().body).map_err(LinkError::Refused)
    }

    pub(crate) async fn fetch(
        &self,
        worker: &Url,
        fetch: &Fetch,
    ) -> Result<Streaming<FlightData>, LinkError> {
        let ticket = Ticket::new(encode(fetch).map_err(LinkError::Refused)?);
        let mut client = self.client(worker).map_err(LinkError::Refused)?;
        let reply = client.do_get(self.signed(ticket)).await;
        Ok(reply.map_err(|status| from_status(&status))?.into_inner())
    }

    fn signed<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        (request.metadata_mut()).insert("authorization", self.0.token.header());
        request
    }

    fn client(&self, worker: &Url) -> Result<FlightServiceClient<Channel>> {
        let channel = self
            .0
            .channels
            .try_get_with_by_ref(worker, || self.channel(worker));
        let channel = channel.map_err(Arc::unwrap_or_clone)?;
        Ok(FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX))
    }

    /// It connects at its first call, and again after it breaks.
    fn channel(&self, worker: &Url) -> Result<Channel> {
        let unusable =
            |cause: &dyn std::fmt::Display| Error::invalid(format!("worker {worker}: {cause}"));
        let address: SocketAddr = worker
            .authority()
            .parse()
            .map_err(|cause| unusable(&cause))?;
        let is_tls = worker.scheme() == TLS;
        if !is_tls && !address.ip().is_loopback() {
            let message =
                format!("{address} is not a loopback address, so its URL must be {TLS}://");
            return Err(Error::new(ErrorKind::Denied, message));
        }
        let scheme = if is_tls { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"));
        let mut endpoint = (endpoint.map_err(|cause| unusable(&cause))?)
            .executor(OnRuntime(self.0.runtime.clone()))
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PATIENCE)
            .keep_alive_timeout(2 * PATIENCE)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            // Rows still arrive for calls that a limit has dropped, and must not break the connection.
            .http2_max_local_error_reset_streams(None)
            .max_frame_size(FRAME_BYTES);
        if is_tls {
            let name = worker
                .fragment()
                .map_or(address.ip().to_string(), str::to_owned);
            let config = ClientTlsConfig::new().domain_name(name);
            let config = match self.0.authority.clone() {
                Some(authority) => config.ca_certificate(authority),
                None => config.with_native_roots(),
            };
            endpoint = endpoint
                .tls_config(config)
                .map_err(|cause| unusable(&cause))?;
        }
        Ok(endpoint.connect_lazy())
    }
}

#[derive(Clone)]
struct OnRuntime(Handle);

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

impl hyper::rt::Executor<Task> for OnRuntime {
    fn execute(&self, task: Task) {
        self.0.spawn(task);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn credentials_never_leave_loopback_in_the_clear() {
        let peers = Peers::new(Token::new("token").unwrap(), None).unwrap();
        // A channel is only described here: nothing is called.
        let elsewhere = url_of(PLAIN, "192.0.2.1:1".parse().unwrap(), "192.0.2.1");
        assert_eq!(
            peers.channel(&elsewhere).unwrap_err().kind(),
            ErrorKind::Denied
        );
        assert!(
            peers
                .channel(&url_of(PLAIN, "[::1]:1".parse().unwrap(), "localhost"))
                .is_ok()
        );
    }
}
