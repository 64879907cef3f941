//! Sends each member of an object to its key's array: the fields of a struct, or a table's columns.

use arrow::array::ArrayRef;
use arrow::error::ArrowError;

use super::flaw::{Cause, Flaw, Parsed};
use super::keys::{Keys, MOST_KEYS, Member};
use super::nodes::{Node, Work};
use super::tokens::Tokens;

/// What becomes of a key that is neither wanted nor known.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strangers {
    /// The user listed the keys of interest.
    Skipped,
    /// It would be lost.
    Refused,
}

pub(super) struct Members<'a> {
    /// The wanted keys have the first numbers.
    keys: Keys,
    wanted: Vec<Node<'a>>,
    names: Vec<String>,
    /// Wanted keys, in lower case, that may be spelt otherwise in the file.
    loosely_spelt: Vec<(String, usize)>,
    strangers: Strangers,
    depth: usize,
}

impl<'a> Members<'a> {
    pub fn new(strangers: Strangers, depth: usize) -> Self {
        Self {
            keys: Keys::default(),
            wanted: Vec::new(),
            names: Vec::new(),
            loosely_spelt: Vec::new(),
            strangers,
            depth,
        }
    }

    /// Comes before any [`Self::ignore`].
    pub fn want(&mut self, name: &str, node: Node<'a>, is_in_any_case: bool) {
        let key = self.keys.add(name.to_owned());
        (self.loosely_spelt).extend(is_in_any_case.then(|| (name.to_lowercase(), key)));
        self.wanted.push(node);
        self.names.push(name.to_owned());
    }

    pub fn ignore(&mut self, name: &str) {
        if self.keys.number(name).is_none() {
            self.keys.add(name.to_owned());
        }
    }

    pub fn read(&mut self, tokens: &Tokens, start: usize, work: &mut Work) -> Parsed {
        let (mut at, mut missing) = (start + 1, self.wanted.len());
        self.keys.begin_object();
        let end = loop {
            let (member, value) = self.keys.next(tokens, at)?;
            let key = match member {
                Member::End => break value,
                Member::Known(key) => key,
                Member::New { repeats } => self.meet(value, repeats)?,
            };
            at = match self.wanted.get_mut(key) {
                None => tokens.skip(value, self.depth + 1)?,
                Some(node) => {
                    missing -= 1;
                    let read = node.read(tokens, value, work);
                    read.map_err(|flaw| flaw.under(Some(&self.names[key])))?
                }
            };
        };
        if missing > 0 {
            let wanted = self.wanted.iter_mut().enumerate();
            for (_, node) in wanted.filter(|(key, _)| !self.keys.has(*key)) {
                node.push_null(work);
            }
            work.padding += missing;
        }
        Ok(end)
    }

    /// The number of a key that has none yet; one past any, if it is left without.
    #[cold]
    fn meet(&mut self, at: usize, repeats: Option<usize>) -> Parsed {
        let name = self.keys.new_name().to_owned();
        if self.strangers == Strangers::Refused {
            return Err(Flaw::new(at, Cause::NewKey).under(Some(&name)));
        }
        let lower = name.to_lowercase();
        let meant = self.loosely_spelt.iter().find(|(it, _)| *it == lower);
        match (meant.map(|(_, key)| *key), repeats) {
            (Some(key), _) if !self.keys.has(key) => {
                self.keys.add_spelling(name, key);
                Ok(key)
            }
            (Some(key), _) | (_, Some(key)) if key < self.wanted.len() => {
                let why = format!("it repeats in one object; declare \"{name}\" too, to keep both");
                Err(Flaw::refused(at, why).under(Some(&self.names[key])))
            }
            _ if self.keys.count() < MOST_KEYS && repeats.is_none() => Ok(self.keys.add(name)),
            _ => Ok(usize::MAX),
        }
    }

    pub fn push_nulls(&mut self, work: &mut Work) {
        self.wanted.iter_mut().for_each(|node| node.push_null(work));
        work.padding += self.wanted.len();
    }

    pub fn finish(self, rows: usize) -> Result<Vec<(String, ArrayRef)>, ArrowError> {
        let arrays = self.names.into_iter().zip(self.wanted);
        (arrays.map(|(name, node)| Ok((name, node.finish(rows)?)))).collect()
    }
}
