//! Avro container files, a block at a time.
//!
//! The blocks are framed here, and `arrow-avro` decodes one in each call. Given a whole file, it takes
//! a cut-off block for the end, and never returns from one that holds more records than it says.

use std::io::Read;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow_avro::reader::{ReaderBuilder, read_header_info};
use bytes::{Buf, Bytes};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use trawl_resources::Result;

use crate::source::{Source, damaged, decoding};

pub(crate) const MAGIC: &[u8] = b"Obj\x01";
/// Fetched at a time. The header must fit.
const WINDOW_BYTES: u64 = 4 << 20;
const SYNC_BYTES: usize = 16;
/// Two variable-length integers.
const MOST_FRAME_BYTES: u64 = 20;
const MOST_BLOCK_ROWS: u64 = 1 << 24;

/// Those of the file's columns that `wanted` names, or all, as the file types them.
///
/// A caller that will not check the number of rows says `recount`, and each block is decoded twice.
pub(crate) async fn read(
    source: Source,
    wanted: Option<&Schema>,
    recount: bool,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let mut window = source.read(0..source.file.size().min(WINDOW_BYTES)).await?;
    let info = decoding(&source.file, || read_header_info(&window[..]))?;
    let header = window.split_to(window.len().min(info.header_len() as usize));
    let header = Bytes::copy_from_slice(&header);
    let projection = wanted.map(|wanted| -> Result<Vec<usize>> {
        let all = decoding(&source.file, || ReaderBuilder::new().build(&header[..]))?.schema();
        let is_wanted = |at: &usize| wanted.column_with_name(all.field(*at).name()).is_some();
        Ok((0..all.fields().len()).filter(is_wanted).collect())
    });
    let blocks = Blocks {
        projection: projection.transpose()?,
        at: header.len() as u64,
        sync: info.sync(),
        source,
        header,
        window,
        recount,
    };
    let next = async |mut blocks: Blocks| Ok(blocks.next().await?.map(|batch| (batch, blocks)));
    Ok(stream::try_unfold(blocks, next).boxed())
}

struct Blocks {
    source: Source,
    header: Bytes,
    sync: [u8; SYNC_BYTES],
    projection: Option<Vec<usize>>,
    recount: bool,
    /// Where the next block starts, and what has been fetched from there on.
    at: u64,
    window: Bytes,
}

impl Blocks {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.at < self.source.file.size() {
            self.fetch(MOST_FRAME_BYTES).await?;
            let cut_off = |file| damaged(file, "an Avro block is cut off or damaged");
            let mut rest = &self.window[..];
            let rows = take_count(&mut rest).filter(|rows| *rows <= MOST_BLOCK_ROWS);
            let counted = self.window.len() - rest.len();
            let (Some(rows), Some(bytes)) = (rows, take_count(&mut rest)) else {
                return Err(cut_off(&self.source.file));
            };
            let length = (self.window.len() - rest.len() + SYNC_BYTES) as u64 + bytes;
            if length > self.source.file.size() - self.at {
                return Err(cut_off(&self.source.file));
            }
            self.fetch(length).await?;
            let block = self.window.split_to(length as usize).slice(counted..);
            self.at += length;
            let file = &self.source.file;
            let has_more = || decoding(file, || self.decode(rows + 1, &block)).is_ok();
            if !block.ends_with(&self.sync) || (self.recount && has_more()) {
                return Err(damaged(file, "an Avro block is damaged"));
            }
            if rows > 0 {
                return decoding(file, || self.decode(rows, &block)).map(Some);
            }
        }
        Ok(None)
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

    /// `block` lacks its count of rows.
    fn decode(&self, rows: u64, block: &[u8]) -> Result<RecordBatch, ArrowError> {
        let mut builder = ReaderBuilder::new().with_batch_size(rows as usize);
        if let Some(projection) = &self.projection {
            builder = builder.with_projection(projection.clone());
        }
        let count = [0, 7, 14, 21].map(|shift| ((rows << 1 >> shift) & 0x7f) as u8 | 0x80);
        let count = Read::chain(&count[..], &[0][..]);
        let file = Read::chain(&self.header[..], count).chain(block);
        let batch = builder.build(file)?.next().transpose()?;
        (batch.filter(|batch| batch.num_rows() as u64 == rows))
            .ok_or_else(|| ArrowError::AvroError("a block has too few records".into()))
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
