//! Real gates behind a network that treats each call as it is told, under the eyes of [`Rules`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use trawl_resources::{
    Attempt, AttemptKey, Close, Dispatcher, Error, ErrorKind, FragmentId, Gate, Link, LinkError,
    Live, Registry, Resource, Result, Ticket, Token,
};

use super::rules::{Place, Rules};
use super::{DAY, millis, secs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Token,
    Send,
    Fetch,
    Beat,
    Close,
}

/// What becomes of a call.
#[derive(Clone, Debug, Default)]
pub struct Fate {
    /// For each copy that arrives: its delay, and that of its answer unless that is lost.
    pub copies: Vec<(Duration, Option<Duration>)>,
    /// When the connection breaks, if no answer has come by then.
    pub breaks_after: Option<Duration>,
}

impl Fate {
    pub fn prompt() -> Self {
        Self::delayed(Duration::ZERO, Duration::ZERO)
    }

    pub fn delayed(there: Duration, back: Duration) -> Self {
        Self {
            copies: vec![(there, Some(back))],
            breaks_after: None,
        }
    }

    pub fn lost() -> Self {
        Self::default()
    }

    pub fn refused() -> Self {
        Self {
            copies: Vec::new(),
            breaks_after: Some(Duration::ZERO),
        }
    }
}

pub struct Network {
    pub rules: Mutex<Rules>,
    /// Every call, to which worker, and when.
    pub calls: Mutex<Vec<(Call, usize, Duration)>>,
    began: Instant,
    fate: Mutex<Box<dyn FnMut(Call, usize) -> Fate + Send>>,
    /// For each worker, every process that it has been.
    workers: Vec<Mutex<Vec<Process>>>,
}

struct Process {
    gate: Gate<Fragments>,
    registry: Registry,
    origin: Instant,
    thaws_at: Instant,
    sweeper: JoinHandle<()>,
}

/// An attempt's state on a worker: the fragments that it has admitted.
struct Fragments {
    admitted: Mutex<BTreeSet<FragmentId>>,
    network: Arc<Network>,
    place: Place,
}

impl Resource for Fragments {
    fn close(&self) {
        self.network.rules.lock().released(self.place);
    }
}

#[derive(Clone)]
pub struct Wire {
    network: Arc<Network>,
    worker: usize,
    name: String,
}

impl Network {
    /// Each worker's clock begins by showing its uptime.
    pub fn new(
        uptimes: &[Duration],
        fate: impl FnMut(Call, usize) -> Fate + Send + 'static,
    ) -> Arc<Self> {
        let workers = uptimes
            .iter()
            .map(|&it| Mutex::new(vec![Process::start(it)]));
        Arc::new(Self {
            rules: Mutex::default(),
            calls: Mutex::default(),
            began: Instant::now(),
            fate: Mutex::new(Box::new(fate)),
            workers: workers.collect(),
        })
    }

    pub fn wire(self: &Arc<Self>, worker: usize) -> Wire {
        Wire {
            network: self.clone(),
            worker,
            name: format!("w{worker}"),
        }
    }

    pub fn dispatcher(
        self: &Arc<Self>,
        attempt: &Attempt,
        deadline: Option<Instant>,
        call_timeout: Option<Duration>,
    ) -> Arc<Dispatcher<Wire>> {
        self.rules.lock().began(attempt, deadline, call_timeout);
        let links = (0..self.workers.len()).map(|it| self.wire(it)).collect();
        Dispatcher::new(attempt, deadline, call_timeout, links, Handle::current())
    }

    /// The old process gets no more messages, and must end up as clean as any other.
    pub fn restart(&self, worker: usize, uptime: Duration) {
        self.workers[worker].lock().push(Process::start(uptime));
    }

    /// Its messages queue up, and nothing sweeps it until a moment after they have been handled.
    pub fn freeze(&self, worker: usize, time: Duration) {
        let mut processes = self.workers[worker].lock();
        let process = processes.last_mut().unwrap();
        process.thaws_at = process.thaws_at.max(Instant::now() + time);
        let (gate, sweeps_at) = (process.gate.clone(), process.thaws_at + millis(1));
        self.rules.lock().frozen(gate.process(), sweeps_at);
        process.sweeper.abort();
        process.sweeper = tokio::spawn(async move {
            sleep_until(sweeps_at).await;
            gate.run().await;
        });
    }

    pub fn registry(&self, worker: usize) -> Registry {
        let processes = self.workers[worker].lock();
        processes.last().unwrap().registry.clone()
    }

    /// Lets every message arrive and every token expire. No rule may have been broken, and nothing
    /// may be left.
    pub async fn settle(&self) {
        sleep(2 * DAY).await;
        for worker in &self.workers {
            for process in worker.lock().iter() {
                assert_eq!(process.registry.live(), Live::default());
                assert_eq!(process.gate.markers(), 0, "a marker is left");
                assert!(!process.sweeper.is_finished(), "a sweeper has died");
                process.sweeper.abort();
            }
        }
        sleep(secs(1)).await;
        self.rules.lock().assert_kept();
        let tasks = Handle::current().metrics().num_alive_tasks();
        assert_eq!(tasks, 0, "a task is left");
    }

    /// The worker's gate and what its clock shows, once it runs.
    async fn reach(&self, worker: usize) -> (Gate<Fragments>, Duration) {
        loop {
            let thaws_at = {
                let processes = self.workers[worker].lock();
                let process = processes.last().unwrap();
                if process.thaws_at <= Instant::now() {
                    return (process.gate.clone(), process.origin.elapsed());
                }
                process.thaws_at
            };
            sleep_until(thaws_at).await;
        }
    }
}

impl Process {
    fn start(uptime: Duration) -> Self {
        let (registry, origin) = (Registry::default(), Instant::now() - uptime);
        let gate = Gate::with_origin(registry.clone(), origin);
        Self {
            gate: gate.clone(),
            registry,
            origin,
            thaws_at: Instant::now(),
            sweeper: tokio::spawn(async move { gate.run().await }),
        }
    }
}

impl Wire {
    pub fn send(&self, ticket: Ticket) -> impl Future<Output = Result<(), LinkError>> + use<> {
        self.network.rules.lock().sent(self.worker, &ticket);
        self.call(Call::Send, move |network, gate, clock| {
            let place = (gate.process(), ticket.key);
            let admitted = gate.admit(&ticket, |attempt| {
                network.rules.lock().opened(place, attempt);
                Fragments {
                    admitted: Mutex::default(),
                    network: network.clone(),
                    place,
                }
            });
            let admit = |(_, state): (_, trawl_resources::Usage<Fragments>)| {
                state.admitted.lock().insert(ticket.fragment);
            };
            let answer = admitted.map(admit);
            network.rules.lock().judged(place, &ticket, clock, &answer);
            answer
        })
    }

    /// Starts a fragment, which holds the state for `work` or until its attempt ends.
    pub async fn fetch(
        &self,
        key: AttemptKey,
        fragment: FragmentId,
        work: Duration,
    ) -> Result<(), LinkError> {
        self.call(Call::Fetch, move |network, gate, _| {
            let (attempt, state) = gate.join(key)?;
            let is_known = state.admitted.lock().contains(&fragment);
            (network.rules.lock()).require(is_known, "the state is kept between fragments");
            tokio::spawn(async move {
                timeout(work, attempt.ended()).await.ok();
                drop(state);
            });
            Ok(())
        })
        .await
    }

    /// The copies go on their way at once, and arrive whether or not the caller still waits.
    fn call<T, H>(
        &self,
        call: Call,
        handle: H,
    ) -> impl Future<Output = Result<T, LinkError>> + use<T, H>
    where
        T: Send + 'static,
        H: Fn(&Arc<Network>, &Gate<Fragments>, Duration) -> Result<T> + Clone + Send + 'static,
    {
        let (network, worker) = (&self.network, self.worker);
        (network.calls.lock()).push((call, worker, network.began.elapsed()));
        let fate = network.fate.lock()(call, worker);
        let (sender, mut answers) = mpsc::unbounded_channel();
        for (there, back) in fate.copies {
            let (network, sender, handle) = (network.clone(), sender.clone(), handle.clone());
            tokio::spawn(async move {
                pass(there).await;
                let (gate, clock) = network.reach(worker).await;
                let answer = handle(&network, &gate, clock);
                if let Some(back) = back {
                    pass(back).await;
                    sender.send(answer).ok();
                }
            });
        }
        async move {
            let _keeps_waiting = sender;
            match timeout(fate.breaks_after.unwrap_or(DAY), answers.recv()).await {
                Ok(answer) => answer.unwrap().map_err(LinkError::Refused),
                Err(_) => {
                    let error = Error::new(ErrorKind::Unavailable, "the connection broke");
                    Err(LinkError::Transport(error))
                }
            }
        }
    }
}

impl Link for Wire {
    fn name(&self) -> &str {
        &self.name
    }

    async fn token(&self, validity: Duration) -> Result<Token, LinkError> {
        self.call(Call::Token, move |_, gate, _| Ok(gate.issue(validity)))
            .await
    }

    async fn beat(&self, key: AttemptKey) -> Result<(), LinkError> {
        self.network.rules.lock().beating(self.worker, key);
        self.call(Call::Beat, move |network, gate, _| {
            let answer = gate.beat(key);
            network.rules.lock().beaten((gate.process(), key), &answer);
            answer
        })
        .await?;
        self.network.rules.lock().answered(self.worker, key);
        Ok(())
    }

    async fn close(&self, close: Close) -> Result<(), LinkError> {
        self.network.rules.lock().closing(self.worker, &close);
        self.call(Call::Close, move |network, gate, _| {
            let answer = gate.close(&close);
            let place = (gate.process(), close.key);
            network.rules.lock().closed(place, &close, &answer);
            answer
        })
        .await
    }
}

async fn pass(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}
