//! Every option and setting. Nothing else states a key, a default or a range.

use crate::declaration::{Declaration, Domain};
use crate::{CredentialSource, Level};

const ANY_LEVEL: &[Level] = &[Level::Table, Level::Catalog, Level::Relation];

/// Every declaration: reader options, then store options, then settings.
pub fn declarations() -> impl Iterator<Item = &'static Declaration> {
    READER.iter().chain(&STORE).chain(&SETTINGS)
}

/// Declares a group's table together with an enum that indexes it, so the two cannot drift apart.
macro_rules! group {
    ($table:ident, $visible:vis $keys:ident { $($name:ident => $declaration:expr,)+ }) => {
        /// The keys of one group.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        $visible enum $keys { $($name),+ }

        pub(crate) static $table: [Declaration; $keys::ALL.len()] = [$($declaration),+];

        impl $keys {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),+];

            pub(crate) fn find(key: &str) -> Result<Self, crate::OptionError> {
                Declaration::position(&$table, key).map(|index| Self::ALL[index])
            }

            pub(crate) fn declaration(self) -> &'static Declaration {
                &$table[self as usize]
            }
        }
    };
}

group!(READER, pub(crate) ReaderKey {
    BatchSize => Declaration {
        key: "read.batch-size",
        domain: Domain::Count { min: 1, max: 65536 },
        default: "8192",
        levels: ANY_LEVEL,
        help: "Most rows in a decoded batch.",
    },
    AsyncThreshold => Declaration {
        key: "file-reader-async-threshold",
        domain: Domain::Size { min_bytes: 1 << 20, max_bytes: 1 << 30 },
        default: "10 MB",
        levels: ANY_LEVEL,
        help: "A smaller file is one split, with the ranges it needs fetched together. \
               A file this large or larger is streamed by row group, with read-ahead.",
    },
    ManifestParallelism => Declaration {
        key: "scan.manifest.parallelism",
        domain: Domain::Cores,
        default: "cores",
        levels: &[Level::Table, Level::Relation],
        help: "Manifests or footers that the relation parses at once. Never resizes a shared pool.",
    },
});

const fn store(key: &'static str, domain: Domain, help: &'static str) -> Declaration {
    Declaration {
        key,
        domain,
        default: "none",
        levels: ANY_LEVEL,
        help,
    }
}

const fn credentials(key: &'static str) -> Declaration {
    let help = "Where credentials come from: where cloud tools look, instance metadata, \
                or nowhere (unsigned requests).";
    Declaration {
        default: "auto",
        ..store(key, Domain::Choice(CredentialSource::NAMES), help)
    }
}

group!(STORE, pub StoreKey {
    S3Endpoint => store("s3.endpoint", Domain::HttpUrl, "The address of an S3-compatible store."),
    S3Region => store("s3.region", Domain::Text, "The bucket's region."),
    S3AccessKey => store("s3.access-key", Domain::Secret, "The access key id."),
    S3SecretKey => store(
        "s3.secret-key",
        Domain::Secret,
        "The secret that goes with the access key.",
    ),
    S3SessionToken => store(
        "s3.session-token",
        Domain::Secret,
        "The token that goes with temporary keys.",
    ),
    S3Profile => store("s3.profile", Domain::Text, "The AWS profile to take credentials from."),
    S3Credentials => credentials("s3.credentials"),
    GcsEndpoint => store(
        "gcs.endpoint",
        Domain::HttpUrl,
        "The address of an emulator or a private endpoint.",
    ),
    GcsServiceAccountKey => store(
        "gcs.service-account-key",
        Domain::SecretJson,
        "What a key file holds. `${file:PATH}` reads one.",
    ),
    GcsToken => store("gcs.token", Domain::Secret, "An OAuth access token."),
    GcsAccessKey => store("gcs.access-key", Domain::Secret, "The id of an HMAC key."),
    GcsSecretKey => store(
        "gcs.secret-key",
        Domain::Secret,
        "The secret that goes with the HMAC key.",
    ),
    GcsCredentials => credentials("gcs.credentials"),
    AzureEndpoint => store(
        "azure.endpoint",
        Domain::HttpUrl,
        "The address of the account's Blob service.",
    ),
    AzureAccountName => store(
        "azure.account-name",
        Domain::Text,
        "The storage account of paths that name none.",
    ),
    AzureAccountKey => store("azure.account-key", Domain::Secret, "One of the account's keys."),
    AzureSasToken => store("azure.sas-token", Domain::Secret, "A shared access signature."),
    AzureConnectionString => store(
        "azure.connection-string",
        Domain::Secret,
        "An account or endpoint, with its key or signature.",
    ),
    AzureToken => store("azure.token", Domain::Secret, "An OAuth access token."),
    AzureTenantId => store("azure.tenant-id", Domain::Text, "A service principal's tenant."),
    AzureClientId => store(
        "azure.client-id",
        Domain::Text,
        "A service principal, or which managed identity to use.",
    ),
    AzureClientSecret => store(
        "azure.client-secret",
        Domain::Secret,
        "The service principal's secret.",
    ),
    AzureCredentials => credentials("azure.credentials"),
});

group!(SETTINGS, pub(crate) SettingKey {
    Shortcuts => Declaration {
        key: "scan.shortcuts",
        domain: Domain::Choice(&["true", "false"]),
        default: "true",
        levels: &[Level::Session],
        help: "Use statistics, metadata answers, caches and fast paths. Never changes an answer.",
    },
    Timeout => Declaration {
        key: "query.timeout",
        domain: Domain::Duration { max_days: 365 },
        default: "none",
        levels: &[Level::Session],
        help: "The longest a query may run, retries included.",
    },
    IdleTimeout => Declaration {
        key: "query.idle-timeout",
        domain: Domain::Duration { max_days: 365 },
        default: "none",
        levels: &[Level::Session],
        help: "The longest a client may leave a query's rows unfetched.",
    },
    SamplingWindow => Declaration {
        key: "query.sampling-window",
        domain: Domain::Count { min: 0, max: 1_000_000 },
        default: "0",
        levels: &[Level::Session],
        help: "Splits to finish before a scan that cannot meet the timeout is cancelled. 0 is off.",
    },
    MemoryLimit => Declaration {
        key: "query.memory-limit",
        domain: Domain::SizeLimit,
        default: "none",
        levels: &[Level::Session],
        help: "The most memory that one query may reserve, within the process's limit.",
    },
    MaxScanBytes => Declaration {
        key: "query.max-scan-bytes",
        domain: Domain::SizeLimit,
        default: "none",
        levels: &[Level::Session],
        help: "The most stored bytes that one query may scan, cached or not.",
    },
    MinClusterBytes => Declaration {
        key: "cluster.min-scan-bytes",
        domain: Domain::Size { min_bytes: 0, max_bytes: 1 << 40 },
        default: "64 MB",
        levels: &[Level::Session],
        help: "A scan of fewer stored bytes is not spread over a server's workers. 0 spreads every scan.",
    },
    Timezone => Declaration {
        key: "timezone",
        domain: Domain::Text,
        default: "UTC",
        levels: &[Level::Session],
        help: "The session's time zone: a name such as Europe/Paris, or an offset.",
    },
});
