//! One schema over many files: names, types, and fitting each file's arrays to them.

mod conform;
mod mapping;
mod names;
mod nan;
mod partition;
mod union;
mod widen;

pub use conform::conform;
pub(crate) use conform::struct_child;
pub(crate) use mapping::uuid_text;
pub use mapping::{MappedField, Shape, with_id, with_ids};
pub use names::same_name;
pub(crate) use names::{find_field, has_twin, have_twins, positions};
pub use nan::one_nan;
pub(crate) use partition::{partition_fields, partition_value, partitions};
pub use partition::{partition_folder, path_value};
pub(crate) use union::union_by_name;
pub use union::{JSON_NOTE, UUID_NOTE, UnionColumn, group_by_name};
pub(crate) use widen::in_zone;
pub use widen::{list_of, map_of, widens_to};
