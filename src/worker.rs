//! `trawl worker`.

use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use trawl_cluster::{Peers, Worker};
use trawl_engine::Engine;
use trawl_server::{Server, Token};

use crate::args::{DaemonArgs, EngineArgs, WorkerArgs};
use crate::failure::{Failure, Result, tell};
use crate::supervisor::Supervisor;

const TOKEN: &str = "TRAWL_CLUSTER_TOKEN";

pub fn run(args: WorkerArgs, engine_args: EngineArgs) -> Result<()> {
    Supervisor::serve(|[compute, _], drain| work(args, engine_args, compute, drain))
}

async fn work(
    args: WorkerArgs,
    engine_args: EngineArgs,
    compute: Handle,
    drain: CancellationToken,
) -> Result<()> {
    if !engine_args.settings()?.is_empty() {
        return Err(Failure::usage(
            "a worker takes no --set: each query brings its server's settings",
        ));
    }
    let peers = peers(&args.daemon)?;
    let bound = async { Server::bind_worker(&args.listen, args.daemon.tls()?).await };
    let server = bound.await.map_err(Failure::usage)?;
    let engine = Engine::new(engine_args.config()).map_err(Failure::usage)?;
    let worker = Worker::start(engine, peers, compute);
    tell("listening", &server.url());

    let stopping = async {
        drain.cancelled().await;
        tell("draining", "new queries are refused");
        // A server retries elsewhere whatever is still running then.
        let _ = timeout(args.daemon.drain_timeout, worker.drain()).await;
    };
    tokio::select! {
        served = worker.serve(server) => Ok(served?),
        () = stopping => Ok(()),
    }
}

/// How this process calls workers.
pub fn peers(args: &DaemonArgs) -> Result<Peers> {
    let text = std::env::var_os(TOKEN).ok_or_else(|| {
        Failure::usage(format!(
            "set {TOKEN} to the same secret for a server and all its workers"
        ))
    })?;
    let token = Token::new(&text.to_string_lossy());
    let token = token.map_err(|error| Failure::usage(error.context(TOKEN)))?;
    Peers::new(token, args.tls_ca.as_deref()).map_err(Failure::usage)
}
