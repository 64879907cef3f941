//! The gRPC status of each error.

use std::fmt::Display;

use tonic::{Code, Status};
use trawl_engine::{Error, ErrorKind};

/// A status travels percent-encoded in a header, and clients drop headers over 8 KiB.
const LIMIT_BYTES: usize = 2048;

pub(crate) fn status(error: Error) -> Status {
    let code = match error.kind() {
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::Denied => Code::PermissionDenied,
        ErrorKind::FileChanged => Code::Aborted,
        ErrorKind::Dispatch | ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::OutOfMemory | ErrorKind::Overloaded => Code::ResourceExhausted,
        ErrorKind::TimedOut => Code::DeadlineExceeded,
        ErrorKind::Cancelled => Code::Cancelled,
        ErrorKind::BadData | ErrorKind::WrongGuess => Code::DataLoss,
        ErrorKind::Bug => Code::Internal,
    };
    let mut message = error.to_string();
    message.truncate(message.floor_char_boundary(LIMIT_BYTES));
    let mut status = Status::new(code, message);
    // For `--connect`, which draws a caret there.
    if let Some(at) = error.place()
        && let Ok(place) = format!("{},{},{}", at.line, at.column, at.length).parse()
    {
        status.metadata_mut().insert("trawl-place", place);
    }
    status
}

pub(crate) fn unsendable(cause: impl Display) -> Error {
    Error::invalid(format!("cannot send the result: {cause}"))
}

pub(crate) fn malformed(cause: impl Display) -> Status {
    status(Error::invalid(format!("not a Flight SQL request: {cause}")))
}
