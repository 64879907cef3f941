//! `${env:NAME}` and `${file:PATH}`: values that are stored by name and read at each use.

use std::fs::{self, File};
use std::io::{self, Read};

use trawl_options::{ByteSize, HIDDEN};

use crate::location::absolute;
use crate::store::blocking;
use crate::{Error, Result};

const MAX_FILE_SIZE: ByteSize = ByteSize(64 << 10);

pub(crate) enum Value<'a> {
    Literal(&'a str),
    Env(&'a str),
    File(&'a str),
}

impl<'a> Value<'a> {
    /// Fails on what only looks like a reference, and on `***`, rather than use either as a password.
    pub(crate) fn parse(text: &'a str) -> Result<Self> {
        // What `SHOW` printed, pasted back.
        if text == HIDDEN || text.contains("://***@") || text.ends_with("?***") {
            return Err(Error::invalid(
                "*** stands for a hidden value; give the real one",
            ));
        }
        let inner = (text.trim().strip_prefix("${")).and_then(|rest| rest.strip_suffix('}'));
        let parts = inner
            .and_then(|inner| inner.split_once(':'))
            .filter(|(_, name)| !name.is_empty() && !name.contains(['}', '\0']));
        let lower = text.to_ascii_lowercase();
        match parts {
            Some((source, name)) if source.eq_ignore_ascii_case("env") && !name.contains('=') => {
                Ok(Self::Env(name))
            }
            Some((source, path)) if source.eq_ignore_ascii_case("file") => Ok(Self::File(path)),
            _ if inner.is_some() || lower.contains("${env:") || lower.contains("${file:") => Err(
                Error::invalid("a reference is ${env:NAME} or ${file:PATH}, as the whole value"),
            ),
            _ => Ok(Self::Literal(text)),
        }
    }

    /// The text to store. A relative path is fixed now: the next user has another working folder.
    pub(crate) fn stored(&self) -> Result<String> {
        Ok(match self {
            Self::Literal(text) => (*text).into(),
            Self::Env(name) => format!("${{env:{name}}}"),
            Self::File(path) => format!("${{file:{}}}", absolute(path)?),
        })
    }

    /// The value as of now. May block. What a reference yields is not expanded again.
    pub(crate) fn read(&self) -> Result<String> {
        let (source, found) = match self {
            Self::Literal(text) => return Ok((*text).into()),
            Self::Env(name) => {
                // `VarError` would quote the value.
                let found = std::env::var_os(name)
                    .ok_or("it is not set")
                    .and_then(|value| value.into_string().map_err(|_| "it is not UTF-8"));
                let source = format!("the environment variable {name}");
                (source, found.map_err(io::Error::other))
            }
            Self::File(path) => (format!("the file {path}"), read_small_file(path)),
        };
        match found.as_deref().map(str::trim) {
            Ok("") => Err(Error::invalid(format!("{source} is empty"))),
            Ok(value) => Ok(value.into()),
            Err(error) => Err(Error::invalid(format!("cannot read {source}: {error}"))),
        }
    }
}

/// The present value of a reference that is not stored, such as one in a query's own options.
pub async fn read_reference(text: &str) -> Result<String> {
    let text = text.to_owned();
    blocking(move || Value::parse(&text)?.read()).await
}

fn read_small_file(path: &str) -> io::Result<String> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut text = String::new();
    let limit = MAX_FILE_SIZE.0;
    if File::open(path)?
        .take(limit + 1)
        .read_to_string(&mut text)? as u64
        > limit
    {
        return Err(io::Error::other(format!("it is over {MAX_FILE_SIZE}")));
    }
    Ok(text)
}
