//! The server's half of SCRAM-SHA-256 (RFC 5802 and 7677), without its messages.
//!
//! What is stored checks a client's proof, but cannot make one.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::users::wrong_password;
use crate::{Error, ErrorKind, Result, User};

/// As in the verifiers that [`verifier`] makes, so that a decoy looks like one.
const ITERATIONS: u32 = 4096;
const SALT_BYTES: usize = 16;

type Key = [u8; 32];

/// `SCRAM-SHA-256$iterations:salt$StoredKey:ServerKey`, as in RFC 5803.
pub(crate) fn verifier(password: &SecretString) -> String {
    postgres_protocol::password::scram_sha_256(password.expose_secret().as_bytes())
}

/// What a client must prove to sign in under one name. That of a name which cannot sign in looks
/// like any other, and accepts no proof.
#[derive(Clone)]
pub struct Challenge {
    pub iterations: u32,
    /// In Base64.
    pub salt: String,
    stored_key: Key,
    server_key: Key,
    subject: Subject,
}

#[derive(Clone)]
enum Subject {
    Admin,
    Stored(User),
    Nobody,
}

impl fmt::Debug for Challenge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Challenge").finish_non_exhaustive()
    }
}

impl Challenge {
    /// For the admin, whose password is the server's token.
    pub fn of_admin(token: &SecretString) -> Self {
        Self::parse(&verifier(token), Subject::Admin).expect("a new verifier is well formed")
    }

    pub(crate) fn of_user(user: User, verifier: &str) -> Result<Self> {
        Self::parse(verifier, Subject::Stored(user))
            .ok_or_else(|| Error::new(ErrorKind::BadData, "a stored SCRAM verifier is damaged"))
    }

    /// Its salt is the same each time, as a real user's is.
    pub(crate) fn decoy(secret: &[u8], name: &str) -> Self {
        Self {
            iterations: ITERATIONS,
            salt: STANDARD.encode(&sign(secret, name.as_bytes())[..SALT_BYTES]),
            stored_key: Key::default(),
            server_key: Key::default(),
            subject: Subject::Nobody,
        }
    }

    fn parse(verifier: &str, subject: Subject) -> Option<Self> {
        let parts: Vec<_> = verifier.split(['$', ':']).collect();
        let ["SCRAM-SHA-256", iterations, salt, stored_key, server_key] = parts[..] else {
            return None;
        };
        let key = |text| Key::try_from(STANDARD.decode(text).ok()?).ok();
        Some(Self {
            iterations: iterations.parse().ok()?,
            salt: salt.to_owned(),
            stored_key: key(stored_key)?,
            server_key: key(server_key)?,
            subject,
        })
    }

    /// Checks the client's `proof` of `transcript` (the RFC's `AuthMessage`). Returns the user, or
    /// `None` for the admin, and the server's own signature.
    pub fn check(&self, transcript: &[u8], proof: &[u8; 32]) -> Result<(Option<User>, [u8; 32])> {
        let signature = sign(&self.stored_key, transcript);
        let client_key: Key = std::array::from_fn(|at| proof[at] ^ signature[at]);
        let is_right = bool::from(Sha256::digest(client_key)[..].ct_eq(&self.stored_key[..]));
        let user = match &self.subject {
            Subject::Admin if is_right => None,
            Subject::Stored(user) if is_right => Some(user.clone()),
            _ => return Err(wrong_password()),
        };
        Ok((user, sign(&self.server_key, transcript)))
    }
}

fn sign(key: &[u8], message: &[u8]) -> Key {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(message);
    mac.finalize().into_bytes().into()
}
