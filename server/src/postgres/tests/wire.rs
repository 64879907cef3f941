use super::*;
use crate::prepared::CAPACITY;

const ENDLESS: &str = "select max(n % 7) from range(9000000000000000000) t(n)";

#[tokio::test(flavor = "multi_thread")]
async fn an_unknown_user_fails_as_a_wrong_password_does() {
    let site = Site::new().await;
    let mut admin = site.admin().await;
    admin.rows("create user Ann password 'pässword'").await;
    assert_eq!(site.sign_in("ann", "pässword").await.2, ["ready I"]);
    let (_, real, refusal) = site.sign_in("ann", "wrong").await;
    assert_eq!(refusal, ["FATAL 28P01 wrong user name or password"]);
    let (_, decoy, same) = site.sign_in("bob", "pässword").await;
    assert_eq!((decoy.len(), same), (real.len(), refusal.clone()));
    assert_eq!(site.sign_in("BOB", "other").await.1, decoy);
    assert_ne!(site.sign_in("eve", "other").await.1, decoy);
    assert_eq!(site.sign_in("admin", "pässword").await.2, refusal);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_of_a_version_1_store_signs_in_once_their_password_is_set_again() {
    let site = Site::new().await;
    let store = site.engine.home().create().unwrap().join("catalog.db");
    std::fs::write(
        &store,
        include_bytes!("../../../../fixtures/store-v1/catalog.db"),
    )
    .unwrap();
    let ann = async || site.sign_in("ann", "ann's password").await.2;
    let mut admin = site.admin().await;
    expect(ann().await, &["FATAL 28P01"]);
    admin.rows("alter user root not admin").await;
    expect(ann().await, &["FATAL 28P01"]);
    let by_hash = site
        .engine
        .authenticate("ann", &"ann's password".into())
        .await;
    assert_eq!(by_hash.unwrap().name(), "Ann");
    admin
        .rows("alter user ann password 'ann''s password'")
        .await;
    expect(ann().await, &["ready I"]);
    assert_eq!(admin.rows("show grants").await, ["Ann|Lake|SELECT"]);
    let released = include_bytes!("../../../../fixtures/store-v2/catalog.db");
    std::fs::write(store, released).unwrap();
    expect(ann().await, &["ready I"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_simple_query_stops_at_its_first_failure_and_points_at_it() {
    let site = Site::new().await;
    let mut client = site.admin().await;
    let replies = client
        .query("select 'é' as a;\nselect nope; select 3")
        .await;
    assert!(replies[3].ends_with(" 25"), "{replies:?}");
    expect(
        replies,
        &[
            "columns a:25",
            "row é",
            "SELECT 1",
            "ERROR 42703",
            "ready I",
        ],
    );
    expect(client.query(" ; -- nothing").await, &["empty", "ready I"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn values_have_postgresqls_text() {
    let site = Site::new().await;
    let mut client = site.admin().await;
    client.rows("set time zone 'Asia/Kolkata'").await;
    for (sql, text) in [
        ("arrow_cast(-719163, 'Date32')", "0001-12-31 BC"),
        ("arrow_cast(-735160, 'Date32')", "0044-03-15 BC"),
        ("arrow_cast(2932897, 'Date32')", "10000-01-01"),
        (
            "arrow_cast(1, 'Timestamp(ns)')",
            "1970-01-01 00:00:00.000000001",
        ),
        (
            "timestamptz '2026-05-01 10:00:00.5+00'",
            "2026-05-01 15:30:00.5+05:30",
        ),
        (
            "interval '14 months' - interval '3 days' + interval '1 hour'",
            "1 year 2 mons -3 days +01:00:00",
        ),
        ("interval '0 days'", "00:00:00"),
        ("[2::double, 'nan'::double]", "{2,NaN}"),
    ] {
        assert_eq!(client.rows(&format!("select {sql}")).await, [text]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_portal_gives_as_many_rows_as_are_asked_for_and_ends_with_its_transaction() {
    let site = Site::new().await;
    let mut client = site.admin().await;
    client.rows("begin").await;
    client.parse("", "from range(9000000000000000000)", &[]);
    let first = client.bind("", &[]).execute(2).sync().await;
    expect(first, &["row 0", "row 1", "suspended", "ready T"]);
    expect(
        client.execute(1).sync().await,
        &["row 2", "suspended", "ready T"],
    );
    client.rows("commit").await;
    site.until_idle().await;
    expect(client.execute(1).sync().await, &["ERROR 34000", "ready I"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_have_the_types_that_were_described() {
    let site = Site::new().await;
    let mut client = site.admin().await;
    client.rows("create view v as select 1::int as x").await;
    client.parse("s", "select $1 as a, $2 as b, x from v", &[20]);
    let described = client.send(b'D', b"Ss\0").sync().await;
    expect(
        described,
        &["takes 20|25", "columns a:20|b:25|x:23", "ready I"],
    );
    let run = async |client: &mut Client| client.bind("s", &["7", "b"]).execute(0).sync().await;
    expect(
        run(&mut client).await,
        &["row 7|b|1", "SELECT 1", "ready I"],
    );
    client
        .rows("create or replace view v as select 0.5::double as x")
        .await;
    expect(run(&mut client).await, &["ERROR 0A000", "ready I"]);
    client.rows("deallocate s").await;
    expect(run(&mut client).await, &["ERROR 26000", "ready I"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn text_parameters_are_read_as_postgresql_reads_them() {
    let site = Site::new().await;
    let mut client = site.admin().await;
    for (sql, oid, given, row) in [
        (
            "select $1",
            1186,
            "1 mon -1 day +0:00:00.000001",
            "row 1 mon -1 days +00:00:00.000001",
        ),
        ("select $1", 1186, "-00:30", "row -00:30:00"),
        ("select $1", 1700, "-1.50E-1", "row -0.150"),
        (
            "select $1",
            1114,
            "2026-05-01 10:00:00-03",
            "row 2026-05-01 10:00:00",
        ),
        (
            "select date '2026-05-01' = $1",
            0,
            "2026-05-01 +09",
            "row t",
        ),
        ("select $1", 0, "2026-05-01 +09", "row 2026-05-01 +09"),
    ] {
        client.parse("", sql, &[oid]).bind("", &[given]).execute(0);
        assert_eq!(client.sync().await, [row, "SELECT 1", "ready I"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollback_restores_settings_and_does_not_pretend_to_undo_more() {
    let site = Site::new().await;
    let mut client = site.admin().await;
    let settings = "show statement_timeout; show query.sampling-window";
    let before = client.rows(settings).await;
    let set = "begin; set statement_timeout = '5min'; set query.sampling-window = 9";
    client.rows(&format!("{set}; rollback")).await;
    assert_eq!(client.rows(settings).await, before);
    client
        .rows(&format!(
            "{set}; set local statement_timeout = 60000; commit"
        ))
        .await;
    assert_eq!(
        client.rows(settings).await,
        ["5m", "query.sampling-window|9"]
    );
    client.rows("discard all").await;
    assert_eq!(client.rows(settings).await, before);

    client
        .rows("begin; create view v as select 1; savepoint s")
        .await;
    expect(client.query("from nope").await, &["ERROR 42P01", "ready E"]);
    expect(client.query("select 1").await, &["ERROR 25P02", "ready E"]);
    expect(
        client.query("rollback to s").await,
        &["ROLLBACK", "ready T"],
    );
    expect(
        client.query("rollback").await,
        &["ERROR 0A000 cannot roll back", "ready I"],
    );
    let refused = client.query("begin read only; drop view v").await;
    expect(refused, &["BEGIN", "ERROR 25006", "ready E"]);
    expect(client.query("commit").await, &["ROLLBACK", "ready I"]);
    expect(
        client.query("commit").await,
        &["WARNING 25P01", "COMMIT", "ready I"],
    );
    assert_eq!(client.rows("from v").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_setting_that_cannot_be_honoured_is_refused() {
    let site = Site::new().await;
    let mut client = site.admin().await;
    for sql in [
        "set datestyle = german",
        "set client_encoding = 'LATIN1'",
        "set extra_float_digits = -3",
        "set standard_conforming_strings = off",
        "set search_path = main, other",
        "begin isolation level serializable",
    ] {
        expect(client.query(sql).await, &["ERROR 0A000", "ready I"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_ends_when_its_client_cancels_it_or_goes_away() {
    let site = Site::new().await;
    let mut client = site.admin().await;
    let cancel = async |(pid, secret)| {
        let mut other = site.connect().await;
        frontend::cancel_request(pid, secret, &mut other.output);
        assert!(other.receive().await.is_none());
    };
    let start = async |client: &mut Client| {
        frontend::query(ENDLESS, &mut client.output).unwrap();
        client.flush().await;
        site.until(|engine| engine.live().queries == 1).await;
    };
    start(&mut client).await;
    cancel((client.key.0, !client.key.1)).await;
    assert_eq!(site.engine.live().queries, 1);
    cancel(client.key).await;
    assert!((client.replies().await.iter()).any(|it| it.starts_with("ERROR 57014")));
    site.until_idle().await;
    cancel(client.key).await;
    assert_eq!(client.rows("select 1").await, ["1"]);
    start(&mut client).await;
    drop(client);
    site.until_idle().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_and_excessive_messages_get_errors() {
    let site = Site::new().await;
    let mut client = site.admin().await;
    for (tag, body) in [
        (b'P', &b"\0select 1\0"[..]),
        (b'B', b"\0\0\0\0\0\x01\0\0\0\x09"),
        (b'D', b""),
    ] {
        expect(
            client.send(tag, body).sync().await,
            &["ERROR 08P01", "ready I"],
        );
    }
    let not_utf8 = client.send(b'Q', b"select '\xff'\0").replies().await;
    expect(not_utf8, &["ERROR 22021", "ready I"]);
    let deep = format!("select version(){}", " || 'a'".repeat(10_000));
    expect(
        client.query(&deep).await,
        &["ERROR 42000 the statement is nested", "ready I"],
    );
    for number in 0..=CAPACITY {
        client.parse(&number.to_string(), "commit", &[]);
    }
    expect(client.sync().await, &["ERROR 54000", "ready I"]);
    client.output.put_slice(b"Q\x7f\xff\xff\xff");
    expect(client.replies().await, &["FATAL 54000"]);

    let mut stranger = site.connect().await;
    frontend::startup_message([("user", "admin")], &mut stranger.output).unwrap();
    expect(stranger.query("select 1").await, &["FATAL 08P01"]);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_signs_in_is_hung_up_on() {
    let site = Site::new().await;
    assert!(site.connect().await.receive().await.is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_client_is_told_that_the_server_stops() {
    let site = Site::new().await;
    let mut client = site.admin().await;
    site.stop.cancel();
    expect(client.replies().await, &["FATAL 57P01"]);
}

#[tokio::test]
async fn without_tls_only_loopback_is_served() {
    let refused = PostgresServer::bind("0.0.0.0:0", Exposure::Loopback, None).await;
    assert!(refused.is_err_and(|error| error.to_string().contains("--insecure")));
}
