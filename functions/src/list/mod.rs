//! Functions on lists and maps.

mod plain;
mod reduce;

pub(crate) use self::plain::{FUNCTIONS, concat, contains, lengths};
pub(crate) use self::reduce::REDUCTIONS;
