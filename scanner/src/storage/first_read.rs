//! Finds a remote file by reading it, which spares the round trip of a lookup.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryStreamExt;
use futures::future::try_join_all;
use trawl_resources::{Error, ErrorKind, Result};

use super::address::Address;
use super::file::Version;
use super::page::Listed;
use super::retry::Failure;
use super::{File, Purpose, Reader};

impl Reader {
    /// As [`Self::find`], but a file in a bucket is pinned to the version that a read of its range meets,
    /// and those bytes are offered to the cache. A file that ends before its range may be `None`. The
    /// caller reserves the memory.
    pub(crate) async fn find_reading(
        &self,
        expected: &[(String, Range<u64>)],
    ) -> Result<Vec<Option<File>>> {
        let finds = expected.iter().map(|(path, range)| async move {
            let (reader, owned) = (self.clone(), (path.clone(), range.clone()));
            let read = async move { reader.first_read(&owned.0, owned.1).await };
            match self.network().spawn(read).await {
                Ok(file) => Ok(Some(file)),
                Err(error) if error.kind() == ErrorKind::FileChanged => Ok(None),
                // A lookup tries again, and knows what to say of a refusal.
                Err(_) => Ok(self.find(std::slice::from_ref(path)).await?.pop().flatten()),
            }
        });
        try_join_all(finds.collect::<Vec<_>>()).await
    }

    /// Whether [`Self::find_reading`] can spare a request for `path`.
    pub(crate) fn finds_by_reading(&self, path: &str) -> bool {
        self.caches() && matches!(self.address(path), Ok(Address::Bucket { .. }))
    }

    /// One try.
    async fn first_read(&self, path: &str, range: Range<u64>) -> Result<File> {
        let failed = || Error::new(ErrorKind::Unavailable, "a first read failed");
        let as_error = |failure| match failure {
            Failure::Final(error) => error,
            _ => failed(),
        };
        let Address::Bucket { base, bucket, key } = self.address(path)? else {
            return Err(failed());
        };
        self.grant().check_key(&bucket, &key)?;
        if range.is_empty() || key.is_empty() || key.ends_with('/') {
            return Err(failed());
        }
        let (stats, any) = (&self.caller.stats, Version::new(None, None, None));
        let _slot = self.network().slot(&self.caller, Purpose::Read).await;
        let reply = self.bucket(&bucket).get(stats, &key, &any, &range).await;
        let mut reply = reply.map_err(as_error)?;
        let found = Listed {
            size: reply.file_size.ok_or_else(failed)?,
            version: reply.version,
        };
        let file = self.object(&base, &bucket, key, found);
        if let Some(key) = self.cache_key(&file).filter(|_| reply.start == range.start) {
            let length = range.end.min(file.size()).saturating_sub(range.start) as usize;
            let mut bytes = Vec::with_capacity(length);
            while let Some(chunk) = reply.body.try_next().await.map_err(as_error)? {
                stats.bytes_fetched.fetch_add(chunk.len() as u64, Relaxed);
                if bytes.len() + chunk.len() > length {
                    return Ok(file);
                }
                bytes.extend_from_slice(&chunk);
            }
            if length > 0 && bytes.len() == length {
                self.byte_cache().insert(&key, range.start, &bytes.into());
            }
        }
        Ok(file)
    }
}
