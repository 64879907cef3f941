//! The line on standard error that a slow statement keeps up to date, and the one that follows it.

use std::io::{self, Write};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use trawl_engine::Progress;
use trawl_output::cut;

use crate::figures::{self, Pace};
use crate::runner::Gauge;
use crate::terminal;

/// Shorter work shows nothing.
const QUIET: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);
/// How long a server's figures are waited for.
const PATIENCE: Duration = Duration::from_secs(1);
const ERASE_TO_END: &str = "\x1b[K";

/// Watches one statement.
pub struct Watch {
    gauge: Gauge,
    began: Instant,
    is_enabled: bool,
    has_shown: bool,
    figures: Option<Progress>,
    pace: Pace,
    time_left: Option<Duration>,
    /// When the gauge is next read, as time since `began`.
    next_reading: Duration,
}

/// Erases the line when it is dropped, so an interrupted statement leaves none behind.
#[derive(Default)]
struct Line {
    is_drawn: bool,
}

impl Line {
    fn draw(&mut self, text: &str) {
        self.is_drawn = true;
        // Room is left for the `^C` that the terminal echoes, which would start a new line.
        let text = cut(text, terminal::width(io::stderr()).saturating_sub(3));
        write(&format!("\r{text}{ERASE_TO_END}"));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if self.is_drawn {
            write(&format!("\r{ERASE_TO_END}"));
        }
    }
}

impl Watch {
    pub fn begin(gauge: Gauge) -> Self {
        Self {
            gauge,
            began: Instant::now(),
            is_enabled: terminal::can_redraw(),
            has_shown: false,
            figures: None,
            pace: Pace::default(),
            time_left: None,
            next_reading: Duration::ZERO,
        }
    }

    /// Whether there is a terminal to show progress on.
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    pub fn has_shown(&self) -> bool {
        self.has_shown
    }

    /// Shows progress while `work` runs, which must write nothing to the terminal.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        if !self.is_enabled {
            return work.await;
        }
        let ticks = async {
            let mut line = Line::default();
            loop {
                sleep(TICK).await;
                self.read().await;
                let elapsed = self.began.elapsed();
                if elapsed >= QUIET && !terminal::is_in_background() {
                    self.has_shown = true;
                    let figures = self.figures.as_ref();
                    line.draw(&figures::progress(elapsed, figures, self.time_left));
                }
            }
        };
        tokio::select! {
            biased;
            never = ticks => never,
            outcome = work => outcome,
        }
    }

    async fn read(&mut self) {
        let elapsed = self.began.elapsed();
        if self.gauge.is_remote() {
            // Each reading is a query in the server's log, so they grow rare.
            if elapsed < self.next_reading.max(QUIET) {
                return;
            }
            self.next_reading = elapsed + QUIET.max(elapsed / 10);
        }
        self.figures = self.reading().await.or(self.figures);
        let fraction = self.figures.and_then(|figures| figures.fraction);
        self.time_left = fraction.and_then(|fraction| self.pace.time_left(elapsed, fraction));
    }

    async fn reading(&self) -> Option<Progress> {
        timeout(PATIENCE, self.gauge.read()).await.ok()?
    }

    /// For a statement that has ended well.
    pub async fn tell_cost(self, has_result: bool) {
        let elapsed = self.began.elapsed();
        let figures = self.reading().await;
        let rows = figures.filter(|_| has_result).map(|figures| figures.rows);
        write(&(figures::cost(elapsed, rows, &figures.unwrap_or_default()) + "\n"));
    }
}

fn write(text: &str) {
    // With the terminal gone there is nobody left to tell.
    let _ = io::stderr().write_all(text.as_bytes());
}
