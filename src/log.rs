//! Logs to standard error, as `RUST_LOG` asks.

use tracing_subscriber::filter::{EnvFilter, LevelFilter, Targets};
use tracing_subscriber::prelude::*;

pub fn start() {
    let default = "trawl_server=warn";
    let wanted = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(lines)
        .with(wanted)
        .with(ceiling())
        .init();
}

/// Below warnings, libraries log headers, signed URLs and SQL. The AWS libraries quote what a
/// credential source replied even in their warnings.
fn ceiling() -> Targets {
    Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target("aws", LevelFilter::OFF)
        .with_target("trawl", LevelFilter::TRACE)
}
