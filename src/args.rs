//! The flags, each declared once with its variable and its help.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use trawl_engine::{ByteSize, Config, Session};
use trawl_options::{HIDDEN, redact_url};
use trawl_server::Tls;

use crate::failure::{Failure, Result};
use trawl_output::TextFormat;

const EXAMPLES: &str = r#"Examples:
  trawl                                    # the shell
  trawl "select count(*) from 'logs/**/*.parquet'"
  trawl "describe 's3://bucket/events/'"
  trawl --param min=100 "select * from 'trips.parquet' where fare > \$min"
  trawl -f report.sql --output report.parquet
  cat trips.csv | trawl "select count(*) from '-'"
  echo "from 'trips.parquet' limit 3" | trawl --format jsonl
  TRAWL_TOKEN=… trawl --connect grpc://127.0.0.1:32010 "show catalogs""#;

const SERVE_EXAMPLES: &str = "Examples:
  trawl serve --allow /data --allow s3://bucket/events/
  trawl serve --listen 0.0.0.0:32010 --tls-cert cert.pem --tls-key key.pem
  TRAWL_CLUSTER_TOKEN=… trawl serve --worker grpc://127.0.0.1:32020";

const WORKER_EXAMPLES: &str = "Examples:
  TRAWL_CLUSTER_TOKEN=… trawl worker --memory-limit 8GB
  TRAWL_CLUSTER_TOKEN=… trawl worker --listen 0.0.0.0:32020 --tls-cert cert.pem --tls-key key.pem";

const COMPLETIONS_EXAMPLES: &str = "Examples:
  source <(trawl completions bash)         # in ~/.bashrc
  source <(trawl completions zsh)          # in ~/.zshrc, after compinit
  trawl completions fish > ~/.config/fish/completions/trawl.fish";

/// SQL over files and lake tables where they lie
#[derive(Parser)]
#[command(name = "trawl", version, disable_help_subcommand = true)]
#[command(after_help = EXAMPLES)]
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
    /// Answer Arrow Flight SQL clients that have $TRAWL_TOKEN, or a user and password
    #[command(after_help = SERVE_EXAMPLES)]
    Serve(ServeArgs),
    /// Run parts of queries for servers that have $TRAWL_CLUSTER_TOKEN
    #[command(after_help = WORKER_EXAMPLES)]
    Worker(WorkerArgs),
    /// Print the script with which a shell completes trawl's flags
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: Shell },
}

#[derive(clap::Args)]
pub struct ScriptArgs {
    /// Statements separated by `;` [default: standard input, or the shell if that is a terminal]
    pub sql: Option<String>,
    /// Read the statements from a file
    #[arg(short, long, conflicts_with = "sql")]
    pub file: Option<PathBuf>,
    /// Bind $NAME as a value; may be repeated [env: TRAWL_PARAM]
    #[arg(long, value_name = "NAME=VALUE")]
    pub param: Vec<String>,
    /// How to print results [default: table on a terminal, else csv]
    #[arg(long, env = "TRAWL_FORMAT")]
    pub format: Option<TextFormat>,
    /// Write the last result to a file; a known extension (also .parquet, .arrow) wins over --format
    #[arg(short, long, env = "TRAWL_OUTPUT", value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Run on a server, grpc://HOST:PORT or grpc+tls://HOST:PORT, as $TRAWL_USER with $TRAWL_PASSWORD or with $TRAWL_TOKEN
    #[arg(
        long,
        env = "TRAWL_CONNECT",
        value_name = "URL",
        hide_env_values = true
    )]
    pub connect: Option<String>,
    /// Trust the certificates in this PEM file [default: the system's]
    #[arg(long, env = "TRAWL_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

impl ScriptArgs {
    pub fn wants_shell(&self) -> bool {
        self.sql.is_none() && self.file.is_none() && io::stdin().is_terminal()
    }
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
    /// A worker, grpc://HOST:PORT or grpc+tls://HOST:PORT; each address of HOST is one; may be repeated
    #[arg(long, env = "TRAWL_WORKER", value_name = "URL")]
    #[arg(value_delimiter = '\n', hide_env_values = true)]
    pub worker: Vec<String>,
    /// A folder that every worker sees under the same path; may be repeated
    #[arg(
        long,
        env = "TRAWL_SHARED_PATH",
        value_name = "PREFIX",
        value_delimiter = '\n'
    )]
    pub shared_path: Vec<PathBuf>,
    /// Also answer PostgreSQL clients here, such as 127.0.0.1:5432
    #[arg(long, env = "TRAWL_PG_LISTEN", value_name = "ADDR")]
    pub pg_listen: Option<String>,
    /// Serve /healthz and /metrics here, over plain HTTP
    #[arg(long, env = "TRAWL_HTTP_LISTEN", value_name = "ADDR")]
    pub http_listen: Option<String>,
    /// How many queries may run at once [default: by the number of cores]
    #[arg(long, env = "TRAWL_RUNNING_QUERIES", value_name = "N")]
    pub running_queries: Option<std::num::NonZeroUsize>,
    /// How many more may wait; the rest are refused [default: by the number of cores]
    #[arg(long, env = "TRAWL_QUEUED_QUERIES", value_name = "N")]
    pub queued_queries: Option<usize>,
    #[command(flatten)]
    pub daemon: DaemonArgs,
}

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// Where to listen; port 0 takes a free one
    #[arg(
        long,
        env = "TRAWL_LISTEN",
        value_name = "ADDR",
        default_value = "127.0.0.1:32020"
    )]
    pub listen: String,
    #[command(flatten)]
    pub daemon: DaemonArgs,
}

/// What a server and a worker both take.
#[derive(clap::Args)]
pub struct DaemonArgs {
    /// Serve TLS with this PEM certificate chain
    #[arg(
        long,
        env = "TRAWL_TLS_CERT",
        value_name = "FILE",
        requires = "tls_key"
    )]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(
        long,
        env = "TRAWL_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert",
        hide_env_values = true
    )]
    tls_key: Option<PathBuf>,
    /// Trust workers whose certificates this PEM file's have signed [default: the system's]
    #[arg(long, env = "TRAWL_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// How long queries may go on after SIGTERM
    #[arg(
        long,
        env = "TRAWL_DRAIN_TIMEOUT",
        value_name = "TIME",
        default_value = "25s"
    )]
    #[arg(value_parser = humantime::parse_duration)]
    pub drain_timeout: Duration,
}

impl DaemonArgs {
    pub fn tls(&self) -> trawl_engine::Result<Option<Tls>> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        (files.map(|(certificate, key)| Tls::read(certificate, key))).transpose()
    }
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

pub fn print_completions(shell: Shell) -> Result<()> {
    // Straight into a pipe, the generator would panic when its reader left.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "trawl", &mut script);
    Ok(io::stdout().write_all(&script)?)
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
    pub fn config(&self) -> Config {
        Config {
            memory_limit: self.memory_limit,
            cache_size: self.cache_size,
            ..Config::default()
        }
    }

    /// The key and value of every `--set`.
    pub fn settings(&self) -> Result<Vec<(&str, &str)>> {
        let pairs = self.set.iter().map(|setting| setting.split_once('='));
        pairs
            .collect::<Option<_>>()
            .ok_or_else(|| Failure::usage("--set takes KEY=VALUE"))
    }

    /// Applies every `--set` to `session`.
    pub fn configure(&self, session: Session) -> Result<Session> {
        for (key, value) in self.settings()? {
            session
                .set(key, value)
                .map_err(|error| Failure::usage(error.context("--set")))?;
        }
        Ok(session)
    }
}
