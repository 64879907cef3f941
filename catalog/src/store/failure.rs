//! Why a transaction ended early, and how to tell the user.

use std::io;
use std::path::Path;

use rusqlite::ErrorCode;

use super::FORMAT_VERSION;
use crate::{Error, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The request was at fault, not the store.
    #[error(transparent)]
    Refused(#[from] Error),
    #[error(
        "its format is version {0}, and this release reads only up to version {FORMAT_VERSION}; \
         upgrade Trawl, or set TRAWL_HOME to another folder"
    )]
    Newer(i32),
    #[error("it is a database of some other program")]
    Foreign,
    /// Values are always bound, never written into the SQL, so SQLite's messages quote none.
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Failure {
    pub(super) fn explain(self, store: &Path) -> Error {
        let (kind, advice) = match &self {
            Self::Refused(error) => return error.clone(),
            Self::Newer(_) | Self::Foreign => (ErrorKind::BadData, ""),
            Self::Io(_) => (ErrorKind::Unavailable, ""),
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::SystemIoFailure) => (ErrorKind::Unavailable, "; is the disk full?"),
                Some(ErrorCode::DatabaseBusy) => {
                    (ErrorKind::Unavailable, " by another process; try again")
                }
                None
                | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
                    (ErrorKind::BadData, "; the store is damaged")
                }
                Some(_) => (ErrorKind::Unavailable, ""),
            },
        };
        let store = store.display();
        let message = format!("cannot use the catalog store {store}: {self}{advice}");
        Error::new(kind, message)
    }
}
