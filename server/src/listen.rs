//! The socket, and the gRPC server on it.

use std::net::SocketAddr;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use trawl_engine::{Error, ErrorKind, Result, Session};

use crate::Token;
use crate::flight::FlightSql;

/// How often an idle client is pinged, so that one that vanished does not keep its queries.
const PING_INTERVAL: Duration = Duration::from_secs(60);

/// Who may reach the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exposure {
    /// This machine only.
    Loopback,
    /// Any address, though tokens and rows travel in the clear.
    Insecure,
}

/// A server that has its port, and answers once it is [run](Self::run).
#[derive(Debug)]
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
}

impl Server {
    /// Listens on `address` (`host:port`; port 0 takes a free one), if `exposure` allows it.
    pub async fn bind(address: &str, exposure: Exposure) -> Result<Self> {
        let failed = |error: std::io::Error| {
            Error::invalid(format!("cannot listen on {address}: {error}")).with_source(error)
        };
        let addresses: Vec<_> = tokio::net::lookup_host(address)
            .await
            .map_err(failed)?
            .collect();
        if exposure == Exposure::Loopback && !addresses.iter().all(|a| a.ip().is_loopback()) {
            let message = format!(
                "{address} is not a loopback address, and tokens and rows would travel \
                 unencrypted; pass --insecure to listen there all the same"
            );
            return Err(Error::new(ErrorKind::Denied, message));
        }
        let listener = TcpListener::bind(addresses.as_slice())
            .await
            .map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        Ok(Self { listener, address })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Runs each statement of each client that has `token` in a copy of `session`. Dropping the
    /// future stops accepting; open connections end with the runtime.
    pub async fn run(self, session: Session, token: Token) -> Result<()> {
        let service = FlightServiceServer::with_interceptor(FlightSql::new(session), token);
        tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .serve_with_incoming(
                service,
                TcpIncoming::from(self.listener).with_nodelay(Some(true)),
            )
            .await
            .map_err(|error| Error::bug(format!("the server stopped: {error}")).with_source(error))
    }
}

#[cfg(test)]
mod tests {
    use arrow_flight::sql::client::FlightSqlServiceClient;
    use futures::StreamExt;
    use tonic::transport::Channel;
    use trawl_engine::{Config, Engine, Grant, Live};

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_client_that_goes_away_ends_its_query() {
        let engine = Engine::new(Config::default()).unwrap();
        let server = Server::bind("127.0.0.1:0", Exposure::Loopback)
            .await
            .unwrap();
        let channel = Channel::from_shared(format!("http://{}", server.address())).unwrap();
        let session = engine.server_session(Grant::everything());
        tokio::spawn(server.run(session, Token::new("token").unwrap()));
        let mut client = FlightSqlServiceClient::new(channel.connect().await.unwrap());
        client.set_token("token".into());

        // After its first rows this query sends nothing, so no failed write can be what ends it.
        let sql = "select n from range(9000000000000000000) t(n) where n < 100000";
        let mut info = client.execute(sql.into(), None).await.unwrap();
        let mut batches = client
            .do_get(info.endpoint.remove(0).ticket.unwrap())
            .await
            .unwrap();
        batches.next().await.unwrap().unwrap();
        assert_eq!(engine.live().queries, 1);

        drop((batches, client));
        let ended = async {
            while engine.live() != Live::default() || engine.reserved_bytes() > 0 {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), ended)
            .await
            .expect("the query still runs");
    }
}
