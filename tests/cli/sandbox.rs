//! A folder of its own for each test, and the binary run inside it.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// A result that never ends, so only cancellation can end its query.
pub const ENDLESS: &str = "select value from range(9000000000000000000) t(value)";
/// A query that fails after many batches have been delivered.
pub const FAILS_LATE: &str = "select cast(case when value < 100000 then '1' else 'late' end as int) as n from range(200000) t(value)";

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Hidden ones too. The home and the temporary folder are here as well.
    pub fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_trawl"));
        command.args(args).current_dir(self.0.path()).env_clear();
        command
            .env("HOME", self.0.path())
            .env("TMPDIR", self.0.path());
        command
            .env("TRAWL_HOME", self.path("home"))
            .env("AWS_EC2_METADATA_DISABLED", "true");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Standard output of a run that must succeed.
    #[track_caller]
    pub fn stdout(&self, args: &[&str]) -> String {
        succeeded(self.command(args).output().unwrap())
    }

    /// Standard error of a run that must end with `status`.
    #[track_caller]
    pub fn stderr(&self, status: i32, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{args:?}: {stderr}");
        stderr
    }
}

#[track_caller]
pub fn succeeded(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A process that does not outlive its test.
pub struct Running(pub Child);

impl Running {
    /// Sends `signal`, and gives the exit status.
    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
