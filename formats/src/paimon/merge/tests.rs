//! The merge engines on versions that `pypaimon` cannot write: deletes, and sequence groups.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, Int64Builder, ListBuilder, MapBuilder, RecordBatch, StringArray,
};
use arrow::compute::cast;
use arrow::util::display::{ArrayFormatter, FormatOptions, array_value_to_string};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use trawl_resources::Result;

use super::aggregate::{Aggregate, Step, Versions};
use super::fold::Fold;
use super::windows::Windows;
use super::winners::Winners;
use super::*;
use crate::paimon::data_file::{KIND, SEQUENCE};
use crate::paimon::schema::Schema;

/// Merges files of a table with the key `k` and the `BIGINT`s `a`, `b` and `g`. A row is its kind and
/// its values, as in `+ 1 _ 5 9`; `-` is a delete and `<` the row before an update. Sequence numbers
/// follow the order of the rows. Batches of every size must give the same answer.
async fn merged(options: Value, files: &[&[&str]]) -> Result<Vec<String>> {
    let field = |(id, name)| json!({"id": id, "name": name, "type": "BIGINT"});
    let fields: Vec<_> = ["k", "a", "b", "g"]
        .into_iter()
        .enumerate()
        .map(field)
        .collect();
    let schema =
        json!({"fields": fields, "partitionKeys": [], "primaryKeys": ["k"], "options": options});
    let schema: Schema = serde_json::from_value(schema).unwrap();
    let whole = merge_in_batches(&schema, files, usize::MAX).await?;
    for batch_rows in 1..4 {
        assert_eq!(merge_in_batches(&schema, files, batch_rows).await?, whole);
    }
    Ok(whole)
}

async fn merge_in_batches(
    schema: &Schema,
    files: &[&[&str]],
    batch_rows: usize,
) -> Result<Vec<String>> {
    let rules = Arc::new(Rules::of(schema)?);
    let fold = Fold::new(rules.clone(), schema, schema.fields.clone())?;
    let run = |(file, rows): (usize, &&[&str])| {
        let column = |column: &Column| {
            let value =
                |(at, row): (usize, &&str)| match (column.id, row.split(' ').collect::<Vec<_>>()) {
                    (SEQUENCE, _) => Some((file * 100 + at).to_string()),
                    (KIND, words) => "+<>-".find(words[0]).map(|kind| kind.to_string()),
                    (id, words) => Some(words[id as usize + 1].to_owned()),
                };
            let texts: StringArray = rows.iter().enumerate().map(value).collect();
            (
                column.name.clone(),
                cast(&texts, &column.kind.arrow().unwrap()).unwrap(),
                true,
            )
        };
        let places = Int64Array::from_iter_values(0..rows.len() as i64);
        let places: ArrayRef = cast(&places, &arrow::datatypes::DataType::UInt64).unwrap();
        let columns = fold
            .columns()
            .iter()
            .map(column)
            .chain([("place".into(), places, true)]);
        let all = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let part = move |at| Ok((file, all.slice(at, batch_rows.min(all.num_rows() - at))));
        stream::iter((0..rows.len()).step_by(batch_rows).map(part)).boxed()
    };
    let names = (0..files.len()).map(|at| format!("file-{at}")).collect();
    let mut windows = Windows::new(
        rules.clone(),
        files.iter().enumerate().map(run).collect(),
        names,
    );
    let mut winners = Winners::new(&rules, files.iter().map(|rows| rows.len()));
    let mut lines = Vec::new();
    while let Some(window) = windows.next().await? {
        if rules.picks_a_winner() {
            winners.add(&window)?;
            continue;
        }
        let (batch, options) = (fold.merge(&window)?, FormatOptions::new().with_null("_"));
        let shown = |array: &ArrayRef, row| {
            ArrayFormatter::try_new(array, &options)
                .unwrap()
                .value(row)
                .to_string()
        };
        let line = |row| {
            batch
                .columns()
                .iter()
                .map(|it| shown(it, row))
                .collect::<Vec<_>>()
        };
        lines.extend((0..batch.num_rows()).map(|row| line(row).join(" ")));
    }
    for (rows, mask) in files.iter().zip(winners.finish()) {
        lines.extend(mask.set_indices().map(|row| rows[row][2..].to_owned()));
    }
    lines.sort();
    Ok(lines)
}

async fn expect(options: Value, files: &[&[&str]], rows: &[&str]) {
    assert_eq!(merged(options, files).await.unwrap(), rows);
}

async fn refused(options: Value, files: &[&[&str]], words: &str) {
    let error = merged(options, files).await.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

const WITH_DELETES: &[&[&str]] = &[
    &["+ 1 1 _ _", "+ 2 1 1 _", "+ 3 1 1 _", "+ 5 1 1 _"],
    &["> 1 2 2 _", "- 2 1 _ _", "- 3 _ 7 _", "- 4 1 1 _"],
    &["+ 3 3 _ _", "< 5 1 1 _"],
];

#[tokio::test]
async fn the_newest_version_wins_and_a_delete_hides_the_rest() {
    expect(json!({}), WITH_DELETES, &["1 2 2 _", "3 3 _ _"]).await;
    let all = ["1 2 2 _", "2 1 1 _", "3 3 _ _", "5 1 1 _"];
    expect(
        json!({"deduplicate.ignore-delete": "TRUE"}),
        WITH_DELETES,
        &all,
    )
    .await;
}

#[tokio::test]
async fn a_key_repeated_within_a_file_has_one_row() {
    let file = ["+ 1 1 _ _", "+ 1 2 _ _", "+ 1 3 _ _", "+ 2 4 _ _"];
    expect(json!({}), &[&file, &["+ 2 5 _ _"]], &["1 3 _ _", "2 5 _ _"]).await;
}

#[tokio::test]
async fn a_sequence_field_outranks_the_order_of_writing() {
    let files: &[&[&str]] = &[
        &["+ 1 1 _ 9", "+ 2 1 _ 5", "+ 3 1 _ 5"],
        &["- 1 2 _ 8", "+ 2 2 _ 5", "+ 3 2 _ _"],
    ];
    expect(
        json!({"sequence.field": "g"}),
        files,
        &["1 1 _ 9", "2 2 _ 5", "3 1 _ 5"],
    )
    .await;
    let descending = json!({"sequence.field": "g", "sequence.field.sort-order": "descending"});
    expect(descending, files, &["2 2 _ 5", "3 1 _ 5"]).await;
}

#[tokio::test]
async fn the_first_row_stays() {
    let options = json!({"merge-engine": "first-row", "ignore-delete": "true"});
    expect(
        options,
        WITH_DELETES,
        &["1 1 _ _", "2 1 1 _", "3 1 1 _", "5 1 1 _"],
    )
    .await;
    refused(
        json!({"merge-engine": "first-row"}),
        WITH_DELETES,
        "ignore-delete",
    )
    .await;
}

#[tokio::test]
async fn a_partial_update_takes_deletes_only_as_its_options_say() {
    let with = |option: &str| json!({"merge-engine": "partial-update", option: "true"});
    let kept = ["1 2 2 _", "2 1 1 _", "3 3 1 _", "5 1 1 _"];
    expect(with("ignore-delete"), WITH_DELETES, &kept).await;
    let removed = ["1 2 2 _", "3 3 7 _", "5 1 1 _"];
    expect(
        with("partial-update.remove-record-on-delete"),
        WITH_DELETES,
        &removed,
    )
    .await;
    refused(with("other"), WITH_DELETES, "holds a delete").await;
}

#[tokio::test]
async fn a_sequence_group_follows_its_own_order() {
    let files: &[&[&str]] = &[
        &[
            "+ 1 1 1 5",
            "+ 2 1 1 5",
            "+ 3 1 1 5",
            "+ 4 1 1 5",
            "+ 5 1 1 5",
        ],
        &[
            "+ 1 2 2 4",
            "+ 2 _ _ 6",
            "+ 3 2 2 _",
            "- 4 3 2 6",
            "- 5 3 2 4",
        ],
    ];
    let mut options = json!({"merge-engine": "partial-update", "fields.g.sequence-group": "a"});
    let rows = ["1 1 2 5", "2 _ 1 6", "3 1 2 5", "4 _ 1 6", "5 1 1 5"];
    expect(options.clone(), files, &rows).await;
    options["fields.a.aggregate-function"] = "sum".into();
    let rows = ["1 3 2 5", "2 1 1 6", "3 1 2 5", "4 -2 1 6", "5 -2 1 5"];
    expect(options.clone(), files, &rows).await;
    options["partial-update.remove-record-on-sequence-group"] = "g".into();
    expect(
        options.clone(),
        files,
        &[rows[0], rows[1], rows[2], rows[4]],
    )
    .await;
    options["fields.b.aggregate-function"] = "sum".into();
    refused(options, files, "needs a sequence group").await;
}

#[tokio::test]
async fn an_older_row_of_a_group_is_aggregated_as_if_it_came_first() {
    let options = json!({
        "merge-engine": "partial-update",
        "fields.g.sequence-group": "a,b",
        "fields.a.aggregate-function": "first_value",
        "fields.b.aggregate-function": "last_value",
    });
    expect(options, &[&["+ 1 1 1 5"], &["+ 1 2 2 4"]], &["1 2 1 5"]).await;
}

#[tokio::test]
async fn aggregates_take_retractions_back() {
    let files: &[&[&str]] = &[
        &["+ 1 6 6 6", "- 2 1 1 1", "- 3 1 1 1"],
        &["< 1 2 2 2", "+ 2 5 5 5"],
    ];
    let mut options = json!({
        "merge-engine": "aggregation",
        "fields.a.aggregate-function": "sum",
        "fields.b.aggregate-function": "product",
    });
    expect(options.clone(), files, &["1 4 3 _", "2 4 5 5"]).await;
    options["fields.g.aggregate-function"] = "max".into();
    refused(options.clone(), files, "'max' cannot take a value back").await;
    options["fields.g.ignore-retract"] = "true".into();
    expect(options, files, &["1 4 3 6", "2 4 5 5"]).await;
    let removing =
        json!({"merge-engine": "aggregation", "aggregation.remove-record-on-delete": "true"});
    expect(
        removing,
        &[&["+ 1 1 1 1", "+ 2 1 1 1"], &["- 1 1 1 1"]],
        &["2 1 1 1"],
    )
    .await;
}

#[tokio::test]
async fn what_cannot_be_merged_is_named() {
    let with = |name| json!({"merge-engine": "aggregation", "fields.a.aggregate-function": name});
    let large: &[&[&str]] = &[&["+ 1 9223372036854775807 _ _"], &["+ 1 1 _ _"]];
    refused(with("sum"), large, "overflow").await;
    refused(with("hll_sketch"), large, "'hll_sketch'").await;
    refused(
        json!({"merge-engine": "newest"}),
        large,
        "'merge-engine' = 'newest'",
    )
    .await;
    refused(
        json!({}),
        &[large[0], &["+ 2 _ _ _", "+ 1 _ _ _"]],
        "'file-1'",
    )
    .await;
}

#[test]
fn maps_are_merged_by_key_and_lists_by_item() {
    let mut maps = MapBuilder::new(None, Int64Builder::new(), Int64Builder::new());
    let mut lists = ListBuilder::new(Int64Builder::new());
    for (row, keys) in [&[1, 2][..], &[2, 3], &[1]].into_iter().enumerate() {
        maps.keys().append_slice(keys);
        maps.values().append_value_n(row as i64, keys.len());
        maps.append(true).unwrap();
        lists.append_value(keys.iter().copied().map(Some));
    }
    let (maps, lists): (ArrayRef, ArrayRef) = (Arc::new(maps.finish()), Arc::new(lists.finish()));
    let map = json!({"type": "MAP", "key": "BIGINT", "value": "BIGINT"});
    let list = json!({"type": "ARRAY", "element": "BIGINT"});
    for (function, kind, values, distinct, expected) in [
        ("merge_map", &map, &maps, "false", "{2: 1, 3: 1}"),
        ("collect", &list, &lists, "false", "[2, 2, 3]"),
        ("collect", &list, &lists, "true", "[2, 3]"),
    ] {
        let schema = json!({
            "fields": [{"id": 0, "name": "a", "type": kind}],
            "partitionKeys": [],
            "primaryKeys": [],
            "options": {"fields.a.distinct": distinct},
        });
        let schema: Schema = serde_json::from_value(schema).unwrap();
        let versions = Versions {
            keys: &[&[0, 1, 2]],
            restarts: &[false; 3],
            steps: &[Step::Add, Step::Add, Step::Retract],
        };
        let aggregate = Aggregate::named(function, &schema.fields[0], &schema).unwrap();
        let folded = aggregate.fold(values, versions).unwrap();
        assert_eq!(array_value_to_string(&folded, 0).unwrap(), expected);
    }
}
