//! Workers never change an answer: seeded queries over seeded files, on one node and then on three.

use rand::prelude::*;

use crate::differential::{OVERFLOWING, condition, properties, query, table};
use crate::harness::{Lake, lines};

const FILES: &str = "read_files('{dir}/t/', schema => 'all')";

/// `A` and `B` stand for filtered relations and `K` for a key. Each query's rows are certain, and
/// their order too if it ends in `order by all`.
const SHAPES: &[&str] = &[
    "select count(*), sum(a.id), sum(b.id) from A a JOIN B b on a.id = b.id + 7",
    "select a.K, count(*), count(b.id) from A a JOIN (select K, max(id) id from B group by 1) b on a.K = b.K group by 1",
    "select count(*), sum(a.id), sum(b.id) from A a JOIN B b on a.id = b.id and a.small < b.s.n",
    "select count(*), sum(b.id) from A a JOIN (select distinct K, 1 id from B) b on a.K is not distinct from b.K",
    "select count(*), sum(a.id), sum(b.id) from (from A order by id limit 9) a JOIN B b on a.id > b.id",
    "select count(*), sum(a.id), sum(b.id) from A a JOIN (from B order by id desc limit 9) b on a.id < b.id + 20",
    "select a.id, b.K from (from A order by id limit 40) a JOIN B b using (id) order by all",
    "select count(*), sum(a.id) from (from A limit 50 offset 3) a JOIN B b using (id)",
    "select a.K, count(*) from A a JOIN B b using (id) JOIN A c on c.id = b.id + 1 group by 1",
    "select count(*), sum(id) from A a, range(3), (values (1), (2)) v(x) where x < small",
    "select count(*), sum(a.id + b.n) from A a, (select count(*) n from B group by p) b",
    "select count(*), sum(id) from A where K NOT in (select K from B)",
    "select count(*), sum(id) from A where id NOT in (select id + small from B)",
    "select count(*), sum(id) from A a where NOT exists (select 1 from B b where b.id = a.id + 1 and b.K = a.K)",
    "select count(*), sum(id) from A a where small = 1 or NOT exists (select 1 from B b where b.id = a.id * 2)",
    "select count(*), sum(id) from A a where id > (select min(id) from B b where b.K = a.K)",
    "select count(*), (select max(K) from B) from A where id > (select avg(id) from B where K < (select max(K) from A))",
    "select K, count(*) from (select K from A union all select K from B) group by 1",
    "select K from A union select K from B union select null",
    "select count(*), sum(n) from (select id n from A union all select count(*) from B union all select 7)",
    "select count(*), sum(n) from (select id n from A union all (select id from B order by id limit 5))",
    "select count(*), sum(n) from (select count(*) n from A group by K union all select max(id) from B group by K)",
    "select K from A intersect select K from B",
    "select K from A except select K from B",
    "select K, p, grouping(K), count(*), sum(id) from A group by cube (K, p)",
    "select K, p, count(distinct small) from A group by grouping sets ((K), (p), ())",
    "select K, count(distinct word), count(distinct id), sum(distinct small), median(id) from A group by 1",
    "select c, K, count(*) from (select 1 c, * from A) group by cube (c, K) order by all",
    "select count(distinct K) from A",
    "select p, first_value(K order by id), last_value(K order by id), array_agg(K order by id desc)[2] from A group by 1",
    "select count(*) from (select distinct K from A limit 3)",
    "select K, max(id) m from A group by 1 order by m desc limit 4",
    "select distinct on (K) K, id from A order by K, id desc",
    "select id, K from A order by all limit 30 offset 11",
    "select K, id from A order by all",
    "select sum(x), count(*) from (select unnest([id, small]) x from A)",
    "select id, WINDOW over (partition by K order by id) from A",
    "select id, WINDOW over (order by id rows between 2 preceding and 1 following) from A",
    "select id, WINDOW over (partition by K order by id), WINDOW over (partition by K order by id desc) from A",
    "select id, WINDOW over (order by id desc) from (from A order by id limit 90)",
    "select id, count(*) over (partition by K, p) from A where p = 1",
    "select id, WINDOW over (partition by c, K order by id) from (select 1 c, * from A)",
    "select a.id, count(*) over (partition by a.K, b.K) from A a join B b on a.id = b.id and a.K = b.K",
    "select count(*), sum(w) from (select id, WINDOW over (partition by K order by id) w from A) join B using (id)",
    "select id from (select id, row_number() over (partition by K order by id desc) n from A) where n <= 2",
    "with recursive c(n) as (select 0::bigint union all select n + 1 from c join A on id = n where n < 3) from c",
];

const CHOICES: [(&str, &[&str]); 4] = [
    ("JOIN", &["join", "left join", "right join", "full join"]),
    ("NOT", &["", "not"]),
    (
        "WINDOW",
        &[
            "rank()",
            "lag(id)",
            "lead(small, 2) ignore nulls",
            "first_value(small) ignore nulls",
            "last_value(id)",
            "nth_value(id, 2)",
            "sum(id)",
            "count(*) filter (where small > 2)",
        ],
    ),
    ("K", &["word", "small", "day", "txt", "money"]),
];

fn fill(shape: &str, random: &mut StdRng) -> String {
    let mut sql = shape.to_owned();
    for (name, choices) in CHOICES {
        let most = if name == "K" { usize::MAX } else { 1 };
        while sql.contains(name) {
            sql = sql.replacen(name, choices.choose(random).unwrap(), most);
        }
    }
    for name in ["A", "B"] {
        let filter = match random.random_bool(0.5) {
            true => condition(random, 1),
            false => "true".to_owned(),
        };
        let mut rows = format!("select * from {FILES} where {filter}");
        // No bound is known of a union, so a join shuffles it.
        if random.random_bool(0.4) {
            rows += &format!(" union all select * from {FILES} where id < 0");
        }
        sql = sql.replace(&format!(" {name}"), &format!(" ({rows})"));
    }
    sql
}

async fn answer(lake: &Lake, sql: &str, is_ordered: bool) -> Vec<String> {
    let mut rows = match lake.try_batch(sql).await {
        Ok(batch) => lines(&batch),
        Err(error)
            if sql.contains(OVERFLOWING)
                && error.to_string().to_lowercase().contains("overflow") =>
        {
            vec!["overflow".to_owned()]
        }
        Err(error) => panic!("{error} from {sql}"),
    };
    if !is_ordered {
        rows.sort();
    }
    rows
}

/// More seeds: `TRAWL_SEEDS=100 cargo test spread`.
#[tokio::test(flavor = "multi_thread")]
async fn workers_change_no_answer() {
    let seeds = std::env::var("TRAWL_SEEDS").map_or(3, |seeds| seeds.parse().unwrap());
    let (mut asked, mut spread) = (0, 0);
    for seed in 0..seeds {
        let (mut random, lake) = (StdRng::seed_from_u64(seed), Lake::with_workers());
        for file in 0..5 {
            let (batch, properties) = (table(&mut random, file * 6000), properties(&mut random));
            lake.write_with(
                &format!("t/p={}/{file}.parquet", file / 2),
                &batch,
                properties,
            );
        }
        // With no shortcuts, filters and projections are operators of their own.
        let shortcuts = if seed % 3 == 2 { "false" } else { "true" };
        lake.session.set("scan.shortcuts", shortcuts).unwrap();
        let mut queries: Vec<_> = (0..6).map(|_| (query(&mut random, FILES), true)).collect();
        let filled = |shape: &&str| (fill(shape, &mut random), shape.contains("order by all"));
        queries.extend(SHAPES.iter().map(filled));

        for (sql, is_ordered) in queries {
            let alone = lake.alone();
            let expected = answer(&lake, &sql, is_ordered).await;
            drop(alone);
            let found = answer(&lake, &sql, is_ordered).await;
            let difference = expected.iter().zip(&found).find(|(a, b)| a != b);
            let counts = (expected.len(), found.len());
            assert!(
                found == expected,
                "seed {seed}: {difference:?} among {counts:?} rows of {sql}"
            );
            let plan = lake.rows(&format!("explain {sql}")).await;
            asked += 1;
            spread += usize::from(plan.iter().any(|line| line.contains("DistributedExec")));
        }
        let retried = "select sql from system.queries where attempt > 0";
        lake.expect(retried, &[]).await;
    }
    assert!(spread * 10 >= asked * 8, "{spread} of {asked} were spread");
}

/// Each of these is a part of a window function that DataFusion's encoding of a plan drops.
#[tokio::test(flavor = "multi_thread")]
async fn a_window_function_keeps_its_filter_its_direction_and_its_view_of_nulls() {
    let lake = Lake::with_workers();
    let rows = "select 1 k, id, nullif(id, 2) v from range(1, 4) r(id)";
    lake.write_sql("t.parquet", rows).await;
    let (up, down) = (
        "(partition by k order by id)",
        "(partition by k order by id desc)",
    );
    for (functions, last) in [
        (format!("lag(v) ignore nulls over {up}"), "3|1"),
        (format!("sum(id) filter (where id > 1) over {up}"), "3|5"),
        (
            format!("lag(id) over {up}, lag(id) over {down}"),
            "3|2|NULL",
        ),
    ] {
        let sql = format!("select id, {functions} from '{{dir}}/t.parquet' order by id");
        assert_eq!(lake.rows(&sql).await[2], last, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_known_of_a_column_holds_as_far_as_it_is_true() {
    let lake = Lake::with_workers();
    for name in ["t/0.parquet", "t/1.parquet"] {
        lake.write_sql(name, "select id from range(20000) r(id)")
            .await;
    }
    let t = "(select 1 c, id, id twin from '{dir}/t/')";
    let check = async || {
        let windows = format!(
            "select sum(n) from (select count(*) over (partition by c, id, twin) n from {t})"
        );
        lake.expect(&windows, &["80000"]).await;
        let sets = format!("select c, id, count(*) n from {t} group by cube (c, id)");
        lake.expect(
            &format!("select count(*), min(n) from ({sets})"),
            &["40002|2"],
        )
        .await;
        let first = format!("{sets} order by c nulls first, id limit 2");
        lake.expect(&first, &["NULL|0|2", "NULL|1|2"]).await;
    };
    check().await;
    let _alone = lake.alone();
    check().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_side_that_is_not_known_to_fit_is_not_broadcast() {
    let lake = Lake::with_workers();
    lake.write_sql("t.parquet", "select id from range(100000) r(id)")
        .await;
    let from = "'{dir}/t.parquet' a join '{dir}/t.parquet' b";
    for (limit, on, broadcasts) in [
        ("1 GB", "a.id = b.id", true),
        ("1 GB", "a.id < b.id", true),
        ("8 MB", "a.id = b.id", false),
        ("8 MB", "a.id < b.id", false),
    ] {
        let sql = format!(
            "set query.memory-limit = '{limit}'; explain select count(*) from {from} on {on}"
        );
        let plan = lake.rows(&sql).await.join("\n");
        assert_eq!(plan.contains("BroadcastExec"), broadcasts, "{plan}");
    }
}
