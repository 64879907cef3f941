//! Reads the footers of files as they are found.

use futures::{Stream, StreamExt, TryStreamExt};
use trawl_resources::{Result, Share};

/// Footers fetched at once, memory allowing.
const FOOTERS_IN_FLIGHT: u64 = 512;

/// How many footers to fetch at once, if each takes `tail_bytes`.
pub(crate) fn in_flight(memory: &Share, tail_bytes: u64) -> usize {
    (memory.limit_bytes() / 16 / tail_bytes.max(1)).clamp(1, FOOTERS_IN_FLIGHT) as usize
}

/// Runs `openings` in order, until what they have opened holds `rows` rows.
pub(crate) async fn open_enough<T>(
    mut openings: impl Stream<Item = Result<impl Future<Output = Result<T>>>> + Unpin,
    in_flight: usize,
    rows: Option<usize>,
    rows_of: impl Fn(&T) -> usize,
) -> Result<Vec<T>> {
    let mut files: Vec<T> = Vec::new();
    loop {
        // Under a limit, each round opens as many files as all the rounds before it.
        let (before, round) = (files.len(), rows.map_or(usize::MAX, |_| files.len().max(1)));
        let opening = openings.by_ref().take(round).try_buffered(in_flight);
        files.extend(opening.try_collect::<Vec<_>>().await?);
        let mut held = 0;
        let is_enough = |open: &T| {
            held += rows_of(open);
            rows.is_some_and(|rows| held >= rows)
        };
        if let Some(last) = files.iter().position(is_enough) {
            files.truncate(last + 1);
            return Ok(files);
        }
        if files.len() - before < round {
            return Ok(files);
        }
    }
}
