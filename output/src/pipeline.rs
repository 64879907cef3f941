//! Converts batches in parallel and hands them, in order, to a writer that may block.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::Rows;
use crate::failure::{Failure, Result};

/// More converters than this outrun any one writer.
const MOST_IN_FLIGHT: usize = 16;

/// The converted batches. If the query fails or is abandoned, an error comes in place of the end.
pub struct Parts<T>(mpsc::Receiver<Option<Result<T>>>);

impl<T> Iterator for Parts<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0
            .blocking_recv()
            .unwrap_or(Some(Err(Failure::abandoned())))
    }
}

/// A slow writer holds the query back, and one that returns ends it.
pub async fn run<T: Send + 'static>(
    rows: Rows,
    convert: impl Fn(RecordBatch) -> Result<T> + Send + Sync + 'static,
    write: impl FnOnce(Parts<T>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let convert = Arc::new(convert);
    let in_flight = Handle::current()
        .metrics()
        .num_workers()
        .min(MOST_IN_FLIGHT);
    let mut parts = rows
        .batches
        .map(move |batch| {
            let convert = convert.clone();
            AbortOnDropHandle::new(tokio::spawn(async move { convert(batch?) }))
        })
        .buffered(in_flight);
    let (sender, receiver) = mpsc::channel(2);
    let mut writer = tokio::task::spawn_blocking(move || write(Parts(receiver)));
    let feed = async move {
        loop {
            let part = parts.next().await.map(|converted| converted?);
            let last = !matches!(part, Some(Ok(_)));
            if sender.send(part).await.is_err() || last {
                break;
            }
        }
    };
    tokio::select! {
        written = &mut writer => written?,
        () = feed => writer.await?,
    }
}
