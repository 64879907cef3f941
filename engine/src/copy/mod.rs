//! `COPY … TO`: a query's rows become a file or a folder, which changes only once they are all written.
//!
//! - `folder` names a folder's new files, and puts them in place of the old; `staging` does so on disk.
//! - `partitions` sorts rows into `key=value` folders within a bound on memory, using `groups`.

mod folder;
mod groups;
mod partitions;
mod staging;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use trawl_options::{StoreOptions, redact_url};
use trawl_output::{Encoder, Failure, Replacement, Rows, Target};
use trawl_scanner::File;
use trawl_scanner::storage::{Destination, Outlet, Sent, Uploads};

use self::folder::Folder;
use self::partitions::Partitioner;
use crate::context::Context;
use crate::run::{Feed, Job, Life};
use crate::statement::{CopyTo, FolderOptions, IfOccupied};
use crate::{Error, ErrorKind, Result, catalog};

/// A folder's files are written one at a time for each this much of the query's memory.
const BYTES_FOR_A_FILE: u64 = 128 << 20;
const MOST_OPEN_FILES: u64 = 16;

/// What COPY answers with.
pub(crate) fn count(rows: u64) -> RecordBatch {
    let column = Arc::new(Int64Array::from(vec![rows as i64])) as ArrayRef;
    RecordBatch::try_from_iter([("Count", column)]).expect("there is one column")
}

/// Returns the number of rows. If it fails or is dropped, what it wrote is removed.
pub(crate) async fn run(life: &Arc<Life>, job: Job, copy: &CopyTo) -> Result<u64> {
    let context = job.context.clone();
    context.caller.require_admin("COPY")?;
    context.rights.check_options(&copy.store)?;
    let store = catalog::store(&copy.store).await?;
    let reader = context.reader(context.rights.grant.clone(), store.clone());
    let destination = reader.destination(&copy.path);
    let destination = destination.map_err(|error| unwritable(&copy.path, error))?;

    let feed = life.feed(job).await?;
    let writing = Writing {
        life,
        context: &context,
        copy,
        destination,
    };
    let vetted = writing.vet((&feed.files, &feed.paths), store);
    let old = life.unless_ended(vetted).await?;
    let (rows, counted) = counting(feed, &context);
    match &copy.folder {
        None => writing.file(rows).await?,
        Some(options) => writing.folder(rows, options, old).await?,
    }
    Ok(counted.load(Relaxed))
}

fn counting(feed: Feed, context: &Context) -> (Rows, Arc<AtomicU64>) {
    let counted = Arc::new(AtomicU64::new(0));
    let counter = counted.clone();
    let count = move |batch: &RecordBatch| _ = counter.fetch_add(batch.num_rows() as u64, Relaxed);
    let rows = Rows {
        schema: feed.schema,
        batches: feed.batches.inspect_ok(count).boxed(),
        memory: context.record.memory.clone(),
    };
    (rows, counted)
}

struct Writing<'a> {
    life: &'a Life,
    context: &'a Context,
    copy: &'a CopyTo,
    destination: Destination,
}

impl Writing<'_> {
    /// Refuses what must not be written. Returns the files that a folder holds already.
    async fn vet(&self, sources: (&[File], &[String]), store: StoreOptions) -> Result<Vec<String>> {
        let (destination, home) = (&self.destination, self.context.engine.home().path());
        let if_occupied = self.copy.folder.as_ref().map(|it| it.if_occupied);
        let check = async {
            if destination.lies_in(home)?
                || if_occupied == Some(IfOccupied::Overwrite) && destination.surrounds(home)?
            {
                let reason = "Trawl keeps its own state there ($TRAWL_HOME)";
                return Err(Error::new(ErrorKind::Denied, reason));
            }
            destination.check_kind(if_occupied.is_some()).await?;
            let old = match if_occupied {
                None => Vec::new(),
                Some(IfOccupied::Fail) if destination.contents(1).await?.is_empty() => Vec::new(),
                Some(IfOccupied::Fail) => {
                    let reason = "the folder is not empty; add OVERWRITE or APPEND";
                    return Err(Error::invalid(reason));
                }
                Some(_) => destination.contents(usize::MAX).await?,
            };
            if if_occupied.is_some() && old.is_empty() {
                return Ok(old);
            }
            // A catalog's table may lie where bare paths may not.
            let grant = self.context.rights.grant.including(sources.1)?;
            let finder = self.context.reader(grant, store);
            if destination.is_read(&old, sources, &finder).await? {
                return Err(Error::invalid("the statement reads it"));
            }
            match destination.table(&old).await {
                Some(format) => Err(Error::invalid(format!(
                    "it holds files of a table in {format} format, which only that format's own writers may change"
                ))),
                None => Ok(old),
            }
        };
        check.await.map_err(|error| self.unwritable(error))
    }

    async fn file(&self, rows: Rows) -> Result<()> {
        let (life, path) = (self.life, &self.copy.path);
        let encoder = self.copy.encoding.encoder(&rows.memory, 1)?;
        match self.destination.outlet(&rows.memory, 1) {
            Outlet::Disk(local) => {
                let (target, replacement) = Target::prepare(&local).map_err(from_output)?;
                let write = async { encoder.write(rows, target.open().await?).await };
                life.unless_ended(async { write.await.map_err(from_output) })
                    .await?;
                let commit = move || replacement.map_or(Ok(()), Replacement::commit);
                blocking(move || commit().map_err(from_output)).await
            }
            Outlet::Bucket(uploads) => {
                let write = async {
                    let sent = upload(&uploads, (path, None), &encoder, rows);
                    let sent = life.unless_ended(sent).await?;
                    (uploads.complete(sent).await).map_err(|error| self.unwritable(error))
                };
                let outcome = write.await;
                or_take_back(outcome, &uploads).await
            }
        }
    }

    async fn folder(&self, rows: Rows, options: &FolderOptions, old: Vec<String>) -> Result<()> {
        let partitioner = Partitioner::new(&rows.schema, options)?;
        let most_files = partitioner.as_ref().map_or(1, |_| MOST_OPEN_FILES);
        let affordable = rows.memory.limit_bytes() / BYTES_FOR_A_FILE;
        let open_files = affordable.clamp(1, most_files) as usize;
        let outlet = self.destination.outlet(&rows.memory, open_files);
        let encoder = self.copy.encoding.encoder(&rows.memory, open_files)?;
        let folder = Folder::open(outlet, (self.copy, options), encoder, old)?;
        let write = async {
            match partitioner {
                Some(partitioner) => partitioner.write(rows, &folder, open_files).await,
                None => folder.add("", rows).await,
            }
        };
        let outcome = self.life.unless_ended(write).await;
        folder.close(outcome).await
    }

    fn unwritable(&self, error: Error) -> Error {
        unwritable(&self.copy.path, error)
    }
}

/// Sends `rows` as the object at `path`, or as its file `name`.
async fn upload(
    uploads: &Uploads,
    (path, name): (&str, Option<&str>),
    encoder: &Encoder,
    rows: Rows,
) -> Result<Sent> {
    let named = |error| unwritable(path, error);
    let (writer, upload) = uploads.begin(name).map_err(named)?;
    let written = encoder.write(rows, writer).await;
    if let Err(Failure::Failed(error)) = written {
        return Err(error);
    }
    let sent = upload.await.map_err(named)?;
    written.map(|()| sent).map_err(from_output)
}

async fn or_take_back(outcome: Result<()>, uploads: &Uploads) -> Result<()> {
    let Err(error) = outcome else {
        return Ok(());
    };
    Err(match uploads.take_back().await {
        Ok(()) => error,
        Err(cause) => Error::new(
            error.kind(),
            format!("{error}; and what it had written may remain: {cause}"),
        ),
    })
}

/// Once begun, `work` runs to its end.
async fn blocking(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| from_output(error.into()))?
}

fn unwritable(path: &str, error: Error) -> Error {
    error.context(format_args!("cannot write '{}'", redact_url(path)))
}

fn from_output(failure: Failure) -> Error {
    match failure {
        Failure::Failed(error) => error,
        Failure::ReaderLeft => Error::invalid("cannot write the result: the pipe was closed"),
    }
}
