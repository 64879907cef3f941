//! What one execution of a statement runs under.

use std::sync::Arc;

use parking_lot::Mutex;
use trawl_options::Settings;

use crate::Engine;
use crate::activity::Record;
use crate::plan::Planner;
use crate::rights::Rights;
use crate::statement::Namespace;
use crate::user::Caller;

/// The session as it was when the statement began. All the statement's attempts share it.
pub(crate) struct Context {
    pub engine: Engine,
    pub rights: Arc<Rights>,
    pub planner: Arc<Planner>,
    pub namespace: Namespace,
    pub caller: Caller,
    pub settings: Settings,
    pub record: Arc<Record>,
    pub warnings: Mutex<Vec<String>>,
}

impl Context {
    pub fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        self.warnings.lock().extend(warnings);
    }

    /// Each once, though several relations or attempts may have given it.
    pub fn take_warnings(&self) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let mut warnings = std::mem::take(&mut *self.warnings.lock());
        warnings.retain(|warning| seen.insert(warning.clone()));
        warnings
    }
}
