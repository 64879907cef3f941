//! What `SET` changes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::table::SettingKey;
use crate::{ByteSize, OptionError};

/// One session's settings. A call that fails changes nothing.
///
/// They travel as keys and values. Deserializing checks each value again, and passes over a key that
/// only a later release knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "ByKey", try_from = "ByKey")]
pub struct Settings {
    shortcuts: bool,
    timeout: Option<Duration>,
    idle_timeout: Option<Duration>,
    sampling_window: u64,
    memory_bytes: Option<u64>,
    max_scan_bytes: Option<u64>,
    min_cluster_bytes: u64,
    timezone: String,
}

impl Settings {
    /// Fails on an unknown key or a value that the key does not allow.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), OptionError> {
        self.assign(SettingKey::find(key)?, value)
    }

    /// Restores the declared default. Fails on an unknown key.
    pub fn reset(&mut self, key: &str) -> Result<(), OptionError> {
        let key = SettingKey::find(key)?;
        self.assign(key, key.declaration().default)
    }

    /// The value, in a form that [`set`](Self::set) accepts. Fails on an unknown key.
    pub fn get(&self, key: &str) -> Result<String, OptionError> {
        let time = |limit: Option<Duration>| {
            limit.map_or("none".into(), |time| {
                humantime::format_duration(time).to_string()
            })
        };
        let size =
            |limit: Option<u64>| limit.map_or("none".into(), |bytes| ByteSize(bytes).to_string());
        Ok(match SettingKey::find(key)? {
            SettingKey::Shortcuts => self.shortcuts.to_string(),
            SettingKey::Timeout => time(self.timeout),
            SettingKey::IdleTimeout => time(self.idle_timeout),
            SettingKey::SamplingWindow => self.sampling_window.to_string(),
            SettingKey::MemoryLimit => size(self.memory_bytes),
            SettingKey::MaxScanBytes => size(self.max_scan_bytes),
            SettingKey::MinClusterBytes => ByteSize(self.min_cluster_bytes).to_string(),
            SettingKey::Timezone => self.timezone.clone(),
        })
    }

    /// `scan.shortcuts`: whether statistics, caches and fast paths may be used.
    pub fn shortcuts(&self) -> bool {
        self.shortcuts
    }

    /// `query.timeout`, if there is one.
    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// `query.idle-timeout`, if there is one.
    pub fn idle_timeout(&self) -> Option<Duration> {
        self.idle_timeout
    }

    /// `query.sampling-window`; 0 is off.
    pub fn sampling_window(&self) -> u64 {
        self.sampling_window
    }

    /// `query.memory-limit`, if there is one.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory_bytes
    }

    /// `query.max-scan-bytes`, if there is one.
    pub fn max_scan_bytes(&self) -> Option<u64> {
        self.max_scan_bytes
    }

    /// `cluster.min-scan-bytes`
    pub fn min_cluster_bytes(&self) -> u64 {
        self.min_cluster_bytes
    }

    /// Lowers each limit that is looser than `ceiling`'s. Returns whether any was.
    pub fn cap(&mut self, ceiling: &Self) -> bool {
        fn lower<T: Ord + Copy>(limit: &mut Option<T>, ceiling: Option<T>) -> bool {
            let is_looser = ceiling.is_some_and(|most| limit.is_none_or(|limit| limit > most));
            if is_looser {
                *limit = ceiling;
            }
            is_looser
        }
        lower(&mut self.timeout, ceiling.timeout)
            | lower(&mut self.idle_timeout, ceiling.idle_timeout)
            | lower(&mut self.memory_bytes, ceiling.memory_bytes)
            | lower(&mut self.max_scan_bytes, ceiling.max_scan_bytes)
    }

    /// `timezone`, as typed. Whether it names a zone is for the engine to check.
    pub fn timezone(&self) -> &str {
        &self.timezone
    }

    fn assign(&mut self, key: SettingKey, value: &str) -> Result<(), OptionError> {
        let declaration = key.declaration();
        match key {
            SettingKey::Shortcuts => self.shortcuts = declaration.parse_text(value)? == "true",
            SettingKey::Timeout => self.timeout = declaration.parse_duration(value)?,
            SettingKey::IdleTimeout => self.idle_timeout = declaration.parse_duration(value)?,
            SettingKey::SamplingWindow => self.sampling_window = declaration.parse_number(value)?,
            SettingKey::MemoryLimit => self.memory_bytes = declaration.parse_size_limit(value)?,
            SettingKey::MaxScanBytes => {
                self.max_scan_bytes = declaration.parse_size_limit(value)?
            }
            SettingKey::MinClusterBytes => {
                self.min_cluster_bytes = declaration.parse_number(value)?
            }
            SettingKey::Timezone => self.timezone = declaration.parse_text(value)?.into(),
        }
        Ok(())
    }
}

impl Default for Settings {
    fn default() -> Self {
        let mut settings = Self {
            shortcuts: false,
            timeout: None,
            idle_timeout: None,
            sampling_window: 0,
            memory_bytes: None,
            max_scan_bytes: None,
            min_cluster_bytes: 0,
            timezone: String::new(),
        };
        for &key in SettingKey::ALL {
            settings
                .assign(key, key.declaration().default)
                .expect("a declared default is allowed");
        }
        settings
    }
}

type ByKey = BTreeMap<String, String>;

impl From<Settings> for ByKey {
    fn from(settings: Settings) -> Self {
        let keys = SettingKey::ALL.iter().map(|key| key.declaration().key);
        (keys.filter_map(|key| Some((key.to_owned(), settings.get(key).ok()?)))).collect()
    }
}

impl TryFrom<ByKey> for Settings {
    type Error = OptionError;

    fn try_from(sent: ByKey) -> Result<Self, OptionError> {
        let mut settings = Self::default();
        for (key, value) in sent {
            if let Ok(key) = SettingKey::find(&key) {
                settings.assign(key, &value)?;
            }
        }
        Ok(settings)
    }
}
