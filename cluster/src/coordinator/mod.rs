//! Decides whether a query goes to the workers, and plans it for those that answer.

mod head;
mod link;
mod members;
mod run;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use trawl_engine::distributed::{Distributed, Executor, Node, Offer, from_datafusion};
use trawl_resources::{Error, Result};

use self::members::Members;
use self::run::Run;
use crate::{Peers, plan};

/// An engine's [`Executor`] that runs large queries on workers.
pub struct Coordinator {
    peers: Peers,
    members: Arc<Members>,
    shared_paths: Vec<PathBuf>,
}

impl Coordinator {
    /// Greets `workers` once, and from then on every two seconds; none need answer yet. Every worker
    /// sees the folders `shared_paths` where this process does.
    pub async fn start(peers: Peers, workers: &[String], shared_paths: &[PathBuf]) -> Result<Self> {
        let resolved = |path: &PathBuf| {
            let failed =
                |error| Error::invalid(format!("the shared path '{}': {error}", path.display()));
            path.canonicalize().map_err(failed)
        };
        Ok(Self {
            shared_paths: shared_paths.iter().map(resolved).collect::<Result<_>>()?,
            members: Members::start(peers.clone(), workers).await?,
            peers,
        })
    }

    /// Whether some scan is large, and workers can read the files of all.
    fn is_worth_it(&self, offer: &Offer<'_>) -> Result<bool> {
        let min_bytes = offer.host.settings.min_cluster_bytes();
        let is_shared = |path: &Path| self.shared_paths.iter().any(|it| path.starts_with(it));
        let (mut has_large, mut certain_bytes) = (false, 0u64);
        for scan in plan::scans(offer.local).map_err(from_datafusion)? {
            if !scan.can_travel(&is_shared)? {
                return Ok(false);
            }
            has_large = has_large || plan::is_large(&scan, min_bytes).map_err(from_datafusion)?;
            if offer.host.settings.max_scan_bytes().is_some() && !scan.may_read_less() {
                certain_bytes = certain_bytes.saturating_add(plan::stored_bytes(&scan.loads()?));
            }
        }
        // No one worker would see that the whole is too much until much of it was read.
        if has_large {
            offer.host.scan.meter.check(certain_bytes)?;
        }
        Ok(has_large)
    }
}

#[async_trait]
impl Executor for Coordinator {
    async fn distribute(&self, offer: Offer<'_>) -> Result<Option<Arc<dyn Distributed>>> {
        if !self.is_worth_it(&offer)? {
            return Ok(None);
        }
        // The attempt before may have lost a worker that the last round still found.
        if offer.host.scan.attempt.key().attempt > 0 || self.members.usable().is_empty() {
            self.members.greet(None).await;
        }
        let workers = self.members.usable();
        if workers.is_empty() {
            let warning =
                "no worker can be used, so the server runs this query itself; see system.workers";
            offer.query.warn(warning.to_owned());
            return Ok(None);
        }
        let run = Run::plan(offer, &self.peers, &workers).await;
        Ok(run.map_err(from_datafusion)?.map(|run| Arc::new(run) as _))
    }

    async fn nodes(&self, table: Option<&str>) -> Vec<Node> {
        self.members.greet(table).await
    }
}
