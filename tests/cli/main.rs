//! Runs the `trawl` binary as its users do.

mod catalogs;
mod formats;
mod output;
mod readme;
mod sandbox;
mod secrets;
mod serve;
mod statements;
