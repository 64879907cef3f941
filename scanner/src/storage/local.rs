//! An open local file, for a decoder that reads it a page at a time.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use trawl_resources::{Error, Result};

use super::file::{Location, Stamp};
use super::{File, IoStats, Reader, disk, input};

pub(crate) struct LocalFile {
    fd: OwnedFd,
    file: File,
    stamp: Stamp,
    stats: Arc<IoStats>,
}

fn naming(file: &File) -> impl Fn(Error) -> Error {
    |error| error.context(format!("cannot read '{}'", file.name()))
}

impl Reader {
    /// `None` for a remote file.
    pub(crate) fn open_local(&self, file: &File) -> Result<Option<LocalFile>> {
        let (fd, stamp) = match &file.object.location {
            Location::Disk { path, stamp } => (disk::open(path, self.grant()), stamp),
            Location::Input { stamp } => (input::open(self.grant()), stamp),
            Location::Bucket { .. } | Location::Web { .. } => return Ok(None),
        };
        Ok(Some(LocalFile {
            fd: fd.map_err(naming(file))?,
            file: file.clone(),
            stamp: *stamp,
            stats: self.caller.stats.clone(),
        }))
    }
}

impl LocalFile {
    /// Like [`Reader::read`], but it may block on the disk.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.stats.requests.fetch_add(1, Relaxed);
        self.stats
            .bytes_fetched
            .fetch_add(range.end - range.start, Relaxed);
        let read = disk::read_version(&self.fd, (self.file.size(), self.stamp), &[range]);
        Ok(read.map_err(naming(&self.file))?.pop().unwrap_or_default())
    }
}
