//! Finds names for completion. A slow answer is not waited for, but is there for the next Tab.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::DataType;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::runner::Runner;

/// How long Tab may hold the prompt.
const PATIENCE: Duration = Duration::from_millis(400);
/// A listing takes in every folder below, so in a large bucket it is given up.
const LONGEST_LISTING: Duration = Duration::from_secs(3);
const MOST_FILES: usize = 10_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Question {
    /// The first column of this query.
    Values(String),
    /// The columns of this relation.
    Columns(String),
    /// What is in this folder, which is empty or ends in `/`. The names of folders end in `/` too.
    Entries(String),
    /// The same, on this machine even if statements run on a server.
    OnDisk(String),
}

pub struct LookUp {
    runner: Runner,
    workers: Handle,
    asked: RefCell<HashMap<Question, Shared<BoxFuture<'static, Vec<String>>>>>,
}

impl LookUp {
    pub fn new(runner: Runner, workers: Handle) -> Self {
        Self {
            runner,
            workers,
            asked: RefCell::default(),
        }
    }

    /// One list for each question: empty if it failed, or is not answered yet.
    pub fn answers(&self, questions: impl IntoIterator<Item = Question>) -> Vec<Vec<String>> {
        let mut asked = self.asked.borrow_mut();
        let ask = |question: &Question| {
            let task = (self.workers).spawn(answer(self.runner.clone(), question.clone()));
            let names =
                AbortOnDropHandle::new(task).map(|it| it.ok().flatten().unwrap_or_default());
            names.boxed().shared()
        };
        let answers = questions.into_iter().map(|question| {
            let answer = asked.entry(question).or_insert_with_key(ask).clone();
            async { timeout(PATIENCE, answer).await.unwrap_or_default() }
        });
        self.workers.block_on(join_all(answers))
    }

    /// Drops what is known, and ends the look-ups that still run.
    pub fn forget(&self) {
        self.asked.take();
    }
}

async fn answer(runner: Runner, question: Question) -> Option<Vec<String>> {
    match question {
        Question::Values(sql) => Some(first_column(&runner.ask(&sql).await?.1)),
        Question::Columns(relation) => {
            // Unlike DESCRIBE, this opens only the first file.
            let (schema, _) = (runner.ask(&format!("SELECT * FROM {relation} LIMIT 0"))).await?;
            Some(schema.fields().iter().map(|it| it.name().clone()).collect())
        }
        Question::Entries(folder)
            if matches!(runner, Runner::Local(..)) && !folder.contains("://") =>
        {
            on_disk(folder).await
        }
        Question::OnDisk(folder) => on_disk(folder).await,
        Question::Entries(folder) => timeout(LONGEST_LISTING, listed(&runner, &folder))
            .await
            .ok()?,
    }
}

fn first_column(batches: &[RecordBatch]) -> Vec<String> {
    let texts = |batch: &RecordBatch| {
        let column = arrow::compute::cast(batch.columns().first()?, &DataType::Utf8).ok()?;
        let values = column.as_string::<i32>().iter().flatten();
        Some(values.map(str::to_owned).collect::<Vec<_>>())
    };
    batches.iter().filter_map(texts).flatten().collect()
}

/// `path`, with the home folder for a leading `~`.
pub fn expanded(path: &str) -> PathBuf {
    match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => path.into(),
    }
}

async fn on_disk(folder: String) -> Option<Vec<String>> {
    let read = move || {
        let entries = std::fs::read_dir(expanded(&folder).join(".")).ok()?;
        let names = entries.flatten().take(MOST_FILES).filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            Some(name + if entry.path().is_dir() { "/" } else { "" })
        });
        Some(names.collect())
    };
    tokio::task::spawn_blocking(read).await.ok()?
}

/// In a bucket, or on a server's disk.
async fn listed(runner: &Runner, folder: &str) -> Option<Vec<String>> {
    // The web has no listings, and `s3://` alone names no bucket.
    if folder.is_empty() || folder.starts_with("http") || folder.ends_with("//") {
        return None;
    }
    let quoted = folder.replace('\'', "''");
    let sql = format!("SELECT path FROM list_files('{quoted}') LIMIT {MOST_FILES}");
    let entry = |path: &String| {
        let below = path.split_once(folder)?.1;
        below.split_inclusive('/').next().map(str::to_owned)
    };
    let paths = first_column(&runner.ask(&sql).await?.1);
    Some(paths.iter().filter_map(entry).collect())
}
