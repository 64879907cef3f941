use std::fs;
use std::os::unix::fs::symlink;

use futures::future::try_join_all;
use tempfile::TempDir;

use super::*;
use crate::testing::S3Server;

/// A folder with these files, each holding its own path, and the folder's path with a slash.
fn folder(paths: &[&str]) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    for path in paths {
        let file = folder.path().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, path).unwrap();
    }
    let root = format!("{}/", folder.path().display());
    (folder, root)
}

fn local() -> Reader {
    storage().reader(access(StoreOptions::default()))
}

fn granted(root: &str) -> Reader {
    let grant =
        Grant::prefixes(&[format!("{root}ok")], &[format!("{root}ok/home").into()]).unwrap();
    storage().reader(Access {
        grant,
        ..access(StoreOptions::default())
    })
}

#[tokio::test]
async fn ranges_come_back_in_order_from_memory_or_from_the_disk() {
    let ((_folder, root), bytes) = (folder(&[]), pattern(MB));
    let path = format!("{root}a");
    fs::write(&path, &bytes).unwrap();
    let (reader, ranges) = (local(), [MB - 8..MB, 5..5, 0..300_000]);
    let file = only_file(&reader, &path).await;
    let expected = ranges.each_ref().map(|range| part(&bytes, range));
    assert!(reader.read(&file, &ranges).await.unwrap() == expected);
    #[cfg(target_os = "linux")]
    {
        let opened = fs::File::open(&path).unwrap();
        opened.sync_all().unwrap();
        rustix::fs::fadvise(&opened, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    }
    assert!(reader.read(&file, &ranges).await.unwrap() == expected);
    assert!(file.is_local() && !reader.is_cached(&file, &ranges));
    let sent: File = serde_json::from_str(&serde_json::to_string(&file).unwrap()).unwrap();
    assert_eq!(sent, file);
}

#[tokio::test]
async fn any_change_after_listing_is_noticed() {
    let changes: [fn(&str); 4] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::write(path, "longer").unwrap(),
        |path| {
            let modified = fs::metadata(path).unwrap().modified().unwrap();
            let other = format!("{path}.new");
            fs::write(&other, "b").unwrap();
            fs::File::open(&other)
                .unwrap()
                .set_modified(modified)
                .unwrap();
            fs::rename(other, path).unwrap();
        },
    ];
    for change in changes {
        let ((_folder, root), reader) = (folder(&["a"]), local());
        let file = only_file(&reader, &root).await;
        change(file.name());
        assert_fails(
            read(&reader, &file, 0..1).await,
            ErrorKind::FileChanged,
            &[file.name()],
        );
    }
}

#[tokio::test]
async fn a_file_is_cacheable_only_once_it_has_settled() {
    let (_folder, root) = folder(&["a"]);
    // Backdating leaves the time of the change itself.
    fs::File::open(format!("{root}a"))
        .unwrap()
        .set_modified(std::time::UNIX_EPOCH)
        .unwrap();
    for (seconds, cacheable) in [(3600, false), (0, true)] {
        let storage = storage_with(Tuning {
            settle: Duration::from_secs(seconds),
            ..quick()
        });
        let reader = storage.reader(access(StoreOptions::default()));
        assert_eq!(
            reader.cache_key(&only_file(&reader, &root).await).is_some(),
            cacheable
        );
    }
}

#[tokio::test]
async fn links_are_followed_but_loops_are_not() {
    let (_folder, root) = folder(&["t/d/a", "other/b"]);
    let links = [
        ("../other", "t/e"),
        ("d/a", "t/f"),
        ("..", "t/d/up"),
        ("../t", "other/back"),
    ];
    for (target, link) in links
        .into_iter()
        .chain([("self", "t/self"), ("gone", "t/dangling")])
    {
        symlink(target, format!("{root}{link}")).unwrap();
    }
    let reader = local();
    assert_eq!(
        names(&reader, &root, "t").await.unwrap(),
        ["t/d/a", "t/e/b", "t/f"]
    );
    let linked = only_file(&reader, &format!("{root}t/f")).await;
    assert_eq!(read(&reader, &linked, 0..5).await.unwrap(), "t/d/a");
}

#[tokio::test]
async fn what_is_not_a_regular_file_is_skipped_or_refused() {
    let (_folder, root) = folder(&["a"]);
    let _socket = std::os::unix::net::UnixListener::bind(format!("{root}socket")).unwrap();
    assert_eq!(names(&local(), &root, "").await.unwrap(), ["a"]);
    assert_fails(
        names(&local(), &root, "socket").await,
        ErrorKind::Invalid,
        &["regular file"],
    );
}

#[tokio::test]
async fn the_grant_holds_by_whole_components_through_dots_and_links() {
    let (_folder, root) = folder(&["ok/t/a", "ok/home/token", "ok2/a", "secret/a"]);
    for (target, link) in [
        ("../secret", "ok/out"),
        ("../secret/no", "ok/nowhere"),
        ("ok/t", "in"),
    ] {
        symlink(target, format!("{root}{link}")).unwrap();
    }
    let reader = granted(&root);
    assert_eq!(names(&reader, &root, "in").await.unwrap(), ["in/a"]);
    assert_eq!(
        names(&reader, &root, "no/../ok/t/*").await.unwrap(),
        ["no/../ok/t/a"]
    );
    let present = [
        "ok2/a",
        "ok/../secret/a",
        "ok/out/a",
        "ok/home/token",
        "ok/",
        "ok/*/a",
        "o*/t/a",
    ];
    let absent = [
        "ok2/no",
        "ok/../secret/no",
        "ok/out/no",
        "ok/home/no",
        "ok/nowhere",
    ];
    for path in present.into_iter().chain(absent) {
        assert_fails(
            names(&reader, &root, path).await,
            ErrorKind::Denied,
            &["not allowed"],
        );
    }
    let outside = only_file(&local(), &format!("{root}secret/a")).await;
    assert_fails(
        read(&reader, &outside, 0..1).await,
        ErrorKind::Denied,
        &["not allowed"],
    );
}

#[tokio::test]
async fn a_link_put_in_after_listing_is_not_followed_out_of_the_grant() {
    let (_folder, root) = folder(&["ok/t/a"]);
    let reader = granted(&root);
    let file = only_file(&reader, &format!("{root}ok/t")).await;
    fs::rename(format!("{root}ok/t"), format!("{root}moved")).unwrap();
    symlink("../moved", format!("{root}ok/t")).unwrap();
    assert_fails(
        read(&reader, &file, 0..1).await,
        ErrorKind::FileChanged,
        &[],
    );
}

#[tokio::test]
async fn paths_may_be_relative_at_home_or_urls() {
    if !is_alone() {
        let (_folder, root) = folder(&["k=1/a b"]);
        return run_alone(
            "cd \"$HOME\"",
            &[("HOME", root.trim_end_matches('/').to_owned())],
        );
    }
    let (reader, home) = (local(), std::env::var("HOME").unwrap());
    assert_eq!(names(&reader, "", "*/*").await.unwrap(), ["k=1/a b"]);
    assert_eq!(names(&reader, "", ".").await.unwrap(), ["./k=1/a b"]);
    for path in ["~/k=1".to_owned(), format!("file://{home}/k=1/a%20b")] {
        let listing = reader.listing(&path).await.unwrap();
        assert_eq!(
            walk(&listing, None).await.unwrap(),
            [format!("{home}/k=1/a b")]
        );
        assert_eq!(listing.folders(), [format!("{home}/k=1/")]);
    }
}

#[tokio::test]
async fn there_may_be_many_more_files_than_descriptors() {
    if !is_alone() {
        let server = S3Server::start();
        (0..600).for_each(|n| server.put(&format!("{}/{n}", n % 300), "x"));
        let root = [("ROOT", server.root().display().to_string())];
        return run_alone(
            "ulimit -n 256",
            &[&server.environment()[..], &root].concat(),
        );
    }
    let reader = local();
    for root in [std::env::var("ROOT").unwrap(), "s3://bucket".to_owned()] {
        let listing = reader.listing(&root).await.unwrap();
        let files: Vec<_> = listing.files(None).try_collect().await.unwrap();
        let bytes = try_join_all(files.iter().map(|file| read(&reader, file, 0..1))).await;
        assert_eq!(bytes.unwrap().concat(), [b'x'; 600]);
    }
}
