//! Names: they keep their spelling and ignore case.

use std::fmt;

use trawl_options::{nearest, redact_url};

use crate::{Error, ErrorKind, Result};

/// The built-in catalog, which takes tables created without one.
pub const LOCAL: &str = "local";
/// The database that [`LOCAL`] always has.
pub const MAIN: &str = "main";

const MAX_NAME_BYTES: usize = 255;

/// The full name of a table or view.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TableName {
    pub catalog: String,
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn new(catalog: &str, database: &str, table: &str) -> Self {
        Self {
            catalog: catalog.into(),
            database: database.into(),
            table: table.into(),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A quoted URL can end up here as a name.
        let parts = [&self.catalog, &self.database, &self.table];
        f.write_str(&parts.map(|part| redact_url(part)).join("."))
    }
}

impl fmt::Debug for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What `CREATE` does when the name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    /// `IF NOT EXISTS`
    Keep,
    /// `OR REPLACE`, which is for tables and views only.
    Replace,
}

impl IfExists {
    /// The outcome of a `CREATE` that found `name` taken and cannot replace it.
    pub(crate) fn taken(self, what: impl fmt::Display, name: impl fmt::Display) -> Result<()> {
        let taken = format!("{what} {name} already exists");
        match self {
            Self::Keep => Ok(()),
            Self::Fail => Err(Error::invalid(taken)),
            Self::Replace => Err(Error::invalid(format!(
                "{taken}, and this statement cannot replace it"
            ))),
        }
    }
}

/// What `ALTER` and `DROP` do when nothing has the name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    Fail,
    /// `IF EXISTS`
    Ignore,
}

impl IfMissing {
    /// The outcome of a statement that found nothing to act on.
    pub(crate) fn missing(self, error: Error) -> Result<()> {
        match self {
            Self::Fail => Err(error),
            Self::Ignore => Ok(()),
        }
    }
}

/// The form in which names are compared and indexed. It is part of the store's format.
pub(crate) fn fold(name: &str) -> String {
    // Letter by letter: `str::to_lowercase` spells a sigma by its place in the word.
    let letters = name.chars().flat_map(char::to_lowercase);
    letters.map(|c| if c == 'ς' { 'σ' } else { c }).collect()
}

/// Checks a name that is about to be stored.
pub(crate) fn check(what: &str, name: &str, reserved: &[&str]) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "a {what}'s name is 1 to {MAX_NAME_BYTES} bytes, with no control character"
        )));
    }
    if reserved.contains(&fold(name).as_str()) {
        return Err(Error::invalid(format!(
            "the {what} name {name} is reserved"
        )));
    }
    Ok(())
}

pub(crate) fn not_found(what: impl fmt::Display, name: impl fmt::Display) -> Error {
    Error::new(ErrorKind::NotFound, format!("{what} {name} does not exist"))
}

/// Adds to `error` the one of `known` that `word` is nearest to, if any is near.
pub(crate) fn suggest<'a>(
    error: Error,
    word: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    match nearest(word, known) {
        Some(meant) => Error::new(error.kind(), format!("{error}; did you mean {meant}?")),
        None => error,
    }
}
