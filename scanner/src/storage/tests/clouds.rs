//! GCS and Azure: listing, reading, writing and grants.

use std::io::Write;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::storage::Outlet;
use crate::testing::{CloudServer, Dialect};

const DIALECTS: [Dialect; 3] = [Dialect::Gcs, Dialect::Azure, Dialect::DataLake];

fn serve(dialect: Dialect, keys: &[&str]) -> (CloudServer, Reader) {
    let server = CloudServer::start(dialect);
    keys.iter().for_each(|key| server.put(key, key));
    let reader = storage().reader(access(server.options()));
    (server, reader)
}

fn methods(server: &CloudServer) -> Vec<String> {
    let requests = server.take_requests().into_iter();
    requests.map(|(method, _)| method).collect()
}

/// The files, then the `key=value` folders, both without `root`.
async fn seen(reader: &Reader, root: &str, path: &str, prunes: bool) -> Vec<String> {
    let listing = reader.listing(&format!("{root}{path}")).await.unwrap();
    let filter = keep(|folder| !folder.ends_with("k=2/")).filter(|_| prunes);
    let files = walk(&listing, filter).await.unwrap_or_else(|error| {
        assert!(error.to_string().contains("no files"), "{error}");
        Vec::new()
    });
    let both = [files, listing.folders()].concat();
    both.iter().map(|name| name.replace(root, "")).collect()
}

#[tokio::test]
async fn any_tree_lists_as_it_does_on_disk_whatever_the_store_and_the_page_size() {
    let folders = [
        "k=1/", "k=10/", "k=2/", "a/", "a-b/", "a.b/", "a0/", "é/", "_h/",
    ];
    for seed in 0..36 {
        let mut random = StdRng::seed_from_u64(seed);
        let (server, reader) = serve(DIALECTS[seed as usize % 3], &[]);
        let disk = tempfile::tempdir().unwrap();
        let local = format!("{}/", disk.path().display());
        let mut keys = Vec::from(["t.pq", "t-old/a.pq", "t/a.pq"].map(String::from));
        for _ in 0..random.random_range(0..80) {
            let depth = random.random_range(0..4);
            let above: String = (0..depth)
                .map(|_| folders[random.random_range(0..9)])
                .collect();
            let leaf = ["", "a.pq", "a-b.pq", "c.csv", "z.pq"][random.random_range(0..5)];
            keys.push(format!("t/{above}{leaf}"));
        }
        for key in &keys {
            server.put(key, if key.ends_with('/') { "" } else { "x" });
            let (folder, leaf) = key.split_at(key.rfind('/').map_or(0, |at| at + 1));
            std::fs::create_dir_all(disk.path().join(folder)).unwrap();
            if !leaf.is_empty() {
                std::fs::write(disk.path().join(key), "x").unwrap();
            }
        }
        server.set_page_keys(random.random_range(1..40));
        for (path, prunes) in [
            ("t", false),
            ("t/", true),
            ("t/*/*.pq", false),
            ("t/k*/**", true),
            ("t/a.pq*", false),
        ] {
            assert_eq!(
                seen(&reader, server.root(), path, prunes).await,
                seen(&reader, &local, path, prunes).await,
                "seed {seed}, {path}"
            );
        }
        let below = |root| format!("{root}t/");
        let (remote, local) = (below(server.root()), below(&local));
        let mut expected = reader.subfolders(&local).await.unwrap().unwrap();
        let mut found = reader.subfolders(&remote).await.unwrap().unwrap();
        expected.sort();
        found.sort();
        assert_eq!(found, expected, "seed {seed}");
        let files = [
            reader.files_in(&remote).await,
            reader.files_in(&local).await,
        ];
        let [found, expected] = files.map(|files| files.unwrap().len());
        assert_eq!(found, expected, "seed {seed}");
        assert_eq!(reader.take_warnings(), [""; 0]);
    }
}

#[tokio::test]
async fn odd_names_are_listed_and_read() {
    let keys = [
        "t/ a ", "t/%41", "t/a#b", "t/a+b", "t/plain", "t/what?", "t/é&<",
    ];
    for dialect in DIALECTS {
        let (server, reader) = serve(dialect, &keys);
        assert_eq!(names(&reader, server.root(), "t").await.unwrap(), keys);
        for key in keys {
            let file = only_file(&reader, &format!("{}{key}", server.root())).await;
            assert_eq!(
                read(&reader, &file, 1..file.size()).await.unwrap(),
                key[1..]
            );
        }
    }
}

#[tokio::test]
async fn an_empty_object_that_marks_a_folder_is_no_file() {
    let (server, reader) = serve(Dialect::Azure, &["t/d.1/a"]);
    ["t", "t/d.1"].iter().for_each(|key| server.put(key, ""));
    for path in ["t", "t/d.1"] {
        assert_eq!(
            names(&reader, server.root(), path).await.unwrap(),
            ["t/d.1/a"]
        );
    }
    assert_eq!(reader.take_warnings(), [""; 0]);
    let (server, reader) = serve(Dialect::DataLake, &["d.1/a"]);
    let found = reader.find(&[format!("{}d.1", server.root())]).await;
    assert_eq!(found.unwrap(), [None]);
}

#[tokio::test]
async fn many_small_folders_on_azure_share_one_listing_and_a_few_have_their_own() {
    let (server, reader) = serve(Dialect::DataLake, &[]);
    let keys: Vec<_> = (0..600).map(|day| format!("t/day={day:03}/a")).collect();
    keys.iter().for_each(|key| server.put(key, "x"));
    assert_eq!(names(&reader, server.root(), "t/").await.unwrap(), keys);
    // The first page, the folders, and two pages of everything with an empty one between.
    assert_eq!(methods(&server).len(), 5);
    let listing = reader.listing(&format!("{}t/", server.root())).await;
    let files = walk(&listing.unwrap(), keep(|it| it.ends_with("=599/"))).await;
    assert_eq!((files.unwrap().len(), methods(&server).len()), (1, 3));

    let paths: Vec<_> = keys
        .iter()
        .map(|key| format!("{}{key}", server.root()))
        .collect();
    assert!(
        reader
            .find(&paths)
            .await
            .unwrap()
            .iter()
            .all(Option::is_some)
    );
    assert_eq!(methods(&server).len(), 1 + 100);
}

#[tokio::test]
async fn a_read_is_pinned_to_the_version_listed_and_cached_under_any_spelling() {
    for (dialect, alias) in DIALECTS.into_iter().zip([
        "gcs://bucket/",
        "wasbs://bucket@account.blob.core.windows.net/",
        "azure://account.blob.core.windows.net/bucket/",
    ]) {
        let (server, reader) = serve(dialect, &["t/a.pq"]);
        let listed = only_file(&reader, &format!("{}t/", server.root())).await;
        let named = only_file(&reader, &format!("{alias}t/a.pq")).await;
        for file in [&listed, &named] {
            assert_eq!(read(&reader, file, 0..2).await.unwrap(), "t/");
        }
        assert_eq!(methods(&server), ["LIST", "HEAD", "GET"]);
        server.put("t/a.pq", "t/b.pq");
        for file in [&listed, &named] {
            assert_fails(read(&reader, file, 2..6).await, ErrorKind::FileChanged, &[]);
        }
        let fresh = only_file(&reader, &format!("{alias}t/a.pq")).await;
        assert_eq!(read(&reader, &fresh, 2..6).await.unwrap(), "b.pq");
    }
}

#[tokio::test]
async fn a_public_object_is_not_read_from_googles_cache() {
    let (server, _) = serve(Dialect::Gcs, &[]);
    server.accept("none");
    let anonymous = options(&[("gcs.credentials", "anonymous")]).over(&server.options());
    let reader = storage().reader(access(anonymous));
    for text in ["old", "new"] {
        server.put("a.pq", text);
        let file = only_file(&reader, "gs://bucket/a.pq").await;
        assert_eq!(read(&reader, &file, 0..3).await.unwrap(), text);
    }
}

#[tokio::test]
async fn the_stored_bytes_are_read_where_a_store_would_unpack_them_or_ignores_range() {
    let (server, reader) = serve(Dialect::Gcs, &["a.csv.gz", "a.whole"]);
    for (key, expected) in [("a.csv.gz", "csv"), ("a.whole", "who")] {
        let file = only_file(&reader, &format!("{}{key}", server.root())).await;
        assert_eq!(read(&reader, &file, 2..5).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_folder_is_replaced_in_parts_and_what_is_not_kept_is_taken_back() {
    let (share, large) = (Budget::new(1024 * MB).share(512 * MB), pattern(9 * MB));
    for dialect in DIALECTS {
        let (server, reader) = serve(dialect, &["t/k=1/old", "t/old", "u"]);
        server.set_page_keys(1);
        let target = |key: &str| {
            reader
                .destination(&format!("{}{key}", server.root()))
                .unwrap()
        };
        target("u").check_kind(false).await.unwrap();
        assert_fails(
            target("t").check_kind(false).await,
            ErrorKind::Invalid,
            &["folder"],
        );
        for is_kept in [false, true] {
            let old = target("t/").contents(usize::MAX).await.unwrap();
            assert_eq!(old, ["k=1/old", "old"]);
            let Outlet::Bucket(uploads) = target("t/").outlet(&share, 1) else {
                panic!("it is a bucket");
            };
            for (name, bytes) in [("large", large.clone()), ("small é", pattern(9))] {
                let (mut writer, upload) = uploads.begin(Some(name)).unwrap();
                std::thread::spawn(move || writer.write_all(&bytes).unwrap());
                uploads.complete(upload.await.unwrap()).await.unwrap();
            }
            match is_kept {
                true => uploads.keep(&old, "_SUCCESS").await.unwrap(),
                false => uploads.take_back().await.unwrap(),
            }
        }
        assert_eq!(server.keys(), ["t/_SUCCESS", "t/large", "t/small é", "u"]);
        let file = only_file(&reader, &format!("{}t/large", server.root())).await;
        assert!(read(&reader, &file, 0..file.size()).await.unwrap() == large);
    }
}

#[tokio::test]
async fn a_grant_holds_for_every_spelling_of_its_bucket_and_for_no_other() {
    let (server, _) = serve(Dialect::Azure, &["t/a"]);
    let allowed = ["abfss://bucket@account.dfs.core.windows.net/t".to_owned()];
    let grants = [
        Grant::prefixes(&allowed, &[]).unwrap(),
        Grant::nothing().including(["az://bucket/t/"]).unwrap(),
    ];
    for grant in grants {
        let reader = storage().reader(Access {
            grant,
            ..access(server.options())
        });
        for root in [
            "az://bucket/",
            "abfs://bucket/",
            "wasb://bucket@ACCOUNT.blob.core.windows.net/",
            "abfss://account.dfs.core.windows.net/bucket/",
        ] {
            assert_eq!(names(&reader, root, "t").await.unwrap(), ["t/a"]);
        }
        server.take_requests();
        for path in [
            "az://bucket/t2/",
            "az://other/t/",
            "abfss://bucket@other.dfs.core.windows.net/t/",
            "abfss://bucket@account.dfs.core.chinacloudapi.cn/t/",
            "gs://bucket/t/",
            "s3://bucket/t/",
            "-",
        ] {
            assert_fails(
                reader.listing(path).await,
                ErrorKind::Denied,
                &["not allowed"],
            );
            assert!(reader.destination(path).is_err());
        }
        assert_eq!(server.take_requests(), []);
    }
}

#[tokio::test]
async fn a_path_that_would_lead_credentials_astray_is_refused_without_its_secrets() {
    let (server, reader) = serve(Dialect::Azure, &[]);
    for (path, word) in [
        ("abfss://bucket@account.dfs.example/t", "azure.endpoint"),
        ("abfss://bucket@other.dfs.core.windows.net/t", "for another"),
        ("az://bucket/t\\..\\u", "'..'"),
        ("az://bucket/a.parquet?sv=1&sig=hunter2", "azure.sas-token"),
        ("az://bucket?sig=hunter2", "azure.sas-token"),
        ("abfss://key:hunter2@account/t", "container"),
        ("gs://key:hunter2@bucket/t", "gs://bucket/key"),
    ] {
        let error = assert_fails(reader.listing(path).await, ErrorKind::Invalid, &[word]);
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
    assert_eq!(server.take_requests(), []);
}
