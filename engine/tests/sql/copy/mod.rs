//! `COPY … TO`.

mod files;
mod folders;
mod s3;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::harness::Lake;

/// Fails only once many rows have been written.
const FAILS_LATE: &str = "select i % 3 k, md5(i::text) s, (case when i < 400000 then '1' else 'x' || i end)::int n \
                          from range(500000) t(i)";

/// Each file under `root` with its bytes, and each empty folder.
fn snapshot(root: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(root).into_iter().flatten() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if path.is_symlink() || !path.is_dir() {
            found.insert(name.to_owned(), fs::read(&path).unwrap_or_default());
            continue;
        }
        let mut inside = snapshot(&path);
        if inside.is_empty() {
            inside.insert(String::new(), Vec::new());
        }
        found.extend(
            inside
                .into_iter()
                .map(|(leaf, bytes)| (format!("{name}/{leaf}"), bytes)),
        );
    }
    found
}

fn names(root: &Path) -> Vec<String> {
    snapshot(root).into_keys().collect()
}

fn put(lake: &Lake, name: &str, text: &str) {
    fs::create_dir_all(lake.path(name).parent().unwrap()).unwrap();
    fs::write(lake.path(name), text).unwrap();
}

/// Also asserts that nothing on disk has changed.
async fn refused(lake: &Lake, sql: &str, words: &[&str]) {
    let before = snapshot(&lake.path(""));
    lake.refused(sql, words).await;
    assert!(
        snapshot(&lake.path("")) == before,
        "{sql} left {:?}",
        names(&lake.path(""))
    );
}
