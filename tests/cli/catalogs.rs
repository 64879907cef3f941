use std::fs;
use std::os::unix::fs::PermissionsExt;

use trawl_scanner::testing::S3Server;

use crate::sandbox::{Sandbox, succeeded};

#[test]
fn a_definition_means_the_same_in_any_folder_and_is_kept_private() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("w/db/t")).unwrap();
    sandbox.stdout(&["-o", "w/db/t/0.parquet", "select 1 n"]);
    sandbox.stdout(&["create catalog lake properties ('type' = 'files', 'warehouse' = 'w');
        create external table e location 'w/db/t';
        create view v as select n, 'w/db/t' word from 'w/db/*/*.parquet' join read_files(['w/db/t']) using (n)"]);
    let mut elsewhere = sandbox.command(&["select v.* from lake.db.t, e, v"]);
    assert_eq!(
        succeeded(
            elsewhere
                .current_dir(sandbox.path("w/db"))
                .output()
                .unwrap()
        ),
        "n,word\n1,w/db/t\n"
    );
    for (name, mode) in [("home", 0o700), ("home/catalog.db", 0o600)] {
        assert_eq!(
            fs::metadata(sandbox.path(name))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            mode
        );
    }
}

#[test]
fn output_is_refused_before_a_script_with_no_result_changes_anything() {
    let sandbox = Sandbox::new();
    let create = "create view v as select 1 n";
    assert!(
        sandbox
            .stderr(2, &["-o", "out.csv", create])
            .contains("gives a result")
    );
    assert!(sandbox.names().is_empty());
    assert_eq!(
        sandbox.stdout(&["-o", "out.csv", &format!("{create}; from v")]),
        ""
    );
    assert_eq!(sandbox.read("out.csv"), "n\n1\n");
}

#[test]
fn a_catalogs_credentials_never_go_to_another_endpoint() {
    let (sandbox, own, other) = (Sandbox::new(), S3Server::start(), S3Server::start());
    sandbox.stdout(&["-o", "t.parquet", "select 1 n"]);
    own.put(
        "w/db/t/0.parquet",
        fs::read(sandbox.path("t.parquet")).unwrap(),
    );
    let (endpoint, (access, secret)) = (own.endpoint(), own.keys());
    let elsewhere = format!("('s3.endpoint' = '{}')", other.endpoint());
    sandbox.stdout(&[&format!(
        "create catalog lake properties ('type' = 'files', 'warehouse' = 's3://bucket/w', 's3.endpoint' = '{endpoint}',
           's3.access-key' = '{access}', 's3.secret-key' = '{secret}');
         create external table lake.db.here location 's3://bucket/w/db/t/';
         create external table lake.db.there location 's3://bucket/w/db/t/' options {elsewhere}"
    )]);
    assert_eq!(sandbox.stdout(&["from lake.db.here"]), "n\n1\n");
    for table in [
        format!("t@options{elsewhere}"),
        format!("here@options{elsewhere}"),
        "there".to_owned(),
    ] {
        sandbox.stderr(1, &[&format!("from lake.db.{table}")]);
        let requests = other.take_requests();
        assert!(
            !requests.is_empty() && requests.iter().all(|request| request.signed.is_none()),
            "{table}: {requests:?}"
        );
    }
}
