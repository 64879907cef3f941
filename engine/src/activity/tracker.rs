//! How far a statement has come and what it has cost, for whoever runs it.

use std::sync::Arc;

use parking_lot::Mutex;
use trawl_scanner::Covered;

use super::Record;

tokio::task_local! {
    static TRACKER: Tracker;
}

/// Follows a statement from before it has a result: while it lists and binds, too. Clones follow
/// the same one.
#[derive(Clone, Debug, Default)]
pub struct Tracker(Arc<Mutex<Option<Arc<Record>>>>);

/// A statement's figures so far. They are final once its rows have ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Whether its files are bound and its plan is made.
    pub is_planned: bool,
    /// How much of the scans that have started is behind them, from 0 to 1.
    pub fraction: Option<f64>,
    /// Those that it has delivered.
    pub rows: u64,
    pub bytes_fetched: u64,
    pub requests: u64,
    /// In this process.
    pub covered: Covered,
}

impl Tracker {
    /// Awaits `execution`, a call of [`Session::execute`](crate::Session::execute), and follows the
    /// statement that it begins.
    pub async fn follow<T>(&self, execution: impl Future<Output = T>) -> T {
        TRACKER.scope(self.clone(), execution).await
    }

    /// `None` until the statement has begun.
    pub fn progress(&self) -> Option<Progress> {
        let record = self.0.lock().clone();
        record.map(|record| record.figures())
    }

    /// Hands `record` to the tracker of the calling task, if it has one.
    pub(super) fn notice(record: &Arc<Record>) {
        let _earlier = TRACKER.try_with(|tracker| tracker.0.lock().replace(record.clone()));
    }
}
