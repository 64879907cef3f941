//! Which store a path names.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use trawl_options::StoreOptions;
use trawl_resources::{Error, Result};
use url::Url;

use super::bucket_name::{BucketName, Cloud};
use super::credentials::default_account;

/// No store takes a longer key.
const MOST_KEY_CHARS: usize = 1024;
const MOST_PATH_BYTES: usize = 32 * 1024;

pub(super) enum Address {
    /// Relative or absolute, with `~` expanded.
    Disk(String),
    /// `base` is the path up to the key, as the user spelt it.
    Bucket {
        base: String,
        bucket: Arc<BucketName>,
        key: String,
    },
    Web(Url),
    Input,
}

/// Gives a container that names no account the one that `options` or the environment do.
pub(super) fn complete(bucket: &mut Arc<BucketName>, options: &StoreOptions) -> Result<()> {
    if bucket.lacks_account() {
        Arc::make_mut(bucket).account = Some(default_account(options)?);
    }
    Ok(())
}

impl Address {
    /// As [`parse`](Self::parse), and a bucket then has one name however it was spelt.
    pub fn complete(path: &str, options: &StoreOptions) -> Result<Self> {
        let mut address = Self::parse(path)?;
        if let Self::Bucket { bucket, .. } = &mut address {
            complete(bucket, options)?;
        }
        Ok(address)
    }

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
        let lower = scheme.to_ascii_lowercase();
        if let Some(cloud) = Cloud::of_scheme(&lower) {
            return bucket_url(cloud, scheme, rest);
        }
        match lower.as_str() {
            "file" => file_url(rest).map(Self::Disk),
            "http" | "https" => Url::parse(path)
                .map(Self::Web)
                .map_err(|error| Error::invalid(format!("not a valid {scheme}:// URL: {error}"))),
            _ => Err(Error::invalid(format!(
                "{scheme}:// is not supported; use a local path, file://, s3://, gs://, az://, abfss://, http:// or https://"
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

/// The key is taken as written, with no percent-decoding, as the stores' own tools take it.
fn bucket_url(cloud: Cloud, scheme: &str, rest: &str) -> Result<Address> {
    let is_signed = |query: &str| query.split(['?', '&']).any(|it| it.starts_with("sig="));
    if cloud == Cloud::Azure && rest.split_once('?').is_some_and(|(_, it)| is_signed(it)) {
        return Err(Error::invalid(
            "a SAS token cannot be part of this path; give it as azure.sas-token",
        ));
    }
    let (bucket, key) = BucketName::parse(cloud, rest)?;
    check_key(key)?;
    let authority = rest[..rest.len() - key.len()].trim_end_matches('/');
    Ok(Address::Bucket {
        base: format!("{scheme}://{authority}/"),
        bucket: bucket.into(),
        key: key.to_owned(),
    })
}

/// A server or proxy may resolve `..` in a key, which would lead out of a granted prefix.
pub(super) fn check_key(key: &str) -> Result<()> {
    if key.len() > MOST_KEY_CHARS && key.chars().count() > MOST_KEY_CHARS {
        return Err(Error::invalid(format!(
            "a key has at most {MOST_KEY_CHARS} characters"
        )));
    }
    // Azure takes a backslash for a slash.
    let climbs = |part: &str| part.split('\\').any(|part| part == "..");
    let is_odd =
        |part: &str| matches!(part, "" | ".") || climbs(part) || part.contains(char::is_control);
    if key.split_terminator('/').any(is_odd) {
        return Err(Error::invalid(
            "a path in a bucket cannot hold '//', '.' or '..' as a folder, or a control character",
        ));
    }
    Ok(())
}
