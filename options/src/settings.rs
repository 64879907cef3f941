//! What `SET` changes.

use std::time::Duration;

use crate::OptionError;
use crate::table::SettingKey;

/// One session's settings. A call that fails changes nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    shortcuts: bool,
    timeout: Option<Duration>,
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
        Ok(match SettingKey::find(key)? {
            SettingKey::Shortcuts => self.shortcuts.to_string(),
            SettingKey::Timeout => match self.timeout {
                Some(timeout) => humantime::format_duration(timeout).to_string(),
                None => "none".into(),
            },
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

    /// `timezone`, as typed. Whether it names a zone is for the engine to check.
    pub fn timezone(&self) -> &str {
        &self.timezone
    }

    fn assign(&mut self, key: SettingKey, value: &str) -> Result<(), OptionError> {
        let declaration = key.declaration();
        match key {
            SettingKey::Shortcuts => self.shortcuts = declaration.parse_text(value)? == "true",
            SettingKey::Timeout => self.timeout = declaration.parse_duration(value)?,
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
