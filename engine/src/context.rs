//! What one execution of a statement runs under.

use std::sync::Arc;

use parking_lot::Mutex;
use trawl_options::{Settings, StoreOptions};
use trawl_scanner::Grant;
use trawl_scanner::storage::{Access, Reader};

use crate::Engine;
use crate::activity::Record;
use crate::plan::Planner;
use crate::rights::Rights;
use crate::statement::Namespace;
use crate::temporary::Temporaries;
use crate::user::Caller;

/// The session as it was when the statement began. All the statement's attempts share it.
pub(crate) struct Context {
    pub engine: Engine,
    pub rights: Arc<Rights>,
    pub planner: Arc<Planner>,
    pub namespace: Namespace,
    pub temporaries: Arc<Temporaries>,
    pub caller: Caller,
    pub settings: Settings,
    pub record: Arc<Record>,
    pub warnings: Mutex<Vec<String>>,
}

impl Context {
    /// For looking at files outside a scan. Its requests count as the statement's.
    pub fn reader(&self, grant: Grant, store: StoreOptions) -> Reader {
        self.engine.0.scanner.reader(Access {
            query: self.record.id,
            grant,
            store,
            use_caches: self.settings.shortcuts(),
            stats: self.record.stats.clone(),
        })
    }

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
