//! Stored options that change what a read returns, and that are not honoured.

use trawl_resources::Result;

use super::schema::Schema;

/// Refused whatever their value.
const REFUSED: &[&str] = &[
    "incremental-between",
    "incremental-between-timestamp",
    "incremental-to-auto-tag",
    "parquet.variant.shreddingSchema",
    "scan.bucket",
    "scan.creation-time-millis",
    "scan.file-creation-time-millis",
    "scan.snapshot-id",
    "scan.tag-name",
    "scan.timestamp",
    "scan.timestamp-millis",
    "scan.version",
    "scan.watermark",
    "variant.shreddingSchema",
];

/// Refused unless they have one of these values.
const LIMITED: &[(&str, &[&str])] = &[
    ("batch-scan-mode", &["none"]),
    ("chain-table.enabled", &["false"]),
    ("data-evolution.enabled", &["false"]),
    ("log.scan", LATEST),
    ("scan.mode", LATEST),
    ("type", &["table", "materialized-table"]),
    ("variant.inferShreddingSchema", &["false"]),
];
const LATEST: &[&str] = &["default", "full", "latest", "latest-full"];

/// Refused unless they name the branch that is read.
const BRANCHES: &[&str] = &["branch", "scan.fallback-branch", "scan.primary-branch"];

/// Row filters and masks are kept by a catalog server, and statistics would show what they hide.
pub(super) fn check_access(schema: &Schema) -> Result<()> {
    schema.choice("query-auth.enabled", &[("false", ())])
}

pub(super) fn check_options(schema: &Schema, branch: &str) -> Result<()> {
    let is_refused = |key: &str, value: &str| {
        let is_among = |values: &[&str]| values.iter().any(|it| it.eq_ignore_ascii_case(value));
        let of_field = |suffix| key.starts_with("fields.") && key.ends_with(suffix);
        REFUSED.contains(&key)
            || (LIMITED.iter()).any(|(limited, values)| *limited == key && !is_among(values))
            || (BRANCHES.contains(&key) && !value.is_empty() && value != branch)
            || of_field(".default-value")
            || (of_field(".map.storage-layout") && !is_among(&["default"]))
    };
    let mut options = schema.options.iter();
    let refused = options.find(|(key, value)| is_refused(key, value.trim()));
    refused.map_or(Ok(()), |(key, _)| Err(schema.unsupported(key)))
}
