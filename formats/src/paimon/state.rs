//! The snapshot and schema that a relation reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream, try_join};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use trawl_options::redact_url;
use trawl_resources::{Error, Result};
use trawl_scanner::format::RelationIo;
use trawl_scanner::storage::File;

use super::schema::{Schema, Schemas};
use crate::source::{damaged, find_all, in_file, read_whole};

const SNAPSHOT_ID: &str = "scan.snapshot-id";
const TAG_NAME: &str = "scan.tag-name";
const TIMESTAMP_MILLIS: &str = "scan.timestamp-millis";
const BRANCH: &str = "branch";
const SYSTEM_TABLE: &str = "system-table";
pub(super) const ARGUMENTS: &[&str] = &[
    SNAPSHOT_ID,
    TAG_NAME,
    TIMESTAMP_MILLIS,
    BRANCH,
    SYSTEM_TABLE,
];

const MAIN: &str = "main";
/// Small files fetched at once.
pub(super) const READS_IN_FLIGHT: usize = 32;

pub(super) struct Selectors<'a> {
    pub branch: &'a str,
    pub system_table: Option<&'a str>,
    moment: Option<Moment<'a>>,
}

#[derive(Clone, Copy)]
enum Moment<'a> {
    Snapshot(i64),
    Tag(&'a str),
    Millis(i64),
}

impl<'a> Selectors<'a> {
    pub fn parse(arguments: &'a [(String, String)]) -> Result<Self> {
        let (mut branch, mut system_table, mut moment) = (MAIN, None, None);
        for (key, value) in arguments {
            let not = |what| Error::invalid(format!("'{key}' must be {what}, not '{value}'"));
            let number = || value.parse().map_err(|_| not("a whole number"));
            let name = || {
                let is_name = !value.trim().is_empty() && !value.contains(['/', '\0']);
                is_name.then_some(&**value).ok_or_else(|| not("a name"))
            };
            let chosen = match key.as_str() {
                SNAPSHOT_ID => Moment::Snapshot(number()?),
                TAG_NAME => Moment::Tag(name()?),
                TIMESTAMP_MILLIS => Moment::Millis(number()?),
                BRANCH => {
                    branch = name()?;
                    continue;
                }
                _ => {
                    system_table = Some(&**value);
                    continue;
                }
            };
            if let Some((other, _)) = moment.replace((key, chosen)) {
                return Err(Error::invalid(format!(
                    "'{other}' and '{key}' each choose a snapshot; give only one"
                )));
            }
        }
        Ok(Self {
            branch,
            system_table,
            moment: moment.map(|(_, moment)| moment),
        })
    }
}

/// A snapshot file, or a tag, which is a copy of one.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Snapshot {
    pub id: i64,
    pub schema_id: i64,
    pub base_manifest_list: String,
    pub delta_manifest_list: String,
    pub changelog_manifest_list: Option<String>,
    pub index_manifest: Option<String>,
    pub commit_user: Option<String>,
    pub commit_identifier: Option<i64>,
    pub commit_kind: Option<String>,
    pub time_millis: i64,
    pub total_record_count: Option<i64>,
    pub delta_record_count: Option<i64>,
    pub changelog_record_count: Option<i64>,
    pub watermark: Option<i64>,
}

pub(super) struct State {
    /// The table's folder, with its last `/`.
    pub root: String,
    pub schema: Arc<Schema>,
    /// `None` until the first commit.
    pub snapshot: Option<Arc<Snapshot>>,
    pub branch: Branch,
}

impl State {
    pub async fn open(io: &RelationIo, path: &str, selectors: &Selectors<'_>) -> Result<Self> {
        if path.is_empty() {
            return Err(Error::invalid("a path cannot be empty"));
        }
        let root = format!("{}/", path.trim_end_matches('/'));
        let shown = redact_url(path);
        let branch = Branch::list(io, &root, selectors.branch).await?;
        let Some(&newest) = branch.schemas.keys().next_back() else {
            return Err(Error::invalid(match selectors.branch {
                MAIN => format!("'{shown}' is not a Paimon table: it has no schema/schema-* file"),
                name => format!("the Paimon table '{shown}' has no branch '{name}'"),
            }));
        };
        let lacks = |what| Error::invalid(format!("the Paimon table '{shown}' has no {what}"));
        let snapshot = branch.snapshot(io, selectors.moment, lacks);
        let (mut schema, snapshot) = try_join!(branch.schema(io, newest), snapshot)?;
        // The two listings are not of one instant, so a snapshot can be ahead of the schemas.
        match snapshot.as_ref().map(|it| it.schema_id) {
            Some(id) if id > newest => schema = branch.schema(io, id).await?,
            Some(id) if id < newest && selectors.moment.is_some() => {
                schema = Arc::new(branch.schema(io, id).await?.under_options_of(&schema));
            }
            _ => {}
        }
        Ok(Self {
            root,
            schema,
            snapshot,
            branch,
        })
    }

    pub fn in_table(&self) -> impl Fn(Error) -> Error {
        let shown = redact_url(self.root.trim_end_matches('/')).to_string();
        move |error| error.context(format_args!("cannot read the Paimon table '{shown}'"))
    }

    /// The table's schema, with those of `ids`.
    pub async fn schemas(&self, io: &RelationIo, ids: BTreeSet<i64>) -> Result<Schemas> {
        let read = |id| async move { Ok::<_, Error>((id, self.branch.schema(io, id).await?)) };
        let written = stream::iter(ids).map(read).buffered(READS_IN_FLIGHT);
        Ok(Schemas {
            written: written.try_collect().await?,
            table: self.schema.clone(),
        })
    }
}

/// A branch's files as they were listed. The `LATEST` hint can lag, and would cost more round trips.
pub(super) struct Branch {
    folder: String,
    schemas: BTreeMap<i64, File>,
    snapshots: BTreeMap<i64, File>,
    /// Spares reading a schema again where the cache may not keep it.
    parsed: parking_lot::Mutex<BTreeMap<i64, Arc<Schema>>>,
}

impl Branch {
    async fn list(io: &RelationIo, root: &str, name: &str) -> Result<Self> {
        let folder = match name {
            MAIN => root.to_owned(),
            name => format!("{root}branch/branch-{name}/"),
        };
        let (schemas, snapshots) = try_join!(
            numbered(io, &folder, "schema"),
            numbered(io, &folder, "snapshot")
        )?;
        Ok(Self {
            folder,
            schemas,
            snapshots,
            parsed: Default::default(),
        })
    }

    async fn schema(&self, io: &RelationIo, id: i64) -> Result<Arc<Schema>> {
        if let Some(known) = self.parsed.lock().get(&id) {
            return Ok(known.clone());
        }
        let file = match self.schemas.get(&id) {
            Some(listed) => listed.clone(),
            None => {
                let path = format!("{}schema/schema-{id}", self.folder);
                find_all(io, &[path]).await?.remove(0)
            }
        };
        let schema: Arc<Schema> = read_json(io, &file).await?;
        schema.check_columns().map_err(in_file(&file))?;
        self.parsed.lock().insert(id, schema.clone());
        Ok(schema)
    }

    async fn snapshot(
        &self,
        io: &RelationIo,
        moment: Option<Moment<'_>>,
        lacks: impl Fn(String) -> Error,
    ) -> Result<Option<Arc<Snapshot>>> {
        let file = match moment {
            None => match self.snapshots.values().next_back() {
                Some(latest) => latest.clone(),
                None => return Ok(None),
            },
            Some(Moment::Snapshot(id)) => self.snapshots.get(&id).cloned().ok_or_else(|| {
                let kept = self.snapshots.keys().min().zip(self.snapshots.keys().max());
                let kept = kept.map(|(first, last)| format!("; it has {first} to {last}"));
                lacks(format!("snapshot {id}{}", kept.unwrap_or_default()))
            })?,
            Some(Moment::Tag(name)) => {
                let path = format!("{}tag/tag-{name}", self.folder);
                let found = io.reader().find(&[path]).await?.pop().flatten();
                found.ok_or_else(|| lacks(format!("tag '{name}'")))?
            }
            Some(Moment::Millis(millis)) => {
                let none = || lacks(format!("snapshot at or before {millis} ms"));
                return self.last_by(io, millis).await?.ok_or_else(none).map(Some);
            }
        };
        read_json(io, &file).await.map(Some)
    }

    /// The last snapshot committed by then: a search that probes many at once.
    async fn last_by(&self, io: &RelationIo, millis: i64) -> Result<Option<Arc<Snapshot>>> {
        let files: Vec<_> = self.snapshots.values().collect();
        let (mut rest, mut found) = (&files[..], None);
        while !rest.is_empty() {
            let parts: Vec<_> = rest.chunks(rest.len().div_ceil(READS_IN_FLIGHT)).collect();
            let firsts = parts.iter().map(|part| read_json::<Snapshot>(io, part[0]));
            let firsts = try_join_all(firsts.collect::<Vec<_>>()).await?;
            let Some(at) = firsts.iter().rposition(|it| it.time_millis <= millis) else {
                break;
            };
            (rest, found) = (&parts[at][1..], Some(firsts[at].clone()));
        }
        Ok(found)
    }

    pub async fn all_snapshots(&self, io: &RelationIo) -> Result<Vec<Arc<Snapshot>>> {
        let reads: Vec<_> = self
            .snapshots
            .values()
            .map(|it| read_json(io, it))
            .collect();
        stream::iter(reads)
            .buffered(READS_IN_FLIGHT)
            .try_collect()
            .await
    }
}

/// The files `<kind>/<kind>-<number>`.
async fn numbered(io: &RelationIo, folder: &str, kind: &str) -> Result<BTreeMap<i64, File>> {
    let files = io.reader().files_in(&format!("{folder}{kind}/")).await?;
    let number = |file: &File| {
        let name = file.name().rsplit('/').next()?;
        name.strip_prefix(kind)?.strip_prefix('-')?.parse().ok()
    };
    let numbered = |file| Some((number(&file)?, file));
    Ok(files.into_iter().filter_map(numbered).collect())
}

async fn read_json<T>(io: &RelationIo, file: &File) -> Result<Arc<T>>
where
    T: DeserializeOwned + Send + Sync + 'static,
{
    if let Some(known) = io.cached(&[file], [0; 2]) {
        return Ok(known);
    }
    let parsed = serde_json::from_slice(&read_whole(io, file).await?);
    let parsed: Arc<T> = parsed.map_err(|cause| damaged(file, cause))?;
    io.cache(&[file], [0; 2], parsed.clone(), 2 * file.size());
    Ok(parsed)
}
