//! What is declared about one option, and the checks that follow from it.

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

use crate::{ByteSize, Level, OptionError, declarations, nearest, shown_key};

/// Asked once: on Linux the answer costs several reads of cgroup files.
pub(crate) static CORES: LazyLock<u64> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64));

/// One option or setting.
#[derive(Debug)]
pub struct Declaration {
    /// The key, in lower case.
    pub key: &'static str,
    /// The default, as the reference page shows it.
    pub default: &'static str,
    /// Where it may be set.
    pub levels: &'static [Level],
    /// What it does.
    pub help: &'static str,
    pub(crate) domain: Domain,
}

/// The values that an option admits.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Domain {
    Count { min: u64, max: u64 },
    Size { min_bytes: u64, max_bytes: u64 },
    SizeLimit,
    Cores,
    Duration { max_days: u64 },
    Choice(&'static [&'static str]),
    HttpUrl,
    Text,
    Secret,
    SecretJson,
}

impl Declaration {
    /// The values allowed, in words that hold on any machine.
    pub fn allowed(&self) -> String {
        match self.domain {
            Domain::Count { min, max } => format!("{min}..{max}"),
            Domain::Size {
                min_bytes,
                max_bytes,
            } => {
                format!("{}..{}", ByteSize(min_bytes), ByteSize(max_bytes))
            }
            Domain::SizeLimit => "a size such as 2 GB; 0 for none".into(),
            Domain::Cores => "1..cores".into(),
            Domain::Duration { max_days } => {
                format!("a duration such as 30s, up to {max_days}d; 0 for none")
            }
            Domain::Choice(choices) => choices.join(", "),
            Domain::HttpUrl => "an http:// or https:// URL".into(),
            Domain::Text | Domain::Secret => "non-empty text".into(),
            Domain::SecretJson => "a JSON object".into(),
        }
    }

    /// The levels at which it may be set, as a list in words.
    pub fn level_names(&self) -> String {
        let names: Vec<_> = self.levels.iter().map(Level::to_string).collect();
        names.join(", ")
    }

    pub(crate) fn has_key(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    pub(crate) fn is_secret(&self) -> bool {
        matches!(self.domain, Domain::Secret | Domain::SecretJson)
    }

    /// Finds `key` in `group`, or says what the user may have meant.
    pub(crate) fn position(group: &[Self], key: &str) -> Result<usize, OptionError> {
        group
            .iter()
            .position(|declaration| declaration.has_key(key))
            .ok_or_else(|| Self::unknown(group, key))
    }

    fn unknown(group: &[Self], key: &str) -> OptionError {
        if let Some(elsewhere) = declarations().find(|declaration| declaration.has_key(key)) {
            return elsewhere.misplaced("here");
        }
        let keys = || group.iter().map(|declaration| declaration.key);
        let meant = nearest(key, keys()).and_then(|near| group.iter().find(|d| d.key == near));
        let hint = match meant {
            Some(meant) => format!("did you mean '{}' ({})?", meant.key, meant.allowed()),
            None => format!("known keys: {}", keys().collect::<Vec<_>>().join(", ")),
        };
        let key = shown_key(key);
        OptionError(format!("unknown option '{key}'; {hint}"))
    }

    pub(crate) fn check_level(&self, level: Level) -> Result<(), OptionError> {
        if self.levels.contains(&level) {
            return Ok(());
        }
        Err(self.misplaced(&format!("at the {level} level")))
    }

    fn misplaced(&self, place: &str) -> OptionError {
        let (key, levels) = (self.key, self.level_names());
        OptionError(format!(
            "'{key}' cannot be set {place}; its levels are: {levels}"
        ))
    }

    fn refused(&self) -> OptionError {
        let allowed = match self.domain {
            Domain::Cores => format!("1..{} (this machine's cores)", *CORES),
            _ => self.allowed(),
        };
        OptionError(format!(
            "invalid value for '{}'; allowed: {allowed}",
            self.key
        ))
    }

    fn bounds(&self) -> Option<RangeInclusive<u64>> {
        match self.domain {
            Domain::Count { min, max } => Some(min..=max),
            Domain::Size {
                min_bytes,
                max_bytes,
            } => Some(min_bytes..=max_bytes),
            Domain::Cores => Some(1..=*CORES),
            _ => None,
        }
    }

    pub(crate) fn check_number(&self, number: u64) -> Result<u64, OptionError> {
        match self.bounds() {
            Some(bounds) if bounds.contains(&number) => Ok(number),
            _ => Err(self.refused()),
        }
    }

    pub(crate) fn parse_number(&self, text: &str) -> Result<u64, OptionError> {
        let text = text.trim();
        let number = match self.domain {
            Domain::Size { .. } => text.parse().ok().map(|ByteSize(bytes)| bytes),
            Domain::Cores if text.eq_ignore_ascii_case("cores") => Some(*CORES),
            _ => text.parse().ok(),
        };
        self.check_number(number.ok_or_else(|| self.refused())?)
    }

    pub(crate) fn show_number(&self, number: u64) -> String {
        match self.domain {
            Domain::Size { .. } => ByteSize(number).to_string(),
            _ => number.to_string(),
        }
    }

    /// `None` is no limit.
    pub(crate) fn parse_size_limit(&self, text: &str) -> Result<Option<u64>, OptionError> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(None);
        }
        let ByteSize(bytes) = text.trim().parse().map_err(|_| self.refused())?;
        Ok(Some(bytes).filter(|bytes| *bytes > 0))
    }

    /// `None` is no limit. The upper bound keeps `Instant + duration` from overflowing.
    pub(crate) fn parse_duration(&self, text: &str) -> Result<Option<Duration>, OptionError> {
        let text = text.trim();
        if text == "0" || text.eq_ignore_ascii_case("none") {
            return Ok(None);
        }
        // humantime panics when the parts add up to exactly 2^64 seconds; these cannot get there.
        let mut numbers = text.split(|c: char| !c.is_ascii_digit());
        if text.len() > 100 || numbers.any(|number| number.len() > 9) {
            return Err(self.refused());
        }
        match (self.domain, humantime::parse_duration(text)) {
            (Domain::Duration { max_days }, Ok(duration))
                if duration <= Duration::from_secs(max_days * 24 * 60 * 60) =>
            {
                Ok(Some(duration).filter(|duration| !duration.is_zero()))
            }
            _ => Err(self.refused()),
        }
    }

    /// The text without the space around it; for a choice, in its declared spelling.
    pub(crate) fn parse_text<'a>(&self, text: &'a str) -> Result<&'a str, OptionError> {
        let text = text.trim();
        // Most of these values end up in request headers, which cannot carry a control character.
        let printable = !text.is_empty() && !text.contains(char::is_control);
        let is_http = |url: url::Url| matches!(url.scheme(), "http" | "https");
        match self.domain {
            Domain::Choice(choices) => choices
                .iter()
                .copied()
                .find(|choice| choice.eq_ignore_ascii_case(text)),
            Domain::HttpUrl => {
                (printable && text.contains("://") && text.parse().is_ok_and(is_http))
                    .then_some(text)
            }
            Domain::SecretJson => (text.starts_with('{') && text.ends_with('}')).then_some(text),
            _ => printable.then_some(text),
        }
        .ok_or_else(|| self.refused())
    }
}
