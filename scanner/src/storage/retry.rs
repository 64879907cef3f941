//! Which failures are worth another try, and how long to wait before it.

use std::fmt;
use std::time::Duration;

use http::StatusCode;
use trawl_resources::{Error, ErrorKind, Result};

/// Tries in a row that bring no byte, before a store counts as unavailable.
const MOST_TRIES: u32 = 8;
/// A wrong address should be reported at once, and each silent try has already taken long.
const MOST_UNANSWERED_TRIES: u32 = 3;
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// Why one request failed.
#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// Throttled, a server error, or a reply that broke off.
    Transient(String),
    /// No connection, or a silent one.
    Unanswered(String),
    Final(Error),
}

impl Failure {
    /// Only the innermost cause is quoted: those around it may hold the URL.
    pub fn of_transport(error: &reqwest::Error) -> Self {
        let cause = causes(error).skip(1).last();
        let cause = cause.map_or_else(|| "the request failed".to_owned(), ToString::to_string);
        let url = error
            .url()
            .map(|url| format!(" to {}", url.origin().ascii_serialization()));
        let server = url.unwrap_or_default();
        if error.is_connect() {
            Self::Unanswered(format!("cannot connect{server}: {cause}"))
        } else if error.is_timeout() {
            Self::Unanswered(format!("the connection{server} stalled"))
        } else {
            Self::Transient(format!("the connection{server} broke: {cause}"))
        }
    }

    pub fn of_status(status: StatusCode, message: String) -> Self {
        match status.as_u16() {
            408 | 429 | 500 | 502..=504 | 520..=599 => Self::Transient(message),
            401 | 403 => Error::new(ErrorKind::Denied, message).into(),
            _ => Error::invalid(message).into(),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transient(message) | Self::Unanswered(message) => f.write_str(message),
            Self::Final(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Failure {}

/// An error and its causes, outermost first.
pub(super) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// The failures in a row of one request.
pub(super) struct Backoff {
    first: Duration,
    tries: u32,
    unanswered: u32,
}

impl Backoff {
    pub fn new(first: Duration) -> Self {
        Self {
            first,
            tries: 0,
            unanswered: 0,
        }
    }

    /// Waits until the next try is due, or gives the error that ends the request.
    pub async fn after(&mut self, failure: Failure) -> Result<()> {
        tokio::time::sleep(self.delay(failure, rand::random())?).await;
        Ok(())
    }

    /// `jitter`, from 0 to 1, spreads the requests that one throttling reply sent away.
    fn delay(&mut self, failure: Failure, jitter: f64) -> Result<Duration> {
        self.tries += 1;
        match &failure {
            Failure::Final(error) => return Err(error.clone()),
            Failure::Unanswered(_) => self.unanswered += 1,
            Failure::Transient(_) => {}
        }
        if self.tries >= MOST_TRIES || self.unanswered >= MOST_UNANSWERED_TRIES {
            let message = format!("{failure} (gave up after {} tries)", self.tries);
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        tracing::debug!(%failure, tries = self.tries, "retrying");
        let longest = LONGEST_BACKOFF.min(self.first * (1 << (self.tries - 1)));
        Ok(longest.mul_f64(0.25 + 0.75 * jitter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays_ms(failure: Failure, jitter: f64) -> Vec<u128> {
        let mut backoff = Backoff::new(Duration::from_millis(100));
        let delays = std::iter::from_fn(|| backoff.delay(failure.clone(), jitter).ok());
        delays.map(|delay| delay.as_millis()).collect()
    }

    #[test]
    fn waits_double_up_to_a_bound_and_end() {
        let throttled = Failure::Transient(String::new());
        assert_eq!(
            delays_ms(throttled, 1.0),
            [100, 200, 400, 800, 1600, 3200, 5000]
        );
        assert_eq!(delays_ms(Failure::Unanswered(String::new()), 0.0), [25, 50]);
        assert!(delays_ms(Error::invalid("no").into(), 0.0).is_empty());
    }
}
