//! The port, and what its connections share.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use trawl_engine::{Challenge, Engine, Result, Session};

use super::failure::Failure;
use super::startup;
use crate::listen::{PING_INTERVAL, listen};
use crate::{Exposure, Tls, Token};

const CONNECTIONS: usize = 512;
/// Counted apart, so that a full server can still be sent a cancel request.
const STARTING_CONNECTIONS: usize = 128;
const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

/// A port for PostgreSQL clients, which answers once it is [run](Self::run).
pub struct PostgresServer {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

pub(super) struct Shared {
    pub engine: Engine,
    pub template: Session,
    pub admin: Challenge,
    pub tls: Option<TlsAcceptor>,
    pub workers: Handle,
    pub stopping: CancellationToken,
    /// By process id: each connection's secret, and what cancels its statement.
    keys: Mutex<HashMap<i32, (i32, CancellationToken)>>,
}

impl PostgresServer {
    /// Listens on `address`, if `tls` or `exposure` allows it. With `tls`, nobody signs in without it.
    pub async fn bind(address: &str, exposure: Exposure, tls: Option<Tls>) -> Result<Self> {
        let tls = tls.map(|tls| tls.acceptor(b"postgresql")).transpose()?;
        let exposure = tls.as_ref().map_or(exposure, |_| Exposure::Insecure);
        let risk = "rows would travel unencrypted; pass --tls-cert and --tls-key, or --insecure";
        let (listener, address) = listen(address, exposure, risk).await?;
        Ok(Self {
            listener,
            address,
            tls,
        })
    }

    /// Where clients connect: `postgresql://…`.
    pub fn url(&self) -> String {
        format!("postgresql://{}", self.address)
    }

    /// Answers until `stop` is cancelled, and then until the statements under way have ended. The
    /// other arguments are those of [`Service::new`](crate::Service::new).
    pub async fn run(
        mut self,
        engine: Engine,
        template: Session,
        token: Token,
        workers: Handle,
        stop: CancellationToken,
    ) {
        let shared = Arc::new(Shared {
            engine,
            template,
            admin: token.challenge(),
            tls: self.tls,
            workers,
            stopping: stop.clone(),
            keys: Mutex::default(),
        });
        let connections = TaskTracker::new();
        let starting = Arc::new(Semaphore::new(STARTING_CONNECTIONS));
        let accepting = async {
            while let Ok(turn) = starting.clone().acquire_owned().await {
                // This accept pauses and tries again when descriptors run out.
                let (stream, _) = axum::serve::Listener::accept(&mut self.listener).await;
                connections.spawn(serve(stream, shared.clone(), turn));
            }
        };
        stop.run_until_cancelled(accepting).await;
        drop(self.listener);
        connections.close();
        connections.wait().await;
    }
}

async fn serve(stream: TcpStream, shared: Arc<Shared>, turn: OwnedSemaphorePermit) {
    let pings = (TcpKeepalive::new().with_time(PING_INTERVAL)).with_interval(PING_INTERVAL / 4);
    // These fail only on a socket that is already dead, which the first read reports.
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&pings);
    let started = timeout(STARTUP_TIMEOUT, startup::start(stream, shared)).await;
    drop(turn);
    if let Ok(Some(connection)) = started {
        connection.run().await;
    }
}

impl Shared {
    /// A wrong key does nothing, and is not told so.
    pub fn cancel(&self, pid: i32, secret: i32) {
        let found = self.keys.lock().get(&pid).cloned();
        if let Some((_, token)) = found.filter(|(known, _)| *known == secret) {
            token.cancel();
        }
    }
}

/// A connection's place on the server, and what a cancel request names it by.
pub(super) struct Key {
    pub shared: Arc<Shared>,
    pub pid: i32,
    pub secret: i32,
    pub cancelled: CancellationToken,
}

impl Key {
    pub fn new(shared: Arc<Shared>) -> Result<Self, Failure> {
        let (secret, cancelled) = (rand::random(), CancellationToken::new());
        let mut keys = shared.keys.lock();
        if keys.len() >= CONNECTIONS {
            let message = format!("the server already has {CONNECTIONS} connections");
            return Err(Failure::fatal("53300", message));
        }
        let pid = loop {
            let pid = rand::random_range(1..i32::MAX);
            if !keys.contains_key(&pid) {
                break pid;
            }
        };
        keys.insert(pid, (secret, cancelled.clone()));
        drop(keys);
        Ok(Self {
            shared,
            pid,
            secret,
            cancelled,
        })
    }

    /// Forgets a cancel request that has been acted on, or came when nothing ran.
    pub fn rearm(&mut self) {
        if self.cancelled.is_cancelled() {
            self.cancelled = CancellationToken::new();
            let entry = (self.secret, self.cancelled.clone());
            self.shared.keys.lock().insert(self.pid, entry);
        }
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        self.shared.keys.lock().remove(&self.pid);
    }
}
