//! Files that a table's metadata names.

use super::*;
use crate::testing::S3Server;

fn sizes(found: &[Option<File>]) -> Vec<Option<u64>> {
    found
        .iter()
        .map(|file| file.as_ref().map(File::size))
        .collect()
}

#[tokio::test]
async fn a_name_is_never_a_glob_and_a_missing_file_is_none() {
    let (dir, s3) = (tempfile::tempdir().unwrap(), S3Server::start());
    for (name, bytes) in [("[a]", 1), ("_b", 0), ("a", 3)] {
        std::fs::write(dir.path().join(name), pattern(bytes)).unwrap();
        s3.put(&format!("t/{name}"), pattern(bytes));
    }
    std::fs::create_dir(dir.path().join("sub")).unwrap();
    s3.put("t/sub/c", vec![1]);
    let reader = storage().reader(access(s3.options()));
    for root in [
        format!("{}/", dir.path().display()),
        "s3://bucket/t/".into(),
    ] {
        let paths = ["[a]", "*", "sub", "_b"].map(|name| format!("{root}{name}"));
        let found = reader.find(&paths).await.unwrap();
        assert_eq!(sizes(&found), [Some(1), None, None, Some(0)], "{root}");

        let listed = reader.files_in(&root).await.unwrap();
        let names: Vec<_> = listed.iter().map(|it| &it.name()[root.len()..]).collect();
        assert_eq!(names, ["[a]", "_b", "a"]);
        assert_eq!(listed[0], found[0].clone().unwrap());
        assert_eq!(reader.files_in(&format!("{root}none/")).await.unwrap(), []);
    }
}

#[tokio::test]
async fn many_objects_are_found_by_listing() {
    let s3 = S3Server::start();
    let keys: Vec<_> = (0..200).map(|at| format!("t/b-{}/{at}", at % 3)).collect();
    for (at, key) in keys.iter().enumerate().skip(1) {
        s3.put(key, vec![0; at]);
    }
    let paths: Vec<_> = keys
        .iter()
        .map(|key| format!("s3://bucket/{key}"))
        .collect();
    let found = storage().reader(access(s3.options())).find(&paths).await;
    let expected: Vec<_> = (0..200).map(|at| (at > 0).then_some(at)).collect();
    assert_eq!(sizes(&found.unwrap()), expected);
    assert_eq!(
        s3.take_requests().len(),
        2,
        "one page, and one lookup of the missing key"
    );
}

#[tokio::test]
async fn the_pages_of_very_many_objects_do_not_wait_for_each_other() {
    let s3 = S3Server::start();
    (0..1100).for_each(|at| s3.put(&format!("t/{at}.x"), [0]));
    let paths: Vec<_> = (0..1100)
        .map(|at| format!("s3://bucket/t/{at}.x"))
        .collect();
    let holds = [(); 2].map(|()| s3.hold(|request| request.is_listing));
    let release = async {
        for hold in &holds {
            hold.arrived().await;
        }
        drop(holds);
    };
    let reader = storage().reader(access(s3.options()));
    let (found, ()) = tokio::join!(reader.find(&paths), release);
    assert_eq!(sizes(&found.unwrap()), [Some(1); 1100]);
    assert_eq!(s3.take_requests().len(), 2);
}

#[tokio::test]
async fn metadata_cannot_lead_out_of_the_grant() {
    let (dir, s3) = (tempfile::tempdir().unwrap(), S3Server::start());
    let root = dir.path().display();
    std::fs::create_dir(dir.path().join("t")).unwrap();
    std::fs::write(dir.path().join("secret"), "x").unwrap();
    let allowed = [format!("{root}/t/"), "s3://bucket/t/".into()];
    let reader = storage().reader(Access {
        grant: Grant::prefixes(&allowed, &[]).unwrap(),
        ..access(s3.options())
    });
    std::os::unix::fs::symlink("../secret", dir.path().join("t/secret")).unwrap();
    std::os::unix::fs::symlink("..", dir.path().join("t/up")).unwrap();
    let local = ["../secret", "secret", "up/secret"].map(|path| format!("{root}/t/{path}"));
    for path in local.into_iter().chain(["s3://bucket/secret".into()]) {
        assert_fails(reader.find(&[path]).await, ErrorKind::Denied, &["secret"]);
    }
    for path in [format!("{root}/"), "s3://bucket/u/".into()] {
        assert_fails(reader.files_in(&path).await, ErrorKind::Denied, &[]);
    }
    assert!(s3.take_requests().is_empty());
}
