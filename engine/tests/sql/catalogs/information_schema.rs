use trawl_engine::ErrorKind;

use super::lake;

#[tokio::test]
async fn it_lists_every_catalogs_databases_tables_views_and_columns() {
    let lake = lake().await;
    lake.expect("create view v as select word from lake.db.small", &[])
        .await;
    for (sql, rows) in [
        (
            "from information_schema.schemata",
            &["lake|db", "lake|Other", "local|main"][..],
        ),
        (
            "from LAKE.information_schema.schemata",
            &["lake|db", "lake|Other"],
        ),
        (
            "from information_schema.tables",
            &[
                "lake|db|Small|BASE TABLE",
                "lake|db|t|BASE TABLE",
                "lake|Other|u|BASE TABLE",
                "local|main|v|VIEW",
            ],
        ),
        (
            "from information_schema.views",
            &["local|main|v|select word from lake.db.small"],
        ),
        (
            "select * from information_schema.columns where lower(table_name) in ('small', 'v') order by all",
            &[
                "lake|db|Small|id|1|YES|BIGINT",
                "lake|db|Small|word|2|YES|VARCHAR",
                "local|main|v|word|1|YES|VARCHAR",
            ],
        ),
        (
            "select table_name from information_schema.tables where table_schema = 'Other' or table_type = 'VIEW' order by 1",
            &["u", "v"],
        ),
        (
            "select count(*) from information_schema.columns where table_catalog = 'sea'",
            &["0"],
        ),
    ] {
        lake.expect(sql, rows).await;
    }
}

#[tokio::test]
async fn what_cannot_be_read_is_a_warning_unless_it_alone_was_asked_for() {
    let lake = lake().await;
    let sql = "create external table gone location '{dir}/gone'; \
               create catalog sea properties ('type' = 'files', 'warehouse' = '{dir}/gone', 'test-connection' = 'false')";
    lake.expect(sql, &[]).await;
    let all = "select count(*) from information_schema.columns";
    lake.expect(all, &["4"]).await;
    let warnings = lake.start(all).await.unwrap().warnings().to_vec();
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert!(
        warnings[0].contains("catalog sea") && warnings[1].contains("local.main.gone"),
        "{warnings:?}"
    );
    for filter in ["table_catalog = 'sea'", "table_name = 'gone'"] {
        let error = lake
            .refused(&format!("{all} where {filter}"), &["gone"])
            .await;
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}
