//! Signed-in requests to one server, and their failures as errors that hold no secret.

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use trawl_catalog::without_secrets;
use trawl_options::StoreOptions;
use trawl_scanner::Grant;
use trawl_scanner::storage::{Answer, Call, Reader};
use url::Url;

use super::settings::{Settings, SignIn};
use crate::context::Context;
use crate::{Engine, Error, ErrorKind, Result};

const MOST_QUOTED_CHARACTERS: usize = 300;
const NOT_FOUND: u16 = 404;
/// The second is the specification's for a token that has expired.
const NOT_SIGNED_IN: [u16; 2] = [401, 419];

pub(super) struct Transport {
    engine: Engine,
    reader: Reader,
    sign_in: SignIn,
}

/// A status that is no success, and the error that it is unless the caller knows better.
pub(super) struct Refusal {
    pub status: u16,
    pub error: Error,
}

impl Transport {
    pub fn new(context: &Context, settings: &Settings) -> Self {
        Self {
            engine: context.engine.clone(),
            // It asks only the servers that the catalog's properties name.
            reader: context.reader(Grant::everything(), StoreOptions::default()),
            sign_in: settings.sign_in.clone(),
        }
    }

    /// `None` if the server has no such thing.
    pub async fn find<T: DeserializeOwned>(
        &self,
        url: &Url,
        wants_keys: bool,
    ) -> Result<Option<T>> {
        match self.get(url, wants_keys).await? {
            Ok(found) => Ok(Some(found)),
            Err(Refusal {
                status: NOT_FOUND, ..
            }) => Ok(None),
            Err(refusal) => Err(refusal.error),
        }
    }

    /// With `wants_keys`, the server is asked for credentials to storage. A token that is refused is
    /// renewed once.
    pub async fn get<T: DeserializeOwned>(
        &self,
        url: &Url,
        wants_keys: bool,
    ) -> Result<Result<T, Refusal>> {
        let delegation =
            wants_keys.then_some(("X-Iceberg-Access-Delegation", "vended-credentials"));
        let about = |error: Error| {
            let origin = url.origin().ascii_serialization();
            error.context(format_args!("GET {origin}{}", url.path()))
        };
        let send = |bearer| {
            self.reader.call(Call {
                url: url.clone(),
                headers: delegation.into_iter().collect(),
                form: Vec::new(),
                bearer,
            })
        };
        let mut token = self.token(None).await?;
        let mut answer = send(token.clone()).await.map_err(about)?;
        if NOT_SIGNED_IN.contains(&answer.status.as_u16())
            && matches!(self.sign_in, SignIn::Client(_))
        {
            token = self.token(token.as_ref()).await?;
            answer = send(token.clone()).await.map_err(about)?;
        }
        if !answer.status.is_success() {
            return Ok(Err(Refusal {
                status: answer.status.as_u16(),
                error: about(self.refusal(&answer, token.as_ref())),
            }));
        }
        // The parser's own message could quote a vended key.
        let malformed = |cause: serde_json::Error| {
            about(Error::bad_data(format!(
                "the answer is not an Iceberg REST catalog's (at line {}, column {})",
                cause.line(),
                cause.column()
            )))
        };
        serde_json::from_slice(&answer.body)
            .map(Ok)
            .map_err(malformed)
    }

    async fn token(&self, refused: Option<&SecretString>) -> Result<Option<SecretString>> {
        Ok(match &self.sign_in {
            SignIn::Anonymous => None,
            SignIn::Token(token) => Some(token.as_str().into()),
            SignIn::Client(client) => Some(
                self.engine
                    .0
                    .tokens
                    .get(&self.reader, client, refused)
                    .await?,
            ),
        })
    }

    fn refusal(&self, answer: &Answer, token: Option<&SecretString>) -> Error {
        #[derive(Deserialize)]
        struct Reply {
            error: Told,
        }
        #[derive(Deserialize)]
        struct Told {
            message: String,
        }
        let told = serde_json::from_slice(&answer.body).map(|Reply { error }| {
            let secret = match &self.sign_in {
                SignIn::Client(client) => Some(client.secret.as_str()),
                _ => None,
            };
            let secrets = token.map(|it| it.expose_secret()).into_iter().chain(secret);
            let shown = without_secrets(error.message, secrets).replace(char::is_control, " ");
            format!(": {shown:.MOST_QUOTED_CHARACTERS$}")
        });
        let status = answer.status.as_u16();
        let (kind, hint) = match (status, &self.sign_in) {
            (300..=308, _) => (
                ErrorKind::Invalid,
                "; a redirect is not followed, so correct 'uri'",
            ),
            (401, SignIn::Anonymous) => (ErrorKind::Denied, "; set 'token' or 'credential'"),
            (401 | 403 | 419, _) => (ErrorKind::Denied, ""),
            _ => (ErrorKind::Invalid, ""),
        };
        let told = told.unwrap_or_default();
        Error::new(kind, format!("the server answered {status}{told}{hint}"))
    }
}
