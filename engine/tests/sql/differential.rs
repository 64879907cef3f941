//! An optimization never changes an answer: seeded queries over seeded files, with shortcuts off,
//! then on, from cold to cached.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Float32Array, Float64Array, Int32Array, Int64Array,
    RecordBatch, StringArray, StructArray, UInt64Array,
};
use arrow::datatypes::Field;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use rand::prelude::*;

use crate::harness::lines;
use crate::s3::Bucket;

const FLOATS: [f64; 9] = [
    f64::NAN,
    -f64::NAN,
    0.0,
    -0.0,
    f64::INFINITY,
    f64::NEG_INFINITY,
    1.5,
    -2.0,
    7.0,
];
const WORDS: [&str; 8] = [
    "",
    "a",
    "cart",
    "cart/login",
    "a long value with cart/login in it",
    "ends in cart",
    "50%_off",
    "données/login",
];

/// Fails on some files, and must then fail with shortcuts too.
pub const OVERFLOWING: &str = "min(big * small)";

/// Values of one column: now and then NULL, all NULL, or constant, in runs or not.
fn values<T: Clone>(
    random: &mut StdRng,
    rows: usize,
    mut draw: impl FnMut(&mut StdRng) -> T,
) -> Vec<Option<T>> {
    let nulls = *[0.0, 0.0, 0.0, 0.05, 0.5, 1.0].choose(random).unwrap();
    let run = *[1, 1, 1, 40, 700, rows + 1].choose(random).unwrap();
    let runs: Vec<_> = (0..=rows / run)
        .map(|_| (!random.random_bool(nulls)).then(|| draw(random)))
        .collect();
    (0..rows).map(|row| runs[row / run].clone()).collect()
}

pub fn table(random: &mut StdRng, first_id: i64) -> RecordBatch {
    let rows = *[0, 1, 300, 2500, 6000].choose(random).unwrap();
    let spread = *[4, 300, 1 << 20, 1 << 40].choose(random).unwrap();
    let extreme = |random: &mut StdRng| match random.random_range(0..200) {
        0 if spread > 300 => *[i64::MIN, i64::MAX].choose(random).unwrap(),
        _ => random.random_range(-spread..spread),
    };
    let float = |random: &mut StdRng| match random.random_bool(0.3) {
        true => *FLOATS.choose(random).unwrap(),
        false => f64::from(random.random_range(-400..400)) / 4.0,
    };
    let text = |random: &mut StdRng| {
        format!(
            "{}{}",
            WORDS.choose(random).unwrap(),
            random.random_range(0..spread)
        )
    };
    let small = values(random, rows, |random| random.random_range(-3..9));
    let inner: ArrayRef = Arc::new(Int64Array::from(values(random, rows, |random| {
        random.random_range(0..50)
    })));
    let inner_field = Field::new("n", inner.data_type().clone(), true);
    let present = (0..rows).map(|row| row % 11 != 0).collect();
    let money = Decimal128Array::from(values(random, rows, |random| {
        i128::from(random.random_range(-spread..spread))
    }));
    let mut columns: Vec<(&str, ArrayRef)> = vec![
        (
            "id",
            Arc::new(Int64Array::from_iter_values(
                first_id..first_id + rows as i64,
            )),
        ),
        (
            "big",
            Arc::new(Int64Array::from(values(random, rows, extreme))),
        ),
        (
            "unsigned",
            Arc::new(UInt64Array::from(values(random, rows, |random| {
                extreme(random) as u64
            }))),
        ),
        (
            "f",
            Arc::new(Float64Array::from(values(random, rows, float))),
        ),
        (
            "g",
            Arc::new(Float32Array::from(values(random, rows, |random| {
                float(random) as f32
            }))),
        ),
        (
            "word",
            Arc::new(StringArray::from(values(random, rows, |random| {
                *WORDS.choose(random).unwrap()
            }))),
        ),
        (
            "txt",
            Arc::new(StringArray::from(values(random, rows, text))),
        ),
        (
            "day",
            Arc::new(Date32Array::from(values(random, rows, |random| {
                random.random_range(0..40)
            }))),
        ),
        (
            "money",
            Arc::new(money.with_precision_and_scale(15, 2).unwrap()),
        ),
        (
            "s",
            Arc::new(StructArray::new(
                vec![inner_field].into(),
                vec![inner],
                Some(present),
            )),
        ),
    ];
    columns.push(match random.random_bool(0.5) {
        true => ("small", Arc::new(Int32Array::from(small))),
        false => (
            "SMALL",
            Arc::new(
                small
                    .into_iter()
                    .map(|value| value.map(i64::from))
                    .collect::<Int64Array>(),
            ),
        ),
    });
    if first_id > 0 && random.random_bool(0.3) {
        columns.remove(random.random_range(1..columns.len()));
    }
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn properties(random: &mut StdRng) -> WriterProperties {
    let page_rows = *[50, 400, 20_000].choose(random).unwrap();
    WriterProperties::builder()
        .set_writer_version(
            *[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]
                .choose(random)
                .unwrap(),
        )
        .set_compression(
            *[
                Compression::UNCOMPRESSED,
                Compression::SNAPPY,
                Compression::ZSTD(Default::default()),
            ]
            .choose(random)
            .unwrap(),
        )
        .set_max_row_group_row_count(Some(*[900, 10_000].choose(random).unwrap()))
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows.min(256))
        .set_dictionary_enabled(random.random_bool(0.8))
        .set_dictionary_page_size_limit(*[2000, 1 << 20].choose(random).unwrap())
        .set_statistics_enabled(
            *[
                EnabledStatistics::None,
                EnabledStatistics::Chunk,
                EnabledStatistics::Page,
                EnabledStatistics::Page,
            ]
            .choose(random)
            .unwrap(),
        )
        .set_statistics_truncate_length(Some(*[3, 64].choose(random).unwrap()))
        .set_bloom_filter_enabled(random.random_bool(0.3))
        .set_bloom_filter_max_ndv(1000)
        .build()
}

pub fn condition(random: &mut StdRng, depth: usize) -> String {
    let op = ["=", "<>", "<", "<=", ">", ">="].choose(random).unwrap();
    let (n, word) = (random.random_range(-5..45), WORDS.choose(random).unwrap());
    let float = [
        "'NaN'::double",
        "0.0::double",
        "-0.0::double",
        "'inf'::double",
        "'-inf'::double",
        "1.5",
        "7",
        "-20.25",
    ]
    .choose(random)
    .unwrap();
    let pattern = [
        "%cart%",
        "%cart/login%",
        "%cart%in%",
        "cart%",
        "%login1",
        "%é%",
        "%0%_off%",
        "%%",
    ]
    .choose(random)
    .unwrap();
    let not = ["", "", "not "].choose(random).unwrap();
    let any = ["big", "f", "word", "txt", "small", "s.n", "money"]
        .choose(random)
        .unwrap();
    match random.random_range(0..if depth == 0 { 17 } else { 20 }) {
        0 => format!("id {op} {}", random.random_range(0..30_000)),
        1 => format!(
            "id between {0} and {0} + {n} * 20",
            random.random_range(0..30_000)
        ),
        2 => format!("big {op} {n}"),
        3 => format!(
            "big {op} {}",
            [i64::MAX, -i64::MAX, 1 << 31, -(1 << 31) - 1]
                .choose(random)
                .unwrap()
        ),
        4 => format!(
            "unsigned {op} {}",
            ["3", "9223372036854775807"].choose(random).unwrap()
        ),
        5 => format!("f {op} {float}"),
        6 => format!("g {op} {float} and g < 50"),
        7 => format!("word {op} '{word}'"),
        8 => format!("txt {not}like '{pattern}'"),
        9 => format!("word {not}like '{pattern}'"),
        10 => format!("day {op} date '1970-01-{:02}'", random.random_range(1..30)),
        11 => format!("money {op} {n}.0{}", random.random_range(0..10)),
        12 => format!("small {not}in ({}, 1, 2, 7)", n / 5),
        13 => format!("{any} is {not}null"),
        14 => format!("s.n {op} {n}"),
        15 => format!("coalesce(small, 4) % 3 {op} 1"),
        16 => format!("p {op} {}", n % 3),
        17 => format!(
            "({} or {})",
            condition(random, depth - 1),
            condition(random, depth - 1)
        ),
        18 => format!("not ({})", condition(random, depth - 1)),
        _ => format!("small {op} big"),
    }
}

pub fn query(random: &mut StdRng, files: &str) -> String {
    let conditions: Vec<_> = (0..random.random_range(0..4))
        .map(|_| condition(random, 1))
        .collect();
    let filter = if conditions.is_empty() {
        "true".to_owned()
    } else {
        conditions.join(" and ")
    };
    let keys = [
        "word",
        "small",
        "word, small",
        "p, word",
        "day",
        "s.n",
        "txt",
        "f",
        "money, word",
    ]
    .choose(random)
    .unwrap();
    let order = [
        "big",
        "f desc",
        "word, big desc",
        "money desc nulls first",
        "day",
        "txt desc",
        "s.n",
    ]
    .choose(random)
    .unwrap();
    let limit = [1, 7, 300].choose(random).unwrap();
    match random.random_range(0..8) {
        0 => format!("select id, big, f, word, txt, money, s from {files} where {filter}"),
        1 => format!(
            "select count(*), sum(big), min(g), max(txt), sum(money * (1 - small)) from {files} where {filter}"
        ),
        2 | 3 => format!(
            "select {keys}, count(*), count(f), sum(big), max(day), sum(money * (1.5 + money)), min(money::double), sum(id) filter (where small > 2) \
             from {files} where {filter} group by {keys} order by {keys}"
        ),
        4 => format!("select * from {files} where {filter} order by {order}, id limit {limit}"),
        6 => format!(
            "select word, max(money * money * money - money), {OVERFLOWING} from {files} where {filter} group by 1 order by 1"
        ),
        5 => format!("select id, txt from {files} where {filter} limit {limit} offset 5"),
        _ => format!(
            "select count(*), sum(b.id) from (select id * 3 k from {files} where {filter}) a join {files} b on a.k = b.id"
        ),
    }
}

/// More seeds: `TRAWL_SEEDS=500 cargo test differential`.
#[tokio::test(flavor = "multi_thread")]
async fn shortcuts_and_caches_change_no_answer() {
    let seeds = std::env::var("TRAWL_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (mut random, bucket) = (StdRng::seed_from_u64(seed), Bucket::new());
        for file in 0..5 {
            let (batch, properties) = (table(&mut random, file * 6000), properties(&mut random));
            bucket.put(
                &format!("t/p={}/{file}.parquet", file / 2),
                &batch,
                properties,
            );
        }
        let batch_rows = [97, 8192, 8192].choose(&mut random).unwrap();
        let files = bucket.files(
            "t/",
            &format!(", schema => 'all', 'read.batch-size' => {batch_rows}"),
        );
        for _ in 0..25 {
            let sql = query(&mut random, &files);
            let answer = async |shortcuts| {
                bucket
                    .lake
                    .session
                    .set("scan.shortcuts", shortcuts)
                    .unwrap();
                match bucket.lake.try_batch(&sql).await {
                    Ok(batch) => lines(&batch),
                    Err(error)
                        if sql.contains(OVERFLOWING)
                            && error.to_string().to_lowercase().contains("overflow") =>
                    {
                        vec!["overflow".to_owned()]
                    }
                    Err(error) => panic!("seed {seed}: {error} from {sql}"),
                }
            };
            let expected = answer("false").await;
            for run in 0..2 {
                let found = answer("true").await;
                let difference = expected
                    .iter()
                    .zip(&found)
                    .find(|(expected, found)| expected != found);
                let counts = (expected.len(), found.len());
                assert!(
                    found == expected,
                    "seed {seed}, run {run}: {difference:?} among {counts:?} rows of {sql}"
                );
            }
        }
        let sql = format!("select sum(id) from {files}");
        for _ in 0..2 {
            bucket.lake.batch(&sql).await;
        }
        assert!(
            bucket.lake.figure(&sql, "columns_cached").await > 0.0,
            "seed {seed}"
        );
    }
}
