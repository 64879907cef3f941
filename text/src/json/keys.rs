//! Numbers the keys of the objects at one place in the records.
//!
//! Such objects mostly have the same keys in the same order. So the text that led from each value to
//! the next is kept, comma, key and spaces alike, and one comparison finds most keys.

use std::collections::HashMap;

use super::flaw::{Flaw, Parsed};
use super::lanes::{self, WIDTH};
use super::tokens::Tokens;

/// The most keys of a struct, and the most columns.
pub(super) const MOST_KEYS: usize = 10_000;
const MOST_REPEATS: usize = 100;
const LONGEST_LEAD_BYTES: usize = 256;

/// Places in [`Keys::leads`]. Those after the numbered keys follow.
const AFTER_BRACE: usize = 0;
const AFTER_UNNUMBERED: usize = 1;
const AFTER_NUMBERED: usize = 2;

#[derive(Clone)]
pub(super) struct Keys {
    numbers: HashMap<String, usize>,
    /// For each key, the last object that had it.
    seen_in: Vec<u64>,
    object: u64,
    leads: Vec<Lead>,
    /// The lead to try next.
    place: usize,
    /// What the last [`Member::New`] is called.
    new_name: String,
}

pub(super) enum Member {
    /// The object has closed.
    End,
    Known(usize),
    /// See [`Keys::new_name`]. If the object already has this key, `repeats` is that one's number.
    New {
        repeats: Option<usize>,
    },
}

/// What last stood between one value and the next, and the key in it.
#[derive(Clone, Default)]
struct Lead {
    head: [u8; WIDTH],
    /// A bit for each byte of `head` that counts; none until something is learnt.
    mask: u32,
    tail: Vec<u8>,
    bytes: usize,
    key: usize,
}

impl Lead {
    fn learn(&mut self, text: &[u8], key: usize) {
        self.head = lanes::padded(text);
        self.mask = u32::MAX >> WIDTH.saturating_sub(text.len());
        self.tail.clear();
        self.tail.extend(text.get(WIDTH..).unwrap_or_default());
        (self.bytes, self.key) = (text.len(), key);
    }

    #[inline(always)]
    fn is_at(&self, tokens: &Tokens, at: usize) -> bool {
        self.mask != 0
            && tokens.test(at, |text| lanes::same(&self.head, text)) & self.mask == self.mask
            && tokens.byte(at + self.bytes) > b' '
            && (self.tail.is_empty()
                || tokens.text.as_bytes()[at + WIDTH..].starts_with(&self.tail))
    }
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            numbers: HashMap::new(),
            seen_in: Vec::new(),
            object: 0,
            leads: vec![Lead::default(); AFTER_NUMBERED],
            place: AFTER_BRACE,
            new_name: String::new(),
        }
    }
}

impl Keys {
    pub fn count(&self) -> usize {
        self.seen_in.len()
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.numbers.get(name).copied()
    }

    /// Gives `name` the next number. The object that is being read has it.
    pub fn add(&mut self, name: String) -> usize {
        let key = self.count();
        self.seen_in.push(self.object);
        self.leads.push(Lead::default());
        self.add_spelling(name, key);
        key
    }

    /// Makes `name` another way to write `key`.
    pub fn add_spelling(&mut self, name: String, key: usize) {
        self.numbers.insert(name, key);
        self.mark(key);
    }

    /// The key as it is written; with `_1`, `_2` and so on if it repeats.
    pub fn new_name(&self) -> &str {
        &self.new_name
    }

    #[inline(always)]
    pub fn begin_object(&mut self) {
        (self.object, self.place) = (self.object + 1, AFTER_BRACE);
    }

    /// Whether the object that is being read, or was read last, has `key`.
    #[inline(always)]
    pub fn has(&self, key: usize) -> bool {
        self.seen_in[key] == self.object
    }

    #[inline(always)]
    fn mark(&mut self, key: usize) {
        (self.seen_in[key], self.place) = (self.object, AFTER_NUMBERED + key);
    }

    /// From just after the brace or a value to the start of the next value, or past the object.
    #[inline(always)]
    pub fn next(&mut self, tokens: &Tokens, at: usize) -> Parsed<(Member, usize)> {
        if tokens.byte(at) == b'}' {
            return Ok((Member::End, at + 1));
        }
        let lead = &self.leads[self.place];
        let (key, bytes) = (lead.key, lead.bytes);
        if lead.is_at(tokens, at) && !self.has(key) {
            self.mark(key);
            return Ok((Member::Known(key), at + bytes));
        }
        self.look_up(tokens, at)
    }

    #[inline(never)]
    fn look_up(&mut self, tokens: &Tokens, from: usize) -> Parsed<(Member, usize)> {
        let quote = match tokens.step(from, b'}', self.place == AFTER_BRACE)? {
            Ok(quote) => quote,
            Err(end) => return Ok((Member::End, end)),
        };
        let mut scratch = String::new();
        let (name, value) = tokens.key(quote, &mut scratch)?;
        let written = self.number(name);
        if let Some(key) = written.filter(|key| !self.has(*key)) {
            if value - from <= LONGEST_LEAD_BYTES {
                self.leads[self.place].learn(&tokens.text.as_bytes()[from..value], key);
            }
            self.mark(key);
            return Ok((Member::Known(key), value));
        }
        name.clone_into(&mut self.new_name);
        let mut suffixes = 1..=MOST_REPEATS;
        while let Some(key) = self.number(&self.new_name) {
            if !self.has(key) {
                self.mark(key);
                return Ok((Member::Known(key), value));
            }
            let Some(suffix) = suffixes.next() else {
                let why = format!("it repeats more than {MOST_REPEATS} times in one object");
                return Err(Flaw::refused(quote, why).under(Some(name)));
            };
            self.new_name = format!("{name}_{suffix}");
        }
        self.place = AFTER_UNNUMBERED;
        Ok((Member::New { repeats: written }, value))
    }
}
