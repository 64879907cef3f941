//! A relation's arguments, and the snapshot and schema that they choose.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::Utc;
use trawl_resources::{Error, Result};

use super::metadata::{Metadata, Snapshot, SnapshotId};
use super::types::Field;

const SNAPSHOT_ID: &str = "scan.snapshot-id";
const TAG_NAME: &str = "scan.tag-name";
const TIMESTAMP_MILLIS: &str = "scan.timestamp-millis";
const BRANCH: &str = "branch";
pub(super) const ALLOW_MOVED_PATHS: &str = "allow-moved-paths";
// DuckDB's spellings.
const FROM_ID: &str = "snapshot_from_id";
const FROM_TIMESTAMP: &str = "snapshot_from_timestamp";
const VERSION: &str = "version";
pub(super) const ARGUMENTS: &[&str] = &[
    SNAPSHOT_ID,
    TAG_NAME,
    TIMESTAMP_MILLIS,
    BRANCH,
    ALLOW_MOVED_PATHS,
    FROM_ID,
    FROM_TIMESTAMP,
    VERSION,
    "allow_moved_paths",
];

const MAIN: &str = "main";

#[derive(Default)]
pub(super) struct Selectors<'a> {
    /// Of the metadata file, as a version hint would give it.
    pub version: Option<&'a str>,
    pub allows_moved_paths: bool,
    /// `None` for the main one.
    branch: Option<&'a str>,
    moment: Option<(&'a str, Moment<'a>)>,
}

#[derive(Clone, Copy)]
enum Moment<'a> {
    Snapshot(SnapshotId),
    Tag(&'a str),
    Millis(i64),
}

impl<'a> Selectors<'a> {
    pub fn parse(arguments: &'a [(String, String)]) -> Result<Self> {
        let mut selectors = Self::default();
        let both = |a, b| {
            Error::invalid(format!(
                "'{a}' and '{b}' each choose a snapshot; give only one"
            ))
        };
        for (key, value) in arguments {
            let not = |what| Error::invalid(format!("'{key}' must be {what}, not '{value}'"));
            let not_whole = |_| not("a whole number");
            let moment = match key.as_str() {
                SNAPSHOT_ID | FROM_ID => Moment::Snapshot(value.parse().map_err(not_whole)?),
                TAG_NAME => Moment::Tag(value),
                TIMESTAMP_MILLIS => Moment::Millis(value.parse().map_err(not_whole)?),
                FROM_TIMESTAMP => {
                    let time = string_to_datetime(&Utc, value).map_err(|_| not("a timestamp"))?;
                    Moment::Millis(time.timestamp_millis())
                }
                BRANCH => {
                    selectors.branch = Some(&**value).filter(|name| *name != MAIN);
                    continue;
                }
                VERSION => {
                    selectors.version = Some(value);
                    continue;
                }
                _ => {
                    let flag = value.to_lowercase().parse();
                    selectors.allows_moved_paths = flag.map_err(|_| not("true or false"))?;
                    continue;
                }
            };
            if let Some((other, _)) = selectors.moment.replace((key, moment)) {
                return Err(both(other, key.as_str()));
            }
        }
        match (selectors.branch, selectors.moment) {
            (Some(_), Some((key, Moment::Snapshot(_) | Moment::Tag(_)))) => Err(both(BRANCH, key)),
            _ => Ok(selectors),
        }
    }

    /// The head of a branch has today's columns, and any other snapshot those of its time.
    pub fn choose<'m>(&self, table: &'m Metadata) -> Result<(Option<&'m Snapshot>, &'m [Field])> {
        let lacks = |what| Error::invalid(format!("it has no {what}"));
        let named = |kind, name| {
            let id = table.reference(kind, name);
            id.ok_or_else(|| lacks(format!("{kind} '{name}'")))
        };
        let head = self.branch.map(|name| named("branch", name)).transpose()?;
        let id = match self.moment.map(|(_, moment)| moment) {
            None => head.or(table.current_snapshot_id()),
            Some(Moment::Snapshot(id)) => Some(id),
            Some(Moment::Tag(name)) => Some(named("tag", name)?),
            Some(Moment::Millis(millis)) => {
                let id = match head {
                    Some(head) => table.ancestor_at(head, millis),
                    None => table.current_at(millis),
                };
                Some(id.ok_or_else(|| lacks(format!("snapshot at or before {millis} ms")))?)
            }
        };
        let snapshot = |id| {
            table
                .snapshot(id)
                .ok_or_else(|| lacks(format!("snapshot {id}")))
        };
        let snapshot = id.map(snapshot).transpose()?;
        let schema_id = self.moment.and(snapshot).and_then(|it| it.schema_id);
        Ok((snapshot, table.schema(schema_id)?))
    }
}
