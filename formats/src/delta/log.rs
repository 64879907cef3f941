//! The files in `_delta_log`, and which of them make one version.

use std::collections::BTreeMap;

use serde::Deserialize;
use trawl_resources::{Error, Result};
use trawl_scanner::format::RelationIo;
use trawl_scanner::storage::File;

use super::paths::Root;
use crate::source::read_whole;

const VERSION_DIGITS: usize = 20;

#[derive(Default)]
pub(super) struct Log {
    pub commits: BTreeMap<u64, File>,
    /// For each version, the parts of one checkpoint that has them all.
    checkpoints: BTreeMap<u64, Vec<File>>,
}

/// A checkpoint, which may have no parts, and every commit from there to `version`.
pub(super) struct Segment {
    pub version: u64,
    pub checkpoint: Vec<File>,
    pub commits: Vec<File>,
}

#[derive(Debug, PartialEq)]
enum Kind {
    Commit,
    Checkpoint,
    /// One of this many parts of a checkpoint.
    PartOf(usize),
}

fn number(digits: &str, width: usize) -> Option<u64> {
    let is_plain = digits.len() == width && digits.bytes().all(|it| it.is_ascii_digit());
    digits.parse().ok().filter(|_| is_plain)
}

fn kind_of(name: &str) -> Option<(u64, Kind)> {
    let words: Vec<_> = name.split('.').collect();
    let kind = match words[1..] {
        ["json"] => Kind::Commit,
        ["checkpoint", "parquet"] => Kind::Checkpoint,
        ["checkpoint", id, "json" | "parquet"] if uuid::Uuid::try_parse(id).is_ok() => {
            Kind::Checkpoint
        }
        ["checkpoint", part, parts, "parquet"] => {
            let (part, parts) = (number(part, 10)?, number(parts, 10)?);
            ((1..=parts).contains(&part)).then_some(Kind::PartOf(parts as usize))?
        }
        _ => return None,
    };
    Some((number(words[0], VERSION_DIGITS)?, kind))
}

impl Log {
    pub async fn whole(io: &RelationIo, root: &Root) -> Result<Self> {
        io.reader().files_in(&root.log()).await.map(Self::of)
    }

    /// The whole log, or its end from the last checkpoint on, whichever is listed first.
    pub async fn recent(io: &RelationIo, root: &Root) -> Result<Self> {
        tokio::select! {
            biased;
            whole = Self::whole(io, root) => whole,
            Some(end) = Self::since_last_checkpoint(io, root), if io.shortcuts() => Ok(end),
        }
    }

    /// `_last_checkpoint` is only a hint, so nothing about it is an error.
    async fn since_last_checkpoint(io: &RelationIo, root: &Root) -> Option<Self> {
        #[derive(Deserialize)]
        struct Hint {
            version: u64,
        }
        let (folder, reader) = (root.log(), io.reader());
        let path = [format!("{folder}_last_checkpoint")];
        let hint = reader.find(&path).await.ok()?.pop()??;
        let Hint { version } = serde_json::from_slice(&read_whole(io, &hint).await.ok()?).ok()?;
        let after = format!("{version:0VERSION_DIGITS$}");
        reader.files_after(&folder, &after).await.ok().map(Self::of)
    }

    fn of(files: Vec<File>) -> Self {
        let (mut log, mut in_parts) = (Self::default(), BTreeMap::<_, Vec<_>>::new());
        for file in files {
            match file.name().rsplit('/').next().and_then(kind_of) {
                Some((version, Kind::Commit)) => _ = log.commits.insert(version, file),
                // A writer has only begun it.
                _ if file.size() == 0 => {}
                Some((version, Kind::Checkpoint)) => {
                    log.checkpoints.insert(version, vec![file]);
                }
                Some((version, Kind::PartOf(parts))) => {
                    in_parts.entry((version, parts)).or_default().push(file);
                }
                None => {}
            }
        }
        let complete = (in_parts.into_iter()).filter(|((_, parts), files)| files.len() == *parts);
        (log.checkpoints).extend(complete.map(|((version, _), files)| (version, files)));
        log
    }

    /// `None` asks for the latest version.
    pub fn segment(&self, wanted: Option<u64>) -> Result<Segment> {
        let Some(&latest) =
            (self.commits.keys().next_back()).max(self.checkpoints.keys().next_back())
        else {
            return Err(Error::invalid(
                "it is not one: there is no commit in its _delta_log/",
            ));
        };
        let version = wanted.unwrap_or(latest);
        if version > latest {
            return Err(Error::invalid(format!(
                "it has no version {version}; the latest is {latest}"
            )));
        }
        let checkpoint = self.checkpoints.range(..=version).next_back();
        let replayed = checkpoint.map_or(0, |(at, _)| *at)..=version;
        let commit = |at| (self.commits.get(&at).cloned()).ok_or_else(|| self.gap(at, version));
        let commits = replayed.skip(usize::from(checkpoint.is_some())).map(commit);
        Ok(Segment {
            version,
            commits: commits.collect::<Result<_>>()?,
            checkpoint: checkpoint.map_or_else(Vec::new, |(_, parts)| parts.clone()),
        })
    }

    fn gap(&self, missing: u64, version: u64) -> Error {
        match self.checkpoints.keys().next() {
            Some(first) if missing == 0 => Error::invalid(format!(
                "version {version} is no longer in its log; the earliest is {first}"
            )),
            _ => Error::bad_data(format!(
                "its log has a gap: version {version} needs {missing:0VERSION_DIGITS$}.json, which is missing"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_commits_and_checkpoints_count() {
        let id = "80a083e8-7026-4e79-81be-64bd76c43a11";
        for (ending, kind) in [
            ("json", Some(Kind::Commit)),
            ("checkpoint.parquet", Some(Kind::Checkpoint)),
            (&format!("checkpoint.{id}.json"), Some(Kind::Checkpoint)),
            (
                "checkpoint.0000000002.0000000003.parquet",
                Some(Kind::PartOf(3)),
            ),
            ("checkpoint.0000000004.0000000003.parquet", None),
            ("checkpoint.old.parquet", None),
            ("00000000000000000009.compacted.json", None),
            (&format!("{id}.json"), None),
            ("json.tmp", None),
            ("crc", None),
        ] {
            let name = format!("{:020}.{ending}", 7);
            assert_eq!(kind_of(&name), kind.map(|kind| (7, kind)), "{name}");
        }
        assert_eq!((kind_of("7.json"), kind_of("")), (None, None));
    }
}
