//! Which bucket a path names, however it is spelt. Azure calls a bucket a container.

use serde::{Deserialize, Serialize};
use trawl_options::AZURE_SCHEMES;
use trawl_resources::{Error, Result};

/// Azure's clouds, the public one first. No other host may stand in a path: it would be sent a token.
const AZURE_DOMAINS: [&str; 4] = [
    "core.windows.net",
    "core.chinacloudapi.cn",
    "core.usgovcloudapi.net",
    "fabric.microsoft.com",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) enum Cloud {
    S3,
    Gcs,
    Azure,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct BucketName {
    pub cloud: Cloud,
    /// Only on Azure, where a reader gives its own to a path that names none.
    pub account: Option<Account>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Account {
    pub name: String,
    domain: String,
}

impl Cloud {
    /// `scheme` is in lower case.
    pub fn of_scheme(scheme: &str) -> Option<Self> {
        match scheme {
            "s3" | "s3a" => Some(Self::S3),
            "gs" | "gcs" => Some(Self::Gcs),
            _ => AZURE_SCHEMES.contains(&scheme).then_some(Self::Azure),
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::S3 => "S3",
            Self::Gcs => "GCS",
            Self::Azure => "Azure",
        }
    }

    fn malformed(self) -> Error {
        let form = match self {
            Self::S3 => "an S3 path is s3://bucket/key, and a bucket",
            Self::Gcs => "a GCS path is gs://bucket/key, and a bucket",
            Self::Azure => {
                "an Azure path is az://container/key or \
                 abfss://container@account.dfs.core.windows.net/key, and a container"
            }
        };
        Error::invalid(format!(
            "{form}'s name has only letters, digits, '-', '.' and '_'"
        ))
    }
}

impl Account {
    /// In the public cloud.
    pub fn named(name: &str) -> Result<Self> {
        Self::new(name, AZURE_DOMAINS[0])
    }

    /// From `account.blob.domain` or `account.dfs.domain`.
    pub fn of_host(host: &str) -> Result<Self> {
        let host = host.to_ascii_lowercase();
        match host.splitn(3, '.').collect::<Vec<_>>()[..] {
            [name, "blob" | "dfs", domain] => Self::new(name, domain),
            [name] => Self::named(name),
            _ => Self::new("", ""),
        }
    }

    fn new(name: &str, domain: &str) -> Result<Self> {
        if !AZURE_DOMAINS.contains(&domain) {
            return Err(Error::invalid(
                "an Azure host is like account.dfs.core.windows.net; set azure.endpoint for any other",
            ));
        }
        let in_name = |c: char| c.is_ascii_alphanumeric() || c == '-';
        if !(1..=63).contains(&name.len()) || !name.chars().all(in_name) {
            return Err(Error::invalid(
                "an Azure account's name has only letters and digits",
            ));
        }
        Ok(Self {
            name: name.to_ascii_lowercase(),
            domain: domain.to_owned(),
        })
    }

    /// Of its Blob service, which also serves accounts with a hierarchical namespace.
    pub fn endpoint(&self) -> String {
        format!("https://{}.blob.{}", self.name, self.domain)
    }
}

impl BucketName {
    /// The bucket and the key, from what follows `://`.
    pub fn parse(cloud: Cloud, text: &str) -> Result<(Self, &str)> {
        let (first, key) = text.split_once('/').unwrap_or((text, ""));
        let (account, (name, key)) = match first.split_once('@') {
            _ if cloud != Cloud::Azure => (None, (first, key)),
            Some((container, host)) => (Some(Account::of_host(host)?), (container, key)),
            None if first.contains('.') => (
                Some(Account::of_host(first)?),
                key.split_once('/').unwrap_or((key, "")),
            ),
            None => (None, (first, key)),
        };
        let bucket = Self {
            cloud,
            account,
            name: name.to_owned(),
        };
        bucket.check()?;
        Ok((bucket, key))
    }

    /// Fails if it could lead a request astray, as one that was deserialized might.
    pub fn check(&self) -> Result<()> {
        if let Some(Account { name, domain }) = &self.account {
            Account::new(name, domain)?;
        }
        // Such as `$web` and `$logs`.
        let own = (self.name.strip_prefix('$')).filter(|_| self.cloud == Cloud::Azure);
        let name = own.unwrap_or(&self.name);
        let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        match starts_well && name.len() <= 255 && name.chars().all(allowed) {
            true => Ok(()),
            false => Err(self.cloud.malformed()),
        }
    }

    pub fn lacks_account(&self) -> bool {
        self.cloud == Cloud::Azure && self.account.is_none()
    }

    /// Whether they are the same, or would be if a missing account were the other's.
    pub fn may_be(&self, other: &Self) -> bool {
        let accounts = self.account.as_ref().zip(other.account.as_ref());
        (self.cloud, &self.name) == (other.cloud, &other.name)
            && accounts.is_none_or(|(one, other)| one == other)
    }
}
