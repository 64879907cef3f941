//! The new files of a local folder, which wait in a hidden folder inside it until all are whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::TempDir;

/// Dropping it leaves the disk as it was.
pub(super) struct Staging {
    root: PathBuf,
    /// What each file is to be called. Until then its name is its place here, which no reader's glob
    /// for an extension matches.
    names: Mutex<Vec<String>>,
    /// Before `made`, which may hold the folder around it.
    hidden: TempDir,
    made: Made,
}

/// Folders and files, each after the folder that holds it. Dropping it removes them.
struct Made(Vec<PathBuf>);

impl Staging {
    pub fn new(root: PathBuf) -> io::Result<Self> {
        let (root, mut made) = (std::path::absolute(root)?, Made(Vec::new()));
        made.folder(&root)?;
        Ok(Self {
            hidden: TempDir::with_prefix_in(".trawl-", &root)?,
            names: Mutex::default(),
            root,
            made,
        })
    }

    pub fn create(&self, name: String) -> io::Result<File> {
        let mut names = self.names.lock();
        let staged = self.hidden.path().join(names.len().to_string());
        names.push(name);
        drop(names);
        File::create_new(staged)
    }

    /// Puts the new files in place, removes the `old`, and writes the empty file `marker`. Blocks.
    pub fn keep(mut self, old: &[String], marker: &str) -> io::Result<()> {
        for (place, name) in self.names.get_mut().iter().enumerate() {
            let (staged, path) = (
                self.hidden.path().join(place.to_string()),
                self.root.join(name),
            );
            if !old.is_empty() {
                // Or a crash could leave neither the old rows nor the new.
                File::open(&staged)?.sync_data()?;
            }
            self.made.folder(path.parent().unwrap_or(&self.root))?;
            if path.symlink_metadata().is_ok() {
                return Err(io::Error::other(format!("'{name}' has appeared in it")));
            }
            fs::rename(staged, &path)?;
            self.made.0.push(path);
        }
        if !old.is_empty() {
            self.made.0.clear();
        }
        for name in old {
            remove(&self.root, name).map_err(|error| {
                io::Error::other(format!(
                    "the new files are in place, but '{name}' remains: {error}"
                ))
            })?;
        }
        // By a rename, so that a link of that name is not followed.
        let staged = self.hidden.path().join(marker);
        File::create_new(&staged)?;
        fs::rename(staged, self.root.join(marker))?;
        self.made.0.clear();
        Ok(())
    }
}

/// Also the folders under `root` that this leaves empty.
fn remove(root: &Path, name: &str) -> io::Result<()> {
    match fs::remove_file(root.join(name)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    for (end, _) in name.rmatch_indices('/') {
        if fs::remove_dir(root.join(&name[..end])).is_err() {
            break;
        }
    }
    Ok(())
}

impl Made {
    fn folder(&mut self, path: &Path) -> io::Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|it| !it.is_dir()).collect();
        for folder in missing.into_iter().rev() {
            match fs::create_dir(folder) {
                Ok(()) => self.0.push(folder.to_owned()),
                Err(_) if folder.is_dir() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        for path in self.0.iter().rev() {
            // A folder stays if someone else has put something in it.
            let _ = fs::remove_dir(path).or_else(|_| fs::remove_file(path));
        }
    }
}
