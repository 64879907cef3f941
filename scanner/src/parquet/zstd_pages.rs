//! Decompresses zstd pages with one context for each thread.
//!
//! The library makes two contexts for every chunk, and each asks the processor what it can do. In a
//! virtual machine that costs more than decoding a small chunk.

use std::cell::RefCell;
use std::io::Cursor;

use bytes::Bytes;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use zstd::zstd_safe::{DCtx, get_error_name, get_frame_content_size};

thread_local!(static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create()));

/// A page header counts its bytes in 31 bits.
const MAX_PAGE_BYTES: usize = i32::MAX as usize;

pub(super) struct ZstdPages {
    /// Told that the chunk is not compressed.
    pub stored: Box<dyn PageReader>,
    /// Of the whole chunk, and so the most that a page can have.
    pub uncompressed_bytes: usize,
}

impl ZstdPages {
    /// The first `plain_bytes` of `stored` are not compressed.
    fn decompress(&self, stored: &Bytes, plain_bytes: usize) -> Result<Bytes> {
        let damaged =
            |why: &str| ParquetError::General(format!("a page does not decompress: {why}"));
        let (plain, frames) = stored
            .split_at_checked(plain_bytes)
            .ok_or_else(|| damaged("its levels are too long"))?;
        if frames.is_empty() {
            return Ok(stored.clone());
        }
        let within = |bytes: usize| {
            let mut page = Cursor::new(Vec::with_capacity(plain.len() + bytes));
            page.get_mut().extend_from_slice(plain);
            page.set_position(plain.len() as u64);
            CONTEXT.with_borrow_mut(|context| context.decompress(&mut page, frames))?;
            let mut page = page.into_inner();
            page.shrink_to_fit();
            Ok(page.into())
        };
        // A frame need not say how long it is, and a page may hold several.
        let stated = get_frame_content_size(frames)
            .ok()
            .flatten()
            .filter(|bytes| *bytes <= MAX_PAGE_BYTES as u64);
        let page = stated
            .map(|bytes| within(bytes as usize))
            .filter(Result::is_ok);
        page.unwrap_or_else(|| within(self.uncompressed_bytes.min(MAX_PAGE_BYTES)))
            .map_err(|code| damaged(get_error_name(code)))
    }
}

impl Iterator for ZstdPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for ZstdPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.stored.get_next_page()?;
        match &mut page {
            None
            | Some(Page::DataPageV2 {
                is_compressed: false,
                ..
            }) => {}
            Some(Page::DataPageV2 {
                buf,
                def_levels_byte_len,
                rep_levels_byte_len,
                ..
            }) => {
                *buf = self.decompress(
                    buf,
                    *def_levels_byte_len as usize + *rep_levels_byte_len as usize,
                )?;
            }
            Some(Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) => {
                *buf = self.decompress(buf, 0)?
            }
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.stored.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.stored.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.stored.at_record_boundary()
    }
}
