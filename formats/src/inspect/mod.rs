//! The table functions that tell about files instead of reading their rows. Each is a [`Format`] that
//! no path is detected as.

mod chunks;
mod elements;
mod values;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::concat_batches;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::file::metadata::ParquetMetaData;
use serde_json::value::RawValue;
use trawl_resources::{Error, Result};
use trawl_scanner::File;
use trawl_scanner::format::{Format, OwnSplits, RelationIo, Table};
use trawl_scanner::storage::Listing;

use crate::listed::{Columns, Listed, batch_of, texts};

const FOOTERS_IN_FLIGHT: usize = 32;

#[derive(Clone, Copy)]
pub(crate) enum Inspector {
    ListFiles,
    Glob,
    ParquetMetadata,
    ParquetSchema,
}

#[async_trait]
impl Format for Inspector {
    fn name(&self) -> &'static str {
        match self {
            Self::ListFiles => "list_files",
            Self::Glob => "glob",
            Self::ParquetMetadata => "parquet_metadata",
            Self::ParquetSchema => "parquet_schema",
        }
    }

    fn arguments(&self) -> &'static [&'static str] {
        &[]
    }

    fn detects(&self, _: &Listing, _: Option<&File>) -> bool {
        false
    }

    async fn open(
        &self,
        io: &RelationIo,
        paths: &[String],
        _: &[(String, String)],
    ) -> Result<Box<dyn Table>> {
        let mut files = Vec::new();
        for path in paths {
            files.extend(self.files(io, path).await?);
        }
        let names = || texts(files.iter().map(|file| Some(file.name())));
        let batch = match self {
            Self::Glob => batch_of(vec![("file", names())])?,
            Self::ListFiles => {
                let sizes = files.iter().map(|file| file.size().try_into().ok());
                let times: TimestampMicrosecondArray =
                    files.iter().map(File::modified_micros).collect();
                batch_of(vec![
                    ("path", names()),
                    ("size", numbers(sizes)),
                    ("modified", Arc::new(times.with_timezone("UTC"))),
                ])?
            }
            Self::ParquetMetadata => of_footers(io, files, chunks::columns).await?,
            Self::ParquetSchema => of_footers(io, files, elements::columns).await?,
        };
        Ok(Box::new(Listed::new(batch)))
    }

    fn decode(&self, encoded: &RawValue) -> Result<Arc<dyn OwnSplits>> {
        Ok(Arc::new(Listed::decode(encoded)?))
    }
}

impl Inspector {
    async fn files(self, io: &RelationIo, path: &str) -> Result<Vec<File>> {
        match self {
            Self::ListFiles => io.reader().matching(path, false).await,
            Self::Glob => io.reader().matching(path, true).await,
            _ => (io.reader().listing(path).await?.files(None).try_collect()).await,
        }
    }
}

async fn of_footers(
    io: &RelationIo,
    files: Vec<File>,
    describe: fn(&str, &ParquetMetaData) -> Columns,
) -> Result<RecordBatch> {
    let read = |file: File| async move {
        let describe = |footer: &ParquetMetaData| describe(file.name(), footer);
        batch_of(io.with_footer(&file, describe).await?)
    };
    let mut described = stream::iter(files)
        .map(read)
        .buffered(FOOTERS_IN_FLIGHT)
        .boxed();
    let (mut batches, mut memory) = (Vec::new(), io.memory().empty());
    while let Some(batch) = described.try_next().await? {
        // Twice, since they are then copied into one.
        memory.try_grow(2 * batch.get_array_memory_size() as u64)?;
        batches.push(batch);
    }
    let first = batches.first();
    let first = first.ok_or_else(|| Error::invalid("the path holds no file with any bytes"))?;
    concat_batches(first.schema_ref(), &batches).map_err(|error| Error::bug(error.to_string()))
}

fn numbers(values: impl Iterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(values.collect::<Int64Array>())
}
