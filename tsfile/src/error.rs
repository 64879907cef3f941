//! Why a file cannot be read. The caller adds the file's name.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not a TsFile")]
    NotTsFile,
    #[error("the TsFile is truncated, or its writer has not sealed it")]
    Unsealed,
    #[error("the TsFile is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("the TsFile uses {0}, which is not supported")]
    Unsupported(Box<str>),
}

impl Error {
    pub(crate) fn unsupported(feature: impl std::fmt::Display) -> Self {
        Self::Unsupported(feature.to_string().into())
    }
}

pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::Corrupt(otherwise))
    }
}
