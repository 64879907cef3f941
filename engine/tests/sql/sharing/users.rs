use trawl_engine::ErrorKind::{Denied, Invalid};

use super::Team;

#[tokio::test]
async fn grants_and_roles_hold_from_the_next_statement() {
    let Team {
        admin,
        ann,
        lake: _lake,
    } = Team::new().await;
    admin.expect("show users", &["ann|reader"]).await;
    for client in [&admin, &ann] {
        client.expect("show grants", &["ann|lake|SELECT"]).await;
        client
            .expect("show grants for ANN", &["ann|lake|SELECT"])
            .await;
    }
    ann.expect("use lake.db; from t", &["3"]).await;
    admin
        .expect("revoke select on catalog lake from ann", &[])
        .await;
    ann.refused("from t", Invalid).await;

    admin.expect("alter user ann admin", &[]).await;
    ann.expect("set query.timeout = 0; from vault.db.pay", &["4"])
        .await;
    admin.expect("alter user ann not admin", &[]).await;
    ann.refused("from vault.db.pay", Invalid).await;
    ann.expect("show query.timeout", &["query.timeout|10m"])
        .await;
}

#[tokio::test]
async fn a_new_password_or_a_namesake_ends_a_session() {
    let team = Team::new().await;
    team.admin
        .expect("alter user ann password 'new'", &[])
        .await;
    team.ann.refused("select 1", Denied).await;
    let wrong = team.sign_in("ann", "CANARY").await.err().unwrap();
    let unknown = team.sign_in("bob", "new").await.err().unwrap();
    assert_eq!(wrong.to_string(), unknown.to_string());

    let ann = team.sign_in("ann", "new").await.unwrap();
    ann.expect("select 1", &["1"]).await;
    team.admin
        .expect("drop user ann; create user ann password 'new'", &[])
        .await;
    assert!(team.lake.engine.check(ann.session.user()).await.is_err());
    let namesake = team.sign_in("ann", "new").await.unwrap();
    namesake
        .expect("select count(*) from system.queries", &["1"])
        .await;
    namesake.expect("show grants", &[]).await;
}

#[tokio::test]
async fn no_error_or_record_shows_a_secret() {
    let team = Team::new().await;
    for sql in [
        "create user bob password CANARY",
        "create user bob CANARY",
        "create user bob password 'a' 'CANARY'",
        "alter user nobody password $$CANARY$$",
        "create user admin password 'CANARY'",
        "set s3.secret-key = CANARY",
        "create catalog c properties ('type' = 'files', 'secret' = 'CANARY')",
        "from read_files('{dir}/data', 's3.secret-key' => 'CANARY') -- CANARY",
        "from 'http://u:CANARY@127.0.0.1/a?sig=CANARY'",
        "from \"http://u:CANARY@127.0.0.1/a\"",
    ] {
        let error = team.admin.rows(sql).await.expect_err(sql);
        assert!(!error.to_string().contains("CANARY"), "{error}");
    }
    let all = team
        .admin
        .rows("from system.queries")
        .await
        .unwrap()
        .join("\n");
    assert!(
        all.contains("create user ann password '***'") && !all.contains("CANARY"),
        "{all}"
    );
}
