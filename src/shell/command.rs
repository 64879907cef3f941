//! The lines that are for the shell, and not SQL.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::ValueEnum;
use trawl_options::nearest;
use trawl_output::TextFormat;

use crate::failure::{Failure, Result};

/// Each command's name, what follows it, and what it does.
pub const COMMANDS: [(&str, &str, &str); 7] = [
    (".help", "", "Show this"),
    (".maxrows", "N", "Rows to show; 0 is all"),
    (".mode", "FORMAT", "table csv tsv json jsonl markdown"),
    (".quit", "", "Leave, as Ctrl-D does"),
    (".read", "FILE", "Run the statements of a file"),
    (".tables", "[CATALOG.DB]", "List tables and views"),
    (".timer", "on|off", "Show the time and cost of each query"),
];

const KEYS: &str = "\
A statement ends at `;`, and may take several lines.
Tab completes words, tables, columns and paths.
Up, Down and Ctrl-R bring back earlier statements.
Ctrl-C cancels the query, or clears the line.";

pub enum Command {
    Help,
    Quit,
    MaxRows(Option<NonZeroUsize>),
    Mode(TextFormat),
    Timer(bool),
    Read(PathBuf),
    Sql(String),
}

pub fn help() -> String {
    let line = |(name, argument, about): (&str, &str, &str)| {
        format!("{:22}{about}\n", format!("{name} {argument}"))
    };
    format!("{}\n{KEYS}", COMMANDS.map(line).concat())
}

impl Command {
    /// `None` if `line` is SQL.
    pub fn parse(line: &str) -> Option<Result<Self>> {
        let line = line.trim().trim_end_matches(';').trim_end();
        match line.to_ascii_lowercase().as_str() {
            ".help" | "help" | "\\?" => Some(Ok(Self::Help)),
            ".quit" | ".exit" | ".q" | "quit" | "exit" | "\\q" => Some(Ok(Self::Quit)),
            _ => line.starts_with('.').then(|| Self::of_dotted(line)),
        }
    }

    fn of_dotted(line: &str) -> Result<Self> {
        let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let command = match (name, argument.trim()) {
            (".maxrows", "-1") => Some(Self::MaxRows(None)),
            (".maxrows", count) => (count.parse().ok().map(NonZeroUsize::new)).map(Self::MaxRows),
            (".mode", "duckbox" | "box") => Some(Self::Mode(TextFormat::Table)),
            (".mode", "jsonlines") => Some(Self::Mode(TextFormat::Jsonl)),
            (".mode", format) => TextFormat::from_str(format, true).ok().map(Self::Mode),
            (".timer", state @ ("on" | "off")) => Some(Self::Timer(state == "on")),
            (".read", file) if !file.is_empty() => Some(Self::Read(path(file))),
            (".tables", "") => Some(Self::Sql("SHOW TABLES".to_owned())),
            (".tables", database) => Some(Self::Sql(format!("SHOW TABLES FROM {database}"))),
            _ => None,
        };
        command.ok_or_else(|| misuse(name))
    }
}

fn path(typed: &str) -> PathBuf {
    super::look_up::expanded(typed.trim_matches(['\'', '"']))
}

fn misuse(name: &str) -> Failure {
    let meant = nearest(name, COMMANDS.iter().map(|command| command.0));
    Failure::usage(match COMMANDS.iter().find(|command| command.0 == name) {
        Some((name, argument, about)) => format!("usage: {name} {argument} ({about})"),
        None => match meant {
            Some(meant) => format!("there is no such command; did you mean {meant}?"),
            None => "there is no such command; .help lists them".to_owned(),
        },
    })
}
