//! Folders by name, for a catalog that finds its tables in them. Nothing here is a glob.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::fs::FileType;
use trawl_options::redact_url;
use trawl_resources::{Error, ErrorKind, QueryId, Result};

use super::address::Address;
use super::bucket::Bucket;
use super::bucket_index::{BucketIndex, Cursor};
use super::glob::{is_hidden, start_of_glob};
use super::grant::resolve;
use super::{Purpose, Reader, disk};

type PeekKey = (QueryId, String);

/// A bucket's folders that a [`Peek`] is held for.
#[derive(Default)]
pub(super) struct Peeked(Mutex<HashMap<PeekKey, Weak<BucketIndex>>>);

/// Shows that a folder exists. While it is held, the same query's listings of that folder go on
/// from the reply that showed it, so the look costs no round trip of its own.
pub struct Peek(Option<(PeekKey, Arc<BucketIndex>)>);

enum Folder {
    Disk(Arc<disk::Folder>),
    Bucket(Arc<Bucket>, String),
}

impl Peeked {
    pub fn get(&self, query: QueryId, folder: &str) -> Option<Arc<BucketIndex>> {
        self.0.lock().get(&(query, folder.to_owned()))?.upgrade()
    }
}

impl Drop for Peek {
    fn drop(&mut self) {
        if let Some((key, index)) = &self.0 {
            index.bucket.peeked.0.lock().remove(key);
        }
    }
}

impl Reader {
    /// The names of the folders in `path`, which ends in `/`, but for hidden ones. `None` if a
    /// disk has no such folder; a bucket does not tell a missing folder from an empty one.
    pub async fn subfolders(&self, path: &str) -> Result<Option<Vec<String>>> {
        let list = async {
            match self.folder(path).await? {
                Some(Folder::Disk(folder)) => self.on_disk(folder).await.map(Some),
                Some(Folder::Bucket(bucket, key)) => self.in_bucket(bucket, key).await.map(Some),
                None => Ok(None),
            }
        };
        list.await.map_err(unlisted(path))
    }

    /// `None` if `path`, which ends in `/`, is not a folder.
    pub async fn peek(&self, path: &str) -> Result<Option<Peek>> {
        let look = async {
            let (bucket, key) = match self.folder(path).await? {
                Some(Folder::Bucket(bucket, key)) => (bucket, key),
                local => return Ok(local.map(|_| Peek(None))),
            };
            let root = Cursor::of(key.clone());
            let index = BucketIndex::new(
                bucket.clone(),
                self.caller.clone(),
                root.clone(),
                self.caches(),
            );
            index.open(&key, |leaf| !is_hidden(leaf)).await?;
            let entries = index.entries(&root, None).await?;
            if entries.objects.is_empty() && entries.folders.is_empty() {
                return Ok(None);
            }
            let (key, index) = ((self.caller.query, key), Arc::new(index));
            bucket
                .peeked
                .0
                .lock()
                .insert(key.clone(), Arc::downgrade(&index));
            Ok(Some(Peek(Some((key, index)))))
        };
        look.await.map_err(unlisted(path))
    }

    async fn folder(&self, path: &str) -> Result<Option<Folder>> {
        match self.address(path)? {
            Address::Disk(path) => {
                let grant = self.grant().clone();
                let find = disk::blocking(move || {
                    let path = resolve(path.as_ref())?;
                    grant.check_path(&path)?;
                    let found = disk::stat(&path)?;
                    let is_folder =
                        found.is_some_and(|found| disk::kind(&found) == FileType::Directory);
                    Ok(is_folder
                        .then(|| Folder::Disk(Arc::new(disk::Folder { path, parent: None }))))
                });
                find.await
            }
            Address::Bucket { key, .. } if start_of_glob(&key).is_some() => {
                Err(Error::invalid("a folder is needed here, not a glob"))
            }
            Address::Bucket { bucket, key, .. } => {
                self.grant().check_key(&bucket, &key)?;
                Ok(Some(Folder::Bucket(self.bucket(&bucket), key)))
            }
            Address::Web(_) | Address::Input => Err(no_folders()),
        }
    }

    async fn on_disk(&self, folder: Arc<disk::Folder>) -> Result<Vec<String>> {
        self.caller.stats.count_request(Purpose::Find);
        let grant = self.grant().clone();
        let list = disk::blocking(move || {
            // One link that leads out of the grant must not hide its neighbours.
            let is_barred = |name: &str| {
                let target = resolve(&folder.path.join(name));
                (target.and_then(|target| grant.check_path(&target)))
                    .is_err_and(|error| error.kind() == ErrorKind::Denied)
            };
            let wants = |name: &str, is_folder| {
                is_folder && !is_hidden(name) && !(grant.is_restricted() && is_barred(name))
            };
            let entries = folder.entries(&grant, wants)?;
            Ok(entries.into_iter().map(|(name, _)| name).collect())
        });
        list.await
    }

    async fn in_bucket(&self, bucket: Arc<Bucket>, folder: String) -> Result<Vec<String>> {
        let caller = self.caller.clone();
        let list = self.network().spawn(async move {
            let (mut cursor, mut names) = (Some(Cursor::of(folder)), Vec::new());
            while let Some(at) = cursor {
                let page = bucket.page(&caller, &at.one_level()).await?;
                let entries = at.entries(page.objects, page.folders, page.truncated);
                let leaves = entries
                    .folders
                    .iter()
                    .map(|key| &key[at.folder.len()..key.len() - 1]);
                names.extend(leaves.filter(|leaf| !is_hidden(leaf)).map(str::to_owned));
                cursor = entries.rest;
            }
            Ok(names)
        });
        list.await
    }
}

pub(super) fn no_folders() -> Error {
    Error::invalid("HTTP has no folders to list, nor has standard input")
}

pub(super) fn unlisted(path: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("cannot list '{}'", redact_url(path)))
}
