//! One relation's text files: how much of them is surveyed, and the columns that they have together.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::DataType;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use trawl_resources::{Error, Result};
use trawl_scanner::format::{BareFiles, OwnSplits, RelationIo, UnionColumn, group_by_name};
use trawl_scanner::storage::File;
use trawl_scanner::{JSON_NOTE, RelationSpec, same_name};
use trawl_text::{Options, Settled, Syntax};

use super::cursor::Origin;
use super::splits::{Known, Reading, Splits};
use super::survey::{HEAD_BYTES, Survey, spawned};
use super::{extension, is_named_as, options};
use crate::manifests::hash_of;

/// How much of a relation's first file is surveyed at first.
const FIRST_HEAD_BYTES: u64 = 1 << 20;
/// Files with no more text than this, in all, are surveyed whole.
const SMALL_BYTES: u64 = 16 << 20;
/// How much further each round of a survey goes.
const GROWTH: u64 = 8;
const REMOTE_PARTS: usize = 32;
const MOST_WARNINGS: usize = 10;
/// A guess at what a column's survey takes in the cache.
const COLUMN_BYTES: u64 = 512;

pub(super) struct Relation<S: Syntax> {
    io: RelationIo,
    spec: RelationSpec,
    options: Options,
    first: File,
    part_bytes: u64,
    surveys: Mutex<HashMap<File, Arc<Survey<S>>>>,
}

/// A column of all the files, with the first file that has it.
struct United {
    name: String,
    settled: Settled,
    file: File,
}

impl<S: Syntax> Relation<S> {
    pub fn new(
        io: &RelationIo,
        spec: &RelationSpec,
        first: &File,
        part_bytes: u64,
    ) -> Result<Self> {
        let declared = (spec.columns.as_ref()).map(|columns| {
            columns
                .fields()
                .iter()
                .map(|it| it.name().clone())
                .collect()
        });
        Ok(Self {
            options: options::<S>(&spec.arguments, declared)?,
            io: io.clone(),
            spec: spec.clone(),
            first: first.clone(),
            surveys: Mutex::default(),
            part_bytes,
        })
    }

    fn origin(&self, file: &File) -> Origin {
        let mut options = self.options.clone();
        options.extension = extension(file);
        Origin {
            io: self.io.clone(),
            file: file.clone(),
            options: Arc::new(options),
            limit_key: S::RECORD_LIMIT.0,
            is_guessed: false,
        }
    }

    fn surveys(&self, files: &[File]) -> Vec<Arc<Survey<S>>> {
        let surveys = self.surveys.lock();
        files.iter().map(|file| surveys[file].clone()).collect()
    }

    /// Names a survey in the cache.
    fn key(&self, file: &File, reach_bytes: u64) -> [u64; 2] {
        let asked = (
            &self.spec.arguments,
            &self.options.declared,
            extension(file),
        );
        [hash_of((asked, self.part_bytes)), reach_bytes]
    }

    /// Takes a survey from the cache, if it has it.
    fn recall(&self, file: &File, reach_bytes: u64) -> bool {
        let Some(found) = self
            .io
            .cached::<Survey<S>>(&[file], self.key(file, reach_bytes))
        else {
            return false;
        };
        // The same bytes may go by another name now.
        let mut text = found.text.copy();
        text.file = file.clone();
        let survey = Survey {
            text: Arc::new(text),
            columns: found.columns.clone(),
            ..*found
        };
        self.surveys.lock().insert(file.clone(), Arc::new(survey));
        true
    }

    fn keep(&self, survey: Survey<S>, reach_bytes: u64) {
        let (file, survey) = (survey.text.file.clone(), Arc::new(survey));
        let bytes = (survey.columns.len() as u64 + 1) * COLUMN_BYTES;
        (self.io).cache(
            &[&file],
            self.key(&file, reach_bytes),
            survey.clone(),
            bytes,
        );
        self.surveys.lock().insert(file, survey);
    }

    /// Surveys at least the first `reach_bytes` of each file.
    async fn deepen(&self, surveys: Vec<Arc<Survey<S>>>, reach_bytes: u64) -> Result<()> {
        let (mut parts, mut most_bytes) = (Vec::new(), 1);
        for survey in surveys
            .iter()
            .filter(|it| !it.is_whole && it.end < reach_bytes)
        {
            let text = &survey.text;
            if self.recall(&text.file, reach_bytes) {
                continue;
            }
            let (origin, all) = (self.origin(&text.file), text.parts());
            let end = reach_bytes
                .div_ceil(text.part_bytes)
                .clamp(all.start + 1, all.end);
            most_bytes = most_bytes.max(text.memory_bytes(all.start));
            let part = |part| (origin.clone(), text.clone(), part, part + 1 == end);
            parts.extend((all.start..end).map(part));
        }
        let wanted = match self.first.is_local() {
            true => 2 * self.io.options().manifest_parallelism(),
            false => REMOTE_PARTS,
        };
        let affordable = (self.io.memory().limit_bytes() / 4 / most_bytes) as usize;
        let jobs = parts
            .into_iter()
            .map(|(origin, text, part, is_final)| async move {
                let survey = spawned(Survey::of_part((origin, text), part, reach_bytes)).await?;
                Ok::<_, Error>((survey, is_final))
            });
        let jobs: Vec<_> = jobs.collect();
        let mut done = stream::iter(jobs).buffered(wanted.min(affordable).max(1));
        let mut so_far: Option<Survey<S>> = None;
        while let Some((next, is_final)) = done.try_next().await? {
            match &mut so_far {
                Some(survey) => survey.append(next),
                None => so_far = Some(next),
            }
            if let Some(survey) = so_far.take_if(|_| is_final) {
                self.keep(survey, reach_bytes);
            }
        }
        Ok(())
    }

    fn unite(&self, surveys: &[Arc<Survey<S>>]) -> Vec<United> {
        let groups = group_by_name(surveys.iter().map(|survey| {
            (survey.columns.iter()).map(move |(name, shape)| (&**name, (shape, &survey.text.file)))
        }));
        let merged = groups.iter().map(|(_, shapes)| {
            let mut merged = shapes[0].0.clone();
            (shapes[1..].iter()).for_each(|(shape, _)| S::merge(&mut merged, shape));
            merged
        });
        let settled = S::settle(&merged.collect::<Vec<_>>(), &self.options);
        let united = groups
            .iter()
            .zip(settled)
            .map(|((name, shapes), settled)| United {
                name: name.to_string(),
                file: shapes[0].1.clone(),
                settled,
            });
        united.collect()
    }

    fn declared_type(&self, name: &str) -> Option<&DataType> {
        let typed = self.spec.types.iter().map(|(name, it)| (name, it));
        let columns = self.spec.columns.iter().flat_map(|it| it.fields());
        let mut all = typed.chain(columns.map(|it| (it.name(), it.data_type())));
        (all.find(|(other, _)| same_name(other, name))).map(|(_, data_type)| data_type)
    }

    /// Whether more rows could change how the statement reads this column.
    fn is_open(&self, column: &United) -> bool {
        let is_named = || (self.spec.hints.names.iter()).any(|it| same_name(it, &column.name));
        let Settled {
            doubt, is_blank, ..
        } = &column.settled;
        doubt.is_some()
            && !self
                .declared_type(&column.name)
                .is_some_and(DataType::is_string)
            || *is_blank && self.declared_type(&column.name).is_none() && is_named()
    }

    /// Whether its values, or the items of its lists, are of several kinds and so are kept as JSON.
    fn holds_json(&self, column: &United) -> bool {
        let mut leaf = &column.settled.data_type;
        while let DataType::List(item) = leaf {
            leaf = item.data_type();
        }
        let is_declared =
            self.options.declared.is_some() || self.declared_type(&column.name).is_some();
        leaf.is_string() && !column.settled.verbatim.is_empty() && !is_declared
    }
}

impl United {
    fn doubt(&self) -> Option<String> {
        let (name, file, doubt) = (&self.name, self.file.name(), self.settled.doubt.as_ref()?);
        Some(format!(
            "column \"{name}\" of '{file}' is ambiguous: {doubt}"
        ))
    }
}

#[async_trait]
impl<S: Syntax> BareFiles for Relation<S> {
    fn opening_bytes(&self) -> u64 {
        2 * HEAD_BYTES
    }

    async fn open(&self, file: &File) -> Result<usize> {
        if self.spec.format.is_none() && !is_named_as::<S>(file) {
            return Err(Error::invalid(format!(
                "'{}' is not named as a {} file, as '{}' is; choose files with a glob, or use read_{1}",
                file.name(),
                S::NAME,
                self.first.name()
            )));
        }
        let reach_bytes = if *file == self.first {
            FIRST_HEAD_BYTES
        } else {
            HEAD_BYTES
        };
        let is_known = self.surveys.lock().contains_key(file);
        if !is_known && !self.recall(file, reach_bytes) {
            let survey = Survey::of_head(self.origin(file), reach_bytes, self.part_bytes);
            self.keep(spawned(survey).await?, reach_bytes);
        }
        Ok(self.surveys.lock()[file].rows)
    }

    async fn columns(&self, files: &[File]) -> Result<Vec<UnionColumn>> {
        let text_bytes = |it: &Arc<Survey<S>>| it.text.as_text_bytes(it.text.file.size());
        let total_bytes = (self.surveys(files).iter().map(text_bytes)).fold(0, u64::saturating_add);
        let least_rows = self.options.sample_rows.unwrap_or(0);
        if self.spec.types_from_all_rows || least_rows == usize::MAX {
            self.deepen(self.surveys(files), u64::MAX).await?;
        } else if total_bytes <= SMALL_BYTES {
            self.deepen(self.surveys(files), 2 * SMALL_BYTES).await?;
        }
        let mut reach_bytes = FIRST_HEAD_BYTES / 2;
        let united = loop {
            let surveys = self.surveys(files);
            let united = self.unite(&surveys);
            let is_open = united.iter().any(|column| self.is_open(column));
            let is_short = |it: &Arc<Survey<S>>| !it.is_whole && (is_open || it.rows < least_rows);
            let short: Vec<_> = surveys.into_iter().filter(is_short).collect();
            if short.is_empty() {
                break united;
            }
            reach_bytes = reach_bytes.saturating_mul(GROWTH);
            self.deepen(short, reach_bytes).await?;
        };
        if let Some(listed) = self.options.list(&["columns"]) {
            let untyped = |name| UnionColumn {
                name,
                data_type: Ok(DataType::Null),
                notes: Default::default(),
            };
            return Ok(listed.into_iter().map(untyped).collect());
        }
        // A table needs a column, and JSON that has no key names none.
        if united.is_empty() && S::HAS_LATE_COLUMNS {
            return Ok(vec![UnionColumn {
                name: S::NAME.to_owned(),
                data_type: Ok(DataType::Utf8View),
                notes: Default::default(),
            }]);
        }
        if united.is_empty() && !S::HAS_LATE_COLUMNS && self.options.declared.is_none() {
            let name = files.first().unwrap_or(&self.first).name();
            return Err(Error::invalid(format!(
                "'{name}' has no header and no rows"
            )));
        }
        let column = |column: United| UnionColumn {
            notes: (self
                .holds_json(&column)
                .then(|| (JSON_NOTE.to_owned(), String::new())))
            .into_iter()
            .collect(),
            data_type: (column.doubt().map(Error::invalid))
                .map_or(Ok(column.settled.data_type), Err),
            name: column.name,
        };
        Ok(united.into_iter().map(column).collect())
    }

    fn look_further(&mut self) -> bool {
        S::HAS_LATE_COLUMNS && !std::mem::replace(&mut self.spec.types_from_all_rows, true)
    }

    fn is_guessed(&self, files: &[File]) -> bool {
        self.surveys(files).iter().any(|survey| !survey.is_whole)
    }

    fn warnings(&self, files: &[File]) -> Vec<String> {
        let surveys = self.surveys(files);
        // Each is told once, so that no number of files crowds another out.
        let mut told = BTreeMap::new();
        for text in surveys.iter().map(|survey| &survey.text) {
            for warning in text.syntax.warnings() {
                told.entry(*warning).or_insert((text.file.name(), 0)).1 += 1;
            }
        }
        let all = told.into_iter().map(|(warning, files)| match files {
            (name, 1) => format!("'{name}': {warning}"),
            (name, count) => format!("'{name}' and {} more: {warning}", count - 1),
        });
        // `DESCRIBE` uses no column, and shows no type for one in doubt.
        let described = self.spec.schema_from_all.then(|| self.unite(&surveys));
        let open = described
            .into_iter()
            .flatten()
            .filter(|it| self.is_open(it));
        all.chain(open.filter_map(|it| it.doubt()))
            .take(MOST_WARNINGS)
            .collect()
    }

    fn splits(&self, files: &[File]) -> Arc<dyn OwnSplits> {
        let surveys = self.surveys(files);
        let known = |column: United| Known {
            doubt: column.doubt(),
            name: column.name,
            spelling: column.settled.spelling,
            verbatim: column.settled.verbatim,
        };
        let reading = Reading {
            columns: self.unite(&surveys).into_iter().map(known).collect(),
            arguments: self.spec.arguments.clone(),
            declared: self.options.declared.clone(),
            typed: self
                .spec
                .types
                .iter()
                .map(|(name, _)| name.clone())
                .collect(),
            filename: self.spec.filename,
            is_guessed: self.is_guessed(files),
        };
        Arc::new(Splits::new(reading, &surveys, self.io.shortcuts()))
    }
}
