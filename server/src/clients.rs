//! Finds whose call it is, and keeps the sessions that handshakes open.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataMap;
use tonic::{Request, Status};
use trawl_engine::{Engine, Error, ErrorKind, Session, User};

use crate::Token;
use crate::connection::Connection;
use crate::prepared::Statements;
use crate::status::status;

/// Beyond this, a user's least recently used session makes way. Nobody else's does.
const LOGINS_PER_USER: usize = 256;
const IDLE_LIFETIME: Duration = Duration::from_secs(8 * 60 * 60);

/// A user's name, or `None` for the bearer of the admin's token.
pub(crate) type Owner = Option<Arc<str>>;

pub(crate) struct Client {
    pub owner: Owner,
    pub session: Session,
    pub prepared: Statements,
}

/// What a call says of its sender. Nothing in it is checked yet.
pub(crate) struct Caller {
    header: SecretString,
    connection: Connection,
}

impl Caller {
    pub(crate) fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        Ok(Self {
            header: authorization(request.metadata())?.into(),
            connection: Connection::of(request)?.clone(),
        })
    }

    pub(crate) fn gone(&self) -> CancellationToken {
        self.connection.closed.clone()
    }

    fn header(&self) -> &str {
        secrecy::ExposeSecret::expose_secret(&self.header)
    }

    fn credential(&self, scheme: &str) -> Option<&str> {
        let (given, credential) = self.header().split_once(' ')?;
        given.eq_ignore_ascii_case(scheme).then_some(credential)
    }

    fn login(&self) -> Option<u128> {
        u128::from_str_radix(self.credential("bearer")?, 16).ok()
    }

    /// Some drivers pad their Base64 and some do not.
    fn name_and_password(&self) -> Option<(String, SecretString)> {
        let encoded = self.credential("basic")?.trim_end_matches('=');
        let text = String::from_utf8(STANDARD_NO_PAD.decode(encoded).ok()?).ok()?;
        let (name, password) = text.split_once(':')?;
        Some((name.to_owned(), password.into()))
    }
}

fn authorization(headers: &MetadataMap) -> Result<&str, Status> {
    let header = headers
        .get("authorization")
        .and_then(|value| value.to_str().ok());
    header.ok_or_else(|| {
        Status::unauthenticated("send the header `authorization: Bearer <token>`, or a user and password in a handshake")
    })
}

struct Login {
    client: Arc<Client>,
    used: Instant,
}

pub(crate) struct Clients {
    engine: Engine,
    template: Session,
    token: Token,
    logins: Mutex<HashMap<u128, Login>>,
}

impl Clients {
    pub(crate) fn new(engine: Engine, template: Session, token: Token) -> Self {
        Self {
            engine,
            template,
            token,
            logins: Mutex::default(),
        }
    }

    /// Opens a session that outlasts connections, and gives its bearer token.
    pub(crate) async fn log_in(&self, caller: &Caller) -> Result<String, Status> {
        let client = if self.token.is_in(caller.header()) {
            self.client(None, &User::admin())
        } else {
            let (name, password) = caller.name_and_password().ok_or_else(|| {
                Status::unauthenticated(
                    "a handshake takes a user and password, or the admin's token",
                )
            })?;
            let user = self
                .engine
                .authenticate(&name, &password)
                .await
                .map_err(refusal)?;
            self.client(Some(user.name().into()), &user)
        };
        Ok(format!("{:032x}", self.keep(client)))
    }

    fn keep(&self, client: Arc<Client>) -> u128 {
        let mut logins = self.logins.lock();
        logins.retain(|_, login| login.used.elapsed() < IDLE_LIFETIME);
        let own = || {
            logins
                .iter()
                .filter(|(_, login)| login.client.owner == client.owner)
        };
        if own().count() >= LOGINS_PER_USER
            && let Some((&oldest, _)) = own().min_by_key(|(_, login)| login.used)
        {
            logins.remove(&oldest);
        }
        let (key, used) = (rand::random(), Instant::now());
        logins.insert(key, Login { client, used });
        key
    }

    pub(crate) async fn find(&self, caller: &Caller) -> Result<Arc<Client>, Status> {
        if self.token.is_in(caller.header()) {
            let mut admin = caller.connection.admin.lock();
            return Ok(admin
                .get_or_insert_with(|| self.client(None, &User::admin()))
                .clone());
        }
        let client = (caller.login().and_then(|key| self.resume(key))).ok_or_else(|| {
            Status::unauthenticated("the bearer token is wrong, or its session has ended")
        })?;
        self.check(&client).await?;
        Ok(client)
    }

    /// Fails once the client's user is dropped or has a new password.
    pub(crate) async fn check(&self, client: &Client) -> Result<(), Status> {
        self.engine
            .check(client.session.user())
            .await
            .map_err(refusal)
    }

    fn resume(&self, key: u128) -> Option<Arc<Client>> {
        let mut logins = self.logins.lock();
        let login = logins
            .get_mut(&key)
            .filter(|login| login.used.elapsed() < IDLE_LIFETIME)?;
        login.used = Instant::now();
        Some(login.client.clone())
    }

    pub(crate) fn close(&self, caller: &Caller) {
        if self.token.is_in(caller.header()) {
            caller.connection.admin.lock().take();
        } else if let Some(key) = caller.login() {
            self.logins.lock().remove(&key);
        }
    }

    fn client(&self, owner: Owner, user: &User) -> Arc<Client> {
        Arc::new(Client {
            owner,
            session: self.template.fork_as(user),
            prepared: Statements::default(),
        })
    }
}

fn refusal(error: Error) -> Status {
    match error.kind() {
        ErrorKind::Denied => Status::unauthenticated(error.to_string()),
        _ => status(error),
    }
}

#[cfg(test)]
mod tests {
    use trawl_engine::{Config, Grant};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn sessions_are_bounded_for_each_user_and_expire_when_idle() {
        let engine = Engine::new(Config::default()).unwrap();
        let template = engine.server_session(Grant::everything());
        let clients = Clients::new(engine, template, Token::new("t").unwrap());
        let open = |name: &str| clients.keep(clients.client(Some(name.into()), &User::admin()));
        let (ann, first) = (open("ann"), open("bob"));
        tokio::time::advance(IDLE_LIFETIME / 2).await;
        let later: Vec<_> = (0..LOGINS_PER_USER).map(|_| open("bob")).collect();
        assert!(clients.resume(first).is_none());
        assert!(later.iter().all(|&key| clients.resume(key).is_some()));
        tokio::time::advance(IDLE_LIFETIME / 4).await;
        assert!(clients.resume(ann).is_some());
        tokio::time::advance(IDLE_LIFETIME * 3 / 4).await;
        assert!(clients.resume(ann).is_some() && clients.resume(later[0]).is_none());
    }
}
