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
    ($table:ident, $keys:ident { $($name:ident => $declaration:expr,)+ }) => {
        #[derive(Clone, Copy)]
        pub(crate) enum $keys { $($name),+ }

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

group!(READER, ReaderKey {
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

group!(STORE, StoreKey {
    Endpoint => Declaration {
        key: "s3.endpoint",
        domain: Domain::HttpUrl,
        default: "none",
        levels: ANY_LEVEL,
        help: "The address of an S3-compatible store.",
    },
    Region => Declaration {
        key: "s3.region",
        domain: Domain::Text,
        default: "none",
        levels: ANY_LEVEL,
        help: "The bucket's region.",
    },
    AccessKey => Declaration {
        key: "s3.access-key",
        domain: Domain::Secret,
        default: "none",
        levels: ANY_LEVEL,
        help: "The access key id.",
    },
    SecretKey => Declaration {
        key: "s3.secret-key",
        domain: Domain::Secret,
        default: "none",
        levels: ANY_LEVEL,
        help: "The secret that goes with the access key.",
    },
    SessionToken => Declaration {
        key: "s3.session-token",
        domain: Domain::Secret,
        default: "none",
        levels: ANY_LEVEL,
        help: "The token that goes with temporary keys.",
    },
    Profile => Declaration {
        key: "s3.profile",
        domain: Domain::Text,
        default: "none",
        levels: ANY_LEVEL,
        help: "The AWS profile to take credentials from.",
    },
    Credentials => Declaration {
        key: "s3.credentials",
        domain: Domain::Choice(CredentialSource::NAMES),
        default: "auto",
        levels: ANY_LEVEL,
        help: "Where credentials come from: where cloud tools look, instance metadata, \
               or nowhere (unsigned requests).",
    },
});

group!(SETTINGS, SettingKey {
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
