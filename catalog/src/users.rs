//! Users, and the catalogs that they are granted.

use std::collections::HashSet;

use rusqlite::{Connection, OptionalExtension, Row, params};
use secrecy::SecretString;

use crate::name::{self, fold, not_found};
use crate::{
    Catalog, Catalogs, Challenge, Error, ErrorKind, IfExists, IfMissing, Result, password, store,
};

/// The name of whoever holds the server's token or runs the command line. No stored user has it.
pub const ADMIN: &str = "admin";

/// A user, as read at one instant. A session keeps it, and asks [`Catalogs::privileges`] for each
/// statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    id: i64,
    password_version: u64,
    pub name: String,
}

/// What an `ALTER USER` changes. `None` leaves a part as it is.
#[derive(Clone, Debug, Default)]
pub struct UserChange {
    /// A new password also ends the user's sessions.
    pub password: Option<SecretString>,
    pub admin: Option<bool>,
}

/// What a user may do, at one instant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Privileges {
    admin: bool,
    catalog_ids: HashSet<i64>,
}

impl Privileges {
    pub fn is_admin(&self) -> bool {
        self.admin
    }

    /// Whether the user is an admin or was granted this very catalog, whatever its name is now.
    pub fn may_select(&self, catalog: &Catalog) -> bool {
        self.admin || self.is_granted(catalog)
    }

    /// Whether there is a grant, which an admin does not need.
    pub fn is_granted(&self, catalog: &Catalog) -> bool {
        self.catalog_ids.contains(&catalog.id)
    }
}

impl User {
    /// Whether both are one user, perhaps with different passwords. A namesake created later is not.
    pub fn is(&self, other: &Self) -> bool {
        self.id == other.id
    }

    /// The user with the hash of their password.
    fn find(db: &Connection, name: &str) -> rusqlite::Result<Option<(Self, String)>> {
        let with_hash = |row: &Row| Ok((Self::from_row(row)?, row.get("password_hash")?));
        (db.query_row("SELECT * FROM users WHERE key = ?", [fold(name)], with_hash)).optional()
    }

    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            password_version: row.get("password_version")?,
            name: row.get("name")?,
        })
    }
}

pub(crate) fn wrong_password() -> Error {
    Error::new(ErrorKind::Denied, "wrong user name or password")
}

impl Catalogs {
    /// Stores a user with no grants. Only hashes of the password are kept.
    pub async fn create_user(
        &self,
        name: &str,
        password: &SecretString,
        admin: bool,
        if_exists: IfExists,
    ) -> Result<()> {
        name::check("user", name, &[ADMIN])?;
        let (name, (hash, verifier)) = (name.to_owned(), password::hash(password).await?);
        let insert = self.store.write(move |db| {
            if User::find(db, &name)?.is_some() {
                return Ok(if_exists.taken("user", &name)?);
            }
            db.execute(
                "INSERT INTO users VALUES (random(), ?, ?, ?, ?, 1, ?)",
                params![fold(&name), name, admin, hash, verifier],
            )?;
            Ok(())
        });
        insert.await
    }

    /// Makes the whole change or none of it.
    pub async fn alter_user(
        &self,
        name: &str,
        change: &UserChange,
        if_missing: IfMissing,
    ) -> Result<()> {
        let hashes = match &change.password {
            Some(password) => Some(password::hash(password).await?),
            None => None,
        };
        let (hash, verifier) = hashes.unzip();
        let (key, admin) = (fold(name), change.admin);
        let update = self.store.write(move |db| {
            Ok(db.execute(
                "UPDATE users SET admin = coalesce(?2, admin),
                   password_hash = coalesce(?3, password_hash),
                   scram_verifier = coalesce(?4, scram_verifier),
                   password_version = password_version + (?3 IS NOT NULL)
                 WHERE key = ?1",
                params![key, admin, hash, verifier],
            )?)
        });
        match update.await? {
            0 => if_missing.missing(not_found("user", name)),
            _ => Ok(()),
        }
    }

    /// Forgets the user and their grants, and ends their sessions.
    pub async fn drop_user(&self, name: &str, if_missing: IfMissing) -> Result<()> {
        let key = fold(name);
        let delete = (self.store)
            .write(move |db| Ok(db.execute("DELETE FROM users WHERE key = ?", [&key])?));
        match delete.await? {
            0 => if_missing.missing(not_found("user", name)),
            _ => Ok(()),
        }
    }

    /// Every user, in order of name.
    pub async fn users(&self) -> Result<Vec<User>> {
        let all = self.store.read(|db| {
            let mut all = db.prepare("SELECT * FROM users ORDER BY key")?;
            let all: rusqlite::Result<_> = all.query_map([], User::from_row)?.collect();
            Ok(all?)
        });
        all.await
    }

    /// Every user with their privileges, in order of name.
    pub async fn accounts(&self) -> Result<Vec<(User, Privileges)>> {
        let mut accounts = Vec::new();
        for user in self.users().await? {
            match self.privileges(&user).await {
                Ok(privileges) => accounts.push((user, privileges)),
                // Changed since they were listed.
                Err(error) if error.kind() == ErrorKind::Denied => {}
                Err(error) => return Err(error),
            }
        }
        Ok(accounts)
    }

    /// Slow by design: call it once a session. An unknown user and a wrong password are the same
    /// [`ErrorKind::Denied`].
    pub async fn authenticate(&self, name: &str, password: &SecretString) -> Result<User> {
        let name = name.to_owned();
        let find = self.store.read(move |db| Ok(User::find(db, &name)?));
        let (user, hash) = find.await?.unzip();
        let verified = password::verify(password, hash).await?;
        user.filter(|_| verified).ok_or_else(wrong_password)
    }

    /// What a SCRAM client must prove to be `name`. A user whose password was set in a store of
    /// version 1 is answered as an unknown one is.
    pub async fn challenge(&self, name: &str) -> Result<Challenge> {
        let key = fold(name);
        let read = self.store.read(move |db| {
            if store::version(db)? == 1 {
                return Ok(Challenge::decoy(&[], &key));
            }
            let secret: Vec<u8> = db.query_row("SELECT secret FROM decoy", [], |row| row.get(0))?;
            let found = db.query_row(
                "SELECT * FROM users WHERE key = ? AND scram_verifier IS NOT NULL",
                [&key],
                |row| {
                    Ok((
                        User::from_row(row)?,
                        row.get::<_, String>("scram_verifier")?,
                    ))
                },
            );
            Ok(match found.optional()? {
                Some((user, verifier)) => Challenge::of_user(user, &verifier)?,
                None => Challenge::decoy(&secret, &key),
            })
        });
        read.await
    }

    /// What `user` may do now. [`ErrorKind::Denied`] if they were dropped since, or their password
    /// was changed.
    pub async fn privileges(&self, user: &User) -> Result<Privileges> {
        let user = user.clone();
        let read = self.store.read(move |db| {
            let admin = db.query_row(
                "SELECT admin FROM users WHERE id = ? AND password_version = ?",
                params![user.id, user.password_version],
                |row| row.get(0),
            );
            let admin = admin.optional()?.ok_or_else(|| {
                let name = &user.name;
                let message =
                    format!("user {name} was dropped or has a new password; sign in again");
                Error::new(ErrorKind::Denied, message)
            })?;
            let catalog_ids = db
                .prepare(
                    "SELECT catalog_id FROM grants WHERE user_id = ? AND privilege = 'SELECT'",
                )?
                .query_map([user.id], |row| row.get(0))?
                .collect::<rusqlite::Result<_>>()?;
            Ok(Privileges { admin, catalog_ids })
        });
        read.await
    }

    /// `GRANT SELECT ON CATALOG`. Granting twice is the same as once.
    pub async fn grant_select(&self, catalog: &str, user: &str) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO grants VALUES (?, ?, 'SELECT')";
        self.change_grant(sql, catalog, user).await
    }

    /// `REVOKE SELECT ON CATALOG`. The user and the catalog must exist; the grant need not.
    pub async fn revoke_select(&self, catalog: &str, user: &str) -> Result<()> {
        let sql =
            "DELETE FROM grants WHERE user_id = ? AND catalog_id = ? AND privilege = 'SELECT'";
        self.change_grant(sql, catalog, user).await
    }

    async fn change_grant(&self, sql: &'static str, catalog: &str, user: &str) -> Result<()> {
        let (catalog, name) = (catalog.to_owned(), user.to_owned());
        let change = self.store.write(move |db| {
            let catalog = Catalog::require(db, &catalog)?;
            let (user, _) = User::find(db, &name)?.ok_or_else(|| not_found("user", &name))?;
            db.execute(sql, [user.id, catalog.id])?;
            Ok(())
        });
        change.await
    }
}
