//! The words of the progress line and of the line of cost.

use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};
use trawl_engine::Progress;

/// Estimates the time left from the pace since a scan was first seen.
#[derive(Default)]
pub struct Pace {
    first: Option<(Duration, f64)>,
    latest: f64,
}

impl Pace {
    pub fn time_left(&mut self, elapsed: Duration, fraction: f64) -> Option<Duration> {
        // It falls when another scan starts.
        if fraction < std::mem::replace(&mut self.latest, fraction) {
            self.first = None;
        }
        let (began, first) = *self.first.get_or_insert((elapsed, fraction));
        let seconds = (elapsed - began).as_secs_f64() * (1.0 - fraction) / (fraction - first);
        (Duration::try_from_secs_f64(seconds).ok()).filter(|left| !left.is_zero())
    }
}

/// What matters most comes first, since a narrow terminal cuts the rest.
pub fn progress(elapsed: Duration, figures: Option<&Progress>, left: Option<Duration>) -> String {
    let elapsed = format!("{:.1} s", elapsed.as_secs_f64());
    let Some(figures) = figures else {
        return format!("waiting for the server, {elapsed}");
    };
    let covered = &figures.covered;
    let stage = match figures.fraction {
        Some(fraction) if fraction < 1.0 => format!("reading {}%", (fraction * 100.0) as u8),
        None if !figures.is_planned && covered.footers == 0 => "finding files".to_owned(),
        None if !figures.is_planned => format!("opened {}", counted(covered.footers, "file")),
        _ => "running".to_owned(),
    };
    let (done, files) = (HumanCount(covered.files_done), covered.files);
    let parts = [
        Some(stage),
        Some(elapsed),
        left.map(|left| format!("{} left", roughly(left))),
        (files > 0).then(|| format!("{done}/{}", counted(files, "file"))),
        (figures.bytes_fetched > 0).then(|| HumanBytes(figures.bytes_fetched).to_string()),
        (!figures.is_planned && figures.requests > 0).then(|| counted(figures.requests, "request")),
        (figures.rows > 0).then(|| counted(figures.rows, "row")),
    ];
    joined(parts, ", ")
}

/// `rows` is `None` for a statement that has no result.
pub fn cost(elapsed: Duration, rows: Option<u64>, figures: &Progress) -> String {
    let time = match elapsed.as_secs_f64() {
        seconds if seconds < 0.9995 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    };
    let outcome = rows.map_or("done".to_owned(), |rows| counted(rows, "row"));
    let (bytes, covered) = (HumanBytes(figures.bytes_fetched), &figures.covered);
    let fetched = match figures.requests {
        0 => None,
        requests => Some(format!("{bytes} in {}", counted(requests, "request"))),
    };
    let if_any = |count, what| (count > 0).then(|| counted(count, what));
    let share = (covered.row_groups_pruned * 100).checked_div(covered.row_groups);
    let pruned = [
        if_any(covered.partitions_skipped, "partition"),
        if_any(covered.files_skipped, "file"),
        share.map(|share| format!("{share}% of row groups")),
    ];
    let pruned = Some(joined(pruned, ", ")).filter(|pruned| !pruned.is_empty());
    let parts = [
        Some(format!("{outcome} in {time}")),
        fetched.map(|fetched| format!("fetched {fetched}")),
        pruned.map(|pruned| format!("pruned {pruned}")),
    ];
    joined(parts, "; ")
}

fn joined(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> String {
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    parts.join(separator)
}

fn counted(count: u64, what: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {what}{plural}", HumanCount(count))
}

fn roughly(time: Duration) -> String {
    match time.as_secs().saturating_add(1) {
        seconds @ ..100 => format!("{seconds} s"),
        seconds @ ..6000 => format!("{} min", seconds.div_ceil(60)),
        seconds => format!("{} h", seconds.div_ceil(3600)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn the_time_left_leaves_out_binding_and_starts_again_with_a_new_scan() {
        let mut pace = Pace::default();
        assert_eq!(pace.time_left(seconds(60), 0.0), None);
        assert_eq!(pace.time_left(seconds(61), 0.0), None);
        assert_eq!(pace.time_left(seconds(62), 0.25), Some(seconds(6)));
        assert_eq!(pace.time_left(seconds(68), 1.0), None);
        assert_eq!(pace.time_left(seconds(70), 0.5), None);
        assert_eq!(pace.time_left(seconds(80), 0.75), Some(seconds(10)));
    }

    #[test]
    fn the_lines_tell_what_there_is_to_tell() {
        let mut figures = Progress::default();
        assert_eq!(cost(seconds(2), Some(1), &figures), "1 row in 2.00 s");
        (figures.is_planned, figures.fraction) = (true, Some(0.259));
        (figures.bytes_fetched, figures.requests) = (3 << 20, 1200);
        let covered = &mut figures.covered;
        (
            covered.files,
            covered.files_done,
            covered.partitions_skipped,
        ) = (40, 10, 2);
        (covered.row_groups, covered.row_groups_pruned) = (1000, 999);
        assert_eq!(
            progress(seconds(50), Some(&figures), Some(seconds(150))),
            "reading 25%, 50.0 s, 3 min left, 10/40 files, 3.00 MiB"
        );
        assert_eq!(
            cost(Duration::from_millis(12), Some(0), &figures),
            "0 rows in 12 ms; fetched 3.00 MiB in 1,200 requests; pruned 2 partitions, 99% of row groups"
        );
    }
}
