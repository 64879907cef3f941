//! A scan tests a join's integer keys in a bitmap, and loses no row by it.

use crate::harness::Lake;

const MANY: &str = "'{dir}/many.parquet' m";
const FEW: &str = "'{dir}/few.parquet' f";

/// `many` has the ids from -5,000 to 4,999 and a NULL. `few` has every tenth from -2,000 to 1,990,
/// and a NULL.
async fn tables(many_type: &str, few_type: &str) -> Lake {
    let lake = Lake::new();
    for (name, range, sql_type) in [
        ("many", "-5000, 5000", many_type),
        ("few", "-2000, 2000, 10", few_type),
    ] {
        let sql =
            format!("select id::{sql_type} id from range({range}) r(id) union all select null");
        lake.write_sql(&format!("{name}.parquet"), &sql).await;
    }
    lake
}

async fn bitmap_bytes(lake: &Lake, sql: &str, rows: &[&str]) -> f64 {
    lake.expect(sql, rows).await;
    let _alone = lake.alone();
    lake.figure(sql, "bitmap_bytes").await
}

#[tokio::test]
async fn keys_of_any_width_match_as_they_are_read_and_once_they_are_cached() {
    for (many, few) in [
        ("bigint", "bigint"),
        ("int", "bigint"),
        ("bigint", "smallint"),
        ("smallint", "smallint"),
    ] {
        let lake = tables(many, few).await;
        let sql = format!("select count(*), sum(m.id) from {FEW} join {MANY} using (id)");
        for _ in 0..3 {
            let bytes = bitmap_bytes(&lake, &sql, &["400|-2000"]).await;
            assert_eq!(bytes, 504.0, "{many}, {few}");
        }
        lake.assert_idle().await;
    }
}

#[tokio::test]
async fn every_kind_of_join_keeps_its_rows() {
    let lake = tables("bigint", "bigint").await;
    let (in_many, in_few) = (
        format!("(select 1 from {MANY} where m.id = f.id)"),
        format!("(select 1 from {FEW} where m.id = f.id)"),
    );
    for (from, count) in [
        (format!("{FEW} left join {MANY} using (id)"), "401"),
        (format!("{FEW} right join {MANY} using (id)"), "10001"),
        (format!("{FEW} full join {MANY} using (id)"), "10002"),
        (format!("{FEW} where exists {in_many}"), "400"),
        (format!("{FEW} where not exists {in_many}"), "1"),
        (format!("{MANY} where exists {in_few}"), "400"),
        (format!("{MANY} where not exists {in_few}"), "9601"),
        (format!("{FEW} where id * 3 not in (from {MANY})"), "0"),
        (
            format!("{FEW} join {MANY} on f.id is not distinct from m.id"),
            "401",
        ),
        (format!("{FEW} join {MANY} on f.id * 3 = m.id"), "333"),
        (format!("{FEW} join {MANY} on f.id = m.id + 6001"), "99"),
        (format!("{FEW} join {MANY} on f.id = abs(m.id)"), "399"),
        (
            format!("{FEW} join {MANY} on f.id = m.id and f.id > 9000"),
            "0",
        ),
    ] {
        let sql = format!("select count(*) from {from}");
        lake.expect(&sql, &[count]).await;
    }
}

#[tokio::test]
async fn two_joins_on_one_column_both_count() {
    let lake = tables("bigint", "bigint").await;
    let sql = format!(
        "select count(*), max(m.id) from {MANY} join {FEW} on f.id = m.id \
         join '{{dir}}/few.parquet' g on g.id * 3 = m.id"
    );
    assert!(bitmap_bytes(&lake, &sql, &["133|1980"]).await > 0.0);
}

#[tokio::test]
async fn keys_that_lie_far_apart_are_looked_up_in_the_hash_table() {
    let lake = tables("bigint", "bigint").await;
    let sql = format!("select count(*) from {FEW} join {MANY} on f.id * 250 = m.id");
    assert_eq!(bitmap_bytes(&lake, &sql, &["4"]).await, 0.0);
}
