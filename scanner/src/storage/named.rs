//! Files by their exact names, as a table's metadata gives them. Nothing here is a glob.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use rustix::fs::{FileType, Stat};
use trawl_options::redact_url;
use trawl_resources::{Error, Result};

use super::address::Address;
use super::bucket_index::Cursor;
use super::bucket_name::BucketName;
use super::file::Location;
use super::grant::resolve;
use super::page::{Listed, Page, PageRequest};
use super::{File, Purpose, Reader, disk};

/// Objects asked for at once.
const LOOKUPS_IN_FLIGHT: usize = 256;
/// One page of a listing is worth this many lookups.
const LOOKUPS_A_PAGE: usize = 64;
/// Keys that are listed from one start: a page's, less a few for objects that are not asked for.
const KEYS_A_RUN: usize = 950;
const RUNS_IN_FLIGHT: usize = 32;

/// Folders on disk as they are written, and resolved. That costs a system call for each level.
type Resolved = Mutex<HashMap<String, PathBuf>>;

impl Reader {
    /// The file at each of `paths`, pinned to its version now; `None` where there is none. Ask for
    /// many at once: on a bucket they are then found by listing.
    pub async fn find(&self, paths: &[String]) -> Result<Vec<Option<File>>> {
        let parse = |path: &String| self.address(path).map_err(unfound(path));
        let addresses: Vec<_> = paths.iter().map(parse).collect::<Result<_>>()?;
        let (listed, resolved) = (self.list_around(&addresses).await, Resolved::default());
        let lookups = paths.iter().zip(addresses).map(|(path, address)| {
            let found = self.find_one(path, address, &listed, &resolved);
            async move { found.await.map_err(unfound(path)) }
        });
        let lookups = stream::iter(lookups.collect::<Vec<_>>());
        lookups.buffered(LOOKUPS_IN_FLIGHT).try_collect().await
    }

    async fn find_one(
        &self,
        path: &str,
        address: Address,
        listed: &HashMap<(Arc<BucketName>, String), Listed>,
        resolved: &Resolved,
    ) -> Result<Option<File>> {
        match address {
            Address::Disk(local) => {
                let (real, known) = match plain_file(&local, resolved) {
                    Some((real, stat)) => (real, Some(stat)),
                    None => (resolve(local.as_ref())?, None),
                };
                self.grant().check_path(&real)?;
                self.caller.stats.count_request(Purpose::Find);
                let stat = known.map_or_else(|| disk::stat(&real), |it| Ok(Some(it)))?;
                let stat = stat.filter(|it| disk::kind(it) == FileType::RegularFile);
                Ok(stat.map(|stat| disk::file(path.to_owned(), real, &stat, self.settle())))
            }
            Address::Bucket { base, bucket, key } => {
                self.grant().check_key(&bucket, &key)?;
                let found = match listed.get(&(bucket.clone(), key.clone())) {
                    Some(found) => Some(found.clone()),
                    None => self.bucket(&bucket).head(&self.caller, &key).await?,
                };
                Ok(found.map(|found| self.object(&base, &bucket, key, found)))
            }
            Address::Web(_) | Address::Input => self.listing(path).await?.first().await,
        }
    }

    /// What a few pages show of the keys from the least of `addresses` on. It only spares lookups, so
    /// a failure, such as having no right to list, ends it quietly.
    async fn list_around(
        &self,
        addresses: &[Address],
    ) -> HashMap<(Arc<BucketName>, String), Listed> {
        let mut keys: Vec<_> = (addresses.iter())
            .filter_map(|address| match address {
                Address::Bucket { bucket, key, .. } => Some((bucket, key.as_str())),
                _ => None,
            })
            .collect();
        keys.sort_unstable();
        let mut listed = HashMap::new();
        let (Some(&(name, least)), Some(&(other, greatest))) = (keys.first(), keys.last()) else {
            return listed;
        };
        let mut folders = least.rmatch_indices('/').map(|(end, _)| &least[..=end]);
        let folder = folders.find(|folder| greatest.starts_with(folder));
        let Some(folder) = folder.filter(|_| name == other) else {
            return listed;
        };
        let runs = match name.cloud.seeks() {
            true => keys.len().div_ceil(KEYS_A_RUN),
            false => 1,
        };
        let runs = keys.chunks(keys.len().div_ceil(runs));
        let runs: Vec<_> = runs.map(|run| self.list_run(name, folder, run)).collect();
        let mut runs = stream::iter(runs).buffer_unordered(RUNS_IN_FLIGHT);
        while let Some(objects) = runs.next().await {
            listed.extend(
                objects
                    .into_iter()
                    .map(|(key, it)| ((name.clone(), key), it)),
            );
        }
        listed
    }

    /// Goes on while pages keep showing many of `rest`, which is in order.
    async fn list_run(
        &self,
        name: &Arc<BucketName>,
        folder: &str,
        mut rest: &[(&Arc<BucketName>, &str)],
    ) -> Vec<(String, Listed)> {
        let (mut listed, seeks) = (Vec::new(), name.cloud.seeks());
        while rest.len() >= LOOKUPS_A_PAGE && self.grant().check_key(name, folder).is_ok() {
            // Just before the next key, since a page starts after what it is given.
            let next = rest[0].1;
            let after = next.char_indices().last().map(|(end, _)| &next[..end]);
            let request = PageRequest {
                prefix: folder.to_owned(),
                after: after.filter(|_| seeks).map(str::to_owned),
                ..PageRequest::default()
            };
            let Ok(page) = self.page(name, request).await else {
                break;
            };
            let last = page.objects.last().map_or("", |(key, _)| key);
            let passed = rest.partition_point(|(_, key)| *key <= last);
            rest = &rest[passed..];
            listed.extend(page.objects);
            if !page.truncated || !seeks || passed < LOOKUPS_A_PAGE {
                break;
            }
        }
        listed
    }

    /// The files directly in `path`, which ends in `/`, in the order of their names. Hidden and
    /// zero-byte ones count. A folder that does not exist has none.
    pub async fn files_in(&self, path: &str) -> Result<Vec<File>> {
        self.files_after(path, "").await
    }

    /// Those of [`Self::files_in`] whose names come after `name`. The others are not listed.
    pub async fn files_after(&self, path: &str, name: &str) -> Result<Vec<File>> {
        let list = async {
            match self.address(path)? {
                Address::Disk(local) => self.files_on_disk(path.into(), local, name.into()).await,
                Address::Bucket { base, bucket, key } => {
                    self.grant().check_key(&bucket, &key)?;
                    let first = Cursor {
                        after: (!name.is_empty()).then(|| format!("{key}{name}")),
                        ..Cursor::of(key)
                    };
                    let (mut cursor, mut files) = (Some(first), vec![]);
                    while let Some(at) = cursor {
                        let page = self.page(&bucket, at.one_level()).await?;
                        let entries = at.entries(page.objects, page.folders, page.truncated);
                        let objects = entries.objects.into_iter();
                        let objects = objects.filter(|(key, _)| key.len() > at.folder.len());
                        files.extend(objects.map(|(key, it)| self.object(&base, &bucket, key, it)));
                        cursor = entries.rest;
                    }
                    Ok(files)
                }
                Address::Web(_) | Address::Input => Err(super::folders::no_folders()),
            }
        };
        list.await.map_err(super::folders::unlisted(path))
    }

    async fn files_on_disk(&self, name: String, local: String, after: String) -> Result<Vec<File>> {
        self.caller.stats.count_request(Purpose::Find);
        let (grant, settle) = (self.grant().clone(), self.settle());
        let list = disk::blocking(move || {
            let path = resolve(local.as_ref())?;
            grant.check_path(&path)?;
            if disk::stat(&path)?.is_none_or(|it| disk::kind(&it) != FileType::Directory) {
                return Ok(Vec::new());
            }
            let folder = Arc::new(disk::Folder { path, parent: None });
            let entries = folder.entries(&grant, |leaf, is_folder| !is_folder && *leaf > *after)?;
            let file = |(leaf, entry): (String, disk::Entry)| match entry {
                disk::Entry::File(real, stat) => {
                    Some(disk::file(format!("{name}{leaf}"), real, &stat, settle))
                }
                disk::Entry::Folder(_) => None,
            };
            let mut files: Vec<_> = entries.into_iter().filter_map(file).collect();
            files.sort_unstable_by(|a, b| a.name().cmp(b.name()));
            Ok(files)
        });
        list.await
    }

    pub(super) async fn page(
        &self,
        bucket: &Arc<BucketName>,
        request: PageRequest,
    ) -> Result<Page> {
        let (bucket, caller) = (self.bucket(bucket), self.caller.clone());
        let page = async move { bucket.page(&caller, &request).await };
        self.network().spawn(page).await
    }

    pub(super) fn object(
        &self,
        base: &str,
        bucket: &Arc<BucketName>,
        key: String,
        found: Listed,
    ) -> File {
        let (name, bucket, version) = (format!("{base}{key}"), bucket.clone(), found.version);
        let location = Location::Bucket {
            bucket,
            key,
            version,
        };
        File::new(name, found.size, location, self.settle())
    }
}

/// The resolved path and its state, if the last name in `path` is a regular file and no link.
fn plain_file(path: &str, resolved: &Resolved) -> Option<(PathBuf, Stat)> {
    let (folder, leaf) = path.split_at(path.rfind('/')? + 1);
    let known = resolved.lock().get(folder).map(|folder| folder.join(leaf));
    let real = known.or_else(|| {
        let real = resolve(folder.as_ref()).ok()?;
        resolved.lock().insert(folder.to_owned(), real.clone());
        Some(real.join(leaf))
    })?;
    let stat = rustix::fs::lstat(&real).ok()?;
    (disk::kind(&stat) == FileType::RegularFile).then_some((real, stat))
}

fn unfound(path: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("cannot read '{}'", redact_url(path)))
}
