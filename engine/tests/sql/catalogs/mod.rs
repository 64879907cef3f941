//! Catalogs, external tables and views, through SQL.

mod ddl;
mod information_schema;
mod options;
mod remote;
mod rights;
mod views;

use crate::harness::Lake;

/// The catalog `lake`, with `db.t` (`id` from 0 to 99), `db.Small` and `Other.u`.
async fn lake() -> Lake {
    let lake = Lake::new();
    for (table, sql) in [
        ("db/t", "select id from range(100) r(id)"),
        ("db/Small", "select 1::bigint id, 'one' word"),
        ("Other/u", "select 7::bigint n"),
        ("db/_staging", "select 0::bigint n"),
    ] {
        lake.write_sql(&format!("warehouse/{table}/0.parquet"), sql)
            .await;
    }
    lake.expect(
        "create catalog lake properties ('type' = 'files', 'warehouse' = '{dir}/warehouse')",
        &[],
    )
    .await;
    lake
}

/// Each scan's batch size with its level, as `EXPLAIN` prints them, sorted.
async fn batch_sizes(lake: &Lake, sql: &str) -> Vec<String> {
    let plan = lake.rows(&format!("explain {sql}")).await.join("\n");
    let options = plan.split("read.batch-size=").skip(1);
    let mut sizes: Vec<_> = options
        .map(|rest| rest[..=rest.find(')').unwrap()].to_owned())
        .collect();
    sizes.sort();
    sizes
}

/// A result's one value, with `{dir}` for the lake's folder.
async fn shown(lake: &Lake, sql: &str) -> String {
    let dir = lake.path("");
    lake.rows(sql)
        .await
        .concat()
        .replace(dir.to_str().unwrap(), "{dir}/")
}
