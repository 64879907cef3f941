//! A file format with its options, as `COPY` chooses them.

use std::io::Write;

use flate2::write::GzEncoder;
use parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};
use trawl_resources::{Error, Reservation, Share};

use crate::failure::Result;
use crate::lines::{self, Csv, Syntax};
use crate::parquet::{self as columnar, Groups};
use crate::{Rows, write_arrow};

#[derive(Clone)]
pub enum Layout {
    Parquet { group_rows: Option<usize> },
    Arrow,
    Csv(Csv),
    JsonLines,
    JsonArray,
}

#[derive(Clone)]
pub struct Encoding {
    layout: Layout,
    compression: Compression,
}

/// Writes files in one [`Encoding`], and holds the memory that this takes.
pub struct Encoder {
    encoding: Encoding,
    group_bytes: usize,
    _memory: Reservation,
}

impl Encoding {
    /// `codec` is in lower case. Fails if the layout has no such codec, or the codec no such level.
    pub fn new(layout: Layout, codec: Option<&str>, level: Option<u32>) -> Result<Self, Error> {
        let codecs: &[_] = match layout {
            Layout::Parquet { .. } => &["snappy", "uncompressed", "gzip", "zstd", "brotli", "lz4"],
            Layout::Arrow => &["uncompressed"],
            _ => &["uncompressed", "gzip", "zstd"],
        };
        let codec = match codec {
            None | Some("auto") => codecs[0],
            Some("none") => "uncompressed",
            Some("lz4_raw") => "lz4",
            Some(other) => other,
        };
        if !codecs.contains(&codec) {
            return Err(Error::invalid(format!(
                "COMPRESSION must be one of these for {}: {}",
                layout.name(),
                codecs.join(", ")
            )));
        }
        let levels =
            |most: u32| Error::invalid(format!("COMPRESSION_LEVEL of {codec} must be 1..{most}"));
        let within = |most: u32, default: u32| {
            let level = Some(level.unwrap_or(default)).filter(|it| (1..=most).contains(it));
            level.ok_or_else(|| levels(most))
        };
        let compression = match codec {
            "gzip" => GzipLevel::try_new(within(9, 6)?).map(Compression::GZIP),
            "zstd" => ZstdLevel::try_new(within(22, 3)? as i32).map(Compression::ZSTD),
            "brotli" => BrotliLevel::try_new(within(11, 4)?).map(Compression::BROTLI),
            _ if level.is_some() => {
                return Err(Error::invalid(
                    "COMPRESSION_LEVEL needs a COMPRESSION that has levels, such as zstd",
                ));
            }
            "snappy" => Ok(Compression::SNAPPY),
            "lz4" => Ok(Compression::LZ4_RAW),
            _ => Ok(Compression::UNCOMPRESSED),
        };
        let compression = compression.map_err(|error| Error::bug(error.to_string()))?;
        Ok(Self {
            layout,
            compression,
        })
    }

    /// What its files' names end in, such as `.csv.gz`.
    pub fn extension(&self) -> String {
        let packing = match (&self.layout, self.compression) {
            (Layout::Parquet { .. }, _) => "",
            (_, Compression::GZIP(_)) => ".gz",
            (_, Compression::ZSTD(_)) => ".zst",
            _ => "",
        };
        format!(".{}{packing}", self.layout.name())
    }

    /// For writing up to `files` at once. Call it before the query starts, so that a sort spills
    /// rather than take this memory.
    pub fn encoder(&self, memory: &Share, files: usize) -> Result<Encoder, Error> {
        let (group_bytes, reserved) = match self.layout {
            Layout::Parquet { .. } => columnar::reserve(memory, files)?,
            _ => (0, memory.empty()),
        };
        Ok(Encoder {
            encoding: self.clone(),
            group_bytes,
            _memory: reserved,
        })
    }
}

impl Layout {
    fn name(&self) -> &'static str {
        match self {
            Self::Parquet { .. } => "parquet",
            Self::Arrow => "arrow",
            Self::Csv(_) => "csv",
            Self::JsonLines | Self::JsonArray => "json",
        }
    }
}

impl Encoder {
    /// `file` may block. A failed query leaves it unfinished.
    pub async fn write(&self, rows: Rows, file: impl Write + Send + 'static) -> Result<()> {
        let compression = self.encoding.compression;
        let syntax = match &self.encoding.layout {
            Layout::Parquet { group_rows } => {
                let groups = Groups {
                    rows: group_rows.unwrap_or(columnar::GROUP_ROWS),
                    bytes: self.group_bytes,
                    compression,
                };
                return columnar::write(rows, groups, file).await;
            }
            Layout::Arrow => return write_arrow(rows, file).await,
            Layout::Csv(csv) => Syntax::Delimited(csv.clone()),
            Layout::JsonLines => Syntax::JsonLines,
            Layout::JsonArray => Syntax::JsonArray,
        };
        lines::write(rows, syntax, compression, file).await
    }
}

/// Text as a gzip member or a zstd frame. A file is any number of those, so each can have a thread.
pub(crate) fn pack(text: Vec<u8>, compression: Compression) -> Result<Vec<u8>> {
    Ok(match compression {
        Compression::GZIP(level) => {
            let level = flate2::Compression::new(level.compression_level());
            let mut member = GzEncoder::new(Vec::with_capacity(text.len() / 4), level);
            member.write_all(&text)?;
            member.finish()?
        }
        Compression::ZSTD(level) => zstd::bulk::compress(&text, level.compression_level())?,
        _ => text,
    })
}
