//! Runs the statements of an argument, a file or standard input, in order.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use clap::CommandFactory;
use trawl_engine::{Engine, Session, Statement};

use crate::args::{Args, EngineArgs, ScriptArgs, shown};
use crate::failure::{Failure, Result, tell};
use crate::remote::{self, Remote};
use crate::rows::Rows;
use crate::supervisor::Supervisor;
use trawl_output::{Format, Replacement, Target, TextFormat};

enum Runner<'a> {
    Local(Session),
    /// With the text of each statement.
    Remote(Box<Remote>, Vec<&'a str>),
}

impl Runner<'_> {
    async fn execute(&self, index: usize, statement: &Statement) -> Result<Rows> {
        match self {
            Self::Local(session) => {
                let rows = session.execute(statement).await?;
                rows.warnings()
                    .iter()
                    .for_each(|warning| tell("warning", warning));
                Ok(Rows::Local(rows))
            }
            Self::Remote(remote, texts) => remote.execute(texts[index]).await,
        }
    }
}

pub fn run(args: ScriptArgs, engine_args: EngineArgs) -> Result<()> {
    let sql = read_sql(&args)?;
    let supervisor = Supervisor::new()?;
    if (args.output.as_ref()).is_some_and(|path| path.to_string_lossy().contains("://")) {
        return Err(Failure::usage(
            "--output takes a local path, not a URL; COPY (…) TO writes to S3",
        ));
    }
    let (target, replacement) = args
        .output
        .as_deref()
        .map(Target::prepare)
        .transpose()?
        .unzip();
    supervisor.run(async move {
        let runner = match &args.connect {
            Some(url) => Runner::Remote(
                Remote::connect(url, args.tls_ca.as_deref(), &engine_args)
                    .await?
                    .into(),
                remote::texts(&sql),
            ),
            None => {
                let engine = Engine::new(engine_args.config()).map_err(Failure::usage)?;
                Runner::Local(engine_args.configure(engine.local_session())?)
            }
        };
        let outcome = execute(&runner, &sql, args.format, target).await;
        if let Runner::Remote(remote, _) = runner {
            remote.close().await;
        }
        outcome
    })?;
    Ok(replacement.flatten().map_or(Ok(()), Replacement::commit)?)
}

fn read_sql(args: &ScriptArgs) -> Result<String> {
    let unread = |name: &str, error| Failure::usage(format!("cannot read {name}: {error}"));
    let sql = match (&args.sql, &args.file) {
        (Some(sql), _) => sql.clone(),
        (_, Some(file)) if file.as_os_str() != "-" => std::fs::read_to_string(file)
            .map_err(|error| unread(&shown(&file.to_string_lossy()), error))?,
        (_, None) if io::stdin().is_terminal() => {
            let help = Args::command().render_help();
            return Err(Failure::usage(format!("no SQL is given\n\n{help}")));
        }
        _ => io::read_to_string(io::stdin()).map_err(|error| unread("standard input", error))?,
    };
    Ok(sql.trim_start_matches('\u{feff}').to_owned())
}

async fn execute(
    runner: &Runner<'_>,
    sql: &str,
    format: Option<TextFormat>,
    mut target: Option<Target>,
) -> Result<()> {
    let statements: Vec<_> = trawl_engine::statements(sql).collect();
    let count = statements.len();
    // Before anything runs, since a statement may change a catalog.
    let ends_without_result =
        (statements.last()).is_none_or(|last| last.as_ref().is_ok_and(|last| !last.returns_rows()));
    if target.is_some() && ends_without_result {
        return Err(Failure::usage(
            "--output needs a last statement that gives a result",
        ));
    }
    for (index, statement) in statements.into_iter().enumerate() {
        let statement = statement?;
        let rows = runner.execute(index, &statement).await?;
        if !statement.returns_rows() {
            continue;
        }
        if let Some(target) = target.take_if(|_| index + 1 == count) {
            save(rows, format, target).await?;
        } else {
            match print(rows, format).await {
                Err(Failure::ReaderLeft) if target.is_some() => {
                    return Err(Failure::failed(
                        "standard output closed before --output was written",
                    ));
                }
                outcome => outcome?,
            }
        }
    }
    Ok(())
}

async fn print(rows: Rows, format: Option<TextFormat>) -> Result<()> {
    // Not `Stdout`, which would search each block for its last line and write it in two parts.
    let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    trawl_output::write(
        rows.into(),
        Format::Text(format.unwrap_or(TextFormat::suiting(&file))),
        file,
    )
    .await?;
    Ok(())
}

async fn save(rows: Rows, format: Option<TextFormat>, target: Target) -> Result<()> {
    if rows.reads(target.path()) {
        let path = target.path().display();
        return Err(Failure::failed(format!(
            "cannot write {path}: the statement reads it"
        )));
    }
    let named = Format::of_extension(target.path());
    let file = target.open().await?;
    let format = named.unwrap_or(Format::Text(format.unwrap_or(TextFormat::suiting(&file))));
    Ok(trawl_output::write(rows.into(), format, file).await?)
}
