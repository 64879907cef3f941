//! The splits of one scan, each a part of a file: what they cost, how they travel, and their arrays.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{Field, SchemaRef};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use trawl_resources::{Error, Result};
use trawl_scanner::format::{OwnSplits, Piece, Pieces, SplitCost, Values, Wanted, path_value};
use trawl_scanner::same_name;
use trawl_scanner::storage::File;
use trawl_text::{Block, Column, Request, Spelling, Syntax};

use super::cursor::Origin;
use super::options;
use super::parts::TextFile;
use super::survey::Survey;

const MOST_PART_BYTES: u64 = 1 << 30;

/// How a relation reads all its files.
#[derive(Serialize, Deserialize)]
pub(super) struct Reading {
    pub columns: Vec<Known>,
    pub arguments: Vec<(String, String)>,
    /// The columns, if the user listed them all.
    pub declared: Option<Vec<String>>,
    /// Those that `types` names.
    pub typed: Vec<String>,
    pub filename: bool,
    pub is_guessed: bool,
}

/// A column that the surveys found.
#[derive(Serialize, Deserialize)]
pub(super) struct Known {
    pub name: String,
    pub spelling: Spelling,
    pub verbatim: Vec<usize>,
    pub doubt: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "S: Syntax")]
struct Surveyed<S> {
    text: TextFile<S>,
    names: Vec<String>,
    row_bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "S: Syntax")]
pub(super) struct Splits<S> {
    reading: Arc<Reading>,
    files: Vec<Arc<Surveyed<S>>>,
    /// A file's place, and the number of its part.
    parts: Vec<(usize, u64)>,
    #[serde(skip)]
    exact_rows: Option<usize>,
}

/// Finds names by their exact spelling, or else in any letter case.
struct Index<'a>(HashMap<&'a str, usize>, HashMap<String, usize>);

impl<'a> Index<'a> {
    fn new(names: impl Iterator<Item = &'a String> + Clone) -> Self {
        let folded = names.clone().map(|name| name.to_lowercase());
        Self(
            names.map(|it| &**it).zip(0..).collect(),
            folded.zip(0..).collect(),
        )
    }

    fn find(&self, name: &str) -> Option<usize> {
        let found = self
            .0
            .get(name)
            .or_else(|| self.1.get(&name.to_lowercase()));
        found.copied()
    }
}

impl<S: Syntax> Splits<S> {
    pub fn new(reading: Reading, surveys: &[Arc<Survey<S>>], counts: bool) -> Self {
        let surveyed = |survey: &Arc<Survey<S>>| Surveyed {
            text: survey.text.copy(),
            names: survey.columns.iter().map(|it| it.0.clone()).collect(),
            row_bytes: survey.end / (survey.rows as u64).max(1),
        };
        let parts = (surveys.iter().enumerate())
            .flat_map(|(file, survey)| survey.text.parts().map(move |part| (file, part)));
        let rows = surveys.iter().map(|survey| survey.rows);
        Self {
            exact_rows: (counts && !reading.is_guessed).then(|| rows.sum()),
            reading: Arc::new(reading),
            files: surveys.iter().map(surveyed).map(Arc::new).collect(),
            parts: parts.collect(),
        }
    }

    pub fn decode(encoded: &RawValue) -> Result<Self> {
        let malformed =
            || Error::bad_data(format!("the splits of a {} scan are malformed", S::NAME));
        let decoded: Self = serde_json::from_str(encoded.get()).map_err(|_| malformed())?;
        let is_sound = decoded.parts.iter().all(|(file, part)| {
            decoded.files.get(*file).is_some_and(|file| {
                let text = &file.text;
                (1..=MOST_PART_BYTES).contains(&text.part_bytes) && text.parts().contains(part)
            })
        });
        is_sound.then_some(decoded).ok_or_else(malformed)
    }

    /// What to ask of a file, and for each wanted column the value that it has without asking.
    fn request(
        &self,
        file: &Surveyed<S>,
        wanted: &SchemaRef,
    ) -> Result<(Request, Vec<Option<ArrayRef>>)> {
        let reading = &*self.reading;
        let known_names = reading.columns.iter().map(|it| &it.name);
        let (known, own) = (
            Index::new(known_names.clone()),
            Index::new(file.names.iter()),
        );
        let mut columns = Vec::new();
        let mut constant = |field: &Arc<Field>| {
            let (name, data_type) = (field.name(), field.data_type());
            let of_path = path_value(file.text.file.name(), (name, data_type), reading.filename)?;
            // A spelling that is another column's own is not this one's.
            let position = (own.find(name)).filter(|at| {
                file.names[*at] == *name || known.find(&file.names[*at]) == known.find(name)
            });
            if of_path.is_some() || position.is_none() && !S::HAS_LATE_COLUMNS {
                return Ok(of_path.or_else(|| Some(new_null_array(data_type, 1))));
            }
            let found = known.find(name).map(|at| &reading.columns[at]);
            if let Some(doubt) = found
                .and_then(|it| it.doubt.as_ref())
                .filter(|_| !data_type.is_string())
            {
                return Err(Error::invalid(doubt));
            }
            let is_typed = |typed: &String| {
                typed == name || same_name(typed, name) && !known.0.contains_key(&**typed)
            };
            let is_declared = reading.declared.is_some() || reading.typed.iter().any(is_typed);
            columns.push(Column {
                name: position.map_or(name, |at| &file.names[at]).clone(),
                data_type: data_type.clone(),
                spelling: found.map(|it| it.spelling).unwrap_or_default(),
                verbatim: (found.filter(|_| !is_declared))
                    .map_or(Vec::new(), |it| it.verbatim.clone()),
                position,
                is_declared,
            });
            Ok(None)
        };
        let constants = (wanted.fields().iter().map(&mut constant)).collect::<Result<_>>()?;
        let request = Request {
            columns,
            known: (reading.declared.is_none()).then(|| known_names.cloned().collect()),
            own: file.names.clone(),
            options: options::<S>(&reading.arguments, reading.declared.clone())?,
        };
        Ok((request, constants))
    }
}

#[async_trait]
impl<S: Syntax> OwnSplits for Splits<S> {
    fn count(&self) -> usize {
        self.parts.len()
    }

    fn exact_rows(&self) -> Option<usize> {
        self.exact_rows
    }

    fn cost(&self, split: usize, _: &SchemaRef) -> SplitCost {
        let (file, part) = self.parts[split];
        let Surveyed {
            text, row_bytes, ..
        } = &*self.files[file];
        SplitCost {
            rows: text.text_bytes(part).div_ceil((*row_bytes).max(1)) as usize,
            stored_bytes: text.stored_bytes(part),
            memory_bytes: text.memory_bytes(part),
        }
    }

    fn file(&self, split: usize) -> Option<&File> {
        Some(&self.files[self.parts[split].0].text.file)
    }

    async fn open(self: Arc<Self>, split: usize, wanted: Wanted) -> Result<Pieces> {
        let (file, part) = self.parts[split];
        let file = &self.files[file];
        let (request, constants) = self.request(file, &wanted.columns)?;
        let origin = Origin {
            io: wanted.io,
            file: file.text.file.clone(),
            options: Arc::new(request.options.clone()),
            limit_key: S::RECORD_LIMIT.0,
            is_guessed: self.reading.is_guessed,
        };
        let state = (file.text.open(&origin, part).await?, request, constants);
        let pieces = stream::try_unfold(state, |(mut part, request, constants)| async move {
            let read = part.next(|syntax: &mut S, block: Block| syntax.read(block, &request));
            let Some((rows, arrays)) = read.await? else {
                return Ok(None);
            };
            let mut arrays = arrays.into_iter().map(Values::Array);
            let column =
                |it: &Option<ArrayRef>| it.clone().map(Values::Constant).or_else(|| arrays.next());
            let columns = constants.iter().filter_map(column).collect();
            Ok(Some((
                Piece::Rows { columns, rows },
                (part, request, constants),
            )))
        });
        Ok(pieces.boxed())
    }

    fn encode(&self, splits: &[usize]) -> Result<Box<RawValue>> {
        let (mut files, mut places) = (Vec::new(), BTreeMap::new());
        let moved = |split: &usize| {
            let (file, part) = self.parts[*split];
            let place = places.entry(file).or_insert_with(|| {
                files.push(self.files[file].clone());
                files.len() - 1
            });
            (*place, part)
        };
        let some = Self {
            parts: splits.iter().map(moved).collect(),
            reading: self.reading.clone(),
            exact_rows: None,
            files,
        };
        to_raw_value(&some).map_err(|error| Error::bug("cannot encode splits").with_source(error))
    }
}
