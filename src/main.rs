//! The `trawl` command: runs SQL and writes its results, or serves it to others.

mod args;
mod demote;
mod excerpt;
mod failure;
mod figures;
mod log;
mod parameters;
mod present;
mod progress;
mod remote;
mod rows;
mod runner;
mod script;
mod serve;
mod shell;
mod supervisor;
mod terminal;
mod worker;

use std::process::ExitCode;

use crate::args::{Args, Command};
use crate::failure::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let args = Args::from_process();
    log::start(args.command.is_some());
    let outcome = match args.command {
        Some(Command::Serve(serve)) => serve::run(serve, args.engine),
        Some(Command::Worker(worker)) => worker::run(worker, args.engine),
        Some(Command::Completions { shell }) => args::print_completions(shell),
        None if args.script.wants_shell() => shell::run(args.script, args.engine),
        None => script::run(args.script, args.engine),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
