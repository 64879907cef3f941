//! Writes a result so that it suits its reader, and never meets the progress line.

use std::collections::VecDeque;
use std::fs::File;
use std::io::IsTerminal;
use std::num::NonZeroUsize;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use trawl_output::{Fit, Format, Gap, PAGE_ROWS, Rows, TextFormat};

use crate::failure::Result;
use crate::progress::Watch;
use crate::terminal;

/// What the user has chosen of how results look.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub format: Option<TextFormat>,
    /// A table on a terminal shows no more rows than this.
    pub most_rows: Option<NonZeroUsize>,
    /// Whether the line of cost follows every result, or none; by default, one that was slow.
    pub timer: Option<bool>,
}

/// `format` wins over the style's.
pub async fn present(
    mut rows: Rows,
    (format, style): (Option<Format>, Style),
    file: File,
    watch: &mut Watch,
) -> Result<()> {
    let suiting = || Format::Text(style.format.unwrap_or(TextFormat::suiting(&file)));
    let format = format.unwrap_or_else(suiting);
    let is_table = matches!(format, Format::Text(TextFormat::Table));
    if is_table && file.is_terminal() {
        let gap = match style.most_rows {
            Some(most) => watch.during(shorten(&mut rows, most.get())).await?,
            None => {
                watch.during(wait_for(&mut rows, PAGE_ROWS)).await;
                None
            }
        };
        let fit = Fit {
            width: terminal::width(&file),
            always_counts: style.timer != Some(true),
            gap,
        };
        return Ok(trawl_output::write_table(rows, Some(fit), file).await?);
    }
    if !watch.is_enabled() || file.metadata()?.is_file() {
        return Ok((watch.during(trawl_output::write(rows, format, file))).await?);
    }
    // What goes into a pipe may come out on the terminal.
    let held_rows = if is_table { PAGE_ROWS } else { 1 };
    watch.during(wait_for(&mut rows, held_rows)).await;
    Ok(trawl_output::write(rows, format, file).await?)
}

/// Returns once `count` rows are at hand, or the query has ended. All stay in `rows`.
async fn wait_for(rows: &mut Rows, count: usize) {
    let mut rest = std::mem::replace(&mut rows.batches, stream::empty().boxed()).fuse();
    let (mut first, mut seen) = (Vec::new(), 0);
    while seen < count
        && let Some(batch) = rest.next().await
    {
        seen += batch.as_ref().map_or(count, RecordBatch::num_rows);
        first.push(batch);
    }
    rows.batches = stream::iter(first).chain(rest).boxed();
}

/// Runs the query to its end, and leaves `most` of its first and last rows in `rows`.
async fn shorten(rows: &mut Rows, most: usize) -> Result<Option<Gap>> {
    let (head_rows, tail_rows) = (most.div_ceil(2), most / 2);
    let (mut head, mut tail) = (Vec::new(), VecDeque::<RecordBatch>::new());
    let (mut in_head, mut in_tail, mut left_out) = (0, 0, 0);
    while let Some(batch) = rows.batches.try_next().await? {
        let taken = batch.num_rows().min(head_rows - in_head);
        head.extend((taken > 0).then(|| batch.slice(0, taken)));
        tail.push_back(batch.slice(taken, batch.num_rows() - taken));
        (in_head, in_tail) = (in_head + taken, in_tail + batch.num_rows() - taken);
        while in_tail > tail_rows
            && let Some(oldest) = tail.pop_front()
        {
            let dropped = oldest.num_rows().min(in_tail - tail_rows);
            if dropped < oldest.num_rows() {
                tail.push_front(oldest.slice(dropped, oldest.num_rows() - dropped));
            }
            (in_tail, left_out) = (in_tail - dropped, left_out + dropped as u64);
        }
        // A source that is always ready would keep the progress line from being drawn.
        tokio::task::yield_now().await;
    }
    rows.batches = stream::iter(head.into_iter().chain(tail).map(Ok)).boxed();
    Ok((left_out > 0).then_some(Gap {
        after: head_rows,
        rows: left_out,
    }))
}
