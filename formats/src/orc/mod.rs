//! ORC files, a stripe at a time, fetching only the streams of the wanted columns.

mod checks;

use std::cell::RefCell;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use orc_rust::array_decoder::NaiveStripeDecoder;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::{FileMetadata, read_metadata};
use orc_rust::schema::{DataType as OrcType, NamedColumn, RootDataType};
use orc_rust::stripe::Stripe;
use orc_rust::{ArrowSchemaOptions, TimestampPrecision};
use trawl_resources::Result;
use trawl_scanner::format::{list_of, map_of, with_id};

use self::checks::Tail;
use crate::source::{Source, damaged, decoding};

pub(crate) const MAGIC: &[u8] = b"ORC";
/// Most footers fit. It must be no less than the library's own first read.
const TAIL_BYTES: u64 = 64 << 10;

/// Those of the file's columns that `wanted` names, or all, as the file types them. Timestamps are in
/// microseconds, which reach further, unless `wanted` has nanoseconds in that column.
pub(crate) async fn read(
    source: Source,
    wanted: Option<&Schema>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let (metadata, _) = footer(&source).await?;
    let all = metadata.root_data_type();
    let mask = wanted.map_or(ProjectionMask::all(), |wanted| {
        let names: Vec<_> = wanted.fields().iter().map(|it| it.name()).collect();
        ProjectionMask::named_roots(all, &names)
    });
    let columns = all.project(&mask);
    let field = |column: &NamedColumn| {
        let asked = wanted.and_then(|wanted| wanted.field_with_name(column.name()).ok());
        let precision = match asked.is_some_and(|field| has_nanoseconds(field.data_type())) {
            true => TimestampPrecision::Nanosecond,
            false => TimestampPrecision::Microsecond,
        };
        let options = ArrowSchemaOptions::new().with_timestamp_precision(precision);
        let data_type = column.data_type().to_arrow_data_type_with_options(options);
        Field::new(column.name(), data_type, true)
    };
    let fields: Vec<_> = columns.children().iter().map(field).collect();
    let stripes = stream::iter(0..metadata.stripe_metadatas().len());
    let file = Arc::new(OrcFile {
        schema: Arc::new(Schema::new(fields)),
        source,
        metadata,
        columns,
    });
    let batches = stripes.then(move |stripe| file.clone().stripe(stripe));
    Ok(batches.try_flatten().boxed())
}

/// The file's columns, nested as they are read, with Iceberg's field ids. No flat field has a type.
pub(crate) async fn field_ids(source: &Source) -> Result<Fields> {
    fn fields(columns: &[NamedColumn], ids: &[Option<i32>]) -> Fields {
        let field = |column: &NamedColumn| {
            let id = ids.get(column.data_type().column_index()).copied();
            let field = Field::new(column.name(), nesting(column.data_type(), ids), true);
            with_id(field, id.flatten())
        };
        columns.iter().map(field).collect()
    }
    fn nesting(stored: &OrcType, ids: &[Option<i32>]) -> DataType {
        match stored {
            OrcType::Struct { children, .. } => DataType::Struct(fields(children, ids)),
            OrcType::List { child, .. } => list_of(nesting(child, ids)),
            OrcType::Map { key, value, .. } => map_of(nesting(key, ids), nesting(value, ids)),
            _ => DataType::Null,
        }
    }
    let (metadata, ids) = footer(source).await?;
    Ok(fields(metadata.root_data_type().children(), &ids))
}

fn has_nanoseconds(data_type: &DataType) -> bool {
    match data_type {
        DataType::Timestamp(unit, _) => *unit == TimeUnit::Nanosecond,
        DataType::List(inner) | DataType::Map(inner, _) => has_nanoseconds(inner.data_type()),
        DataType::Struct(fields) => fields.iter().any(|it| has_nanoseconds(it.data_type())),
        _ => false,
    }
}

/// With each type's Iceberg field id.
async fn footer(source: &Source) -> Result<(FileMetadata, Vec<Option<i32>>)> {
    let (file, size) = (&source.file, source.file.size());
    let unsound = || damaged(file, "its ORC footer is cut off or damaged");
    let mut bytes = source.read(size.saturating_sub(TAIL_BYTES)..size).await?;
    let tail = Tail::parse(&bytes).ok_or_else(unsound)?;
    if tail.bytes > bytes.len() as u64 {
        let start = size.checked_sub(tail.bytes).ok_or_else(unsound)?;
        bytes = source.read(start..size).await?;
    }
    let ids = decoding(file, || {
        tail.check_types(&bytes).ok_or("its ORC types are damaged")
    })?;
    let parts = vec![(size - bytes.len() as u64, bytes)];
    let metadata = decoding(file, || read_metadata(&mut Fetched::new(size, parts)))?;
    Ok((metadata, ids))
}

struct OrcFile {
    source: Source,
    metadata: FileMetadata,
    columns: RootDataType,
    schema: SchemaRef,
}

impl OrcFile {
    async fn stripe(self: Arc<Self>, at: usize) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (Source { io, file, .. }, info) = (&self.source, &self.metadata.stripe_metadatas()[at]);
        let start = [info.offset(), info.index_length(), info.data_length()];
        let start = start.into_iter().fold(0, u64::saturating_add);
        let footer = start..start.saturating_add(info.footer_length());
        let parts = vec![(start, self.source.read(footer).await?)];
        let mut fetched = Fetched::new(file.size(), parts);
        let open = |fetched: &mut Fetched| {
            decoding(file, || {
                Stripe::new(fetched, &self.metadata, &self.columns, info)
            })
        };
        // The first pass only learns which streams to fetch.
        open(&mut fetched)?;
        let missing = fetched.missing.take();
        let streams = self.source.read_ranges(&missing).await?;
        (fetched.parts).extend(missing.iter().map(|range| range.start).zip(streams));
        let stripe = open(&mut fetched)?;
        let limit_bytes = io.memory().limit_bytes();
        decoding(file, || checks::check_lengths(&stripe, limit_bytes))?;
        let (schema, rows) = (self.schema.clone(), io.options().batch_size());
        let mut decoder = decoding(file, || NaiveStripeDecoder::new(stripe, schema, rows))?;
        let file = file.clone();
        let next = move || decoding(&file, || decoder.next().transpose()).transpose();
        Ok(stream::iter(std::iter::from_fn(next)).boxed())
    }
}

/// Parts of a file by their offsets. Anything else reads as empty, and is noted.
struct Fetched {
    size: u64,
    parts: Vec<(u64, Bytes)>,
    missing: RefCell<Vec<Range<u64>>>,
}

impl Fetched {
    fn new(size: u64, parts: Vec<(u64, Bytes)>) -> Self {
        let missing = RefCell::default();
        Self {
            size,
            parts,
            missing,
        }
    }
}

impl ChunkReader for Fetched {
    type T = io::Empty;

    fn len(&self) -> u64 {
        self.size
    }

    fn get_read(&self, _offset: u64) -> io::Result<Self::T> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn get_bytes(&self, offset: u64, length: u64) -> io::Result<Bytes> {
        let end = offset.saturating_add(length);
        let found = self.parts.iter().find_map(|(start, part)| {
            let range = offset.checked_sub(*start)? as usize..(end - start) as usize;
            (range.end <= part.len()).then(|| part.slice(range))
        });
        if found.is_none() && length > 0 {
            self.missing.borrow_mut().push(offset..end);
        }
        Ok(found.unwrap_or_default())
    }
}
