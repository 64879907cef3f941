//! The scan's side of [`Format`], against a table of one Parquet file and one split of its own.

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray, StructArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::util::display::array_value_to_string;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use trawl_resources::{Budget, Live, Outcome, Registry};

use super::*;
use crate::{RelationSpec, ScanContext, Scanner};

/// The file has `old` = 0 to 9, in row groups of four. The table calls that `n`, and has deleted
/// the multiples of three.
#[derive(Clone)]
struct Toy {
    file: Option<ParquetFile>,
    /// What the split does: "rows", "parquet", "positions" or "panic".
    mode: String,
}

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn text(value: &str) -> ArrayRef {
    Arc::new(StringViewArray::from(vec![value]))
}

fn inner() -> Field {
    Field::new("x", DataType::Int64, true)
}

#[async_trait]
impl Format for Toy {
    fn name(&self) -> &'static str {
        "toy"
    }

    fn arguments(&self) -> &'static [&'static str] {
        &[]
    }

    fn detects(&self, _: &Listing, _: Option<&File>) -> bool {
        true
    }

    async fn open(
        &self,
        io: &RelationIo,
        paths: &[String],
        _: &[(String, String)],
    ) -> Result<Box<dyn Table>> {
        let file = ParquetFile {
            file: io.reader().find(paths).await?.remove(0).unwrap(),
            columns: Arc::new(ColumnMap {
                mapped: Arc::new([MappedField {
                    name: "n".into(),
                    names: vec!["old".into()],
                    ..MappedField::default()
                }]),
                constants: Some(WireBatch(
                    RecordBatch::try_from_iter([("part", text("file"))]).unwrap(),
                )),
            }),
            live: Some(Mask(BooleanBuffer::collect_bool(10, |row| row % 3 != 0))),
        };
        Ok(Box::new(Self {
            file: Some(file),
            mode: self.mode.clone(),
        }))
    }

    fn decode(&self, _: &RawValue) -> Result<Arc<dyn OwnSplits>> {
        unreachable!("these tests run in one process")
    }
}

#[async_trait]
impl Table for Toy {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("n", DataType::Int64, true),
            Field::new("part", DataType::Utf8View, true),
            Field::new_struct("s", vec![inner()], true),
        ]))
    }

    async fn contents(&self, _: &RelationIo, predicate: &Predicate) -> Result<Contents> {
        let parts = RecordBatch::try_from_iter([("part", text("file"))]).unwrap();
        let is_wanted = predicate.may_keep(&parts).value(0);
        Ok(Contents {
            parquet: self.file.iter().filter(|_| is_wanted).cloned().collect(),
            own: (!self.mode.is_empty()).then(|| Arc::new(self.clone()) as _),
            ..Contents::default()
        })
    }
}

#[async_trait]
impl OwnSplits for Toy {
    fn count(&self) -> usize {
        1
    }

    fn cost(&self, _: usize, _: &SchemaRef) -> SplitCost {
        SplitCost {
            rows: 1000,
            stored_bytes: 1,
            memory_bytes: 1,
        }
    }

    fn file(&self, _: usize) -> Option<&File> {
        self.file.as_ref().map(|it| &it.file)
    }

    async fn open(self: Arc<Self>, _: usize, wanted: Wanted) -> Result<Pieces> {
        let file = self.file.clone().unwrap();
        let n = match &*self.mode {
            "rows" => numbers([20, 21, 22]),
            "parquet" => return Ok(stream::iter([Ok(Piece::Parquet(file))]).boxed()),
            "positions" => {
                let keys = Arc::new(self.schema().project(&[0]).unwrap());
                let read = wanted
                    .io
                    .read_parquet(&file, &keys, &wanted.predicate, true)
                    .await?;
                let batches: Vec<_> = read.try_collect().await?;
                let all = arrow::compute::concat_batches(&batches[0].schema(), &batches).unwrap();
                conform(all.column(1), &DataType::Int64).unwrap()
            }
            _ => panic!("a decoder's own fault"),
        };
        let column = |field: &Arc<Field>| match field.name().as_str() {
            "n" => Values::Array(n.clone()),
            "part" => Values::Constant(text("own")),
            _ => Values::Array(Arc::new(StructArray::from(vec![(
                Arc::new(inner()),
                n.clone(),
            )]))),
        };
        let (columns, rows) = (
            wanted.columns.fields().iter().map(column).collect(),
            n.len(),
        );
        Ok(stream::iter([Ok(Piece::Rows { columns, rows })]).boxed())
    }

    fn encode(&self, _: &[usize]) -> Result<Box<RawValue>> {
        unreachable!("these tests run in one process")
    }
}

/// The result's first column, or the error. Nothing may be left behind.
async fn run(mode: &str, sql: &str) -> String {
    let mut file = tempfile::Builder::new().suffix("-toy").tempfile().unwrap();
    let batch =
        RecordBatch::try_from_iter([("old", numbers(0..10)), ("s", numbers(0..10))]).unwrap();
    let groups = WriterProperties::builder().set_max_row_group_row_count(Some(4));
    let mut writer = ArrowWriter::try_new(&mut file, batch.schema(), Some(groups.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();

    let (registry, budget) = (Registry::default(), Budget::new(1 << 30));
    let query = registry.begin(None);
    let context = ScanContext::for_test(query.next_attempt().unwrap(), &budget);
    let mut config = SessionConfig::new();
    crate::configure(config.options_mut());
    let state = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_physical_optimizer_rules(crate::physical_rules());
    let session = SessionContext::new_with_state(state.build());
    let plan = |tables: &[Arc<dyn TableProvider>]| {
        session.register_table("t", tables[0].clone())?;
        session
            .sql(sql)
            .now_or_never()
            .unwrap()?
            .into_optimized_plan()
    };
    let spec = RelationSpec {
        paths: vec![file.path().display().to_string()],
        ..RelationSpec::default()
    };
    let scanner = Scanner::new(&budget, 0).with_formats(vec![Arc::new(Toy {
        file: None,
        mode: mode.into(),
    })]);
    let state = session.state();
    let bound = scanner
        .bind(&context, &state, vec![spec], &plan)
        .await
        .unwrap();
    let physical = state.create_physical_plan(&bound.plan).await.unwrap();
    let answer = match collect(physical, session.task_ctx()).await {
        Err(error) => error.to_string(),
        Ok(batches) => {
            let values = |it: &RecordBatch| {
                let rows = 0..it.num_rows();
                rows.map(|row| array_value_to_string(it.column(0), row).unwrap())
                    .collect::<Vec<_>>()
            };
            batches
                .iter()
                .flat_map(values)
                .collect::<Vec<_>>()
                .join(",")
        }
    };
    query.end(Outcome::Finished);
    while (registry.live(), budget.reserved_bytes()) != (Live::default(), 0) {
        tokio::task::yield_now().await;
    }
    answer
}

#[tokio::test]
async fn deleted_rows_are_gone_from_every_kind_of_scan() {
    for (sql, expected) in [
        ("select n from t", "1,2,4,5,7,8"),
        ("select n from t limit 3", "1,2,4"),
        ("select count(*) from t", "6"),
        ("select n from t where 6 / (n - 3) < 0", "1,2"),
        (
            "select part || n from t order by n desc limit 2",
            "file8,file7",
        ),
        ("select count(*) from t group by part", "6"),
        ("select count(s) from t", "0"),
    ] {
        assert_eq!(run("", sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn a_formats_own_rows_are_filtered_and_counted_beside_its_files() {
    for (mode, sql, expected) in [
        ("rows", "select n from t where n > 7 and n <> 21", "8,20,22"),
        (
            "rows",
            "select s.x from t where part = 'own' and s.x > 20",
            "21,22",
        ),
        ("rows", "select count(*) from t", "9"),
        (
            "rows",
            "select part from t group by part order by 1",
            "file,own",
        ),
        (
            "rows",
            "select part || n from t order by n desc limit 1",
            "own22",
        ),
        ("parquet", "select n from t where n > 4", "5,7,8,5,7,8"),
        (
            "positions",
            "select n from t where n > 4 and part = 'own'",
            "5,7,8",
        ),
    ] {
        assert_eq!(run(mode, sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn a_panic_in_a_format_fails_the_query_and_names_the_file() {
    let error = run("panic", "select n from t").await;
    assert!(error.contains("-toy': a decoder's own fault"), "{error}");
}
