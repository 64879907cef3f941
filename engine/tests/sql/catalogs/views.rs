use super::{lake, shown};

#[tokio::test]
async fn a_view_is_its_query_as_of_each_use() {
    let lake = lake().await;
    lake.expect(
        "create view v (n) as select id, id * 2 twice from lake.db.t where id < 3 order by id desc",
        &[],
    )
    .await;
    lake.expect("from v", &["2|4", "1|2", "0|0"]).await;
    lake.expect(
        "select V.N, b.twice from v join v b on v.n = b.n + 2",
        &["2|0"],
    )
    .await;
    lake.expect("describe v", &["n|BIGINT|YES", "twice|BIGINT|YES"])
        .await;
    lake.expect("create view w as select sum(n) s from v; from w", &["3"])
        .await;
    lake.refused("create view v as select 1", &["already exists"])
        .await;
    lake.expect(
        "create view if not exists v as from nothing; from w",
        &["3"],
    )
    .await;
    lake.expect("create or replace view v as select 9 n; from w", &["9"])
        .await;
    lake.refused(
        "create or replace view v as select 9 m; from w",
        &["view local.main.w", "column n"],
    )
    .await;
    lake.refused(
        "alter view v rename to x; from w",
        &["local.main.v does not exist"],
    )
    .await;
    lake.expect("drop view x; drop view if exists x; show tables", &["w"])
        .await;
}

#[tokio::test]
async fn a_view_that_cannot_be_planned_is_not_stored() {
    let lake = lake().await;
    lake.refused(
        "create view v as select nothing from lake.db.t",
        &["column nothing"],
    )
    .await;
    lake.refused(
        "create view v (a, b) as from lake.db.t",
        &["names 2 columns"],
    )
    .await;
    lake.refused("create view v as select 1 +", &["syntax error"])
        .await;
    lake.expect("show tables", &[]).await;
}

#[tokio::test]
async fn a_views_names_mean_what_they_did_where_it_was_defined() {
    let lake = lake().await;
    let sql = "use lake.db; create view local.main.v as with c as (from t) select count(*) n from c; use local";
    lake.expect(sql, &[]).await;
    lake.expect("with t as (select 1), c as (select 1) from v", &["100"])
        .await;
    lake.expect("alter catalog lake rename to sea; from v", &["100"])
        .await;
    let sql =
        "create view pair as select a.id, b.id from sea.db.small a, sea.db.small b; from pair";
    assert_eq!(lake.columns(sql).await, ["id", "id_1"]);
    lake.expect(
        "select count(*) from sea.db.t where exists (select 1 from pair where id_1 = t.id)",
        &["1"],
    )
    .await;
}

#[tokio::test]
async fn a_cycle_of_views_is_refused_however_it_comes_about() {
    let lake = lake().await;
    lake.expect("create view a as select 1 n; create view b as from a", &[])
        .await;
    for (sql, path) in [
        (
            "create or replace view a as from A",
            "local.main.a -> local.main.A",
        ),
        (
            "create or replace view a as from b",
            "local.main.a -> local.main.b -> local.main.a",
        ),
        ("create view c as from c", "local.main.c -> local.main.c"),
    ] {
        lake.refused(sql, &["cannot refer to itself", path]).await;
    }
    lake.expect("from b", &["1"]).await;
    lake.refused(
        "drop view a; alter view b rename to a; from a",
        &["cannot refer to itself"],
    )
    .await;
}

#[tokio::test]
async fn views_cannot_nest_or_multiply_without_bound() {
    for (query, word) in [
        ("from @", "too deeply"),
        ("from @ union all from @", "1000 tables"),
    ] {
        let lake = lake().await;
        let define = |n: usize| {
            format!(
                "create view v{} as {}",
                n + 1,
                query.replace('@', &format!("v{n}"))
            )
        };
        let script: Vec<_> = (0..300).map(define).collect();
        lake.refused(
            &format!("create view v0 as select 1 n; {}", script.join(";")),
            &[word],
        )
        .await;
    }
}

#[tokio::test]
async fn a_views_text_survives_being_stored() {
    let lake = lake().await;
    let query = r#"select 'a''''b\' "x""y", $$it's$$ c, - -1_000 d, 1/* no */-/**/-1 e, x'ff' f,
        {'k': [1e3]}.k[1] g, 7 // 2 h, 1 <> 2 i, '1'::int j -- gone
        from lake.db.small@options('read.batch-size' = 1)"#;
    let direct = lake.batch(query).await;
    let stored = lake
        .batch(&format!("create view v as {query}; from v"))
        .await;
    assert_eq!(stored, direct);
    let text = shown(&lake, "show create view v").await;
    assert!(!text.contains("gone"), "{text}");
    assert_eq!(
        lake.batch(&format!("drop view v; {text}; from v")).await,
        direct
    );
}

#[tokio::test]
async fn a_structs_fields_are_read_through_a_view() {
    let lake = lake().await;
    let sql = "select id, {'a': {'b': id}} s from range(5) r(id)";
    lake.write_sql("warehouse/db/n/0.parquet", sql).await;
    for (view, column) in [
        ("as select id, s from lake.db.n", "s"),
        ("as from lake.db.n union all select 9, null", "s"),
        ("(k) as from lake.db.n", "s"),
        ("(k, z) as from lake.db.n", "z"),
        ("(s, id) as from lake.db.n", "id"),
        ("(k, z) as from lake.db.n union all select 9, null", "z"),
    ] {
        let sql = format!(
            "create or replace view v {view}; select {column}.a.b from v where v.{column}.a.b = 2"
        );
        lake.expect(&sql, &["2"]).await;
    }
}
