//! Runs the `.slt` files, whose answers are DuckDB's. See `../slt/README.md`.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use async_trait::async_trait;
use futures::future;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Normalizer, Runner};
use trawl_engine::{Error, as_text};

use crate::harness::Lake;

/// The first line of a query whose first row is to be its column names.
const HEADINGS: &str = "-- headings";

/// Sums of doubles differ beyond this with the order of their terms.
const DIGITS: usize = 12;

#[tokio::test]
async fn functions_give_duckdbs_answers() {
    run_folder("functions").await;
}

#[tokio::test]
async fn the_language_gives_duckdbs_answers() {
    run_folder("language").await;
}

#[tokio::test]
async fn statements_give_duckdbs_answers() {
    run_folder("statements").await;
}

async fn run_folder(folder: &str) {
    let folder = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/slt")).join(folder);
    let only = std::env::var("SLT").unwrap_or_default();
    let (mut files, mut failures) = (0, Vec::new());
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if !name.ends_with(".slt") {
            continue;
        }
        files += 1;
        if !name.contains(&only) {
            continue;
        }
        let lake = Arc::new(Lake::new());
        let mut runner = Runner::new(|| future::ok(Trawl(lake.clone())));
        runner.with_validator(agree);
        for record in sqllogictest::parse_file(&path).unwrap() {
            if let Err(failure) = runner.run_async(record).await {
                failures.push(failure.display(false).to_string());
            }
        }
    }
    assert!(files > 0);
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

struct Trawl(Arc<Lake>);

#[async_trait]
impl AsyncDB for Trawl {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures");
        let sql = sql.replace("{fixtures}", fixtures);
        let batch = self.0.try_batch(&sql).await?;
        let names = batch.schema_ref().fields().iter().map(|f| f.name().clone());
        let headings = sql.starts_with(HEADINGS).then(|| names.collect());
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; batch.num_columns()],
            rows: headings.into_iter().chain(rows(&batch)).collect(),
        })
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        "trawl"
    }
}

fn rows(batch: &RecordBatch) -> Vec<Vec<String>> {
    let columns: Vec<_> = (batch.columns().iter())
        .map(|column| as_text(column).unwrap())
        .collect();
    let row = |row| {
        let cells = columns.iter().map(|column| match column.value(row) {
            _ if column.is_null(row) => "NULL".to_owned(),
            "" => "(empty)".to_owned(),
            text => text.replace('\n', "\\n"),
        });
        cells.collect()
    };
    (0..batch.num_rows()).map(row).collect()
}

fn agree(_: Normalizer, found: &[Vec<String>], expected: &[String]) -> bool {
    let found = found.iter().map(|row| rounded(&row.join("|")));
    found.eq(expected.iter().map(|line| rounded(line)))
}

/// `line` with its long fractions rounded, and no space at its ends.
fn rounded(line: &str) -> String {
    const SEPARATORS: [char; 7] = ['|', ',', ' ', '[', ']', '{', '}'];
    let round = |piece: &str| {
        let word = piece.trim_end_matches(SEPARATORS);
        match word.parse::<f64>() {
            Ok(number) if word.contains('.') && (DIGITS..25).contains(&word.len()) => {
                let number: f64 = format!("{number:.*e}", DIGITS - 1).parse().unwrap();
                format!("{number:?}{}", &piece[word.len()..])
            }
            _ => piece.to_owned(),
        }
    };
    line.trim().split_inclusive(SEPARATORS).map(round).collect()
}
