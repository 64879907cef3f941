//! How to reach an object store.

use std::collections::BTreeMap;
use std::fmt;

use secrecy::{ExposeSecret, SecretString};

use crate::OptionError;
use crate::table::{STORE, StoreKey};

/// Where credentials come from when none are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CredentialSource {
    /// Where cloud tools look, except instance metadata.
    Auto,
    /// The instance metadata service.
    Instance,
    /// None: requests are unsigned.
    Anonymous,
}

impl CredentialSource {
    const INSTANCE: &str = "instance";
    const ANONYMOUS: &str = "anonymous";
    pub(crate) const NAMES: &[&str] = &["auto", Self::INSTANCE, Self::ANONYMOUS];

    /// `text` as the value of `key`, which is one store's `credentials`.
    pub fn parse(key: StoreKey, text: &str) -> Result<Self, OptionError> {
        Ok(match key.declaration().parse_text(text)? {
            Self::INSTANCE => Self::Instance,
            Self::ANONYMOUS => Self::Anonymous,
            _ => Self::Auto,
        })
    }
}

impl StoreKey {
    /// The key as a user writes it.
    pub fn name(self) -> &'static str {
        self.declaration().key
    }

    /// `s3`, `gcs` or `azure`.
    fn store(self) -> &'static str {
        self.name().split('.').next().unwrap_or_default()
    }

    /// Whether it says which store is meant.
    fn names_a_place(self) -> bool {
        use StoreKey::*;
        matches!(
            self,
            S3Endpoint | GcsEndpoint | AzureEndpoint | AzureAccountName | AzureConnectionString
        )
    }
}

/// The `s3.*`, `gcs.*` and `azure.*` options. `Debug` shows which are set and none of their values: an
/// endpoint can carry a password, and a secret can be typed under the wrong key.
#[derive(Clone, Default)]
pub struct StoreOptions(BTreeMap<StoreKey, SecretString>);

impl StoreOptions {
    /// Whether `key` is a store option, in any letter case.
    pub fn knows(key: &str) -> bool {
        STORE.iter().any(|declaration| declaration.has_key(key))
    }

    /// Whether `key` starts as a store's options do, be it one of them or not.
    pub fn claims(key: &str) -> bool {
        let store = key.split_once('.').map(|(store, _)| store);
        (StoreKey::ALL.iter()).any(|known| Some(known.store()) == store)
    }

    /// The keys of all store options.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        STORE.iter().map(|declaration| declaration.key)
    }

    /// Fails, changing nothing, on an unknown key or a value that the key does not allow.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), OptionError> {
        let key = StoreKey::find(key)?;
        let value = key.declaration().parse_text(value)?;
        self.0.insert(key, value.into());
        Ok(())
    }

    /// The value in the clear.
    pub fn get(&self, key: StoreKey) -> Option<&str> {
        self.0.get(&key).map(ExposeSecret::expose_secret)
    }

    /// Fails as [`set`](Self::set) would for this key, for when the value is not known yet.
    pub fn check_key(key: &str) -> Result<(), OptionError> {
        StoreKey::find(key).map(drop)
    }

    /// These options, completed from `base`, for each store by itself.
    ///
    /// Credentials are taken whole or not at all, and nothing is taken when these options name
    /// another endpoint or account, so one store's credentials are never sent to another.
    #[must_use]
    pub fn over(self, base: &Self) -> Self {
        let is_credential = |key: StoreKey| !key.names_a_place() && key != StoreKey::S3Region;
        let is_inherited = |key: StoreKey| {
            let mut own = self.0.keys().filter(|own| own.store() == key.store());
            own.all(|&own| match own.names_a_place() {
                true => self.get(own) == base.get(own),
                false => own != key && !(is_credential(own) && is_credential(key)),
            })
        };
        let mut all = base.0.clone();
        all.retain(|&key, _| is_inherited(key));
        all.extend(self.0);
        Self(all)
    }

    /// Each key that is set, with its value in the clear, as [`set`](Self::set) takes them. Only for
    /// the channel from a coordinator to its workers, and for digests.
    pub fn exposed(&self) -> Vec<(String, String)> {
        let pairs = self.0.iter();
        pairs
            .map(|(key, value)| (key.name().to_owned(), value.expose_secret().to_owned()))
            .collect()
    }

    /// Whether no option is set.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("StoreOptions");
        for key in self.0.keys() {
            shown.field(key.name(), &format_args!("***"));
        }
        shown.finish()
    }
}
