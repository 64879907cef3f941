//! What a scan reads, skips and keeps in order.

use futures::TryStreamExt;
use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};

use trawl_engine::{ByteSize, Config, ErrorKind};

use crate::harness::Lake;

/// Ten row groups of ten pages of 100 rows.
fn paged() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_max_row_group_row_count(Some(1000))
        .set_data_page_row_count_limit(100)
        .set_write_batch_size(100)
}

async fn numbers(properties: WriterPropertiesBuilder) -> Lake {
    let lake = Lake::new();
    let sql = "select id, id * 7919 % 10000 * 2 as even, 'w' || id * 7919 % 10000 as word, \
               {'n': id, 'hash': sha512(id::varchar)} as s from range(10000) r(id)";
    lake.write_with("t.parquet", &lake.batch(sql).await, properties.build());
    lake
}

/// Asserts the rows of `sql`, and returns one figure of its analysis.
async fn figure(lake: &Lake, sql: &str, rows: &[&str], name: &str) -> f64 {
    let sql = sql.replace(" T ", " '{dir}/t.parquet' ");
    lake.expect(&sql, rows).await;
    let _alone = lake.alone();
    lake.figure(&sql, name).await
}

#[tokio::test]
async fn statistics_prune_files_row_groups_and_pages() {
    let lake = numbers(paged()).await;
    let sql = "select count(*), min(even) from T where id between 2250 and 2349";
    assert_eq!(
        figure(&lake, sql, &["100|110"], "row_groups_pruned").await,
        9.0
    );
    assert_eq!(
        figure(&lake, sql, &["100|110"], "rows_page_pruned").await,
        800.0
    );
    assert_eq!(
        figure(&lake, "select id from T where id < 0", &[], "files_pruned").await,
        1.0
    );
    assert_eq!(
        figure(
            &lake,
            "select id from T where s.n = 5",
            &["5"],
            "row_groups_pruned"
        )
        .await,
        9.0
    );

    lake.session.set("scan.shortcuts", "false").unwrap();
    assert_eq!(
        figure(&lake, sql, &["100|110"], "row_groups_pruned").await,
        0.0
    );
}

#[tokio::test]
async fn a_column_decoded_for_a_few_pages_serves_later_conditions_and_the_output() {
    let lake = Lake::new();
    let rows = "select id, 'w' || id // 3 as word from range(60000) r(id)";
    let pages = paged().set_max_row_group_row_count(None);
    // The dictionaries are given up between the first and the second stretch of rows.
    let pages = pages.set_dictionary_page_size_limit(20_000);
    lake.write_with("t.parquet", &lake.batch(rows).await, pages.build());
    let sql = "select id, word from T \
               where (id between 150 and 420 or id between 30950 and 31250 or id > 59800) \
               and id % 200 = 1 and word not like '%400' order by id";
    let expected = ["201|w67", "401|w133", "31001|w10333", "59801|w19933"];
    let sql = sql.replace(" T ", " '{dir}/t.parquet' ");
    lake.expect(&sql, &expected).await;
    let _alone = lake.alone();
    let plan = lake.rows(&format!("explain analyze {sql}")).await.concat();
    assert!(plan.contains("rows_page_pruned=59.00 K"), "{plan}");
}

#[tokio::test]
async fn bloom_filters_prune_what_bounds_cannot() {
    let lake = numbers(
        paged()
            .set_bloom_filter_enabled(true)
            .set_bloom_filter_fpp(0.0001),
    )
    .await;
    let pruned = async |sql, rows| figure(&lake, sql, rows, "row_groups_bloom_pruned").await;
    assert_eq!(
        pruned("select id from T where even = 5001", &[]).await,
        10.0
    );
    assert_eq!(
        pruned("select id from T where word = 'w7919'", &["1"]).await,
        9.0
    );
    assert_eq!(
        pruned("select id from T where even in (5001, 15838)", &["1"]).await,
        9.0
    );
}

#[tokio::test]
async fn a_struct_field_is_read_without_its_siblings() {
    let lake = numbers(paged()).await;
    let field = figure(
        &lake,
        "select sum(s.n) from T t",
        &["49995000"],
        "bytes_fetched",
    )
    .await;
    let whole = figure(
        &lake,
        "select count(distinct s.hash) from T t",
        &["10000"],
        "bytes_fetched",
    )
    .await;
    assert!(3.0 * field < whole, "{field} of {whole}");
}

#[tokio::test]
async fn joins_and_top_k_prune_as_they_run() {
    let lake = numbers(paged()).await;
    lake.write_sql("keys.parquet", "select * from range(4100, 4103) r(id)")
        .await;
    let join = "select sum(t.id) from '{dir}/keys.parquet' k join T t using (id)";
    assert_eq!(
        figure(&lake, join, &["12303"], "row_groups_pruned").await,
        9.0
    );
    assert!(
        figure(
            &lake,
            "select id from T order by id limit 2",
            &["0", "1"],
            "row_groups_pruned"
        )
        .await
            >= 5.0
    );
}

#[tokio::test]
async fn an_outer_join_prunes_a_side_that_has_a_constant() {
    let lake = numbers(paged()).await;
    lake.write_sql("keys.parquet", "select * from range(4100, 4103) r(id)")
        .await;
    let (keys, tagged) = ("'{dir}/keys.parquet' k", "(select id, 'a' tag from T t) t");
    for from in [
        format!("{keys} left join {tagged}"),
        format!("{tagged} right join {keys}"),
    ] {
        let sql = format!("select sum(t.id), max(tag) from {from} on k.id = t.id");
        let pruned = figure(&lake, &sql, &["12303|a"], "row_groups_pruned").await;
        assert_eq!(pruned, 9.0, "{from}");
    }
}

#[tokio::test]
async fn a_scan_and_its_dynamic_filters_start_afresh_in_each_round_of_a_recursive_cte() {
    let lake = numbers(paged()).await;
    let hops = "with recursive walk(id) as (select 5::bigint union all \
                select t.id + 1500 from walk join '{dir}/t.parquet' t on t.id = walk.id) select id from walk order by 1";
    lake.expect(
        hops,
        &["5", "1505", "3005", "4505", "6005", "7505", "9005", "10505"],
    )
    .await;

    lake.write_sql("keys.parquet", "select * from range(0, 10000, 2000) r(id)")
        .await;
    let inner_join = "with recursive walk(id) as (select 0::bigint union all select j.id + 2000 from walk join \
                      (select t.id from '{dir}/keys.parquet' k join '{dir}/t.parquet' t using (id)) j on j.id = walk.id) \
                      select count(*), max(id) from walk";
    lake.expect(inner_join, &["6|10000"]).await;

    let top_k = "with recursive walk(n, id) as (select 0, 0::bigint union all select n + 1, walk.id + best.id from walk, \
                 (select id from '{dir}/t.parquet' order by id desc limit 1) best where n < 3) select id from walk order by n";
    lake.expect(top_k, &["0", "9999", "19998", "29997"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_keep_their_order_though_row_groups_decode_in_parallel() {
    let lake = Lake::new();
    let batch = lake
        .batch("select id, sha512(id::varchar) h from range(30000) r(id)")
        .await;
    lake.write_with("t.parquet", &batch, paged().build());
    let from = "read_files('{dir}/t.parquet', 'file-reader-async-threshold' => '1 MB')";
    let alone = lake.alone();
    assert_eq!(lake.figure(&format!("from {from}"), "splits").await, 30.0);
    assert_eq!(lake.figure("from '{dir}/t.parquet'", "splits").await, 1.0);
    drop(alone);

    let thirds: Vec<_> = (0..30000).step_by(3).map(|id| id.to_string()).collect();
    assert_eq!(
        lake.rows(&format!("select id from {from} where id % 3 = 0"))
            .await,
        thirds
    );
    lake.expect(
        &format!("select sum(id) from (from {from} limit 2 offset 20999)"),
        &["41999"],
    )
    .await;
    lake.expect(
        &format!(
            "select count(*) from (select id, row_number() over () n from {from}) where n <> id + 1"
        ),
        &["0"],
    )
    .await;
}

#[tokio::test]
async fn the_batch_size_bounds_batches_above_and_below_the_default() {
    let lake = Lake::new();
    lake.write_sql("t.parquet", "select * from range(70000) r(id)")
        .await;
    for size in [700, 8192, 65536] {
        let rows = lake
            .start(&format!(
                "from read_files('{{dir}}/t.parquet', 'read.batch-size' => {size})"
            ))
            .await;
        let sizes: Vec<_> = rows
            .unwrap()
            .map_ok(|batch| batch.num_rows())
            .try_collect()
            .await
            .unwrap();
        assert_eq!(
            (sizes.iter().max(), sizes.iter().sum()),
            (Some(&size), 70000)
        );
    }
}

#[tokio::test]
async fn a_condition_that_may_fail_sees_only_rows_that_pass_the_others() {
    let lake = Lake::new();
    let sql = "select id, case when id % 2 = 0 then 'x' else '7' end v from range(1000) r(id)";
    lake.write_sql("t.parquet", sql).await;
    lake.expect(
        "select count(*) from '{dir}/t.parquet' where v <> 'x' and v::int = 7",
        &["500"],
    )
    .await;
    lake.expect(
        "select count(*) from '{dir}/t.parquet' where id % 2 = 1 and v::int = 7",
        &["500"],
    )
    .await;
    lake.refused(
        "select count(*) from '{dir}/t.parquet' where v::int = 7",
        &["'x'"],
    )
    .await;
}

#[tokio::test]
async fn a_damaged_byte_anywhere_is_an_answer_or_an_error_that_names_the_file() {
    let lake = Lake::new();
    let batch = lake
        .batch("select id, 'w' || id % 3 w, [id] l from range(40) r(id)")
        .await;
    lake.write_with(
        "t.parquet",
        &batch,
        paged().set_compression(Compression::SNAPPY).build(),
    );
    let intact = std::fs::read(lake.path("t.parquet")).unwrap();
    let mut refusals = 0;
    for at in (0..intact.len()).step_by(5) {
        let mut damaged = intact.clone();
        damaged[at] ^= 0x55;
        std::fs::write(lake.path("t.parquet"), damaged).unwrap();
        if let Err(error) = lake.try_batch("from '{dir}/t.parquet'").await {
            assert!(
                error.to_string().contains("t.parquet"),
                "byte {at}: {error}"
            );
            refusals += 1;
        }
    }
    assert!(refusals > 20);
}

#[tokio::test]
async fn a_row_group_larger_than_memory_is_read_from_disk_a_page_at_a_time() {
    let small = Lake::with_config(Config {
        memory_limit: Some(ByteSize(8 << 20)),
        ..Config::default()
    });
    let batch = Lake::new()
        .batch("select id, repeat(id::varchar, 100) h from range(10000, 40000) r(id)")
        .await;
    small.write("t.parquet", &batch);
    assert!(std::fs::metadata(small.path("t.parquet")).unwrap().len() > 12 << 20);
    small
        .expect(
            "select sum(length(h)) from '{dir}/t.parquet'",
            &["15000000"],
        )
        .await;

    let _alone = small.alone();
    let mut rows = small
        .start("select h from read_files('{dir}/t.parquet', 'read.batch-size' => 100)")
        .await
        .unwrap();
    rows.try_next().await.unwrap();
    small.write("t.parquet", &batch.slice(1, 29_000));
    assert_eq!(
        rows.try_collect::<Vec<_>>().await.unwrap_err().kind(),
        ErrorKind::FileChanged
    );
}

#[tokio::test]
async fn a_page_whose_checksum_is_wrong_is_an_error() {
    let lake = Lake::new();
    let mut bytes = include_bytes!("../../../fixtures/checksummed.parquet").to_vec();
    std::fs::write(lake.path("t.parquet"), &bytes).unwrap();
    lake.expect("from '{dir}/t.parquet'", &["intact"]).await;

    let value = bytes
        .windows(6)
        .position(|bytes| bytes == b"intact")
        .unwrap();
    bytes[value] = b'I';
    std::fs::write(lake.path("t.parquet"), &bytes).unwrap();
    lake.refused("from '{dir}/t.parquet'", &["t.parquet", "checksum"])
        .await;
}
