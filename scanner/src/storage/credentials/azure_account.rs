//! What options and variables say of one Azure account: its name, endpoint, key or signature.

use std::sync::Arc;

use object_store::azure::{AzureAccessKey, AzureCredential};
use percent_encoding::percent_decode_str;
use trawl_options::StoreKey::{
    AzureAccountKey, AzureAccountName, AzureConnectionString, AzureEndpoint, AzureSasToken,
};
use trawl_options::StoreOptions;
use trawl_resources::{Error, Result};
use url::{Url, form_urlencoded};

use super::found::{environment, option, variable};
use super::{Credentials, Keys};
use crate::storage::bucket_name::{Account, BucketName};

const MOST_SIGNATURE_BYTES: usize = 4096;
/// What `UseDevelopmentStorage=true` stands for. Microsoft publishes this key, for its emulators.
const EMULATOR: &str = "AccountName=devstoreaccount1;BlobEndpoint=http://127.0.0.1:10000/devstoreaccount1;\
    AccountKey=Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

/// A value, and where it came from.
type Given = (String, String);

/// What one source says. If it names an account, the rest holds for that account alone.
#[derive(Default)]
pub(super) struct Setup {
    account: Option<Account>,
    endpoint: Option<String>,
    key: Option<Given>,
    signature: Option<Given>,
}

/// The setups of a container's account, each before those that it overrides.
pub(super) struct Setups {
    pub options: Setup,
    pub connection_string: Setup,
    pub environment: Vec<Setup>,
}

/// The account of paths that name none.
pub(in crate::storage) fn default_account(options: &StoreOptions) -> Result<Account> {
    let [own, connection] = of_options(options)?;
    if let Some(account) = own.account.or(connection.account) {
        return Ok(account);
    }
    let [connection, variables] = of_environment()?;
    connection.account.or(variables.account).ok_or_else(|| {
        Error::invalid(
            "no Azure account is named; write abfss://container@account.dfs.core.windows.net/, \
             or set azure.account-name or AZURE_STORAGE_ACCOUNT_NAME",
        )
    })
}

pub(super) fn endpoint(bucket: &BucketName, options: &StoreOptions) -> Result<String> {
    let setups = Setups::of(bucket, options)?;
    let all = [setups.options, setups.connection_string].into_iter();
    match all.chain(setups.environment).find_map(|it| it.endpoint) {
        Some(endpoint) => Ok(endpoint),
        None => Ok(account_of(bucket)?.endpoint()),
    }
}

fn account_of(bucket: &BucketName) -> Result<&Account> {
    (bucket.account.as_ref()).ok_or_else(|| Error::invalid("no Azure account is named"))
}

impl Setups {
    /// Variables for another account are passed over. Options for another are an error: the process's
    /// own credentials would take the place of theirs.
    pub fn of(bucket: &BucketName, options: &StoreOptions) -> Result<Self> {
        let name = &account_of(bucket)?.name;
        let is_other = |setup: &Setup| setup.account.as_ref().is_some_and(|it| it.name != *name);
        let [own, connection_string] = of_options(options)?;
        let told = [&own, &connection_string];
        let has_more =
            |it: &&Setup| it.endpoint.is_some() || it.key.is_some() || it.signature.is_some();
        if told.into_iter().any(is_other) && told.iter().any(has_more) {
            return Err(Error::invalid(format!(
                "the path is in the account '{name}', and the azure.* options are for another"
            )));
        }
        Ok(Self {
            options: own,
            connection_string,
            environment: (of_environment()?.into_iter().filter(|it| !is_other(it))).collect(),
        })
    }
}

fn of_options(options: &StoreOptions) -> Result<[Setup; 2]> {
    let given = |key| Some((options.get(key)?.to_owned(), option(key)));
    let own = Setup {
        key: given(AzureAccountKey),
        signature: given(AzureSasToken),
        ..Setup::at(options.get(AzureAccountName), options.get(AzureEndpoint))?
    };
    Ok([own, Setup::of_connection(given(AzureConnectionString))?])
}

fn of_environment() -> Result<[Setup; 2]> {
    let given = |names: &[&str]| {
        let mut names = names.iter();
        names.find_map(|name| Some((variable(name)?, environment(name))))
    };
    let value = |names: &[&str]| given(names).map(|(value, _)| value);
    let account = value(&["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"]);
    let endpoint = value(&["AZURE_STORAGE_ENDPOINT", "AZURE_STORAGE_SERVICE_ENDPOINT"]);
    let variables = Setup {
        key: given(&["AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"]),
        signature: given(&["AZURE_STORAGE_SAS_TOKEN"]),
        ..Setup::at(account.as_deref(), endpoint.as_deref())?
    };
    let connection = Setup::of_connection(given(&["AZURE_STORAGE_CONNECTION_STRING"]))?;
    Ok([connection, variables])
}

impl Setup {
    /// An endpoint names its account in its host or, at an emulator, in its path.
    fn at(name: Option<&str>, endpoint: Option<&str>) -> Result<Self> {
        let url = endpoint.and_then(|text| Url::parse(text).ok());
        let implied = url.and_then(|url| match url.path().trim_matches('/') {
            "" => Account::of_host(url.domain().filter(|host| host.contains('.'))?).ok(),
            path => Account::named(path).ok(),
        });
        let account = match (name.map(Account::named).transpose()?, implied) {
            (Some(named), Some(implied)) if named.name != implied.name => Some(named),
            (named, implied) => implied.or(named),
        };
        Ok(Self {
            account,
            endpoint: endpoint.map(blob_service),
            ..Self::default()
        })
    }

    fn of_connection(given: Option<Given>) -> Result<Self> {
        let Some((text, source)) = given else {
            return Ok(Self::default());
        };
        let is_emulator = field(&text, "UseDevelopmentStorage") == Some("true");
        let text = if is_emulator { EMULATOR } else { &text };
        let name = field(text, "AccountName");
        let by_suffix = name.zip(field(text, "EndpointSuffix"));
        let by_suffix = by_suffix.map(|(name, suffix)| format!("https://{name}.blob.{suffix}"));
        let endpoint = field(text, "BlobEndpoint").or(by_suffix.as_deref());
        if name.is_none() && endpoint.is_none() {
            return Err(Error::invalid(format!(
                "the connection string from {source} has neither AccountName nor BlobEndpoint"
            )));
        }
        let given = |name| Some((field(text, name)?.to_owned(), source.clone()));
        Ok(Self {
            key: given("AccountKey"),
            signature: given("SharedAccessSignature"),
            ..Self::at(name, endpoint)?
        })
    }

    pub fn credentials(&self) -> Result<Option<Credentials>> {
        let (keys, secrets, source) = match (&self.key, &self.signature) {
            (Some((text, source)), _) => {
                let odd =
                    |_| Error::invalid(format!("the account key from {source} is not base64"));
                let key = AzureAccessKey::try_new(text).map_err(odd)?;
                (AzureCredential::AccessKey(key), vec![text.clone()], source)
            }
            (None, Some((text, source))) => {
                let (pairs, secrets) = signature(text).ok_or_else(|| {
                    Error::invalid(format!(
                        "the SAS token from {source} is not like sv=…&sig=…"
                    ))
                })?;
                (AzureCredential::SASToken(pairs), secrets, source)
            }
            (None, None) => return Ok(None),
        };
        let keys = Keys::Azure(Arc::new(keys));
        Ok(Some(Credentials::new(keys, secrets, source)))
    }
}

/// A hierarchical namespace has a second host, which speaks another protocol.
fn blob_service(endpoint: &str) -> String {
    let host = endpoint.strip_prefix("https://").unwrap_or_default();
    match Account::of_host(host.trim_end_matches('/')) {
        Ok(account) if host.contains(".dfs.") => account.endpoint(),
        _ => endpoint.to_owned(),
    }
}

fn field<'a>(connection: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = connection.split(';').filter_map(|it| it.split_once('='));
    let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    Some(value.trim())
}

type Pairs = Vec<(String, String)>;

/// The pairs of a token, and each spelling of its secret one. A `+` stays, as in base64.
fn signature(token: &str) -> Option<(Pairs, Vec<String>)> {
    let pairs = token.trim_start_matches('?').split('&');
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = pairs.filter_map(|pair| pair.split_once('='));
    let pairs: Pairs = (pairs.map(|(name, value)| (name.to_owned(), decoded(value)))).collect();
    let (_, secret) = pairs.iter().find(|(name, _)| name == "sig")?;
    let sent = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let secrets = vec![secret.clone(), sent];
    (token.len() <= MOST_SIGNATURE_BYTES).then_some((pairs, secrets))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_gives_its_account_and_endpoint() {
        for (text, expected) in [
            (
                "AccountName=One;AccountKey=a2V5",
                "https://one.blob.core.windows.net",
            ),
            (
                "accountname=one; EndpointSuffix=core.chinacloudapi.cn;",
                "https://one.blob.core.chinacloudapi.cn",
            ),
            (
                "BlobEndpoint=https://one.blob.core.windows.net/;SharedAccessSignature=sig=x",
                "https://one.blob.core.windows.net",
            ),
            (
                "UseDevelopmentStorage=true",
                "https://devstoreaccount1.blob.core.windows.net",
            ),
        ] {
            let setup = Setup::of_connection(Some((text.into(), String::new()))).unwrap();
            assert_eq!(setup.account.as_ref().unwrap().endpoint(), expected);
            assert!(setup.credentials().is_ok());
        }
    }

    #[test]
    fn a_data_lakes_endpoint_leads_to_its_blob_service() {
        let setup = Setup::at(None, Some("https://one.dfs.core.windows.net/")).unwrap();
        assert_eq!(setup.endpoint.unwrap(), "https://one.blob.core.windows.net");
    }
}
