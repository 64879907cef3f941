//! Where a table's files are. Its log names them by URIs.

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer, de};
use trawl_options::redact_url;
use trawl_resources::{Error, Result};

/// A table's folder, with its last `/`.
pub(super) struct Root(String);

impl Root {
    pub fn new(path: &str) -> Result<Self> {
        if path.is_empty() {
            return Err(Error::invalid("a path cannot be empty"));
        }
        // What is joined to a `file://` URL would be decoded with it.
        let path = match path.starts_with("file://") {
            true => decoded(path)?,
            false => path.to_owned(),
        };
        Ok(Self(format!("{}/", path.trim_end_matches('/'))))
    }

    pub fn log(&self) -> String {
        format!("{}_delta_log/", self.0)
    }

    /// `path` is [`decoded`], and may be absolute.
    pub fn join(&self, path: &str) -> String {
        let is_scheme = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric());
        let is_url = (path.split_once("://")).is_some_and(|(scheme, _)| is_scheme(scheme));
        match is_url || path.starts_with('/') {
            true => path.to_owned(),
            false => [&self.0, path].concat(),
        }
    }

    pub fn in_table(&self) -> impl Fn(Error) -> Error {
        move |error| {
            let shown = redact_url(self.0.trim_end_matches('/'));
            error.context(format_args!("cannot read the Delta table '{shown}'"))
        }
    }
}

/// A URI as a path. A local file comes out alike from `/a`, `file:/a` and `file:///a`.
pub(super) fn decoded(uri: &str) -> Result<String> {
    let schemes = ["file://localhost", "file://", "file:"].into_iter();
    let mut local = schemes.filter_map(|scheme| uri.strip_prefix(scheme));
    let path = local.next().filter(|rest| rest.starts_with('/'));
    let path = percent_decode_str(path.unwrap_or(uri)).decode_utf8();
    let not_text = |_| Error::bad_data(format!("'{}' does not decode to UTF-8", redact_url(uri)));
    Ok(path.map_err(not_text)?.into_owned())
}

pub(super) fn from_uri<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    decoded(&String::deserialize(from)?).map_err(de::Error::custom)
}
