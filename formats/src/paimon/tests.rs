//! Splits that have travelled give the same rows.

use arrow::util::pretty::pretty_format_batches;
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use trawl_resources::{Budget, Outcome, Registry};
use trawl_scanner::{RelationSpec, ScanContext, Scanner};

use super::*;
use crate::shipped::Shipped;

fn refuses_a_forged_split(splits: &dyn OwnSplits) {
    let mut forged: Value = serde_json::from_str(splits.encode(&[0]).unwrap().get()).unwrap();
    forged["Data"][1]["splits"][0] = json!({"Winners": {"section": 0, "file": 99}});
    assert!(Paimon.decode(&to_raw_value(&forged).unwrap()).is_err());
}

async fn lines(format: impl Format + 'static, table: &str) -> Vec<String> {
    let (budget, registry) = (Budget::new(1 << 30), Registry::default());
    let scanner = Scanner::new(&budget, 0).with_formats(vec![Arc::new(format)]);
    let query = registry.begin(None);
    let context = ScanContext::for_test(query.next_attempt().unwrap(), &budget);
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
        let shipped = Shipped {
            format: &Paimon,
            inspect: refuses_a_forged_split,
        };
        let travelled = lines(shipped, table).await;
        assert_eq!(travelled, lines(Paimon, table).await, "{table}");
        assert!(travelled.len() > 4);
    }
}
