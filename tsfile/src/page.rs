//! The pages of a chunk, and their rows.

use crate::compression::Compression;
use crate::cursor::Cursor;
use crate::encoding::{self, Encoding, Values};
use crate::error::{Error, Result, ensure};
use crate::index::{ALIGNED, Chunk};
use crate::statistics::{DataType, Statistics};

/// Writers end a page at about 10,000 rows or 64 KiB.
const MOST_PAGE_ROWS: u32 = 1 << 24;
const MOST_PAGE_BYTES: usize = 1 << 30;

/// A page's header. Its methods take the bytes of the chunk that it was found in.
#[derive(Clone, Debug)]
pub struct Page {
    pub statistics: Statistics,
    data_type: DataType,
    encoding: Encoding,
    compression: Compression,
    stored: std::ops::Range<usize>,
    plain_bytes: usize,
}

/// One field of some rows.
#[derive(Debug, PartialEq)]
pub struct Column {
    /// One for each row, NULL or not.
    pub values: Values,
    /// If any is NULL: a bit for each row, the least significant first, and clear for NULL.
    pub valid: Option<Vec<u8>>,
}

impl Chunk {
    /// Finds the pages in the chunk's `bytes`. The nth page of a group's values belongs to the nth
    /// of its times, and is `None` if it is NULL throughout.
    pub fn pages(&self, bytes: &[u8]) -> Result<Vec<Option<Page>>> {
        let input = &mut Cursor(bytes);
        let has_many_pages = match input.byte()? & !ALIGNED {
            1 => true,
            5 => false,
            _ => return Err(Error::Corrupt("the index points to no chunk")),
        };
        let (_field, body_bytes) = (input.nullable()?, input.size()?);
        let data_type = DataType::read(input)?;
        ensure(
            data_type == self.data_type,
            "a chunk is not of its series' type",
        )?;
        let compression = Compression::of(input.byte()?)?;
        let encoding = Encoding::of(input.byte()?)?;
        let body = &mut Cursor(input.take(body_bytes)?);
        let body_end = bytes.len() - input.0.len();
        let (mut pages, mut count) = (Vec::new(), 0);
        while !body.is_empty() {
            // An empty page takes one byte, and must not take a hundred in memory without end.
            ensure(pages.len() < 1 << 20, "a chunk has too many pages")?;
            let plain_bytes = body.size()?;
            if plain_bytes == 0 {
                pages.push(None);
                continue;
            }
            let stored_bytes = body.size()?;
            let statistics = match has_many_pages {
                true => Statistics::read(body, data_type)?,
                false => self.statistics,
            };
            if statistics.count > MOST_PAGE_ROWS || plain_bytes > MOST_PAGE_BYTES {
                return Err(Error::unsupported(
                    "a page of over 16,777,216 rows or 1 GiB",
                ));
            }
            let is_inside = self.statistics.first_time <= statistics.first_time
                && statistics.last_time <= self.statistics.last_time;
            ensure(
                statistics.count == 0 || is_inside,
                "a page's times are outside its chunk's",
            )?;
            let start = body_end - body.0.len();
            let stored = start..start + body.take(stored_bytes)?.len();
            let page = Page {
                statistics,
                data_type,
                encoding,
                compression,
                stored,
                plain_bytes,
            };
            pages.push((statistics.count > 0).then_some(page));
            count += u64::from(statistics.count);
        }
        ensure(
            count == u64::from(self.statistics.count),
            "a chunk's pages do not add up",
        )?;
        Ok(pages)
    }
}

impl Page {
    /// The most that decoding takes, for a page of `rows` rows.
    pub fn memory_bytes(&self, rows: u32) -> u64 {
        let row_bytes = match self.data_type {
            DataType::Text | DataType::String | DataType::Blob => 48,
            _ => 16,
        };
        self.plain_bytes as u64 + u64::from(rows) * row_bytes
    }

    fn expand<'a>(&self, chunk: &'a [u8]) -> Result<std::borrow::Cow<'a, [u8]>> {
        let stored = chunk.get(self.stored.clone());
        let stored = stored.ok_or(Error::Corrupt("a page is outside its chunk"))?;
        self.compression.expand(stored, self.plain_bytes)
    }

    /// For a page of [`crate::Group::times`]: the times, which ascend from the first to the last of
    /// the statistics, and if `with_values` the values that the page itself has.
    pub fn times(&self, chunk: &[u8], with_values: bool) -> Result<(Vec<i64>, Option<Column>)> {
        let plain = self.expand(chunk)?;
        let Statistics {
            first_time,
            last_time,
            ..
        } = self.statistics;
        let numbers = [first_time, last_time, last_time].map(|time| time as u64);
        let of_times = Statistics {
            numbers,
            ..self.statistics
        };
        let decode = |encoding, bytes| {
            let times: Vec<i64> = encoding::integers(encoding, Cursor(bytes), &of_times)?;
            let pairs = times.iter().zip(times.iter().skip(1));
            let ascends = pairs.fold(true, |ascends, (time, next)| ascends & (time < next));
            let ends = (times.first(), times.last()) == (Some(&first_time), Some(&last_time));
            ensure(ascends && ends, "a page's times are out of order").map(|()| times)
        };
        if self.data_type == DataType::Vector {
            return Ok((decode(self.encoding, &plain)?, None));
        }
        let mut input = Cursor(&plain);
        let encoded = input.sized()?;
        // How these times are encoded is a setting of the writer's, which the file does not record.
        let times = decode(Encoding::Ts2Diff, encoded).or_else(|error| {
            let mut others = Encoding::OTHERS_OF_TIMES.into_iter();
            others
                .find_map(|encoding| decode(encoding, encoded).ok())
                .ok_or(error)
        })?;
        let skipped = plain.len() - input.0.len();
        let values = with_values
            .then(|| self.decode(plain, skipped))
            .transpose()?;
        Ok((
            times,
            values.map(|values| Column {
                values,
                valid: None,
            }),
        ))
    }

    /// For a page of [`crate::Group::values`], whose page of times has `rows` rows.
    pub fn values(&self, chunk: &[u8], rows: usize) -> Result<Column> {
        let plain = self.expand(chunk)?;
        let mut input = Cursor(&plain);
        ensure(
            input.fixed(4)? == rows as u64,
            "a page's values do not match its times",
        )?;
        let mut valid = input.take(rows.div_ceil(8))?.to_vec();
        valid
            .iter_mut()
            .for_each(|byte| *byte = byte.reverse_bits());
        if let Some(last) = valid.last_mut() {
            *last &= u8::MAX >> (rows.wrapping_neg() % 8);
        }
        let count: u32 = valid.iter().map(|byte| byte.count_ones()).sum();
        ensure(
            count == self.statistics.count,
            "a page's NULLs do not add up",
        )?;
        let mut values = self.decode(plain, 4 + valid.len())?;
        let valid = (count as usize != rows).then_some(valid);
        if let Some(valid) = &valid {
            values.spread(valid, rows);
        }
        Ok(Column { values, valid })
    }

    fn decode(&self, plain: std::borrow::Cow<[u8]>, skipped: usize) -> Result<Values> {
        encoding::decode(
            self.encoding,
            self.data_type,
            plain,
            skipped,
            &self.statistics,
        )
    }
}
