//! Which paths a session may read or write.

use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use trawl_options::StoreOptions;
use trawl_resources::{Error, ErrorKind, Result};
use url::Url;

use super::address::{Address, complete};
use super::bucket_name::BucketName;
use super::glob::start_of_glob;

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

/// The places that a reader may list and read. Cheap to clone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant(Option<Arc<Prefixes>>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Prefixes {
    disk: Vec<PathBuf>,
    denied: Vec<PathBuf>,
    buckets: Vec<(Arc<BucketName>, String)>,
    /// Origins, each with a path.
    web: Vec<(String, String)>,
}

impl Prefixes {
    fn allow(&mut self, prefix: Address) -> Result<()> {
        match prefix {
            Address::Disk(path) => self.disk.push(resolve(path.as_ref())?),
            Address::Bucket { bucket, key, .. } => self.buckets.push((bucket, key)),
            Address::Web(url) => self
                .web
                .push((url.origin().ascii_serialization(), url.path().to_owned())),
            Address::Input => return Err(no_input()),
        }
        Ok(())
    }
}

/// `path` up to its first glob: all that it can match lies under that.
pub(super) fn root(path: &str) -> Result<Address> {
    let mut address = Address::parse(path)?;
    if let Address::Disk(text) | Address::Bucket { key: text, .. } = &mut address {
        text.truncate(start_of_glob(text).unwrap_or(text.len()));
    }
    Ok(address)
}

impl Grant {
    pub fn everything() -> Self {
        Self(None)
    }

    pub fn nothing() -> Self {
        Self(Some(Arc::default()))
    }

    /// Only what lies under one of `allow` and under none of `deny`, by whole path components.
    /// Local prefixes are resolved now, and need not exist. One on Azure that names no account is in the
    /// environment's.
    pub fn prefixes(allow: &[String], deny: &[PathBuf]) -> Result<Self> {
        let mut prefixes = Prefixes::default();
        for prefix in allow {
            let prefix = Address::complete(prefix, &StoreOptions::default());
            prefixes.allow(prefix.map_err(|error| error.context("an allowed prefix"))?)?;
        }
        prefixes.denied = deny
            .iter()
            .map(|path| resolve(path))
            .collect::<Result<_>>()?;
        Ok(Self(Some(Arc::new(prefixes))))
    }

    /// This and what `paths` can match. What is denied stays denied.
    pub fn including(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut wider = self.clone();
        if let Some(prefixes) = &mut wider.0 {
            for path in paths {
                Arc::make_mut(prefixes).allow(root(path.as_ref())?)?;
            }
        }
        Ok(wider)
    }

    /// What was [included](Self::including) with no account is in the one that `options` lead to.
    pub(super) fn completed(mut self, options: &StoreOptions) -> Self {
        let is_open = |it: &&mut Arc<Prefixes>| it.buckets.iter().any(|(it, _)| it.lacks_account());
        if let Some(prefixes) = self.0.as_mut().filter(is_open) {
            for (bucket, _) in &mut Arc::make_mut(prefixes).buckets {
                // It then allows nothing, and a path in it fails for the same reason.
                let _no_account = complete(bucket, options);
            }
        }
        self
    }

    pub(super) fn is_restricted(&self) -> bool {
        self.0.is_some()
    }

    /// `path` must have been through [`resolve`].
    pub(super) fn check_path(&self, path: &Path) -> Result<()> {
        self.check(|prefixes| {
            let under = |folders: &[PathBuf]| folders.iter().any(|folder| path.starts_with(folder));
            let climbs = path.components().any(|part| part == Component::ParentDir);
            !climbs && under(&prefixes.disk) && !under(&prefixes.denied)
        })
    }

    pub(super) fn check_input(&self) -> Result<()> {
        self.check(|_| false).map_err(|_| no_input())
    }

    pub(super) fn check_key(&self, bucket: &BucketName, key: &str) -> Result<()> {
        self.check(|prefixes| {
            let mut allowed = prefixes.buckets.iter();
            allowed.any(|(name, prefix)| **name == *bucket && is_under(key, prefix))
        })
    }

    pub(super) fn check_url(&self, url: &Url) -> Result<()> {
        self.check(|prefixes| {
            // Parsing resolved `..`, but a server may find another by decoding `%2F` or cutting `;`.
            let decoded = percent_decode_str(url.path()).decode_utf8_lossy();
            let climbs = decoded.split(['/', '\\', ';']).any(|part| part == "..");
            let (origin, mut allowed) = (url.origin().ascii_serialization(), prefixes.web.iter());
            !climbs && allowed.any(|(host, prefix)| *host == origin && is_under(url.path(), prefix))
        })
    }

    fn check(&self, admits: impl FnOnce(&Prefixes) -> bool) -> Result<()> {
        match self.0.as_deref().is_none_or(admits) {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::Denied,
                "not allowed: this session reads only under the server's --allow prefixes",
            )),
        }
    }
}

fn no_input() -> Error {
    let message = "not allowed: a server never reads standard input";
    Error::new(ErrorKind::Denied, message)
}

pub(super) fn is_under(path: &str, prefix: &str) -> bool {
    let prefix = prefix.trim_end_matches('/');
    let is_whole = |rest: &str| prefix.is_empty() || rest.is_empty() || rest.starts_with('/');
    path.strip_prefix(prefix).is_some_and(is_whole)
}

/// The absolute path without links or `..`. What is missing or unreadable is taken as written,
/// so that the grant gives the same verdict whether or not a file exists.
pub(super) fn resolve(path: &Path) -> Result<PathBuf> {
    let unknown = |error: io::Error| {
        Error::invalid(format!("cannot find the current folder: {error}")).with_source(error)
    };
    let (mut resolved, mut links_left) = (PathBuf::new(), MOST_LINKS);
    if path.is_relative() {
        resolved = std::env::current_dir().map_err(unknown)?;
    }
    follow(&mut resolved, path, &mut links_left);
    Ok(resolved)
}

fn follow(resolved: &mut PathBuf, path: &Path, links_left: &mut usize) {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = resolved.pop(),
            Component::RootDir | Component::Prefix(_) => resolved.push(part),
            Component::Normal(name) => {
                resolved.push(name);
                match resolved.read_link() {
                    Ok(target) if *links_left > 0 => {
                        *links_left -= 1;
                        resolved.pop();
                        follow(resolved, &target, links_left);
                    }
                    // A link left in place could lead anywhere, so put a name that none can have.
                    Ok(_) => resolved.set_file_name("\0"),
                    Err(_) => {}
                }
            }
        }
    }
}
