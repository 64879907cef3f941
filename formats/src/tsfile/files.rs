//! Which TsFiles some paths name, from the oldest to the newest, and their indexes.

use std::collections::HashSet;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::try_join_all;
use trawl_options::redact_url;
use trawl_resources::{Error, ErrorKind, Reservation, Result};
use trawl_scanner::format::RelationIo;
use trawl_scanner::storage::{File, Reader};
use trawl_tsfile::{Ends, HEAD_BYTES, Index};

use crate::source::{is_web, leaf};

pub(super) const EXTENSION: &str = ".tsfile";
/// What IoTDB adds to a TsFile's name for the list of its deleted rows.
const DELETIONS: [&str; 4] = [".mods", ".mods2", ".compaction.mods", ".compaction.mods2"];
/// The first read of a file's end, which mostly holds the whole index.
const LOCAL_TAIL_BYTES: u64 = 64 << 10;
const REMOTE_TAIL_BYTES: u64 = 1 << 20;

/// Names the file in an error of the parser's.
pub(super) fn unreadable<E: std::fmt::Display>(file: &File) -> impl Fn(E) -> Error {
    move |cause| Error::bad_data(format!("cannot read '{}': {cause}", file.name()))
}

/// Of two files that are alike in age, the later in `paths` counts as the newer.
pub(super) async fn oldest_first(reader: &Reader, paths: &[String]) -> Result<Vec<File>> {
    let mut files = try_join_all(paths.iter().map(|path| of_path(reader, path)))
        .await?
        .concat();
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.clone()));
    files.sort_by_cached_key(|file| age(leaf(file)));
    Ok(files)
}

/// The version and the timestamp in `<timestamp>-<version>-<merges>-<merges>.tsfile`.
fn age(leaf: &str) -> Option<(u64, u64)> {
    let numbers = leaf
        .strip_suffix(EXTENSION)?
        .split('-')
        .map(|it| it.parse().ok());
    match numbers.collect::<Option<Vec<u64>>>()?[..] {
        [timestamp, version, _] | [timestamp, version, _, _] => Some((version, timestamp)),
        _ => None,
    }
}

async fn of_path(reader: &Reader, path: &str) -> Result<Vec<File>> {
    let mut files: Vec<_> = reader
        .listing(path)
        .await?
        .files(None)
        .try_collect()
        .await?;
    let folder = format!("{}/", path.trim_end_matches('/'));
    let is_folder = files.iter().all(|file| file.name().starts_with(&folder));
    let is_named =
        matches!(&files[..], [file] if is_web(path) || path.rsplit('/').next() == Some(leaf(file)));
    if is_folder || !is_named {
        let is_deletions = |file: &&File| DELETIONS.iter().any(|it| file.name().ends_with(it));
        if let Some(deletions) = files.iter().find(is_deletions) {
            return Err(has_deletions(deletions));
        }
        files.retain(|file| file.name().ends_with(EXTENSION));
    }
    if files.is_empty() {
        return Err(Error::invalid(format!(
            "no TsFile matches '{}'",
            redact_url(path)
        )));
    }
    // A folder's listing has shown everything; a glob's, only what matches.
    if is_web(path) {
        refuse_web_deletions(reader, path).await?;
    } else if !is_folder {
        let beside = |file: &File| DELETIONS.map(|ending| format!("{}{ending}", file.name()));
        refuse_deletions(reader, &files.iter().flat_map(beside).collect::<Vec<_>>()).await?;
    }
    Ok(files)
}

async fn refuse_deletions(reader: &Reader, paths: &[String]) -> Result<()> {
    let found = reader.find(paths).await?;
    let deletions = found.iter().flatten().find(|file| file.size() > 0);
    deletions.map_or(Ok(()), |file| Err(has_deletions(file)))
}

/// A web server says that it has no such file by an error, and a signed URL opens no other.
async fn refuse_web_deletions(reader: &Reader, url: &str) -> Result<()> {
    let (path, query) = url.split_at(url.find(['?', '#']).unwrap_or(url.len()));
    let look =
        async |ending| match refuse_deletions(reader, &[format!("{path}{ending}{query}")]).await {
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Denied) => Ok(()),
            outcome => outcome,
        };
    try_join_all(DELETIONS.map(look)).await.map(drop)
}

fn has_deletions(file: &File) -> Error {
    Error::bad_data(format!(
        "'{}' deletes rows of a TsFile, and .mods files are not supported; \
         have IoTDB compact or export the data first",
        file.name()
    ))
}

/// The file's index, with the memory that it holds.
pub(super) async fn index(io: RelationIo, file: File) -> Result<(Arc<Index>, Reservation)> {
    let (index, bytes) = match io.cached::<(Arc<Index>, u64)>(&[&file], [0; 2]) {
        Some(cached) => (*cached).clone(),
        None => {
            let index = Arc::new(read_index(&io, &file).await?);
            let bytes = index.memory_bytes();
            io.cache(&[&file], [0; 2], Arc::new((index.clone(), bytes)), bytes);
            (index, bytes)
        }
    };
    Ok((index, io.memory().try_reserve(bytes)?))
}

async fn read_index(io: &RelationIo, file: &File) -> Result<Index> {
    let file_bytes = file.size();
    let mut tail_bytes = if file.is_local() {
        LOCAL_TAIL_BYTES
    } else {
        REMOTE_TAIL_BYTES
    };
    loop {
        let start = file_bytes.saturating_sub(tail_bytes);
        // The bytes, and about three times as much for what is made of them.
        let _reserved = io.memory().reserve(4 * (file_bytes - start)).await?;
        let ranges = [0..HEAD_BYTES.min(file_bytes), start..file_bytes];
        let read = io.reader().read(file, &ranges).await?;
        let ends = Ends {
            head: &read[0],
            tail: &read[1],
            file_bytes,
        };
        tail_bytes = ends.tail_bytes_needed().map_err(unreadable(file))?;
        if tail_bytes <= file_bytes - start {
            return Index::parse(ends).map_err(unreadable(file));
        }
    }
}
