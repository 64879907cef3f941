//! Many files as one table: schemas, partitions, and which files are bound.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float64Array, Int64Array, IntervalDayTimeArray, ListArray, RecordBatch,
    TimestampMicrosecondArray,
};

use arrow::datatypes::{Float64Type, IntervalDayTime, IntervalYearMonthType};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::data_type::ByteArrayType;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::harness::Lake;

async fn lake(files: &[(&str, &str)]) -> Lake {
    let lake = Lake::new();
    for (name, sql) in files {
        lake.write_sql(&format!("t/{name}.parquet"), sql).await;
    }
    lake
}

fn column(name: &str, array: impl arrow::array::Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([(name, Arc::new(array) as ArrayRef)]).unwrap()
}

#[tokio::test]
async fn columns_are_the_union_by_name_in_any_case() {
    let lake = lake(&[
        ("a", r#"select 1::int "UserId", 'x' early"#),
        ("b", "select true late, 5000000000 userid"),
    ])
    .await;
    assert_eq!(
        lake.columns("from '{dir}/t'").await,
        ["UserId", "early", "late"]
    );
    lake.expect("from '{dir}/t'", &["1|x|NULL", "5000000000|NULL|true"])
        .await;
    lake.expect("select early from '{dir}/t' where late is null", &["x"])
        .await;
}

#[tokio::test]
async fn a_name_that_one_file_spells_twice_matches_exactly_in_every_file() {
    let lake = lake(&[("1", "select 1 a"), ("2", r#"select 2 "A""#)]).await;
    let (lower, upper): (ArrayRef, ArrayRef) = (
        Arc::new(Int64Array::from(vec![3])),
        Arc::new(Int64Array::from(vec![4])),
    );
    lake.write(
        "t/3.parquet",
        &RecordBatch::try_from_iter([("a", lower), ("A", upper)]).unwrap(),
    );
    lake.expect(r#"select "A" from '{dir}/t'"#, &["NULL", "2", "4"])
        .await;
    lake.expect(r#"select "a" from '{dir}/t'"#, &["1", "NULL", "3"])
        .await;
}

#[tokio::test]
async fn nested_fields_are_united_and_widened_too() {
    let lake = lake(&[
        (
            "a",
            "select {'x': 1::int, 'deep': {'p': 'one'}} s, [{'k': 1::int}] l",
        ),
        (
            "b",
            "select {'deep': {'q': 2}, 'X': 5000000000} s, [{'v': 'w', 'k': 5000000000}] l",
        ),
    ])
    .await;
    let whole = [
        "{x: 1, deep: {p: one, q: NULL}}|[{k: 1, v: NULL}]",
        "{x: 5000000000, deep: {p: NULL, q: 2}}|[{k: 5000000000, v: w}]",
    ];
    lake.expect("select s, l from '{dir}/t'", &whole).await;
    lake.expect(
        "select s.x, s.deep.p, s.deep.q from '{dir}/t'",
        &["1|one|NULL", "5000000000|NULL|2"],
    )
    .await;
    lake.expect(
        "select s.deep from '{dir}/t' where s.x > 1",
        &["{p: NULL, q: 2}"],
    )
    .await;
}

#[tokio::test]
async fn a_conflict_fails_only_the_queries_that_use_the_column() {
    let lake = lake(&[
        ("first", "select 1 id, 3::bigint amount"),
        ("second", "select 2 id, 0.5::double amount"),
    ])
    .await;
    lake.expect("select id from '{dir}/t'", &["1", "2"]).await;
    for sql in [
        "select * from T",
        "select sum(amount) from T",
        "select id from T where amount > 1",
        "select amount.x from T",
        "select count(amount) from T",
        "select id from T where amount is null",
    ] {
        let words = [
            "amount",
            "first.parquet",
            "second.parquet",
            "types => {'amount': 'DOUBLE'}",
        ];
        lake.refused(&sql.replace('T', "'{dir}/t'"), &words).await;
    }
    lake.expect(
        "select sum(amount) from read_files('{dir}/t', types => {'amount': 'DOUBLE'})",
        &["3.5"],
    )
    .await;
}

#[tokio::test]
async fn a_chosen_type_that_would_change_a_value_is_an_error() {
    let lake = lake(&[(
        "a",
        "select 9007199254740993 big, 2.5::double half, '1.234' digits, 'x' word",
    )])
    .await;
    for (column, data_type) in [
        ("big", "DOUBLE"),
        ("big", "INT"),
        ("half", "BIGINT"),
        ("digits", "DECIMAL(9,2)"),
        ("word", "INT"),
    ] {
        let sql = format!(
            "select {column} from read_files('{{dir}}/t', types => {{'{column}': '{data_type}'}})"
        );
        lake.refused(&sql, &[column, "a.parquet"]).await;
    }
    let sql = "select big, digits from read_files('{dir}/t', types => {'big': 'VARCHAR', 'digits': 'DECIMAL(9,3)'}) where big > '9'";
    lake.expect(sql, &["9007199254740993|1.234"]).await;
    lake.refused(
        "from read_files('{dir}/t', types => {'wrod': 'INT'})",
        &["wrod", "word"],
    )
    .await;
}

#[tokio::test]
async fn partitions_are_typed_only_if_every_sibling_reads_back() {
    let lake = lake(&[
        ("n=1/day=2026-03-01/zip=00501/0", "select 1 x, 'stored' n"),
        ("n=20/day=2026-03-02/zip=10001/0", "select 2 x"),
        (
            "n=__HIVE_DEFAULT_PARTITION__/day=2026-03-03/zip=a%2Fb%2525/0",
            "select 3 x",
        ),
    ])
    .await;
    lake.expect(
        "describe '{dir}/t'",
        &[
            "x|INTEGER|YES",
            "n|BIGINT|YES",
            "day|DATE|YES",
            "zip|VARCHAR|YES",
        ],
    )
    .await;
    lake.expect(
        "select n, zip from '{dir}/t'",
        &["1|00501", "20|10001", "NULL|a/b%25"],
    )
    .await;
    lake.expect("select x from '{dir}/t' where n > 3", &["2"])
        .await;
    lake.expect("select x from '{dir}/t' where n is null", &["3"])
        .await;
    lake.expect(
        "select x from '{dir}/t' where day < '2026-03-02' and zip = 501",
        &["1"],
    )
    .await;
    lake.expect("select x from '{dir}/t' where n = 1 or x = 3", &["1", "3"])
        .await;
}

#[tokio::test]
async fn a_sibling_that_is_pruned_still_decides_the_type() {
    let lake = lake(&[
        ("p=10/0", "select 1 x"),
        ("p=9/0", "select 2 x"),
        ("p=abc/0", "select 3 x"),
    ])
    .await;
    lake.expect("select x from '{dir}/t' where p < '9'", &["1"])
        .await;
}

#[tokio::test]
async fn only_surviving_files_give_the_columns_unless_another_is_named() {
    let lake = lake(&[
        ("p=1/0", "select 1 x, 'a' old"),
        ("p=2/0", "select 2 x, 'b' new"),
    ])
    .await;
    std::fs::create_dir(lake.path("t/p=0")).unwrap();
    std::fs::write(lake.path("t/p=0/damaged.parquet"), "not parquet").unwrap();
    assert_eq!(
        lake.columns("select * from '{dir}/t' where p = 2").await,
        ["x", "new", "p"]
    );
    lake.refused("select count(*) from '{dir}/t'", &["damaged.parquet"])
        .await;

    std::fs::remove_dir_all(lake.path("t/p=0")).unwrap();
    lake.expect("select x, old from '{dir}/t' where p = 2", &["2|NULL"])
        .await;
    lake.expect("select new from '{dir}/t' where p = 7", &[])
        .await;
    assert_eq!(
        lake.columns("select * from read_files('{dir}/t', schema => 'all') where p = 2")
            .await,
        ["x", "old", "new", "p"]
    );
}

#[tokio::test]
async fn each_use_of_a_cte_gets_the_partitions_it_asks_for() {
    let lake = lake(&[
        ("p=1/0", "select 10 x"),
        ("p=2/0", "select 20 x"),
        ("p=3/0", "select 30 x"),
    ])
    .await;
    let sql = "with c as (from '{dir}/t') select a.x, b.x y, (select sum(x) from c where p <> 1) from c a, c b where a.p = 1 and b.p = 3";
    lake.expect(sql, &["10|30|50"]).await;
}

#[tokio::test]
async fn a_plain_limit_binds_only_the_first_files() {
    let lake = lake(&[
        ("a", "select * from range(3) r(x)"),
        ("b", "select * from range(3, 6) r(x)"),
    ])
    .await;
    std::fs::write(lake.path("t/z.parquet"), "not parquet").unwrap();
    lake.expect("from '{dir}/t' limit 2 offset 2", &["2", "3"])
        .await;
    lake.expect("from '{dir}/t' limit 0", &[]).await;
    lake.refused("from '{dir}/t' limit 7", &["z.parquet"]).await;
    lake.refused("from '{dir}/t' order by x limit 1", &["z.parquet"])
        .await;
}

#[tokio::test]
async fn filename_is_each_rows_file() {
    let lake = lake(&[("a", "select 1 x"), ("b", "select 2 x")]).await;
    lake.expect(
        "select x from read_files('{dir}/t', filename => true) where filename like '%/b.parquet'",
        &["2"],
    )
    .await;
}

#[tokio::test]
async fn a_lake_tables_root_is_not_read_as_raw_files() {
    let lake = lake(&[("a", "select 1 x")]).await;
    std::fs::create_dir(lake.path("t/_delta_log")).unwrap();
    lake.refused("from '{dir}/t'", &["Delta"]).await;
}

#[tokio::test]
async fn every_nan_is_one_value_above_all_numbers() {
    let lake = Lake::new();
    lake.write(
        "t.parquet",
        &column(
            "x",
            Float64Array::from(vec![1.0, -f64::NAN, f64::NAN, -0.0]),
        ),
    );
    lake.expect("select count(*) from '{dir}/t.parquet' where x > 5", &["2"])
        .await;
    lake.expect("select count(*) from '{dir}/t.parquet' where x < 5", &["2"])
        .await;
    lake.expect("select count(*) from '{dir}/t.parquet' where x = 0", &["1"])
        .await;
    lake.expect(
        "select count(distinct x) from '{dir}/t.parquet' where x <> 0",
        &["2"],
    )
    .await;
}

#[tokio::test]
async fn a_nan_inside_a_list_is_that_value_too() {
    let lake = Lake::new();
    lake.write(
        "t.parquet",
        &column(
            "l",
            ListArray::from_iter_primitive::<Float64Type, _, _>([Some([
                Some(1.0),
                Some(-f64::NAN),
            ])]),
        ),
    );
    lake.expect(
        "select l[1] > 5, l[2] > 5 from '{dir}/t.parquet'",
        &["false|true"],
    )
    .await;
}

#[tokio::test]
async fn an_interval_keeps_its_months_days_and_time() {
    let lake = Lake::new();
    let days: ArrayRef = Arc::new(IntervalDayTimeArray::from(vec![IntervalDayTime::new(
        3, 1500,
    )]));
    let months = ListArray::from_iter_primitive::<IntervalYearMonthType, _, _>([Some([Some(14)])]);
    let batch = RecordBatch::try_from_iter([
        ("d", days),
        ("m", months.values().clone()),
        ("l", Arc::new(months)),
    ])
    .unwrap();
    // Without Arrow's own schema, as other engines write it.
    let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
    let file = std::fs::File::create(lake.path("t.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new_with_options(file, batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    lake.expect(
        "from '{dir}/t.parquet'",
        &["3 days 1.500000000 secs|14 mons|[14 mons]"],
    )
    .await;
}

#[tokio::test]
async fn an_enum_is_text_and_must_be_utf8() {
    let lake = Lake::new();
    for (name, value) in [("good", &b"RED"[..]), ("bad", b"\xff")] {
        let schema =
            Arc::new(parse_message_type("message m { required binary e (ENUM); }").unwrap());
        let file = std::fs::File::create(lake.path(format!("{name}.parquet"))).unwrap();
        let mut writer = SerializedFileWriter::new(file, schema, Arc::default()).unwrap();
        let mut group = writer.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        column
            .typed::<ByteArrayType>()
            .write_batch(&[value.into()], None, None)
            .unwrap();
        column.close().unwrap();
        group.close().unwrap();
        writer.close().unwrap();
    }
    lake.expect(
        "select e, lower(e) from '{dir}/good.parquet' where e = 'RED'",
        &["RED|red"],
    )
    .await;
    lake.refused("from '{dir}/bad.parquet'", &["bad.parquet", "UTF-8"])
        .await;
}

#[tokio::test]
async fn an_instant_is_shown_in_the_sessions_zone_not_the_writers() {
    let lake = Lake::new();
    lake.write(
        "t.parquet",
        &column(
            "ts",
            TimestampMicrosecondArray::from(vec![0]).with_timezone("Asia/Seoul"),
        ),
    );
    let hour = "select extract(hour from ts)::int from '{dir}/t.parquet'";
    lake.expect(hour, &["0"]).await;
    lake.expect(&format!("set timezone = 'Europe/Paris'; {hour}"), &["1"])
        .await;
}
