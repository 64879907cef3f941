//! The `trawl` command: runs SQL and writes its results, or serves it to others.

mod args;
mod demote;
mod failure;
mod log;
mod remote;
mod rows;
mod script;
mod serve;
mod supervisor;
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
        None => script::run(args.script, args.engine),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
