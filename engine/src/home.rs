//! The folder that holds what Trawl keeps between runs.

use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// The state folder. It is not created until something needs it.
#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// `chosen`, or else `$TRAWL_HOME`, or else `trawl` in the platform's data directory.
    pub(crate) fn locate(chosen: Option<PathBuf>) -> Result<Self> {
        chosen
            .or_else(|| {
                std::env::var_os("TRAWL_HOME")
                    .filter(|path| !path.is_empty())
                    .map(PathBuf::from)
            })
            .or_else(|| Some(dirs::data_dir()?.join("trawl")))
            .map(Self)
            .ok_or_else(|| Error::invalid("this user has no data directory; set TRAWL_HOME"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Creates the folder, for this user alone, unless it exists.
    pub fn create(&self) -> Result<&Path> {
        trawl_catalog::create_home(&self.0).map_err(|error| {
            Error::invalid(format!("cannot create {}: {error}", self.0.display()))
                .with_source(error)
        })?;
        Ok(&self.0)
    }
}
