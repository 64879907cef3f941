//! A local file that is replaced whole or not at all.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::failure::{Failure, Result};

/// Names for descriptors that are already open, whatever those lead to.
const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];

/// Where a result is written.
pub struct Target {
    path: PathBuf,
    /// `None` for a pipe or a device, which is written in place.
    staged: Option<File>,
}

/// The new content of a target, under a hidden name beside it. Dropping it removes the file.
pub struct Replacement {
    file: NamedTempFile,
    path: PathBuf,
    old_permissions: Option<Permissions>,
}

impl Target {
    /// Fails at once, not after the query, if `path` cannot be written.
    pub fn prepare(path: &Path) -> Result<(Self, Option<Replacement>)> {
        let replacement = Replacement::beside(path).map_err(|error| unwritable(path, error))?;
        let staged = replacement
            .as_ref()
            .map(|new| new.file.as_file().try_clone())
            .transpose()?;
        Ok((
            Self {
                path: path.to_owned(),
                staged,
            },
            replacement,
        ))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A named pipe makes this wait for its reader.
    pub async fn open(self) -> Result<File> {
        if let Some(file) = self.staged {
            return Ok(file);
        }
        let file = tokio::fs::OpenOptions::new()
            .append(true)
            .open(&self.path)
            .await;
        Ok(file
            .map_err(|error| unwritable(&self.path, error))?
            .into_std()
            .await)
    }
}

impl Replacement {
    fn beside(path: &Path) -> io::Result<Option<Self>> {
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        if DESCRIPTORS.iter().any(|name| path.starts_with(name)) {
            return Ok(None);
        }
        let (path, old_permissions) = match fs::metadata(path) {
            // Through any link, so that the link stays one.
            Ok(old) if old.is_file() => (fs::canonicalize(path)?, Some(old.permissions())),
            Ok(_) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                (std::path::absolute(path)?, None)
            }
            Err(error) => return Err(error),
        };
        let file = tempfile::Builder::new()
            .prefix(".trawl-")
            .permissions(
                old_permissions
                    .clone()
                    .unwrap_or(Permissions::from_mode(0o666)),
            )
            .tempfile_in(path.parent().unwrap_or(&path))?;
        Ok(Some(Self {
            file,
            path,
            old_permissions,
        }))
    }

    pub fn commit(self) -> Result<()> {
        let path = self.path.clone();
        self.rename().map_err(|error| unwritable(&path, error))
    }

    fn rename(self) -> io::Result<()> {
        if let Some(permissions) = self.old_permissions {
            // The umask may have narrowed them.
            self.file.as_file().set_permissions(permissions)?;
            // Or a crash could leave neither the old content nor the new.
            self.file.as_file().sync_data()?;
        }
        self.file.persist(&self.path)?;
        Ok(())
    }
}

fn unwritable(path: &Path, cause: impl Display) -> Failure {
    Failure::failed(format!("cannot write {}: {cause}", path.display()))
}
