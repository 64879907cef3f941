//! A table's metadata as tables, under the names of Paimon's own columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, TimestampMillisecondArray};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use trawl_options::{HIDDEN, redact_url};
use trawl_resources::{Error, Result};
use trawl_scanner::format::RelationIo;

use super::data_file::extension;
use super::manifest::{Entry, Manifests, surviving};
use super::paths::Paths;
use super::state::{Snapshot, State};
use super::types::Column;
use super::{bad_values, binary_row};
use crate::listed::{Columns, Listed, batch_of, texts};

pub(super) async fn open(io: &RelationIo, state: &State, name: &str) -> Result<Listed> {
    let columns = match name.to_ascii_lowercase().as_str() {
        "snapshots" => snapshots(&state.branch.all_snapshots(io).await?),
        "files" => files(io, state).await?,
        "options" => {
            let options = &state.schema.options;
            let values = options
                .iter()
                .map(|(key, value)| Some(shown_option(key, value)));
            vec![
                ("key", texts(options.keys().map(Some))),
                ("value", texts(values)),
            ]
        }
        _ => {
            return Err(Error::invalid(format!(
                "Paimon's system table '{name}' is not supported; there are snapshots, files and options"
            )));
        }
    };
    batch_of(columns).map(Listed::new)
}

/// Writers store whatever they were given, their credentials too.
fn shown_option(key: &str, value: &str) -> String {
    const SECRETS: [&str; 7] = [
        "secret",
        "password",
        "token",
        "credential",
        "accesskey",
        "accountkey",
        "apikey",
    ];
    let letters = key.to_ascii_lowercase().replace(['.', '-', '_'], "");
    match SECRETS.iter().any(|word| letters.contains(word)) {
        true => HIDDEN.into(),
        false => redact_url(value),
    }
}

fn snapshots(all: &[Arc<Snapshot>]) -> Columns {
    let number = |of: fn(&Snapshot) -> Option<i64>| -> ArrayRef {
        Arc::new(all.iter().map(|it| of(it)).collect::<Int64Array>())
    };
    let text = |of: fn(&Snapshot) -> Option<&String>| texts(all.iter().map(|it| of(it)));
    let times = TimestampMillisecondArray::from_iter_values(all.iter().map(|it| it.time_millis));
    vec![
        ("snapshot_id", number(|it| Some(it.id))),
        ("schema_id", number(|it| Some(it.schema_id))),
        ("commit_user", text(|it| it.commit_user.as_ref())),
        ("commit_identifier", number(|it| it.commit_identifier)),
        ("commit_kind", text(|it| it.commit_kind.as_ref())),
        ("commit_time", Arc::new(times.with_timezone("UTC"))),
        (
            "base_manifest_list",
            text(|it| Some(&it.base_manifest_list)),
        ),
        (
            "delta_manifest_list",
            text(|it| Some(&it.delta_manifest_list)),
        ),
        (
            "changelog_manifest_list",
            text(|it| it.changelog_manifest_list.as_ref()),
        ),
        ("total_record_count", number(|it| it.total_record_count)),
        ("delta_record_count", number(|it| it.delta_record_count)),
        (
            "changelog_record_count",
            number(|it| it.changelog_record_count),
        ),
        ("watermark", number(|it| it.watermark)),
    ]
}

async fn files(io: &RelationIo, state: &State) -> Result<Columns> {
    let manifests = Manifests::new(io, &state.root);
    let lists = match &state.snapshot {
        Some(snapshot) => manifests.lists(snapshot).await?,
        None => Vec::new(),
    };
    let listed: Vec<_> = lists.iter().flat_map(|list| &list.rows).collect();
    let entries = manifests.entries(&listed).await?;
    let all = surviving(&entries);
    let number = |of: fn(&Entry) -> Option<i64>| -> ArrayRef {
        Arc::new(all.iter().map(|it| of(it)).collect::<Int64Array>())
    };
    let (partition, keys) = (state.schema.partition()?, state.schema.keys()?);
    let partitions = shown(&all, |it| &it.partition, &partition, ['{', '}'])?;
    let key = |row| match keys.is_empty() {
        true => Ok(texts(all.iter().map(|_| None::<&str>))),
        false => shown(&all, row, &keys, ['[', ']']),
    };
    let (min_keys, max_keys) = (key(|it| &it.min_key)?, key(|it| &it.max_key)?);
    let named: Vec<_> = all.iter().map(|it| it.named()).collect();
    let paths = Paths::new(state)?.locate(io, &named).await?;
    let created: TimestampMillisecondArray = all.iter().map(|it| it.created_millis).collect();
    Ok(vec![
        ("partition", partitions),
        ("bucket", number(|it| Some(it.bucket))),
        (
            "file_path",
            texts(paths.iter().map(|path| Some(redact_url(path)))),
        ),
        (
            "file_format",
            texts(all.iter().map(|it| Some(extension(&it.name)))),
        ),
        ("schema_id", number(|it| Some(it.schema_id))),
        ("level", number(|it| Some(it.level))),
        ("record_count", number(|it| it.rows.try_into().ok())),
        ("file_size_in_bytes", number(|it| Some(it.bytes))),
        ("min_key", min_keys),
        ("max_key", max_keys),
        ("min_sequence_number", number(|it| Some(it.min_sequence))),
        ("max_sequence_number", number(|it| Some(it.max_sequence))),
        ("creation_time", Arc::new(created)),
        ("deleteRowCount", number(|it| it.retractions)),
    ])
}

/// A binary row of each file as text, between `brackets`.
fn shown(
    files: &[&Entry],
    row: fn(&Entry) -> &[u8],
    columns: &[Column],
    [open, close]: [char; 2],
) -> Result<ArrayRef> {
    let values = binary_row::of_entries(files, row, columns)?;
    let options = FormatOptions::new().with_null("null");
    let formatters = values
        .columns()
        .iter()
        .map(|it| ArrayFormatter::try_new(it, &options));
    let formatters: Vec<_> = formatters.collect::<Result<_, _>>().map_err(bad_values)?;
    let line = |row| {
        let values: Vec<_> = formatters
            .iter()
            .map(|it| it.value(row).to_string())
            .collect();
        Some(format!("{open}{}{close}", values.join(", ")))
    };
    Ok(texts((0..files.len()).map(line)))
}
