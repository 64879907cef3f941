//! The folders below a path's root, each listed at most once however often it is walked.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use trawl_resources::Result;

use super::bucket_index::{BucketIndex, Cursor};
use super::disk::{self, Entry};
use super::file::Location;
use super::glob::{Glob, Progress, is_partition};
use super::page::PageRequest;
use super::{File, Purpose, Reader};

/// What the folders of one listing share.
pub(super) struct Tree {
    pub reader: Reader,
    pub glob: Glob,
    /// Every `key=value` folder met so far.
    pub partitions: Mutex<BTreeSet<String>>,
}

/// A folder, or what is left of one after some of its parts.
pub(super) struct Node {
    /// The prefix of the names of its files.
    pub name: String,
    pub place: Place,
    progress: Progress,
    part: OnceLock<Shared<BoxFuture<'static, Result<Arc<Part>>>>>,
}

#[derive(Clone)]
pub(super) enum Place {
    Disk(Arc<disk::Folder>),
    Bucket(Arc<BucketIndex>, Cursor),
}

/// Entries of one folder that the glob takes, all before those of `rest` in path order.
#[derive(Default)]
pub(super) struct Part {
    pub files: Vec<File>,
    pub folders: Vec<Arc<Node>>,
    pub rest: Option<Arc<Node>>,
    /// The folder is hidden, so it is not among `folders`.
    pub has_delta_log: bool,
}

pub(super) const DELTA_LOG: &str = "_delta_log";

impl Node {
    pub fn new(name: String, place: Place, progress: Progress) -> Arc<Self> {
        Arc::new(Self {
            name,
            place,
            progress,
            part: OnceLock::new(),
        })
    }

    /// The folder's own name.
    pub fn leaf(&self) -> &str {
        self.name
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default()
    }

    /// Sorts before the names of the files still to be found here, and after all earlier ones.
    pub fn position(&self) -> String {
        match &self.place {
            Place::Bucket(
                _,
                Cursor {
                    folder,
                    after: Some(after),
                    ..
                },
            ) => {
                // The suffix sets it apart from the folder itself when only its marker was seen.
                format!("{}{}\0", self.name, &after[folder.len()..])
            }
            _ => self.name.clone(),
        }
    }

    /// `shared` is a page that should hold this folder and its neighbours.
    pub async fn part(&self, tree: &Arc<Tree>, shared: Option<PageRequest>) -> Result<Arc<Part>> {
        let start = || {
            let (tree, name, progress) = (tree.clone(), self.name.clone(), self.progress.clone());
            let lister = Lister {
                tree,
                name,
                progress,
            };
            lister.list(self.place.clone(), shared).boxed().shared()
        };
        self.part.get_or_init(start).clone().await
    }
}

struct Lister {
    tree: Arc<Tree>,
    name: String,
    progress: Progress,
}

impl Lister {
    async fn list(self, place: Place, shared: Option<PageRequest>) -> Result<Arc<Part>> {
        let shown = format!(
            "cannot list '{}'",
            if self.name.is_empty() {
                "."
            } else {
                &self.name
            }
        );
        let part = match place {
            Place::Disk(folder) => disk::blocking(move || self.list_disk(&folder)).await,
            Place::Bucket(index, cursor) => self.list_bucket(&index, &cursor, shared).await,
        };
        part.map(Arc::new).map_err(|error| error.context(shown))
    }

    fn list_disk(&self, folder: &Arc<disk::Folder>) -> Result<Part> {
        let (reader, glob) = (&self.tree.reader, &self.tree.glob);
        reader.caller.stats.count_request(Purpose::Find);
        let wants = |name: &str, is_folder| match is_folder {
            true => name == DELTA_LOG || glob.enter(&self.progress, name).is_some(),
            false => glob.takes_file(&self.progress, name),
        };
        let mut part = Part::default();
        for (name, entry) in folder.entries(reader.grant(), wants)? {
            match entry {
                Entry::Folder(folder) => self.add_folder(&mut part, &name, Place::Disk(folder)),
                Entry::File(path, stat) => {
                    let name = format!("{}{name}", self.name);
                    part.files
                        .push(disk::file(name, path, &stat, reader.settle()));
                }
            }
        }
        part.folders.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(part)
    }

    async fn list_bucket(
        &self,
        index: &Arc<BucketIndex>,
        cursor: &Cursor,
        shared: Option<PageRequest>,
    ) -> Result<Part> {
        let entries = index.entries(cursor, shared).await?;
        let mut part = Part::default();
        for (key, listed) in entries.objects {
            let name = &key[cursor.folder.len()..];
            // Hadoop marks a folder with an empty object: on Azure, of the folder's own name.
            let has_folder = || entries.folders.binary_search(&format!("{key}/")).is_ok();
            let is_marker = name.is_empty()
                || listed.size == 0 && (name.ends_with("_$folder$") || has_folder());
            if !is_marker && self.tree.glob.takes_file(&self.progress, name) {
                let (name, bucket) = (format!("{}{name}", self.name), index.bucket.name.clone());
                let location = Location::Bucket {
                    bucket,
                    key,
                    version: listed.version,
                };
                part.files.push(File::new(
                    name,
                    listed.size,
                    location,
                    self.tree.reader.settle(),
                ));
            }
        }
        for key in entries.folders {
            let place = Place::Bucket(index.clone(), Cursor::of(key.clone()));
            self.add_folder(&mut part, &key[cursor.folder.len()..key.len() - 1], place);
        }
        part.rest = entries.rest.map(|rest| {
            Node::new(
                self.name.clone(),
                Place::Bucket(index.clone(), rest),
                self.progress.clone(),
            )
        });
        Ok(part)
    }

    fn add_folder(&self, part: &mut Part, leaf: &str, place: Place) {
        part.has_delta_log |= leaf == DELTA_LOG;
        if let Some(progress) = self.tree.glob.enter(&self.progress, leaf) {
            let name = format!("{}{leaf}/", self.name);
            if is_partition(leaf) {
                self.tree.partitions.lock().insert(name.clone());
            }
            part.folders.push(Node::new(name, place, progress));
        }
    }
}
