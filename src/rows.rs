//! A statement's result, from this process or from a server.

use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use trawl_engine::Share;

use crate::failure::Result;

/// Dropping it ends the query.
pub enum Rows {
    Local(trawl_engine::Rows),
    Remote {
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
        memory: Share,
    },
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        match self {
            Self::Local(rows) => rows.schema(),
            Self::Remote { schema, .. } => schema.clone(),
        }
    }

    /// For whoever buffers the rows.
    pub fn memory(&self) -> &Share {
        match self {
            Self::Local(rows) => rows.memory(),
            Self::Remote { memory, .. } => memory,
        }
    }

    /// Whether the statement is known to read `path`. A server does not tell.
    pub fn reads(&self, path: &Path) -> bool {
        matches!(self, Self::Local(rows) if rows.reads(path))
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.get_mut() {
            Self::Local(rows) => rows.poll_next_unpin(context).map_err(Into::into),
            Self::Remote { batches, .. } => batches.poll_next_unpin(context),
        }
    }
}
