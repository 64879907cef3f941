//! When two spellings name one column.

use arrow::datatypes::Fields;

/// Whether two names are equal but for letter case.
pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        a.to_lowercase() == b.to_lowercase()
    }
}

/// Whether another of `fields` differs from `name` only by case. Twins match files exactly.
pub(crate) fn has_twin(fields: &Fields, name: &str) -> bool {
    fields
        .iter()
        .any(|field| field.name() != name && same_name(field.name(), name))
}

/// The position of `name`, preferring its exact spelling.
pub(crate) fn find_field(fields: &Fields, name: &str, exact: bool) -> Option<usize> {
    let spelt = fields.iter().position(|field| field.name() == name);
    if exact || spelt.is_some() {
        return spelt;
    }
    fields
        .iter()
        .position(|field| same_name(field.name(), name))
}
