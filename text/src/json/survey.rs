//! Finds the shapes of some records' values.

use super::flaw::{Flaw, Parsed};
use super::keys::{MOST_KEYS, Member};
use super::records::Visitor;
use super::shape::{Object, Shape};
use super::tokens::{NOT_FINITE, Tokens};
use super::{Limits, ONLY_COLUMN, not_an_object};
use crate::{Kinds, Options};

/// The most keys that one run may find, at all depths together.
const MOST_KEYS_IN_ALL: usize = 500_000;
/// Past this many, each struct that could be a map becomes one at once.
const MANY_KEYS: usize = 20_000;

pub(super) struct Survey<'a> {
    pub columns: Object,
    pub walk: Walk<'a>,
    pub has_records: bool,
}

pub(super) struct Walk<'a> {
    pub options: &'a Options,
    pub limits: Limits,
    pub keys_found: usize,
    pub scratch: String,
}

impl Visitor for Survey<'_> {
    fn record(&mut self, tokens: &Tokens, at: usize) -> Parsed {
        let (walk, columns) = (&mut self.walk, &mut self.columns);
        if !self.has_records {
            if columns.members.is_empty() {
                columns.add(ONLY_COLUMN.to_owned());
            }
            return walk.value(tokens, at, &mut columns.members[0].1, 0);
        }
        match tokens.byte(at) {
            b'n' => tokens.word(at, "null"),
            b'{' => walk.members(tokens, at, columns, 0)?.map_err(|_| {
                let why = format!(
                    "the records have more than {MOST_KEYS} different keys; \
                     records => false reads each as a MAP"
                );
                Flaw::refused(at, why)
            }),
            _ => Err(not_an_object(tokens, at)),
        }
    }
}

impl Walk<'_> {
    fn value(&mut self, tokens: &Tokens, at: usize, shape: &mut Shape, depth: usize) -> Parsed {
        let byte = tokens.byte(at);
        if byte == b'n' {
            return tokens.word(at, "null");
        } else if depth >= self.limits.depth {
            *shape = Shape::Mixed;
        } else if let Shape::Null = shape {
            *shape = match byte {
                b'"' => Shape::NotFinite(Box::default()),
                b't' | b'f' => Shape::Boolean,
                b'[' => Shape::List(Box::default()),
                b'{' => Shape::Struct(Object::new(Vec::new(), self.limits.map_threshold).into()),
                _ => Shape::Number(Box::default()),
            };
        }
        match (byte, &mut *shape) {
            (b'"', Shape::NotFinite(_) | Shape::Text(_) | Shape::Number(_)) => {
                self.string(tokens, at, shape)
            }
            (b't' | b'f', Shape::Boolean) => tokens.boolean(at),
            (b'[', Shape::List(item)) => self.items(tokens, at, item, depth, b']'),
            (b'{', Shape::Map(values)) => self.items(tokens, at, values, depth, b'}'),
            (b'{', Shape::Struct(object)) => match self.members(tokens, at, object, depth)? {
                Ok(end) => Ok(end),
                Err(map) => {
                    *shape = map;
                    self.value(tokens, at, shape, depth)
                }
            },
            (b'-' | b'0'..=b'9' | b'N' | b'I', Shape::Number(seen)) => {
                let end = tokens.number(at)?;
                seen.observe(&tokens.text[at..end], Kinds::NUMBER, self.options);
                Ok(end)
            }
            (b'-' | b'0'..=b'9' | b'N' | b'I', Shape::NotFinite(_)) => {
                shape.merge(&Shape::Number(Box::default()));
                self.value(tokens, at, shape, depth)
            }
            _ => {
                let end = tokens.skip(at, depth)?;
                *shape = Shape::Mixed;
                Ok(end)
            }
        }
    }

    fn string(&mut self, tokens: &Tokens, at: usize, shape: &mut Shape) -> Parsed {
        let end = tokens.skip_string(at)?;
        if matches!(shape, Shape::Text(seen) if seen.is_text()) {
            return Ok(end);
        }
        // Half a character is the concern of those who read the column.
        let text = tokens.string(at, &mut self.scratch);
        let text = text.map_or("", |(text, _)| text);
        if !NOT_FINITE.contains(&text) && !matches!(shape, Shape::Text(_)) {
            shape.merge(&Shape::Text(Box::default()));
        }
        match shape {
            Shape::Text(seen) => seen.observe(text, Kinds::ISO_MOMENT, self.options),
            Shape::Number(seen) | Shape::NotFinite(seen) => {
                seen.observe(text, Kinds::NUMBER, self.options)
            }
            _ => {}
        }
        Ok(end)
    }

    /// The items of an array, or the values of a map.
    fn items(
        &mut self,
        tokens: &Tokens,
        at: usize,
        shape: &mut Shape,
        depth: usize,
        close: u8,
    ) -> Parsed {
        let mut step = tokens.step(at + 1, close, true)?;
        loop {
            let item = match step {
                Ok(key) if close == b'}' => tokens.skip_key(key)?,
                Ok(item) => item,
                Err(end) => return Ok(end),
            };
            step = tokens.step(self.value(tokens, item, shape, depth + 1)?, close, false)?;
        }
    }

    /// `Err` is the map that the object has turned out to be.
    fn members(
        &mut self,
        tokens: &Tokens,
        start: usize,
        object: &mut Object,
        depth: usize,
    ) -> Parsed<Result<usize, Shape>> {
        let mut at = start + 1;
        object.keys.begin_object();
        loop {
            let (member, value) = object.keys.next(tokens, at)?;
            let key = match member {
                Member::End => return Ok(Ok(value)),
                Member::Known(key) => key,
                Member::New { .. } => {
                    let key = object.add(object.keys.new_name().to_owned());
                    self.keys_found += 1;
                    if self.keys_found > MOST_KEYS_IN_ALL {
                        let why = format!(
                            "the records have more than {MOST_KEYS_IN_ALL} nested keys; \
                             lower maximum_depth or map_inference_threshold"
                        );
                        return Err(Flaw::refused(start, why));
                    }
                    let is_pressed = self.keys_found > MANY_KEYS && key == object.map_threshold;
                    if (is_pressed || [object.early_threshold(), MOST_KEYS].contains(&key))
                        && let Some(map) = object.as_map()
                    {
                        return Ok(Err(map));
                    }
                    key
                }
            };
            at = self.value(tokens, value, &mut object.members[key].1, depth + 1)?;
        }
    }
}
