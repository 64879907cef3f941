//! Generated files, cut into parts of every size.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::NamedTempFile;
use trawl_resources::{Budget, Outcome, Registry};
use trawl_scanner::{RelationSpec, ScanContext, Scanner};
use trawl_text::Csv;

use super::TextFormat;

type Row = Vec<Option<String>>;

/// The rows of `text`, sorted.
async fn read(text: &str, columns: usize, part_bytes: u64) -> Result<Vec<Row>> {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, text)?;
    let format = TextFormat::<Csv> {
        part_bytes,
        syntax: PhantomData,
    };
    let (budget, query) = (Budget::new(1 << 30), Registry::default().begin(None));
    let scanner = Scanner::new(&budget, 0).with_formats(vec![Arc::new(format)]);
    let context = ScanContext::for_test(query.next_attempt().unwrap(), &budget);
    let arguments = [
        ("all_varchar", "true"),
        ("delim", ","),
        ("skip", "0"),
        ("quote", "\""),
        ("skip_blank_rows", "false"),
        ("max_line_size", "400"),
    ];
    let spec = RelationSpec {
        paths: vec![file.path().to_str().unwrap().into()],
        format: Some("csv".into()),
        arguments: arguments
            .map(|(key, value)| (key.into(), value.into()))
            .into(),
        ..RelationSpec::default()
    };
    let session = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(3));
    let plan = |tables: &[Arc<dyn TableProvider>]| {
        LogicalPlanBuilder::scan("t", provider_as_source(tables[0].clone()), None)?.build()
    };
    let state = session.state();
    let bound = scanner.bind(&context, &state, vec![spec], &plan).await?;
    let scan = state.create_physical_plan(&bound.plan).await?;
    let mut rows = Vec::new();
    for batch in collect(scan, session.task_ctx()).await? {
        let value = |column: usize, row| {
            let mut values = batch.column(column).as_string_view().iter();
            values.nth(row).unwrap().map(str::to_owned)
        };
        let row = |row| (0..columns).map(|column| value(column, row)).collect();
        rows.extend((0..batch.num_rows()).map(row));
    }
    query.end(Outcome::Finished);
    rows.sort();
    Ok(rows)
}

/// A file whose quoted fields look like rows, and whose other fields may hold quotes.
fn generate(random: &mut StdRng, columns: usize, rows: usize) -> (String, Vec<Row>) {
    let pieces = [
        "a", "é地", ",", "\n", "\"", "\r\n", "1,2\n", "\",\"", "x,y,z\n",
    ];
    let pieces = &pieces[..random.random_range(2..=pieces.len())];
    let newline = *["\n", "\r\n"].choose(random).unwrap();
    let (mut text, mut all) = (["a", "b", "c"][..columns].join(",") + newline, Vec::new());
    for _ in 0..rows {
        let (mut row, mut fields) = (Row::new(), Vec::new());
        for _ in 0..columns {
            let count = random.random_range(0..5);
            let value: String = (0..count)
                .map(|_| *pieces.choose(random).unwrap())
                .collect();
            let needs_quotes = value.starts_with('"') || value.contains([',', '\n']);
            let is_quoted = needs_quotes || random.random_ratio(1, 200);
            fields.push(match is_quoted {
                true => format!("\"{}\"", value.replace('"', "\"\"")),
                false => value.clone(),
            });
            row.push(Some(value).filter(|value| is_quoted || !value.is_empty()));
        }
        text += &(fields.join(",") + newline);
        all.push(row);
    }
    all.sort();
    (text, all)
}

fn seeded() -> StdRng {
    let seed = std::env::var("TRAWL_SEED").map_or(9, |seed| seed.parse().unwrap());
    println!("TRAWL_SEED={seed}");
    StdRng::seed_from_u64(seed)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn parts_of_any_size_give_the_same_rows() {
    let mut random = seeded();
    for _ in 0..60 {
        let columns = random.random_range(1..=3);
        let (text, rows) = generate(&mut random, columns, 40);
        for part_bytes in [
            random.random_range(1..8),
            random.random_range(8..300),
            1 << 20,
        ] {
            let read = read(&text, columns, part_bytes).await;
            assert_eq!(read.unwrap(), rows, "parts of {part_bytes}: {text:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_damaged_file_gives_the_same_rows_or_fails_however_it_is_cut() {
    let (mut random, mut failures) = (seeded(), 0);
    // Enough to fill the head, which is always read as one part.
    let head = format!("{0},{0}\n", "h".repeat(190)).repeat(2850);
    for _ in 0..24 {
        let (mut text, _) = generate(&mut random, 2, 200);
        let body = text.find('\n').unwrap() + 1;
        let at = text.floor_char_boundary(random.random_range(body..text.len()));
        text.insert_str(
            at,
            ["\"", ",", "\n", "\",", "\n\""]
                .choose(&mut random)
                .unwrap(),
        );
        text.insert_str(body, &head);
        let whole = read(&text, 2, 4 << 20).await.ok();
        failures += usize::from(whole.is_none());
        // The second part starts just before the damage, or just after it.
        let part_bytes = at + head.len() + random.random_range(0..60) - 30;
        let cut = read(&text, 2, part_bytes as u64).await.ok();
        assert!(
            cut == whole,
            "parts of {part_bytes}: {:?}",
            &text[body + head.len()..]
        );
    }
    assert!((1..24).contains(&failures), "{failures}");
}
