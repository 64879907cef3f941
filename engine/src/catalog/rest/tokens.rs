//! OAuth's client credentials flow. A token serves a process's statements until it nearly expires.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use trawl_scanner::storage::{Call, Reader};

use super::settings::ClientCredentials;
use crate::{Error, ErrorKind, Result};

/// All are forgotten once there are this many, as after many rotations.
const MOST_TOKENS: usize = 256;
/// RFC 6749's. Nothing else that a server says is shown, since it may echo the secret in any encoding.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "invalid_scope",
    "unauthorized_client",
    "unsupported_grant_type",
];

/// Locked while a token is fetched, so that statements wait for one request.
type Slot = Arc<tokio::sync::Mutex<Option<Token>>>;

#[derive(Default)]
pub(crate) struct Tokens(Mutex<HashMap<ClientCredentials, Slot>>);

struct Token {
    value: SecretString,
    renew_at: Option<Instant>,
}

impl Tokens {
    /// One that has not expired, and is not the one that was `refused`.
    pub(super) async fn get(
        &self,
        reader: &Reader,
        client: &ClientCredentials,
        refused: Option<&SecretString>,
    ) -> Result<SecretString> {
        let slot = self.slot(client);
        let mut slot = slot.lock().await;
        let is_good = |token: &Token| {
            token.renew_at.is_none_or(|at| Instant::now() < at)
                && refused.is_none_or(|it| it.expose_secret() != token.value.expose_secret())
        };
        let token = match slot.take().filter(is_good) {
            Some(token) => token,
            None => (fetch(reader, client).await).map_err(|error| {
                error.context(format_args!("cannot get a token from {}", client.url))
            })?,
        };
        Ok(slot.insert(token).value.clone())
    }

    fn slot(&self, client: &ClientCredentials) -> Slot {
        let mut slots = self.0.lock();
        if slots.len() >= MOST_TOKENS {
            slots.clear();
        }
        slots.entry(client.clone()).or_default().clone()
    }
}

async fn fetch(reader: &Reader, client: &ClientCredentials) -> Result<Token> {
    #[derive(Default, Deserialize)]
    struct Reply {
        access_token: Option<String>,
        /// Some servers give it as text, and then a refusal tells when it is over.
        expires_in: Option<serde_json::Value>,
        error: Option<String>,
    }
    let form = [
        ("grant_type", Some("client_credentials")),
        ("client_id", client.id.as_deref()),
        ("client_secret", Some(&*client.secret)),
        ("scope", Some(&*client.scope).filter(|it| !it.is_empty())),
    ];
    let form = form
        .into_iter()
        .filter_map(|(key, it)| Some((key, it?.into())));
    let call = Call {
        url: client.url.clone(),
        bearer: None,
        headers: Vec::new(),
        form: form.collect(),
    };
    let (asked_at, answer) = (Instant::now(), reader.call(call).await?);
    let reply: Reply = serde_json::from_slice(&answer.body).unwrap_or_default();
    if !answer.status.is_success() {
        let code = reply.error.filter(|code| ERROR_CODES.contains(&&**code));
        let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
        let cause = format!("the server answered {}{code}", answer.status);
        return Err(Error::new(ErrorKind::Denied, cause));
    }
    let lacking = || Error::bad_data("the answer has no access_token");
    let lifetime = reply.expires_in.and_then(|seconds| seconds.as_u64());
    Ok(Token {
        value: reply.access_token.ok_or_else(lacking)?.into(),
        renew_at: lifetime.and_then(|it| asked_at.checked_add(Duration::from_secs(it - it / 10))),
    })
}
