//! Functions on dates, times and intervals. Kernels count microseconds since 1970.

mod arithmetic;
mod clock;
mod construct;
mod format;
mod parse;
mod part;
mod round;

pub(crate) use self::arithmetic::{ARITHMETIC, series};
pub use self::clock::across_clocks;
pub(crate) use self::construct::CONSTRUCTORS;
pub(crate) use self::format::FORMATS;
pub(crate) use self::part::PARTS;
pub(crate) use self::round::ROUNDING;
