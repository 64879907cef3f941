//! What a table demands of those who read it.

use trawl_resources::{Error, Result};

use super::actions::Protocol;

const NEWEST_VERSION: u32 = 3;
const COLUMN_MAPPING: &str = "columnMapping";
const FEATURES: &[&str] = &[
    COLUMN_MAPPING,
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
];

impl Protocol {
    pub fn check(&self) -> Result<()> {
        let version = self.min_reader_version;
        if version > NEWEST_VERSION {
            return Err(Error::invalid(format!(
                "it needs reader version {version}, and the newest that is supported is {NEWEST_VERSION}"
            )));
        }
        let features = self.reader_features.iter().flatten().map(String::as_str);
        let unknown: Vec<_> = features.filter(|it| !FEATURES.contains(it)).collect();
        match unknown.is_empty() {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "it needs a reader feature that is not supported: {}",
                unknown.join(", ")
            ))),
        }
    }

    pub fn may_map_columns(&self) -> bool {
        let mut features = self.reader_features.iter().flatten();
        self.min_reader_version == 2 || features.any(|it| it == COLUMN_MAPPING)
    }

    pub fn times_commits(&self) -> bool {
        let mut features = self.writer_features.iter().flatten();
        features.any(|it| it == "inCommitTimestamp")
    }
}
