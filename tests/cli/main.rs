//! Runs the `trawl` binary as its users do.

mod formats;
mod output;
mod readme;
mod sandbox;
mod serve;
mod statements;
