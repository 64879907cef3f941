//! Which store a path names.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use trawl_resources::{Error, Result};
use url::Url;

/// S3's own bound on a key.
pub(super) const MOST_KEY_BYTES: usize = 1024;
const MOST_PATH_BYTES: usize = 32 * 1024;

pub(super) enum Address {
    /// Relative or absolute, with `~` expanded.
    Disk(String),
    /// `base` is the path up to the key, as the user spelt it.
    Bucket {
        base: String,
        bucket: Arc<str>,
        key: String,
    },
    Web(Url),
    Input,
}

impl Address {
    /// Errors never quote the path, which may hold a secret.
    pub fn parse(path: &str) -> Result<Self> {
        if path.is_empty() {
            return Err(Error::invalid("a path cannot be empty"));
        }
        if path == super::STANDARD_INPUT {
            return Ok(Self::Input);
        }
        if path.len() > MOST_PATH_BYTES {
            return Err(Error::invalid(format!(
                "a path has at most {MOST_PATH_BYTES} bytes"
            )));
        }
        let is_scheme = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
        let Some((scheme, rest)) = path
            .split_once("://")
            .filter(|(scheme, _)| is_scheme(scheme))
        else {
            return expand_home(path).map(Self::Disk);
        };
        match scheme.to_ascii_lowercase().as_str() {
            "file" => file_url(rest).map(Self::Disk),
            "s3" | "s3a" => bucket_url(scheme, rest),
            "http" | "https" => Url::parse(path)
                .map(Self::Web)
                .map_err(|error| Error::invalid(format!("not a valid {scheme}:// URL: {error}"))),
            _ => Err(Error::invalid(format!(
                "{scheme}:// is not supported; use a local path, file://, s3://, s3a://, http:// or https://"
            ))),
        }
    }
}

fn expand_home(path: &str) -> Result<String> {
    match path.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            let home = dirs::home_dir().and_then(|home| home.into_os_string().into_string().ok());
            let home = home.ok_or_else(|| Error::invalid("cannot expand '~': no home folder"))?;
            Ok(home + rest)
        }
        _ => Ok(path.to_owned()),
    }
}

/// `?` and `#` are part of the name: the first is a glob, and neither means anything to a disk.
fn file_url(rest: &str) -> Result<String> {
    let path = rest.strip_prefix("localhost").unwrap_or(rest);
    if !path.starts_with('/') {
        return Err(Error::invalid(
            "a file:// URL needs an absolute path, as in file:///data/",
        ));
    }
    let path = percent_decode_str(path).decode_utf8();
    Ok(path
        .map_err(|_| Error::invalid("a file:// URL must decode to UTF-8"))?
        .into_owned())
}

/// The key is taken as written, with no percent-decoding, as S3's own tools take it.
fn bucket_url(scheme: &str, rest: &str) -> Result<Address> {
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    check_bucket(bucket)?;
    check_key(key)?;
    Ok(Address::Bucket {
        base: format!("{scheme}://{bucket}/"),
        bucket: bucket.into(),
        key: key.to_owned(),
    })
}

pub(super) fn check_bucket(name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= 255 && name.chars().all(allowed) {
        return Ok(());
    }
    Err(Error::invalid(
        "an S3 path is s3://bucket/key, and a bucket's name has only letters, digits, '-', '.' and '_'",
    ))
}

/// A server or proxy may resolve `..` in a key, which would lead out of a granted prefix.
pub(super) fn check_key(key: &str) -> Result<()> {
    if key.len() > MOST_KEY_BYTES {
        return Err(Error::invalid(format!(
            "an S3 key has at most {MOST_KEY_BYTES} bytes"
        )));
    }
    let is_odd = |part: &str| matches!(part, "" | "." | "..") || part.contains(char::is_control);
    if key.split_terminator('/').any(is_odd) {
        return Err(Error::invalid(
            "an S3 path cannot hold '//', '.' or '..' as a folder, or a control character",
        ));
    }
    Ok(())
}
