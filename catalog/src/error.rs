use std::fmt::Display;

use trawl_options::{OptionError, redact_url};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Fix the request.
    Invalid,
    /// No catalog, database, table, view or user has that name.
    NotFound,
    /// The password or the credentials were refused.
    Denied,
    /// The store is full or locked, or a warehouse cannot be reached: try again later.
    Unavailable,
    /// The store or a table is damaged, or in a format that this release does not read.
    BadData,
    /// A fault in Trawl.
    Bug,
}

/// A failure, with a message that is safe to show. It keeps no cause: a cause can quote a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// The user info and query of any URL in `message` are hidden.
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        let message = redact_url(message.as_ref());
        Self { kind, message }
    }

    /// What the caller should do.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn context(self, prefix: impl Display) -> Self {
        Self::new(self.kind, format!("{prefix}: {}", self.message))
    }
}

impl From<OptionError> for Error {
    fn from(error: OptionError) -> Self {
        Self::invalid(error.to_string())
    }
}
