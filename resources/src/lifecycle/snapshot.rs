//! What the system tables show. A snapshot keeps nothing open.

use std::sync::Arc;

use super::Outcome;
use crate::AttemptKey;

/// An attempt that is open, or still has a resource that is.
#[derive(Clone, Debug)]
pub struct AttemptSnapshot {
    /// Its key in the registry.
    pub key: AttemptKey,
    /// How far it has come.
    pub state: AttemptState,
    /// Its resources that have not closed, in order of registration.
    pub resources: Vec<ResourceSnapshot>,
}

/// How far an attempt has come.
#[derive(Clone, Debug)]
pub enum AttemptState {
    /// It has not been [started](super::Attempt::start).
    Planning,
    /// It has been started, and not closed.
    Running,
    /// The owner has closed it, and its resources wait for their last usages.
    Closing(Outcome),
}

/// A resource that has not closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceSnapshot {
    /// Its [name](super::Resource::name).
    pub name: Arc<str>,
    /// How many usages hold it open.
    pub usages: usize,
    /// Whether the owner has signalled.
    pub close_requested: bool,
}

impl AttemptState {
    /// `planning`, `running` or `closing`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Planning => "planning",
            Self::Running => "running",
            Self::Closing(_) => "closing",
        }
    }
}
