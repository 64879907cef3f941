//! Tests of the public API, and a model check of the lifecycle's own source under loom.

mod admission;
mod attempts;
mod budget;
mod dispatch;
mod errors;
mod forecast;
mod model;
mod simulation;
mod snapshots;
mod threads;

// The production source, compiled a second time. What it names under `crate::` is supplied below.
#[allow(dead_code, unused_imports, reason = "the model uses part of the API")]
#[path = "../../src/lifecycle/mod.rs"]
mod lifecycle;

use trawl_resources::{AttemptKey, Error, ErrorKind, QueryId, Result};

mod sync {
    /// loom's mutex with the interface of `parking_lot`'s.
    #[derive(Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}
