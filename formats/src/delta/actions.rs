//! What a reader needs of one file of the log, and how JSON spells it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::paths::from_uri;

/// What a parsed action takes besides its text.
const ACTION_BYTES: usize = 512;

pub(super) type Texts = BTreeMap<String, Option<String>>;

#[derive(Default)]
pub(super) struct Actions {
    pub protocol: Option<Protocol>,
    pub metadata: Option<Metadata>,
    pub added: Vec<DataFile>,
    pub removed: Vec<DataFile>,
    pub sidecars: Vec<Sidecar>,
    pub in_commit_millis: Option<i64>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    pub min_reader_version: u32,
    pub reader_features: Option<Vec<String>>,
    pub writer_features: Option<Vec<String>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    pub format: FileFormat,
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    pub configuration: Option<Texts>,
}

#[derive(Clone, Deserialize)]
pub(super) struct FileFormat {
    pub provider: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DataFile {
    #[serde(deserialize_with = "from_uri")]
    pub path: String,
    pub partition_values: Option<Texts>,
    pub size: Option<u64>,
    /// JSON, which is parsed only if a statement needs it.
    pub stats: Option<String>,
    pub deletion_vector: Option<Box<DeletionVector>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DeletionVector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    pub offset: Option<u32>,
    pub size_in_bytes: u32,
    pub cardinality: usize,
}

#[derive(Deserialize)]
pub(super) struct Sidecar {
    #[serde(deserialize_with = "from_uri")]
    pub path: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CommitInfo {
    in_commit_timestamp: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    add: Option<DataFile>,
    remove: Option<DataFile>,
    meta_data: Option<Box<Metadata>>,
    protocol: Option<Box<Protocol>>,
    sidecar: Option<Sidecar>,
    commit_info: Option<CommitInfo>,
}

impl Actions {
    /// Takes in the actions of `json`, one a line.
    pub fn extend_from_json(&mut self, json: &[u8]) -> serde_json::Result<()> {
        for line in serde_json::Deserializer::from_slice(json).into_iter() {
            let line: Line = line?;
            self.added.extend(line.add);
            self.removed.extend(line.remove);
            self.sidecars.extend(line.sidecar);
            if let Some(metadata) = line.meta_data {
                self.metadata = Some(*metadata);
            }
            if let Some(protocol) = line.protocol {
                self.protocol = Some(*protocol);
            }
            if let Some(info) = line.commit_info {
                self.in_commit_millis = info.in_commit_timestamp;
            }
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> u64 {
        let files = self.added.iter().chain(&self.removed);
        let schema_bytes = (self.metadata.as_ref()).map_or(0, |it| it.schema_string.len());
        files.map(DataFile::memory_bytes).sum::<u64>() + (ACTION_BYTES + schema_bytes) as u64
    }
}

impl Metadata {
    pub fn property(&self, key: &str) -> Option<&str> {
        self.configuration.as_ref()?.get(key)?.as_deref()
    }
}

impl DataFile {
    /// With the path, it tells the file from its other versions.
    pub fn vector_id(&self) -> Option<(&str, &str, Option<u32>)> {
        let it = self.deletion_vector.as_ref()?;
        Some((&it.storage_type, &it.path_or_inline_dv, it.offset))
    }

    pub fn memory_bytes(&self) -> u64 {
        let values = self.partition_values.iter().flatten();
        let values = values.map(|(key, value)| key.len() + value.as_ref().map_or(0, String::len));
        let stats = self.stats.as_ref().map_or(0, String::len);
        let vector = self.vector_id().map_or(0, |(_, text, _)| text.len());
        (ACTION_BYTES + self.path.len() + values.sum::<usize>() + stats + vector) as u64
    }
}
