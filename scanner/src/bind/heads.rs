//! What a relation of bare files learns by opening them: a Parquet footer, or a format's own sample.

use std::collections::HashMap;
use std::sync::Arc;

use trawl_resources::Result;

use super::columns;
use crate::descriptor::Split;
use crate::format::{BareFiles, OwnSplits, RelationIo};
use crate::parquet::OpenFile;
use crate::schema::UnionColumn;
use crate::storage::File;

/// An opened file.
#[derive(Clone)]
pub(super) struct Head {
    pub file: File,
    /// It has at least so many.
    pub rows: usize,
    footer: Option<Arc<OpenFile>>,
}

pub(super) enum Heads {
    /// With the footers that may be asked for again.
    Parquet(HashMap<File, Head>),
    Other(&'static str, Box<dyn BareFiles>),
}

/// The work that some files make.
#[derive(Default)]
pub(super) struct Work {
    pub format: Option<&'static str>,
    pub splits: Arc<[Split]>,
    pub own: Option<Arc<dyn OwnSplits>>,
    pub row_groups: usize,
    pub is_guessed: bool,
    pub warnings: Vec<String>,
}

fn files(heads: &[Head]) -> Vec<File> {
    heads.iter().map(|head| head.file.clone()).collect()
}

fn footers(heads: &[Head]) -> Vec<Arc<OpenFile>> {
    heads.iter().flat_map(|head| head.footer.clone()).collect()
}

impl Heads {
    /// About the memory that opening a file like this one takes.
    pub fn opening_bytes(&self, io: &RelationIo, file: &File) -> u64 {
        match self {
            Self::Parquet(_) => io.loader().tail_bytes(file),
            Self::Other(_, bare) => bare.opening_bytes(),
        }
    }

    pub async fn open(&self, io: &RelationIo, file: File) -> Result<Head> {
        let (rows, footer) = match self {
            Self::Parquet(kept) if let Some(head) = kept.get(&file) => return Ok(head.clone()),
            Self::Parquet(_) => {
                let footer = io.loader().open(file.clone()).await?;
                (footer.rows(), Some(footer))
            }
            Self::Other(_, bare) => (bare.open(&file).await?, None),
        };
        Ok(Head { file, rows, footer })
    }

    pub fn keep(&mut self, heads: &[Head]) {
        if let Self::Parquet(kept) = self {
            kept.extend(heads.iter().map(|head| (head.file.clone(), head.clone())));
        }
    }

    pub async fn columns(&self, heads: &[Head]) -> Result<Vec<UnionColumn>> {
        match self {
            Self::Parquet(_) => Ok(columns::of_files(&footers(heads))),
            Self::Other(_, bare) => bare.columns(&files(heads)).await,
        }
    }

    /// True if [`Self::columns`] may now find more.
    pub fn look_further(&mut self, heads: &[Head]) -> bool {
        match self {
            Self::Parquet(_) => false,
            Self::Other(_, bare) => bare.is_guessed(&files(heads)) && bare.look_further(),
        }
    }

    /// Footers are then held by `io`.
    pub fn into_work(self, io: &RelationIo, heads: &[Head]) -> Work {
        if let Self::Other(format, bare) = self {
            let files = files(heads);
            return Work {
                format: Some(format),
                own: Some(bare.splits(&files)).filter(|own| own.count() > 0),
                is_guessed: bare.is_guessed(&files),
                warnings: bare.warnings(&files),
                ..Work::default()
            };
        }
        let footers = footers(heads);
        io.hold(&footers);
        let splits_of = |open: &Arc<OpenFile>| Split::of_file(open, io.options());
        Work {
            splits: footers.iter().flat_map(splits_of).collect(),
            row_groups: footers.iter().map(|open| open.row_groups()).sum(),
            ..Work::default()
        }
    }
}
