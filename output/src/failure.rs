//! Why a result was not written whole.

use std::fmt::Display;
use std::io;

use arrow::error::ArrowError;
use parquet::errors::ParquetError;
use tokio::task::JoinError;
use trawl_resources::{Error, ErrorKind};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Failure {
    /// The query's own error, or the writer's.
    Failed(Error),
    /// Whoever read the output has had enough, as `head` does.
    ReaderLeft,
}

impl Failure {
    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed(Error::invalid(message))
    }

    pub(crate) fn abandoned() -> Self {
        Self::Failed(Error::new(ErrorKind::Cancelled, "the query was cancelled"))
    }

    fn unwritten(cause: impl Display) -> Self {
        Self::failed(format!("cannot write the result: {cause}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderLeft,
            _ => Self::unwritten(error),
        }
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, error) => error.into(),
            other => Self::unwritten(other),
        }
    }
}

impl From<ParquetError> for Failure {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => cause
                .downcast::<io::Error>()
                .map_or_else(Self::unwritten, |error| (*error).into()),
            other => Self::unwritten(other),
        }
    }
}

impl From<JoinError> for Failure {
    fn from(_: JoinError) -> Self {
        Self::Failed(Error::bug(
            "internal error: a task that wrote the result failed",
        ))
    }
}
