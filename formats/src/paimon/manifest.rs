//! Manifests and their lists: which files a snapshot has.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use trawl_resources::Result;
use trawl_scanner::format::RelationIo;
use trawl_scanner::storage::File;

use super::manifest_columns::Statistics;
use super::paths::Named;
use super::state::Snapshot;
use crate::manifests::{
    Columns, ManifestReader, Parsed, Record, Records, Request, hash_of, malformed,
};
use crate::source::find_all;

/// An entry of a manifest list.
pub(super) struct Manifest {
    pub name: String,
    pub entries: usize,
    pub partitions: Statistics,
}

/// A data file that a manifest adds or removes.
pub(super) struct Entry {
    is_added: bool,
    /// Of the rest that tells two entries of one file apart.
    attachments_hash: u64,
    /// For errors.
    pub manifest: File,
    pub partition: Vec<u8>,
    pub bucket: i64,
    pub buckets: i64,
    pub name: String,
    pub external_path: Option<String>,
    pub bytes: i64,
    pub rows: usize,
    pub retractions: Option<i64>,
    pub level: i64,
    pub schema_id: i64,
    pub min_key: Vec<u8>,
    pub max_key: Vec<u8>,
    pub min_sequence: i64,
    pub max_sequence: i64,
    pub created_millis: Option<i64>,
    pub keys: Statistics,
    pub values: Statistics,
    /// The columns of `values`, unless they are all of the file's schema.
    pub value_columns: Option<Vec<String>>,
}

/// An entry of an index manifest.
pub(super) struct IndexFile {
    pub partition: Vec<u8>,
    pub bucket: i64,
    pub name: String,
    pub external_path: Option<String>,
    /// The data files whose deletion vectors it holds, with the offset and length of each.
    pub vectors: Vec<(String, u64, u64)>,
}

/// Reads the files in `manifest/` for one relation, and holds their memory.
pub(super) struct Manifests<'a> {
    reader: ManifestReader<'a>,
    root: &'a str,
}

impl<'a> Manifests<'a> {
    pub fn new(io: &'a RelationIo, root: &'a str) -> Self {
        let reader = ManifestReader::new(io);
        Self { reader, root }
    }

    /// Each file is given by its name and, where that is known, its number of records.
    async fn read<T: Record>(
        &self,
        names: &[(&str, Option<usize>)],
    ) -> Result<Vec<Arc<Records<T>>>> {
        let path = |(name, _): &(&str, _)| format!("{}manifest/{name}", self.root);
        let files = find_all(self.reader.io, &names.iter().map(path).collect::<Vec<_>>()).await?;
        let requests = files
            .into_iter()
            .zip(names)
            .map(|(file, (_, rows))| Request {
                file,
                rows: *rows,
                columns: None,
            });
        self.reader.all(requests.collect()).await
    }

    /// The manifests of `snapshot`, in the order in which they apply.
    pub async fn lists(&self, snapshot: &Snapshot) -> Result<Vec<Arc<Records<Manifest>>>> {
        let names = [&snapshot.base_manifest_list, &snapshot.delta_manifest_list];
        self.read(&names.map(|name| (name.as_str(), None))).await
    }

    pub async fn entries(&self, manifests: &[&Manifest]) -> Result<Vec<Arc<Records<Entry>>>> {
        let names = manifests
            .iter()
            .map(|it| (it.name.as_str(), Some(it.entries)));
        self.read(&names.collect::<Vec<_>>()).await
    }

    pub async fn indexes(&self, snapshot: &Snapshot) -> Result<Option<Arc<Records<IndexFile>>>> {
        let names = snapshot
            .index_manifest
            .iter()
            .map(|name| (name.as_str(), None));
        Ok(self.read(&names.collect::<Vec<_>>()).await?.pop())
    }
}

/// The files that are left once every entry has been applied, in the order of their adding.
pub(super) fn surviving(manifests: &[Arc<Records<Entry>>]) -> Vec<&Entry> {
    let mut files = HashMap::new();
    for (at, entry) in manifests.iter().flat_map(|it| &it.rows).enumerate() {
        let place = (&entry.partition, entry.bucket, entry.level);
        let id = (
            place,
            &entry.name,
            &entry.external_path,
            entry.attachments_hash,
        );
        match entry.is_added {
            true => files.insert(id, (at, entry)),
            false => files.remove(&id),
        };
    }
    let mut files: Vec<_> = files.into_values().collect();
    files.sort_unstable_by_key(|(at, _)| *at);
    files.into_iter().map(|(_, entry)| entry).collect()
}

impl Entry {
    pub fn named(&self) -> Named<'_> {
        Named {
            place: Some((&self.partition, self.bucket)),
            name: &self.name,
            external_path: self.external_path.as_deref(),
        }
    }
}

impl Record for Manifest {
    fn read(columns: &Columns, _: &File) -> Parsed<Vec<Self>> {
        let mut names = columns.texts("_FILE_NAME")?;
        let mut added = columns.integers("_NUM_ADDED_FILES")?;
        let mut removed = columns.integers("_NUM_DELETED_FILES")?;
        let mut partitions = columns.statistics("_PARTITION_STATS")?;
        let row = |_| {
            Ok(Self {
                name: names.next()?,
                entries: added.count::<usize>()? + removed.count::<usize>()?,
                partitions: partitions.next()?,
            })
        };
        columns.rows().map(row).collect()
    }
}

impl Record for Entry {
    fn read(columns: &Columns, manifest: &File) -> Parsed<Vec<Self>> {
        let mut kinds = columns.integers("_KIND")?;
        let mut partitions = columns.bytes("_PARTITION")?;
        let mut buckets = columns.integers("_BUCKET")?;
        let mut totals = columns.integers("_TOTAL_BUCKETS")?;
        let file = Columns::nested(columns.0.column_by_name("_FILE"), "_FILE")?;
        let (mut names, mut external) = (file.texts("_FILE_NAME")?, file.texts("_EXTERNAL_PATH")?);
        let (mut sizes, mut rows) = (file.integers("_FILE_SIZE")?, file.integers("_ROW_COUNT")?);
        let mut retractions = file.integers("_DELETE_ROW_COUNT")?;
        let (mut levels, mut schemas) = (file.integers("_LEVEL")?, file.integers("_SCHEMA_ID")?);
        let (mut min_keys, mut max_keys) = (file.bytes("_MIN_KEY")?, file.bytes("_MAX_KEY")?);
        let mut min_sequences = file.integers("_MIN_SEQUENCE_NUMBER")?;
        let mut max_sequences = file.integers("_MAX_SEQUENCE_NUMBER")?;
        let mut created = file.millis("_CREATION_TIME")?;
        let mut keys = file.statistics("_KEY_STATS")?;
        let mut values = file.statistics("_VALUE_STATS")?;
        let mut value_columns = file.names("_VALUE_STATS_COLS")?;
        let mut written_columns = file.names("_WRITE_COLS")?;
        let mut extra_files = file.names("_EXTRA_FILES")?;
        let mut indexes = file.bytes("_EMBEDDED_FILE_INDEX")?;
        let row = |_| {
            let attachments = (
                extra_files.optional().unwrap_or_default(),
                indexes.optional(),
            );
            Ok(Self {
                is_added: kinds.is_added()?,
                attachments_hash: hash_of(attachments),
                manifest: manifest.clone(),
                partition: partitions.next()?,
                bucket: buckets.next()?,
                buckets: totals.next()?,
                name: names.next()?,
                external_path: external.optional(),
                bytes: sizes.next()?,
                rows: rows.count()?,
                retractions: retractions.optional(),
                level: levels.next()?,
                schema_id: schemas.next()?,
                min_key: min_keys.next()?,
                max_key: max_keys.next()?,
                min_sequence: min_sequences.next()?,
                max_sequence: max_sequences.next()?,
                created_millis: created.optional(),
                keys: keys.next()?,
                values: values.next()?,
                value_columns: value_columns.optional().or(written_columns.optional()),
            })
        };
        columns.rows().map(row).collect()
    }
}

impl Record for IndexFile {
    fn read(columns: &Columns, _: &File) -> Parsed<Vec<Self>> {
        const RANGES: &str = "_DELETIONS_VECTORS_RANGES";
        let mut kinds = columns.integers("_KIND")?;
        let mut partitions = columns.bytes("_PARTITION")?;
        let mut buckets = columns.integers("_BUCKET")?;
        let mut names = columns.texts("_FILE_NAME")?;
        let mut external = columns.texts("_EXTERNAL_PATH")?;
        let ranges = columns.0.column_by_name(RANGES);
        let ranges = ranges.map(|it| it.as_list_opt::<i32>().ok_or_else(|| malformed(RANGES)));
        let ranges = ranges.transpose()?;
        let vectors = |list: ArrayRef| -> Parsed<Vec<_>> {
            let fields = Columns::nested(Some(&list), RANGES)?;
            let mut files = fields.texts("f0")?;
            let (mut offsets, mut lengths) = (fields.integers("f1")?, fields.integers("f2")?);
            let vector = |_| Ok((files.next()?, offsets.count()?, lengths.count()?));
            fields.rows().map(vector).collect()
        };
        let row = |row| {
            let is_added = kinds.is_added()?;
            let listed = ranges.filter(|it| is_added && it.is_valid(row));
            Ok(Self {
                partition: partitions.next()?,
                bucket: buckets.next()?,
                name: names.next()?,
                external_path: external.optional(),
                vectors: listed.map_or(Ok(Vec::new()), |it| vectors(it.value(row)))?,
            })
        };
        columns.rows().map(row).collect()
    }
}
