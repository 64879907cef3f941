//! How to reach an object store.

use std::fmt;
use std::str::FromStr;

use secrecy::{ExposeSecret, SecretString};

use crate::OptionError;
use crate::table::{STORE, StoreKey};

/// Where credentials come from when no keys are given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CredentialSource {
    /// Where cloud tools look, except instance metadata.
    #[default]
    Auto,
    /// The instance metadata service.
    Instance,
    /// None: requests are unsigned.
    Anonymous,
}

impl CredentialSource {
    const INSTANCE: &str = "instance";
    const ANONYMOUS: &str = "anonymous";
    /// In the order of the variants.
    pub(crate) const NAMES: &[&str] = &["auto", Self::INSTANCE, Self::ANONYMOUS];
}

impl FromStr for CredentialSource {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        Ok(
            match StoreKey::Credentials.declaration().parse_text(text)? {
                Self::INSTANCE => Self::Instance,
                Self::ANONYMOUS => Self::Anonymous,
                _ => Self::Auto,
            },
        )
    }
}

/// The `s3.*` options. `Debug` shows which are set and none of their values: an endpoint can
/// carry a password, and a secret can be typed under the wrong key.
#[derive(Clone, Default)]
pub struct StoreOptions {
    /// `s3.endpoint`
    pub endpoint: Option<String>,
    /// `s3.region`
    pub region: Option<String>,
    /// `s3.access-key`
    pub access_key: Option<SecretString>,
    /// `s3.secret-key`
    pub secret_key: Option<SecretString>,
    /// `s3.session-token`
    pub session_token: Option<SecretString>,
    /// `s3.profile`
    pub profile: Option<String>,
    /// `s3.credentials`
    pub credentials: Option<CredentialSource>,
}

impl StoreOptions {
    /// Whether `key` is a store option, in any letter case.
    pub fn knows(key: &str) -> bool {
        STORE.iter().any(|declaration| declaration.has_key(key))
    }

    /// The keys of all store options.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        STORE.iter().map(|declaration| declaration.key)
    }

    /// Fails, changing nothing, on an unknown key or a value that the key does not allow.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), OptionError> {
        let key = StoreKey::find(key)?;
        let value = key.declaration().parse_text(value)?;
        match key {
            StoreKey::Endpoint => self.endpoint = Some(value.into()),
            StoreKey::Region => self.region = Some(value.into()),
            StoreKey::AccessKey => self.access_key = Some(value.into()),
            StoreKey::SecretKey => self.secret_key = Some(value.into()),
            StoreKey::SessionToken => self.session_token = Some(value.into()),
            StoreKey::Profile => self.profile = Some(value.into()),
            StoreKey::Credentials => self.credentials = Some(value.parse()?),
        }
        Ok(())
    }

    /// Fails as [`set`](Self::set) would for this key, for when the value is not known yet.
    pub fn check_key(key: &str) -> Result<(), OptionError> {
        StoreKey::find(key).map(drop)
    }

    /// These options, completed from `base`.
    ///
    /// Credentials are taken whole or not at all, and nothing is taken when these options name
    /// another endpoint, so one store's credentials are never sent to another.
    #[must_use]
    pub fn over(self, base: &Self) -> Self {
        if self.endpoint.is_some() && self.endpoint != base.endpoint {
            return self;
        }
        let place = [StoreKey::Endpoint, StoreKey::Region].map(|key| key.declaration().key);
        let has_credentials = self.keys_set().any(|key| !place.contains(&key));
        Self {
            endpoint: base.endpoint.clone(),
            region: self.region.clone().or_else(|| base.region.clone()),
            ..if has_credentials { self } else { base.clone() }
        }
    }

    /// Each key that is set, with its value in the clear, as [`set`](Self::set) takes them. Only for
    /// the channel from a coordinator to its workers.
    pub fn exposed(&self) -> Vec<(String, String)> {
        let pair = |key: &StoreKey| {
            Some((
                key.declaration().key.to_owned(),
                self.value(*key)?.to_owned(),
            ))
        };
        StoreKey::ALL.iter().filter_map(pair).collect()
    }

    /// Whether no option is set.
    pub fn is_empty(&self) -> bool {
        self.keys_set().next().is_none()
    }

    fn value(&self, key: StoreKey) -> Option<&str> {
        match key {
            StoreKey::Endpoint => self.endpoint.as_deref(),
            StoreKey::Region => self.region.as_deref(),
            StoreKey::AccessKey => self.access_key.as_ref().map(ExposeSecret::expose_secret),
            StoreKey::SecretKey => self.secret_key.as_ref().map(ExposeSecret::expose_secret),
            StoreKey::SessionToken => self.session_token.as_ref().map(ExposeSecret::expose_secret),
            StoreKey::Profile => self.profile.as_deref(),
            StoreKey::Credentials => self
                .credentials
                .map(|source| CredentialSource::NAMES[source as usize]),
        }
    }

    fn keys_set(&self) -> impl Iterator<Item = &'static str> {
        let set = StoreKey::ALL
            .iter()
            .filter(|key| self.value(**key).is_some());
        set.map(|key| key.declaration().key)
    }
}

impl fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("StoreOptions");
        for key in self.keys_set() {
            shown.field(key, &format_args!("***"));
        }
        shown.finish()
    }
}
