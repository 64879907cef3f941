//! What one execution has listed of a bucket, and which page to ask for next.
//!
//! A flat page holds a thousand keys from any depth, so it settles a small table in one round
//! trip and a run of small folders in one request. A one-level page names a thousand subfolders,
//! which can then be pruned, or listed in parallel. Flat pages go into one ordered map, and a
//! folder that lies within what they cover costs nothing more.
//!
//! A store that cannot start after a key gives every level whole. Its flat page counts only if it is
//! the last, and its folders share one listing of them all, or none.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use trawl_resources::Result;

use super::bucket::Bucket;
use super::network::Caller;
use super::page::{Listed, Page, PageRequest};

/// After a prefix, sorts above every key that starts with it.
const LAST: char = char::MAX;
/// A table of more pages than this is cheaper to narrow by folder than to list whole.
const MOST_REMEMBERED_PAGES: usize = 8;
const MOST_REMEMBERED_PREFIXES: usize = 1024;
/// Folders that can be listed side by side in the time that one full page takes.
const FOLDERS_IN_A_PAGES_TIME: usize = 64;

type PendingPage = Shared<BoxFuture<'static, Result<Arc<Page>>>>;

pub(super) struct BucketIndex {
    pub bucket: Arc<Bucket>,
    caller: Caller,
    root: Cursor,
    remembers: bool,
    walked_whole: AtomicBool,
    pages: Mutex<HashMap<PageRequest, PendingPage>>,
    known: Mutex<Known>,
}

/// A place in the listing of one folder.
#[derive(Clone)]
pub(super) struct Cursor {
    pub folder: String,
    /// The folder, and perhaps the start of a name.
    pub prefix: String,
    pub after: Option<String>,
}

/// Some of what a folder holds, by whole key, in order.
pub(super) struct Entries {
    pub objects: Vec<(String, Listed)>,
    pub folders: Vec<String>,
    pub rest: Option<Cursor>,
}

#[derive(Default)]
struct Known {
    objects: BTreeMap<String, Listed>,
    /// Disjoint spans of keys whose objects are all known: after one key, through another.
    covered: BTreeMap<String, String>,
    /// Pages started before they were needed.
    ahead: Vec<PageRequest>,
    page_keys: usize,
    /// By depth, the most folders that one full flat page has touched.
    folders_a_page: HashMap<usize, usize>,
}

fn end_of(prefix: &str) -> String {
    format!("{prefix}{LAST}")
}

fn depth(folder: &str) -> usize {
    folder.matches('/').count()
}

fn flat(prefix: &str, after: Option<&str>) -> PageRequest {
    PageRequest {
        prefix: prefix.to_owned(),
        after: after.map(str::to_owned),
        ..PageRequest::default()
    }
}

impl Cursor {
    pub fn of(folder: String) -> Self {
        Self {
            prefix: folder.clone(),
            folder,
            after: None,
        }
    }

    pub fn one_level(&self) -> PageRequest {
        PageRequest {
            one_level: true,
            ..flat(&self.prefix, self.after.as_deref())
        }
    }

    pub fn entries(
        &self,
        objects: Vec<(String, Listed)>,
        folders: Vec<String>,
        more: bool,
    ) -> Entries {
        let last_object = objects.last().map(|(key, _)| key.clone());
        let after = last_object.max(folders.last().map(|folder| end_of(folder)));
        Entries {
            objects,
            folders,
            rest: more.then(|| Self {
                after,
                ..self.clone()
            }),
        }
    }
}

impl Known {
    /// The last key up to which all that follows `from` is known.
    fn reach(&self, from: &str) -> Option<&str> {
        let (_, through) = self
            .covered
            .range::<str, _>((Unbounded, Included(from)))
            .next_back()?;
        Some(through.as_str()).filter(|&through| through > from)
    }

    fn covers(&self, prefix: &str) -> bool {
        self.reach(prefix)
            .is_some_and(|through| *through >= *end_of(prefix))
    }

    /// The first reply about a key stands, so that every walk sees the same version.
    fn absorb(&mut self, request: &PageRequest, page: &Page) {
        let mut after = request.after.as_ref().unwrap_or(&request.prefix).clone();
        let mut through = match page.objects.last() {
            Some((last, _)) if page.truncated => last.clone(),
            _ => end_of(&request.prefix),
        };
        if self.reach(&after).is_some_and(|reach| *reach >= *through) {
            return;
        }
        for (key, listed) in &page.objects {
            let before = self.covered.range::<String, _>(..key).next_back();
            if before.is_none_or(|(_, through)| through < key) {
                self.objects.insert(key.clone(), listed.clone());
            }
        }
        while let Some((start, end)) = self.covered.range::<String, _>(..=&through).next_back()
            && *end >= after
        {
            let start = start.clone();
            through = through.max(end.clone());
            self.covered.remove(&start);
            after = after.min(start);
        }
        self.covered.insert(after, through);
        if page.truncated && !request.one_level {
            self.measure(page);
        }
    }

    fn measure(&mut self, page: &Page) {
        self.page_keys = self.page_keys.max(page.objects.len());
        let (mut counts, mut previous) = (HashMap::new(), "");
        for (key, _) in &page.objects {
            for (above, (slash, _)) in key.match_indices('/').enumerate() {
                if !previous.starts_with(&key[..=slash]) {
                    *counts.entry(above + 1).or_insert(0) += 1;
                }
            }
            previous = key;
        }
        for (depth, count) in counts {
            let most = self.folders_a_page.entry(depth).or_default();
            *most = count.max(*most);
        }
    }

    /// What is known from `cursor` on, if that is all of the folder or a useful part.
    fn recall(&self, cursor: &Cursor) -> Option<Entries> {
        let mut from = cursor.after.as_ref().unwrap_or(&cursor.prefix).clone();
        let (reach, end) = (self.reach(&from)?, end_of(&cursor.prefix));
        let (more, through) = (*reach < *end, reach.min(&end));
        let (mut objects, mut folders) = (Vec::new(), Vec::new());
        let mut keys = match cursor.after {
            Some(_) => self.objects.range::<str, _>((Excluded(&*from), Unbounded)),
            None => self.objects.range::<str, _>((Included(&*from), Unbounded)),
        };
        while let Some((key, listed)) = keys.next().filter(|(key, _)| key.as_str() <= through) {
            let Some(slash) = key[cursor.folder.len()..].find('/') else {
                objects.push((key.clone(), listed.clone()));
                continue;
            };
            let folder = &key[..=cursor.folder.len() + slash];
            from = end_of(folder).max(key.clone());
            keys = self.objects.range::<str, _>((Excluded(&*from), Unbounded));
            folders.push(folder.to_owned());
        }
        // Past the first part, one page of this level names more subfolders than flat pages do.
        let is_useful = match folders.is_empty() {
            true => !objects.is_empty(),
            false => cursor.after.is_none(),
        };
        (!more || is_useful).then(|| cursor.entries(objects, folders, more))
    }
}

impl BucketIndex {
    /// With `remembers`, the ends of the root's pages are kept for the next execution, which
    /// can then ask for all the pages at once. They are only where requests start.
    pub fn new(bucket: Arc<Bucket>, caller: Caller, root: Cursor, remembers: bool) -> Self {
        Self {
            remembers: remembers && bucket.name.cloud.seeks(),
            bucket,
            caller,
            root,
            walked_whole: AtomicBool::new(false),
            pages: Mutex::default(),
            known: Mutex::default(),
        }
    }

    /// Lists the first page of `prefix`, which the root's must start with. If there is more,
    /// starts on it, so that it arrives while the caller reads the first file.
    pub async fn open(&self, prefix: &str, enters: impl Fn(&str) -> bool) -> Result<()> {
        let (first, root) = (flat(prefix, None), &self.root);
        let _started = self.start(&first);
        let remembered = self.bucket.page_ends.lock().get(&root.prefix).cloned();
        let remembered = remembered.filter(|_| self.remembers).unwrap_or_default();
        remembered
            .iter()
            .for_each(|after| self.start_ahead(flat(&root.prefix, Some(after))));
        let page = self.page(&first).await?;
        let entries = self
            .known
            .lock()
            .recall(root)
            .filter(|_| remembered.is_empty());
        if let Some(Entries {
            folders,
            rest: Some(rest),
            ..
        }) = entries
        {
            let entered = folders
                .iter()
                .filter(|key| enters(&key[root.folder.len()..key.len() - 1]));
            if let (2.., Some((last, _))) = (entered.count(), page.objects.last()) {
                self.start_ahead(flat(&root.prefix, Some(last)));
            }
            let _started = self.start(&rest.one_level());
        }
        Ok(())
    }

    /// `None` if what has been listed does not tell whether the object exists.
    pub fn lookup(&self, key: &str) -> Option<Option<Listed>> {
        let known = self.known.lock();
        let listed = known.objects.get(key).cloned();
        (listed.is_some() || known.reach(key).is_some()).then_some(listed)
    }

    /// `shared` is a page from [`Self::share_pages`] that should hold the folder.
    pub async fn entries(&self, cursor: &Cursor, shared: Option<PageRequest>) -> Result<Entries> {
        if let Some(shared) = shared.filter(|_| !self.known.lock().covers(&cursor.prefix)) {
            self.page(&shared).await?;
        }
        let (ahead, is_large) = {
            let known = self.known.lock();
            if let Some(entries) = known.recall(cursor) {
                return Ok(entries);
            }
            (
                known.ahead.clone(),
                known.folders_a_page.get(&depth(&cursor.folder)) == Some(&1),
            )
        };
        let own = (cursor.after.is_none() && !is_large).then(|| flat(&cursor.prefix, None));
        for request in ahead.into_iter().chain(own) {
            self.page(&request).await?;
            if let Some(entries) = self.known.lock().recall(cursor) {
                return Ok(entries);
            }
        }
        let page = self.page(&cursor.one_level()).await?;
        Ok(cursor.entries(page.objects.clone(), page.folders.clone(), page.truncated))
    }

    /// For sibling folders in order, and whether each is wanted: a flat page for each that can
    /// share one with its neighbours.
    pub fn share_pages(&self, parent: &str, folders: &[(&str, bool)]) -> Vec<Option<PageRequest>> {
        let known = self.known.lock();
        // A page's last folder is cut short, and folders differ in size.
        let seen = known.folders_a_page.get(&(depth(parent) + 1));
        let reach = seen.map_or(0, |count| (count - 1) * 4 / 5);
        let needed = (0..folders.len()).filter(|&at| folders[at].1 && !known.covers(folders[at].0));
        let needed: Vec<_> = needed.collect();
        let (mut pages, mut rest) = (vec![None; folders.len()], &needed[..]);
        if !self.bucket.name.cloud.seeks() {
            let full_pages = folders.len().div_ceil(reach.max(1));
            if let [(first, _), .., (last, _)] = folders
                && needed.len() >= full_pages * FOLDERS_IN_A_PAGES_TIME
            {
                let same = first.chars().zip(last.chars()).take_while(|(a, b)| a == b);
                let all = PageRequest {
                    prefix: same.map(|(shared, _)| shared).collect(),
                    whole: true,
                    ..PageRequest::default()
                };
                needed.iter().for_each(|&at| pages[at] = Some(all.clone()));
            }
            return pages;
        }
        while let Some(&first) = rest.first() {
            let run;
            (run, rest) = rest.split_at(rest.partition_point(|&at| at < first + reach.max(1)));
            if run.len() > 1 {
                run.iter()
                    .for_each(|&at| pages[at] = Some(flat(parent, Some(folders[first].0))));
            }
        }
        pages
    }

    pub fn note_whole_walk(&self) {
        self.walked_whole.store(true, Ordering::Release);
    }

    fn start_ahead(&self, request: PageRequest) {
        let _started = self.start(&request);
        self.known.lock().ahead.push(request);
    }

    fn start(&self, request: &PageRequest) -> PendingPage {
        let mut pages = self.pages.lock();
        let page = pages.entry(request.clone()).or_insert_with(|| {
            let (bucket, caller, request) =
                (self.bucket.clone(), self.caller.clone(), request.clone());
            let list = async move { bucket.page(&caller, &request).await.map(Arc::new) };
            self.bucket.network.spawn(list).shared()
        });
        page.clone()
    }

    async fn page(&self, request: &PageRequest) -> Result<Arc<Page>> {
        let page = self.start(request).await?;
        if page.truncated && !self.bucket.name.cloud.seeks() {
            self.known.lock().measure(&page);
        } else if page.folders.is_empty() {
            // A one-level page that meets no subfolder is a flat one.
            self.known.lock().absorb(request, &page);
        }
        Ok(page)
    }
}

impl Drop for BucketIndex {
    fn drop(&mut self) {
        let (known, prefix) = (self.known.get_mut(), &self.root.prefix);
        if !self.remembers || !(*self.walked_whole.get_mut() || known.covers(prefix)) {
            return;
        }
        let keys = known
            .objects
            .range::<String, _>(prefix..)
            .map(|(key, _)| key);
        let keys: Vec<_> = keys.take_while(|key| key.starts_with(prefix)).collect();
        let page_keys = if known.page_keys == 0 {
            keys.len().max(1)
        } else {
            known.page_keys
        };
        let pages = keys.len().div_ceil(page_keys);
        let mut page_ends = self.bucket.page_ends.lock();
        if !(2..=MOST_REMEMBERED_PAGES).contains(&pages) {
            page_ends.remove(prefix);
            return;
        }
        if page_ends.len() >= MOST_REMEMBERED_PREFIXES {
            page_ends.clear();
        }
        let ends = (1..pages).map(|page| keys[page * page_keys - 1].clone());
        page_ends.insert(prefix.clone(), ends.collect());
    }
}
