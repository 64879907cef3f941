//! Splits that have travelled give the same rows.

use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::util::pretty::pretty_format_batches;
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use serde_json::{Value, json};
use trawl_resources::{Budget, Forecaster, Outcome, Registry};
use trawl_scanner::{Grant, RelationSpec, ScanContext, ScanMeter, Scanner};

use super::*;

/// Sends the splits over the wire first, and counts them.
struct Shipped<T>(T, Arc<AtomicUsize>);

#[async_trait]
impl Format for Shipped<Paimon> {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn arguments(&self) -> &'static [&'static str] {
        self.0.arguments()
    }

    fn detects(&self, listing: &Listing, first: Option<&File>) -> bool {
        self.0.detects(listing, first)
    }

    async fn open(
        &self,
        io: &RelationIo,
        paths: &[String],
        arguments: &[(String, String)],
    ) -> Result<Box<dyn Table>> {
        let table = self.0.open(io, paths, arguments).await?;
        Ok(Box::new(Shipped(table, self.1.clone())))
    }

    fn decode(&self, encoded: &RawValue) -> Result<Arc<dyn OwnSplits>> {
        self.0.decode(encoded)
    }
}

#[async_trait]
impl Table for Shipped<Box<dyn Table>> {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    async fn contents(&self, io: &RelationIo, predicate: &Predicate) -> Result<Contents> {
        let mut contents = self.0.contents(io, predicate).await?;
        let splits = contents.own.take().unwrap();
        let reversed: Vec<_> = (0..splits.count()).rev().collect();
        let encoded = splits.encode(&reversed)?;
        let mut forged: Value = serde_json::from_str(encoded.get()).unwrap();
        if let Some(split) = forged.pointer_mut("/Data/1/splits/0") {
            *split = json!({"Winners": {"section": 0, "file": 99}});
            assert!(
                Paimon
                    .decode(&serde_json::value::to_raw_value(&forged).unwrap())
                    .is_err()
            );
        }
        self.1.fetch_add(reversed.len(), Ordering::Relaxed);
        contents.own = Some(Paimon.decode(&encoded)?);
        Ok(contents)
    }
}

async fn lines(format: impl Format + 'static, table: &str) -> Vec<String> {
    let (budget, registry) = (Budget::new(1 << 30), Registry::default());
    let scanner = Scanner::new(&budget, 0).with_formats(vec![Arc::new(format)]);
    let query = registry.begin(None);
    let context = ScanContext {
        attempt: query.next_attempt().unwrap(),
        memory: budget.share(1 << 30),
        grant: Grant::everything(),
        shortcuts: true,
        stats: Arc::default(),
        meter: ScanMeter::new(Forecaster::new(0, 1), None),
    };
    let spec = RelationSpec {
        paths: vec![format!(
            "{}/../fixtures/paimon/db.db/{table}",
            env!("CARGO_MANIFEST_DIR")
        )],
        format: Some("paimon".into()),
        ..RelationSpec::default()
    };
    let plan = |tables: &[Arc<dyn TableProvider>]| {
        LogicalPlanBuilder::scan("t", provider_as_source(tables[0].clone()), None)?.build()
    };
    let state = SessionContext::new().state();
    let bound = scanner
        .bind(&context, &state, vec![spec], &plan)
        .await
        .unwrap();
    let scan = state.create_physical_plan(&bound.plan).await.unwrap();
    let batches = collect(scan, state.task_ctx()).await.unwrap();
    query.end(Outcome::Finished);
    let text = pretty_format_batches(&batches).unwrap().to_string();
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn shipped_splits_give_the_same_rows() {
    for table in [
        "types_orc",
        "odd",
        "keyed_avro",
        "aggregated",
        "evolved_keyed",
    ] {
        let shipped = Arc::new(AtomicUsize::new(0));
        let travelled = lines(Shipped(Paimon, shipped.clone()), table).await;
        assert_eq!(travelled, lines(Paimon, table).await, "{table}");
        assert!(travelled.len() > 4 && shipped.load(Ordering::Relaxed) > 0);
    }
}
