//! One running partition of a scan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use futures::{Stream, StreamExt, stream};
use trawl_resources::{Attempt, Usage};

use super::queue::Next;
use super::{Batches, RelationResource, SplitQueue};
use crate::error::{ended, external};

/// How long a fragment, with the operators that it feeds, keeps its thread from other tasks.
const TIME_SLICE: Duration = Duration::from_millis(2);

struct Fragment {
    current: Option<Batches>,
    queue: Arc<SplitQueue>,
    attempt: Attempt,
    wanted_rows: usize,
    slice_began: Instant,
    output_rows: Count,
    /// Last, so that the resource outlives the rest.
    usage: Usage<RelationResource>,
}

/// The batches of the splits that this fragment takes from `queue`. Ending, in whatever way, only
/// gives back its `usage`.
pub(crate) fn fragment(
    usage: Usage<RelationResource>,
    queue: Arc<SplitQueue>,
    attempt: Attempt,
    output_rows: Count,
) -> impl Stream<Item = Result<RecordBatch>> {
    let wanted_rows = queue.fetch().unwrap_or(usize::MAX);
    let fragment = Fragment {
        current: None,
        queue,
        attempt,
        wanted_rows,
        slice_began: Instant::now(),
        output_rows,
        usage,
    };
    stream::try_unfold(fragment, |mut fragment| async move {
        let attempt = fragment.attempt.clone();
        let batch = tokio::select! {
            biased;
            batch = fragment.next() => batch?,
            outcome = async { attempt.ended().await } => return Err(external(ended(outcome))),
        };
        Ok(batch.map(|batch| (batch, fragment)))
    })
}

impl Fragment {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.wanted_rows > 0 {
            if self.slice_began.elapsed() > TIME_SLICE {
                tokio::task::yield_now().await;
                self.slice_began = Instant::now();
            }
            let Some(batches) = &mut self.current else {
                match self.queue.next(&self.usage, &self.attempt).await {
                    Next::Batches(batches) => self.current = Some(batches),
                    Next::Again => {}
                    Next::Done => break,
                }
                continue;
            };
            match batches.next().await.transpose()? {
                None => self.current = None,
                Some(mut batch) => {
                    if batch.num_rows() > self.wanted_rows {
                        batch = batch.slice(0, self.wanted_rows);
                    }
                    self.wanted_rows -= batch.num_rows();
                    self.output_rows.add(batch.num_rows());
                    return Ok(Some(batch));
                }
            }
        }
        Ok(None)
    }
}
