//! A worker: admits the fragments that coordinators send, and runs them as their rows are fetched.

mod hosted;
mod service;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use arrow_flight::FlightData;
use arrow_flight::flight_service_server::FlightServiceServer;
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use trawl_engine::Engine;
use trawl_engine::distributed::{Host, from_panic};
use trawl_resources::{Attempt, Error, ErrorKind, Gate, Outcome, Result, Token};
use trawl_scanner::format::WireBatch;
use trawl_server::Server;

use self::hosted::Hosted;
use crate::protocol::{
    AskToken, Beat, Dispatch, Dispatched, End, Fetch, Greeting, Hello, PROTOCOL, Report,
};
use crate::{Peers, exchange};

/// A fragment names its splits, and may name very many.
const DISPATCH_BYTES: usize = 1 << 30;
const DRAIN_CHECK: Duration = Duration::from_millis(50);

/// Clones share everything.
#[derive(Clone)]
pub struct Worker(Arc<Shared>);

struct Shared {
    engine: Engine,
    gate: Gate<Hosted>,
    peers: Peers,
    compute: Handle,
    is_draining: AtomicBool,
    _upkeep: AbortOnDropHandle<()>,
}

impl Worker {
    /// Fragments run on `compute`. Calls, timeouts and heartbeats run on the runtime of `peers`, which
    /// must be another if they are to be prompt.
    pub fn start(engine: Engine, peers: Peers, compute: Handle) -> Self {
        let gate = Gate::new(engine.registry().clone());
        let kept = gate.clone();
        let upkeep = peers.runtime().spawn(async move { kept.run().await });
        Self(Arc::new(Shared {
            _upkeep: AbortOnDropHandle::new(upkeep),
            is_draining: AtomicBool::new(false),
            engine,
            gate,
            peers,
            compute,
        }))
    }

    /// Answers on `server` for as long as it is polled.
    pub async fn serve(&self, server: Server) -> Result<()> {
        let (worker, flight) = (self.clone(), FlightServiceServer::new(self.clone()));
        let flight = flight.max_decoding_message_size(DISPATCH_BYTES);
        let guarded = InterceptedService::new(flight, move |request| worker.authenticate(request));
        server
            .run_routes(Routes::new(guarded), std::future::pending())
            .await
    }

    /// Takes no new attempts, and resolves when it holds none.
    pub async fn drain(&self) {
        self.0.is_draining.store(true, SeqCst);
        while self.0.engine.live().attempts > 0 {
            sleep(DRAIN_CHECK).await;
        }
    }

    fn hello(&self, hello: Hello) -> Greeting {
        let rows = hello
            .table
            .and_then(|it| self.0.engine.process_rows(&it).ok());
        Greeting {
            protocol: PROTOCOL,
            process: Some(self.0.gate.process()),
            is_draining: self.0.is_draining.load(SeqCst),
            capacity: self.0.engine.capacity(),
            rows: rows.map(WireBatch),
        }
    }

    fn token(&self, ask: AskToken) -> Result<Token> {
        let refusal = match ask.protocol {
            PROTOCOL if self.0.is_draining.load(SeqCst) => "the worker is shutting down".to_owned(),
            PROTOCOL => return Ok(self.0.gate.issue(ask.validity)),
            other => format!("the worker speaks protocol {PROTOCOL}, not {other}"),
        };
        Err(Error::new(ErrorKind::Dispatch, refusal))
    }

    async fn dispatch(&self, Dispatch { ticket, fragment }: Dispatch) -> Result<Dispatched> {
        let hosting = self.0.engine.hosting(fragment.settings.clone())?;
        let (attempt, hosted) = self.0.gate.admit(&ticket, |attempt| {
            let host = hosting(attempt);
            self.watch_forecast(&host, ticket.timeout);
            Hosted::new(host)
        })?;
        let (engine, peers) = (self.0.engine.clone(), self.0.peers.clone());
        let taking = async move { hosted.take(fragment, &engine, &peers).await };
        let task = AbortOnDropHandle::new(self.0.compute.spawn(during(attempt, taking)));
        task.await.map_err(|_| stopped())?
    }

    /// Ends the attempt once its scans here cannot finish in time.
    fn watch_forecast(&self, host: &Host, timeout: Option<Duration>) {
        let Some(deadline) = timeout.and_then(|it| Instant::now().checked_add(it)) else {
            return;
        };
        let (attempt, forecaster) = (host.scan.attempt.clone(), host.forecaster.clone());
        self.0.peers.runtime().spawn(async move {
            tokio::select! {
                _ = attempt.ended() => {}
                overrun = forecaster.overrun(deadline) => attempt.close(Outcome::Failed(overrun.into())),
            }
        });
    }

    fn beat(&self, Beat { key }: Beat) -> Result<Report> {
        self.0.gate.beat(key)?;
        Ok(self
            .0
            .gate
            .join(key)
            .map(|(_, hosted)| hosted.report(false))
            .unwrap_or_default())
    }

    fn end(
        &self,
        End {
            close,
            wants_metrics,
        }: End,
    ) -> Result<Report> {
        let report = self
            .0
            .gate
            .join(close.key)
            .map(|(_, hosted)| hosted.report(wants_metrics));
        self.0.gate.close(&close)?;
        Ok(report.unwrap_or_default())
    }

    /// The rows are computed in a task, one message ahead. It ends with the attempt or with the call,
    /// even if the caller has stopped reading; only its own word makes the rows complete.
    fn fetch(&self, fetch: Fetch) -> Result<impl Stream<Item = Result<FlightData>> + use<>> {
        let (attempt, hosted) = self.0.gate.join(fetch.key)?;
        let (sender, mut receiver) = mpsc::channel(1);
        let sending = async move {
            let (schema, batches) = hosted.rows(&fetch)?;
            let mut messages = exchange::messages(schema, batches);
            while let Some(message) = messages.next().await {
                sender.send(message?).await.map_err(|_| stopped())?;
            }
            Ok(())
        };
        let task = AbortOnDropHandle::new(self.0.compute.spawn(during(attempt, sending)));
        let ending = stream::once(task)
            .filter_map(async |ended| ended.unwrap_or_else(|_| Err(stopped())).err().map(Err));
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context))
            .map(Ok)
            .chain(ending))
    }
}

/// Does `work` unless the attempt closes first. A panic fails only the work.
async fn during<T>(attempt: Attempt, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        outcome = attempt.ended() => Err(outcome.into_result().err().unwrap_or_else(stopped)),
        result = AssertUnwindSafe(work).catch_unwind() => result.map_err(from_panic)?,
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Dispatch, "a fragment was stopped before its end")
}
