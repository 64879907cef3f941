//! Reader options: what each level sets, and what a relation ends up with.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::declaration::{CORES, Domain};
use crate::table::{READER, ReaderKey};
use crate::{Level, OptionError, refusal, shown_key};

const COUNT: usize = ReaderKey::ALL.len();

/// The reader options that one level sets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReaderOverrides {
    level: Level,
    values: [Option<u64>; COUNT],
}

impl ReaderOverrides {
    /// A level that sets nothing yet.
    pub fn new(level: Level) -> Self {
        Self {
            level,
            values: [None; COUNT],
        }
    }

    /// Whether `key` is a reader option, in any letter case.
    pub fn knows(key: &str) -> bool {
        READER.iter().any(|declaration| declaration.has_key(key))
    }

    /// The keys of all reader options.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        READER.iter().map(|declaration| declaration.key)
    }

    /// Fails, changing nothing, on an unknown key, a key that this level may not set, or a value
    /// out of range.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), OptionError> {
        let key = self.find(key)?;
        self.values[key as usize] = Some(key.declaration().parse_number(value)?);
        Ok(())
    }

    /// The reader options among what a table stores, and a warning for each that is ignored: another
    /// engine, or a machine with more cores, may have stored what is out of range here.
    pub fn stored<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> (Self, Vec<String>) {
        let mut stored = Self::new(Level::Table);
        let warnings = (pairs.into_iter())
            .filter(|(key, _)| Self::knows(key))
            .filter_map(|(key, value)| stored.set(key, value).err())
            .map(|error| format!("a stored option is ignored: {error}"))
            .collect();
        (stored, warnings)
    }

    /// What this level sets, completed from `base`.
    #[must_use]
    pub fn over(&self, base: &Self) -> Self {
        Self {
            level: self.level,
            values: std::array::from_fn(|key| self.values[key].or(base.values[key])),
        }
    }

    /// Fails as [`set`](Self::set) would for this key, for when the value is not known yet.
    pub fn check_key(&self, key: &str) -> Result<(), OptionError> {
        self.find(key).map(drop)
    }

    fn find(&self, key: &str) -> Result<ReaderKey, OptionError> {
        let level = self.level;
        let found = ReaderKey::find(key).map_err(|unknown| match refusal::reason(key) {
            Some(reason) if matches!(level, Level::Table | Level::Catalog) => {
                let key = shown_key(key);
                OptionError(format!(
                    "'{key}' cannot be set at the {level} level: {reason}"
                ))
            }
            _ => unknown,
        })?;
        found.declaration().check_level(level)?;
        Ok(found)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Resolved {
    value: u64,
    level: Level,
}

type ByKey = BTreeMap<String, Resolved>;

/// One relation's reader options, each within its range and with the level that it came from.
///
/// Deserializing checks the ranges again, and lowers the parallelism to this machine's cores.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "ByKey", try_from = "ByKey")]
pub struct ReaderOptions([Resolved; COUNT]);

impl ReaderOptions {
    /// Takes each option from the greatest [`Level`] that sets it, whatever the order of `levels`.
    /// Between equal levels the later one wins.
    pub fn resolve<'a>(levels: impl IntoIterator<Item = &'a ReaderOverrides>) -> Self {
        let mut options = Self::default();
        for &ReaderOverrides { level, values } in levels {
            for (resolved, value) in options.0.iter_mut().zip(values) {
                if let Some(value) = value
                    && level >= resolved.level
                {
                    *resolved = Resolved { value, level };
                }
            }
        }
        options
    }

    /// These options, with those of `lower` in place of any from a lesser level.
    #[must_use]
    pub fn completed_by(&self, lower: &ReaderOverrides) -> Self {
        let lower = Self::resolve([lower]).0;
        Self(std::array::from_fn(|key| {
            match lower[key].level > self.0[key].level {
                true => lower[key],
                false => self.0[key],
            }
        }))
    }

    /// `read.batch-size`: the most rows in a decoded batch.
    pub fn batch_size(&self) -> usize {
        self.value(ReaderKey::BatchSize) as usize
    }

    /// `file-reader-async-threshold`: the size from which a file is streamed by row group.
    pub fn async_threshold_bytes(&self) -> u64 {
        self.value(ReaderKey::AsyncThreshold)
    }

    /// `scan.manifest.parallelism`: how many manifests or footers to parse at once.
    pub fn manifest_parallelism(&self) -> usize {
        self.value(ReaderKey::ManifestParallelism) as usize
    }

    fn value(&self, key: ReaderKey) -> u64 {
        self.0[key as usize].value
    }
}

impl Default for ReaderOptions {
    fn default() -> Self {
        Self(READER.each_ref().map(|declaration| {
            Resolved {
                value: declaration
                    .parse_number(declaration.default)
                    .expect("a declared default is within its range"),
                level: Level::Default,
            }
        }))
    }
}

impl fmt::Display for ReaderOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for (declaration, Resolved { value, level }) in READER.iter().zip(self.0) {
            let value = declaration.show_number(value);
            write!(f, "{separator}{}={value} ({level})", declaration.key)?;
            separator = ", ";
        }
        Ok(())
    }
}

impl From<ReaderOptions> for ByKey {
    fn from(options: ReaderOptions) -> Self {
        ReaderOverrides::keys()
            .map(String::from)
            .zip(options.0)
            .collect()
    }
}

impl TryFrom<ByKey> for ReaderOptions {
    type Error = OptionError;

    fn try_from(sent: ByKey) -> Result<Self, OptionError> {
        let mut options = Self::default();
        for (key, Resolved { mut value, level }) in sent {
            // An option that only a later release knows tunes nothing here.
            let Ok(key) = ReaderKey::find(&key) else {
                continue;
            };
            let declaration = key.declaration();
            if level != Level::Default {
                declaration.check_level(level)?;
            }
            // The sender may have had more cores than we do.
            if matches!(declaration.domain, Domain::Cores) {
                value = value.min(*CORES);
            }
            let value = declaration.check_number(value)?;
            options.0[key as usize] = Resolved { value, level };
        }
        Ok(options)
    }
}
