//! Passwords, kept only as salted Argon2id hashes and SCRAM verifiers.

use argon2::password_hash::{self, SaltString};
use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Semaphore;

use crate::store::blocking;
use crate::{Error, ErrorKind, Result, scram};

/// Each hash takes 19 MB and a core, and anyone who can reach a server can ask for one.
static HASHES_AT_ONCE: Semaphore = Semaphore::const_new(2);

/// The Argon2id hash, and the SCRAM verifier.
pub(crate) async fn hash(password: &SecretString) -> Result<(String, String)> {
    if password.expose_secret().is_empty() {
        return Err(Error::invalid("a password cannot be empty"));
    }
    let copy = password.clone();
    let both = move |bytes: &[u8]| Ok((salted(bytes)?, scram::verifier(&copy)));
    in_turn(password, both).await
}

/// With no hash, takes as long to say no, so that timing does not tell which users exist.
pub(crate) async fn verify(password: &SecretString, hash: Option<String>) -> Result<bool> {
    let check = move |password: &[u8]| {
        let Some(hash) = hash else {
            return salted(password).map(|_| false);
        };
        match Argon2::default().verify_password(password, &PasswordHash::new(&hash)?) {
            Err(password_hash::Error::Password) => Ok(false),
            other => other.map(|()| true),
        }
    };
    in_turn(password, check).await
}

fn salted(password: &[u8]) -> password_hash::Result<String> {
    let salt = SaltString::encode_b64(&rand::random::<[u8; 16]>())?;
    Ok(Argon2::default()
        .hash_password(password, &salt)?
        .to_string())
}

async fn in_turn<T: Send + 'static>(
    password: &SecretString,
    work: impl FnOnce(&[u8]) -> password_hash::Result<T> + Send + 'static,
) -> Result<T> {
    let turn = HASHES_AT_ONCE.acquire().await;
    let password = password.clone();
    let hashing = blocking(move || {
        // Held by the thread, which goes on even if the caller leaves.
        let _turn = turn;
        work(password.expose_secret().as_bytes())
            .map_err(|error| Error::new(ErrorKind::BadData, format!("bad password hash: {error}")))
    });
    hashing.await
}
