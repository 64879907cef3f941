//! A statement's result.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::stream::{self, Fuse};
use futures::{Stream, StreamExt};
use trawl_resources::{QueryId, Share};
use trawl_scanner::File;

use super::execution::Batches;
use crate::Result;
use crate::context::Context;

/// A stream of batches, none of them empty. It ends after its first error, and dropping it
/// cancels the query.
pub struct Rows {
    pub(super) batches: Fuse<Batches>,
    pub(super) schema: SchemaRef,
    pub(super) id: QueryId,
    pub(super) files: Vec<File>,
    pub(super) warnings: Vec<String>,
    pub(super) memory: Share,
}

impl Rows {
    /// The result of a statement that has already done its work.
    pub(crate) fn ready(batch: Option<RecordBatch>, context: &Context) -> Self {
        Self {
            schema: batch
                .as_ref()
                .map_or_else(|| Arc::new(Schema::empty()), RecordBatch::schema),
            batches: stream::iter(batch.filter(|batch| batch.num_rows() > 0).map(Ok))
                .boxed()
                .fuse(),
            id: context.record.id,
            files: Vec::new(),
            warnings: context.take_warnings(),
            memory: context.record.memory.clone(),
        }
    }

    /// It has no fields if the statement has no result, as `SET` and `CREATE` have none.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    pub fn id(&self) -> QueryId {
        self.id
    }

    /// What binding noticed, such as files that it skipped.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether `path` is, under any name, a local file that the statement's relations list.
    pub fn reads(&self, path: &Path) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        identity(path).is_some_and(|target| {
            let mut local = self.files.iter().filter(|file| file.is_local());
            local.any(|file| identity(file.name().as_ref()) == Some(target))
        })
    }

    /// The query's share of memory, for whoever buffers its rows.
    pub fn memory(&self) -> &Share {
        &self.memory
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut task::Context<'_>,
    ) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows")
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}
