//! Integers never wrap.

use crate::harness::Lake;

const MAX: &str = "9223372036854775807";
const MIN: &str = "(-9223372036854775808)";

#[tokio::test]
async fn an_operator_that_overflows_fails_on_columns_and_on_constants() {
    let lake = Lake::new();
    lake.write_sql(
        "t.parquet",
        &format!("select {MAX} as hi, {MIN} as lo, 100000::int as n, 0::ubigint as u"),
    )
    .await;
    for expression in [
        "hi + 1", "lo - 1", "hi * 2", "-lo", "abs(lo)", "lo // -1", "hi << 1", "1 << hi", "lo << 1",
    ] {
        lake.refused(
            &format!("select {expression} from '{{dir}}/t.parquet'"),
            &["overflow"],
        )
        .await;
        lake.refused(
            &format!(
                "select {}",
                expression.replace("hi", MAX).replace("lo", MIN)
            ),
            &["overflow"],
        )
        .await;
    }
    for sql in [
        "select n * n from '{dir}/t.parquet'",
        "select u - 1::ubigint from '{dir}/t.parquet'",
        "select 1 from '{dir}/t.parquet' where hi + n < 0",
        "select (select max(hi + 1) from '{dir}/t.parquet')",
        "select array_transform([hi], x -> x + 1) from '{dir}/t.parquet'",
        "select * from (values (9223372036854775807 + 1))",
    ] {
        lake.refused(sql, &["overflow"]).await;
    }
}

#[tokio::test]
async fn operators_that_fit_are_exact() {
    let lake = Lake::new();
    let sql = format!(
        "select {MAX} - 1, -{MAX}, 1::bigint << 62, 8 >> 70, -8 >> 1, 1 + null, case when false then {MAX} + 1 end"
    );
    lake.expect(
        &sql,
        &["9223372036854775806|-9223372036854775807|4611686018427387904|0|-4|NULL|NULL"],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sum_is_exact_in_every_form() {
    let lake = Lake::new();
    let rows = format!(
        "values (1, 1, {MAX}), (2, 1, {MAX}), (3, 1, {MAX} - 1), (4, 2, {MIN}), (5, 2, {MIN}), (6, 3, null)"
    );
    lake.write_sql(
        "t/a.parquet",
        &format!("select * from ({rows}) t(id, g, x)"),
    )
    .await;
    lake.write_sql("t/b.parquet", "select 7 as id, 2 as g, -1 as x")
        .await;
    let expect = async |select: &str, rest: &str, rows: &[&str]| {
        lake.expect(&format!("select {select} from '{{dir}}/t' {rest}"), rows)
            .await;
    };
    expect("sum(x)", "", &["9223372036854775803"]).await;
    expect("sum(x)", "where g = 1", &["27670116110564327420"]).await;
    expect("sum(x)", "where g > 2", &["NULL"]).await;
    expect(
        "sum(x)",
        "group by g order by g",
        &["27670116110564327420", "-18446744073709551617", "NULL"],
    )
    .await;
    expect(
        "sum(x) filter (where id > 1)",
        "group by g order by g limit 1",
        &["18446744073709551613"],
    )
    .await;
    expect("sum(distinct x)", "where g = 1", &["18446744073709551613"]).await;
    expect(
        "sum(distinct x), count(distinct id)",
        "where g = 1",
        &["18446744073709551613|3"],
    )
    .await;
    expect(
        "sum(x), count(distinct id)",
        "where g = 1",
        &["27670116110564327420|3"],
    )
    .await;
    expect(
        "sum(x::ubigint), sum(id::tinyint), sum(id > 1)",
        "where g = 1",
        &["27670116110564327420|6|2"],
    )
    .await;
    let sliding = "over (order by id rows 1 preceding)";
    let rows = [
        "9223372036854775807|9223372036854775807",
        "18446744073709551614|9223372036854775807",
        "18446744073709551613|18446744073709551613",
        "-2|-2",
    ];
    expect(
        &format!("sum(x) {sliding}, sum(distinct x) {sliding}"),
        "order by id limit 4",
        &rows,
    )
    .await;
}

#[tokio::test]
async fn a_sum_of_decimals_beyond_38_digits_fails() {
    let lake = Lake::new();
    let big = format!("{}::decimal(38,0)", "9".repeat(38));
    for rows in [2, 4] {
        let from = format!("from (select {big} - range as x, range as n from range({rows}))");
        for select in [
            "sum(x)",
            "sum(distinct x), count(distinct n)",
            "sum(x) over ()",
        ] {
            lake.refused(&format!("select {select} {from}"), &["overflow"])
                .await;
        }
        lake.refused(
            &format!("select sum(x) {from} group by n < 9"),
            &["overflow"],
        )
        .await;
    }
    lake.expect(
        "select sum(x), sum(x::double) from (values (0.25), (0.50)) t(x)",
        &["0.75|0.75"],
    )
    .await;
}
