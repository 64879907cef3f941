//! Finds a record's start in the middle of a file.
//!
//! The first newline there either ends a record or lies inside quotes. One reading is taken only when
//! the other breaks a rule. If the file itself broke that rule, the reader of the part before, which
//! knows the true reading, fails on it: it reads its last record whole, and checks the overlap.

use memchr::memchr;

use super::Csv;
use crate::{Block, Fault};

impl Csv {
    pub(super) fn proven_start(&self, text: &[u8], is_last: bool) -> Option<usize> {
        let Some(newline) = memchr(self.dialect.newline, text) else {
            return is_last.then_some(text.len());
        };
        let outside = newline + 1;
        if self.dialect.quote.is_none() {
            return Some(outside);
        }
        let end = text.len().min(outside + self.record_limit_bytes);
        let rest = (&text[..end], is_last && end == text.len());
        let mut bounds = Vec::new();
        let inside = match self.dialect.split_from(rest, outside, true, &mut bounds) {
            Ok(Some(start)) if bounds.len() <= self.width => Some(start),
            // The record may yet end within the limit.
            Ok(None) if end - outside < self.record_limit_bytes => return None,
            _ => None,
        };
        let holds = |start: &usize| {
            let end = text.len().min(Block::OVERLAP_BYTES).max(*start);
            let is_last = is_last && text.len() < Block::OVERLAP_BYTES;
            self.check_rows(&text[*start..end], is_last).is_ok()
        };
        match (Some(outside).filter(holds), inside.filter(holds)) {
            (Some(start), None) | (None, Some(start)) => Some(start),
            _ => None,
        }
    }

    pub(super) fn check_rows(&self, mut text: &[u8], is_last: bool) -> Result<(), Fault> {
        let (mut offset, mut bounds) = (0, Vec::new());
        loop {
            let cut = self.cut_by_bytes((text, is_last), text.len(), &mut bounds);
            match cut.map_err(|fault| fault.after(offset))? {
                0 => return Ok(()),
                bytes => (text, offset) = (&text[bytes..], offset + bytes),
            }
        }
    }
}
