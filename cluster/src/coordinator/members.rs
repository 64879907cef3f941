//! The workers that a coordinator's names lead to, and which of them answer.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::net::lookup_host;
use tokio::time::{sleep, timeout};
use trawl_engine::distributed::{Capacity, Node};
use trawl_options::redact_url;
use trawl_resources::{Error, LinkError, Result};
use url::Url;

use crate::Peers;
use crate::peers::{PLAIN, TLS, url_of};
use crate::protocol::{Greeting, Hello, PROTOCOL};

const DEFAULT_PORT: u16 = 32020;
/// How often names are resolved and workers greeted, and how long each may take.
const ROUND: Duration = Duration::from_secs(2);

/// A worker that can be given work.
#[derive(Clone)]
pub(super) struct Member {
    pub url: Url,
    pub capacity: Capacity,
}

pub(super) struct Members {
    peers: Peers,
    names: Vec<Url>,
    usable: Mutex<Arc<[Member]>>,
    /// What was last logged of each worker that is not.
    faults: Mutex<HashSet<(String, String)>>,
}

impl Members {
    /// Returns after the first round. Rounds go on for as long as it is held.
    pub async fn start(peers: Peers, names: &[String]) -> Result<Arc<Self>> {
        let members = Arc::new(Self {
            names: names
                .iter()
                .map(|name| parse(name))
                .collect::<Result<_>>()?,
            usable: Mutex::default(),
            faults: Mutex::default(),
            peers,
        });
        members.greet(None).await;
        (members.peers.runtime()).spawn(keep_greeting(Arc::downgrade(&members)));
        Ok(members)
    }

    /// As of the last round, in the order of their URLs.
    pub fn usable(&self) -> Arc<[Member]> {
        self.usable.lock().clone()
    }

    /// One round, now.
    pub async fn greet(&self, table: Option<&str>) -> Vec<Node> {
        let hello = Hello {
            table: table.map(str::to_owned),
        };
        let of_names = join_all(self.names.iter().map(|name| self.greet_name(name, &hello))).await;
        let mut answers: Vec<_> = of_names.into_iter().flatten().collect();
        answers.sort_by(|a, b| a.0.cmp(&b.0));

        let (mut nodes, mut usable, mut processes) = (Vec::new(), Vec::new(), Vec::new());
        for (url, answer) in answers {
            let fault = match &answer {
                Err(fault) => Some(fault.clone()),
                Ok(Greeting { protocol, .. }) if *protocol != PROTOCOL => Some(format!(
                    "it speaks protocol {protocol}, and this server {PROTOCOL}"
                )),
                // One process may have several addresses.
                Ok(greeting) if processes.contains(&greeting.process) => continue,
                Ok(greeting) => greeting
                    .is_draining
                    .then(|| "it is shutting down".to_owned()),
            };
            let greeting = answer.ok().filter(|it| it.protocol == PROTOCOL);
            processes.extend(greeting.iter().map(|it| it.process));
            let capacity = greeting.as_ref().map(|it| it.capacity);
            let member = |capacity| Member {
                url: url.clone(),
                capacity,
            };
            usable.extend(capacity.filter(|_| fault.is_none()).map(member));
            let (url, rows) = (url.into(), greeting.and_then(|it| Some(it.rows?.0)));
            nodes.push(Node {
                url,
                fault,
                capacity,
                rows,
            });
        }
        *self.usable.lock() = usable.into();
        self.log_new_faults(&nodes);
        nodes
    }

    async fn greet_name(&self, name: &Url, hello: &Hello) -> Vec<(Url, Result<Greeting, String>)> {
        let host = name.host_str().unwrap_or_default();
        let resolving = lookup_host(format!("{host}:{}", name.port().unwrap_or(DEFAULT_PORT)));
        let addresses = match timeout(ROUND, resolving).await {
            Ok(Ok(addresses)) => addresses,
            Ok(Err(error)) => return vec![(name.clone(), Err(error.to_string()))],
            Err(_) => {
                return vec![(
                    name.clone(),
                    Err("its name takes too long to resolve".into()),
                )];
            }
        };
        let greet = |url: Url| async move {
            let answer = match timeout(ROUND, self.peers.call(&url, hello)).await {
                Ok(Ok(greeting)) => Ok(greeting),
                Ok(Err(LinkError::Refused(error) | LinkError::Transport(error))) => {
                    Err(error.to_string())
                }
                Err(_) => Err(format!("it did not answer in {ROUND:?}")),
            };
            (url, answer)
        };
        let urls: HashSet<_> = addresses
            .map(|it| url_of(name.scheme(), it, host))
            .collect();
        join_all(urls.into_iter().map(greet)).await
    }

    fn log_new_faults(&self, nodes: &[Node]) {
        let faults = nodes
            .iter()
            .filter_map(|it| Some((it.url.clone(), it.fault.clone()?)));
        let faults: HashSet<_> = faults.collect();
        let before = std::mem::replace(&mut *self.faults.lock(), faults.clone());
        for (worker, fault) in faults.difference(&before) {
            tracing::warn!("worker {worker} is given no work: {fault}");
        }
    }
}

async fn keep_greeting(members: Weak<Members>) {
    loop {
        sleep(ROUND).await;
        let Some(members) = members.upgrade() else {
            return;
        };
        members.greet(None).await;
    }
}

fn parse(name: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        let has_more = !url.username().is_empty()
            || url.password().or(url.query()).or(url.fragment()).is_some()
            || !matches!(url.path(), "" | "/");
        [PLAIN, TLS].contains(&url.scheme()) && url.has_host() && !has_more
    };
    Url::parse(name).ok().filter(is_plain).ok_or_else(|| {
        let name = redact_url(name);
        Error::invalid(format!(
            "a worker is {PLAIN}://HOST:PORT or {TLS}://HOST:PORT, and '{name}' is neither"
        ))
    })
}
