//! The scan node driven by hand, as an engine or a worker would drive it.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::common::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use parquet::arrow::ArrowWriter;
use trawl_resources::{Budget, Error, ErrorKind, Live, Outcome, Query, Registry};

use crate::testing::S3Server;
use crate::{RelationSpec, ScanContext, ScanDescriptor, ScanExec, Scanner};

struct Scene {
    _s3: S3Server,
    registry: Registry,
    budget: Budget,
    query: Query,
    session: SessionContext,
    scan: Arc<dyn ExecutionPlan>,
}

/// A file of one row, with a column whose name would break a naive list.
pub(crate) fn one_row() -> Vec<u8> {
    let batch =
        RecordBatch::try_from_iter([("a,#b", Arc::new(Int64Array::from(vec![1])) as ArrayRef)])
            .unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

impl Scene {
    /// Three fragments over three files.
    async fn new() -> Self {
        let (s3, registry, budget) = (S3Server::start(), Registry::default(), Budget::new(1 << 30));
        (0..3).for_each(|file| s3.put(&format!("t/{file}.parquet"), one_row()));
        let query = registry.begin(None);
        let context = ScanContext::for_test(query.next_attempt().unwrap(), &budget);
        let spec = RelationSpec {
            paths: vec!["s3://bucket/t/".into()],
            store: s3.options(),
            ..RelationSpec::default()
        };
        let session =
            SessionContext::new_with_config(SessionConfig::new().with_target_partitions(3));
        let plan = |tables: &[Arc<dyn TableProvider>]| {
            LogicalPlanBuilder::scan("t", provider_as_source(tables[0].clone()), None)?.build()
        };
        let state = session.state();
        let bound = Scanner::new(&budget, 0)
            .bind(&context, &state, vec![spec], &plan)
            .await
            .unwrap();
        let scan = state.create_physical_plan(&bound.plan).await.unwrap();
        Self {
            _s3: s3,
            registry,
            budget,
            query,
            session,
            scan,
        }
    }

    async fn rows(&self, partition: usize) -> datafusion::error::Result<usize> {
        let batches = collect(self.scan.execute(partition, self.session.task_ctx())?).await?;
        Ok(batches.iter().map(RecordBatch::num_rows).sum())
    }
}

#[tokio::test]
async fn the_descriptor_travels_whole_and_without_credentials() {
    let scene = Scene::new().await;
    let descriptor = scene
        .scan
        .downcast_ref::<ScanExec>()
        .unwrap()
        .descriptor()
        .unwrap();
    assert_eq!(
        (
            descriptor.splits.len(),
            descriptor.projection.0[0].path[0].as_str()
        ),
        (3, "a,#b")
    );
    let wire = serde_json::to_string(&descriptor).unwrap();
    assert_eq!(
        serde_json::from_str::<ScanDescriptor>(&wire).unwrap(),
        descriptor
    );
    assert!(
        !wire.contains(S3Server::SECRET_KEY) && !wire.contains(S3Server::ACCESS_KEY),
        "{wire}"
    );
}

#[tokio::test]
async fn a_late_fragment_finds_the_resource_open_and_one_that_never_starts_holds_nothing() {
    let scene = Scene::new().await;
    assert_eq!(scene.rows(0).await.unwrap(), 3);
    assert_eq!(scene.registry.live().resources, 1);
    assert_eq!(scene.rows(1).await.unwrap(), 0);
    assert_eq!(
        scene.rows(0).await.unwrap(),
        3,
        "running a partition again is a new execution"
    );

    scene.query.end(Outcome::Finished);
    assert_eq!(
        (scene.registry.live(), scene.budget.reserved_bytes()),
        (Live::default(), 0)
    );
}

#[tokio::test]
async fn a_fragment_that_comes_after_the_close_gets_the_attempts_outcome() {
    let scene = Scene::new().await;
    scene.query.end(Outcome::Failed(Error::new(
        ErrorKind::TimedOut,
        "out of time",
    )));
    assert!(
        scene
            .rows(0)
            .await
            .unwrap_err()
            .to_string()
            .contains("out of time")
    );
}
