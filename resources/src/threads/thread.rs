//! What is known of one thread: what it says of itself, and what the kernel says of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::param::clock_ticks_per_second;
use rustix::time::{ClockId, clock_gettime};

pub(super) struct Thread {
    /// `None` without a `/proc`. The CPU time is then as of the last time that the thread parked.
    stat_file: Option<PathBuf>,
    /// Only workers park. The threads of the blocking pool never do, not even when idle.
    is_worker: AtomicBool,
    is_parked: AtomicBool,
    /// The most that has been seen, since the kernel's two clocks round differently.
    cpu_nanos: AtomicU64,
}

impl Thread {
    pub(super) fn current() -> Self {
        let folder = fs::read_link("/proc/thread-self").ok();
        Self {
            stat_file: folder.map(|folder| Path::new("/proc").join(folder).join("stat")),
            is_worker: false.into(),
            is_parked: false.into(),
            cpu_nanos: 0.into(),
        }
    }

    /// Called by the thread itself.
    pub(super) fn set_parked(&self, is_parked: bool) {
        self.is_parked.store(is_parked, Relaxed);
        self.is_worker.store(true, Relaxed);
        if is_parked && self.stat_file.is_none() {
            self.own_cpu_time();
        }
    }

    /// Called by the thread itself.
    pub(super) fn own_cpu_time(&self) -> Duration {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        self.at_least(time.try_into().unwrap_or_default())
    }

    /// Whether it is busy, and its CPU time. Any thread may ask.
    pub(super) fn observe(&self) -> (bool, Duration) {
        let stat = self.stat_file.as_ref().and_then(|file| fs::read(file).ok());
        let (is_running, ticks) = stat.and_then(|stat| parse(&stat)).unwrap_or_default();
        let is_busy = if self.is_worker.load(Relaxed) {
            !self.is_parked.load(Relaxed)
        } else {
            is_running
        };
        let cpu_time = Duration::from_secs(ticks) / clock_ticks_per_second().max(1) as u32;
        (is_busy, self.at_least(cpu_time))
    }

    fn at_least(&self, cpu_time: Duration) -> Duration {
        let before = self
            .cpu_nanos
            .fetch_max(cpu_time.as_nanos() as u64, Relaxed);
        cpu_time.max(Duration::from_nanos(before))
    }
}

/// From a line of proc_pid_stat(5): whether the thread runs or waits for a disk, and its user and
/// system time in ticks.
fn parse(stat: &[u8]) -> Option<(bool, u64)> {
    // The thread's name comes before, and may hold any byte.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
    let is_running = matches!(fields.next()?, "R" | "D");
    let user_ticks: u64 = fields.nth(10)?.parse().ok()?;
    let system_ticks: u64 = fields.next()?.parse().ok()?;
    Some((is_running, user_ticks + system_ticks))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn the_kernels_line_is_read_whatever_the_thread_is_called() {
        let line = b"71 (a) S \xff) R 1 71 71 0 -1 4194304 90 0 3 0 250 17 5 6 20 0 9 0\n";
        assert_eq!(parse(line), Some((true, 267)));
        assert_eq!(parse(b"71 (a) S 1 71"), None);
    }
}
