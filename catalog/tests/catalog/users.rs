use trawl_catalog::*;

use crate::lake::*;
use crate::store::holds;

#[tokio::test]
async fn only_a_hash_is_stored_and_a_new_password_ends_sessions() {
    let lake = Lake::new().await;
    let (catalogs, password) = (&lake.catalogs, SECRET.into());
    refused(
        catalogs
            .create_user("ann", &"".into(), false, IfExists::Fail)
            .await,
        "empty",
    );
    (catalogs
        .create_user("Ann", &password, false, IfExists::Fail)
        .await)
        .unwrap();
    assert!(holds(&lake.path("home"), "$argon2id$") && !holds(&lake.path("home"), SECRET));

    let session = catalogs.authenticate("ANN", &password).await.unwrap();
    assert_eq!(session.name, "Ann");
    let promote = UserChange {
        admin: Some(true),
        password: None,
    };
    (catalogs.alter_user("ann", &promote, IfMissing::Fail).await).unwrap();
    let privileges = catalogs.privileges(&session).await.unwrap();
    assert!(privileges.is_admin() && privileges.may_select(&lake.current().await));

    let renew = UserChange {
        admin: None,
        password: Some("new".into()),
    };
    (catalogs.alter_user("ann", &renew, IfMissing::Fail).await).unwrap();
    assert_eq!(
        refused(catalogs.privileges(&session).await, "sign in again"),
        ErrorKind::Denied
    );
    let wrong = catalogs.authenticate("ann", &password).await;
    assert_eq!(wrong, catalogs.authenticate("nobody", &password).await);
    assert_eq!(
        refused(wrong, "wrong user name or password"),
        ErrorKind::Denied
    );
    let session = catalogs.authenticate("ann", &"new".into()).await.unwrap();
    assert!(catalogs.privileges(&session).await.unwrap().is_admin());
}

#[tokio::test]
async fn a_grant_follows_a_rename_and_is_never_inherited() {
    let lake = Lake::new().await;
    let (catalogs, password) = (&lake.catalogs, SECRET.into());
    let create_ann = async |if_exists| {
        catalogs
            .create_user("ann", &password, false, if_exists)
            .await
    };
    let granted = async || {
        let ann = &catalogs.users().await.unwrap()[0];
        let privileges = catalogs.privileges(ann).await.unwrap();
        let all = catalogs.catalogs().await.unwrap().into_iter();
        let names: Vec<_> = all
            .filter(|c| privileges.may_select(c))
            .map(|c| c.name)
            .collect();
        names.join(" ")
    };
    create_ann(IfExists::Fail).await.unwrap();
    assert_eq!(granted().await, "");
    refused(
        catalogs.grant_select("no", "ann").await,
        "catalog no does not exist",
    );
    refused(
        catalogs.revoke_select("lake", "no").await,
        "user no does not exist",
    );
    for catalog in ["LAKE", "lake", LOCAL] {
        catalogs.grant_select(catalog, "Ann").await.unwrap();
    }
    refused(create_ann(IfExists::Fail).await, "user ann already exists");
    assert_eq!(granted().await, "lake local");
    catalogs.revoke_select(LOCAL, "ann").await.unwrap();

    (catalogs
        .rename_catalog("lake", "sea", IfMissing::Fail)
        .await)
        .unwrap();
    lake.create("lake", &[]).await.unwrap();
    assert_eq!(granted().await, "sea");
    catalogs.drop_catalog("sea", IfMissing::Fail).await.unwrap();
    lake.create("sea", &[]).await.unwrap();
    assert_eq!(granted().await, "");

    catalogs.grant_select("sea", "ann").await.unwrap();
    let old_session = catalogs.users().await.unwrap().remove(0);
    catalogs.drop_user("ANN", IfMissing::Fail).await.unwrap();
    create_ann(IfExists::Fail).await.unwrap();
    assert_eq!(granted().await, "");
    refused(catalogs.privileges(&old_session).await, "was dropped");
}
