//! The reading half of S3 over a folder. Unlike `s3s-fs`, it lists ETags and honours `If-Match`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use async_trait::async_trait;
use parking_lot::Mutex;
use s3s::dto::{
    CommonPrefix, ETag, ETagCondition, GetObjectInput, GetObjectOutput, HeadObjectInput,
    HeadObjectOutput, ListObjectsV2Input, ListObjectsV2Output, Object, Timestamp,
};
use s3s::{Body, S3, S3Error, S3Request, S3Response, S3Result, s3_error};
use tempfile::TempDir;

pub(super) struct Folder {
    pub root: TempDir,
    pub page_keys: AtomicUsize,
    markers: Mutex<BTreeSet<String>>,
}

pub(super) struct Objects(pub Arc<Folder>);

fn etag(meta: &Metadata) -> ETag {
    ETag::Strong(format!(
        "{:x}-{:x}-{:x}",
        meta.ino(),
        meta.mtime(),
        meta.mtime_nsec()
    ))
}

fn modified(meta: &Metadata) -> Option<Timestamp> {
    meta.modified().ok().map(Timestamp::from)
}

impl Folder {
    pub fn new() -> Self {
        let root = TempDir::new().expect("there is a temporary folder");
        Self {
            root,
            page_keys: AtomicUsize::new(1000),
            markers: Mutex::default(),
        }
    }

    pub fn put(&self, key: &str, bytes: &[u8], modified: SystemTime) -> io::Result<()> {
        let path = self.root.path().join(key);
        if key.ends_with('/') {
            self.markers.lock().insert(key.to_owned());
            return fs::create_dir_all(path);
        }
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        // Renamed into place, so that no request sees half of it.
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(bytes)?;
        file.as_file().set_modified(modified)?;
        file.persist(path)?;
        Ok(())
    }

    fn root_of(&self, bucket: &str) -> S3Result<&Path> {
        (bucket == "bucket")
            .then(|| self.root.path())
            .ok_or_else(|| s3_error!(NoSuchBucket))
    }

    fn open(&self, bucket: &str, key: &str) -> S3Result<(fs::File, Metadata)> {
        let file = fs::File::open(self.root_of(bucket)?.join(key)).ok();
        let found = file.and_then(|file| Some((file.metadata().ok()?, file)));
        let found = found
            .filter(|(meta, _)| meta.is_file())
            .map(|(meta, file)| (file, meta));
        found.ok_or_else(|| s3_error!(NoSuchKey))
    }

    /// Adds the objects under `folder` whose keys start with `prefix`.
    fn collect(&self, folder: &str, prefix: &str, found: &mut BTreeMap<String, Metadata>) {
        for entry in fs::read_dir(self.root.path().join(folder))
            .into_iter()
            .flatten()
            .flatten()
        {
            let Ok(meta) = entry.metadata() else { continue };
            let slash = if meta.is_dir() { "/" } else { "" };
            let key = format!("{folder}{}{slash}", entry.file_name().display());
            if meta.is_dir() && (key.starts_with(prefix) || prefix.starts_with(&key)) {
                self.collect(&key, prefix, found);
            }
            if key.starts_with(prefix) && (meta.is_file() || self.markers.lock().contains(&key)) {
                found.insert(key, meta);
            }
        }
    }
}

#[async_trait]
impl S3 for Objects {
    async fn get_object(
        &self,
        request: S3Request<GetObjectInput>,
    ) -> S3Result<S3Response<GetObjectOutput>> {
        let input = request.input;
        let (file, meta) = self.0.open(&input.bucket, &input.key)?;
        if matches!(input.if_match, Some(ETagCondition::ETag(wanted)) if wanted != etag(&meta)) {
            return Err(s3_error!(PreconditionFailed));
        }
        let size = meta.len();
        let part = input.range.map(|range| range.check(size)).transpose()?;
        let range = part.clone().unwrap_or(0..size);
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start)
            .map_err(S3Error::internal_error)?;
        Ok(S3Response::new(GetObjectOutput {
            content_length: Some(bytes.len() as i64),
            content_range: part.map(|part| format!("bytes {}-{}/{size}", part.start, part.end - 1)),
            body: Some(Body::from(bytes).into()),
            e_tag: Some(etag(&meta)),
            last_modified: modified(&meta),
            ..Default::default()
        }))
    }

    async fn head_object(
        &self,
        request: S3Request<HeadObjectInput>,
    ) -> S3Result<S3Response<HeadObjectOutput>> {
        let (_, meta) = self.0.open(&request.input.bucket, &request.input.key)?;
        Ok(S3Response::new(HeadObjectOutput {
            content_length: Some(meta.len() as i64),
            e_tag: Some(etag(&meta)),
            last_modified: modified(&meta),
            ..Default::default()
        }))
    }

    async fn list_objects_v2(
        &self,
        request: S3Request<ListObjectsV2Input>,
    ) -> S3Result<S3Response<ListObjectsV2Output>> {
        let input = request.input;
        self.0.root_of(&input.bucket)?;
        let prefix = input.prefix.unwrap_or_default();
        let after = input
            .continuation_token
            .or(input.start_after)
            .unwrap_or_default();
        let mut all = BTreeMap::new();
        self.0.collect("", &prefix, &mut all);

        let (mut objects, mut folders) = (Vec::new(), Vec::<CommonPrefix>::new());
        let (mut last, mut truncated) = (None, false);
        for (key, meta) in all.into_iter().filter(|(key, _)| *key > after) {
            let slash = key[prefix.len()..]
                .find('/')
                .filter(|_| input.delimiter.is_some());
            let folder = slash.map(|slash| key[..=prefix.len() + slash].to_owned());
            if folder.is_none() || folders.last().is_none_or(|last| last.prefix != folder) {
                truncated =
                    objects.len() + folders.len() == self.0.page_keys.load(Ordering::Acquire);
                match folder {
                    _ if truncated => break,
                    Some(_) => folders.push(CommonPrefix { prefix: folder }),
                    None => objects.push(Object {
                        key: Some(key.clone()),
                        size: Some(if meta.is_dir() { 0 } else { meta.len() as i64 }),
                        e_tag: Some(etag(&meta)),
                        last_modified: modified(&meta),
                        ..Default::default()
                    }),
                }
            }
            last = Some(key);
        }
        Ok(S3Response::new(ListObjectsV2Output {
            contents: Some(objects),
            common_prefixes: Some(folders),
            is_truncated: Some(truncated),
            next_continuation_token: last.filter(|_| truncated),
            ..Default::default()
        }))
    }
}
