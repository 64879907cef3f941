use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The result of anything in Trawl that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// Fix the request.
    Invalid,
    /// The user or the credentials may not do this.
    Denied,
    /// A file was replaced while it was being read: retry as a new attempt.
    FileChanged,
    /// A worker was lost or a dispatch was refused: retry as a new attempt.
    Dispatch,
    /// A store kept failing after retries: try again later.
    Unavailable,
    /// The query needs more memory than it may have.
    OutOfMemory,
    /// Too many queries are running or queued: try again later.
    Overloaded,
    /// The query ran past its deadline.
    TimedOut,
    /// The query was stopped, or its client left.
    Cancelled,
    /// A file is damaged, or holds something that cannot be read.
    BadData,
    /// A value does not fit the type that a sample of its file suggested: retry as a new attempt
    /// that looks at every row first.
    WrongGuess,
    /// A fault in Trawl, or a kind that only a newer peer knows.
    #[serde(other)]
    Bug,
}

/// A failure: its kind, a message for the user, and perhaps a cause. Cheap to clone.
///
/// `Display`, `Debug` and serde leave the cause out, because a library's error can quote a signed
/// URL.
#[derive(Clone, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    #[serde(skip)]
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    #[serde(skip)]
    place: Option<Place>,
}

/// Where in the SQL text a fault is. Lines and columns count characters, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub line: u32,
    pub column: u32,
    /// How many characters are at fault; at least one.
    pub length: u32,
}

impl Error {
    /// The message should name the table, file or option at fault, and must hold no secret.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into().into(),
            source: None,
            place: None,
        }
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of kind [`ErrorKind::BadData`].
    pub fn bad_data(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadData, message)
    }

    /// An error of kind [`ErrorKind::Bug`].
    pub fn bug(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Bug, message)
    }

    /// Keeps `source` as the cause.
    #[must_use]
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    /// Says where in the SQL the fault is, or that it is nowhere in what the user sent.
    #[must_use]
    pub fn with_place(mut self, place: Option<Place>) -> Self {
        self.place = place;
        self
    }

    /// In the whole text that the statement was parsed from.
    pub fn place(&self) -> Option<Place> {
        self.place
    }

    /// Turns the message into `prefix: message`, keeping the kind and the cause.
    #[must_use]
    pub fn context(mut self, prefix: impl fmt::Display) -> Self {
        self.message = format!("{prefix}: {}", self.message).into();
        self
    }

    /// What the caller should do.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
