//! One schema over many files: names, types, and fitting each file's arrays to them.

mod conform;
mod names;
mod partition;
mod union;
mod widen;

pub use conform::conform;
pub(crate) use conform::struct_child;
pub use names::same_name;
pub(crate) use names::{find_field, has_twin};
pub use partition::partition_folder;
pub(crate) use partition::{partition_fields, partition_value, partitions};
pub(crate) use union::{UnionColumn, union_by_name};
pub(crate) use widen::{in_zone, widens_to};
pub use widen::{list_of, map_of};
