//! Requests to a service that tells where files are, such as a catalog. They share the connections,
//! turns and retries of the requests for files.

use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;
use secrecy::{ExposeSecret, SecretString};
use trawl_resources::{Error, Result};
use url::Url;

use super::network::Network;
use super::retry::Failure;
use super::{IoStats, Purpose, Reader};

const MOST_ANSWER_MB: usize = 64;

/// A GET, or a POST of `form`. It must be safe to send twice. A redirect is not followed.
pub struct Call {
    pub url: Url,
    pub bearer: Option<SecretString>,
    pub headers: Vec<(&'static str, &'static str)>,
    pub form: Vec<(&'static str, SecretString)>,
}

pub struct Answer {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

impl Reader {
    /// Tries again while the service is throttling, failing or out of reach. Any other status is an
    /// answer. No error quotes the request or the body.
    pub async fn call(&self, call: Call) -> Result<Answer> {
        self.grant().check_url(&call.url)?;
        let (network, caller) = (self.network().clone(), self.caller.clone());
        let tries = async move {
            let one = || call.send(&network, &caller.stats);
            network.find(&caller, one).await
        };
        self.network().spawn(tries).await
    }
}

impl Call {
    async fn send(&self, network: &Network, stats: &IoStats) -> Result<Answer, Failure> {
        let client = network.client(self.url.scheme() == "https")?;
        let form = self.form.iter();
        let form: Vec<_> = form.map(|(key, it)| (key, it.expose_secret())).collect();
        let mut request = match form.is_empty() {
            true => client.get(self.url.clone()),
            false => client.post(self.url.clone()).form(&form),
        };
        for (name, value) in &self.headers {
            request = request.header(*name, *value);
        }
        if let Some(token) = &self.bearer {
            request = request.bearer_auth(token.expose_secret());
        }
        let failed = |error: reqwest::Error| match error.is_builder() {
            true => Error::invalid("the URL or the token cannot be sent").into(),
            false => Failure::of_transport(&error),
        };
        stats.count_request(Purpose::Find);
        let mut response = request.send().await.map_err(failed)?;
        let (status, mut body) = (response.status(), Vec::new());
        let refusal = Failure::of_status(status, format!("the server answered {status}"));
        if let Failure::Transient(_) = refusal {
            return Err(refusal);
        }
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            stats.bytes_fetched.fetch_add(chunk.len() as u64, Relaxed);
            if body.len() + chunk.len() > MOST_ANSWER_MB << 20 {
                let cause = format!("the server's answer is over the limit of {MOST_ANSWER_MB} MB");
                return Err(Error::bad_data(cause).into());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Answer { status, body })
    }
}
