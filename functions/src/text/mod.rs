//! Functions on text.

mod bytes;
mod format;
mod pattern;
mod plain;
mod re2;

pub(crate) use self::bytes::BYTES;
pub(crate) use self::format::FORMATS;
pub(crate) use self::pattern::PATTERNS;
pub(crate) use self::plain::{FUNCTIONS, spelt};
