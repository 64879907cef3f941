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
        // Held while the queue is made: that counts the scan in the query's progress and against its
        // limit, so two partitions must not both make one.
        let mut executions = self.executions.lock();
        let open_to = |execution: &&mut Execution| {
            execution.node.as_ptr() == Arc::as_ptr(&node.0)
                && !execution.joined.contains(&partition)
        };
        if let Some(execution) = executions.iter_mut().find(open_to) {
            execution.joined.push(partition);
            return Ok(execution.queue.clone());
        }
        let queue = Arc::new(new_queue()?);
        // Each round of a recursive query is a new node; those of past rounds are let go.
        let finished: Vec<_> = executions
            .extract_if(.., |execution| execution.node.strong_count() == 0)
            .collect();
        executions.push(Execution {
            node: Arc::downgrade(&node.0),
            joined: vec![partition],
            queue: queue.clone(),
        });
        drop(executions);
        drop(finished);
        Ok(queue)
    }
}
