//! The task that ends a query whose time is up, or is forecast to be. It is never the client's.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};
use trawl_resources::Outcome;

use crate::Error;
use crate::activity::{Record, cancelled, timed_out};

/// With nothing to watch there is no task.
pub(super) fn spawn(record: &Arc<Record>, idle: Option<Duration>) -> Option<JoinHandle<()>> {
    let timeout = record
        .timeout
        .map(|timeout| (record.began + timeout, timeout));
    if timeout.is_none() && idle.is_none() {
        return None;
    }
    let record = record.clone();
    Some(tokio::spawn(async move {
        let outcome = tokio::select! {
            biased;
            Some(error) = async { Some(out_of_time(&record, timeout?).await) } => Outcome::Failed(error),
            Some(outcome) = async { Some(abandoned(&record, idle?).await) } => outcome,
        };
        record.end(outcome);
    }))
}

async fn out_of_time(record: &Record, (deadline, timeout): (Instant, Duration)) -> Error {
    let mut attempts = record.forecaster.subscribe();
    loop {
        let forecaster = attempts.borrow_and_update().clone();
        let overrun = async {
            match &forecaster {
                Some(forecaster) => forecaster.overrun(deadline).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = sleep_until(deadline) => return timed_out(timeout),
            Ok(()) = attempts.changed() => {}
            overrun = overrun => return overrun.into(),
        }
    }
}

async fn abandoned(record: &Record, idle: Duration) -> Outcome {
    loop {
        let due = record.idle_since().unwrap_or_else(Instant::now) + idle;
        if due <= Instant::now() {
            return cancelled(&format!(
                "its client fetched nothing for {idle:?} (query.idle-timeout)"
            ));
        }
        sleep_until(due).await;
    }
}
