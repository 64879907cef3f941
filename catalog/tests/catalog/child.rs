//! Real processes: a test runs this binary again, and takes its other branch there.

use std::io::{BufRead, BufReader, Lines, Read};
use std::path::Path;
use std::process::{self, ChildStdout, Command, Stdio};

use trawl_catalog::Catalogs;

const HOME: &str = "CATALOG_TEST_HOME";
const ROLE: &str = "CATALOG_TEST_ROLE";
/// Tells a child's own lines from the test harness's.
const MARK: &str = "child says: ";

/// In a child: its way into the parent's home, and what it was told.
pub fn role() -> Option<(Catalogs, String)> {
    let home = std::env::var_os(HOME)?;
    Some((crate::lake::open(home.as_ref()), std::env::var(ROLE).ok()?))
}

pub fn say(text: impl std::fmt::Display) {
    println!("{MARK}{text}");
}

/// In a child: waits for [`Child::release`].
pub fn wait_for_release() {
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// Killed if it is dropped while it runs.
pub struct Child {
    process: process::Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub fn start(test: &str, home: &Path, role: impl ToString) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args([test, "--exact", "--nocapture"])
            .env(HOME, home)
            .env(ROLE, role.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    /// The next thing that it says, or `None` once it has ended.
    pub fn hear(&mut self) -> Option<String> {
        let mut lines = self.lines.by_ref().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once(MARK)?.1.to_owned()))
    }

    pub fn release(&mut self) {
        self.process.stdin.take();
    }

    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Asserts that it says `done` last and passes. Returns its standard error.
    #[track_caller]
    pub fn finish(mut self) -> String {
        let mut stderr = String::new();
        let pipe = self.process.stderr.as_mut().unwrap();
        pipe.read_to_string(&mut stderr).unwrap();
        assert!(self.process.wait().unwrap().success(), "{stderr}");
        let last = std::iter::from_fn(|| self.hear()).last();
        assert_eq!(last.as_deref(), Some("done"));
        stderr
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
