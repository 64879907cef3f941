//! The file: when it appears, who may read it, and which formats are opened.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use secrecy::ExposeSecret;
use trawl_catalog::*;
use trawl_options::{Level, ReaderOverrides};

use crate::lake::*;

/// Whether any file in the home contains `text`.
pub fn holds(home: &Path, text: &str) -> bool {
    let contents = |file| fs::read(home.join(file)).unwrap();
    let mut files = list(home).unwrap().into_iter().map(contents);
    files.any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[track_caller]
pub fn assert_private(home: &Path) {
    assert_eq!(mode(home), 0o700);
    for file in list(home).unwrap() {
        assert_eq!(mode(&home.join(&file)), 0o600, "{file}");
    }
}

async fn write(catalogs: &Catalogs) -> Result<()> {
    let name = name("local.main.v");
    catalogs
        .define(&name, view("select 1"), IfExists::Replace)
        .await
}

#[tokio::test]
async fn nothing_is_created_until_something_is_stored() {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().join("data/home");
    let catalogs = open(&home);
    let local = catalogs.catalogs().await.unwrap().remove(0);
    assert_eq!(catalogs.databases(&local).await.unwrap(), [MAIN]);
    assert_eq!(catalogs.tables(&local, MAIN).await.unwrap(), []);
    let found = catalogs.lookup(&[name("local.main.t")]).await.unwrap();
    refused(catalogs.resolve(&found[0]).await, "does not exist");
    catalogs
        .drop_catalog("no", IfMissing::Ignore)
        .await
        .unwrap();
    catalogs.drop_user("no", IfMissing::Ignore).await.unwrap();
    refused(
        catalogs
            .define(&name("no.db.v"), view(""), IfExists::Fail)
            .await,
        "catalog no",
    );
    refused(
        catalogs
            .create_catalog("c", Properties::default(), IfExists::Fail)
            .await,
        "'type'",
    );
    assert_eq!(list(folder.path()).unwrap(), [""; 0]);

    write(&catalogs).await.unwrap();
    assert_eq!(catalogs.tables(&local, MAIN).await.unwrap().len(), 1);
    assert_eq!(list(&home).unwrap(), ["catalog.db"]);
    assert_private(&home);
}

#[tokio::test]
async fn an_empty_home_is_made_private_and_a_shared_one_is_left_as_it_is() {
    for (other_file, expected) in [(None, 0o700), (Some("notes"), 0o755)] {
        let home = tempfile::tempdir().unwrap();
        fs::set_permissions(&home, Permissions::from_mode(0o755)).unwrap();
        if let Some(file) = other_file {
            fs::write(home.path().join(file), "").unwrap();
        }
        write(&open(home.path())).await.unwrap();
        assert_eq!(mode(home.path()), expected);
        assert_eq!(mode(&home.path().join("catalog.db")), 0o600);
    }
}

#[tokio::test]
async fn a_store_whose_first_write_never_committed_is_an_empty_one() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("catalog.db"), "").unwrap();
    let catalogs = open(home.path());
    assert_eq!(catalogs.catalogs().await.unwrap().len(), 1);
    write(&catalogs).await.unwrap();
    assert_eq!(mode(&home.path().join("catalog.db")), 0o600);
}

#[tokio::test]
async fn a_newer_foreign_or_damaged_store_is_refused_and_left_untouched() {
    for (sql, words) in [
        (Some("PRAGMA user_version = 3"), "its format is version 3"),
        (
            Some("PRAGMA user_version = 4; PRAGMA journal_mode = WAL"),
            "upgrade Trawl",
        ),
        (
            Some("PRAGMA user_version = 0; PRAGMA application_id = 0"),
            "some other program",
        ),
        (
            Some(&*format!("UPDATE catalogs SET properties = '\"{SECRET}\"'")),
            "damaged",
        ),
        (None, "damaged"),
    ] {
        // The same `Catalogs` as before, as in a server whose store changes under it.
        let lake = Lake::new().await;
        let file = lake.path("home/catalog.db");
        match sql {
            Some(sql) => rusqlite::Connection::open(&file)
                .unwrap()
                .execute_batch(sql)
                .unwrap(),
            None => fs::write(&file, SECRET.repeat(100)).unwrap(),
        }
        let before = fs::read(&file).unwrap();
        assert_eq!(
            refused(lake.table("lake.db.t").await, words),
            ErrorKind::BadData
        );
        refused(write(&lake.catalogs).await, words);
        refused(
            lake.set(&[("s0", "x")]).await,
            &lake.text("home/catalog.db"),
        );
        assert!(fs::read(&file).unwrap() == before, "{words}");
        assert_eq!(list(&lake.path("home")).unwrap(), ["catalog.db"]);
    }
}

#[tokio::test]
async fn the_fixture_of_every_version_opens_whole_and_can_be_changed() {
    opens_whole(include_bytes!("../../../fixtures/store-v1/catalog.db")).await;
    opens_whole(include_bytes!("../../../fixtures/store-v2/catalog.db")).await;
}

async fn opens_whole(fixture: &[u8]) {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("catalog.db"), fixture).unwrap();
    let catalogs = open(home.path());

    let [lake, local] = &catalogs.catalogs().await.unwrap()[..] else {
        panic!("expected two catalogs");
    };
    assert_eq!(
        (&*lake.name, lake.version, &*local.name),
        ("Lake", 2, LOCAL)
    );
    let properties = Properties::new([
        ("type", "files"),
        ("warehouse", "s3://bucket/warehouse"),
        ("test-connection", "false"),
        ("s3.access-key", "example"),
        ("s3.secret-key", "${env:LAKE_KEY}"),
        ("table-option.read.batch-size", "4096"),
    ]);
    assert_eq!(lake.properties, properties.unwrap());

    let names = [name("local.main.trips"), name("lake.sales.été")];
    for (catalog, spelt) in [(local, "local.main.Trips"), (lake, "Lake.Sales.Été")] {
        let defined = catalogs.defined(catalog, None).await.unwrap();
        assert!(matches!(&defined[..], [only] if only.name == name(spelt)));
    }
    let found = catalogs.lookup(&names).await.unwrap();
    let trips = resolve(&catalogs, &found[0]).await.unwrap();
    assert_eq!(trips.location.expose(), "/data/trips/");
    assert_eq!(trips.format.as_deref(), Some("parquet"));
    let columns: Vec<_> = trips
        .columns
        .iter()
        .map(|c| (&*c.name, &*c.sql_type, c.nullable))
        .collect();
    assert_eq!(
        columns,
        [("id", "BIGINT", false), ("Fare", "DECIMAL(10, 2)", true)]
    );
    assert_eq!(
        trips
            .options(&ReaderOverrides::new(Level::Relation))
            .batch_size(),
        10
    );
    let Some(Definition::View(view)) = &found[1].definition else {
        panic!("expected a view");
    };
    assert_eq!(view.sql.expose_secret(), "SELECT id FROM trips");
    assert_eq!(
        (&*view.catalog, &*view.database, &view.columns[..]),
        (LOCAL, MAIN, &["trip".into()][..])
    );

    let ann = catalogs
        .authenticate("ann", &"ann's password".into())
        .await
        .unwrap();
    let reader = catalogs.privileges(&ann).await.unwrap();
    assert!(reader.may_select(lake) && !reader.may_select(local) && !reader.is_admin());
    let users = catalogs.users().await.unwrap();
    assert_eq!(
        users.iter().map(|user| &user.name).collect::<Vec<_>>(),
        ["Ann", "root"]
    );
    assert!(catalogs.privileges(&users[1]).await.unwrap().is_admin());

    set(&catalogs, &[("s3.region", "north")]).await.unwrap();
    assert_eq!(catalogs.catalog("lake").await.unwrap().version, 3);
}
