//! A folder being written. No new file takes an old one's name, so the old stay whole until the end.

use std::collections::{HashMap, HashSet};
use std::io;

use parking_lot::Mutex;
use trawl_output::{Encoder, Rows};
use trawl_scanner::storage::{Outlet, Uploads};
use uuid::Uuid;

use super::staging::Staging;
use super::{blocking, from_output, or_take_back, unwritable, upload};
use crate::statement::{CopyTo, FolderOptions, IfOccupied};
use crate::{Error, Result};

/// Written last, to show that the folder is whole.
const MARKER: &str = "_SUCCESS";

pub(super) struct Folder<'a> {
    store: Store,
    path: &'a str,
    options: &'a FolderOptions,
    extension: String,
    encoder: Encoder,
    old: HashSet<String>,
    /// For each subfolder, the least number that its next file may have.
    numbers: Mutex<HashMap<String, usize>>,
}

enum Store {
    Disk(Staging),
    Bucket(Uploads),
}

impl<'a> Folder<'a> {
    pub fn open(
        outlet: Outlet,
        (copy, options): (&'a CopyTo, &'a FolderOptions),
        encoder: Encoder,
        old: Vec<String>,
    ) -> Result<Self> {
        let store = match outlet {
            Outlet::Disk(root) => Store::Disk(Staging::new(root).map_err(on_disk(&copy.path))?),
            Outlet::Bucket(uploads) => Store::Bucket(uploads),
        };
        Ok(Self {
            store,
            path: &copy.path,
            options,
            extension: copy.encoding.extension(),
            encoder,
            old: old.into_iter().collect(),
            numbers: Mutex::default(),
        })
    }

    /// Writes one more file in `subfolder`, which is empty or ends in `/`.
    pub async fn add(&self, subfolder: &str, rows: Rows) -> Result<()> {
        let named = |error| unwritable(self.path, error);
        let name = self.name_in(subfolder).map_err(named)?;
        match &self.store {
            Store::Disk(staging) => {
                let file = staging.create(name).map_err(on_disk(self.path))?;
                self.encoder.write(rows, file).await.map_err(from_output)
            }
            Store::Bucket(uploads) => {
                let sent = upload(uploads, (self.path, Some(&name)), &self.encoder, rows).await?;
                uploads.complete(sent).await.map_err(named)
            }
        }
    }

    fn name_in(&self, subfolder: &str) -> Result<String> {
        let mut levels = subfolder
            .match_indices('/')
            .map(|(end, _)| &subfolder[..end]);
        // A link would lead the new file elsewhere, and then be removed as an old one.
        if let Some(taken) = levels.find(|level| self.old.contains(*level)) {
            let reason = format!("'{taken}' in it is a file or a link, not a folder");
            return Err(Error::invalid(reason));
        }
        let mut numbers = self.numbers.lock();
        let number = numbers.entry(subfolder.to_owned()).or_default();
        loop {
            let leaf = (self.options.pattern.replace("{i}", &number.to_string()))
                .replace("{uuid}", &Uuid::new_v4().to_string());
            *number += 1;
            let name = format!("{subfolder}{leaf}{}", self.extension);
            if !self.old.contains(&name) {
                return Ok(name);
            }
        }
    }

    /// Keeps the new files if writing them succeeded, and otherwise removes them.
    pub async fn close(self, written: Result<()>) -> Result<()> {
        let mut old = Vec::new();
        if self.options.if_occupied == IfOccupied::Overwrite {
            old.extend(self.old);
            // The marker goes first.
            old.sort_unstable_by_key(|name| name != MARKER);
        }
        let path = self.path;
        match self.store {
            Store::Disk(staging) => {
                written?;
                let explain = on_disk(path);
                blocking(move || staging.keep(&old, MARKER).map_err(explain)).await
            }
            Store::Bucket(uploads) => {
                let outcome = match written {
                    Ok(()) => (uploads.keep(&old, MARKER).await).map_err(|it| unwritable(path, it)),
                    failed => failed,
                };
                or_take_back(outcome, &uploads).await
            }
        }
    }
}

fn on_disk(path: &str) -> impl FnOnce(io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |error| unwritable(&path, Error::invalid(error.to_string()).with_source(error))
}
