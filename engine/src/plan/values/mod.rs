//! Values converted as DuckDB converts them, where Arrow's kernels spell or round differently.

mod convert;
mod function;
mod interval;
mod read;

pub(crate) use self::function::{Builtin, is_uuid, noted_as_uuid};
pub(super) use self::function::{
    convert, functions, respell_uuid, scale_interval, slice, spell_uuid, uuid,
};
pub(crate) use self::interval::canonical as canonical_interval;
pub(super) use self::interval::read as read_interval;
pub(super) use self::read::local_time;
