//! `trawl serve`.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{OptionFuture, try_join};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use trawl_cluster::Coordinator;
use trawl_engine::{Config, Engine, Grant};
use trawl_server::{Exposure, Monitor, PostgresServer, Server, Service, Token};

use crate::args::{EngineArgs, ServeArgs};
use crate::demote;
use crate::failure::{Failure, Result, tell};
use crate::supervisor::Supervisor;

/// How long clients have to take their last rows, or the news that their query was cancelled.
const FAREWELL: Duration = Duration::from_secs(2);

pub fn run(args: ServeArgs, engine_args: EngineArgs) -> Result<()> {
    Supervisor::serve(|runtimes, drain| serve(args, engine_args, runtimes, drain))
}

async fn serve(
    args: ServeArgs,
    engine_args: EngineArgs,
    [workers, long_tasks]: [Handle; 2],
    drain: CancellationToken,
) -> Result<()> {
    let (server, postgres, monitor) = bind(&args).await.map_err(Failure::usage)?;
    let engine = Engine::new(Config {
        running_queries: args.running_queries.map(usize::from),
        queued_queries: args.queued_queries,
        executor: coordinator(&args).await?.map(|it| Arc::new(it) as _),
        ..engine_args.config()
    })
    .map_err(Failure::usage)?;
    demote::long_tasks_to(long_tasks, engine.clone())?;
    let token = token(&engine)?;
    let grant = Grant::prefixes(&args.allow, &[engine.home().path().to_owned()])
        .map_err(|error| Failure::usage(error.context("--allow")))?;
    let session = engine_args.configure(engine.server_session(grant))?;
    if args.allow.is_empty() {
        tell(
            "warning",
            "no --allow prefix is given, so clients can read no bare paths",
        );
    }
    if let Some(monitor) = &monitor {
        tell("monitoring", &monitor.url());
    }
    if let Some(postgres) = &postgres {
        tell("postgres", &postgres.url());
    }
    tell("listening", &server.url());

    let drained = CancellationToken::new();
    let postgres = OptionFuture::from(postgres.map(|it| {
        let (session, token) = (session.clone(), token.clone());
        it.run(
            engine.clone(),
            session,
            token,
            workers.clone(),
            drained.clone(),
        )
    }));
    let service = Service::new(engine.clone(), session, token, workers);
    let monitoring = OptionFuture::from(monitor.map(|it| it.run(engine.clone(), drain.clone())));
    let stopping = async {
        drain.cancelled().await;
        engine.stop_admitting();
        tell("draining", "new queries are refused");
        if timeout(args.daemon.drain_timeout, engine.idle())
            .await
            .is_err()
        {
            engine.cancel_all("the server is shutting down");
        }
        drained.cancel();
        sleep(FAREWELL).await;
    };
    let serving = try_join(server.run(service, drained.cancelled()), postgres.map(Ok));
    tokio::select! {
        served = serving => Ok(served.map(drop)?),
        Some(monitored) = monitoring => Ok(monitored?),
        () = stopping => Ok(()),
    }
}

async fn bind(
    args: &ServeArgs,
) -> trawl_engine::Result<(Server, Option<PostgresServer>, Option<Monitor>)> {
    let exposure = match args.insecure {
        true => Exposure::Insecure,
        false => Exposure::Loopback,
    };
    let server = Server::bind(&args.listen, exposure, args.daemon.tls()?).await?;
    let postgres = match &args.pg_listen {
        Some(address) => Some(PostgresServer::bind(address, exposure, args.daemon.tls()?).await?),
        None => None,
    };
    let monitor = match &args.http_listen {
        Some(address) => Some(Monitor::bind(address, exposure).await?),
        None => None,
    };
    Ok((server, postgres, monitor))
}

async fn coordinator(args: &ServeArgs) -> Result<Option<Coordinator>> {
    if args.worker.is_empty() {
        return Ok(None);
    }
    let peers = crate::worker::peers(&args.daemon)?;
    let coordinator = Coordinator::start(peers, &args.worker, &args.shared_path).await;
    Ok(Some(coordinator.map_err(Failure::usage)?))
}

fn token(engine: &Engine) -> Result<Token> {
    if let Some(text) = std::env::var_os("TRAWL_TOKEN") {
        return Token::new(&text.to_string_lossy())
            .map_err(|error| Failure::usage(error.context("TRAWL_TOKEN")));
    }
    let path = engine.home().create()?.join("token");
    let token = Token::kept_at(&path)?;
    tell("token file", &path.to_string_lossy());
    Ok(token)
}
