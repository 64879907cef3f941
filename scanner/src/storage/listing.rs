//! The files that one path names, walked lazily and in path order.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryStreamExt};
use trawl_resources::{Error, Result};

use super::File;
use super::glob::is_partition;
use super::page::PageRequest;
use super::tree::{DELTA_LOG, Node, Part, Place, Tree};

/// Folders that one walk lists at once. A bucket's mostly wait; a disk's each take a thread.
const REMOTE_WIDTH: usize = 32;
const DISK_WIDTH: usize = 4;
/// A walk lists no further ahead while this many files wait for their turn.
const MOST_WAITING_FILES: usize = 32_768;
/// Parts of a folder, each of up to a page, that are gathered to see siblings together.
const MOST_GATHERED_PARTS: usize = 4;

/// Chooses which `key=value` folders are worth listing.
pub trait FolderFilter: Send + Sync {
    /// One verdict for each of these siblings, which are spelt as in [`Listing::folders`].
    /// Thousands of siblings may come in several calls.
    fn keep(&self, folders: &[&str]) -> Vec<bool>;
}

/// The files of one path. However often it is walked, each folder is listed once.
#[derive(Clone)]
pub struct Listing {
    /// For errors, with secrets hidden.
    path: Arc<str>,
    tree: Arc<Tree>,
    root: Root,
    table_marker: Option<&'static str>,
    /// Zero-byte files are then given like any other, and no match is no error.
    takes_all: bool,
}

#[derive(Clone)]
pub(super) enum Root {
    File(File),
    Folder(Arc<Node>),
}

impl Root {
    /// The `key=value` folders that the root lies in, or is.
    fn partitions(&self) -> impl Iterator<Item = &str> {
        let name = match self {
            Self::File(file) => file.name(),
            Self::Folder(node) => &node.name,
        };
        let folders = name.match_indices('/').map(|(slash, _)| &name[..=slash]);
        folders.filter(|folder| folder.rsplit('/').nth(1).is_some_and(is_partition))
    }
}

pub(super) fn no_match(path: &str) -> Error {
    Error::invalid(format!("no files match '{path}'"))
}

impl Listing {
    /// `is_glob` says that the user picked files, so the root is not looked at as a table.
    pub(super) async fn new(path: &str, tree: Tree, root: Root, is_glob: bool) -> Result<Self> {
        tree.partitions
            .lock()
            .extend(root.partitions().map(str::to_owned));
        let tree = Arc::new(tree);
        let table_marker = match &root {
            Root::Folder(node) if !is_glob => table_marker(&tree, node).await?,
            _ => None,
        };
        Ok(Self {
            path: path.into(),
            tree,
            root,
            table_marker,
            takes_all: false,
        })
    }

    /// The matching files in path order. Dropping the stream stops the listing.
    ///
    /// No match at all is an error, so the stream is empty only if `filter` pruned something or
    /// every file was zero-byte.
    pub fn files(&self, filter: Option<Arc<dyn FolderFilter>>) -> BoxStream<'static, Result<File>> {
        let is_local =
            matches!(&self.root, Root::Folder(node) if matches!(node.place, Place::Disk(_)));
        self.walk(filter, if is_local { DISK_WIDTH } else { REMOTE_WIDTH })
    }

    pub(super) async fn all_files(mut self) -> Result<Vec<File>> {
        self.takes_all = true;
        self.files(None).try_collect().await
    }

    /// The first file in path order, listing only the folders on the way to it.
    pub async fn first(&self) -> Result<Option<File>> {
        self.walk(None, 1).try_next().await
    }

    /// Every matching `key=value` folder seen so far, pruned or not, those above the root too.
    /// Each is a prefix of [`File::name`] that ends in `/`.
    pub fn folders(&self) -> Vec<String> {
        self.tree.partitions.lock().iter().cloned().collect()
    }

    /// `"Delta"`, `"Iceberg"` or `"Paimon"`, if the path is the root folder of such a table.
    pub fn table_marker(&self) -> Option<&'static str> {
        self.table_marker
    }

    fn walk(
        &self,
        filter: Option<Arc<dyn FolderFilter>>,
        width: usize,
    ) -> BoxStream<'static, Result<File>> {
        let mut walk = Walk {
            listing: self.clone(),
            filter,
            width,
            found: BTreeMap::new(),
            open: BTreeMap::new(),
            running: FuturesUnordered::new(),
            matched: false,
            pruned: false,
        };
        if self.root.partitions().all(|folder| walk.keep(&[folder])[0]) {
            match &self.root {
                Root::File(file) => walk.add_file(file),
                Root::Folder(node) => walk.add_node(node),
            }
        }
        let next = |mut walk: Walk| async { Ok(walk.next().await?.map(|file| (file, walk))) };
        stream::try_unfold(walk, next).boxed()
    }
}

/// A folder's first part and, if it has subfolders that `need_siblings`, the next few.
async fn gather(
    tree: &Arc<Tree>,
    node: &Node,
    shared: Option<PageRequest>,
    need_siblings: impl Fn(&Node) -> bool,
) -> Result<Vec<Arc<Part>>> {
    let mut parts = vec![node.part(tree, shared).await?];
    if parts[0].folders.iter().any(|folder| need_siblings(folder)) {
        while parts.len() < MOST_GATHERED_PARTS
            && let Some(rest) = parts[parts.len() - 1].rest.clone()
        {
            parts.push(rest.part(tree, None).await?);
        }
    }
    Ok(parts)
}

/// A format whose tables have `folder` in their root, and which of the files in it shows so.
fn marker(folder: &str) -> Option<Marker> {
    match folder {
        "metadata" => Some(("Iceberg", |name| {
            name.contains(".metadata.json") || name.ends_with("-m0.avro")
        })),
        "schema" => Some(("Paimon", |name| {
            name.strip_prefix("schema-")
                .is_some_and(|id| id.parse::<u64>().is_ok())
        })),
        _ => None,
    }
}

type Marker = (&'static str, fn(&str) -> bool);

/// The format of the table that the file at the relative `path` marks, if it marks one.
pub(super) fn table_of(path: &str) -> Option<&'static str> {
    let (folders, name) = path.rsplit_once('/')?;
    if folders.split('/').any(|folder| folder == DELTA_LOG) {
        return Some("Delta");
    }
    let (format, is_its_file) = marker(folders.rsplit('/').next()?)?;
    is_its_file(name).then_some(format)
}

async fn table_marker(tree: &Arc<Tree>, root: &Node) -> Result<Option<&'static str>> {
    let parts = gather(tree, root, None, |_| true).await?;
    if parts.iter().any(|part| part.has_delta_log) {
        return Ok(Some("Delta"));
    }
    for folder in parts.iter().flat_map(|part| &part.folders) {
        let Some((format, is_its_file)) = marker(folder.leaf()) else {
            continue;
        };
        let inside = folder.part(tree, None).await?;
        if inside
            .files
            .iter()
            .any(|file| is_its_file(&file.name()[folder.name.len()..]))
        {
            return Ok(Some(format));
        }
    }
    Ok(None)
}

/// A folder to list. Neighbours that share its page wait behind it, so that the width of a walk
/// counts requests.
struct Job {
    node: Arc<Node>,
    shared: Option<PageRequest>,
    followers: Vec<Arc<Node>>,
}

type Gathered = (Job, Vec<Arc<Part>>);

struct Walk {
    listing: Listing,
    filter: Option<Arc<dyn FolderFilter>>,
    width: usize,
    /// Files by name. One is due when no open folder comes before it.
    found: BTreeMap<Arc<str>, File>,
    /// Folders not yet listed, by position; `None` once started.
    open: BTreeMap<String, Option<Job>>,
    running: FuturesUnordered<BoxFuture<'static, Result<Gathered>>>,
    matched: bool,
    pruned: bool,
}

impl Walk {
    async fn next(&mut self) -> Result<Option<File>> {
        loop {
            let barrier = self.open.keys().next();
            let due = self.found.first_entry();
            if let Some(due) = due.filter(|file| barrier.is_none_or(|at| **file.key() < **at)) {
                let file = due.remove();
                if file.size() == 0 && !self.listing.takes_all {
                    self.listing.tree.reader.warn_of_empty(&file);
                    continue;
                }
                if self.width > 1 {
                    // Listing goes on while the caller works on the files.
                    self.start();
                    if let Some(Some(listed)) = self.running.next().now_or_never() {
                        self.add_parts(listed?);
                    }
                }
                return Ok(Some(file));
            }
            self.start();
            match self.running.next().await {
                Some(listed) => self.add_parts(listed?),
                None => return self.finish().map(|()| None),
            }
        }
    }

    /// Starts the folders that come first. The very first always runs, so the walk advances.
    fn start(&mut self) {
        let ahead = if self.found.len() < MOST_WAITING_FILES {
            self.width
        } else {
            1
        };
        for (at, waiting) in self.open.values_mut().take(ahead).enumerate() {
            let has_room = at == 0 || self.running.len() < self.width;
            let Some(job) = waiting.take_if(|_| has_room) else {
                continue;
            };
            let (tree, filters) = (self.listing.tree.clone(), self.filter.is_some());
            let list = async move {
                let need_siblings = |folder: &Node| filters && is_partition(folder.leaf());
                let parts = gather(&tree, &job.node, job.shared.clone(), need_siblings).await?;
                Ok((job, parts))
            };
            self.running.push(list.boxed());
        }
    }

    fn add_parts(&mut self, (job, parts): Gathered) {
        self.open.remove(&job.node.position());
        job.followers
            .iter()
            .for_each(|follower| self.add_node(follower));
        parts
            .iter()
            .flat_map(|part| &part.files)
            .for_each(|file| self.add_file(file));
        if let Some(rest) = parts.last().and_then(|part| part.rest.as_ref()) {
            self.add_node(rest);
        }
        let folders: Vec<_> = parts.iter().flat_map(|part| &part.folders).collect();
        let partitions = folders.iter().filter(|folder| is_partition(folder.leaf()));
        let partitions: Vec<_> = partitions.map(|folder| folder.name.as_str()).collect();
        let mut verdicts = self.keep(&partitions).into_iter();
        let is_kept =
            |folder: &&Arc<Node>| !is_partition(folder.leaf()) || verdicts.next() != Some(false);
        let kept: Vec<_> = folders.iter().map(is_kept).collect();

        let mut shared = Vec::new();
        if let Place::Bucket(index, parent) = &job.node.place {
            let keys =
                folders
                    .iter()
                    .zip(&kept)
                    .filter_map(|(folder, &kept)| match &folder.place {
                        Place::Bucket(_, cursor) => Some((cursor.folder.as_str(), kept)),
                        Place::Disk(_) => None,
                    });
            shared = index.share_pages(&parent.folder, &keys.collect::<Vec<_>>());
        }
        let mut jobs = Vec::<Job>::new();
        for (at, folder) in folders.into_iter().enumerate().filter(|&(at, _)| kept[at]) {
            let (node, shared) = (folder.clone(), shared.get_mut(at).and_then(Option::take));
            match jobs
                .last_mut()
                .filter(|job| shared.is_some() && job.shared == shared)
            {
                Some(leader) => leader.followers.push(node),
                None => jobs.push(Job {
                    node,
                    shared,
                    followers: Vec::new(),
                }),
            }
        }
        self.open
            .extend(jobs.into_iter().map(|job| (job.node.position(), Some(job))));
    }

    fn keep(&mut self, siblings: &[&str]) -> Vec<bool> {
        let filter = self.filter.as_ref().filter(|_| !siblings.is_empty());
        let mut verdicts = filter
            .map(|filter| filter.keep(siblings))
            .unwrap_or_default();
        verdicts.resize(siblings.len(), true);
        self.pruned |= verdicts.contains(&false);
        verdicts
    }

    fn add_file(&mut self, file: &File) {
        self.matched = true;
        self.found.insert(file.name.clone(), file.clone());
    }

    fn add_node(&mut self, node: &Arc<Node>) {
        let job = Job {
            node: node.clone(),
            shared: None,
            followers: Vec::new(),
        };
        self.open.insert(node.position(), Some(job));
    }

    fn finish(&self) -> Result<()> {
        if let Root::Folder(node) = &self.listing.root
            && let Place::Bucket(index, _) = &node.place
            && !self.pruned
        {
            index.note_whole_walk();
        }
        if self.matched || self.pruned || self.listing.takes_all {
            Ok(())
        } else {
            Err(no_match(&self.listing.path))
        }
    }
}
