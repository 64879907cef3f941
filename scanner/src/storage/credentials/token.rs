//! Asks a token service, of Google's or of Azure's, for a bearer token.

use std::time::{Duration, SystemTime};

use reqwest::RequestBuilder;
use serde_json::Value;
use trawl_resources::{Error, ErrorKind, Result};
use url::Url;

use super::Credentials;
use super::found::{refused, scrub};
use crate::storage::bucket_name::Cloud;
use crate::storage::network::Network;
use crate::storage::retry::Failure;

const MOST_REPLY_BYTES: usize = 1 << 20;
const MOST_MESSAGE_CHARS: usize = 300;

pub(super) struct TokenService<'a> {
    pub network: &'a Network,
    pub cloud: Cloud,
    /// What the credentials are then said to be from.
    pub source: &'a str,
}

impl TokenService<'_> {
    /// An OAuth grant. `secrets` are sent like `form`, and kept out of errors.
    pub async fn grant(
        &self,
        url: Url,
        form: &[(&str, &str)],
        secrets: &[(&str, &str)],
    ) -> Result<Credentials> {
        let request = self.network.client(url.scheme() == "https")?.post(url);
        let request = request.form(&[form, secrets].concat());
        let secrets: Vec<_> = secrets.iter().map(|(_, secret)| *secret).collect();
        self.ask(request, &secrets).await
    }

    /// From the machine's own metadata service.
    pub async fn instance(
        &self,
        url: Url,
        query: &[(&str, &str)],
        (name, value): (&str, &str),
    ) -> Result<Credentials> {
        let request = self.network.client_for_metadata()?.get(url);
        self.ask(request.query(query).header(name, value), &[])
            .await
    }

    async fn ask(&self, request: RequestBuilder, secrets: &[&str]) -> Result<Credentials> {
        let mut backoff = self.network.backoff();
        let reply = loop {
            let request = request.try_clone();
            let request = request.ok_or_else(|| self.refused("it cannot be asked"))?;
            let failure = match send(request, secrets).await {
                Ok(reply) => break reply,
                Err(failure) => failure,
            };
            backoff.after(failure).await.map_err(|error| {
                let told = self.refused(&error.to_string());
                match error.kind() {
                    ErrorKind::Unavailable => Error::new(error.kind(), told.to_string()),
                    _ => told,
                }
            })?;
        };
        self.token_in(&reply)
    }

    pub fn token_in(&self, reply: &Value) -> Result<Credentials> {
        let token = reply["access_token"]
            .as_str()
            .or(reply["accessToken"].as_str());
        let token = token.ok_or_else(|| self.refused("its reply holds no token"))?;
        // Azure's metadata service writes its numbers as text.
        let after = |start: SystemTime, name: &str| {
            let seconds = (reply[name].as_u64()).or_else(|| reply[name].as_str()?.parse().ok())?;
            start.checked_add(Duration::from_secs(seconds))
        };
        let expires = after(SystemTime::UNIX_EPOCH, "expires_on");
        let expires = expires.or_else(|| after(SystemTime::now(), "expires_in"));
        Ok(Credentials::bearer(token, self.source)?.until(expires))
    }

    pub fn refused(&self, why: &str) -> Error {
        refused(self.cloud, self.source, why)
    }
}

async fn send(request: RequestBuilder, secrets: &[&str]) -> Result<Value, Failure> {
    let broken = |error| Failure::of_transport(&error);
    let (mut response, mut body) = (request.send().await.map_err(broken)?, Vec::new());
    while body.len() < MOST_REPLY_BYTES
        && let Some(chunk) = response.chunk().await.map_err(broken)?
    {
        body.extend_from_slice(&chunk);
    }
    let (status, reply) = (response.status(), serde_json::from_slice(&body));
    let reply: Value = reply.unwrap_or_default();
    if status.is_success() {
        return Ok(reply);
    }
    let details = ["error", "error_description"].map(|name| reply[name].as_str());
    let details = details.into_iter().flatten().map(|it| format!(": {it}"));
    let details = scrub(&details.collect::<String>(), secrets.iter().copied());
    let message = first_line(&format!("it answered {status}{details}"));
    Err(Failure::of_status(status, message))
}

/// Enough of another program's message.
pub(super) fn first_line(text: &str) -> String {
    let line = text.trim().chars().take_while(|c| !c.is_control());
    line.take(MOST_MESSAGE_CHARS).collect()
}
