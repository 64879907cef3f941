//! A query whose rows go to the statement around it, which lives on until it has stored them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::{FutureExt, StreamExt, stream};
use trawl_scanner::File;

use super::execution::Batches;
use super::{Job, Life, Run};
use crate::error::from_panic;
use crate::{Error, Result};

pub(crate) struct Feed {
    pub schema: SchemaRef,
    /// None of them empty.
    pub batches: Batches,
    /// Those that were bound.
    pub files: Vec<File>,
    /// What its relations name.
    pub paths: Vec<String>,
}

impl Life {
    /// Admits and plans `job`. The end of its rows is not the end of the statement.
    pub async fn feed(self: &Arc<Self>, job: Job) -> Result<Feed> {
        let (attempt, planned) = self.start(&job).await?;
        // No client is waited for, so it is never idle.
        self.record.deliver(0);
        self.record.resume();
        let paths = job.paths();
        let run = Run {
            life: self.clone(),
            job,
            attempt,
            execution: planned.execution,
            schema: planned.schema.clone(),
            delivered: false,
        };
        let batches = stream::try_unfold(run, async |mut run| {
            let batch = run.next().await.map_err(|error| run.life.fail(error))?;
            run.life.record.resume();
            Ok(batch.map(|batch| (batch, run)))
        });
        Ok(Feed {
            schema: planned.schema,
            batches: batches.fuse().boxed(),
            files: planned.files,
            paths,
        })
    }

    /// Does `work`, beside whatever attempt is running, unless the statement is stopped first.
    pub async fn unless_ended<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = self.query.handle().ended() => {
                outcome.into_result()?;
                Err(Error::bug("a statement finished before its work did"))
            }
            result = AssertUnwindSafe(work).catch_unwind() => result.map_err(from_panic)?,
        }
    }
}
