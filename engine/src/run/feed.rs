//! A query whose rows go to the statement around it, which lives on until it has stored them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::{FutureExt, StreamExt, stream};
use trawl_resources::Outcome;
use trawl_scanner::File;

use super::execution::Batches;
use super::{Job, Life, Run};
use crate::error::from_panic;
use crate::{Error, ErrorKind, Result};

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
        let mut run = Run::start(self.clone(), job).await?;
        // No client is waited for, so it is never idle.
        self.record.deliver(0);
        self.record.resume();
        let (paths, (schema, files)) = (run.job.paths(), run.announce());
        let batches = stream::try_unfold(run, async |mut run| {
            let batch = run.next().await.map_err(|error| match error.kind() {
                ErrorKind::WrongGuess => {
                    run.attempt.close(Outcome::Failed(error.clone()));
                    error
                }
                _ => run.life.fail(error),
            })?;
            run.life.record.resume();
            Ok(batch.map(|batch| (batch, run)))
        });
        Ok(Feed {
            schema,
            batches: batches.fuse().boxed(),
            files,
            paths,
        })
    }

    /// Carries out a statement that leaves nothing behind when it fails, and does so again if a sample
    /// of a file gave it a wrong type.
    pub async fn storing<T, F: Future<Output = Result<T>>>(
        &self,
        statement: impl Fn() -> F,
    ) -> Result<T> {
        loop {
            match Box::pin(statement()).await {
                Err(error) if self.stops_guessing(&error) => self.record.forget_rows(),
                done => return done,
            }
        }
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
