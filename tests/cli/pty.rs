//! The binary on a pseudo-terminal, and what a person would see there.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::sandbox::Running;

pub const CTRL_C: &str = "\x03";
pub const CTRL_D: &str = "\x04";
pub const UP: &str = "\x1b[A";
/// Turns bracketed paste on, which the line editor does for each prompt.
const NEW_PROMPT: &str = "\x1b[?2004h";
/// Only so that a failing test ends.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Terminal {
    pub process: Running,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    written: Vec<u8>,
}

impl Terminal {
    pub fn start(command: Command, width: u16) -> Self {
        Self::start_with(command, width, |_| ())
    }

    /// `redirect` may lead a stream somewhere else.
    pub fn start_with(
        mut command: Command,
        width: u16,
        redirect: impl FnOnce(&mut Command),
    ) -> Self {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let name = ptsname(&master, Vec::new()).unwrap();
        let slave = rustix::fs::open(name, flags, Mode::empty()).unwrap();
        let size = Winsize {
            ws_row: 50,
            ws_col: width,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        tcsetwinsize(&master, size).unwrap();
        let stream = || slave.try_clone().unwrap();
        command.stdin(stream()).stdout(stream()).stderr(stream());
        redirect(command.env("TERM", "xterm"));
        #[expect(
            unsafe_code,
            reason = "only a controlling terminal turns Ctrl-C into a signal"
        )]
        // SAFETY: between fork and exec, the closure makes two system calls and nothing else.
        unsafe {
            command.pre_exec(move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&slave))?));
        }
        let process = Running(command.spawn().unwrap());
        let keyboard = File::from(master);
        let (mut display, (sender, output)) = (keyboard.try_clone().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = display.read(&mut buffer)
                && sender.send(buffer[..count].to_vec()).is_ok()
            {}
        });
        Self {
            process,
            keyboard,
            output,
            written: Vec::new(),
        }
    }

    /// Starts the shell, and waits for its first prompt.
    pub fn shell(command: Command, width: u16) -> Self {
        let mut terminal = Self::start(command, width);
        terminal.until_prompt();
        terminal
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Everything since the last prompt, as it was written.
    fn written(&self) -> String {
        String::from_utf8_lossy(&self.written).into_owned()
    }

    #[track_caller]
    fn until(&mut self, is_there: impl Fn(&str) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !is_there(&self.written()) {
            let patience = deadline.saturating_duration_since(Instant::now());
            match self.output.recv_timeout(patience) {
                Ok(bytes) if !patience.is_zero() => self.written.extend(bytes),
                _ => panic!("the screen stays at:\n{}", screen(&self.written())),
            }
        }
    }

    /// Waits until `text` is on the screen, and gives the line that it is in.
    #[track_caller]
    pub fn until_shown(&mut self, text: &str) -> String {
        self.until(|written| screen(written).contains(text));
        let screen = screen(&self.written());
        let mut lines = screen.lines();
        lines.rfind(|line| line.contains(text)).unwrap().to_owned()
    }

    /// Presses Tab until it gives `text`, as a person does whose look-up was slow.
    #[track_caller]
    pub fn tab_until(&mut self, text: &str) {
        let deadline = Instant::now() + PATIENCE;
        while !screen(&self.written()).contains(text) {
            assert!(Instant::now() < deadline, "{}", screen(&self.written()));
            // The `%` shows once the Tab is dealt with, and is then rubbed out.
            self.press("\t%");
            self.until_shown("%");
            self.press("\x7f");
            self.until(|written| !screen(written).contains('%'));
        }
    }

    /// Gives the screen from the last prompt up to the next.
    #[track_caller]
    pub fn until_prompt(&mut self) -> String {
        self.until(|written| {
            (written.split_once(NEW_PROMPT)).is_some_and(|(_, after)| after.contains("trawl> "))
        });
        let written = self.written();
        let (before, after) = written.split_once(NEW_PROMPT).unwrap();
        self.written = after.into();
        screen(before)
    }

    /// Types `keys` and Enter, and gives the lines up to the next prompt, those typed too.
    #[track_caller]
    pub fn enter(&mut self, keys: &str) -> Vec<String> {
        self.press(&format!("{keys}\r"));
        self.until_prompt().lines().map(str::to_owned).collect()
    }

    /// Whether the terminal is as a login shell expects it.
    pub fn echoes(&self) -> bool {
        let modes = tcgetattr(&self.keyboard).unwrap().local_modes;
        modes.contains(LocalModes::ECHO | LocalModes::ICANON)
    }

    /// Waits for the process to end, and gives its status and the screen.
    pub fn finish(&mut self) -> (Option<i32>, String) {
        while let Ok(bytes) = self.output.recv_timeout(PATIENCE) {
            self.written.extend(bytes);
        }
        let _ = self.process.0.kill();
        let status = self.process.0.wait().unwrap().code();
        (status, screen(&self.written()))
    }
}

/// What is left of `written` once the cursor has moved and lines are erased. No line wraps.
fn screen(written: &str) -> String {
    let (mut lines, mut row, mut column) = (vec![Vec::new()], 0_usize, 0);
    let mut characters = written.chars();
    while let Some(character) = characters.next() {
        match character {
            '\r' => column = 0,
            '\n' => row += 1,
            '\x07' => {}
            '\x1b' => {
                let rest = characters.as_str();
                let command = characters.find(char::is_ascii_alphabetic);
                let count = rest[..rest.len() - characters.as_str().len()]
                    .trim_matches(|c: char| !c.is_ascii_digit());
                let count = count.parse().unwrap_or(1);
                match command {
                    Some('A') => row = row.saturating_sub(count),
                    Some('B') => row += count,
                    Some('C') => column += count,
                    Some('D') => column -= count.min(column),
                    Some('K') => lines[row].truncate(column),
                    _ => {}
                }
            }
            _ => {
                let line = &mut lines[row];
                line.resize(line.len().max(column + 1), ' ');
                line[column] = character;
                column += 1;
            }
        }
        lines.resize(lines.len().max(row + 1), Vec::new());
    }
    let lines: Vec<_> = lines.iter().map(String::from_iter).collect();
    lines.join("\n").trim_end().to_owned()
}
