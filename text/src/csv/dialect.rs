//! The characters that give a file its structure, and what they mean, byte by byte.

use std::borrow::Cow;

use memchr::{memchr, memchr2};
use serde::{Deserialize, Serialize};

use crate::Fault;

/// Each is ASCII. A quote opens a field only as its first character; elsewhere it is text.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// Inside quotes, it makes text of a quote or of itself. A doubled quote is text in any case.
    pub escape: Option<u8>,
    pub newline: u8,
    /// A line that starts with it is skipped.
    pub comment: Option<u8>,
    /// Spaces around a field are no part of it.
    pub is_padded: bool,
}

pub(super) struct Cell<'a> {
    pub text: Cow<'a, str>,
    pub is_quoted: bool,
}

impl Dialect {
    /// Adds, for each field of the record at `start`, the offset after the byte that ends it. A
    /// comment has no fields. Returns where the next record starts, or `None` if that needs more text.
    pub fn split(
        &self,
        (text, is_last): (&[u8], bool),
        start: usize,
        bounds: &mut Vec<u32>,
    ) -> Result<Option<usize>, Fault> {
        if self.comment.is_some() && text.get(start).copied() == self.comment {
            let end = memchr(self.newline, &text[start..]).map(|at| start + at + 1);
            return Ok(end.or(is_last.then_some(text.len())));
        }
        self.split_from((text, is_last), start, false, bounds)
    }

    /// As [`Self::split`], from `at`, which starts a field or else `is_inside` a quoted one.
    pub fn split_from(
        &self,
        (text, is_last): (&[u8], bool),
        mut at: usize,
        mut is_inside: bool,
        bounds: &mut Vec<u32>,
    ) -> Result<Option<usize>, Fault> {
        let ends_field = |byte: &u8| *byte == self.delimiter || *byte == self.newline;
        loop {
            if self.is_padded {
                at += text[at..].iter().take_while(|byte| **byte == b' ').count();
            }
            if let Some(quote) = self.quote
                && (is_inside || text.get(at) == Some(&quote))
            {
                let inner = at + usize::from(!std::mem::take(&mut is_inside));
                let Some(closing) = self.closing(text, inner, quote) else {
                    let unclosed = "a quote is never closed; if quotes are text, set quote => ''";
                    return if is_last {
                        Err(Fault::at(at, unclosed))
                    } else {
                        Ok(None)
                    };
                };
                let is_space = |byte: &&u8| matches!(byte, b' ' | b'\r') && !ends_field(byte);
                at = closing + 1 + text[closing + 1..].iter().take_while(is_space).count();
                if text.get(at).is_some_and(|byte| !ends_field(byte)) {
                    let message = "text follows a closing quote; a quote inside a field must be \
                                   doubled, or else set escape => '\\' or quote => ''";
                    return Err(Fault::at(at, message));
                }
            } else {
                at += text[at..].iter().take_while(|it| !ends_field(it)).count();
            }
            bounds.push(at as u32 + 1);
            match text.get(at) {
                None => return Ok(is_last.then_some(at)),
                Some(byte) if *byte == self.newline => return Ok(Some(at + 1)),
                Some(_) => at += 1,
            }
        }
    }

    fn closing(&self, text: &[u8], mut at: usize, quote: u8) -> Option<usize> {
        loop {
            at += memchr2(quote, self.escape.unwrap_or(quote), text.get(at..)?)?;
            if text[at] == quote && text.get(at + 1) != Some(&quote) {
                return Some(at);
            }
            at += 2;
        }
    }

    /// The value of a field that [`Self::split`] has found.
    pub fn cell<'a>(&self, field: &'a str) -> Cell<'a> {
        let field = if self.is_padded {
            field.trim_matches(' ')
        } else {
            field
        };
        let unquoted = self.quote.map(char::from).and_then(|quote| {
            let inner = field.strip_prefix(quote)?.trim_end_matches([' ', '\r']);
            Some(self.unescaped(inner.strip_suffix(quote)?, quote))
        });
        Cell {
            is_quoted: unquoted.is_some(),
            text: unquoted.unwrap_or(Cow::Borrowed(field)),
        }
    }

    fn unescaped<'a>(&self, mut inner: &'a str, quote: char) -> Cow<'a, str> {
        let specials = [quote, self.escape.map_or(quote, char::from)];
        let mut text = String::new();
        while let Some(at) = memchr2(specials[0] as u8, specials[1] as u8, inner.as_bytes())
            && let Some(after) = inner.get(at + 1..)
        {
            let escapes = after.starts_with(specials);
            text.reserve(inner.len());
            text += &inner[..at];
            text.push(char::from(inner.as_bytes()[at + usize::from(escapes)]));
            inner = &after[usize::from(escapes)..];
        }
        match text.is_empty() {
            true => Cow::Borrowed(inner),
            false => Cow::Owned(text + inner),
        }
    }

    /// Whether `line` is only delimiters and white space.
    pub fn is_bare(&self, line: &[u8]) -> bool {
        (line.iter()).all(|byte| *byte == self.delimiter || byte.is_ascii_whitespace())
    }
}
