//! The two ends of a file: its version, its tables' columns and the roots of its index.

use std::collections::HashMap;
use std::sync::Arc;

use crate::cursor::{Cursor, text};
use crate::error::{Error, Result, ensure};
use crate::statistics::DataType;

const MAGIC: &[u8] = b"TsFile";
/// The magic and the version.
pub const HEAD_BYTES: u64 = 7;
/// The footer's length and the magic.
const TRAILER_BYTES: usize = 10;

/// What has been read of a file.
#[derive(Clone, Copy)]
pub struct Ends<'a> {
    /// The first [`HEAD_BYTES`], or all of a shorter file.
    pub head: &'a [u8],
    /// The last bytes: ten or more, or all of a shorter file.
    pub tail: &'a [u8],
    pub file_bytes: u64,
}

pub(crate) struct Footer<'a> {
    pub version: u8,
    /// For each table, or each first three levels of a tree, the root of its devices.
    pub roots: Vec<(&'a str, Node<'a>)>,
    pub schemas: HashMap<&'a str, Columns>,
    /// Where the chunks end and the index starts.
    pub index_offset: u64,
}

#[derive(Default)]
pub(crate) struct Columns {
    pub tags: Vec<String>,
    pub fields: Vec<(Arc<str>, DataType)>,
}

/// A node of the index. A child's key is the parts of a device's id, or a measurement's name.
pub(crate) struct Node<'a> {
    pub children: Vec<(Key<'a>, u64)>,
    pub end_offset: u64,
    pub is_leaf: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Level {
    Devices { version: u8 },
    Measurements,
}

/// Strings one after another, still encoded.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a>(Cursor<'a>);

impl<'a> Key<'a> {
    pub fn parts(mut self) -> Result<Vec<Option<&'a str>>> {
        let mut parts = Vec::new();
        while !self.0.is_empty() {
            parts.push(self.0.nullable()?.map(text).transpose()?);
        }
        Ok(parts)
    }
}

impl<'a> Node<'a> {
    pub fn read(input: &mut Cursor<'a>, level: Level) -> Result<Self> {
        let mut children = Vec::new();
        for _ in 0..input.size()? {
            let parts = match level {
                Level::Devices { version: 4 } => input.size()?,
                _ => 1,
            };
            let start = input.0;
            (0..parts).try_for_each(|_| input.nullable().map(drop))?;
            let key = Key(Cursor(&start[..start.len() - input.0.len()]));
            children.push((key, input.fixed(8)?));
        }
        let (end_offset, kind) = (input.fixed(8)?, input.byte()?);
        let is_in_place = kind / 2 == u8::from(level == Level::Measurements);
        ensure(
            is_in_place || children.is_empty(),
            "a node of the index is of the wrong kind",
        )?;
        Ok(Self {
            children,
            end_offset,
            is_leaf: kind % 2 == 1,
        })
    }
}

impl<'a> Ends<'a> {
    /// How long the tail must be for [`crate::Index::parse`], as far as this one shows. It is never
    /// more than the file. Ask again with a longer tail, until the answer is no more than it has.
    pub fn tail_bytes_needed(&self) -> Result<u64> {
        let footer_bytes = self.footer_bytes()?;
        if footer_bytes > self.tail.len() {
            return Ok(footer_bytes as u64);
        }
        Ok(self.file_bytes - self.footer()?.index_offset)
    }

    fn version(&self) -> Result<u8> {
        match self.head.strip_prefix(MAGIC) {
            Some(&[version @ (3 | 4), ..]) => Ok(version),
            // The earlier versions are spelt in six digits.
            Some([b'0', ..]) => Err(Error::unsupported("format version 1 or 2")),
            Some([version, ..]) => {
                Err(Error::unsupported(format_args!("format version {version}")))
            }
            _ if MAGIC.starts_with(self.head) => Err(Error::Unsealed),
            _ => Err(Error::NotTsFile),
        }
    }

    /// With the trailer.
    fn footer_bytes(&self) -> Result<usize> {
        self.version()?;
        let before = self.tail.strip_suffix(MAGIC);
        let length = before.and_then(<[u8]>::last_chunk).ok_or(Error::Unsealed)?;
        let bytes = u32::from_be_bytes(*length) as usize + TRAILER_BYTES;
        ensure(
            bytes as u64 + HEAD_BYTES <= self.file_bytes,
            "the footer is longer than the file",
        )?;
        Ok(bytes)
    }

    pub(crate) fn footer(&self) -> Result<Footer<'a>> {
        let (version, bytes) = (self.version()?, self.footer_bytes()?);
        let start = self.tail.len().checked_sub(bytes).ok_or(Error::Unsealed)?;
        let input = &mut Cursor(&self.tail[start..self.tail.len() - TRAILER_BYTES]);
        let (mut roots, mut schemas) = (Vec::new(), HashMap::new());
        let level = Level::Devices { version };
        if version == 3 {
            roots.push(("", Node::read(input, level)?));
        } else {
            for _ in 0..input.size()? {
                roots.push((input.name()?, Node::read(input, level)?));
            }
            for _ in 0..input.size()? {
                schemas.insert(input.name()?, read_columns(input)?);
            }
        }
        let index_offset = input.fixed(8)?;
        let possible = HEAD_BYTES..=self.file_bytes - bytes as u64;
        ensure(
            possible.contains(&index_offset),
            "the index is outside the file",
        )?;
        if version == 4 {
            refuse_encryption(input)?;
        }
        Ok(Footer {
            version,
            roots,
            schemas,
            index_offset,
        })
    }
}

fn read_columns(input: &mut Cursor) -> Result<Columns> {
    let mut columns = Columns::default();
    for _ in 0..input.size()? {
        let name = text(input.int_sized()?)?.to_lowercase();
        let data_type = DataType::read(input)?;
        let _encoding_and_compression = input.take(2)?;
        for _ in 0..input.fixed(4)? as i32 {
            let _property = (input.int_sized()?, input.int_sized()?);
        }
        match input.fixed(4)? {
            0 => columns.tags.push(name),
            1 if data_type != DataType::Vector => columns.fields.push((name.into(), data_type)),
            // Attributes are not kept in files, and every table has its time.
            2 | 3 => {}
            _ => return Err(Error::Corrupt("a column is of no known category")),
        }
    }
    Ok(columns)
}

/// Reads the end of the footer: a Bloom filter and properties, both optional.
fn refuse_encryption(input: &mut Cursor) -> Result<()> {
    if !input.is_empty() && !input.sized()?.is_empty() {
        let _bits_and_hashes = (input.varint()?, input.varint()?);
    }
    if !input.is_empty() {
        // Writers differ on whether the count is signed, and nothing follows the properties.
        input.varint()?;
    }
    while !input.is_empty() {
        if let (Some(b"encryptLevel"), Some(level)) = (input.nullable()?, input.nullable()?)
            && level != b"0"
        {
            return Err(Error::unsupported("encryption"));
        }
    }
    Ok(())
}
