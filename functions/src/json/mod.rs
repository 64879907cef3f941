//! JSON, which is held as text.

mod path;
mod read;
mod trace;
mod write;

use arrow::datatypes::{DataType, Field};

pub(crate) use self::read::READERS;
pub use self::read::is_json;
pub(crate) use self::trace::TRACES;
pub use self::trace::{declared_as, stored};
pub(crate) use self::write::WRITERS;

const MARK: &str = "trawl.json";

/// Notes on a text field that its values are JSON, which must not be quoted again.
pub fn marked(field: Field) -> Field {
    match field.data_type() {
        DataType::Utf8 | DataType::Utf8View => {
            field.with_metadata([(MARK.to_owned(), String::new())].into())
        }
        _ => field,
    }
}

pub(crate) fn is_marked(field: &Field) -> bool {
    field.data_type().is_string() && field.metadata().get(MARK).is_some_and(String::is_empty)
}
