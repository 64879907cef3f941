use std::fmt;

use trawl_options::redact_url;

use crate::reference::Value;
use crate::{Error, Result};

/// A path, glob or URL. `Display` and `Debug` hide a URL's user info and query.
#[derive(Clone, PartialEq, Eq)]
pub struct Location(String);

impl Location {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The whole text, which may hold a password or a signature.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The form to store, which means the same in every working folder.
    pub(crate) fn anchored(&self) -> Result<Self> {
        Ok(Self(match Value::parse(&self.0)? {
            Value::Literal(text) if text.trim().is_empty() || text.contains(char::is_control) => {
                return Err(Error::invalid("expected a path or a URL"));
            }
            Value::Literal(url) if is_url(url) => url.into(),
            Value::Literal(path) => absolute(path)?,
            reference => reference.stored()?,
        }))
    }

    /// With a reference replaced by its value. May block.
    pub(crate) fn resolved(&self) -> Result<Self> {
        Self::absolute(Value::parse(&self.0)?.read()?)
    }

    pub(crate) fn absolute(text: String) -> Result<Self> {
        if !is_url(&text) && !text.starts_with('/') {
            return Err(Error::invalid("expected an absolute path or a URL"));
        }
        Ok(Self(text))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&redact_url(&self.0))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn is_url(text: &str) -> bool {
    text.contains("://")
}

pub(crate) fn absolute(path: &str) -> Result<String> {
    if path.starts_with('/') {
        return Ok(path.into());
    }
    if path == "~" || path.starts_with("~/") {
        return Err(Error::invalid(
            "~ differs between users; write the path in full",
        ));
    }
    let absolute = std::path::absolute(path).ok();
    (absolute.and_then(|path| path.into_os_string().into_string().ok())).ok_or_else(|| {
        Error::invalid("the working folder has no usable name; give an absolute path")
    })
}
