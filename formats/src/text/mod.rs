//! Text files. `trawl_text` parses them; here they are fetched, cut into parts, and united.
//!
//! | Module | Job |
//! |---|---|
//! | `cursor` | Offers a file's text block by block, and gives a fault its line |
//! | `parts` | Cuts a file into parts that are read at once, and finds each one's first record |
//! | `survey` | Finds one file's syntax, and what its columns hold |
//! | `relation` | Decides how much to survey, and settles the columns of all the files |
//! | `splits` | Reads a part as arrays, here or in another process |

mod cursor;
mod parts;
mod relation;
mod splits;
mod survey;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::value::RawValue;
use trawl_resources::{Error, Result};
use trawl_scanner::RelationSpec;
use trawl_scanner::format::{BareFiles, BareFormat, Format, OwnSplits, RelationIo};
use trawl_scanner::storage::{File, Listing, STANDARD_INPUT};
use trawl_text::{Options, Syntax};

use self::relation::Relation;
use self::splits::Splits;
use crate::source::leaf;

const COMPRESSED: [&str; 4] = [".gz", ".gzip", ".zst", ".zstd"];

pub(crate) struct TextFormat<S> {
    part_bytes: u64,
    syntax: PhantomData<S>,
}

impl<S> Default for TextFormat<S> {
    fn default() -> Self {
        Self {
            // Twice a CSV line's limit, so that a part with no quote proves that it starts outside one.
            part_bytes: 4 << 20,
            syntax: PhantomData,
        }
    }
}

/// In lower case, and before that of a compression.
fn extension(file: &File) -> String {
    let name = leaf(file).to_lowercase();
    let inner = COMPRESSED.iter().find_map(|it| name.strip_suffix(it));
    let ending = inner.unwrap_or(&name).rsplit_once('.');
    ending.map_or("", |(_, extension)| extension).to_owned()
}

fn is_named_as<S: Syntax>(file: &File) -> bool {
    S::EXTENSIONS.contains(&&*extension(file)) || file.name() == STANDARD_INPUT && S::NAME == "csv"
}

/// `declared` are the names of a table's declared columns.
fn options<S: Syntax>(
    arguments: &[(String, String)],
    declared: Option<Vec<String>>,
) -> Result<Options> {
    let options = Options::new(arguments, S::RECORD_LIMIT);
    let mut options = options.map_err(|fault| Error::invalid(fault.message))?;
    options.declared = options.declared.or(declared);
    Ok(options)
}

#[async_trait]
impl<S: Syntax> Format for TextFormat<S> {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn arguments(&self) -> &'static [&'static str] {
        S::ARGUMENTS
    }

    fn detects(&self, _: &Listing, first: Option<&File>) -> bool {
        first.is_some_and(is_named_as::<S>)
    }

    fn bare(&self) -> Option<&dyn BareFormat> {
        Some(self)
    }

    fn decode(&self, encoded: &RawValue) -> Result<Arc<dyn OwnSplits>> {
        Ok(Arc::new(Splits::<S>::decode(encoded)?))
    }
}

impl<S: Syntax> BareFormat for TextFormat<S> {
    fn begin(
        &self,
        io: &RelationIo,
        spec: &RelationSpec,
        first: &File,
    ) -> Result<Box<dyn BareFiles>> {
        Ok(Box::new(Relation::<S>::new(
            io,
            spec,
            first,
            self.part_bytes,
        )?))
    }
}
