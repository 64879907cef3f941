use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

/// How a query or an attempt ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Every row that was wanted has been delivered.
    Finished,
    /// Anything else. A cancellation, a timeout and a client that left are failures of that kind.
    Failed(Error),
}

impl Outcome {
    /// The failure, if it is one.
    pub fn into_result(self) -> Result<()> {
        match self {
            Self::Finished => Ok(()),
            Self::Failed(error) => Err(error),
        }
    }
}

/// An outcome that is decided once, and those who wait for it.
///
/// Deciding and waking are two steps, so that the first can be taken under the owner's lock and
/// the second after it.
#[derive(Default)]
pub(crate) struct Ending {
    outcome: OnceLock<Outcome>,
    announced: CancellationToken,
}

impl Ending {
    /// Records `outcome`, unless there is one already. Returns the one that stands.
    pub(crate) fn decide(&self, outcome: &Outcome) -> &Outcome {
        self.outcome.get_or_init(|| outcome.clone())
    }

    /// Wakes every waiter. Call it after [`decide`](Self::decide).
    pub(crate) fn announce(&self) {
        self.announced.cancel();
    }

    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get()
    }

    pub(crate) async fn wait(self: Arc<Self>) -> Outcome {
        self.announced.cancelled().await;
        self.outcome()
            .expect("an outcome is decided before it is announced")
            .clone()
    }
}
