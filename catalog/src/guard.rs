//! Every call into a connector goes through here, so that no panic and no secret comes out.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use futures::FutureExt;

use crate::config::scrub;
use crate::{CatalogConfig, Connector, DiscoveredTable, Error, ErrorKind, Properties, Result};

tokio::task_local! {
    /// Present while a connector is being polled. The hook leaves the place of a panic in it.
    static PANIC_SITE: Cell<String>;
}

/// A connector with one catalog's properties.
pub(crate) struct Guarded<'a> {
    pub(crate) connector: &'a dyn Connector,
    pub(crate) config: CatalogConfig,
}

impl Guarded<'_> {
    pub(crate) async fn test_connection(&self) -> Result<()> {
        let call = async { self.connector.test_connection(&self.config).await };
        guard(self.config.properties(), call).await
    }

    pub(crate) async fn databases(&self) -> Result<Vec<String>> {
        let call = async { self.connector.databases(&self.config).await };
        guard(self.config.properties(), call).await
    }

    pub(crate) async fn tables(&self, database: &str) -> Result<Vec<String>> {
        check_segment(database)?;
        let call = async { self.connector.tables(&self.config, database).await };
        guard(self.config.properties(), call).await
    }

    pub(crate) async fn table(
        &self,
        database: &str,
        name: &str,
    ) -> Result<Option<DiscoveredTable>> {
        check_segment(database)?;
        check_segment(name)?;
        let call = async { self.connector.table(&self.config, database, name).await };
        guard(self.config.properties(), call).await
    }
}

pub(crate) async fn guard<T>(
    properties: &Properties,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    withhold_panic_messages();
    let caught = AssertUnwindSafe(call).catch_unwind().map(|outcome| {
        outcome.unwrap_or_else(|_| {
            let site = PANIC_SITE.with(Cell::take);
            let message = format!("internal error: the connector panicked{site}");
            Err(Error::new(ErrorKind::Bug, message))
        })
    });
    let outcome = PANIC_SITE.scope(Cell::default(), caught).await;
    outcome.map_err(|error| scrub(&error, properties))
}

/// A hook prints a panic's message before anything can catch it, and a connector's may quote a
/// credential in any encoding. All other panics go on to the hook that was there.
fn withhold_panic_messages() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let site = info.location().map(|site| format!(" at {site}"));
            if (PANIC_SITE.try_with(|slot| slot.set(site.unwrap_or_default()))).is_err() {
                previous(info);
            }
        }));
    });
}

/// A name becomes part of a path, and must not lead out of the warehouse or match other tables.
pub(crate) fn check_segment(name: &str) -> Result<()> {
    const SPECIAL: &str = r"/\*?[]{}%#";
    let is_special = |c: char| c.is_control() || SPECIAL.contains(c);
    if matches!(name, "" | "." | "..") || name.contains(is_special) {
        return Err(Error::invalid(format!(
            "a name in a warehouse cannot be empty, . or .., or contain any of {SPECIAL}"
        )));
    }
    Ok(())
}
