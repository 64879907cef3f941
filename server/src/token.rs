//! A bearer token: the admin's, or the cluster's.

use std::io::{self, Write};
use std::path::Path;

use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;
use tempfile::NamedTempFile;
use tonic::metadata::AsciiMetadataValue;
use trawl_engine::{Challenge, Error, Result};

/// The secret that clients send as `authorization: Bearer <token>`.
#[derive(Clone, Debug)]
pub struct Token(SecretString);

impl Token {
    /// Fails unless `text` can travel in a header: visible ASCII, and not empty.
    pub fn new(text: &str) -> Result<Self> {
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid(
                "a token is one or more visible ASCII characters",
            ));
        }
        Ok(Self(text.into()))
    }

    /// The token in the file at `path`, which is first made, for its owner alone, if it is missing.
    pub fn kept_at(path: &Path) -> Result<Self> {
        read_or_make(path)
            .map_err(|error| Error::invalid(error.to_string()).with_source(error))
            .and_then(|text| Self::new(text.trim()))
            .map_err(|error| error.context(path.display()))
    }

    /// The value of an `authorization` header, marked so that it is never logged.
    pub fn header(&self) -> AsciiMetadataValue {
        let value = format!("Bearer {}", self.0.expose_secret()).parse();
        let mut value: AsciiMetadataValue = value.expect("a token is visible ASCII");
        value.set_sensitive(true);
        value
    }

    /// What a SCRAM client that has this token as its password can answer.
    pub(crate) fn challenge(&self) -> Challenge {
        Challenge::of_admin(&self.0)
    }

    /// Whether `header` is this token's, compared in constant time.
    pub fn is_in(&self, header: &str) -> bool {
        header.split_once(' ').is_some_and(|(scheme, given)| {
            let expected = self.0.expose_secret().as_bytes();
            scheme.eq_ignore_ascii_case("bearer") && given.as_bytes().ct_eq(expected).into()
        })
    }
}

fn read_or_make(path: &Path) -> io::Result<String> {
    if !path.try_exists()? {
        // Made whole under another name: of two servers that start together, both get the winner's.
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        writeln!(
            file,
            "{:032x}{:032x}",
            rand::random::<u128>(),
            rand::random::<u128>()
        )?;
        file.as_file().sync_all()?;
        if let Err(failed) = file.persist_noclobber(path)
            && failed.error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(failed.error);
        }
    }
    std::fs::read_to_string(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_token_is_accepted() {
        let token = Token::new("sesame").unwrap();
        assert!(token.is_in("Bearer sesame") && token.is_in("bearer sesame"));
        for header in [
            "",
            "sesame",
            "Bearer ",
            "Bearer sesam",
            "Bearer sesame2",
            "Basic sesame",
        ] {
            assert!(!token.is_in(header), "{header}");
        }
        assert!(!format!("{token:?}").contains("sesame"));
    }

    #[test]
    fn an_empty_token_is_refused_from_a_file_too() {
        let file = NamedTempFile::new().unwrap();
        assert!(Token::new("").is_err());
        assert!(Token::kept_at(file.path()).is_err());
    }
}
