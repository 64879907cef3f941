//! Creating, renaming and dropping, and what a name then means.

use secrecy::ExposeSecret;
use trawl_catalog::*;

use crate::lake::*;

async fn stored_view(lake: &Lake, view: &str) -> View {
    let found = lake.catalogs.lookup(&[name(view)]).await.unwrap();
    match lake.catalogs.resolve(&found[0]).await.unwrap() {
        Resolved::View(view) => view,
        other => panic!("expected a view, found {other:?}"),
    }
}

#[tokio::test]
async fn catalog_names_keep_their_spelling_and_ignore_case() {
    let lake = Lake::new().await;
    let catalogs = &lake.catalogs;
    lake.create("Λόγος", &[]).await.unwrap();
    assert_eq!(catalogs.catalog("ΛΌΓΟΣ").await.unwrap().name, "Λόγος");
    refused(
        lake.create("LAKE", &[]).await,
        "catalog LAKE already exists",
    );
    refused(lake.create("System", &[]).await, "reserved");
    refused(lake.create("", &[]).await, "1 to 255 bytes");
    refused(
        catalogs
            .rename_catalog("lake", "Local", IfMissing::Fail)
            .await,
        "already exists",
    );
    (catalogs
        .rename_catalog("lake", "Lake", IfMissing::Fail)
        .await)
        .unwrap();
    let all = catalogs.catalogs().await.unwrap();
    let all: Vec<_> = all
        .iter()
        .map(|c| (&*c.name, c.version, c.catalog_type()))
        .collect();
    assert_eq!(
        all,
        [
            ("Lake", 2, Some("files")),
            ("local", 1, None),
            ("Λόγος", 1, Some("files"))
        ]
    );
}

#[tokio::test]
async fn if_exists_and_if_not_exists_change_nothing() {
    let lake = Lake::new().await;
    let (catalogs, before) = (&lake.catalogs, lake.current().await);
    (catalogs
        .create_catalog("Lake", Properties::default(), IfExists::Keep)
        .await)
        .unwrap();
    let (change, to) = (Change::Unset(Vec::new()), name("lake.db.u"));
    for if_missing in [IfMissing::Fail, IfMissing::Ignore] {
        for outcome in [
            catalogs.alter_catalog("no", &change, if_missing).await,
            catalogs.rename_catalog("no", "yes", if_missing).await,
            catalogs.drop_catalog("no", if_missing).await,
            catalogs
                .drop_definition(Kind::Table, &name("no.db.t"), if_missing)
                .await,
            catalogs
                .drop_definition(Kind::View, &name("lake.db.no"), if_missing)
                .await,
            catalogs
                .rename_definition(Kind::Table, &name("local.db.no"), &to, if_missing)
                .await,
            catalogs
                .alter_user("no", &UserChange::default(), if_missing)
                .await,
            catalogs.drop_user("no", if_missing).await,
        ] {
            match if_missing {
                IfMissing::Fail => assert_eq!(refused(outcome, "not exist"), ErrorKind::NotFound),
                IfMissing::Ignore => outcome.unwrap(),
            }
        }
    }
    assert_eq!(lake.current().await, before);
}

#[tokio::test]
async fn the_built_in_catalog_can_be_tuned_but_not_removed() {
    let lake = Lake::new().await;
    let catalogs = &lake.catalogs;
    refused(
        catalogs.drop_catalog("LOCAL", IfMissing::Ignore).await,
        "built in",
    );
    refused(
        catalogs.rename_catalog(LOCAL, "x", IfMissing::Fail).await,
        "built in",
    );
    let alter = async |pairs: &[(&str, &str)]| {
        let change = Change::Set(Properties::new(pairs.to_vec())?);
        catalogs
            .alter_catalog(LOCAL, &change, IfMissing::Fail)
            .await
    };
    refused(alter(&[("warehouse", "/w")]).await, "no warehouse");
    alter(&keys("shared")).await.unwrap();
    lake.external("local.main.e", "s3://b/e", &[])
        .await
        .unwrap();
    assert_eq!(
        secret_key(&lake.table("local.main.e").await.unwrap()),
        "shared"
    );
}

#[tokio::test]
async fn tables_and_views_share_names_and_only_replace_their_own_kind() {
    let lake = Lake::new().await;
    let (catalogs, v, e) = (&lake.catalogs, name("lake.db.v"), name("lake.DB.E"));
    lake.external("lake.db.e", "/e", &[]).await.unwrap();
    catalogs
        .define(&v, view("select 1"), IfExists::Fail)
        .await
        .unwrap();
    refused(
        lake.external("LAKE.DB.V", "/v", &[]).await,
        "view LAKE.DB.V already exists",
    );
    refused(
        catalogs
            .define(&e, view("select 2"), IfExists::Replace)
            .await,
        "cannot replace",
    );
    refused(
        catalogs
            .drop_definition(Kind::View, &e, IfMissing::Ignore)
            .await,
        "is a table",
    );
    refused(
        catalogs
            .rename_definition(Kind::View, &v, &e, IfMissing::Fail)
            .await,
        "already",
    );
    refused(
        lake.external("lake.information_schema.e", "/e", &[]).await,
        "reserved",
    );
    refused(
        lake.external("no.db.e", "/e", &[]).await,
        "catalog no does not exist",
    );

    catalogs
        .define(&v, view("select 3"), IfExists::Keep)
        .await
        .unwrap();
    assert_eq!(
        stored_view(&lake, "lake.db.v").await.sql.expose_secret(),
        "select 1"
    );
    catalogs
        .define(&v, view("select 4"), IfExists::Replace)
        .await
        .unwrap();
    assert_eq!(
        stored_view(&lake, "lake.db.v").await.sql.expose_secret(),
        "select 4"
    );

    let to = name("local.main.moved");
    (catalogs
        .rename_definition(Kind::Table, &e, &to, IfMissing::Fail)
        .await)
        .unwrap();
    assert_eq!(
        lake.table("local.main.moved")
            .await
            .unwrap()
            .location
            .expose(),
        "/e"
    );
    refused(lake.table("lake.db.e").await, "does not exist");
}

#[tokio::test]
async fn definitions_follow_a_rename_and_go_with_a_drop_that_deletes_no_data() {
    let lake = Lake::new().await;
    let catalogs = &lake.catalogs;
    let data = lake.text("warehouse/db/t/0.parquet");
    std::fs::write(&data, "rows").unwrap();
    lake.external("lake.db.e", &data, &[]).await.unwrap();
    lake.external("lake.db.f", &data, &[]).await.unwrap();
    (catalogs
        .define(&name("local.main.v"), view("from t"), IfExists::Fail)
        .await)
        .unwrap();

    (catalogs
        .rename_catalog("LAKE", "Sea", IfMissing::Fail)
        .await)
        .unwrap();
    assert_eq!(
        lake.table("sea.db.e").await.unwrap().location.expose(),
        data
    );
    assert_eq!(stored_view(&lake, "local.main.v").await.catalog, "Sea");
    refused(lake.table("lake.db.e").await, "catalog lake does not exist");

    let drop = async |table| {
        catalogs
            .drop_definition(Kind::Table, &name(table), IfMissing::Fail)
            .await
    };
    refused(drop("sea.db.t").await, "cannot be dropped");
    drop("sea.db.f").await.unwrap();
    refused(lake.table("sea.db.f").await, "does not exist");
    catalogs.drop_catalog("sea", IfMissing::Fail).await.unwrap();
    lake.create("sea", &[]).await.unwrap();
    refused(
        lake.table("sea.db.e").await,
        "table sea.db.e does not exist",
    );
    assert_eq!(std::fs::read_to_string(data).unwrap(), "rows");
}
