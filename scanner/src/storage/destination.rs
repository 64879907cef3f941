//! Where a statement is to write: whether it may, and what is there already.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use trawl_resources::{Error, ErrorKind, Result, Share};

use super::address::Address;
use super::bucket_name::BucketName;
use super::file::Location;
use super::grant::{is_under, resolve, root};
use super::listing::table_of;
use super::page::PageRequest;
use super::{File, Reader, Uploads, disk};

/// A file or a folder that has passed the grant. It need not exist.
pub struct Destination {
    reader: Reader,
    spot: Spot,
    /// As it was written: a local path before its links are followed, or a bucket's up to the key.
    written: String,
}

enum Spot {
    /// Resolved.
    Disk(PathBuf),
    /// The key does not end in `/`.
    Bucket(Arc<BucketName>, String),
}

impl Spot {
    /// `None` for what cannot be written.
    fn of(address: &Address) -> Result<Option<Self>> {
        Ok(match address {
            Address::Disk(path) => Some(Self::Disk(resolve(path.as_ref())?)),
            Address::Bucket { bucket, key, .. } => Some(Self::Bucket(
                bucket.clone(),
                key.trim_end_matches('/').to_owned(),
            )),
            Address::Web(_) | Address::Input => None,
        })
    }

    /// Whether `other` is this, or lies in it. One store can have many endpoints, so they are not compared.
    fn holds(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Disk(folder), Self::Disk(path)) => path.starts_with(folder),
            (Self::Bucket(one, folder), Self::Bucket(other, key)) => {
                one.may_be(other) && is_under(key, folder)
            }
            _ => false,
        }
    }
}

impl Reader {
    /// Makes no request. Nothing in `path` is a glob.
    pub fn destination(&self, path: &str) -> Result<Destination> {
        let address = self.address(path)?;
        let spot = Spot::of(&address)?.ok_or_else(|| match address {
            Address::Input => Error::invalid("'-' is standard input; write to '/dev/stdout'"),
            _ => Error::invalid("HTTP is read-only"),
        })?;
        let verdict = match &spot {
            Spot::Disk(path) => self.grant().check_path(path),
            Spot::Bucket(bucket, key) => self.grant().check_key(bucket, key),
        };
        verdict.map_err(|_| not_allowed())?;
        let written = match address {
            Address::Disk(path) | Address::Bucket { base: path, .. } => path,
            Address::Web(_) | Address::Input => String::new(),
        };
        Ok(Destination {
            reader: self.clone(),
            spot,
            written,
        })
    }
}

fn not_allowed() -> Error {
    Error::new(
        ErrorKind::Denied,
        "not allowed: this session writes only under the server's --allow prefixes",
    )
}

/// How a [`Destination`] is written.
pub enum Outlet {
    Disk(PathBuf),
    Bucket(Uploads),
}

impl Destination {
    /// For writing up to `files` at once.
    pub fn outlet(&self, memory: &Share, files: usize) -> Outlet {
        match &self.spot {
            // `/dev/stdout` is a link to nowhere, if it is a pipe.
            Spot::Disk(_) if !self.reader.grant().is_restricted() => {
                Outlet::Disk(self.written.clone().into())
            }
            Spot::Disk(path) => Outlet::Disk(path.clone()),
            Spot::Bucket(bucket, key) => {
                let place = (self.reader.bucket(bucket), key.clone());
                Outlet::Bucket(Uploads::new(place, &self.reader, memory, files))
            }
        }
    }

    /// Whether it is the local `folder`, or lies in it.
    pub fn lies_in(&self, folder: &Path) -> Result<bool> {
        Ok(Spot::Disk(resolve(folder)?).holds(&self.spot))
    }

    /// Whether it is the local `path`, or a folder around it.
    pub fn surrounds(&self, path: &Path) -> Result<bool> {
        Ok(self.spot.holds(&Spot::Disk(resolve(path)?)))
    }

    /// Fails if a bucket has an object where a folder is to be, or the reverse: one would hide the
    /// other. A disk refuses that by itself, and a right to write need not come with one to look.
    pub async fn check_kind(&self, is_folder: bool) -> Result<()> {
        let Spot::Bucket(bucket, key) = &self.spot else {
            return Ok(());
        };
        let bucket = self.reader.bucket(bucket);
        let head = || bucket.head(&self.reader.caller, key);
        let is_other = match is_folder {
            _ if key.is_empty() => Ok(!is_folder),
            true => head()
                .await
                .map(|found| found.is_some_and(|object| object.size > 0)),
            false => match self.contents(1).await {
                // A hierarchical namespace refuses to list what is below a file.
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    head().await?.map(|_| false).ok_or(error)
                }
                names => names.map(|names| !names.is_empty()),
            },
        };
        match is_other {
            Ok(true) if is_folder => Err(Error::invalid("it is a file, not a folder")),
            Ok(true) => Err(Error::invalid("it is a folder; end the path in '/'")),
            Err(error) if error.kind() != ErrorKind::Denied => Err(error),
            _ => Ok(()),
        }
    }

    /// The files at any depth in this folder, hidden ones too, by their names within it. A link counts
    /// as a file. It may stop once it has `enough`.
    pub async fn contents(&self, enough: usize) -> Result<Vec<String>> {
        let (bucket, key) = match &self.spot {
            Spot::Bucket(bucket, key) => (bucket, key),
            Spot::Disk(folder) => {
                let (folder, grant) = (folder.clone(), self.reader.grant().clone());
                let list = disk::blocking(move || {
                    let names = walk(&folder, enough);
                    let names = names.map_err(|error| Error::invalid(error.to_string()))?;
                    (names.iter())
                        .try_for_each(|name| grant.check_path(&folder.join(name)))
                        .map_err(|_| not_allowed())?;
                    Ok(names)
                });
                return list.await;
            }
        };
        let prefix = match key.as_str() {
            "" => String::new(),
            key => format!("{key}/"),
        };
        let mut request = PageRequest {
            prefix,
            whole: enough == usize::MAX,
            ..PageRequest::default()
        };
        loop {
            let page = self.reader.page(bucket, request.clone()).await?;
            let keys = page.objects.iter().map(|(key, _)| key);
            let files = keys.filter(|key| !key.ends_with('/'));
            let names: Vec<_> = (files.map(|key| key[request.prefix.len()..].to_owned())).collect();
            if !page.truncated || names.len() >= enough {
                return Ok(names);
            }
            request.whole = true;
        }
    }

    /// The format of a table that is among these `contents`, or that they are part of.
    pub async fn table(&self, contents: &[String]) -> Option<&'static str> {
        let inside = contents.iter().find_map(|name| table_of(name));
        if inside.is_some() || contents.is_empty() {
            return inside;
        }
        let around: Vec<_> = match &self.spot {
            Spot::Disk(path) => (path.ancestors().skip(1))
                .map(|folder| folder.to_string_lossy().into_owned())
                .collect(),
            Spot::Bucket(_, key) => (key.rmatch_indices('/'))
                .map(|(slash, _)| &key[..=slash])
                .chain([""])
                .map(|folder| format!("{}{folder}", self.written))
                .collect(),
        };
        for folder in around {
            // One that cannot be listed shows nothing either way.
            let listing = self.reader.listing(&folder).await.ok();
            if let Some(format) = listing.and_then(|it| it.table_marker()) {
                return Some(format);
            }
        }
        None
    }

    /// Whether it is or holds, under any name, one of the `files` that a statement bound, or a file that
    /// its `paths` match: a filter or a limit may have left that unbound. `finder` may list those paths.
    pub async fn is_read(
        &self,
        contents: &[String],
        (files, paths): (&[File], &[String]),
        finder: &Reader,
    ) -> Result<bool> {
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let mut own = HashSet::new();
        if let Spot::Disk(path) = &self.spot {
            own.extend(identity(path));
            own.extend(contents.iter().filter_map(|it| identity(&path.join(it))));
            if own.is_empty() {
                return Ok(false);
            }
        }
        let has = |file: &File| match &file.object.location {
            Location::Disk { path, .. } => {
                !own.is_empty() && identity(path).is_some_and(|it| own.contains(&it))
            }
            Location::Bucket { bucket, key, .. } => {
                self.spot.holds(&Spot::Bucket(bucket.clone(), key.clone()))
            }
            Location::Web { .. } | Location::Input { .. } => false,
        };
        if files.iter().any(has) {
            return Ok(true);
        }
        for path in paths {
            let Some(root) = Spot::of(&root(path)?)? else {
                continue;
            };
            let overlaps = root.holds(&self.spot) || self.spot.holds(&root);
            if overlaps && finder.matching(path, false).await?.iter().any(has) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn walk(root: &Path, enough: usize) -> io::Result<Vec<String>> {
    let (mut names, mut folders) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = folders.pop().filter(|_| names.len() < enough) {
        let entries = match fs::read_dir(root.join(&folder)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let leaf = entry.file_name().into_string();
            let leaf = leaf.map_err(|_| io::Error::other("a name in it is not valid UTF-8"))?;
            match entry.file_type()?.is_dir() {
                true => folders.push(format!("{folder}{leaf}/")),
                false => names.push(format!("{folder}{leaf}")),
            }
        }
    }
    Ok(names)
}
