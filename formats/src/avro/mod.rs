//! Avro container files.
//!
//! The blocks are framed here, and `arrow-avro` decodes their records (`records`). Given a whole file,
//! it takes a cut-off block for the end, and never returns from one that holds more records than it says.

mod codec;
mod header;
mod records;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::read_header_info;
use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use trawl_resources::Result;

pub(crate) use self::header::{field_ids, property};
use self::records::Records;
use crate::source::{Source, damaged, decoding};

pub(crate) const MAGIC: &[u8] = b"Obj\x01";
/// Fetched at a time. The header must fit.
const WINDOW_BYTES: u64 = 4 << 20;
const SYNC_BYTES: usize = 16;
/// Two variable-length integers.
const MOST_FRAME_BYTES: u64 = 20;
const MOST_BLOCK_ROWS: u64 = 1 << 24;
/// Blocks are gathered up to this, or [`WINDOW_BYTES`]: some writers give each record its own.
const BATCH_ROWS: u64 = 1024;

/// Those of the file's columns that `wanted` names, or all, as the file types them. Of a record,
/// only the fields that `wanted` names are read.
pub(crate) async fn read(
    source: Source,
    wanted: Option<&Schema>,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let file = &source.file;
    let mut window = source.read(0..file.size().min(WINDOW_BYTES)).await?;
    let header = decoding(file, || read_header_info(&window[..]))?;
    let header_bytes = window.len().min(header.header_len() as usize);
    window.advance(header_bytes);
    let schema = decoding(file, || header.writer_schema())?.json_string;
    let records = decoding(file, || Records::new(schema, wanted))?;
    let blocks = Blocks {
        codec: decoding(file, || header.compression())?,
        at: header_bytes as u64,
        sync: header.sync(),
        source,
        window,
    };
    let next = async |(mut blocks, mut records): (Blocks, Records)| {
        let batch = blocks.next(&mut records).await?;
        if batch.is_none() {
            records.keep_for_next_file();
            return Ok(None);
        }
        Ok(batch.map(|batch| (batch, (blocks, records))))
    };
    Ok(stream::try_unfold((blocks, records), next).boxed())
}

struct Blocks {
    source: Source,
    sync: [u8; SYNC_BYTES],
    codec: Option<CompressionCodec>,
    /// Where the next block starts, and what has been fetched from there on.
    at: u64,
    window: Bytes,
}

impl Blocks {
    async fn next(&mut self, records: &mut Records) -> Result<Option<RecordBatch>> {
        let (mut batch_rows, mut batch_bytes) = (0, 0);
        while self.at < self.source.file.size()
            && (batch_rows == 0 || batch_rows < BATCH_ROWS && batch_bytes < WINDOW_BYTES)
        {
            let (rows, stored) = self.block().await?;
            if rows > 0 {
                let write = |plain: &mut Vec<u8>| codec::decompress(self.codec, &stored, plain);
                batch_bytes += decoding(&self.source.file, || records.add(rows, write))?;
                batch_rows += rows;
            }
        }
        decoding(&self.source.file, || records.take(batch_rows))
    }

    /// The next block's count of records, and their bytes as stored.
    async fn block(&mut self) -> Result<(u64, Bytes)> {
        self.fetch(MOST_FRAME_BYTES).await?;
        let cut_off = |file| damaged(file, "an Avro block is cut off or damaged");
        let mut rest = &self.window[..];
        let rows = take_count(&mut rest).filter(|rows| *rows <= MOST_BLOCK_ROWS);
        let (Some(rows), Some(bytes)) = (rows, take_count(&mut rest)) else {
            return Err(cut_off(&self.source.file));
        };
        let counted = self.window.len() - rest.len();
        let length = (counted + SYNC_BYTES) as u64 + bytes;
        if length > self.source.file.size() - self.at {
            return Err(cut_off(&self.source.file));
        }
        self.fetch(length).await?;
        let block = self.window.split_to(length as usize);
        self.at += length;
        if !block.ends_with(&self.sync) {
            return Err(damaged(&self.source.file, "an Avro block is damaged"));
        }
        Ok((rows, block.slice(counted..block.len() - SYNC_BYTES)))
    }

    /// Makes the window hold `bytes`, or the rest of the file.
    async fn fetch(&mut self, bytes: u64) -> Result<()> {
        let left = self.source.file.size() - self.at;
        if (self.window.len() as u64) < bytes.min(left) {
            self.window = Bytes::new();
            let end = self.at + bytes.max(WINDOW_BYTES).min(left);
            self.window = self.source.read(self.at..end).await?;
        }
        Ok(())
    }
}

/// A zigzag integer that is not negative.
fn take_count(bytes: &mut &[u8]) -> Option<u64> {
    take_varint(bytes)
        .filter(|it| it & 1 == 0)
        .map(|it| it >> 1)
}

/// Seven bits a byte, the least first, as both Avro and Protocol Buffers have it.
pub(crate) fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.try_get_u8().ok()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
