//! Finding and listing tables.

use std::fs;

use trawl_catalog::*;

use crate::lake::*;

#[tokio::test]
async fn a_warehouse_table_is_found_in_any_case_unless_that_is_ambiguous() {
    let lake = Lake::new().await;
    fs::create_dir_all(lake.path("warehouse/Sales/Orders")).unwrap();
    let table = lake.table("Lake.SALES.orders").await.unwrap();
    assert!(fs::exists(table.location.expose()).unwrap());
    assert_eq!(table.format.as_deref(), Some("parquet"));
    let missing = refused(
        lake.table("lake.sales.ordres").await,
        "did you mean Orders?",
    );
    assert_eq!(missing, ErrorKind::NotFound);
    refused(
        lake.table("lake.no.t").await,
        "table lake.no.t does not exist",
    );

    // Fails where the file system itself ignores case.
    if fs::create_dir(lake.path("warehouse/Sales/ORDERS")).is_ok() {
        refused(
            lake.table("lake.sales.orders").await,
            "spell it as ORDERS or Orders",
        );
        let exact = lake.table("lake.sales.ORDERS").await.unwrap();
        assert_eq!(exact.location.expose(), lake.text("warehouse/Sales/ORDERS"));
    }
}

#[tokio::test]
async fn a_name_is_never_taken_as_a_path_or_a_glob() {
    let lake = Lake::new().await;
    for (database, table) in [
        ("..", "home"),
        ("db", "../db/t"),
        ("db", "*"),
        ("db", ""),
        ("%2e%2e", "t"),
    ] {
        let name = TableName::new("lake", database, table);
        let found = lake.catalogs.lookup(&[name]).await.unwrap();
        refused(
            lake.catalogs.resolve(&found[0]).await,
            "a name in a warehouse",
        );
    }
}

#[tokio::test]
async fn listings_join_the_warehouse_and_the_store() {
    let lake = Lake::new().await;
    let (catalogs, catalog) = (&lake.catalogs, lake.current().await);
    fs::create_dir_all(lake.path("warehouse/db/b")).unwrap();
    fs::create_dir_all(lake.path("warehouse/empty")).unwrap();
    lake.external("lake.db.T", "/over", &[]).await.unwrap();
    lake.external("lake.Extra.x", "/x", &[]).await.unwrap();
    lake.external("lake.EXTRA.y", "/y", &[]).await.unwrap();
    (catalogs
        .define(&name("lake.db.a"), view("select 1"), IfExists::Fail)
        .await)
        .unwrap();

    assert_eq!(
        catalogs.databases(&catalog).await.unwrap(),
        ["db", "empty", "Extra"]
    );
    let tables = async |database| -> Vec<String> {
        let tables = catalogs.tables(&catalog, database).await.unwrap();
        tables
            .iter()
            .map(|t| format!("{} {}", t.kind, t.name))
            .collect()
    };
    assert_eq!(
        tables("DB").await,
        ["view lake.db.a", "table lake.db.b", "table lake.db.T"]
    );
    assert_eq!(
        tables("extra").await,
        ["table lake.Extra.x", "table lake.Extra.y"]
    );
    assert_eq!(tables("empty").await, [""; 0]);
    refused(
        catalogs.tables(&catalog, "emty").await,
        "did you mean empty?",
    );
    assert_eq!(
        lake.table("lake.db.t").await.unwrap().location.expose(),
        "/over"
    );
}

#[tokio::test]
async fn what_is_stored_stays_usable_while_the_warehouse_is_unreachable() {
    let lake = Lake::new().await;
    fs::remove_dir_all(lake.path("warehouse")).unwrap();
    lake.external("lake.db.e", "/e", &[]).await.unwrap();
    assert_eq!(
        lake.table("lake.db.e").await.unwrap().location.expose(),
        "/e"
    );
    let defined = lake.catalogs.defined(&lake.current().await, None).await;
    assert_eq!(defined.unwrap().len(), 1);
    let kind = refused(lake.table("lake.db.t").await, "catalog lake: cannot list");
    assert_eq!(kind, ErrorKind::Unavailable);
    (lake.catalogs.drop_catalog("lake", IfMissing::Fail).await).unwrap();
}

#[tokio::test]
async fn declared_columns_and_format_come_back_as_given() {
    let lake = Lake::new().await;
    let column = |name: &str, nullable| Column {
        name: name.into(),
        sql_type: "DECIMAL(10, 2)".into(),
        nullable,
    };
    let define = async |columns| {
        let table = ExternalTable {
            columns,
            format: Some("csv".into()),
            ..ExternalTable::at("/e")
        };
        let name = name("local.main.e");
        lake.catalogs
            .define(&name, Definition::Table(table), IfExists::Fail)
            .await
    };
    refused(
        define(vec![column("a", true); 2]).await,
        "column a is declared twice",
    );
    let columns = vec![column("b \"'", false), column("A", true)];
    define(columns.clone()).await.unwrap();
    let table = lake.table("local.main.e").await.unwrap();
    assert_eq!(
        (table.columns, table.format.as_deref()),
        (columns, Some("csv"))
    );
}

#[tokio::test]
async fn the_names_of_one_lookup_come_from_one_snapshot() {
    let lake = Lake::new().await;
    lake.external("lake.db.a", "/e", &[]).await.unwrap();
    let catalogs = lake.catalogs.clone();
    let writer = tokio::spawn(async move {
        let (mut from, mut to) = (name("lake.db.a"), name("lake.db.b"));
        for _ in 0..30 {
            (catalogs
                .rename_definition(Kind::Table, &from, &to, IfMissing::Fail)
                .await)
                .unwrap();
            std::mem::swap(&mut from, &mut to);
        }
    });
    let names: Vec<_> = ["lake.db.a", "lake.db.b"]
        .repeat(20)
        .into_iter()
        .map(name)
        .collect();
    while !writer.is_finished() {
        let found = lake.catalogs.lookup(&names).await.unwrap();
        let present: Vec<_> = found.iter().map(|one| one.definition.is_some()).collect();
        assert_eq!(present, [present[0], !present[0]].repeat(20));
    }
    writer.await.unwrap();
}
