//! The SQLite file: opening it, its format version, and transactions.
//!
//! It uses a rollback journal, not a write-ahead log, so that a read creates no file and works on
//! a full disk. Each transaction opens the file anew, and so notices if a newer release has taken
//! it over, or if it was restored from a copy.

mod failure;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, Row, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

pub(crate) use self::failure::Failure;
use crate::{Error, ErrorKind, Result, create_home};

const FILE_NAME: &str = "catalog.db";
const FORMAT_VERSION: i32 = 2;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Trwl");

/// SQLite's own handler backs off to 100 ms, and so loses every race to a busy writer.
const LOCK_POLL: Duration = Duration::from_millis(1);
const MAX_LOCK_POLLS: i32 = 30_000;

#[derive(Clone, Debug)]
pub(crate) struct Store {
    home: Arc<Path>,
}

impl Store {
    pub(crate) fn new(home: &Path) -> Self {
        Self { home: home.into() }
    }

    /// Runs `query` on one snapshot. With no store, that is of what a new store would hold.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T> {
        self.run(move |path| {
            if !path.try_exists()? {
                return query(&blank()?);
            }
            let mut connection = open(path)?;
            let snapshot = connection.transaction()?;
            if is_initialized(&snapshot)? {
                query(&snapshot)
            } else {
                query(&blank()?)
            }
        })
        .await
    }

    /// Commits all that `change` does, or nothing if it fails. It may be called twice.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        change: impl Fn(&Connection) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T> {
        let home = self.home.clone();
        self.run(move |path| {
            if !path.try_exists()? {
                // Rehearsed in memory: what fails or changes nothing must not create a store.
                let rehearsal = blank()?;
                let before = rehearsal.total_changes();
                let outcome = change(&rehearsal)?;
                if rehearsal.total_changes() == before {
                    return Ok(outcome);
                }
                create_empty(&home, path)?;
            }
            let mut connection = open(path)?;
            // `secure_delete` overwrites a rotated key, which would linger in a free page.
            connection.execute_batch(
                "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA",
            )?;
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let initialized = is_initialized(&transaction)?;
            // Before the first write, since the journal copies the file's mode.
            make_private(path)?;
            match initialized {
                true => migrate(&transaction)?,
                false => initialize(&transaction)?,
            }
            let outcome = change(&transaction)?;
            transaction.commit()?;
            Ok(outcome)
        })
        .await
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T> {
        let path: PathBuf = self.home.join(FILE_NAME);
        blocking(move || {
            // SQLite would take a relative path that starts with `file:` for a URI.
            std::path::absolute(&path)
                .map_err(Failure::from)
                .and_then(|path| work(&path))
                .map_err(|failure| failure.explain(&path))
        })
        .await
    }
}

/// Runs `work` where it may wait for a disk or a lock.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let interrupted = |_| Error::new(ErrorKind::Bug, "a catalog operation did not finish");
    tokio::task::spawn_blocking(work)
        .await
        .map_err(interrupted)?
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("text and flags always serialize")
}

pub(crate) fn from_json<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<T> {
    // The parser's own message would quote the text.
    serde_json::from_str(&row.get::<_, String>(column)?)
        .map_err(|_| rusqlite::types::FromSqlError::InvalidType.into())
}

fn open(path: &Path) -> Result<Connection, Failure> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_handler(Some(|polls| {
        std::thread::sleep(LOCK_POLL);
        polls < MAX_LOCK_POLLS
    }))?;
    Ok(connection)
}

/// False for a file whose first write has not been committed. Fails on any other format.
fn is_initialized(db: &Connection) -> Result<bool, Failure> {
    let header = |field| db.pragma_query_value(None, field, |row| row.get::<_, i32>(0));
    match (header("application_id")?, header("user_version")?) {
        (APPLICATION_ID, 1..=FORMAT_VERSION) => Ok(true),
        (APPLICATION_ID, version) if version > FORMAT_VERSION => Err(Failure::Newer(version)),
        (0, 0) if header("schema_version")? == 0 => Ok(false),
        _ => Err(Failure::Foreign),
    }
}

fn initialize(db: &Connection) -> rusqlite::Result<()> {
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.execute_batch(include_str!("schema.sql"))?;
    migrate(db)
}

/// A store is read in the version that it has, and brought up to date by its next write.
pub(crate) fn version(db: &Connection) -> rusqlite::Result<i32> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn migrate(db: &Connection) -> rusqlite::Result<()> {
    if version(db)? < FORMAT_VERSION {
        db.execute_batch(include_str!("to_version_2.sql"))?;
        db.pragma_update(None, "user_version", FORMAT_VERSION)?;
    }
    Ok(())
}

pub(crate) fn blank() -> rusqlite::Result<Connection> {
    let db = Connection::open_in_memory()?;
    initialize(&db)?;
    Ok(db)
}

/// Makes the file with mode 0600, unless someone else just has.
fn create_empty(home: &Path, path: &Path) -> io::Result<()> {
    create_home(home)?;
    // Closed before it gets its name: closing any descriptor of a file releases every lock that
    // this process holds on it, another thread's included.
    let empty = NamedTempFile::new_in(home)?.into_temp_path();
    match empty.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}

/// A store restored from a copy may have come with a wider mode.
fn make_private(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.permissions().mode() & 0o077 == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(0o600))
}
