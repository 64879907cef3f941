//! A query's life: one deadline, one or more attempts, and one way to end.

mod execution;
mod feed;
mod foreign;
mod host;
mod interrupt;
mod job;
mod join_keys;
mod memory;
mod rank;
pub(crate) mod report;
mod rows;
mod shared;
mod sort;
mod spill;
mod step;
mod watch;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{FutureExt, StreamExt};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use trawl_options::Settings;
use trawl_resources::{Attempt, Outcome, Query};
use trawl_scanner::File;

pub(crate) use self::feed::Feed;
pub(crate) use self::foreign::foreign;
pub use self::host::Host;
use self::job::Planned;
pub(crate) use self::job::{Job, describe};
pub use self::rows::Rows;
use crate::activity::{Record, cancelled};
use crate::context::Context;
use crate::error::from_panic;
use crate::{Engine, Error, ErrorKind, Result, User};

/// A file that is replaced this often in a row is being rewritten faster than it can be read, and a
/// cluster that loses a worker this often is not fit to run the query.
const MAX_ATTEMPTS: u32 = 4;

/// The columns that a query would have. It is planned, and ends without running.
pub(crate) async fn schema(life: Life, job: Job) -> Result<SchemaRef> {
    let (_, planned) = life.start(&job).await?;
    life.end(Outcome::Finished).map(|()| planned.schema)
}

/// Admits a query, and plans the first attempt at it. If that guessed at types, it also waits for the
/// first rows: until then another attempt may still change the columns.
pub(crate) async fn query(life: Life, job: Job) -> Result<Rows> {
    let mut run = Run::start(Arc::new(life), job).await?;
    run.life.record.deliver(0);
    let first = match run.planned.is_guessed {
        true => Some(run.next().await.map_err(|error| run.life.fail(error))?),
        false => None,
    };
    run.life.record.deliver(0);
    let (schema, files) = run.announce();
    let (id, memory) = (run.life.record.id, run.life.record.memory.clone());
    let warnings = run.job.context.take_warnings();
    let batches = futures::stream::try_unfold((run, first), async |(mut run, first)| {
        let batch = match first {
            Some(first) => first,
            None => run.next().await.map_err(|error| run.life.fail(error))?,
        };
        if batch.is_none() {
            run.life.end(Outcome::Finished)?;
        }
        Ok(batch.map(|batch| (batch, (run, None))))
    });
    Ok(Rows {
        batches: batches.boxed().fuse(),
        schema,
        id,
        files,
        warnings,
        memory,
    })
}

/// Owns a query. Dropping it ends the query, as cancelled if nothing else has.
pub(crate) struct Life {
    query: Query,
    pub record: Arc<Record>,
    /// Ends the query when its time is up, even if nobody is polling it.
    timer: Option<JoinHandle<()>>,
    /// Cleared once a sample of a file has given a wrong type.
    may_guess: AtomicBool,
}

impl Life {
    pub fn begin(engine: &Engine, user: &User, sql: Arc<str>, settings: &Settings) -> Self {
        let shared = &engine.0;
        let deadline = settings.timeout().map(|timeout| Instant::now() + timeout);
        let query = shared.registry.begin(deadline.map(Instant::into_std));
        let memory = shared.share(settings);
        let record = Record::begin(
            &shared.activity,
            &query,
            user.clone(),
            sql,
            memory,
            settings.timeout(),
        );
        let timer = watch::spawn(&record, settings.idle_timeout());
        Self {
            query,
            record,
            timer,
            may_guess: AtomicBool::new(true),
        }
    }

    /// Does the work of a statement that is not a query, unless it is stopped first.
    pub async fn within<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        during(&self.query.next_attempt()?, work).await
    }

    /// Ends such a statement.
    pub fn answer(self, result: Result<Option<RecordBatch>>, context: &Context) -> Result<Rows> {
        if let Ok(batch) = &result {
            self.record
                .deliver(batch.as_ref().map_or(0, RecordBatch::num_rows));
        }
        self.conclude(result, context)
    }

    /// Ends a statement whose rows have been counted. Work that was done is reported as done, however late.
    pub fn conclude(&self, result: Result<Option<RecordBatch>>, context: &Context) -> Result<Rows> {
        let batch = result.inspect_err(|error| self.record.end(Outcome::Failed(error.clone())))?;
        self.record.end(Outcome::Finished);
        Ok(Rows::ready(batch, context))
    }

    /// Ends the query, and returns how it ended: an earlier failure stands.
    fn end(&self, outcome: Outcome) -> Result<()> {
        self.record.end(outcome.clone());
        self.query
            .handle()
            .outcome()
            .unwrap_or(outcome)
            .into_result()
    }

    fn fail(&self, error: Error) -> Error {
        self.end(Outcome::Failed(error.clone()))
            .err()
            .unwrap_or(error)
    }

    fn may_guess(&self) -> bool {
        self.may_guess.load(Ordering::Acquire)
    }

    /// Whether `error` is the first wrong guess, which is then the last.
    fn stops_guessing(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::WrongGuess && self.may_guess.swap(false, Ordering::AcqRel)
    }

    async fn start(&self, job: &Job) -> Result<(Attempt, Planned)> {
        let planned = async {
            // One that starts again after a wrong guess has its place.
            if let Some(lane) = job.lane().filter(|_| self.may_guess()) {
                self.record.admit(lane).await?;
            }
            self.plan(job).await
        };
        planned.await.map_err(|error| self.fail(error))
    }

    /// Begins attempts until one is planned and published.
    async fn plan(&self, job: &Job) -> Result<(Attempt, Planned)> {
        loop {
            let attempt = self.query.next_attempt()?;
            match during(&attempt, job.plan(&attempt, self.may_guess())).await {
                Ok(planned) => {
                    attempt.publish(planned.execution.clone());
                    return Ok((attempt, planned));
                }
                Err(error) => close_for_retry(&attempt, error)?,
            }
        }
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.record.end(cancelled("its client has gone"));
        if let Some(timer) = &self.timer {
            timer.abort();
        }
    }
}

/// Does `work` unless the attempt closes first. A panic fails only this attempt.
async fn during<T>(attempt: &Attempt, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        outcome = attempt.ended() => {
            outcome.into_result()?;
            Err(Error::bug("an attempt finished before its work did"))
        }
        result = AssertUnwindSafe(work).catch_unwind() => result.map_err(from_panic)?,
    }
}

fn is_retryable(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::FileChanged | ErrorKind::Dispatch)
}

/// Closes `attempt` if another could succeed where it failed; otherwise returns the failure.
fn close_for_retry(attempt: &Attempt, error: Error) -> Result<()> {
    if !is_retryable(&error) {
        return Err(error);
    }
    if attempt.key().attempt + 1 >= MAX_ATTEMPTS {
        return Err(error.context(format_args!("gave up after {MAX_ATTEMPTS} attempts")));
    }
    attempt.close(Outcome::Failed(error));
    Ok(())
}

struct Run {
    life: Arc<Life>,
    job: Job,
    attempt: Attempt,
    planned: Planned,
    /// Whether the client has been told the columns.
    is_announced: bool,
    delivered: bool,
}

impl Run {
    async fn start(life: Arc<Life>, job: Job) -> Result<Self> {
        let (attempt, planned) = life.start(&job).await?;
        Ok(Self {
            life,
            job,
            attempt,
            planned,
            is_announced: false,
            delivered: false,
        })
    }

    /// The columns, which no later attempt may change, and the files.
    fn announce(&mut self) -> (SchemaRef, Vec<File>) {
        self.is_announced = true;
        let files = std::mem::take(&mut self.planned.files);
        (self.planned.schema.clone(), files)
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.life.record.resume();
        loop {
            self.attempt.start();
            match during(&self.attempt, self.planned.execution.next()).await {
                Ok(Some(batch)) if batch.num_rows() == 0 => {}
                Ok(Some(batch)) => {
                    self.delivered = true;
                    self.life.record.deliver(batch.num_rows());
                    return Ok(Some(batch));
                }
                Ok(None) => return Ok(None),
                Err(error) => self.retry(error).await?,
            }
        }
    }

    async fn retry(&mut self, error: Error) -> Result<()> {
        if self.delivered && is_retryable(&error) {
            return Err(error.context("rows were already delivered, so run the query again"));
        }
        if !self.is_announced && self.life.stops_guessing(&error) {
            self.attempt.close(Outcome::Failed(error.clone()));
        } else {
            close_for_retry(&self.attempt, error.clone())?;
        }
        let (attempt, planned) = self.life.plan(&self.job).await?;
        if self.is_announced && planned.schema.fields() != self.planned.schema.fields() {
            return Err(
                error.context("the result's columns are now different, so run the query again")
            );
        }
        (self.attempt, self.planned) = (attempt, planned);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use trawl_resources::{Live, Registry};

    use super::execution::Execution;
    use super::*;

    fn begin() -> (Engine, Life) {
        let engine = Engine::new(crate::Config::default()).unwrap();
        let life = Life::begin(&engine, &User::admin(), "".into(), &Settings::default());
        (engine, life)
    }

    #[tokio::test]
    async fn a_panic_fails_its_query_as_a_bug() {
        let (engine, life) = begin();
        let attempt = life.query.next_attempt().unwrap();
        let execution = Arc::new(Execution::new(
            futures::stream::poll_fn(|_| panic!("boom")).boxed(),
        ));
        attempt.publish(execution.clone());
        attempt.start();
        let error = life.fail(during(&attempt, execution.next()).await.unwrap_err());
        assert_eq!(error.kind(), ErrorKind::Bug);
        assert!(error.to_string().contains("boom"));
        assert_eq!(life.fail(Error::invalid("later")).kind(), ErrorKind::Bug);
        assert_eq!(engine.live(), Live::default());
    }

    #[tokio::test]
    async fn a_panics_formatted_message_is_withheld() {
        let (life, secret) = (begin().1, String::from("CANARY"));
        let error = life
            .within::<()>(async { panic!("bad key {secret}") })
            .await
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "internal error: the query panicked: its message is withheld"
        );
    }

    #[test]
    fn a_file_that_keeps_changing_is_given_up_on() {
        let query = Registry::default().begin(None);
        let retry = || {
            close_for_retry(
                &query.next_attempt()?,
                Error::new(ErrorKind::FileChanged, "a.parquet"),
            )
        };
        assert!((1..MAX_ATTEMPTS).all(|_| retry().is_ok()));
        assert_eq!(
            retry().unwrap_err().to_string(),
            "gave up after 4 attempts: a.parquet"
        );
    }
}
