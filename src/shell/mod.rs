//! `trawl` on a terminal.
//!
//! The prompt runs on the main thread, where the line editor must be to hear that the window has
//! changed. Each entry runs as a [`Script`] on the workers, while this thread waits for Ctrl-C.

mod choices;
mod command;
mod complete;
mod editor;
mod look_up;
mod words;

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;

use tokio_util::sync::CancellationToken;
use trawl_engine::Engine;

use self::command::Command;
use self::complete::Completion;
use self::editor::{Editor, Entry};
use self::look_up::LookUp;
use crate::args::{EngineArgs, ScriptArgs};
use crate::failure::{Failure, Result};
use crate::parameters::Parameters;
use crate::present::Style;
use crate::runner::Runner;
use crate::script::{self, Script};
use crate::supervisor::Supervisor;

const MOST_ROWS: NonZeroUsize = NonZeroUsize::new(40).unwrap();

struct Shell<'a> {
    supervisor: &'a Supervisor,
    script: Script,
    editor: Editor,
}

pub fn run(args: ScriptArgs, engine_args: EngineArgs) -> Result<()> {
    if args.output.is_some() {
        return Err(Failure::usage(
            "--output needs SQL, as an argument or with --file; in the shell, use COPY (…) TO",
        ));
    }
    let (parameters, config) = (Parameters::new(&args.param)?.into(), engine_args.config());
    let style = Style {
        format: args.format,
        most_rows: Some(MOST_ROWS),
        timer: Some(io::stderr().is_terminal()),
    };
    Supervisor::interact(|supervisor| {
        let start = async move { Runner::start(&args, &engine_args).await };
        let runner = supervisor.attend(start, None::<fn()>)?;
        // With a server too, the home and the names of functions are this program's.
        let engine = match &runner {
            Runner::Local(engine, _) => engine.clone(),
            Runner::Remote(_) => Engine::new(config).map_err(Failure::usage)?,
        };
        let look_up = LookUp::new(runner.clone(), supervisor.handle().clone());
        let completion = Completion::new(look_up, engine.local_session().function_names());
        let mut shell = Shell {
            supervisor,
            editor: Editor::new(completion, engine.home().clone())?,
            script: Script {
                runner: runner.clone(),
                parameters,
                style,
                interrupt: CancellationToken::new(),
            },
        };
        let outcome = shell.converse();
        let close = async move {
            runner.close().await;
            Ok(())
        };
        outcome.and(supervisor.attend(close, None::<fn()>))
    })
}

impl Shell<'_> {
    fn converse(&mut self) -> Result<()> {
        let version = env!("CARGO_PKG_VERSION");
        say(&format!(
            "Trawl {version}. A statement ends at `;`. Type .help for more."
        ));
        while !self.supervisor.is_terminated() {
            let text = match self.editor.read()? {
                Entry::Text(text) => text,
                Entry::Cleared => continue,
                Entry::End => return Ok(()),
            };
            let outcome = match Command::parse(&text) {
                None => self.execute(text),
                Some(Ok(Command::Quit)) => return Ok(()),
                Some(command) => command.and_then(|command| self.obey(command)),
            };
            match outcome {
                Ok(()) => {}
                // Over the terminal's own `^C`.
                Err(Failure::Interrupted) => say("\rcancelled"),
                Err(Failure::ReaderLeft) => return Ok(()),
                Err(failure) => failure.tell(),
            }
        }
        Err(Failure::Terminated)
    }

    fn obey(&mut self, command: Command) -> Result<()> {
        let style = &mut self.script.style;
        match command {
            Command::Help => say(&command::help()),
            Command::Mode(format) => style.format = Some(format),
            Command::MaxRows(most) => style.most_rows = most,
            Command::Timer(is_on) => style.timer = Some(is_on && io::stderr().is_terminal()),
            Command::Read(file) => return self.execute(script::read(&file)?),
            Command::Sql(sql) => return self.execute(sql),
            Command::Quit => {}
        }
        Ok(())
    }

    fn execute(&self, sql: String) -> Result<()> {
        let script = Script {
            interrupt: CancellationToken::new(),
            ..self.script.clone()
        };
        let interrupt = script.interrupt.clone();
        let cancel = || {
            interrupt.cancel();
            self.script.runner.interrupt();
        };
        let work = async move { script.execute(&sql, None).await };
        match self.supervisor.attend(work, Some(cancel)) {
            Err(_) if interrupt.is_cancelled() => Err(Failure::Interrupted),
            outcome => outcome,
        }
    }
}

fn say(text: &str) {
    // With the terminal gone, the next prompt ends the shell.
    let _ = writeln!(io::stderr(), "{text}");
}
