//! Finds one file's syntax, and what its columns hold.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::JoinSet;
use trawl_resources::{Error, Result};
use trawl_text::{Block, Decoder, Syntax};

use super::cursor::{BLOCK_BYTES, Origin};
use super::parts::{COMPRESSION_RATIO, Part, SLACK_BYTES, TextFile};

/// What a syntax is sniffed from, and the least that is surveyed.
pub(super) const HEAD_BYTES: u64 = 128 << 10;

/// What some records from the start of a file have shown.
pub(super) struct Survey<S: Syntax> {
    pub text: Arc<TextFile<S>>,
    pub columns: Vec<(String, S::Shape)>,
    pub rows: usize,
    /// The offset at which those records end.
    pub end: u64,
    pub is_whole: bool,
}

/// Runs `work` on any thread. Dropping the future stops it.
pub(super) async fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut task = JoinSet::new();
    task.spawn(work);
    let done = task.join_next().await.and_then(|done| done.ok());
    done.unwrap_or_else(|| Err(Error::bug("the survey of a file gave up")))
}

impl<S: Syntax> Survey<S> {
    /// Of the records that start in the first `reach_bytes`.
    pub async fn of_head(origin: Origin, reach_bytes: u64, part_bytes: u64) -> Result<Self> {
        let fetched = origin.file.size().min(reach_bytes + SLACK_BYTES);
        let _reserved = origin.io.memory().reserve(2 * fetched).await?;
        let first = origin.read(0..fetched).await?;
        let is_verbatim = Decoder::verbatim_from(&first, &origin.options).is_some();
        // A decoder holds a step's bytes and their text.
        let decoded = (fetched * COMPRESSION_RATIO).min(BLOCK_BYTES as u64);
        let _decoding = origin
            .io
            .memory()
            .reserve(if is_verbatim { 0 } else { 2 * decoded })
            .await?;
        let mut cursor = origin.whole(first, 1);
        let sniff = |head: Block| {
            let found = S::sniff(head, &origin.options)?;
            Ok(found.map(|(syntax, start)| (start, syntax)))
        };
        let syntax = cursor.offer(HEAD_BYTES as usize, sniff).await?;
        let text = Arc::new(TextFile {
            file: origin.file.clone(),
            syntax: syntax.ok_or_else(|| Error::bug("a whole file was not enough to sniff"))?,
            start: cursor.offset,
            starts: Default::default(),
            is_verbatim,
            part_bytes,
        });
        if !is_verbatim || fetched < origin.file.size() {
            cursor.stop = reach_bytes.max(cursor.offset + 1);
        }
        Self::of_records(&origin, Part::new(cursor, &text.syntax), text).await
    }

    /// Of one part, or of as much of an uncut file as starts in `reach_bytes`.
    pub async fn of_part(
        (origin, text): (Origin, Arc<TextFile<S>>),
        part: u64,
        reach_bytes: u64,
    ) -> Result<Self> {
        let _reserved = origin.io.memory().reserve(text.memory_bytes(part)).await?;
        let mut records = text.open(&origin, part).await?;
        if !text.is_cut() {
            records.cursor.stop = reach_bytes.max(text.start + 1);
        }
        Self::of_records(&origin, records, text).await
    }

    async fn of_records(
        origin: &Origin,
        mut part: Part<S>,
        text: Arc<TextFile<S>>,
    ) -> Result<Self> {
        let (mut columns, mut rows) = (Vec::new(), 0);
        let mut survey = |syntax: &mut S, block: Block| {
            Ok((syntax.survey(block, &origin.options, &mut columns)?, ()))
        };
        while let Some((more, ())) = part.next(&mut survey).await? {
            rows += more;
            tokio::task::yield_now().await;
        }
        Ok(Self {
            is_whole: part.cursor.is_at_end(),
            end: part.cursor.offset,
            text,
            columns,
            rows,
        })
    }

    /// Adds the survey of the records that follow.
    pub fn append(&mut self, next: Self) {
        let places = self.columns.iter().map(|(name, _)| name.clone()).zip(0..);
        let places: HashMap<String, usize> = places.collect();
        for (name, shape) in next.columns {
            match places.get(&name) {
                Some(place) => S::merge(&mut self.columns[*place].1, &shape),
                None => self.columns.push((name, shape)),
            }
        }
        (self.rows, self.end, self.is_whole) = (self.rows + next.rows, next.end, next.is_whole);
    }
}
