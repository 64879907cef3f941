//! The forms in which psql, SQLAlchemy and JDBC ask about tables.

use super::*;

/// With the view `main."Prices"`, and the table `main.broken`, whose file is damaged.
async fn site() -> (Site, Client) {
    let site = Site::new().await;
    let mut client = site.admin().await;
    let file = site.folder.path().join("broken.parquet");
    let sound = include_bytes!("../../../../fixtures/trips/day=2026-05-01/part-0.parquet");
    std::fs::write(&file, sound).unwrap();
    let fill = format!(
        "create external table broken location '{}';
         create view \"Prices\" as select 1::ubigint as id, [1.5::decimal(9, 2)] as steps",
        file.display()
    );
    client.rows(&fill).await;
    std::fs::write(file, "no longer Parquet").unwrap();
    (site, client)
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_tables_whose_columns_are_asked_for_are_opened() {
    let (site, mut client) = site().await;
    let list = "select c.relname, c.relkind, pg_catalog.pg_get_userbyid(c.relowner)
                from pg_catalog.pg_class c where pg_catalog.pg_table_is_visible(c.oid) order by 1";
    let columns = "columns relname:25|relkind:25|pg_get_userbyid:25";
    let listed = [
        columns,
        "row Prices|v|admin",
        "row broken|r|admin",
        "SELECT 2",
        "ready I",
    ];
    expect(client.query(list).await, &listed);

    let find = "select oid from pg_class
                where relname operator(pg_catalog.~) '^(Prices)$' collate pg_catalog.default";
    let id = site.admin().await.rows(find).await.remove(0);
    let select = "select attname, format_type(a.atttypid, a.atttypmod) as t from pg_attribute a
                  join pg_class c on c.oid = a.attrelid where";
    let described = [
        "columns",
        "row id|numeric(20,0)",
        "row steps|numeric(9,2)[]",
        "SELECT 2",
        "ready I",
    ];
    for filter in [
        format!("a.attrelid = '{id}'").as_str(),
        "attrelid = 'main.prices'::regclass",
        "c.relname like 'Pr%' and attnum > 0",
        "c.relname = any (array['Prices'::varchar])",
    ] {
        let sql = format!("{select} {filter} order by attnum");
        expect(client.query(&sql).await, &described);
    }
    let all = format!("{select} c.relname = 'x' or true order by attnum");
    expect(
        client.query(&all).await,
        &[&["WARNING 01000"][..], &described[..]].concat(),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_trawl_never_has_is_answered_with_no_rows() {
    let (_site, mut client) = site().await;
    let keys = "select k.name, array_agg(k.n order by k.n) from (
                  select conname as name, generate_subscripts(i.indkey, 1) as n
                  from pg_constraint join pg_index i on conindid = indexrelid) k group by k.name";
    let none = ["columns name:25|array_agg:25", "SELECT 0", "ready I"];
    expect(client.query(keys).await, &none);
    for (sql, rows) in [
        ("select count(*) from pg_index", &["0"][..]),
        (
            "select (select count(*) from pg_index), array(select adbin from pg_attrdef)",
            &["0|{}"],
        ),
        ("select not exists (select 1 from pg_policy)", &["t"]),
        (
            "select relname, (select adbin from pg_attrdef where adrelid = c.oid), description
             from pg_class c left join pg_description on objoid = c.oid order by 1",
            &["Prices|NULL|NULL", "broken|NULL|NULL"],
        ),
        (
            "select relname from pg_index right join pg_class on indrelid = oid order by 1",
            &["Prices", "broken"],
        ),
    ] {
        assert_eq!(client.rows(sql).await, rows, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn postgresqls_functions_casts_and_parameters_work() {
    let (_site, mut client) = site().await;
    let sql = "select current_database(), current_schema, current_user, (current_schemas(true))[1],
               20::regtype::text, to_regtype('hstore'), 'broken'::regclass::text, current_setting('timezone')";
    let row = "local|main|admin|pg_catalog|bigint|NULL|broken|UTC";
    assert_eq!(client.rows(sql).await, [row]);
    let sql = "select pg_catalog.pg_namespace.nspname from pg_catalog.pg_namespace
               where nspname not like $1::varchar || '%' escape '/'";
    client.parse("", sql, &[]).send(b'D', b"S\0");
    let replies = client.bind("", &["pg/_"]).execute(0).sync().await;
    expect(
        replies,
        &[
            "takes 25",
            "columns nspname:25",
            "row main",
            "SELECT 1",
            "ready I",
        ],
    );
    let of_data = client
        .query("select version(), id from pg_class, \"Prices\"")
        .await;
    expect(of_data, &["ERROR 42", "ready I"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_sees_only_what_is_granted() {
    let (site, mut admin) = site().await;
    admin.rows("create user ann password 'p'").await;
    let (mut ann, ..) = site.sign_in("ann", "p").await;
    let sql = "select datname from pg_database union all select viewname from pg_views order by 1";
    assert!(ann.rows(sql).await.is_empty());
    admin.rows("grant select on catalog local to ann").await;
    assert_eq!(ann.rows(sql).await, ["Prices", "local"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_of_the_catalog_has_the_sessions_limits() {
    let (site, mut client) = site().await;
    let huge = "from pg_type a, pg_type b, pg_type c, pg_type d, pg_type e, pg_type f";
    let mut code = async |sql: String| {
        let replies = client.query(&sql).await;
        replies[replies.len() - 2][..11].to_owned()
    };
    let sum = "a.oid::bigint + b.oid + c.oid + d.oid + e.oid + f.oid";
    let slow = format!("set statement_timeout = 200; select max({sum}) {huge}");
    assert_eq!(code(slow).await, "ERROR 57014");
    let large =
        format!("reset all; set query.memory-limit = '8MB'; select array_agg({sum}) {huge}");
    assert_eq!(code(large).await, "ERROR 53200");
    site.until_idle().await;
}
