//! S3 over a folder. Unlike `s3s-fs`, it lists ETags and honours `If-Match`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use async_trait::async_trait;
use futures::TryStreamExt;
use parking_lot::Mutex;
use s3s::dto::{
    AbortMultipartUploadInput, AbortMultipartUploadOutput, CommonPrefix,
    CompleteMultipartUploadInput, CompleteMultipartUploadOutput, CreateMultipartUploadInput,
    CreateMultipartUploadOutput, DeleteObjectsInput, DeleteObjectsOutput, DeletedObject, ETag,
    ETagCondition, GetObjectInput, GetObjectOutput, HeadObjectInput, HeadObjectOutput,
    ListObjectsV2Input, ListObjectsV2Output, Object, PutObjectInput, PutObjectOutput,
    StreamingBlob, Timestamp, UploadPartInput, UploadPartOutput,
};
use s3s::{Body, S3, S3Error, S3Request, S3Response, S3Result, s3_error};
use tempfile::TempDir;

pub(super) struct Folder {
    pub root: TempDir,
    pub page_keys: AtomicUsize,
    markers: Mutex<BTreeSet<String>>,
    /// The parts of each multipart upload that is neither complete nor aborted.
    pub uploads: Mutex<BTreeMap<String, BTreeMap<i32, Vec<u8>>>>,
}

pub(super) struct Objects(pub Arc<Folder>);

const LEAST_PART_BYTES: usize = 5 << 20;

async fn bytes_of(body: Option<StreamingBlob>) -> S3Result<Vec<u8>> {
    let Some(body) = body else {
        return Ok(Vec::new());
    };
    let chunks: Result<Vec<_>, _> = body.try_collect().await;
    Ok(chunks.map_err(|_| s3_error!(IncompleteBody))?.concat())
}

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
            uploads: Mutex::default(),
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

    fn store(&self, bucket: &str, key: &str, bytes: &[u8]) -> S3Result<Option<ETag>> {
        self.root_of(bucket)?;
        (self.put(key, bytes, SystemTime::now())).map_err(S3Error::internal_error)?;
        Ok(Some(etag(&self.open(bucket, key)?.1)))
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
    async fn put_object(
        &self,
        request: S3Request<PutObjectInput>,
    ) -> S3Result<S3Response<PutObjectOutput>> {
        let input = request.input;
        let bytes = bytes_of(input.body).await?;
        Ok(S3Response::new(PutObjectOutput {
            e_tag: self.0.store(&input.bucket, &input.key, &bytes)?,
            ..Default::default()
        }))
    }

    async fn delete_objects(
        &self,
        request: S3Request<DeleteObjectsInput>,
    ) -> S3Result<S3Response<DeleteObjectsOutput>> {
        let root = self.0.root_of(&request.input.bucket)?;
        let deleted = request.input.delete.objects.into_iter().map(|object| {
            let _missing = fs::remove_file(root.join(&object.key));
            DeletedObject {
                key: Some(object.key),
                ..Default::default()
            }
        });
        Ok(S3Response::new(DeleteObjectsOutput {
            deleted: Some(deleted.collect()),
            ..Default::default()
        }))
    }

    async fn create_multipart_upload(
        &self,
        _: S3Request<CreateMultipartUploadInput>,
    ) -> S3Result<S3Response<CreateMultipartUploadOutput>> {
        let id = rand::random::<u64>().to_string();
        self.0.uploads.lock().insert(id.clone(), BTreeMap::new());
        Ok(S3Response::new(CreateMultipartUploadOutput {
            upload_id: Some(id),
            ..Default::default()
        }))
    }

    async fn upload_part(
        &self,
        request: S3Request<UploadPartInput>,
    ) -> S3Result<S3Response<UploadPartOutput>> {
        let input = request.input;
        let bytes = bytes_of(input.body).await?;
        let mut uploads = self.0.uploads.lock();
        let parts = uploads
            .get_mut(&input.upload_id)
            .ok_or_else(|| s3_error!(NoSuchUpload))?;
        parts.insert(input.part_number, bytes);
        Ok(S3Response::new(UploadPartOutput {
            e_tag: Some(ETag::Strong(input.part_number.to_string())),
            ..Default::default()
        }))
    }

    async fn complete_multipart_upload(
        &self,
        request: S3Request<CompleteMultipartUploadInput>,
    ) -> S3Result<S3Response<CompleteMultipartUploadOutput>> {
        let input = request.input;
        let parts = self.0.uploads.lock().remove(&input.upload_id);
        let parts: Vec<_> = parts
            .ok_or_else(|| s3_error!(NoSuchUpload))?
            .into_values()
            .collect();
        let named = input.multipart_upload.and_then(|upload| upload.parts);
        if named.map_or(0, |named| named.len()) != parts.len() {
            return Err(s3_error!(InvalidPart));
        }
        if (parts.iter().rev().skip(1)).any(|part| part.len() < LEAST_PART_BYTES) {
            return Err(s3_error!(EntityTooSmall));
        }
        Ok(S3Response::new(CompleteMultipartUploadOutput {
            e_tag: self.0.store(&input.bucket, &input.key, &parts.concat())?,
            ..Default::default()
        }))
    }

    async fn abort_multipart_upload(
        &self,
        request: S3Request<AbortMultipartUploadInput>,
    ) -> S3Result<S3Response<AbortMultipartUploadOutput>> {
        let parts = self.0.uploads.lock().remove(&request.input.upload_id);
        parts.ok_or_else(|| s3_error!(NoSuchUpload))?;
        Ok(S3Response::new(AbortMultipartUploadOutput::default()))
    }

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
