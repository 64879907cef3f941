//! The flags, each declared once with its variable and its help.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};
use trawl_engine::{ByteSize, Config, Engine, Session};
use trawl_options::{HIDDEN, redact_url};

use crate::failure::{Failure, Result};
use crate::output::TextFormat;

/// SQL over files and lake tables where they lie
#[derive(Parser)]
#[command(name = "trawl", version, disable_help_subcommand = true)]
#[command(after_help = "Example:\n  trawl \"select count(*) from 'logs/**/*.parquet'\"")]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub script: ScriptArgs,
    #[command(flatten)]
    pub engine: EngineArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Answer Arrow Flight SQL clients that have the bearer token, $TRAWL_TOKEN
    Serve(ServeArgs),
}

#[derive(clap::Args)]
pub struct ScriptArgs {
    /// Statements separated by `;` [default: standard input]
    pub sql: Option<String>,
    /// Read the statements from a file
    #[arg(short, long, conflicts_with = "sql")]
    pub file: Option<PathBuf>,
    /// How to print results [default: table on a terminal, else csv]
    #[arg(long, env = "TRAWL_FORMAT")]
    pub format: Option<TextFormat>,
    /// Write the last result to a file; a known extension (also .parquet, .arrow) wins over --format
    #[arg(short, long, env = "TRAWL_OUTPUT", value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ServeArgs {
    /// Where to listen; port 0 takes a free one
    #[arg(
        long,
        env = "TRAWL_LISTEN",
        value_name = "ADDR",
        default_value = "127.0.0.1:32010"
    )]
    pub listen: String,
    /// A folder or URL prefix that clients may read; may be repeated
    #[arg(long, env = "TRAWL_ALLOW", value_name = "PREFIX")]
    #[arg(value_delimiter = '\n', hide_env_values = true)]
    pub allow: Vec<String>,
    /// Listen off loopback, though tokens and rows travel unencrypted
    #[arg(long, env = "TRAWL_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    pub insecure: bool,
}

#[derive(clap::Args)]
pub struct EngineArgs {
    /// A setting, as SET would; may be repeated
    #[arg(long, global = true, env = "TRAWL_SET", value_name = "KEY=VALUE")]
    #[arg(value_delimiter = '\n', hide_env_values = true)]
    set: Vec<String>,
    /// Memory for queries and caches [default: 70% of what the machine or cgroup gives]
    #[arg(long, global = true, env = "TRAWL_MEMORY_LIMIT", value_name = "SIZE")]
    memory_limit: Option<ByteSize>,
    /// How much of that caches may hold [default: half]
    #[arg(long, global = true, env = "TRAWL_CACHE_SIZE", value_name = "SIZE")]
    cache_size: Option<ByteSize>,
}

impl Args {
    /// Exits with status 2 on wrong usage.
    pub fn from_process() -> Self {
        let arguments = std::env::args_os().map(shield_comment);
        Self::try_parse_from(arguments).unwrap_or_else(|mut error| {
            for kind in [
                ContextKind::InvalidArg,
                ContextKind::InvalidValue,
                ContextKind::InvalidSubcommand,
            ] {
                if let Some(ContextValue::String(quoted)) = error.get(kind)
                    && shown(quoted) != *quoted
                {
                    error.insert(kind, ContextValue::String(shown(quoted)));
                    error.remove(ContextKind::Suggested);
                }
            }
            error.exit()
        })
    }
}

/// What an error may quote of an argument: one in the wrong place may be SQL that holds a secret.
pub fn shown(argument: &str) -> String {
    match argument.contains(['\'', '"']) || argument.contains("$$") {
        true => HIDDEN.to_owned(),
        false => redact_url(argument),
    }
}

/// SQL that opens with a `--` comment would pass for a flag, but no flag's name holds white space.
fn shield_comment(argument: OsString) -> OsString {
    let name = |text: &str| {
        text.split('=')
            .next()
            .is_some_and(|n| !n.contains(char::is_whitespace))
    };
    match argument.to_str() {
        Some(text) if text.starts_with("--") && !name(text) => format!(" {text}").into(),
        _ => argument,
    }
}

impl EngineArgs {
    pub fn engine(&self) -> Result<Engine> {
        let (memory_limit, cache_size) = (self.memory_limit, self.cache_size);
        Engine::new(Config {
            memory_limit,
            cache_size,
            home: None,
        })
        .map_err(Failure::usage)
    }

    /// Applies every `--set` to `session`.
    pub fn configure(&self, session: Session) -> Result<Session> {
        for setting in &self.set {
            let (key, value) = setting
                .split_once('=')
                .ok_or_else(|| Failure::usage("--set takes KEY=VALUE"))?;
            session
                .set(key, value)
                .map_err(|error| Failure::usage(error.context("--set")))?;
        }
        Ok(session)
    }
}
