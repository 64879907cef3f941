//! What may be printed of a key and its value.

use crate::{declarations, redact_url};

/// What stands in for anything that is not shown.
pub const HIDDEN: &str = "***";

/// `value` if `key` is a declared option that holds no secret, and otherwise `***`.
/// A URL is shown without its user info and query.
pub fn shown_value(key: &str, value: &str) -> String {
    if declarations().any(|option| option.has_key(key) && !option.is_secret()) {
        redact_url(value)
    } else {
        HIDDEN.into()
    }
}

/// `key` if it reads like one, and otherwise `***`: with one quote or comma out of place, a
/// secret stands where a key should.
pub fn shown_key(key: &str) -> &str {
    let is_word = |word: &str| match word.len() {
        ..=4 => word.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        5..=16 => word.bytes().all(|byte| byte.is_ascii_alphabetic()),
        _ => false,
    };
    if key.split(['.', '-', '_', ' ']).all(is_word) {
        key
    } else {
        HIDDEN
    }
}
