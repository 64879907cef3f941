//! DuckDB's answer or a clear error. Expected values are DuckDB 2.0's.

use crate::harness::Lake;

async fn expect_values(lake: &Lake, cases: &[(&str, &str)]) {
    for (expression, value) in cases {
        lake.expect(&format!("select {expression}"), &[value]).await;
    }
}

#[tokio::test]
async fn operators_mean_what_they_do_in_duckdb() {
    expect_values(
        &Lake::new(),
        &[
            (
                "sum(x > 0) / count(*) from range(3) t(x)",
                "0.6666666666666666",
            ),
            (
                "1.0 / 3, 1::float / 4, 1 / 0, null / 2",
                "0.3333333333333333|0.25|inf|NULL",
            ),
            ("7 // 2, -7 // 2, 7.5 // 2", "3|-3|3.75"),
            ("sum(x) // 2, -sum(x) // 4 from range(3) t(x)", "1|0"),
            ("2 ^ 3, -2 ^ 2, 2 * 3 ^ 2, 2 ^ 3 ^ 2", "8.0|4.0|18.0|64.0"),
            ("'a' || 1 + 2, 1 | 2 & 2, 1 << 1 + 1", "a3|2|4"),
            ("1 is distinct from 2 and false", "false"),
            ("substr('hello', -2), substr('hello', -7, 3), substr('hello', 0, 2)", "lo|h|h"),
("timestamp '2020-01-03' - timestamp '2020-01-01' > interval 1 day", "true"),
("interval 24 hours = interval 1 day, interval 31 days > interval 1 month", "true|true"),
("sum(x), sum(x::double), sum(x::int + 1), sum(x + 1) from range(3) t(x)", "3|3.0|6|6"),
("min(x) from (values (1e0 / 3), (0.5)) t(x)", "0.3333333333333333"),
("distinct x % 2 from range(5) t(x) order by x % 2 desc limit 1", "1"),
("x + 1, grouping(x + 1) from range(2) t(x) group by rollup(x + 1) order by 2 desc limit 1", "NULL|1"),
("1_000, 1e3, 0.1 + 0.2 = 0.3", "1000|1000.0|true"),
            (
                r"'a\b' like 'a\b', 'a_' like 'a\_', 'a_' like 'a\_' escape '\'",
                "true|false|true",
            ),
            (
                "'abc' similar to 'a%', 'abc' similar to 'a.*'",
                "false|true",
            ),
            (
                "avg(x), median(x::int) from (values (1.0), (2.0), (2.0), (1.0)) t(x)",
                "1.5|1.5",
            ),
            (
                "avg(x) from (values (1.0), (0.0), (0.0)) t(x)",
                "0.3333333333333333",
            ),
        ],
    )
    .await;
}

#[tokio::test]
async fn casts_to_integers_round() {
    expect_values(&Lake::new(), &[
        ("2.7::int, 2.5::int, (-2.5)::int", "3|3|-3"),
        ("2.7::double::int, 2.5::double::int, 3.5::float::int", "3|2|4"),
        ("try_cast(2.7 as int), try_cast('2.7' as int), try_cast('x' as int), try_cast(1e30 as int)", "3|3|NULL|NULL"),
        ("1.5::decimal", "1.500"),
("timestamp '2020-01-10 10:00:00.5'::varchar, timestamptz '2020-01-10 10:00:00'::varchar", "2020-01-10 10:00:00.5|2020-01-10 10:00:00+00"),
    ])
    .await;
}

#[tokio::test]
async fn a_double_meets_a_decimal_as_a_double() {
    let from = "from (values ('nan'::double), (1e30), (1e-20), (0.1::double)) t(x)";
    let count = |condition: &str| format!("count(*) {from} where {condition}");
    expect_values(
        &Lake::new(),
        &[
            (&count("x > 0.0"), "4"),
            ("1e-20 except select 0.0", "1e-20"),
            (&count("x between 0.05 and 0.15"), "1"),
            (&count("x in (0.1, 0.2)"), "1"),
            (&count("x in (select 0.1)"), "1"),
            (&count("coalesce(x, 0.5) > 0"), "4"),
            (&count("case when x > 0 then x else 0.5 end > 0"), "4"),
        ],
    )
    .await;
    Lake::new()
        .expect(
            "select 0.5 as x union all select 1e30 order by x",
            &["0.5", "1e30"],
        )
        .await;
}

#[tokio::test]
async fn text_compared_with_a_number_is_a_number() {
    let lake = Lake::new();
    lake.write_sql(
        "t.parquet",
        "select * from (values ('06'), ('10'), ('100')) t(s)",
    )
    .await;
    for (condition, count) in [
        ("s = 6", "1"),
        ("s > 9", "2"),
        ("s in (6, 10)", "2"),
        ("s < 6.5", "1"),
        ("s = '6'", "0"),
    ] {
        lake.expect(
            &format!("select count(*) from '{{dir}}/t.parquet' where {condition}"),
            &[count],
        )
        .await;
    }
}

#[tokio::test]
async fn nulls_sort_last_and_order_by_all_orders() {
    let lake = Lake::new();
    lake.expect(
        "from (values (1), (null), (2)) t(x) order by x desc",
        &["2", "1", "NULL"],
    )
    .await;
    lake.expect(
        "select 2, 1 union all select 1, 3 union all select 1, 2 order by all",
        &["1|2", "1|3", "2|1"],
    )
    .await;
    lake.expect(
        "from range(9) order by 1 desc offset 1 fetch first 2 rows only",
        &["7", "6"],
    )
    .await;
}

#[tokio::test]
async fn times_follow_the_sessions_zone() {
    let lake = Lake::new();
    expect_values(
        &lake,
        &[
            (
                "timestamptz '2020-01-01 12:00:00' at time zone 'America/New_York'",
                "2020-01-01T07:00:00",
            ),
            (
                "(timestamptz '2020-01-01 12:00:00' at time zone 'America/New_York')::timestamp",
                "2020-01-01T07:00:00",
            ),
            (
                "(timestamp '2020-01-01 12:00:00' at time zone 'America/New_York')::timestamp",
                "2020-01-01T17:00:00",
            ),
            (
                "date '2020-01-01' + interval 1 hour, date '2020-01-01' + 1",
                "2020-01-01T01:00:00|2020-01-02",
            ),
            (
                "timestamp '2020-01-01' < '9999-12-31', date '9999-12-31' > timestamp '2020-01-01'",
                "true|true",
            ),
            (
                "'2020-01-01 00:00:00'::timestamp_s < timestamp '2020-01-01 00:00:00.5'",
                "true",
            ),
        ],
    )
    .await;
    lake.write_sql(
        "ms.parquet",
        "select '2020-01-01 00:00:00.001'::timestamp_ms as ts",
    )
    .await;
    for (condition, count) in [("<", "1"), ("=", "0"), (">=", "0")] {
        let sql = format!(
            "select count(*) from '{{dir}}/ms.parquet' where ts {condition} '2020-01-01 00:00:00.0015'"
        );
        lake.expect(&sql, &[count]).await;
    }
    lake.write_sql(
        "t.parquet",
        "select timestamptz '2020-01-01 20:00:00' as ts",
    )
    .await;
    let sql = "set timezone = 'Asia/Seoul';
        select ts::timestamp, ts::date, extract(hour from ts), ts = '2020-01-02 05:00:00', ts > date '2020-01-02'
        from '{dir}/t.parquet'";
    lake.expect(sql, &["2020-01-02T05:00:00|2020-01-02|5|true|true"])
        .await;
}

#[tokio::test]
async fn a_cast_of_a_time_column_is_not_lost_when_it_is_compared() {
    let lake = Lake::new();
    let times = "select date '2020-01-02' as d, timestamp '2020-01-02' as us, '2020-01-02 00:00:00.0000005'::timestamp_ns as ns";
    lake.write_sql("t.parquet", times).await;
    lake.session.set("timezone", "Asia/Seoul").unwrap();
    for (condition, count) in [
        ("ns::timestamp = timestamp '2020-01-02'", "1"),
        ("ns::timestamp > timestamp '2020-01-02'", "0"),
        ("us = timestamptz '2020-01-01 15:00:00+00'", "1"),
        ("d < timestamp '2020-01-02 00:00:01'", "1"),
        ("d >= timestamp '2020-01-02 00:00:01'", "0"),
        ("d <= date '2020-01-03' - interval 1 day", "1"),
        (
            "d in (timestamp '2020-01-02 00:00:01', timestamp '2020-01-03')",
            "0",
        ),
    ] {
        lake.expect(
            &format!("select count(*) from '{{dir}}/t.parquet' where {condition}"),
            &[count],
        )
        .await;
    }
    let plan = lake
        .rows("explain select * from '{dir}/t.parquet' where d <= timestamp '2020-01-02 12:00:00'")
        .await
        .concat();
    assert!(
        plan.contains("< 2020-01-03") && !plan.contains("retime"),
        "{plan}"
    );
}

#[tokio::test]
async fn no_clause_is_ignored() {
    let lake = Lake::new();
    for (sql, word) in [
        ("select * from range(9) with ordinality", "WITH ORDINALITY"),
        (
            "select * from range(2) positional join (select 1)",
            "JOIN needs ON",
        ),
        ("select 1 from range(1) for update", "FOR UPDATE"),
        ("select 'a' collate nocase = 'A'", "COLLATE"),
        (
            "select to_char(date '2020-01-01', 'YYYY-MM-DD')",
            "%Y-%m-%d",
        ),
    ] {
        lake.refused(sql, &[word]).await;
    }
}
