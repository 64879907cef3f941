//! Rows between stages: what `datafusion-distributed`'s exchanges call, and how a worker answers.
//!
//! Each partition is a call of its own, held back by HTTP/2's window alone. The library's own
//! transport puts a task's partitions in one call behind one buffer, which a merge of sorted
//! partitions can fill with the rows that it does not want yet.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::{DictionaryHandling, FlightDataEncoderBuilder};
use arrow_flight::error::FlightError;
use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result as PlanResult, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType,
};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use http::HeaderMap;
use trawl_engine::distributed::external;
use trawl_resources::{AttemptKey, Error, LinkError, Result};
use url::Url;

use crate::Peers;
use crate::protocol::{Fetch, from_status};

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What the process that runs an exchange does by itself.
#[async_trait]
pub(crate) trait Here: Send + Sync {
    /// Sends a fragment to its worker.
    async fn dispatch(&self, _fragment: SetPlanRequest) -> Result<()> {
        Err(Error::bug("only a coordinator dispatches"))
    }

    /// The rows, if `worker` is this very process.
    fn rows(&self, _worker: &Url, _fetch: &Fetch) -> Option<Batches> {
        None
    }
}

/// One attempt's way to its workers.
#[derive(Clone)]
pub(crate) struct Exchanges {
    pub key: AttemptKey,
    pub peers: Peers,
    pub here: Arc<dyn Here>,
}

#[async_trait]
impl ChannelResolver for Exchanges {
    async fn get_worker_client_for_url(&self, url: &Url) -> PlanResult<Box<dyn WorkerChannel>> {
        Ok(Box::new(Line(self.clone(), url.clone())))
    }
}

struct Line(Exchanges, Url);

#[async_trait]
impl WorkerChannel for Line {
    async fn coordinator_channel(
        &mut self,
        _: HeaderMap,
        fragment: SetPlanRequest,
        _: BoxStream<'static, CoordinatorToWorkerMsg>,
        _: ExecutionPlanMetricsSet,
        _: &Arc<TaskContext>,
    ) -> PlanResult<BoxStream<'static, PlanResult<WorkerToCoordinatorMsg>>> {
        self.0.here.dispatch(fragment).await.map_err(external)?;
        Ok(stream::empty().boxed())
    }

    /// A fragment is sent with the head that its consumers need, so the request's is not used.
    async fn execute_task(
        &mut self,
        _: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        _: &Arc<TaskContext>,
    ) -> PlanResult<Vec<BoxStream<'static, PlanResult<RecordBatch>>>> {
        let Self(Exchanges { key, peers, here }, worker) = self;
        let received = MetricBuilder::new(&metrics).with_type(MetricType::Summary);
        let received = received.global_counter("bytes_received");
        let open = |partition| {
            let (key, task) = (*key, request.task_key.into());
            let fetch = Fetch {
                key,
                task,
                partition,
            };
            let rows = here.rows(worker, &fetch);
            let rows = rows
                .unwrap_or_else(|| remote(peers.clone(), worker.clone(), fetch, received.clone()));
            rows.map_err(external).boxed()
        };
        Ok(
            (request.target_partition_start..request.target_partition_end)
                .map(open)
                .collect(),
        )
    }

    async fn get_worker_info(
        &mut self,
        _: GetWorkerInfoRequest,
    ) -> PlanResult<GetWorkerInfoResponse> {
        not_impl_err!("workers are greeted by the coordinator")
    }
}

/// Asks at once, polled or not: a producer keeps the rows of a partition that nobody has asked for,
/// and drops those of one whose call was dropped.
fn remote(peers: Peers, worker: Url, fetch: Fetch, received: Count) -> Batches {
    let name = worker.to_string();
    let failed = move |error: LinkError| match error {
        LinkError::Refused(error) => error,
        LinkError::Transport(error) => error.context(format_args!("lost worker {name}")),
    };
    let call = SpawnedTask::spawn(async move { peers.fetch(&worker, &fetch).await });
    let batches = call
        .join()
        .map(|joined| joined.map_err(|_| Error::bug("a fetch was aborted")));
    let batches = batches.map(move |opened| {
        let messages = opened?.map_err(&failed)?.map_err(FlightError::from);
        let messages = messages.inspect_ok(move |data| received.add(data.data_body.len()));
        let batches = FlightRecordBatchStream::new_from_flight_data(messages);
        Ok::<_, Error>(batches.map_err(move |error| match error {
            FlightError::Tonic(status) => failed(from_status(&status)),
            other => Error::bug(format!("a worker's rows are malformed: {other}")),
        }))
    });
    stream::once(batches).try_flatten().boxed()
}

/// `batches` as Flight's messages.
pub(crate) fn messages(
    schema: SchemaRef,
    batches: Batches,
) -> impl Stream<Item = Result<FlightData>> {
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME));
    let batches = batches.map_err(|error| FlightError::ExternalError(Box::new(error)));
    FlightDataEncoderBuilder::new()
        .with_options(options.expect("Arrow is built with LZ4"))
        .with_dictionary_handling(DictionaryHandling::Resend)
        // Each piece of a batch of views would carry all of its text.
        .with_max_flight_data_size(usize::MAX)
        .with_schema(schema)
        .build(batches.map(|batch| Ok(compact(&batch?)?)))
        .map_err(|error| match error {
            FlightError::ExternalError(ref cause)
                if let Some(ours) = cause.downcast_ref::<Error>() =>
            {
                ours.clone()
            }
            other => Error::bug(format!("cannot send rows to another process: {other}")),
        })
}

/// Leaves behind the text that the batch's views do not point to.
fn compact(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let column = |array: &ArrayRef| match (array.as_string_view_opt(), array.as_binary_view_opt()) {
        (Some(text), _) => Arc::new(text.gc()) as ArrayRef,
        (_, Some(bytes)) => Arc::new(bytes.gc()),
        _ => array.clone(),
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(
        batch.schema(),
        batch.columns().iter().map(column).collect(),
        &options,
    )
}
