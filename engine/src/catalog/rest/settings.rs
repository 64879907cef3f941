//! A REST catalog's properties, which are named as in Iceberg's own clients.

use trawl_catalog::Properties;
use url::Url;

use crate::{Error, Result};

const URI: &str = "uri";
const PREFIX: &str = "prefix";
const TOKEN: &str = "token";
const CREDENTIAL: &str = "credential";
const TOKEN_URI: &str = "oauth2-server-uri";
const SCOPE: &str = "scope";
pub(super) const KEYS: &[&str] = &[URI, PREFIX, TOKEN, CREDENTIAL, TOKEN_URI, SCOPE];

/// It holds secrets, and so has no `Debug`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Settings {
    pub uri: Url,
    pub warehouse: Option<String>,
    pub prefix: Option<String>,
    pub sign_in: SignIn,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum SignIn {
    Anonymous,
    Token(String),
    Client(ClientCredentials),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ClientCredentials {
    pub url: Url,
    pub id: Option<String>,
    pub secret: String,
    pub scope: String,
}

/// What can be told before references are read.
pub(super) fn check(properties: &Properties) -> Result<()> {
    let has = |key| properties.expose(key).is_some();
    if !has(URI) {
        return Err(no_uri());
    }
    if has(TOKEN) && has(CREDENTIAL) {
        return Err(Error::invalid(format!(
            "give '{TOKEN}' or '{CREDENTIAL}', not both"
        )));
    }
    if let Some(key) = ([TOKEN_URI, SCOPE].into_iter()).find(|key| has(key) && !has(CREDENTIAL)) {
        return Err(Error::invalid(format!(
            "'{key}' needs '{CREDENTIAL}' as well"
        )));
    }
    for key in [URI, TOKEN_URI] {
        let literal = properties.expose(key).filter(|it| !it.starts_with("${"));
        literal.map(|text| url(key, text)).transpose()?;
    }
    Ok(())
}

impl Settings {
    pub fn of(properties: &Properties) -> Result<Self> {
        let text = |key| properties.expose(key).map(|it| it.trim().to_owned());
        let uri = url(URI, &text(URI).ok_or_else(no_uri)?)?;
        let sign_in = match (text(TOKEN), text(CREDENTIAL)) {
            (Some(token), _) => SignIn::Token(token),
            (None, Some(credential)) => {
                let pair = credential.split_once(':');
                SignIn::Client(ClientCredentials {
                    url: match text(TOKEN_URI) {
                        Some(text) => url(TOKEN_URI, &text)?,
                        None => below(&uri, "v1/oauth/tokens"),
                    },
                    id: pair.map(|(id, _)| id.to_owned()),
                    secret: pair.map_or(&*credential, |(_, secret)| secret).to_owned(),
                    scope: text(SCOPE).unwrap_or("catalog".into()),
                })
            }
            (None, None) => SignIn::Anonymous,
        };
        Ok(Self {
            warehouse: text("warehouse"),
            prefix: text(PREFIX),
            uri,
            sign_in,
        })
    }
}

/// `path` is already escaped. Whatever it holds, the result is on the same server.
pub(super) fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

fn url(key: &str, text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::invalid(format!(
            "'{key}' must be an http:// or https:// URL, with no user name or password"
        ))
    })
}

fn no_uri() -> Error {
    Error::invalid(format!("the property '{URI}' is required"))
}
