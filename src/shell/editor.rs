//! The prompt, and the history that outlives it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::{Hint, Hinter};
use rustyline::history::{FileHistory, History};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context, Helper};
use trawl_engine::{Home, is_complete, redact, split};

use super::choices;
use super::command::Command;
use super::complete::Completion;
use crate::failure::{Failure, Result, tell};
use crate::terminal;

const PROMPT: &str = "trawl> ";
const HISTORY_FILE: &str = "history";
const HISTORY_ENTRIES: usize = 5000;

pub enum Entry {
    Text(String),
    /// By Ctrl-C.
    Cleared,
    End,
}

pub struct Editor {
    /// Its own history has this session's entries as they were typed, so that they can run again.
    lines: rustyline::Editor<Assistant, FileHistory>,
    /// What goes to the file, without secrets. `None` once that has failed.
    kept: Option<FileHistory>,
    home: Home,
}

impl Editor {
    pub fn new(completion: Completion, home: Home) -> Result<Self> {
        let behavior = match io::stdout().is_terminal() {
            true => Behavior::Stdio,
            false => Behavior::PreferTerm,
        };
        let config = (Config::builder().max_history_size(HISTORY_ENTRIES))
            .map_err(unusable)?
            .completion_type(CompletionType::List)
            .behavior(behavior)
            .build();
        let mut editor = Self {
            kept: Some(FileHistory::with_config(&config)),
            lines: rustyline::Editor::with_config(config).map_err(unusable)?,
            home,
        };
        editor.lines.set_helper(Some(Assistant {
            completion,
            undecided: RefCell::default(),
        }));
        let path = editor.path();
        if path.exists()
            && let Err(error) = editor.lines.load_history(&path)
        {
            editor.stop_keeping(error);
        }
        Ok(editor)
    }

    pub fn read(&mut self) -> Result<Entry> {
        let read = self.lines.readline(PROMPT);
        // What is about to run may change the tables and files.
        if let Some(assistant) = self.lines.helper() {
            assistant.completion.forget();
        }
        match read {
            Ok(text) => {
                self.remember(text.trim());
                Ok(Entry::Text(text))
            }
            Err(ReadlineError::Interrupted | ReadlineError::Signal(_)) => Ok(Entry::Cleared),
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                tell("error", "what was typed is not UTF-8");
                Ok(Entry::Cleared)
            }
            Err(ReadlineError::Eof) => Ok(Entry::End),
            Err(error) => Err(unusable(error)),
        }
    }

    fn path(&self) -> PathBuf {
        self.home.path().join(HISTORY_FILE)
    }

    fn remember(&mut self, text: &str) {
        let is_quit = matches!(Command::parse(text), Some(Ok(Command::Quit)));
        if is_quit || !self.lines.add_history_entry(text).unwrap_or(false) {
            return;
        }
        let path = self.path();
        let Some(kept) = &mut self.kept else { return };
        // The file gets mode 0600, and is locked against other shells.
        let appended = (self.home.create())
            .map_err(|error| io::Error::other(error).into())
            .and_then(|_| kept.add(&redact(text)))
            .and_then(|_| kept.append(&path));
        if let Err(error) = appended {
            self.stop_keeping(error);
        }
    }

    fn stop_keeping(&mut self, cause: ReadlineError) {
        self.kept = None;
        let path = self.path();
        let warning = format!("history is not kept in {}: {cause}", path.display());
        tell("warning", &warning);
    }
}

fn unusable(error: ReadlineError) -> Failure {
    Failure::failed(format!("cannot use the terminal: {error}"))
}

struct Assistant {
    completion: Completion,
    /// The entry as the last Tab left it, and the candidates that it could not choose between.
    undecided: RefCell<(String, Vec<String>)>,
}

impl Completer for Assistant {
    type Candidate = String;

    fn complete(
        &self,
        text: &str,
        at: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (start, candidates) = self.completion.candidates(text, at);
        if candidates.len() < 2 {
            return Ok((start, candidates));
        }
        let (shared, typed) = (choices::shared_start(&candidates), &text[start..at]);
        let word = if shared.len() > typed.len() {
            shared
        } else {
            typed
        }
        .to_owned();
        let entry = [&text[..start], &word, &text[at..]].concat();
        self.undecided.replace((entry, candidates));
        Ok((start, vec![word]))
    }
}

impl Validator for Assistant {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let text = context.input();
        let is_whole =
            Command::parse(text).is_some() || is_complete(text) || split(text).is_empty();
        Ok(match is_whole {
            true => ValidationResult::Valid(None),
            false => ValidationResult::Incomplete,
        })
    }
}

/// Shown after the entry, and never part of it.
struct Note(String);

impl Hint for Note {
    fn display(&self) -> &str {
        &self.0
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for Assistant {
    type Hint = Note;

    fn hint(&self, text: &str, at: usize, _: &Context) -> Option<Note> {
        let (entry, candidates) = &mut *self.undecided.borrow_mut();
        if entry == text && !candidates.is_empty() {
            return Some(Note(choices::listed(
                candidates,
                terminal::width(io::stdin()),
            )));
        }
        candidates.clear();
        // Only the first line has a prompt.
        (at == text.len() && text.ends_with('\n')).then(|| Note("  … end with ;".to_owned()))
    }
}

impl Highlighter for Assistant {
    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        format!("\x1b[2m{hint}\x1b[0m").into()
    }
}

impl Helper for Assistant {}
