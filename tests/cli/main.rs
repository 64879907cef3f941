//! Runs the `trawl` binary as its users do.

mod catalogs;
mod cluster;
mod connect;
mod formats;
mod input;
mod output;
mod parameters;
mod progress;
mod pty;
mod readme;
mod sandbox;
mod secrets;
mod serve;
mod server;
mod sessions;
mod shell;
mod soak;
mod statements;
