//! Runs the `trawl` binary as its users do.

mod catalogs;
mod cluster;
mod connect;
mod formats;
mod output;
mod readme;
mod sandbox;
mod secrets;
mod serve;
mod server;
mod sessions;
mod soak;
mod statements;
