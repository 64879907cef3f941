//! A parser of Apache TsFile, versions 3 and 4, that does no I/O.
//!
//! 1. [`Ends::tail_bytes_needed`] says how much of a file's end to read.
//! 2. [`Index::parse`] gives its tables, their devices, and where each device's [`Chunk`]s are.
//! 3. [`Chunk::pages`] finds the [`Page`]s in a chunk's bytes.
//! 4. [`Page::times`] and [`Page::values`] decode them, into vectors laid out as Arrow's.
//!
//! No input makes it panic or hang. The first three steps take memory in proportion to the bytes
//! they are given; the last takes [`Page::memory_bytes`], which the caller checks first.

mod compression;
mod cursor;
mod encoding;
mod error;
mod footer;
mod index;
mod page;
mod statistics;
#[cfg(test)]
mod tests;
#[cfg(any(test, feature = "fuzzing"))]
mod whole;

pub use encoding::Values;
pub use error::{Error, Result};
pub use footer::{Ends, HEAD_BYTES};
pub use index::{Chunk, Device, Group, Index, Table, Tags};
pub use page::{Column, Page};
pub use statistics::{DataType, Statistics};
#[cfg(any(test, feature = "fuzzing"))]
pub use whole::decode_whole;
