//! `trawl serve`.

use trawl_engine::{Engine, Grant};
use trawl_server::{Exposure, Server, Token};

use crate::args::{EngineArgs, ServeArgs};
use crate::failure::{Failure, Result, tell};
use crate::supervisor::Supervisor;

pub fn run(args: ServeArgs, engine_args: EngineArgs) -> Result<()> {
    match Supervisor::new()?.run(serve(args, engine_args)) {
        // This is how a service manager stops a healthy server.
        Err(Failure::Terminated) => Ok(()),
        outcome => outcome,
    }
}

async fn serve(args: ServeArgs, engine_args: EngineArgs) -> Result<()> {
    let exposure = if args.insecure {
        Exposure::Insecure
    } else {
        Exposure::Loopback
    };
    let server = Server::bind(&args.listen, exposure)
        .await
        .map_err(Failure::usage)?;
    let engine = engine_args.engine()?;
    let token = token(&engine)?;
    let grant = Grant::prefixes(&args.allow, &[engine.home().path().to_owned()])
        .map_err(|error| Failure::usage(error.context("--allow")))?;
    let session = engine_args.configure(engine.server_session(grant))?;
    if args.allow.is_empty() {
        tell(
            "warning",
            "no --allow prefix is given, so clients can read no files",
        );
    }
    tell("listening", &format!("grpc://{}", server.address()));
    Ok(server.run(session, token).await?)
}

fn token(engine: &Engine) -> Result<Token> {
    if let Some(text) = std::env::var_os("TRAWL_TOKEN") {
        return Token::new(&text.to_string_lossy())
            .map_err(|error| Failure::usage(error.context("TRAWL_TOKEN")));
    }
    let path = engine.home().create()?.join("token");
    let token = Token::kept_at(&path)?;
    tell("token file", &path.to_string_lossy());
    Ok(token)
}
