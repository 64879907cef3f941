//! What the fragments of one relation share in one attempt.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use trawl_resources::Resource;

use super::SplitQueue;
use crate::format::{OwnSplits, RelationIo};

/// Tells one scan node from another over the same relation.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeToken(Arc<()>);

/// Bound files with their footers, open handles, and the split queues with their reads in flight.
/// Closing it drops them all.
pub(crate) struct RelationResource {
    name: String,
    pub io: RelationIo,
    pub own: Option<Arc<dyn OwnSplits>>,
    executions: Mutex<Vec<Execution>>,
}

struct Execution {
    node: Weak<()>,
    joined: Vec<usize>,
    queue: Arc<SplitQueue>,
}

impl Resource for RelationResource {
    fn name(&self) -> String {
        self.name.clone()
    }
}

impl RelationResource {
    pub fn new(name: String, io: RelationIo, own: Option<Arc<dyn OwnSplits>>) -> Self {
        Self {
            name,
            io,
            own,
            executions: Mutex::default(),
        }
    }

    /// The queue that `partition` of `node` takes from. A partition that runs a second time starts a
    /// new execution, so it sees every split again.
    pub fn join<E>(
        &self,
        node: &NodeToken,
        partition: usize,
        new_queue: impl FnOnce() -> Result<SplitQueue, E>,
    ) -> Result<Arc<SplitQueue>, E> {
        let join_existing = |executions: &mut Vec<Execution>| {
            let open_to = |execution: &&mut Execution| {
                execution.node.as_ptr() == Arc::as_ptr(&node.0)
                    && !execution.joined.contains(&partition)
            };
            let execution = executions.iter_mut().find(open_to)?;
            execution.joined.push(partition);
            Some(execution.queue.clone())
        };
        if let Some(queue) = join_existing(&mut self.executions.lock()) {
            return Ok(queue);
        }
        let queue = Arc::new(new_queue()?);
        let mut executions = self.executions.lock();
        // Each round of a recursive query is a new node; those of past rounds are let go.
        let finished: Vec<_> = executions
            .extract_if(.., |execution| execution.node.strong_count() == 0)
            .collect();
        let joined = join_existing(&mut executions).unwrap_or_else(|| {
            executions.push(Execution {
                node: Arc::downgrade(&node.0),
                joined: vec![partition],
                queue: queue.clone(),
            });
            queue.clone()
        });
        drop(executions);
        drop(finished);
        Ok(joined)
    }
}
