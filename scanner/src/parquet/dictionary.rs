//! Decodes a flat, dictionary-encoded chunk to keys, and leaves its values in the dictionary.
//!
//! The library would look every key up. It still decodes values: those of a dictionary that cannot be
//! used where it lies, and those of the pages that follow when a writer has given the dictionary up.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{ArrayData, ArrayRef, UInt32Array, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use bytes::Bytes;
use parquet::arrow::FieldLevels;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::encodings::rle::RleDecoder;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;

use super::column::{Chunks, wrong_row_count};
use crate::filter::test_each;
use crate::packed::{dictionary, joined};
use crate::schema::one_nan;

pub(super) fn is_dictionary(encoding: Encoding) -> bool {
    matches!(
        encoding,
        Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY
    )
}

/// Whether the writer says that every data page holds keys.
pub(super) fn is_all_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let pages = chunk.page_encoding_stats_mask();
    pages.is_some_and(|pages| {
        pages.encodings().next().is_some() && pages.encodings().all(is_dictionary)
    })
}

pub(super) struct DictionaryDecoder {
    chunks: Chunks,
    pages: Box<dyn PageReader>,
    /// The wanted pages may all be plain, so the dictionary is decompressed only on need.
    is_lazy: bool,
    dictionary_page: Option<Page>,
    values: Option<ArrayRef>,
    /// The last page decoded. It ends at `passed_rows`.
    page: Option<ArrayRef>,
    passed_rows: usize,
}

fn malformed(what: &str) -> ParquetError {
    ParquetError::General(format!("a page has malformed {what}"))
}

impl DictionaryDecoder {
    pub fn new(chunks: Chunks, is_partial: bool) -> Result<Self> {
        let leaf = chunks.column.leaves.start;
        let is_lazy = is_partial && !is_all_dictionary(chunks.file.chunk(chunks.group, leaf));
        Ok(Self {
            pages: chunks.pages(leaf, false)?,
            chunks,
            is_lazy,
            dictionary_page: None,
            values: None,
            page: None,
            passed_rows: 0,
        })
    }

    /// The rows of `pieces`, which come after all that were asked for before.
    pub fn next(&mut self, pieces: &[Range<usize>]) -> Result<ArrayRef> {
        let mut slices = Vec::new();
        for mut piece in pieces.iter().cloned() {
            while !piece.is_empty() {
                let page = self.page_with(piece.start)?;
                let (first_row, end) = (
                    self.passed_rows - page.len(),
                    piece.end.min(self.passed_rows),
                );
                slices.push(page.slice(piece.start - first_row, end - piece.start));
                piece.start = end;
            }
        }
        Ok(joined(slices)?)
    }

    fn page_with(&mut self, row: usize) -> Result<ArrayRef> {
        while self.passed_rows <= row {
            let next = self.pages.peek_next_page()?.ok_or_else(wrong_row_count)?;
            let rows = if next.is_dict {
                0
            } else {
                next.num_rows
                    .or(next.num_levels)
                    .ok_or_else(wrong_row_count)?
            };
            self.passed_rows = self.passed_rows.saturating_add(rows);
            if next.is_dict && !self.is_lazy {
                self.dictionary_page = self.pages.get_next_page()?;
            } else if self.passed_rows <= row {
                self.pages.skip_next_page()?;
            } else {
                let fits = |page: &Page| {
                    page.num_values() as usize == rows
                        && self.passed_rows <= self.chunks.file.rows_in(self.chunks.group)
                };
                let page = self
                    .pages
                    .get_next_page()?
                    .filter(fits)
                    .ok_or_else(wrong_row_count)?;
                self.page = Some(self.decode(page, rows)?);
            }
        }
        self.page.clone().ok_or_else(wrong_row_count)
    }

    fn decode(&mut self, page: Page, rows: usize) -> Result<ArrayRef> {
        let column = self.chunks.column.clone();
        if !is_dictionary(page.encoding()) {
            return self.by_library((&column.levels, column.depth), &[page], rows);
        }
        if self.is_lazy && self.dictionary_page.is_none() {
            self.dictionary_page = self
                .chunks
                .pages(column.leaves.start, false)?
                .get_next_page()?;
        }
        let Some(
            dictionary_page @ Page::DictionaryPage {
                buf, num_values, ..
            },
        ) = &self.dictionary_page
        else {
            return Err(ParquetError::General(
                "a column lacks its dictionary".into(),
            ));
        };
        let present = self
            .chunks
            .file
            .chunk(self.chunks.group, column.leaves.start)
            .column_descr()
            .max_def_level();
        let parts = levels_and_keys(&page, present > 0)?.filter(|_| *num_values > 0);
        let (Some((levels, keys)), Some(value_levels)) = (parts, &column.value_levels) else {
            return self.by_library(
                (&column.levels, column.depth),
                &[dictionary_page.clone(), page],
                rows,
            );
        };
        let values = match &self.values {
            Some(values) => values.clone(),
            None if *num_values as usize > buf.len() => return Err(malformed("dictionary values")),
            None if let Some(data_type) = &column.plain_type => {
                in_place(buf, *num_values as usize, data_type)?
            }
            None => {
                let plain = Page::DataPage {
                    buf: buf.clone(),
                    num_values: *num_values,
                    encoding: Encoding::PLAIN,
                    def_level_encoding: Encoding::RLE,
                    rep_level_encoding: Encoding::RLE,
                    statistics: None,
                };
                self.by_library((value_levels, 0), &[plain], *num_values as usize)?
            }
        };
        self.values = Some(values.clone());
        let nulls = levels
            .map(|levels| decode_nulls(levels, present, rows))
            .transpose()?
            .flatten();
        Ok(dictionary(decode_keys(keys, nulls, rows)?, values)?)
    }

    fn by_library(
        &self,
        levels: (&FieldLevels, usize),
        pages: &[Page],
        rows: usize,
    ) -> Result<ArrayRef> {
        let pages = |_| Ok(Box::new(PageList(pages.iter().cloned().collect())) as _);
        self.chunks.reader(levels, &pages, None, rows)?.next(rows)
    }
}

/// The `count` plain values at the start of `bytes`, which are copied only if they are not aligned.
fn in_place(bytes: &Bytes, count: usize, data_type: &DataType) -> Result<ArrayRef> {
    let values = ArrayData::builder(data_type.clone())
        .len(count)
        .add_buffer(bytes.clone().into())
        .align_buffers(true)
        .build()
        .map_err(|_| malformed("dictionary values"))?;
    Ok(one_nan(&make_array(values))?)
}

/// A data page's definition levels and its keys; `None` if the levels are in their obsolete encoding.
fn levels_and_keys(page: &Page, is_optional: bool) -> Result<Option<(Option<Bytes>, Bytes)>> {
    let levels = match page {
        Page::DataPageV2 {
            rep_levels_byte_len,
            def_levels_byte_len,
            ..
        } => {
            let start = *rep_levels_byte_len as usize;
            start..start + *def_levels_byte_len as usize
        }
        Page::DataPage { .. } if !is_optional => 0..0,
        Page::DataPage {
            buf,
            def_level_encoding: Encoding::RLE,
            ..
        } => {
            let length = buf.first_chunk().ok_or_else(|| malformed("levels"))?;
            4..4 + u32::from_le_bytes(*length) as usize
        }
        _ => return Ok(None),
    };
    let buffer = page.buffer();
    if levels.end > buffer.len() {
        return Err(malformed("levels"));
    }
    Ok(Some((
        is_optional.then(|| buffer.slice(levels.clone())),
        buffer.slice(levels.end..),
    )))
}

/// A row has a value if its level is `present`.
fn decode_nulls(encoded: Bytes, present: i16, rows: usize) -> Result<Option<NullBuffer>> {
    let present = u8::try_from(present).map_err(|_| malformed("levels"))?;
    let mut decoder = RleDecoder::new(present.ilog2() as u8 + 1);
    decoder.set_data(encoded)?;
    let mut levels = vec![0u8; rows];
    if decoder.get_batch(&mut levels)? < rows {
        return Err(malformed("levels"));
    }
    let has_nulls = levels
        .iter()
        .fold(false, |any, level| any | (*level != present));
    Ok(has_nulls.then(|| test_each(&levels, |level| level == present).into()))
}

/// A key for each row; that of a NULL is 0.
fn decode_keys(encoded: Bytes, nulls: Option<NullBuffer>, rows: usize) -> Result<UInt32Array> {
    let mut keys = vec![0u32; rows - nulls.as_ref().map_or(0, NullBuffer::null_count)];
    if !keys.is_empty() {
        let bit_width = encoded
            .first()
            .filter(|bits| **bits <= 32)
            .ok_or_else(|| malformed("keys"))?;
        let mut decoder = RleDecoder::new(*bit_width);
        decoder.set_data(encoded.slice(1..))?;
        if decoder.get_batch(&mut keys)? < keys.len() {
            return Err(malformed("keys"));
        }
    }
    if let Some(nulls) = &nulls {
        let present = std::mem::replace(&mut keys, vec![0; rows]);
        for (row, key) in nulls.valid_indices().zip(present) {
            keys[row] = key;
        }
    }
    Ok(UInt32Array::new(keys.into(), nulls))
}

/// Pages that are already decompressed, to be read from first to last.
struct PageList(VecDeque<Page>);

impl Iterator for PageList {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.pop_front().map(Ok)
    }
}

impl PageReader for PageList {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.pop_front())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.0.front().map(|page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.pop_front();
        Ok(())
    }
}
