//! Time travel: from a relation's arguments to a version.

use trawl_resources::{Error, Result};
use trawl_scanner::storage::File;

use super::loader::Loader;
use super::log::Log;
use super::snapshot::Snapshot;
use crate::source::damaged;

const VERSION: &str = "scan.version";
const SNAPSHOT_ID: &str = "scan.snapshot-id";
const TIMESTAMP_MILLIS: &str = "scan.timestamp-millis";
pub(super) const ARGUMENTS: &[&str] = &[VERSION, SNAPSHOT_ID, TIMESTAMP_MILLIS];

#[derive(Clone, Copy)]
pub(super) enum Moment {
    /// `None` is the latest.
    Version(Option<u64>),
    Millis(i64),
}

impl Moment {
    pub fn parse(arguments: &[(String, String)]) -> Result<Self> {
        let (key, value) = match arguments {
            [] => return Ok(Self::Version(None)),
            [only] => only,
            [(key, _), (other, _), ..] => {
                return Err(Error::invalid(format!(
                    "'{key}' and '{other}' each choose a version; give only one"
                )));
            }
        };
        let (moment, what) = match key.as_str() {
            TIMESTAMP_MILLIS => (value.parse().map(Self::Millis), "a whole number"),
            _ => (value.parse().map(Some).map(Self::Version), "0 or more"),
        };
        moment.map_err(|_| Error::invalid(format!("'{key}' must be {what}, not '{value}'")))
    }
}

/// The last version committed by then. Since the table began to keep times in its commits those
/// count, and before that the times of the commits' files.
pub(super) async fn version_at(
    loader: &Loader<'_>,
    (log, latest): (&Log, &Snapshot),
    millis: i64,
) -> Result<u64> {
    let commits: Vec<_> = log.commits.iter().map(|(at, file)| (*at, file)).collect();
    let first_timed = first_timed_version(latest)?;
    let untimed = commits.partition_point(|(at, _)| first_timed.is_none_or(|first| *at < first));
    let (untimed, timed) = commits.split_at(untimed);
    let found = match by_own_time(loader, timed, millis).await? {
        Some(version) => Some(version),
        None => by_file_time(untimed, millis)?,
    };
    found.ok_or_else(|| Error::invalid(format!("its log has no version at or before {millis} ms")))
}

fn first_timed_version(latest: &Snapshot) -> Result<Option<u64>> {
    const FIRST: &str = "delta.inCommitTimestampEnablementVersion";
    let property = |key| latest.metadata.property(key);
    let enabled = property("delta.enableInCommitTimestamps");
    let is_enabled = enabled.is_some_and(|it| it.eq_ignore_ascii_case("true"));
    if !is_enabled || !latest.protocol.times_commits() {
        return Ok(None);
    }
    let first = property(FIRST).unwrap_or("0").parse().map(Some);
    first.map_err(|_| Error::bad_data(format!("'{FIRST}' is not a version")))
}

async fn by_own_time(
    loader: &Loader<'_>,
    mut commits: &[(u64, &File)],
    millis: i64,
) -> Result<Option<u64>> {
    let mut found = None;
    while !commits.is_empty() {
        let middle = commits.len() / 2;
        let (version, file) = commits[middle];
        let time = loader.one(file).await?.actions.in_commit_millis;
        match time.ok_or_else(|| damaged(file, "it has no inCommitTimestamp"))? <= millis {
            true => (found, commits) = (Some(version), &commits[middle + 1..]),
            false => commits = &commits[..middle],
        }
    }
    Ok(found)
}

/// Clocks differ, so a commit is never taken to be earlier than the one before it.
fn by_file_time(commits: &[(u64, &File)], millis: i64) -> Result<Option<u64>> {
    let mut found = None;
    for (version, file) in commits {
        let micros = file.modified_micros();
        let micros = micros.ok_or_else(|| damaged(file, "its store gives no time for it"))?;
        if micros.div_euclid(1000) > millis {
            break;
        }
        found = Some(*version);
    }
    Ok(found)
}
