//! A format of bare files, such as CSV. Its relations are bound as those of Parquet files are: the
//! scan lists and prunes the files, and adds partition keys, `filename` and declared types.

use std::sync::Arc;

use async_trait::async_trait;
use trawl_resources::Result;

use super::{OwnSplits, RelationIo, UnionColumn};
use crate::RelationSpec;
use crate::storage::File;

pub trait BareFormat: Send + Sync {
    /// Checks the arguments. `first` is the relation's first file.
    fn begin(
        &self,
        io: &RelationIo,
        spec: &RelationSpec,
        first: &File,
    ) -> Result<Box<dyn BareFiles>>;
}

/// What is known of one relation's files.
#[async_trait]
pub trait BareFiles: Send + Sync {
    /// About the memory that [`Self::open`] takes.
    fn opening_bytes(&self) -> u64;

    /// Looks at the start of `file`, unless it has, and gives a number of rows that it has at least.
    async fn open(&self, file: &File) -> Result<usize>;

    /// The union of the columns of `files`, which have been opened. It may look further into them.
    async fn columns(&self, files: &[File]) -> Result<Vec<UnionColumn>>;

    /// Is told that the statement could not be planned. True if [`Self::columns`] may now find more.
    fn look_further(&mut self) -> bool;

    /// Whether the columns of `files` came from less than all of their rows. A scan may then fail with
    /// [`WrongGuess`](trawl_resources::ErrorKind::WrongGuess).
    fn is_guessed(&self, files: &[File]) -> bool;

    fn warnings(&self, files: &[File]) -> Vec<String>;

    /// The splits give the columns that come from a file's path too.
    fn splits(&self, files: &[File]) -> Arc<dyn OwnSplits>;
}
