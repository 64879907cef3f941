//! Carries Trawl's errors through DataFusion.

use datafusion::error::DataFusionError;
use trawl_resources::{Error, ErrorKind, Outcome};

pub(crate) fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// What a fragment reports when its attempt ended under it. Even a finished attempt is an error
/// here: a scan that stopped short must never look complete.
pub(crate) fn ended(outcome: Outcome) -> Error {
    match outcome {
        Outcome::Failed(cause) => cause,
        Outcome::Finished => Error::new(ErrorKind::Cancelled, "the query has already finished"),
    }
}

/// The text of a caught panic.
pub(crate) fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("the decoder gave up")
}

/// Gives back what [`external`] wrapped.
pub(crate) fn internal(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(ours) = cause.downcast_ref::<Error>() => {
            ours.clone()
        }
        other => Error::invalid(other.strip_backtrace()),
    }
}
