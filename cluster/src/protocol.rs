//! What a coordinator and its workers say: JSON in Arrow Flight's actions and tickets.
//!
//! Releases with the same [`PROTOCOL`] work together, so a field added later needs a default.

use std::time::Duration;

use datafusion_distributed::TaskKey;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::{Code, Status};
use trawl_engine::distributed::{Capacity, Figures};
use trawl_options::Settings;
use trawl_resources::{AttemptKey, Close, Error, ErrorKind, LinkError, ProcessId, Ticket, Token};
use trawl_scanner::Parcel;
use trawl_scanner::format::WireBatch;

use crate::metrics::Line;

/// Raised with any change that an earlier release would misread, and with each major release of
/// DataFusion or Arrow, which may encode a plan or hash a key differently.
pub const PROTOCOL: u32 = 1;

/// A status travels in a header, which peers bound.
const MESSAGE_BYTES: usize = 2048;

/// An action, and what answers it.
pub(crate) trait Call: Serialize + DeserializeOwned + Send + Sync {
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! calls {
    ($($call:ty, $name:literal => $reply:ty;)+) => {$(
        impl Call for $call {
            const NAME: &str = $name;
            type Reply = $reply;
        }
    )+};
}

calls! {
    Hello, "hello" => Greeting;
    AskToken, "token" => Token;
    Dispatch, "dispatch" => Dispatched;
    Beat, "beat" => Report;
    End, "close" => Report;
}

/// The one call that every protocol has.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    /// A system table whose rows are wanted.
    #[serde(default)]
    pub table: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Greeting {
    pub protocol: u32,
    pub process: Option<ProcessId>,
    pub is_draining: bool,
    pub capacity: Capacity,
    pub rows: Option<WireBatch>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AskToken {
    /// Asked again, since another release may have taken the worker's address since it was greeted.
    pub protocol: u32,
    pub validity: Duration,
}

/// One task of one stage. An attempt has a plan for its query and one for each scalar subquery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TaskId {
    pub plan: (u64, u64),
    pub stage: usize,
    pub task: usize,
}

impl From<TaskKey> for TaskId {
    fn from(key: TaskKey) -> Self {
        Self {
            plan: key.query_id.as_u64_pair(),
            stage: key.stage_id,
            task: key.task_number,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Dispatch<F = Fragment> {
    pub ticket: Ticket,
    pub fragment: F,
}

/// Its scans hold credentials, so it has no `Debug`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fragment {
    pub id: TaskId,
    /// How many tasks its stage has.
    pub tasks: usize,
    /// The receiver, as the plan names it.
    pub url: String,
    pub settings: Settings,
    /// DataFusion's protobuf, in Base64.
    pub plan: String,
    pub scans: Vec<Parcel>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Dispatched {
    /// Why the worker cannot make a plan of the fragment, as when it lacks one of its functions.
    pub unreadable: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Beat {
    pub key: AttemptKey,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct End {
    pub close: Close,
    pub wants_metrics: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    /// `None` unless the attempt was open there.
    pub figures: Option<Figures>,
    pub metrics: Vec<(TaskId, Vec<Line>)>,
}

/// The ticket for one partition of a fragment's rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fetch {
    pub key: AttemptKey,
    pub task: TaskId,
    pub partition: usize,
}

pub(crate) fn encode(message: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(message)
        .map_err(|error| Error::bug(format!("cannot encode a call: {error}")))
}

/// The parser's own message could quote a credential, so only the place is told.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|error| {
        let at = error.column();
        Error::invalid(format!(
            "a message of the cluster has a malformed or refused value at byte {at}"
        ))
    })
}

/// A status that [`from_status`] turns back into `error`.
pub(crate) fn to_status(error: Error) -> Status {
    let mut message = error.to_string();
    message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
    let details = encode(&Error::new(error.kind(), message)).unwrap_or_default();
    Status::with_details(Code::Aborted, "refused", details.into())
}

pub(crate) fn from_status(status: &Status) -> LinkError {
    match decode(status.details()) {
        Ok(error) => LinkError::Refused(error),
        Err(_) => {
            let first: &(dyn std::error::Error + 'static) = status;
            let root = std::iter::successors(Some(first), |error| error.source())
                .skip(1)
                .last();
            let cause = root.map_or_else(|| status.message().to_owned(), ToString::to_string);
            LinkError::Transport(Error::new(ErrorKind::Dispatch, cause))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_keeps_its_kind_and_a_broken_connection_is_no_refusal() {
        let sent = to_status(Error::new(ErrorKind::TimedOut, "地".repeat(5000)));
        let LinkError::Refused(error) = from_status(&sent) else {
            panic!()
        };
        assert_eq!(
            (error.kind(), error.to_string().len()),
            (ErrorKind::TimedOut, 2046)
        );
        assert!(matches!(
            from_status(&Status::aborted("reset")),
            LinkError::Transport(_)
        ));
    }

    #[test]
    fn a_reply_may_have_more_fields_or_fewer_than_this_release_knows() {
        let report: Report =
            decode(br#"{"figures": {"requests": 3, "later": 1}, "later": []}"#).unwrap();
        assert_eq!(
            (report.figures.unwrap().requests, report.metrics.len()),
            (3, 0)
        );
    }

    #[test]
    fn a_malformed_message_is_not_quoted() {
        let error = decode::<AskToken>(br#"{"protocol": "CANARY"}"#)
            .err()
            .unwrap();
        assert!(!error.to_string().contains("CANARY"), "{error}");
    }
}
