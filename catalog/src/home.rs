use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

const OWNER_ONLY: u32 = 0o700;

/// Creates the state folder with mode 0700, or gives that mode to an empty one.
///
/// A folder that already holds something keeps its mode, since it may be shared, as `/tmp` is.
pub fn create_home(home: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(OWNER_ONLY)
        .create(home)?;
    if fs::read_dir(home)?.next().is_some() {
        return Ok(());
    }
    match fs::set_permissions(home, Permissions::from_mode(OWNER_ONLY)) {
        // A mounted volume belongs to someone else. The files in it are private all the same.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        other => other,
    }
}
