//! Apache TsFile files. `trawl_tsfile` parses them; here they become one table.
//!
//! | Module | Job |
//! |---|---|
//! | `files` | finds the files, orders them by age, and reads their indexes |
//! | `columns` | chooses the table, and unites its columns |
//! | `plan` | prunes devices and chunks, and packs the rest into splits |
//! | `splits` | fetches a split's chunks, and sends splits to other processes |
//! | `device`, `merge` | decode a device's pages in the order of time, and let the newest value win |
//! | `arrays`, `pieces` | make Arrow arrays, and hand them to the scan |

mod arrays;
mod columns;
mod device;
mod files;
mod merge;
mod pieces;
mod plan;
mod splits;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{SchemaRef, TimeUnit};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::value::RawValue;
use trawl_resources::{Error, Reservation, Result};
use trawl_scanner::format::{Contents, Format, OwnSplits, Predicate, RelationIo, Table};
use trawl_scanner::storage::{File, Listing};
use trawl_tsfile::Index;

use self::plan::Plan;
use self::splits::Splits;
use crate::source::leaf;

const TABLE_NAME: &str = "table_name";
const TIME_PRECISION: &str = "time_precision";

pub(crate) struct TsFile;

#[async_trait]
impl Format for TsFile {
    fn name(&self) -> &'static str {
        "tsfile"
    }

    fn arguments(&self) -> &'static [&'static str] {
        &[TABLE_NAME, TIME_PRECISION]
    }

    fn detects(&self, _: &Listing, first: Option<&File>) -> bool {
        let ending = first.and_then(|file| leaf(file).rsplit_once(files::EXTENSION));
        ending.is_some_and(|(_, companion)| {
            let companions = [".resource", ".mods", ".compaction.mods", ".meta"];
            companion.is_empty() || companions.iter().any(|it| companion.starts_with(it))
        })
    }

    async fn open(
        &self,
        io: &RelationIo,
        paths: &[String],
        arguments: &[(String, String)],
    ) -> Result<Box<dyn Table>> {
        let argument = |name| {
            arguments
                .iter()
                .find(|(key, _)| key == name)
                .map(|(_, value)| &**value)
        };
        let precision = argument(TIME_PRECISION).map(precision).transpose()?;
        let files = files::oldest_first(io.reader(), paths).await?;
        let reads: Vec<_> = files
            .iter()
            .map(|file| files::index(io.clone(), file.clone()))
            .collect();
        let reads = stream::iter(reads).buffered(io.options().manifest_parallelism());
        let (indexes, reserved): (Vec<_>, Vec<_>) = reads.try_collect().await?;
        let name = columns::choose(&indexes, argument(TABLE_NAME))?;
        let tables = tables(&indexes, &name).map(|(file, table)| (&files[file], table));
        let (schema, tag_count) = columns::unite(tables, precision)?;
        let tags = schema.fields()[1..=tag_count].iter();
        Ok(Box::new(Opened {
            tags: tags.map(|tag| tag.name().clone()).collect(),
            schema: Arc::new(schema),
            reserved: Arc::new(reserved),
            name,
            files,
            indexes,
        }))
    }

    fn decode(&self, encoded: &RawValue) -> Result<Arc<dyn OwnSplits>> {
        Ok(Arc::new(Splits::decode(encoded)?))
    }
}

fn precision(argument: &str) -> Result<TimeUnit> {
    match &*argument.to_lowercase() {
        "ms" => Ok(TimeUnit::Millisecond),
        "us" => Ok(TimeUnit::Microsecond),
        "ns" => Ok(TimeUnit::Nanosecond),
        _ => Err(Error::invalid(format!(
            "{TIME_PRECISION} must be 'ms', 'us' or 'ns'"
        ))),
    }
}

/// The table `name` in each file that has it, after the file's place.
fn tables<'a>(
    indexes: &'a [Arc<Index>],
    name: &'a str,
) -> impl Iterator<Item = (usize, &'a trawl_tsfile::Table)> {
    let indexes = indexes.iter().enumerate();
    let all = indexes.flat_map(|(file, index)| index.tables.iter().map(move |table| (file, table)));
    all.filter(move |(_, table)| table.name == name)
}

struct Opened {
    name: String,
    schema: SchemaRef,
    tags: Vec<String>,
    /// The oldest first.
    files: Vec<File>,
    indexes: Vec<Arc<Index>>,
    reserved: Arc<Vec<Reservation>>,
}

#[async_trait]
impl Table for Opened {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    async fn contents(&self, io: &RelationIo, predicate: &Predicate) -> Result<Contents> {
        let devices: Vec<_> = tables(&self.indexes, &self.name)
            .flat_map(|(file, table)| table.devices.iter().map(move |device| (file, device)))
            .collect();
        let plan = Plan::new(
            &devices,
            (&self.tags, self.schema.field(0).data_type()),
            predicate,
        );
        let groups = plan.splits.iter().flatten().flat_map(|part| &part.groups);
        let used: BTreeSet<_> = groups.map(|(file, _)| *file).collect();
        let mut splits = Splits {
            files: self.files.clone(),
            tags: self.tags.clone(),
            splits: plan.splits,
            exact_rows: None,
            _reserved: self.reserved.clone(),
        };
        splits.exact_rows = (io.shortcuts() && !plan.has_overlap).then(|| splits.stored_rows());
        Ok(Contents {
            own: Some(Arc::new(splits)),
            own_files: used.iter().map(|file| self.files[*file].clone()).collect(),
            ..Contents::default()
        })
    }
}
