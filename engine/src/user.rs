//! Who is asking, and what they may do at the moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use secrecy::SecretString;
use trawl_catalog::{ADMIN, Catalog, Catalogs, Challenge, Privileges};

use crate::error::from_catalog;
use crate::{Engine, Error, ErrorKind, Result};

/// Someone who has signed in. Two are equal if they are the same account.
#[derive(Clone, Debug)]
pub struct User(Option<Arc<Account>>);

#[derive(Debug)]
struct Account {
    stored: trawl_catalog::User,
    is_admin: AtomicBool,
}

impl User {
    /// The bearer of the server's token, and the user of the command line.
    pub fn admin() -> Self {
        Self(None)
    }

    pub fn name(&self) -> &str {
        self.0
            .as_ref()
            .map_or(ADMIN, |account| &account.stored.name)
    }

    /// As of their latest statement or [`Engine::check`].
    pub fn is_admin(&self) -> bool {
        self.0
            .as_ref()
            .is_none_or(|account| account.is_admin.load(Relaxed))
    }
}

impl PartialEq for User {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Some(one), Some(other)) => one.stored.is(&other.stored),
            (one, other) => one.is_none() && other.is_none(),
        }
    }
}

impl Eq for User {}

/// A user with the privileges that they had when a statement began.
pub(crate) struct Caller {
    pub user: User,
    /// `None` for [`User::admin`].
    privileges: Option<Privileges>,
}

impl Caller {
    pub fn is_admin(&self) -> bool {
        self.privileges.as_ref().is_none_or(Privileges::is_admin)
    }

    pub fn may_select(&self, catalog: &Catalog) -> bool {
        self.privileges
            .as_ref()
            .is_none_or(|privileges| privileges.may_select(catalog))
    }

    /// Whose queries the caller may see and stop; `None` is everyone's.
    pub fn only_own(&self) -> Option<&User> {
        (!self.is_admin()).then_some(&self.user)
    }

    pub fn require_admin(&self, action: &str) -> Result<()> {
        match self.is_admin() {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::Denied,
                format!("only an admin may {action}"),
            )),
        }
    }
}

impl Engine {
    /// Slow by design, but off the runtime's threads, and only a few at once. A wrong name and a
    /// wrong password are the same error.
    pub async fn authenticate(&self, name: &str, password: &SecretString) -> Result<User> {
        let stored = self.accounts().authenticate(name, password).await;
        self.signed_in(stored.map_err(from_catalog)?).await
    }

    /// The first step of SCRAM for a stored user. It does not show whether `name` is one.
    pub async fn challenge(&self, name: &str) -> Result<Challenge> {
        self.accounts().challenge(name).await.map_err(from_catalog)
    }

    /// The last step of SCRAM: who made `proof` of `transcript`, and the server's signature of it.
    /// A wrong name and a wrong password are the same error.
    pub async fn authenticate_by_proof(
        &self,
        challenge: &Challenge,
        transcript: &[u8],
        proof: &[u8; 32],
    ) -> Result<(User, [u8; 32])> {
        let (stored, signature) = challenge.check(transcript, proof).map_err(from_catalog)?;
        let user = match stored {
            Some(stored) => self.signed_in(stored).await?,
            None => User::admin(),
        };
        Ok((user, signature))
    }

    async fn signed_in(&self, stored: trawl_catalog::User) -> Result<User> {
        let user = User(Some(Arc::new(Account {
            stored,
            is_admin: AtomicBool::new(false),
        })));
        self.check(&user).await?;
        Ok(user)
    }

    /// Fails once `user` has been dropped or has a new password. Every statement checks this too.
    pub async fn check(&self, user: &User) -> Result<()> {
        self.caller(user).await.map(drop)
    }

    pub(crate) async fn caller(&self, user: &User) -> Result<Caller> {
        let mut privileges = None;
        if let Some(account) = &user.0 {
            let read = self.accounts().privileges(&account.stored).await;
            let is_admin = read.as_ref().is_ok_and(Privileges::is_admin);
            account.is_admin.store(is_admin, Relaxed);
            privileges = Some(read.map_err(from_catalog)?);
        }
        let user = user.clone();
        Ok(Caller { user, privileges })
    }

    fn accounts(&self) -> Catalogs {
        Catalogs::new(self.home().path(), [])
    }
}
