//! Writes objects to a bucket, and takes back what a statement that fails has written.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::future::{BoxFuture, join_all};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use object_store::ObjectStoreExt;
use object_store::multipart::PartId;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use trawl_resources::{Error, ErrorKind, Result, Share};

use super::address::check_key;
use super::bucket::Bucket;
use super::bucket_name::Cloud;
use super::network::{Caller, joined};
use super::part_writer::{PART_BYTES, Part, PartWriter};
use super::refusal::Setback;
use super::session::{Session, Writer};
use super::{Purpose, Reader};

const MOST_PARTS_IN_FLIGHT: u64 = 8;
const KEYS_IN_A_DELETE: usize = 1000;
/// Where each key takes a request of its own.
const DELETES_IN_FLIGHT: usize = 128;
/// For a request in flight to land, and then for each step of taking it back.
const PATIENCE: Duration = Duration::from_secs(5);

/// One statement's writes to one object, or into one folder. Unless they are kept, dropping it
/// removes them, and blocks meanwhile: the process may be about to exit.
pub struct Uploads {
    shared: Arc<Shared>,
    key: String,
    memory: Share,
    parts_in_flight: usize,
}

struct Shared {
    bucket: Arc<Bucket>,
    caller: Caller,
    /// Requests that make something. They are never cut off, or what they made would be unknown.
    makers: TaskTracker,
    made: Mutex<Made>,
}

#[derive(Default)]
struct Made {
    objects: Vec<Path>,
    /// Multipart uploads with their ids, which on Azure are all alike.
    unfinished: HashSet<(String, Path)>,
}

/// Resolves once its [`PartWriter`] is dropped, or at its first failure.
pub type Upload = BoxFuture<'static, Result<Sent>>;

/// An object that is not yet to be seen.
pub struct Sent {
    path: Path,
    is_new: bool,
    multipart: Option<(String, Vec<PartId>)>,
    last: Part,
}

impl Uploads {
    pub(super) fn new(
        (bucket, key): (Arc<Bucket>, String),
        reader: &Reader,
        memory: &Share,
        files: usize,
    ) -> Self {
        let affordable = memory.limit_bytes() / 16 / (files * PART_BYTES) as u64;
        Self {
            shared: Arc::new(Shared {
                bucket,
                caller: reader.caller.clone(),
                makers: TaskTracker::new(),
                made: Mutex::default(),
            }),
            key,
            memory: memory.clone(),
            parts_in_flight: affordable.clamp(1, MOST_PARTS_IN_FLIGHT) as usize,
        }
    }

    fn path(&self, name: Option<&str>) -> Result<Path> {
        let key = match (self.key.as_str(), name) {
            (key, None) | ("", Some(key)) => key.to_owned(),
            (folder, Some(name)) => format!("{folder}/{name}"),
        };
        check_key(&key)?;
        Path::parse(key).map_err(|error| Error::invalid(format!("not a usable key: {error}")))
    }

    /// Begins a file in the folder, whose `name` must be new. Without one it is the object itself,
    /// which may replace another, and so is never taken back once it is complete.
    pub fn begin(&self, name: Option<&str>) -> Result<(PartWriter, Upload)> {
        let (writer, parts, rest) = PartWriter::new(&self.memory);
        let (shared, path) = (self.shared.clone(), self.path(name)?);
        let (is_new, width) = (name.is_some(), self.parts_in_flight);
        let upload = async move {
            let multipart = shared.send_parts(&path, parts, width).await?;
            let last = rest.await.map_err(|_| Error::bug("a writer was lost"))?;
            Ok(Sent {
                path,
                is_new,
                multipart,
                last,
            })
        };
        Ok((writer, self.shared.bucket.network.spawn(upload)))
    }

    /// Makes the object appear, whole.
    pub async fn complete(&self, sent: Sent) -> Result<()> {
        if sent.is_new {
            self.shared.made.lock().objects.push(sent.path.clone());
        }
        let shared = self.shared.clone();
        self.shared
            .make(async move { shared.complete(sent).await })
            .await
    }

    /// Removes the files `old` from the folder, writes the empty file `marker`, and keeps what was
    /// written. With anything to remove, that is kept even if this fails.
    pub async fn keep(&self, old: &[String], marker: &str) -> Result<()> {
        let old = old.iter().map(|name| self.path(Some(name)));
        let (old, marker) = (old.collect::<Result<Vec<_>>>()?, self.path(Some(marker))?);
        if !old.is_empty() {
            self.shared.made.lock().objects.clear();
        }
        let shared = self.shared.clone();
        let finish = async move {
            shared.delete(&old).await?;
            shared.put(&marker, Bytes::new()).await?;
            shared.made.lock().objects.clear();
            Ok(())
        };
        self.shared.make(finish).await
    }

    /// As dropping it, without blocking. Fails if something may have been left behind.
    pub async fn take_back(&self) -> Result<()> {
        let network = &self.shared.bucket.network;
        network.spawn(self.shared.clone().take_back()).await
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        let shared = &self.shared;
        shared.makers.close();
        let is_settled = shared.makers.is_empty() && {
            let made = shared.made.lock();
            made.objects.is_empty() && made.unfinished.is_empty()
        };
        if is_settled {
            return;
        }
        let ((done, outcome), undo) = (std::sync::mpsc::channel(), shared.clone().take_back());
        let _task = shared.bucket.network.spawn(async move {
            let _ = done.send(undo.await);
            Ok(())
        });
        if let Ok(Err(error)) = outcome.recv() {
            tracing::warn!(%error, "a cancelled COPY may have left objects behind");
        }
    }
}

impl Shared {
    /// Must run on the I/O runtime.
    async fn request<T, F>(
        &self,
        absent: &[u16],
        send: impl Fn(Arc<Session>) -> F,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Result<T, Setback>>,
    {
        let attempt = || (self.bucket).send(&self.caller.stats, Purpose::Read, absent, &send);
        self.bucket.network.find(&self.caller, attempt).await
    }

    async fn write<T, F>(&self, absent: &[u16], send: impl Fn(Writer) -> F) -> Result<Option<T>>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let write = |session: Arc<Session>| {
            let sent = session.writer().map(&send);
            async move { Ok(sent?.await?) }
        };
        self.request(absent, write).await
    }

    async fn answered<T, F>(&self, send: impl Fn(Writer) -> F) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let reply = self.write(&[], send).await?;
        reply.ok_or_else(|| Error::bug("a request had no reply"))
    }

    /// `work` goes on though the returned future is dropped.
    fn make<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let work = self.makers.track_future(work);
        // An upload's task may not yet have noticed that it was stopped.
        if self.makers.is_closed() {
            return Box::pin(async { Err(Error::new(ErrorKind::Cancelled, "I/O was stopped")) });
        }
        (self.bucket.network).spawn(async { joined(tokio::spawn(work).await) })
    }

    /// `None` if the object is smaller than a part.
    async fn send_parts(
        self: &Arc<Self>,
        path: &Path,
        mut parts: mpsc::Receiver<Part>,
        width: usize,
    ) -> Result<Option<(String, Vec<PartId>)>> {
        let Some(first) = parts.next().await else {
            return Ok(None);
        };
        let (shared, object) = (self.clone(), path.clone());
        let create = async move {
            let path = &object;
            let create = |client: Writer| async move { client.create_multipart(path).await };
            let id = shared.answered(create).await?;
            shared.made.lock().unfinished.insert((id.clone(), object));
            Ok(id)
        };
        let id = self.make(create).await?;
        let sending = (stream::iter([first]).chain(parts).enumerate())
            .map(|(index, part)| self.put_part(path, &id, index, part));
        let sent = sending.buffered(width).boxed().try_collect().await?;
        Ok(Some((id, sent)))
    }

    async fn put_part(&self, path: &Path, id: &str, index: usize, part: Part) -> Result<PartId> {
        let (bytes, id, _memory) = (&Bytes::from(part.bytes), &id.to_owned(), part.memory);
        let put = |client: Writer| async move {
            client.put_part(path, id, index, bytes.clone().into()).await
        };
        self.answered(put).await
    }

    async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let bytes = &bytes;
        let put = |client: Writer| async move { client.put(path, bytes.clone().into()).await };
        self.answered(put).await.map(drop)
    }

    async fn complete(&self, sent: Sent) -> Result<()> {
        let (path, last) = (&sent.path, sent.last);
        let Some((id, mut parts)) = sent.multipart else {
            return self.put(path, last.bytes.into()).await;
        };
        if !last.bytes.is_empty() {
            parts.push(self.put_part(path, &id, parts.len(), last).await?);
        }
        let (id, parts) = (&id, &parts);
        let complete = |client: Writer| async move {
            client.complete_multipart(path, id, parts.clone()).await
        };
        self.answered(complete).await?;
        self.made
            .lock()
            .unfinished
            .remove(&(id.clone(), path.clone()));
        Ok(())
    }

    async fn delete(&self, paths: &[Path]) -> Result<()> {
        // GCS has no such request for many keys, and not every Azure account has.
        if self.bucket.name.cloud != Cloud::S3 {
            let deletes: Vec<_> = paths.iter().map(|path| self.delete_one(path)).collect();
            let deletes = stream::iter(deletes).buffer_unordered(DELETES_IN_FLIGHT);
            return deletes.boxed().try_collect().await;
        }
        for paths in paths.chunks(KEYS_IN_A_DELETE) {
            let delete = |client: Writer| {
                let paths = stream::iter(paths.to_vec()).map(Ok).boxed();
                client.delete_stream(paths).try_collect::<Vec<_>>()
            };
            self.answered(delete).await?;
        }
        Ok(())
    }

    async fn delete_one(&self, path: &Path) -> Result<()> {
        let delete = |session: Arc<Session>| async move {
            let target = (Method::DELETE, path.as_ref());
            session.call(target, &[], &[("content-length", "0")]).await
        };
        self.request(&[404], delete).await.map(drop)
    }

    async fn abort(&self, id: &str, path: &Path) -> Result<()> {
        let id = &id.to_owned();
        let abort = |client: Writer| async move { client.abort_multipart(path, id).await };
        self.write(&[404], abort).await.map(drop)
    }

    async fn take_back(self: Arc<Self>) -> Result<()> {
        self.makers.close();
        let landed = timeout(PATIENCE, self.makers.wait()).await;
        let made = std::mem::take(&mut *self.made.lock());
        let mut aborts = Vec::new();
        for (id, path) in &made.unfinished {
            aborts.push(timeout(PATIENCE, self.abort(id, path)));
        }
        let mut outcomes = join_all(aborts).await;
        for paths in made.objects.chunks(KEYS_IN_A_DELETE) {
            outcomes.push(timeout(PATIENCE, self.delete(paths)).await);
        }
        outcomes.push(landed.map(Ok));
        let silent = |_| Err(Error::invalid("the store did not answer in time"));
        (outcomes.into_iter()).try_for_each(|outcome| outcome.unwrap_or_else(silent))
    }
}
