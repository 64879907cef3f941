//! Makes an array of any type from JSON values, in one pass over their text.

use std::iter::once;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, NullBufferBuilder, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use super::flaw::{Cause, Flaw, Parsed};
use super::members::{Members, Strangers};
use super::shape::{map_entries, map_pair};
use super::tokens::{NOT_FINITE, Tokens};
use crate::scalar::sql_name;
use crate::{Builder, Column, Options, Spelling, quoted};

/// The most NULLs that missing keys may add to a block, besides one for each of its bytes.
const MOST_PADDING: usize = 1 << 22;

/// What all the nodes of one block share.
#[derive(Default)]
pub(super) struct Work {
    scratch: String,
    /// The NULLs that stand for missing keys. They take memory, and no text.
    pub padding: usize,
}

impl Work {
    /// Only lists and maps can repeat padding within a record.
    #[inline(always)]
    fn check_padding(&self, at: usize) -> Parsed<()> {
        if self.padding <= MOST_PADDING + at {
            return Ok(());
        }
        let why = format!(
            "its objects lack over {MOST_PADDING} of each other's keys, too many NULLs to hold; \
             lower map_inference_threshold or maximum_depth"
        );
        Err(Flaw::refused(at, why))
    }
}

pub(super) enum Node<'a> {
    Flat(Box<Flat<'a>>),
    Nested(Box<Nested<'a>>),
}

pub(super) struct Flat<'a> {
    builder: Builder<'a>,
    takes: Takes,
    data_type: DataType,
    depth: usize,
}

/// Which values a flat type is made of.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Booleans,
    Numbers,
    Strings,
    /// Any, as JSON.
    Json,
    /// The user chose the type: any whose text is a value of it.
    Any,
}

pub(super) struct Nested<'a> {
    inside: Inside<'a>,
    nulls: NullBufferBuilder,
    is_declared: bool,
}

enum Inside<'a> {
    Struct(Members<'a>),
    List(Items<'a>),
    Map(Items<'a>, MapKeys),
}

struct Items<'a> {
    node: Node<'a>,
    offsets: Vec<i32>,
}

#[derive(Default)]
struct MapKeys {
    text: String,
    spans: Vec<(usize, usize)>,
}

/// Builds the nodes of one column.
pub(super) struct Plan<'c, 'a> {
    pub column: &'c Column,
    pub options: &'a Options,
    pub rows: usize,
    /// How many flat types have been passed.
    pub leaves: usize,
}

impl<'a> Plan<'_, 'a> {
    pub fn node(&mut self, data_type: &DataType, depth: usize) -> Node<'a> {
        let is_declared = self.column.is_declared;
        let mut items = |item: &Field| Items {
            node: self.node(item.data_type(), depth + 1),
            offsets: vec![0],
        };
        let inside = match data_type {
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                Inside::List(items(item))
            }
            DataType::Map(entries, _)
                if let DataType::Struct(pair) = entries.data_type()
                    && let [_, values] = &pair[..] =>
            {
                Inside::Map(items(values), MapKeys::default())
            }
            DataType::Struct(fields) => {
                let strangers = match is_declared {
                    true => Strangers::Skipped,
                    false => Strangers::Refused,
                };
                let mut members = Members::new(strangers, depth);
                for field in fields {
                    let node = self.node(field.data_type(), depth + 1);
                    members.want(field.name(), node, is_declared);
                }
                Inside::Struct(members)
            }
            flat => return Node::Flat(self.flat(flat, depth).into()),
        };
        Node::Nested(Box::new(Nested {
            nulls: NullBufferBuilder::new(self.rows),
            inside,
            is_declared,
        }))
    }

    fn flat(&mut self, data_type: &DataType, depth: usize) -> Flat<'a> {
        let is_declared = self.column.is_declared;
        let takes = match data_type {
            _ if self.column.verbatim.binary_search(&self.leaves).is_ok() => Takes::Json,
            _ if is_declared => Takes::Any,
            DataType::Boolean => Takes::Booleans,
            _ if data_type.is_numeric() => Takes::Numbers,
            _ => Takes::Strings,
        };
        self.leaves += 1;
        let spelling = Spelling::default();
        Flat {
            builder: Builder::new(data_type, spelling, is_declared, self.options, self.rows),
            data_type: data_type.clone(),
            takes,
            depth,
        }
    }
}

impl Node<'_> {
    #[inline(always)]
    pub fn read(&mut self, tokens: &Tokens, at: usize, work: &mut Work) -> Parsed {
        match self {
            _ if tokens.byte(at) == b'n' => {
                self.push_null(work);
                tokens.word(at, "null")
            }
            Self::Flat(flat) => flat.read(tokens, at, work),
            Self::Nested(nested) => nested.read(tokens, at, work),
        }
    }

    pub fn push_null(&mut self, work: &mut Work) {
        match self {
            Self::Flat(flat) => flat.builder.push_null(),
            Self::Nested(nested) => {
                nested.nulls.append_null();
                match &mut nested.inside {
                    Inside::Struct(members) => members.push_nulls(work),
                    Inside::List(items) | Inside::Map(items, _) => items.close(0),
                }
            }
        }
    }

    /// The first `rows` values. There may be more, the last perhaps in part.
    pub fn finish(self, rows: usize) -> Result<ArrayRef, ArrowError> {
        let mut nested = match self {
            Self::Flat(flat) => return Ok(flat.builder.finish().slice(0, rows)),
            Self::Nested(nested) => nested,
        };
        let nulls = nested.nulls.finish().map(|nulls| nulls.slice(0, rows));
        Ok(match nested.inside {
            Inside::Struct(members) => {
                let (names, arrays): (Vec<_>, Vec<_>) = members.finish(rows)?.into_iter().unzip();
                let fields = names.into_iter().zip(&arrays);
                let fields =
                    fields.map(|(name, it)| Field::new(name, it.data_type().clone(), true));
                let array = StructArray::try_new_with_length(fields.collect(), arrays, nulls, rows);
                Arc::new(array?)
            }
            Inside::List(items) => {
                let (offsets, values) = items.finish(rows)?;
                let item = Field::new_list_field(values.data_type().clone(), true);
                Arc::new(ListArray::try_new(item.into(), offsets, values, nulls)?)
            }
            Inside::Map(items, keys) => Arc::new(keys.finish(items.finish(rows)?, nulls)?),
        })
    }
}

impl Flat<'_> {
    #[inline(always)]
    fn read(&mut self, tokens: &Tokens, at: usize, work: &mut Work) -> Parsed {
        let (byte, takes) = (tokens.byte(at), self.takes);
        let (span, end) = match byte {
            b'"' if matches!(takes, Takes::Strings | Takes::Any) => match tokens.plain_string(at) {
                Some(end) => ((at + 1, end - 1), end),
                None => return self.read_slowly(tokens, at, work),
            },
            b'-' | b'0'..=b'9' if matches!(takes, Takes::Numbers | Takes::Any) => {
                let end = tokens.number(at)?;
                ((at, end), end)
            }
            b't' | b'f' if takes == Takes::Booleans => {
                let end = tokens.boolean(at)?;
                ((at, end), end)
            }
            _ => return self.read_slowly(tokens, at, work),
        };
        match self.builder.push_plain(tokens.text, once(span)) {
            1 => Ok(end),
            _ if self.builder.push(&tokens.text[span.0..span.1]) => Ok(end),
            _ => self.read_slowly(tokens, at, work),
        }
    }

    #[inline(never)]
    fn read_slowly(&mut self, tokens: &Tokens, at: usize, work: &mut Work) -> Parsed {
        let (byte, takes) = (tokens.byte(at), self.takes);
        let (text, end, is_taken) = if byte == b'"' && takes != Takes::Json {
            let (text, end) = tokens.string(at, &mut work.scratch)?;
            let is_number = takes == Takes::Numbers && NOT_FINITE.contains(&text);
            (
                text,
                end,
                is_number || matches!(takes, Takes::Strings | Takes::Any),
            )
        } else {
            let end = tokens.compact(at, self.depth, &mut work.scratch)?;
            let is_number = takes == Takes::Numbers && !matches!(byte, b'[' | b'{' | b't' | b'f');
            (
                &*work.scratch,
                end,
                is_number || matches!(takes, Takes::Json | Takes::Any),
            )
        };
        match is_taken && self.builder.push(text) {
            true => Ok(end),
            false => Err(misfit(
                tokens,
                at,
                sql_name(&self.data_type),
                takes == Takes::Any,
            )),
        }
    }
}

impl Nested<'_> {
    #[inline(never)]
    fn read(&mut self, tokens: &Tokens, at: usize, work: &mut Work) -> Parsed {
        self.nulls.append_non_null();
        let kind = match (&mut self.inside, tokens.byte(at)) {
            (Inside::Struct(members), b'{') => return members.read(tokens, at, work),
            (Inside::List(items), b'[') => return items.read(tokens, at, work),
            (Inside::Map(items, keys), b'{') => return keys.read(items, tokens, at, work),
            (Inside::Struct(_), _) => "a STRUCT",
            (Inside::List(_), _) => "a LIST",
            (Inside::Map(..), _) => "a MAP",
        };
        Err(misfit(tokens, at, kind.to_owned(), self.is_declared))
    }
}

impl Items<'_> {
    fn read(&mut self, tokens: &Tokens, at: usize, work: &mut Work) -> Parsed {
        let (mut at, mut count) = (at + 1, 0);
        loop {
            let item = match tokens.step(at, b']', count == 0)? {
                Ok(item) => item,
                Err(end) => {
                    self.close(count);
                    return Ok(end);
                }
            };
            at = (self.node.read(tokens, item, work)).map_err(|flaw| flaw.under(None))?;
            work.check_padding(item)?;
            count += 1;
        }
    }

    /// An item takes two bytes, and a block is shorter than 4 GB.
    fn close(&mut self, count: usize) {
        let before = self.offsets[self.offsets.len() - 1];
        self.offsets.push(before + count as i32);
    }

    fn finish(mut self, rows: usize) -> Result<(OffsetBuffer<i32>, ArrayRef), ArrowError> {
        self.offsets.truncate(rows + 1);
        let values = self.node.finish(self.offsets[rows] as usize)?;
        Ok((OffsetBuffer::new(self.offsets.into()), values))
    }
}

impl MapKeys {
    #[inline(never)]
    fn read(
        &mut self,
        items: &mut Items,
        tokens: &Tokens,
        start: usize,
        work: &mut Work,
    ) -> Parsed {
        let (mut at, first) = (start + 1, self.spans.len());
        let end = loop {
            let (key, value) = match tokens.step(at, b'}', self.spans.len() == first)? {
                Ok(quote) => tokens.key(quote, &mut work.scratch)?,
                Err(end) => break end,
            };
            let from = self.text.len();
            self.text.push_str(key);
            self.spans.push((from, self.text.len()));
            let read = items.node.read(tokens, value, work);
            at = read.map_err(|flaw| flaw.under(Some(&self.text[from..])))?;
            work.check_padding(value)?;
        };
        items.close(self.spans.len() - first);
        let mut keys: Vec<_> = self.keys(first..self.spans.len()).collect();
        keys.sort_unstable();
        match keys.array_windows().find(|[a, b]| a == b) {
            None => Ok(end),
            Some([key, _]) => {
                let why = "it repeats in an object that is read as a MAP; \
                           map_inference_threshold => -1 reads a STRUCT, which keeps both values";
                Err(Flaw::refused(start, why).under(Some(key)))
            }
        }
    }

    fn keys(&self, which: std::ops::Range<usize>) -> impl Iterator<Item = &str> {
        (self.spans[which].iter()).map(|(from, to)| &self.text[*from..*to])
    }

    fn finish(
        self,
        (offsets, values): (OffsetBuffer<i32>, ArrayRef),
        nulls: Option<NullBuffer>,
    ) -> Result<MapArray, ArrowError> {
        let keys = Arc::new(StringArray::from_iter_values(self.keys(0..values.len())));
        let pair = map_pair(values.data_type().clone());
        let entries = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
        MapArray::try_new(map_entries(pair), offsets, entries, nulls, false)
    }
}

/// Unless the value is no JSON either, which is then the flaw.
#[cold]
fn misfit(tokens: &Tokens, at: usize, kind: String, is_declared: bool) -> Box<Flaw> {
    match tokens.skip(at, 0) {
        Ok(end) => {
            let value = quoted(&tokens.text[at..end]);
            let cause = Cause::Misfit {
                kind,
                value,
                is_declared,
            };
            Flaw::new(at, cause)
        }
        Err(flaw) => flaw,
    }
}
